//! How an op names the storage of its plan.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub struct $name(pub usize);
    )*};
}

ids! {
    /// An index into [`Plan::weights`](crate::Plan::weights).
    WeightId;
    /// An index into [`Plan::buffers`](crate::Plan::buffers).
    BufferId;
    /// An index into [`Plan::caches`](crate::Plan::caches).
    CacheId;
    /// An index into [`Plan::ropes`](crate::Plan::ropes).
    RopeId;
    /// An index into [`Plan::states`](crate::Plan::states).
    StateId;
}
