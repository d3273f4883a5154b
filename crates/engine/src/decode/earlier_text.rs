//! Finds where the end of the text has come before, to guess how it goes on.
//!
//! Only a window of recent text is searched, so a guess costs the same however long the text is.

use crate::lexicon::Lexicon;

const WINDOW: usize = 16 << 10;
/// A longer match tells no more.
const LONGEST_MATCH: usize = 48;
/// Free text has to repeat this much before it is expected to go on repeating.
const PASSAGE: usize = 16;

/// The latest bytes of the prompt and the reply.
#[derive(Debug, Default)]
pub(crate) struct Recall {
    text: Vec<u8>,
    tokens_read: usize,
}

/// An earlier stretch that equals the end of the text.
struct Match<'a> {
    len: usize,
    before: Option<u8>,
    after: &'a [u8],
}

impl Recall {
    pub(crate) fn catch_up(&mut self, tokens: &[u32], lexicon: &Lexicon) {
        for &token in &tokens[self.tokens_read..] {
            self.text.extend(lexicon.bytes(token));
        }
        self.tokens_read = tokens.len();
        if self.text.len() > 2 * WINDOW {
            self.text.drain(..self.text.len() - WINDOW);
        }
    }

    pub(crate) fn last(&self) -> Option<&u8> {
        self.text.last()
    }

    fn window(&self) -> &[u8] {
        &self.text[self.text.len().saturating_sub(WINDOW)..]
    }

    /// The longest match of at most `most` bytes. Of equals, the latest that starts a word.
    fn longest_match(&self, most: usize) -> Option<Match<'_>> {
        let (text, most) = (self.window(), most.min(LONGEST_MATCH));
        let (last, earlier) = text.split_last()?;
        let found = memchr::memchr_iter(*last, earlier).map(|at| {
            let (head, after) = text.split_at(at + 1);
            let pairs = head.iter().rev().zip(text.iter().rev()).take(most);
            let len = pairs.take_while(|(a, b)| a == b).count();
            let before = head[..head.len() - len].last().copied();
            Match { len, before, after }
        });
        found.max_by_key(|found| (found.len, !found.before.is_some_and(is_in_word)))
    }

    /// What followed the last time that the text ended like this: the more is alike, the more of it.
    pub(crate) fn rest_of_passage(&self) -> &[u8] {
        let found = self.longest_match(LONGEST_MATCH);
        let found = found.filter(|found| found.len >= PASSAGE);
        found.map_or(&[], |found| words(found.after, found.len / 2))
    }

    /// How a value whose first `len` bytes have been written goes on, and whether it ends there.
    pub(crate) fn rest_of_value(&self, len: usize, is_string: bool) -> (&[u8], bool) {
        let is_whole = |found: &Match| found.len == len && !found.before.is_some_and(is_in_word);
        let Some(Match { before, after, .. }) = self.longest_match(len).filter(is_whole) else {
            return (self.rest_of_passage(), false);
        };
        let ends_value = |at: usize| {
            let (byte, next) = (after[at], after.get(at + 1).copied().unwrap_or(b' '));
            match before {
                _ if !is_string => {
                    !(byte.is_ascii_digit() || byte == b'.' && next.is_ascii_digit())
                }
                Some(quote @ (b'"' | b'\'' | b'`')) => byte == quote,
                // A name goes on through capitalised words.
                _ if byte == b' ' => !next.is_ascii_uppercase(),
                _ => !is_in_word(byte) && !is_in_word(next),
            }
        };
        match (0..after.len().min(LONGEST_MATCH)).find(|&at| ends_value(at)) {
            Some(end) => (&after[..end], true),
            None => (words(after, LONGEST_MATCH / 2), false),
        }
    }

    /// The whitespace that last stood between these two bytes of JSON.
    pub(crate) fn gap(&self, before: u8, after: Option<u8>) -> &[u8] {
        let text = self.window();
        let mut gaps = memchr::memrchr_iter(before, text).filter_map(|at| {
            let rest = &text[at + 1..];
            let len = rest.iter().position(|byte| !byte.is_ascii_whitespace())?;
            after
                .is_none_or(|after| rest[len] == after)
                .then(|| &rest[..len])
        });
        match before {
            b':' | b',' => gaps.next().unwrap_or(b" "),
            _ => after.and_then(|_| gaps.next()).unwrap_or_default(),
        }
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

/// About the first `len` bytes of `text`, up to the end of a word.
fn words(text: &[u8], len: usize) -> &[u8] {
    let longest = text.len().min(2 * len);
    let end = (len..longest).find(|&at| !is_in_word(text[at]));
    &text[..end.unwrap_or(longest)]
}
