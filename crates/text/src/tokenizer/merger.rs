//! Byte-pair merging, with the same tokens as the `tokenizers` library gives.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashMapExt};
use tokenrail_error::Result;

use super::description::{Merging, Token, invalid, quoted};
use super::vocabulary::{Vocabulary, fallback_byte};

/// A token of a word.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub id: u32,
    /// How many of the word's bytes it stands for.
    pub len: usize,
}

/// It knows only the tokens that are text, so no merge can ever make a control token.
pub(super) struct Merger {
    /// Each character's own token.
    characters: HashMap<char, u32>,
    /// For the other characters.
    bytes: [Option<u32>; 256],
    unknown: Option<u32>,
    fuse_unknown: bool,
    /// Each pair's rank, of which the lowest merges first, and the token that it makes.
    pairs: HashMap<(u32, u32), (u32, u32)>,
    /// For each token, whether a word that spells it is taken without merging.
    is_whole_word: Vec<bool>,
}

impl Merger {
    pub fn new(tokens: &[Token], merging: Merging, all: &Vocabulary) -> Result<Self> {
        let whole_words = tokens.iter().filter(|_| merging.whole_words);
        let mut this = Self {
            characters: HashMap::new(),
            bytes: [None; 256],
            unknown: merging.unknown,
            fuse_unknown: merging.fuse_unknown,
            pairs: HashMap::with_capacity(merging.merges.len()),
            is_whole_word: whole_words.map(|token| token.kind.is_text()).collect(),
        };
        let mut texts = HashMap::with_capacity(tokens.len());
        for (id, token) in (0..).zip(tokens).filter(|it| it.1.kind.is_text()) {
            texts.insert(token.text.as_str(), id);
            if let Ok(character) = token.text.parse() {
                this.characters.insert(character, id);
            }
            if let Some(byte) = fallback_byte(&token.text).filter(|_| merging.byte_fallback) {
                this.bytes[usize::from(byte)] = Some(id);
            }
        }
        let mut joined = String::new();
        for (rank, (left, right)) in (0..).zip(&merging.merges) {
            joined.clone_from(left);
            joined.push_str(right);
            let id = |part: &str| match texts.get(part) {
                None if all.id(part).is_none() => {
                    let error = invalid(format!("{} is not in the vocabulary", quoted(part)));
                    Err(error.at(format_args!("merge {rank}")))
                }
                id => Ok(id.copied()),
            };
            if let (Some(left), Some(right), Some(joined)) = (id(left)?, id(right)?, id(&joined)?) {
                this.pairs.insert((left, right), (rank, joined));
            }
        }
        Ok(this)
    }

    /// The token that a word is, if such words are not merged.
    pub fn whole_word(&self, word: &str, all: &Vocabulary) -> Option<u32> {
        let id = (!self.is_whole_word.is_empty()).then(|| all.id(word))??;
        self.is_whole_word[id as usize].then_some(id)
    }

    /// Whether a character is left out, for lack of any token.
    pub fn drops(&self, character: char) -> bool {
        !self.characters.contains_key(&character)
            && self.letters(character.encode_utf8(&mut [0; 4])).is_empty()
    }

    pub fn merge(&self, word: &str) -> Vec<Piece> {
        let mut pieces = self.letters(word);
        let end = pieces.len();
        // The pieces before and after each. One that has been merged away has no length.
        let mut links = Vec::from_iter((0..end).map(|at| (at.wrapping_sub(1), at + 1)));
        let pair = |pieces: &[Piece], left: usize, right: usize| {
            let ids = (pieces.get(left)?.id, pieces.get(right)?.id);
            self.pairs.get(&ids).copied()
        };
        let offer =
            |pieces: &[Piece], left, right| Some(Reverse((pair(pieces, left, right)?.0, left)));
        let mut offers =
            BinaryHeap::from_iter((1..end).filter_map(|at| offer(&pieces, at - 1, at)));
        while let Some(Reverse((rank, left))) = offers.pop() {
            let (before, right) = links[left];
            let current = pair(&pieces, left, right).filter(|it| it.0 == rank);
            let Some((_, id)) = current.filter(|_| pieces[left].len > 0) else {
                continue;
            };
            let len = pieces[left].len + std::mem::take(&mut pieces[right].len);
            let after = links[right].1;
            (pieces[left], links[left].1) = (Piece { id, len }, after);
            if let Some(link) = links.get_mut(after) {
                link.0 = left;
            }
            for (left, right) in [(before, left), (left, after)] {
                if let Some(offer) = offer(&pieces, left, right) {
                    offers.push(offer);
                }
            }
        }
        pieces.retain(|piece| piece.len > 0);
        pieces
    }

