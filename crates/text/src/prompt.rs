//! Rendered text that remembers where it is only text.

/// What a model is to be given, ready for
/// [`Tokenizer::encode_prompt`](crate::Tokenizer::encode_prompt).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    pub(crate) text: String,
    /// Ascending byte offsets of the characters that can't be part of a control token,
    pub(crate) plain: Vec<usize>,
    /// nor of one of these added tokens.
    pub(crate) reserved: Vec<u32>,
}

impl Prompt {
    /// Text in which every token's spelling is that token.
    pub fn trusted(text: String) -> Self {
        Self {
            text,
            plain: Vec::new(),
            reserved: Vec::new(),
        }
    }

    /// The rendered text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The rendered text.
    pub fn into_text(self) -> String {
        self.text
    }
}
