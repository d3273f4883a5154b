//! What a tokenizer is, whichever file it came from.

use tokenrail_error::{Code, Error, Result};

use super::added::AddedToken;
use super::normalize::Normalizer;
use super::words::Step;

/// The most tokens in a vocabulary: eight times the largest in common use.
const MAX_TOKENS: usize = 1 << 21;

/// What SentencePiece writes for a space.
pub(super) const METASPACE: &str = "▁";

pub(super) struct Description {
    /// Indexed by id.
    pub tokens: Vec<Token>,
    /// Each names one of `tokens`.
    pub added: Vec<AddedToken>,
    pub merging: Merging,
    pub normalizer: Normalizer,
    pub steps: Vec<Step>,
    pub alphabet: Alphabet,
    pub bos: Option<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Token {
    pub text: String,
    pub kind: Kind,
}

/// The values are those of `tokenizer.ggml.token_type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    /// Made by merging, and spelled in the vocabulary's alphabet.
    Normal = 1,
    /// Stands for text that has no token.
    Unknown = 2,
    /// Structures a conversation, and is no text.
    Control = 3,
    /// Text that is found whole before any merging, such as `<think>`.
    UserDefined = 4,
    #[default]
    Unused = 5,
    /// One byte, spelled like `<0x0A>`.
    Byte = 6,
}

impl Kind {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Normal | Self::UserDefined | Self::Byte)
    }
}

/// How normal tokens spell their bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alphabet {
    /// One printable character for each byte, as in GPT-2.
    ByteLevel,
    /// As themselves, but for [`METASPACE`].
    SentencePiece,
}

#[derive(Default)]
pub(super) struct Merging {
    /// The first has the highest priority.
    pub merges: Vec<(String, String)>,
    pub unknown: Option<u32>,
    /// A run of unknown characters gives one unknown token.
    pub fuse_unknown: bool,
    /// A character without a token is spelled in [`Kind::Byte`] tokens.
    pub byte_fallback: bool,
    /// A word that is a token is taken without merging.
    pub whole_words: bool,
}

pub(super) fn check_size(tokens: usize) -> Result<()> {
    if (1..=MAX_TOKENS).contains(&tokens) {
        return Ok(());
    }
    Err(invalid(format!(
        "a vocabulary must have from 1 to {MAX_TOKENS} tokens, and this one has {tokens}"
    )))
}

/// Reads a merge written as `left right`.
pub(super) fn split_merge(merge: &str) -> Option<(String, String)> {
    let (left, right) = merge.split_once(' ')?;
    Some((left.to_owned(), right.to_owned()))
}

/// A model's text, made short and harmless for a message.
pub(super) fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(60).collect();
    let more = if shown.len() < text.len() { "…" } else { "" };
    format!("{shown:?}{more}")
}

pub(super) fn invalid(fault: impl std::fmt::Display) -> Error {
    Code::ModelInvalid.error(format!("{fault}; download or convert the model again"))
}

pub(super) fn unsupported(feature: impl std::fmt::Display) -> Error {
    Code::ModelUnsupported.error(format!("{feature} is not supported; use another model"))
}
