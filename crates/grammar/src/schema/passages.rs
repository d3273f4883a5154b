//! The strings that `x-quote` allows.

use crate::automaton::{Nfa, NfaBuilder};

/// Whether a passage may start or end at this offset, which is anywhere but inside a word or a
/// number. Scripts without capitals often have no spaces either, so their letters each stand alone.
fn is_boundary(text: &str, at: usize) -> bool {
    let class = |character: char| match character {
        _ if character.is_ascii_digit() => 1,
        _ if character.is_lowercase() || character.is_uppercase() => 2,
        _ => 0,
    };
    let (before, after) = text.split_at(at);
    let is_separator = |at: usize| {
        let around = text
            .as_bytes()
            .get(at.wrapping_sub(1)..)
            .unwrap_or_default();
        matches!(around, [b'0'..=b'9', b'.' | b',', b'0'..=b'9', ..])
    };
    let before = before.chars().next_back().map_or(0, class);
    (before == 0 || before != after.chars().next().map_or(0, class))
        && !(is_separator(at) || is_separator(at.wrapping_sub(1)))
}

/// Whether `x-quote` allows the part of `text` in this range of bytes.
pub fn is_passage(text: &str, range: std::ops::Range<usize>) -> bool {
    let is_trimmed = |part: &str| !part.is_empty() && part.trim().len() == part.len();
    text.get(range.clone()).is_some_and(is_trimmed)
        && is_boundary(text, range.start)
        && is_boundary(text, range.end)
}

/// The characters of every passage of `texts`.
pub(super) fn language(texts: &[String]) -> Nfa {
    let mut builder = NfaBuilder::new();
    for text in texts {
        let mut state = builder.state();
        for (at, character) in text.char_indices() {
            let (is_edge, end) = (!character.is_whitespace(), at + character.len_utf8());
            let from = state;
            for &byte in &text.as_bytes()[at..end] {
                let next = builder.state();
                builder.bytes(state, byte, byte, next);
                state = next;
            }
            if is_edge && is_boundary(text, at) {
                builder.empty(0, from);
            }
            // What starts at the next character must not be accepted before it has read that.
            if is_edge && is_boundary(text, end) {
                let next = builder.state();
                builder.accept(state, 0);
                builder.empty(state, next);
                state = next;
            }
        }
    }
    builder.finish()
}
