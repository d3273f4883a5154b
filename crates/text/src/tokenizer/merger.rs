//! Builds the `tokenizers` crate's byte-pair model from checked parts, and runs it.

use tokenizers::Model;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenrail_error::{Code, Result};

use super::description::{Merging, Token, invalid, quoted};
use super::vocabulary::Vocabulary;
use super::{Ids, check_length};

/// Merging takes about 100 bytes of memory a character, so a long word is merged in windows.
const WINDOW_BYTES: usize = 16 << 10;
/// How much of a window's end is merged again in the next.
const OVERLAP_BYTES: usize = 2 << 10;
/// The longest word that is merged whole, when its windows disagree.
const MAX_WORD_BYTES: usize = 1 << 20;

/// The model is given only the tokens that are text, so no merge can ever make a control token.
pub(super) fn build(tokens: Vec<Token>, merging: Merging, all: &Vocabulary) -> Result<BPE> {
    let mut texts = Vocab::with_capacity(tokens.len() + 1);
    for (id, token) in (0..).zip(tokens) {
        if token.kind.is_text() {
            texts.insert(token.text, id);
        }
    }

    // The library panics on a merge whose result is longer than every token, so check them first.
    let mut merges = merging.merges;
    let mut usable = Vec::with_capacity(merges.len());
    let mut joined = String::new();
    for (rank, (left, right)) in merges.iter().enumerate() {
        joined.clear();
        joined.extend([left.as_str(), right.as_str()]);
        let mut all_text = true;
        for part in [left, right, &joined] {
            if texts.contains_key(part) {
                continue;
            }
            all_text = false;
            if all.id(part).is_none() {
                let error = invalid(format!("{} is not in the vocabulary", quoted(part)));
                return Err(error.at(format_args!("merge {rank}")));
            }
        }
        usable.push(all_text);
    }
    let mut usable = usable.into_iter();
    merges.retain(|_| usable.next() == Some(true));

    // The library's cache is per thread and outlives the model, so it is turned off.
    let mut builder = BPE::builder()
        .cache_capacity(0)
        .fuse_unk(merging.fuse_unknown)
        .byte_fallback(merging.byte_fallback)
        .ignore_merges(merging.whole_words);
    if let Some(unknown) = merging.unknown {
        // Under the empty spelling no word can match it.
        texts.insert(String::new(), unknown);
        builder = builder.unk_token(String::new());
    }
    let built = builder.vocab_and_merges(texts, merges).build();
    built.map_err(invalid)
}

pub(super) fn encode(merger: &BPE, word: &str, ids: &mut Ids) -> Result<()> {
    let before = ids.all.len();
    if word.len() > WINDOW_BYTES && encode_in_windows(merger, word, ids)? {
        return Ok(());
    }
    ids.all.truncate(before);
    check_length("an unbroken run of the text", word, MAX_WORD_BYTES)?;
    let tokens = merge(merger, word)?;
    tokens.iter().try_for_each(|token| ids.push(token.id))
}

/// Tokens are a word's own if each two neighbours are what their joined text merges into. That holds
/// within a window, and across two if the second starts with the token at which the first was cut.
/// Says whether it did each time, as it does unless merges depend on text far away.
fn encode_in_windows(merger: &BPE, word: &str, ids: &mut Ids) -> Result<bool> {
    let (mut rest, mut window, mut expected) = (word.chars(), String::new(), None);
    loop {
        while window.len() < WINDOW_BYTES
            && let Some(character) = rest.next()
        {
            let mut bytes = [0; 4];
            let character = &*character.encode_utf8(&mut bytes);
            // One that has no token is left out, and would put the tokens' offsets wrong.
            if merger.token_to_id(character).is_some() || !merge(merger, character)?.is_empty() {
                window.push_str(character);
            }
        }
        let tokens = merge(merger, &window)?;
        if expected.is_some() && expected != tokens.first().map(|token| token.id) {
            return Ok(false);
        }
        let may_cut = |token: &tokenizers::Token| {
            let start = token.offsets.0;
            (1..WINDOW_BYTES - OVERLAP_BYTES).contains(&start) && window.is_char_boundary(start)
        };
        let cut = match rest.as_str() {
            "" => Some(tokens.len()),
            _ => tokens.iter().rposition(may_cut),
        };
        let Some(cut) = cut else { return Ok(false) };
        tokens[..cut].iter().try_for_each(|it| ids.push(it.id))?;
        let Some(next) = tokens.get(cut) else {
            return Ok(true);
        };
        (window, expected) = (window[next.offsets.0..].to_owned(), Some(next.id));
    }
}

fn merge(merger: &BPE, word: &str) -> Result<Vec<tokenizers::Token>> {
    let failure = |error| Code::ModelInvalid.error(format!("the tokenizer failed: {error}"));
    merger.tokenize(word).map_err(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(merges: &[(&str, &str)]) -> BPE {
        let mut vocabulary = Vocab::new();
        for text in merges
            .iter()
            .flat_map(|&(a, b)| [a.into(), b.into(), [a, b].concat()])
        {
            let id = vocabulary.len() as u32;
            vocabulary.entry(text).or_insert(id);
        }
        let merges = merges.iter().map(|&(a, b)| (a.into(), b.into())).collect();
        let builder = BPE::builder().cache_capacity(0);
        builder
            .vocab_and_merges(vocabulary, merges)
            .build()
            .unwrap()
    }

    /// Whether the windows agreed.
    fn assert_as_if_whole(merger: &BPE, word: &str) -> bool {
        let [mut ids, mut spare] = [usize::MAX; 2].map(|most| Ids { all: vec![], most });
        encode(merger, word, &mut ids).unwrap();
        let whole = merge(merger, word).unwrap();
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
