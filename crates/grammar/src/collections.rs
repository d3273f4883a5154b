//! Hash tables with a quick hasher, on whose order nothing observable depends, and a small sort.

use foldhash::fast::RandomState;
pub(crate) use tokenrail_order::Order;

pub(crate) type Map<K, V> = std::collections::HashMap<K, V, RandomState>;
pub(crate) type Set<K> = std::collections::HashSet<K, RandomState>;
/// Numbers its members in order of insertion.
pub(crate) type IndexSet<K> = indexmap::IndexSet<K, RandomState>;
pub(crate) type IndexMap<K, V> = indexmap::IndexMap<K, V, RandomState>;
