//! What the back end has cached, and for which conversation.

pub(crate) mod history;
pub(crate) mod key;
pub(crate) mod lanes;
pub(crate) mod prefix;
pub(crate) mod prefix_file;
pub(crate) mod room;
pub(crate) mod seating;
pub(crate) mod shelf;
pub(crate) mod snapshots;
