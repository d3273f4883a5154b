//! Text to token ids, and ids to bytes.
//!
//! A tokenizer.json and a GGUF vocabulary both become a [`Description`], from which one pipeline
//! is built: find added tokens, normalise, cut into words, merge each word.
//!
//! The `tokenizers` crate does the merging and the Unicode normalisation. The stages round them are
//! here because the crate's own can't be made safe from outside: its loader panics on some files,
//! its backtracking regexes give up silently on long runs, and it can't be told that one
//! occurrence of a control token is plain text.

mod added;
mod description;
mod families;
mod gguf;
mod json;
mod merger;
mod normalize;
mod pattern;
mod vocabulary;
mod words;

use std::fmt;

use tokenizers::Model;
use tokenizers::models::bpe::BPE;
use tokenrail_error::{Code, Result};

use crate::Prompt;
use added::{AddedTokens, Piece};
use description::Description;
pub use gguf::GgufVocabulary;
use normalize::Normalizer;
use vocabulary::Vocabulary;
use words::WordCutter;

/// The longest text that is tokenised: some 16 million tokens.
const MAX_TEXT_BYTES: usize = 64 << 20;

/// The longest stretch that is merged at once. Merging takes about 50 bytes of memory a character.
const MAX_WORD_BYTES: usize = 16 << 20;

/// A byte-pair-encoding tokenizer, byte-level or in SentencePiece's style.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    /// The added tokens that are looked for in the text as given, control tokens among them.
    raw_tokens: AddedTokens,
    normalizer: Normalizer,
    normalized_tokens: AddedTokens,
    words: WordCutter,
    merger: BPE,
    bos: Option<u32>,
}

impl Tokenizer {
    /// Reads the text of a Hugging Face tokenizer.json.
    pub fn from_json(tokenizer_json: &str) -> Result<Self> {
        Self::new(json::describe(tokenizer_json)?)
    }

    /// Builds the tokenizer that llama.cpp would from a GGUF file's metadata.
    pub fn from_gguf(vocabulary: GgufVocabulary) -> Result<Self> {
        Self::new(vocabulary.describe()?)
    }

    fn new(description: Description) -> Result<Self> {
        let Description {
            tokens,
            added,
            merging,
            normalizer,
            steps,
            alphabet,
            bos,
        } = description;
        let vocabulary = Vocabulary::new(&tokens, alphabet)?;
        let (mut raw, mut normalized) = (Vec::new(), Vec::new());
        for token in added {
            let text = tokens[token.id as usize].text.as_str();
            // Normalising must never turn a user's look-alike into a control token.
            if token.normalized && !token.control && !normalizer.is_empty() {
                normalized.push((normalizer.apply(text)?.into_owned(), token));
            } else {
                raw.push((text.to_owned(), token));
            }
        }
        Ok(Self {
            raw_tokens: AddedTokens::new(raw)?,
            normalized_tokens: AddedTokens::new(normalized)?,
            words: WordCutter::new(steps)?,
            merger: merger::build(tokens, merging, &vocabulary)?,
            vocabulary,
            normalizer,
            bos,
        })
    }

    /// One more than the highest token id. A model may have more logits than this.
    #[expect(
        clippy::len_without_is_empty,
        reason = "an empty vocabulary is refused"
    )]
    pub fn len(&self) -> usize {
        self.vocabulary.len()
    }

    /// The ids of trusted text, in which a control token's spelling becomes that token. No BOS is
    /// added, and nothing is truncated or padded.
    ///
    /// As in transformers and llama.cpp, a byte that the vocabulary has no token for is left out.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_guarded(text, &[])
    }

    /// The ids of a prompt, whose only control tokens are the template's own. That goes for BOS
    /// too: as in transformers, the template writes it or there is none.
    pub fn encode_prompt(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        self.encode_guarded(&prompt.text, &prompt.plain)
    }

    /// The token to put first in a prompt made without a template, if the model wants one.
    pub fn bos(&self) -> Option<u32> {
        self.bos
    }

    /// What a token adds to the output, which may be part of a character. `None` for control,
    /// unused and out-of-range ids.
    pub fn token_bytes(&self, id: u32) -> Option<&[u8]> {
        self.vocabulary.bytes(id)
    }

    /// A token's spelling in the vocabulary, such as `<|im_end|>` or `Ġthe`.
    pub fn token_text(&self, id: u32) -> Option<String> {
        self.vocabulary.spelling(id).map(str::to_owned)
    }

    /// The token with this spelling in the vocabulary.
    pub fn token_id(&self, text: &str) -> Option<u32> {
        self.vocabulary.id(text)
    }

    /// The spelling of every control token.
    pub(crate) fn control_spellings(&self) -> impl Iterator<Item = &str> {
        let ids = self.raw_tokens.control_ids();
        ids.filter_map(|id| self.vocabulary.spelling(id))
    }

    /// The control tokens that encoding `prompt` gives, in order.
    pub(crate) fn control_tokens(&self, prompt: &Prompt) -> Vec<u32> {
        let pieces = self.raw_tokens.cut(&prompt.text, &prompt.plain);
        let control = |piece| match piece {
            Piece::Token(token) if token.control => Some(token.id),
            _ => None,
        };
        pieces.into_iter().filter_map(control).collect()
    }

    fn encode_guarded(&self, text: &str, plain: &[usize]) -> Result<Vec<u32>> {
        check_length("the text", text, MAX_TEXT_BYTES)?;
        let mut ids = Vec::new();
        for piece in self.raw_tokens.cut(text, plain) {
            match piece {
                Piece::Token(token) => ids.push(token.id),
                Piece::Text { text, first } => self.encode_stretch(text, first, &mut ids)?,
            }
        }
        Ok(ids)
    }

    /// Encodes the text between two of the raw added tokens.
    fn encode_stretch(&self, text: &str, opens_text: bool, ids: &mut Vec<u32>) -> Result<()> {
        let normalized = self.normalizer.apply(text)?;
        for piece in self.normalized_tokens.cut(&normalized, &[]) {
            match piece {
                Piece::Token(token) => ids.push(token.id),
                Piece::Text { text, first } => {
                    let mut merge = |word: &str| self.merge(word, ids);
                    self.words.cut(text, opens_text && first, &mut merge)?;
                }
            }
        }
        Ok(())
    }

    fn merge(&self, word: &str, ids: &mut Vec<u32>) -> Result<()> {
        check_length("an unbroken run of the text", word, MAX_WORD_BYTES)?;
        let tokens = (self.merger.tokenize(word))
            .map_err(|error| Code::ModelInvalid.error(format!("the tokenizer failed: {error}")))?;
        ids.extend(tokens.iter().map(|token| token.id));
        Ok(())
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({} tokens)", self.len())
    }
}

fn check_length(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() <= limit {
        return Ok(());
    }
    Err(Code::ContextExceeded.error(format!(
        "{what} is over the tokenizer's limit of {} MiB; shorten it",
        limit >> 20
    )))
}
