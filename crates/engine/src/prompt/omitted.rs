//! What a prompt lacks of its conversation.

use serde::{Deserialize, Serialize};

/// The part of a tool's result that the model was not shown.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Shortened {
    /// The index of the message.
    pub message: usize,
    /// The part's offset in the message's text, in UTF-16 units as JavaScript counts.
    pub start: usize,
    /// The offset just past it.
    pub end: usize,
}

#[derive(Default)]
pub(crate) struct Omitted {
    pub(crate) dropped: Vec<usize>,
    pub(crate) shortened: Vec<Shortened>,
}

impl Omitted {
    /// For callers that never look at those fields of the result.
    pub(crate) fn warning(&self) -> Option<String> {
        let (dropped, shortened) = (self.dropped.len(), self.shortened.len());
        (dropped + shortened > 0).then(|| {
            format!(
                "the conversation is too long for the context. Old messages left out: {dropped}. \
                 Results of tools shortened: {shortened}"
            )
        })
    }
}
