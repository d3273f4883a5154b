//! Slices: large groups of tokens spelled from one alphabet.
//!
//! Where an automaton takes every string over a slice's alphabet, up to some length, the slice's
//! precomputed mask stands in for walking its tokens. Inside a JSON string, that leaves only the
//! few thousand tokens that hold a quote, a backslash, a control character or part of a character.

use regex_syntax::utf8::{Utf8Sequence, Utf8Sequences};

use super::bits;
use super::trie::Trie;

type Ranges = &'static [(char, char)];

const DIGITS: Ranges = &[('0', '9')];
const LOWER: Ranges = &[('a', 'z')];
const UPPER: Ranges = &[('A', 'Z')];
const SPACE: Ranges = &[(' ', ' ')];
const VISIBLE: Ranges = &[('!', '!'), ('#', '['), (']', '~')];
/// Beyond ASCII, without the spaces and line breaks that `\S` and `.` leave out.
const WIDE: Ranges = &[
    ('\u{a1}', '\u{167f}'),
    ('\u{1681}', '\u{1fff}'),
    ('\u{200b}', '\u{2027}'),
    ('\u{2030}', '\u{205e}'),
    ('\u{2060}', '\u{2fff}'),
    ('\u{3001}', '\u{fefe}'),
    ('\u{ff00}', char::MAX),
];

/// A token belongs to the first of these that spells it.
const ALPHABETS: &[&[Ranges]] = &[
    &[DIGITS],
    &[LOWER],
    &[UPPER],
    &[LOWER, UPPER],
    &[LOWER, UPPER, &[('_', '_')]],
    &[LOWER, UPPER, &[('-', '-')]],
    &[LOWER, UPPER, &[('.', '.')]],
    &[LOWER, UPPER, &[('/', '/')]],
    &[LOWER, UPPER, SPACE],
    &[VISIBLE],
    &[VISIBLE, SPACE],
    &[VISIBLE, WIDE],
    &[VISIBLE, WIDE, SPACE],
];

/// Lengths up to this have a mask each. The few longer tokens are set one by one.
const MASKED_LENGTHS: usize = 12;

pub(crate) struct Slice {
    /// The UTF-8 encodings of the alphabet.
    pub alphabet: Vec<Utf8Sequence>,
    /// Characters in the longest token.
    pub longest: u32,
    /// Characters and id of each token, shortest first.
    by_length: Vec<(u32, u32)>,
    /// Mask `n` has the tokens of up to `n + 1` characters.
    up_to: Vec<Vec<u32>>,
    all: Vec<u32>,
}

impl Slice {
    fn new(alphabet: &[Ranges], mut by_length: Vec<(u32, u32)>, words: usize) -> Self {
        by_length.sort_unstable();
        let mut all = vec![0; words];
        let mut up_to = Vec::new();
        for &(length, token) in &by_length {
            while up_to.len() < (length as usize - 1).min(MASKED_LENGTHS) {
                up_to.push(all.clone());
            }
            bits::set(&mut all, token);
        }
        let ranges = alphabet.iter().copied().flatten();
        Self {
            alphabet: ranges
                .flat_map(|&(first, last)| Utf8Sequences::new(first, last))
                .collect(),
            longest: by_length.last().map_or(0, |&(length, _)| length),
            by_length,
            up_to,
            all,
        }
    }

    /// Adds the tokens of up to `length` characters, which is at least 1, to `mask`.
    pub fn add_to(&self, mask: &mut [u32], length: u32) {
        if length >= self.longest {
            return bits::union(mask, &self.all);
        }
        let masked = length.min(MASKED_LENGTHS as u32);
        bits::union(mask, &self.up_to[masked as usize - 1]);
        let end_of = |limit| {
            self.by_length
                .partition_point(|&(length, _)| length <= limit)
        };
        for &(_, token) in &self.by_length[end_of(masked)..end_of(length)] {
            bits::set(mask, token);
        }
    }
}

/// Splits sorted tokens into slices. Returns them with a trie for each, and then one for the rest.
pub(super) fn split(sorted: &[(&[u8], u32)], words: usize) -> (Vec<Slice>, Vec<Trie>) {
    let alphabets_with = |character: char| -> u32 {
        let spells = |alphabet: &[Ranges]| {
            alphabet
                .iter()
                .copied()
                .flatten()
                .any(|&(first, last)| (first..=last).contains(&character))
        };
        ALPHABETS
            .iter()
            .enumerate()
            .map(|(index, alphabet)| u32::from(spells(alphabet)) << index)
            .sum()
    };
    let ascii: Vec<u32> = ('\0'..='\x7f').map(alphabets_with).collect();
    let mut members = vec![(Vec::new(), Vec::new()); ALPHABETS.len()];
    let mut rest = Vec::new();
    for &(bytes, id) in sorted {
        let (mut candidates, mut length) = (0, 0);
        if let Ok(text) = str::from_utf8(bytes) {
            candidates = u32::MAX;
            for character in text.chars() {
                candidates &= ascii
                    .get(character as usize)
                    .copied()
                    .unwrap_or_else(|| alphabets_with(character));
                length += 1;
            }
        }
        match members.get_mut(candidates.trailing_zeros() as usize) {
            Some((tokens, lengths)) => {
                tokens.push((bytes, id));
                lengths.push((length, id));
            }
            None => rest.push((bytes, id)),
        }
    }
    let (slices, mut tries): (Vec<_>, Vec<_>) = ALPHABETS
        .iter()
        .zip(members)
        .filter(|(_, (tokens, _))| !tokens.is_empty())
        .map(|(alphabet, (tokens, lengths))| {
            (Slice::new(alphabet, lengths, words), Trie::new(&tokens))
        })
        .unzip();
    tries.push(Trie::new(&rest));
    (slices, tries)
}
