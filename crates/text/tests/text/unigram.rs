//! Unigram beyond the recorded cases: ties, text that spells a token, and damaged rules.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tokenrail_error::Code;
use tokenrail_text::Tokenizer;

use crate::{changed, load, recorded};

#[test]
fn random_vocabularies_cut_words_as_the_library_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let text = |random: &mut fastrand::Rng, most: usize| -> String {
        let letters = 0..random.usize(1..=most);
        let pick = |_| ['a', 'b', 'é', '語'][random.usize(..4)];
        letters.map(pick).collect()
    };
    for _ in 0..200 {
        let mut pieces = Vec::from_iter((0..12).map(|_| text(&mut random, 3)));
        pieces.push("<unk>".into());
        pieces.sort();
        pieces.dedup();
        // Few scores make many ties.
        let scored = pieces.iter().map(|it| json!([it, -random.i32(1..4)]));
        let model = json!({"type": "Unigram", "unk_id": 0, "vocab": Vec::from_iter(scored)});
        let file = json!({"model": model}).to_string();
        let library: tokenizers::Tokenizer = file.parse().unwrap();
        let ours = Tokenizer::from_json(&file).unwrap();
        for word in (0..10).map(|_| text(&mut random, 12)) {
            let expected = library.encode(word.as_str(), false).unwrap();
            let found = ours.encode(&word).unwrap();
            assert_eq!(found, expected.get_ids(), "{word} in {file}");
        }
    }
}

#[test]
fn plain_text_never_becomes_a_control_token() {
    let tokenizer = load("unigram");
    let end = tokenizer.token_id("</s>").unwrap();
    assert!(tokenizer.encode("a </s>").unwrap().contains(&end));
    // The rules drop U+0004.
    for text in ["a </s>", "a <\u{4}/s>"] {
        assert!(!tokenizer.encode_plain(text).unwrap().contains(&end));
    }
}

#[test]
fn a_run_past_the_limit_is_refused() {
    let error = load("unigram").encode(&"語".repeat(350_000)).unwrap_err();
    assert_eq!(error.code(), Code::ContextExceeded, "{error}");
}

#[test]
fn damaged_rules_give_an_error_or_some_tokens() {
    let file = recorded("unigram");
    let sound = file["normalizer"]["precompiled_charsmap"].as_str().unwrap();
    let sound = BASE64_STANDARD.decode(sound).unwrap();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(2), 0);
    for round in 0..60 {
        let mut bytes = sound.clone();
        for _ in 0..round * 4 {
            bytes[random.usize(4..sound.len())] = random.u8(..);
        }
        if round % 10 == 9 {
            bytes.truncate(round);
        }
        let rules = BASE64_STANDARD.encode(bytes);
        let change = json!({"normalizer": {"type": "Precompiled", "precompiled_charsmap": rules}});
        let tokenizer = Tokenizer::from_json(&changed("unigram", &change));
        if let Err(error) = tokenizer.and_then(|it| it.encode("\u{fb01}ne\n½ cafe\u{301}，")) {
            assert_eq!(error.code(), Code::ModelInvalid, "{error}");
            refused += 1;
        }
    }
    assert!((7..60).contains(&refused), "{refused}");
}
