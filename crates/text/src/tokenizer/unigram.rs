//! SentencePiece's Unigram: a word is cut into the tokens whose scores have the highest sum.

use tokenrail_error::Result;

use super::description::{Kind, MAX_PIECE_BYTES, Token, invalid, quoted};
use super::vocabulary::Vocabulary;
use super::{Ids, check_length};

/// The longest run of text with no break. Cutting one takes 16 bytes for each of its own.
const MAX_WORD_BYTES: usize = 1 << 20;

/// How far below the worst token a character that has none scores.
const UNKNOWN_PENALTY: f64 = 10.0;

pub(super) struct Unigram {
    /// By id, for the tokens that the model lists. Added ones may follow.
    pub scores: Vec<f64>,
    pub unknown: u32,
    unknown_score: f64,
}

/// The last token of the best way to cut a word up to some byte.
#[derive(Clone, Copy)]
struct Cut {
    sum: f64,
    start: u32,
    id: u32,
}

impl Unigram {
    pub fn new(tokens: &[Token], scores: Vec<f64>, unknown: Option<u32>) -> Result<Self> {
        if scores.len() != tokens.len() || !scores.iter().all(|score| score.is_finite()) {
            return Err(invalid("Unigram needs a number as each token's score"));
        }
        if let Some(long) = tokens.iter().find(|it| it.text.len() > MAX_PIECE_BYTES) {
            let text = quoted(&long.text);
            return Err(invalid(format!(
                "{text} is over {MAX_PIECE_BYTES} bytes long"
            )));
        }
        let unknown = unknown.filter(|&id| (id as usize) < tokens.len());
        let used = tokens.iter().zip(&scores);
        let used = used.filter(|(token, _)| token.kind != Kind::Unused);
        Ok(Self {
            unknown: unknown.ok_or_else(|| invalid("there is no token for unknown text"))?,
            unknown_score: used.fold(0.0, |least, (_, score)| score.min(least)) - UNKNOWN_PENALTY,
            scores,
        })
    }

    /// A run of characters that have no token gives one unknown token.
    pub fn encode(&self, word: &str, vocabulary: &Vocabulary, ids: &mut Ids) -> Result<()> {
        check_length("a run of text with no break", word, MAX_WORD_BYTES)?;
        let cuts = self.best_cuts(word, vocabulary);
        let (mut found, mut end) = (Vec::new(), word.len());
        while end > 0 {
            let Cut { start, id, .. } = cuts[end];
            if id != self.unknown || found.last() != Some(&id) {
                found.push(id);
            }
            end = start as usize;
        }
        found.into_iter().rev().try_for_each(|id| ids.push(id))
    }

    fn best_cuts(&self, word: &str, vocabulary: &Vocabulary) -> Vec<Cut> {
        const UNREACHED: u32 = u32::MAX;
        let unreached = Cut {
            sum: 0.0,
            start: UNREACHED,
            id: self.unknown,
        };
        let mut cuts = vec![unreached; word.len() + 1];
        for (at, character) in word.char_indices() {
            let (before, start) = (cuts[at].sum, at as u32);
            // Of equal sums the first stays, which is that of the longest last token.
            let mut offer = |length: usize, id: u32, score: f64| {
                let (best, sum) = (&mut cuts[at + length], before + score);
                if best.start == UNREACHED || sum > best.sum {
                    *best = Cut { sum, start, id };
                }
            };
            let mut has_own_token = false;
            for (length, id) in vocabulary.prefixes(&word[at..]) {
                // A control token has no bytes, and no text may spell it.
                if let Some(&score) = vocabulary.bytes(id).and(self.scores.get(id as usize)) {
                    offer(length, id, score);
                    has_own_token |= length == character.len_utf8();
                }
            }
            if !has_own_token {
                offer(character.len_utf8(), self.unknown, self.unknown_score);
            }
        }
        cuts
    }
}
