//! Finds the first of some spellings in a text, and the longest of those that start there.
//!
//! `aho-corasick` would add 28 kB to a page's download.

use std::ops::Range;

use tokenrail_order::Order;

pub(super) struct Spellings {
    /// Each with its place in the list that was given.
    sorted: Vec<(String, usize)>,
    is_first_byte: [bool; 256],
}

impl Spellings {
    /// Of two that are the same, the first is found. An empty one never is.
    pub fn new(spellings: Vec<String>) -> Self {
        let mut is_first_byte = [false; 256];
        for first in spellings.iter().filter_map(|text| text.bytes().next()) {
            is_first_byte[usize::from(first)] = true;
        }
        let mut sorted = Vec::from_iter(spellings.into_iter().zip(0..));
        sorted.order();
        Self {
            sorted,
            is_first_byte,
        }
    }

    /// Where the first is, at or after the byte `from`, and which it is.
    pub fn find(&self, text: &str, from: usize) -> Option<(Range<usize>, usize)> {
        let text = text.as_bytes();
        for start in from..text.len() {
            if self.is_first_byte[usize::from(text[start])]
                && let Some((spelling, index)) = self.longest_prefix(&text[start..])
            {
                return Some((start..start + spelling.len(), *index));
            }
        }
        None
    }

    fn longest_prefix(&self, text: &[u8]) -> Option<&(String, usize)> {
        let (mut left, mut longest) = (&self.sorted[..], None);
        for (depth, byte) in text.iter().enumerate() {
            let next = |it: &(String, usize)| it.0.as_bytes().get(depth).cmp(&Some(byte));
            left = &left[left.partition_point(|it| next(it).is_lt())..];
            left = &left[..left.partition_point(|it| next(it).is_eq())];
            match left.first() {
                Some(shortest) if shortest.0.len() == depth + 1 => longest = Some(shortest),
                Some(_) => {}
                None => break,
            }
        }
        longest
    }
}

#[cfg(test)]
mod tests {
    use aho_corasick::{AhoCorasick, Input, MatchKind};

    use super::*;

    #[test]
    fn finds_what_the_library_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |most: usize| -> String {
            let letters = 0..random.usize(1..=most);
            letters
                .map(|_| ['a', 'b', 'é', 'è'][random.usize(..4)])
                .collect()
        };
        for count in (0..400).map(|round| round % 20) {
            let all = Vec::from_iter((0..count).map(|_| text(4)));
            let mut library = AhoCorasick::builder();
            let library = library.match_kind(MatchKind::LeftmostLongest).build(&all);
            let (library, ours, text) = (library.unwrap(), Spellings::new(all), text(20));
            for from in 0..=text.len() {
                let expected = library.find(Input::new(&text).range(from..));
                let expected = expected.map(|it| (it.range(), it.pattern().as_usize()));
                assert_eq!(ours.find(&text, from), expected, "{text}");
            }
        }
    }
}
