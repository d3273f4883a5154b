//! Text to token ids, and ids to bytes.
//!
//! A tokenizer.json and a GGUF vocabulary both become a [`Description`], from which one pipeline
//! is built: find added tokens, normalise, cut into words, and turn each word into tokens.
//!
//! The `tokenizers` crate is only the tests' oracle. It can't be made safe from outside: its loader
//! panics on some files, its backtracking regexes give up silently on long runs, and it can't be
//! told that one occurrence of a control token is plain text.

mod added;
mod character_map;
mod description;
mod families;
mod gguf;
mod json;
mod long_words;
mod merger;
mod normalize;
mod pattern;
mod spellings;
mod tekken;
mod to_gguf;
mod unicode;
mod unigram;
mod vocabulary;
mod wordpiece;
mod words;

use std::fmt;

use tokenrail_error::{Code, Result};
use tokenrail_parts::{NORMAL_FORMS, UNIGRAM};

use crate::Prompt;
use added::{AddedTokens, Piece, Plain};
pub use description::PairFrame;
use description::{Description, Frame, Method};
pub use gguf::GgufVocabulary;
use merger::Merger;
use normalize::{Normalizer, Rewrite};
use vocabulary::Vocabulary;
use words::WordCutter;

/// The longest text that is tokenised: some 16 million tokens.
const MAX_TEXT_BYTES: usize = 64 << 20;

/// The ids of a text so far.
struct Ids {
    all: Vec<u32>,
    most: usize,
}

impl Ids {
    fn push(&mut self, id: u32) -> Result<()> {
        if self.all.len() >= self.most {
            let message = format!("the prompt is over {} tokens", self.most);
            return Err(Code::ContextExceeded.error(message));
        }
        self.all.push(id);
        Ok(())
    }
}

/// What a model's other files say of the tokens in its tokenizer.json.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpecialTokens {
    /// `bos_token`.
    pub bos: Option<String>,
    /// `eos_token`.
    pub eos: Option<String>,
    /// `add_bos_token`, which counts if the post-processor puts nothing first.
    pub add_bos: bool,
}

/// A tokenizer: byte-pair encoding, byte-level or in SentencePiece's style, WordPiece or Unigram.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    /// The added tokens that are looked for in the text as given, control tokens among them.
    raw_tokens: AddedTokens,
    normalizer: Normalizer,
    normalized_tokens: AddedTokens,
    words: WordCutter,
    method: Method<Box<Merger>>,
    frame: Frame,
}

impl Tokenizer {
    /// Reads the text of a Hugging Face tokenizer.json.
    pub fn from_json(tokenizer_json: &str) -> Result<Self> {
        Self::new(json::describe(tokenizer_json)?)
    }

    /// Reads a tokenizer.json whose BOS and EOS are control tokens, however it types them.
    pub fn from_json_with(tokenizer_json: &str, special: &SpecialTokens) -> Result<Self> {
        let mut description = json::describe(tokenizer_json)?;
        let [bos, eos] = [&special.bos, &special.eos].map(|text| {
            let (text, mut tokens) = (
                text.as_ref().filter(|t| !t.is_empty())?,
                description.tokens.iter(),
            );
            Some(tokens.position(|token| token.text == *text)? as u32)
        });
        for id in bos.into_iter().chain(eos) {
            description.make_control(id);
        }
        if special.add_bos && description.frame.before.is_empty() {
            description.frame.before.extend(bos);
        }
        Self::new(description)
    }

    /// Builds the tokenizer that llama.cpp would from a GGUF file's metadata.
    pub fn from_gguf(vocabulary: GgufVocabulary) -> Result<Self> {
        Self::new(vocabulary.describe()?)
    }

