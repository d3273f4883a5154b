//! Builds the `tokenizers` crate's byte-pair model from checked parts.

use tokenizers::models::bpe::{BPE, Vocab};
use tokenrail_error::Result;

use super::description::{Merging, Token, invalid, quoted};
use super::vocabulary::Vocabulary;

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
