//! Merges a word of any length in bounded memory.

use tokenrail_error::Result;

use super::merger::Merger;
use super::{Ids, check_length};

/// Merging takes up to about 80 bytes of memory a character, so a long word is merged in windows.
const WINDOW_BYTES: usize = 16 << 10;
/// How much of a window's end is merged again in the next.
const OVERLAP_BYTES: usize = 2 << 10;
/// The longest word that is merged whole, when its windows disagree.
const MAX_WORD_BYTES: usize = 1 << 20;

pub(super) fn encode(merger: &Merger, word: &str, ids: &mut Ids) -> Result<()> {
    let before = ids.all.len();
    if word.len() > WINDOW_BYTES && encode_in_windows(merger, word, ids)? {
        return Ok(());
    }
    ids.all.truncate(before);
    check_length("an unbroken run of the text", word, MAX_WORD_BYTES)?;
    merger.merge(word).iter().try_for_each(|it| ids.push(it.id))
}

/// Tokens are a word's own if each two neighbours are what their joined text merges into. That holds
/// within a window, and across two if the second starts with the token at which the first was cut.
/// Says whether it did each time, as it does unless merges depend on text far away.
fn encode_in_windows(merger: &Merger, word: &str, ids: &mut Ids) -> Result<bool> {
    let (mut rest, mut window, mut expected) = (word.chars(), String::new(), None);
    loop {
        while window.len() < WINDOW_BYTES
            && let Some(character) = rest.next()
        {
            // One that is left out would put the tokens' offsets wrong.
            if !merger.drops(character) {
                window.push(character);
            }
        }
        let pieces = merger.merge(&window);
        if expected.is_some() && expected != pieces.first().map(|piece| piece.id) {
            return Ok(false);
        }
        if rest.as_str().is_empty() {
            return pieces
                .iter()
                .try_for_each(|it| ids.push(it.id))
                .map(|()| true);
        }
        let (mut start, mut cut) = (0, None);
        for (index, piece) in pieces.iter().enumerate() {
            if (1..WINDOW_BYTES - OVERLAP_BYTES).contains(&start) && window.is_char_boundary(start)
            {
                cut = Some((index, start));
            }
            start += piece.len;
        }
        let Some((cut, start)) = cut else {
            return Ok(false);
        };
        pieces[..cut].iter().try_for_each(|it| ids.push(it.id))?;
        (window, expected) = (window[start..].to_owned(), Some(pieces[cut].id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokenizer::description::Merging;
    use crate::tokenizer::merger;

    fn model(merges: &[(&str, &str)]) -> Merger {
        let merging = Merging {
            merges: merges.iter().map(|&(a, b)| (a.into(), b.into())).collect(),
            ..Merging::default()
        };
        merger::tests::model(&[], merging).0
    }

    /// Whether the windows agreed.
    fn assert_as_if_whole(merger: &Merger, word: &str) -> bool {
        let [mut ids, mut spare] = [usize::MAX; 2].map(|most| Ids { all: vec![], most });
        encode(merger, word, &mut ids).unwrap();
        let whole = merger.merge(word);
        assert!(whole.iter().map(|token| token.id).eq(ids.all));
        encode_in_windows(merger, word, &mut spare).unwrap()
    }

    #[test]
    fn a_long_word_gets_the_same_tokens_in_windows() {
        let merger = model(&[
            ("a", "é"),
            ("a", "a"),
            ("b", "aé"),
            ("aa", "aa"),
            ("é", "b"),
        ]);
        let letter = |n: usize| ['a', 'a', 'b', 'é', '?'][n * n / 7 % 5];
        for word in ["a".repeat(40_001), (0..50_000).map(letter).collect()] {
            assert!(assert_as_if_whole(&merger, &word));
        }
    }

    #[test]
    fn merges_that_depend_on_far_text_are_done_whole() {
        // Later pairs merge first, so where the word ends decides all its tokens.
        let letters: Vec<String> = ('\u{4e00}'..).take(9001).map(String::from).collect();
        let pairs = letters.array_windows().rev();
        let merger = model(&Vec::from_iter(
            pairs.map(|[a, b]| (a.as_str(), b.as_str())),
        ));
        let agreed =
            [0, 1].map(|less| assert_as_if_whole(&merger, &letters[..9001 - less].concat()));
        assert!(agreed.contains(&false));
    }
}