    /// A word before any merging.
    fn letters(&self, word: &str) -> Vec<Piece> {
        // As in the library, an unknown token waits for the next known character, even past bytes.
        let (mut pieces, mut unknown) = (Vec::with_capacity(word.len()), None::<Piece>);
        for (at, character) in word.char_indices() {
            let len = character.len_utf8();
            let bytes = word.as_bytes()[at..at + len].iter();
            let bytes = bytes.map(|&byte| self.bytes[usize::from(byte)]);
            if let Some(&id) = self.characters.get(&character) {
                pieces.extend(unknown.take());
                pieces.push(Piece { id, len });
            } else if bytes.clone().all(|id| id.is_some()) {
                pieces.extend(bytes.flatten().map(|id| Piece { id, len: 1 }));
            } else if let Some(run) = unknown.as_mut().filter(|_| self.fuse_unknown) {
                run.len += len;
            } else if let Some(id) = self.unknown {
                pieces.extend(unknown.replace(Piece { id, len }));
            }
        }
        pieces.extend(unknown);
        pieces
    }
}

#[cfg(test)]
pub(super) mod tests {
    use tokenizers::Model;
    use tokenizers::models::bpe::{BPE, Vocab};

    use super::*;
    use crate::tokenizer::description::{Alphabet, Kind};

    /// The vocabulary is the `others`, and then all that the merges name.
    pub fn model(others: &[&str], merging: Merging) -> (Merger, Vocabulary) {
        let merges = merging.merges.iter();
        let parts = merges.flat_map(|(a, b)| [a.clone(), b.clone(), format!("{a}{b}")]);
        let mut seen = std::collections::HashSet::new();
        let texts = others.iter().map(|&text| text.to_owned()).chain(parts);
        let texts = texts.filter(|text| seen.insert(text.clone()));
        let kind = Kind::Normal;
        let tokens = Vec::from_iter(texts.map(|text| Token { text, kind }));
        let all = Vocabulary::new(&tokens, Alphabet::SentencePiece).unwrap();
        (Merger::new(&tokens, merging, &all).unwrap(), all)
    }

    #[test]
    fn random_models_give_the_tokens_of_the_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let [fuse_unknown, byte_fallback, whole_words, has_unknown] =
                [1, 2, 4, 8].map(|bit| round & bit != 0);
            let mut texts = Vec::from(["a", "b", "é", "<0xC3>", "<0xA8>"].map(String::from));
            let mut merges = Vec::new();
            for _ in 0..random.usize(..16) {
                let [a, b] = [(); 2].map(|()| random.choice(&texts).unwrap().clone());
                texts.push(format!("{a}{b}"));
                merges.push((a, b));
            }
            random.shuffle(&mut merges);
            let merging = Merging {
                merges: merges.clone(),
                unknown: has_unknown.then_some(0),
                fuse_unknown,
                byte_fallback,
                whole_words,
            };
            let (ours, all) = model(&["<unk>", "ab", "<0xC3>", "<0xA8>"], merging);
            let ids = 0..all.len() as u32;
            let vocabulary = Vocab::from_iter(ids.map(|id| (all.spelling(id).unwrap().into(), id)));
            let mut library = (BPE::builder().vocab_and_merges(vocabulary, merges))
                .fuse_unk(fuse_unknown)
                .byte_fallback(byte_fallback)
                .ignore_merges(whole_words);
            if has_unknown {
                library = library.unk_token("<unk>".into());
            }
            let library = library.build().unwrap();
            for len in 1..24 {
                let word = String::from_iter((0..len).flat_map(|_| random.choice(&LETTERS)));
                let expected = library.tokenize(&word).unwrap().into_iter();
                let expected = expected.map(|it| (it.id, it.offsets.1 - it.offsets.0));
                let found = match ours.whole_word(&word, &all) {
                    Some(id) => vec![(id, word.len())],
                    None => ours.merge(&word).iter().map(|it| (it.id, it.len)).collect(),
                };
                assert_eq!(found, Vec::from_iter(expected), "{word}, round {round}");
            }
        }
    }

    /// Of the last two, one has only tokens for its bytes, and one has none.
    const LETTERS: [char; 8] = ['a', 'a', 'a', 'b', 'b', 'é', 'è', '?'];
}
