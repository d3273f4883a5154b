//! BERT's tokenizer: a word is cut into the longest tokens that fit, from left to right.

use super::description::{METASPACE, Token};
use super::normalize::{Normalizer, Rewrite};
use super::unicode::PUNCTUATION;
use super::vocabulary::Vocabulary;
use super::words::{Behavior, Step};

/// What a token starts with if it continues a word.
pub(super) const CONTINUATION: &str = "##";

/// BERT's limit on a word's characters. GGUF has no key for another.
pub(super) const WORD_CHARACTERS: usize = 100;

/// Cutting a word is quadratic in its length.
pub(super) const MAX_WORD_CHARACTERS: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct WordPiece {
    pub unknown: u32,
    /// A longer word is unknown.
    pub word_characters: usize,
}

impl WordPiece {
    /// A word that can't be spelled whole gives one unknown token.
    pub fn encode(self, word: &str, vocabulary: &Vocabulary, ids: &mut Vec<u32>) {
        let before = ids.len();
        let too_long = word.chars().nth(self.word_characters).is_some();
        if too_long || spell(word, vocabulary, ids).is_none() {
            ids.truncate(before);
            ids.push(self.unknown);
        }
    }
}

fn spell(word: &str, vocabulary: &Vocabulary, ids: &mut Vec<u32>) -> Option<()> {
    let (mut rest, mut prefix) = (word, "");
    while !rest.is_empty() {
        let mut piece = [
            prefix,
            &rest[..rest.floor_char_boundary(vocabulary.longest())],
        ]
        .concat();
        let id = loop {
            if piece.len() == prefix.len() {
                return None;
            }
            match vocabulary.id(&piece) {
                Some(id) if vocabulary.bytes(id).is_some() => break id,
                _ => piece.pop(),
            };
        };
        ids.push(id);
        (rest, prefix) = (&rest[piece.len() - prefix.len()..], CONTINUATION);
    }
    Some(())
}

/// `BertNormalizer`, whose first two steps real models always have.
pub(super) fn normalizer(strip_accents: bool, lowercase: bool) -> Normalizer {
    let mut rewrites = vec![Rewrite::Clean, Rewrite::SpaceIdeographs];
    if strip_accents {
        rewrites.extend([Rewrite::Nfd, Rewrite::DropAccents]);
    }
    rewrites.extend(lowercase.then_some(Rewrite::Lowercase));
    Normalizer(rewrites)
}

/// `BertPreTokenizer`.
pub(super) fn steps() -> Vec<Step> {
    vec![
        Step::at_white_space(),
        Step::split(PUNCTUATION, Behavior::Isolated),
    ]
}

/// GGUF marks the tokens that start a word, and not those that continue one.
pub(super) fn to_gguf_spelling(token: &mut Token) {
    if token.kind.is_text() {
        token.text = match token.text.strip_prefix(CONTINUATION) {
            Some(rest) if !rest.is_empty() => rest.to_owned(),
            _ => [METASPACE, &token.text].concat(),
        };
    }
}

pub(super) fn from_gguf_spelling(token: &mut Token) {
    if token.kind.is_text() {
        token.text = match token.text.strip_prefix(METASPACE) {
            Some(rest) if !rest.is_empty() => rest.to_owned(),
            _ => [CONTINUATION, &token.text].concat(),
        };
    }
}
