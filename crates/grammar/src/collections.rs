//! Hash tables with a quick hasher. Nothing observable depends on their order.

use foldhash::fast::RandomState;

pub(crate) type Map<K, V> = std::collections::HashMap<K, V, RandomState>;
pub(crate) type Set<K> = std::collections::HashSet<K, RandomState>;
/// Numbers its members in order of insertion.
pub(crate) type IndexSet<K> = indexmap::IndexSet<K, RandomState>;
pub(crate) type IndexMap<K, V> = indexmap::IndexMap<K, V, RandomState>;
