//! Malformed and hostile vocabularies give errors that name the fault.

use serde_json::{Value, json};
use tokenrail_error::Code::{ModelInvalid, ModelUnsupported};
use tokenrail_text::{GgufVocabulary, Tokenizer};

use crate::{changed, recorded};

fn splitting(regex: &str) -> Value {
    json!({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}})
}

#[test]
fn a_damaged_tokenizer_json_is_explained() {
    let model = |vocab: Value, merges: Value| json!({"model": {"vocab": vocab, "merges": merges}});
    let added = |id: u32, text: &str| json!({"added_tokens": [{"id": id, "content": text}]});
    let precompiled = json!({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "!"}});
    let cases = [
        (
            model(json!({"a": 0}), json!(["a a"])),
            ModelInvalid,
            "merge 0: \"aa\"",
        ),
        (
            model(json!({"a": 0}), json!([["", "a"]])),
            ModelInvalid,
            "merge 0: \"\"",
        ),
        (
            model(json!({"a": 0}), json!(["a"])),
            ModelInvalid,
            "model, merges",
        ),
        (
            model(json!({"a": 0, "b": 0}), json!([])),
            ModelInvalid,
            "token 0 is both",
        ),
        (
            model(json!({"a": u32::MAX}), json!([])),
            ModelInvalid,
            "token 4294967295",
        ),
        (model(json!({}), json!([])), ModelInvalid, "has 0"),
        (
            added(0, "<x>"),
            ModelInvalid,
            "added_tokens: token 0 is both",
        ),
        (added(900, "a"), ModelInvalid, "and 900 are both \"a\""),
        (
            json!({"model": {"type": "WordLevel"}}),
            ModelUnsupported,
            "WordLevel",
        ),
        (
            json!({"model": {"continuing_subword_prefix": "##"}}),
            ModelUnsupported,
            "prefix",
        ),
        (
            json!({"model": {"type": "WordPiece"}}),
            ModelInvalid,
            "`unk_token`",
        ),
        (
            json!({"model": {"type": "WordPiece", "max_input_chars_per_word": 1 << 30}}),
            ModelUnsupported,
            "over 1024",
        ),
        (
            json!({"decoder": {"type": "CTC"}}),
            ModelUnsupported,
            "decoder: \"CTC\"",
        ),
        (precompiled, ModelInvalid, "precompiled_charsmap"),
        (splitting("a(?=b)"), ModelUnsupported, "backtracking"),
        (splitting("a?+b"), ModelUnsupported, "backtracking"),
        (
            splitting(r"(a|\s+(?!\S)|b)c"),
            ModelUnsupported,
            "backtracking",
        ),
        (splitting("a*"), ModelUnsupported, "empty text"),
        (splitting(r"(\w{999}){999}"), ModelUnsupported, "too large"),
    ];
    for (change, code, expected) in cases {
        let error = Tokenizer::from_json(&changed("byte-level", &change)).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(error.code(), code, "{error}");
    }
    let whole = recorded("byte-level").to_string();
    for text in ["", "<html>", &whole[..500], &"[".repeat(100_000)] {
        assert_eq!(Tokenizer::from_json(text).unwrap_err().code(), ModelInvalid);
    }
}

#[test]
fn a_stage_that_would_run_away_fails_instead() {
    let double = json!({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"});
    let doubling = json!({"normalizer": {"type": "Sequence", "normalizers": vec![double; 30]}});
    for (change, expected) in [(splitting("a*b|a"), "too long"), (doubling, "times longer")] {
        let tokenizer = Tokenizer::from_json(&changed("byte-level", &change)).unwrap();
        let error = tokenizer.encode(&"a".repeat(5000)).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_damaged_gguf_vocabulary_is_explained() {
    let sound = GgufVocabulary {
        model: "gpt2".into(),
        pre: Some("gpt-2".into()),
        tokens: vec!["a".into(), "aa".into()],
        merges: vec!["a a".into()],
        ..GgufVocabulary::default()
    };
    assert_eq!(
        Tokenizer::from_gguf(sound.clone()).unwrap().encode("aaa"),
        Ok(vec![1, 0])
    );
    type Damage = fn(&mut GgufVocabulary);
    let cases: [(Damage, _, _); 14] = [
        (|v| v.model = "t5".into(), ModelInvalid, "token's score"),
        (|v| v.model = "bert".into(), ModelInvalid, "no [UNK] token"),
        (|v| v.model = "rwkv".into(), ModelUnsupported, "ggml.model"),
        (
            |v| v.pre = Some("new".into()),
            ModelUnsupported,
            "ggml.pre: the pre-tokenizer \"new\"",
        ),
        (
            |v| v.pre = None,
            ModelUnsupported,
            "doesn't name its pre-tokenizer",
        ),
        (|v| v.tokens.clear(), ModelInvalid, "ggml.tokens"),
        (
            |v| v.tokens.push("a".into()),
            ModelInvalid,
            "tokens 0 and 2",
        ),
        (|v| v.merges.push("aa aa".into()), ModelInvalid, "merge 1"),
        (|v| v.merges.push("aa".into()), ModelInvalid, "ggml.merges"),
        (|v| v.token_types = vec![1], ModelInvalid, "1 entries for 2"),
        (
            |v| v.token_types = vec![1, 9],
            ModelInvalid,
            "unknown type 9",
        ),
        (|v| v.token_types = vec![1, 6], ModelInvalid, "not a byte"),
        (|v| v.eos = Some(2), ModelInvalid, "eos_token_id"),
        (|v| v.model = "llama".into(), ModelInvalid, "ggml.scores"),
    ];
    for (damage, code, expected) in cases {
        let mut vocabulary = sound.clone();
        damage(&mut vocabulary);
        let error = Tokenizer::from_gguf(vocabulary).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(error.code(), code, "{error}");
    }
}