    fn new(description: Description) -> Result<Self> {
        let Description {
            tokens,
            added,
            method,
            normalizer,
            steps,
            alphabet,
            frame,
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
            method: match method {
                Method::WordPiece(pieces) => Method::WordPiece(pieces),
                Method::Unigram(unigram) => Method::Unigram(unigram),
                Method::Merging(merging) => {
                    Method::Merging(Box::new(Merger::new(&tokens, merging, &vocabulary)?))
                }
            },
            vocabulary,
            normalizer,
            frame,
        })
    }

    /// Fetches the code that encoding may need, which it can't wait for.
    pub async fn fetch_parts(&self) -> Result<()> {
        if self.normalizer.0.iter().any(Rewrite::is_normal_form) {
            NORMAL_FORMS.fetch().await?;
        }
        Ok(())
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
        self.encode_guarded(text, Plain::Nowhere, usize::MAX)
    }

    /// The ids of a prompt, whose only structure is the template's own. No BOS is added. It stops,
    /// with `context_exceeded`, as soon as there are over `most`.
    pub fn encode_prompt(&self, prompt: &Prompt, most: usize) -> Result<Vec<u32>> {
        self.encode_guarded(&prompt.text, Plain::In(prompt), most)
    }

    /// The ids of plain text, in which no spelling is a control token. Nothing is added.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_guarded(text, Plain::Everywhere, usize::MAX)
    }

    /// The same, between the tokens that the model wants round it, such as `[CLS]` and `[SEP]`.
    /// Nothing is truncated or padded.
    pub fn encode_sentence(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode_plain(text)?;
        Ok([&self.frame.before[..], &ids, &self.frame.after].concat())
    }

    /// The tokens that the model wants round two texts, if it has a way to tell them apart.
    pub fn pair_frame(&self) -> Option<&PairFrame> {
        self.frame.pair.as_ref()
    }

    /// The token that a prompt starts with, if the model wants one.
    pub fn bos(&self) -> Option<u32> {
        self.frame.before.first().copied()
    }

    /// Puts [`Self::bos`] first, unless `ids` open with it already, maybe after white space.
    pub fn ensure_bos(&self, ids: &mut Vec<u32>) {
        let is_blank = |id: u32| (self.token_bytes(id)).is_some_and(|b| b.trim_ascii().is_empty());
        let first = ids.iter().copied().find(|&id| !is_blank(id));
        if let Some(bos) = self.bos().filter(|&bos| first != Some(bos)) {
            ids.insert(0, bos);
        }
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

    /// The added token with this spelling, if a [`Prompt`] can say where it is only text.
    pub(crate) fn whole_token(&self, text: &str) -> Option<u32> {
        self.raw_tokens.spelled(text)
    }

    /// The control tokens and the reserved ones that encoding `prompt` gives, in order.
    pub(crate) fn structure_tokens(&self, prompt: &Prompt) -> Vec<u32> {
        let (plain, mut ids) = (Plain::In(prompt), Vec::new());
        // Only what is done with a piece could fail.
        _ = self.raw_tokens.cut(&prompt.text, plain, &mut |piece| {
            ids.extend(match piece {
                Piece::Token(token) if plain.is_structure(token) => Some(token.id),
                _ => None,
            });
            Ok(())
        });
        ids
    }

    fn encode_guarded(&self, text: &str, plain: Plain, most: usize) -> Result<Vec<u32>> {
        check_length("the text", text, MAX_TEXT_BYTES)?;
        let all = Vec::new();
        let mut ids = Ids { all, most };
        self.raw_tokens.cut(text, plain, &mut |piece| match piece {
            Piece::Token(token) => ids.push(token.id),
            Piece::Text { text, first } => {
                let before = ids.all.len();
                self.encode_stretch(text, first, &mut ids)?;
                self.spell_out(plain.reserved(), before, &mut ids)
            }
        })?;
        Ok(ids.all)
    }

    /// Encodes the text between two of the raw added tokens.
    fn encode_stretch(&self, text: &str, opens_text: bool, ids: &mut Ids) -> Result<()> {
        let normalized = self.normalizer.apply(text)?;
        let mut emit = |piece: Piece| match piece {
            Piece::Token(token) => ids.push(token.id),
            Piece::Text { text, first } => {
                let mut encode = |word: &str| self.encode_word(word, ids);
                self.words.cut(text, opens_text && first, &mut encode)
            }
        };
        (self.normalized_tokens).cut(&normalized, Plain::Nowhere, &mut emit)
    }

    /// Takes apart the `reserved` tokens that merging has made, after the first `start` ids.
    fn spell_out(&self, reserved: &[u32], start: usize, ids: &mut Ids) -> Result<()> {
        for id in ids.all.split_off(start) {
            let Some(text) = self
                .vocabulary
                .spelling(id)
                .filter(|_| reserved.contains(&id))
            else {
                ids.push(id)?;
                continue;
            };
            let (head, tail) = text.split_at(text.ceil_char_boundary(1));
            self.encode_word(head, ids)?;
            self.encode_word(tail, ids)?;
        }
        Ok(())
    }

    fn encode_word(&self, word: &str, ids: &mut Ids) -> Result<()> {
        match &self.method {
            Method::Merging(merger) => match merger.whole_word(word, &self.vocabulary) {
                Some(id) => ids.push(id),
                None => long_words::encode(merger, word, ids),
            },
            Method::WordPiece(pieces) => {
                pieces.encode(word, &self.vocabulary, &mut ids.all);
                Ok(())
            }
            Method::Unigram(unigram) => {
                UNIGRAM.call(|| unigram.encode(word, &self.vocabulary, ids))
            }
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({} tokens)", self.len())
    }
}

/// What each token of a tokenizer.json adds to the output. A control token adds nothing. It needs
/// far less code than a [`Tokenizer`] does.
pub fn token_bytes(tokenizer_json: &str) -> Result<Vec<Vec<u8>>> {
    let description = json::describe(tokenizer_json)?;
    let vocabulary = Vocabulary::new(&description.tokens, description.alphabet)?;
    let bytes = |id| vocabulary.bytes(id).unwrap_or_default().to_vec();
    Ok((0..vocabulary.len() as u32).map(bytes).collect())
}

fn check_length(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() <= limit {
        return Ok(());
    }
    Err(Code::ContextExceeded.error(format!(
        "{what} is over the tokenizer's limit of {} MiB",
        limit >> 20
    )))
}
