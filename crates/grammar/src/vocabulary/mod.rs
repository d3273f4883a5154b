//! A model's tokens, arranged so that a mask needn't try them one by one.

pub(crate) mod bits;
mod slices;
pub(crate) mod trie;

use std::fmt;

use tokenrail_error::{Code, Result};

pub(crate) use slices::Slice;
use trie::Trie;

const MAX_TOKENS: usize = 1 << 24;
const MAX_TOKEN_BYTES: usize = 1 << 28;

/// The bytes of each token of a model. Build it once and share it among matchers.
pub struct Vocabulary {
    text: Vec<u8>,
    /// Token `id` is `text[offsets[id]..offsets[id + 1]]`, empty if it is never text.
    offsets: Vec<u32>,
    pub(crate) end: Vec<u32>,
    pub(crate) slices: Vec<Slice>,
    /// One for each slice, one for the tokens of no slice, and one for all tokens.
    pub(crate) tries: Vec<Trie>,
    /// A bit for each node of the whole trie that is on the way to some ASCII punctuation.
    pub(crate) punctuated: Vec<u32>,
}

impl Vocabulary {
    /// `tokens` gives each token's bytes in order of id, or `None` for a control or unused token,
    /// which is never allowed. The `end` tokens are allowed exactly when the text is complete.
    pub fn new<'a>(
        tokens: impl IntoIterator<Item = Option<&'a [u8]>>,
        end: &[u32],
    ) -> Result<Self> {
        let mut tokens: Vec<&[u8]> = tokens
            .into_iter()
            .take(MAX_TOKENS + 1)
            .map(Option::unwrap_or_default)
            .collect();
        let bytes = tokens
            .iter()
            .fold(0usize, |sum, token| sum.saturating_add(token.len()));
        if tokens.len() > MAX_TOKENS || bytes > MAX_TOKEN_BYTES {
            return Err(Code::ModelUnsupported.error(format!(
                "the vocabulary has over {MAX_TOKENS} tokens or {MAX_TOKEN_BYTES} bytes"
            )));
        }
        if end.is_empty() {
            return Err(Code::ModelInvalid
                .error("the vocabulary has no end token, so constrained text could never finish"));
        }
        let count = tokens.len();
        for &id in end {
            *tokens.get_mut(id as usize).ok_or_else(|| {
                Code::ModelInvalid.error(format!(
                    "end token {id} is outside the vocabulary of {count} tokens"
                ))
            })? = &[];
        }
        Ok(Self::arrange(&tokens, end))
    }

    /// A vocabulary in which ids 0 to 255 are single bytes and 256 is the end.
    pub fn bytes() -> Self {
        let bytes: Vec<u8> = (0..=u8::MAX).collect();
        let tokens: Vec<&[u8]> = bytes.chunks(1).chain([&[][..]]).collect();
        Self::arrange(&tokens, &[256])
    }

    fn arrange(tokens: &[&[u8]], end: &[u32]) -> Self {
        let mut offsets = vec![0];
        for token in tokens {
            offsets.push(offsets[offsets.len() - 1] + token.len() as u32);
        }
        let mut sorted: Vec<(&[u8], u32)> = tokens
            .iter()
            .copied()
            .zip(0..)
            .filter(|(bytes, _)| !bytes.is_empty())
            .collect();
        sorted.sort_unstable();
        let (slices, mut tries) = slices::split(&sorted, tokens.len().div_ceil(32));
        let (whole, mut punctuated) = (Trie::new(&sorted), Vec::new());
        for (bytes, _) in sorted {
            let last = bytes.iter().rposition(u8::is_ascii_punctuation);
            let mut node = trie::ROOT;
            for &byte in &bytes[..last.map_or(0, |last| last + 1)] {
                node = whole.child(node, byte).unwrap_or(node);
                punctuated.resize(punctuated.len().max(node as usize / 32 + 1), 0);
                bits::set(&mut punctuated, node);
            }
        }
        tries.push(whole);
        Self {
            text: tokens.concat(),
            offsets,
            end: end.to_vec(),
            slices,
            tries,
            punctuated,
        }
    }

    /// The number of tokens, control tokens included.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no tokens. Never so, as there is an end token.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes of a token that may appear in constrained text.
    pub fn token(&self, id: u32) -> Option<&[u8]> {
        let &[start, end, ..] = self.offsets.get(id as usize..)? else {
            return None;
        };
        (start < end).then(|| &self.text[start as usize..end as usize])
    }

    /// Whether `byte` is a token by itself.
    pub(crate) fn has_token_for(&self, byte: u8) -> bool {
        let trie = &self.tries[self.whole_trie()];
        let node = trie.child(trie::ROOT, byte);
        node.is_some_and(|node| !trie.tokens_at(node).is_empty())
    }

    pub(crate) fn words(&self) -> usize {
        self.len().div_ceil(32)
    }

    /// The index of the trie that holds every token.
    pub(crate) fn whole_trie(&self) -> usize {
        self.tries.len() - 1
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vocabulary")
            .field("len", &self.len())
            .field("end", &self.end)
            .finish_non_exhaustive()
    }
}
