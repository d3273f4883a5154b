//! What a tokenizer is, whichever file it came from.

use tokenrail_error::{Code, Error, Result};

use super::added::AddedToken;
use super::normalize::Normalizer;
use super::unigram::Unigram;
use super::wordpiece::WordPiece;
use super::words::Step;

/// The most tokens in a vocabulary: eight times the largest in common use.
const MAX_TOKENS: usize = 1 << 21;

/// The work on a SentencePiece token grows with the square of its length. Real ones are under 100.
pub(super) const MAX_PIECE_BYTES: usize = 512;

/// What SentencePiece writes for a space.
pub(super) const METASPACE: &str = "▁";

/// Control tokens that llama.cpp wants typed as text, so that its parsers can see them.
pub(super) const GEMMA4_MARKERS: [&str; 7] = [
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

pub(super) struct Description {
    /// Indexed by id.
    pub tokens: Vec<Token>,
    /// Each names one of `tokens`.
    pub added: Vec<AddedToken>,
    pub method: Method,
    pub normalizer: Normalizer,
    pub steps: Vec<Step>,
    pub alphabet: Alphabet,
    pub frame: Frame,
}

impl Description {
    /// Keeps a token that is typed as text from being spelled by a user.
    pub fn make_control(&mut self, id: u32) {
        if let Some(added) = self.added.iter_mut().find(|added| added.id == id) {
            added.control = true;
            let kind = &mut self.tokens[id as usize].kind;
            if kind.is_text() {
                *kind = Kind::Control;
            }
        }
    }
}

/// The tokens that go round a whole text.
#[derive(Default)]
pub(super) struct Frame {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
    pub pair: Option<PairFrame>,
}

impl Frame {
    /// With the frame of a pair as RoBERTa has it, or else as BERT does.
    pub fn with_pair(mut self, as_roberta: bool) -> Self {
        self.pair = (!self.after.is_empty()).then(|| PairFrame {
            before: self.before.clone(),
            between: self.after.repeat(1 + usize::from(as_roberta)),
            after: self.after.clone(),
            second_type: u32::from(!as_roberta),
        });
        self
    }
}

/// The tokens that go round two texts that a model reads together, such as a query and a passage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PairFrame {
    /// Before the first text.
    pub before: Vec<u32>,
    /// Between the two.
    pub between: Vec<u32>,
    /// After the second.
    pub after: Vec<u32>,
    /// The token type of the second text and what follows it. That of the rest is 0.
    pub second_type: u32,
}

/// How a word becomes tokens.
pub(super) enum Method<M = Merging> {
    Merging(M),
    WordPiece(WordPiece),
    Unigram(Unigram),
}

impl Method {
    pub fn unknown(&self) -> Option<u32> {
        match self {
            Self::Merging(merging) => merging.unknown,
            Self::WordPiece(pieces) => Some(pieces.unknown),
            Self::Unigram(unigram) => Some(unigram.unknown),
        }
    }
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
    /// After a space, unless they continue a word.
    WordPiece,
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

/// Whether a token marks a turn by the look of it. Some files type such tokens as text.
pub(super) fn looks_like_control(text: &str) -> bool {
    let inside = |(open, close)| text.strip_prefix(open)?.strip_suffix(close);
    let name = [("<|", "|>"), ("<｜", "｜>")].into_iter().find_map(inside);
    name.is_some_and(|name: &str| name.contains(char::is_alphanumeric))
        || matches!(text, "<start_of_turn>" | "<end_of_turn>")
        || GEMMA4_MARKERS.contains(&text)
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
