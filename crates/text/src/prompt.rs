//! Rendered text that remembers where control tokens may not be read.

/// A conversation as a chat template wrote it, ready for
/// [`Tokenizer::encode_prompt`](crate::Tokenizer::encode_prompt).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    pub(crate) text: String,
    /// Ascending byte offsets of the characters that can't be part of a control token.
    pub(crate) plain: Vec<usize>,
}

impl Prompt {
    /// The rendered text.
    pub fn text(&self) -> &str {
        &self.text
    }
}
