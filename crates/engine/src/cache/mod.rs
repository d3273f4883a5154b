//! What the back end has cached, and for which conversation.

pub(crate) mod history;
pub(crate) mod key;
pub(crate) mod lanes;
pub(crate) mod snapshots;
