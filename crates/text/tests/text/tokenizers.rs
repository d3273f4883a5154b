//! Tokenizers against Python's, from tokenizer.json and through GGUF.

use serde_json::{Value, json};
use tokenrail_error::Code;
use tokenrail_text::{ChatTemplate, GgufVocabulary, Tokenizer};

use crate::{assert_encodes, changed, load, recorded, spell};

fn assert_sentences(tokenizer: &Tokenizer, cases: &Value, label: &str) {
    let cases: Vec<(String, Vec<u32>)> = serde_json::from_value(cases.clone()).unwrap();
    for (text, ids) in cases {
        assert_eq!(
            tokenizer.encode_sentence(&text),
            Ok(ids),
            "{text:?}, {label}"
        );
    }
}

fn assert_pair(tokenizer: &Tokenizer, case: &Value, label: &str) {
    type Case = Option<([String; 2], Vec<u32>, Vec<u32>)>;
    let Some((texts, ids, types)) = serde_json::from_value::<Case>(case.clone()).unwrap() else {
        return;
    };
    let frame = tokenizer.pair_frame().unwrap().clone();
    let [first, second] = texts.map(|text| tokenizer.encode_plain(&text).unwrap());
    let first = [frame.before, first, frame.between].concat();
    let second = [second, frame.after].concat();
    let kinds = [vec![0; first.len()], vec![frame.second_type; second.len()]];
    let found = ([first, second].concat(), kinds.concat());
    assert_eq!(found, (ids, types), "{label}");
}

#[test]
fn every_kind_of_stage_encodes_as_in_python() {
    let encodings = recorded("encodings");
    let variants = encodings["variants"].as_array().unwrap();
    assert!(variants.len() > 25);
    for variant in variants {
        let label = variant["change"].to_string();
        let json = changed(variant["base"].as_str().unwrap(), &variant["change"]);
        let tokenizer = Tokenizer::from_json(&json).unwrap();
        assert_encodes(&tokenizer, &variant["ids"], &label);
        assert_sentences(&tokenizer, &variant["sentences"], &label);
        assert_pair(&tokenizer, &variant["pair"], &label);
        if variant["same_in_gguf"] != true {
            continue;
        }
        let vocabulary = GgufVocabulary::from_tokenizer_json(&json, 640).unwrap();
        assert_eq!(vocabulary.tokens[639], "[PAD639]");
        assert_eq!(vocabulary.token_types[639], 5);
        let converted = Tokenizer::from_gguf(vocabulary).unwrap();
        assert_encodes(&converted, &variant["ids"], &format!("GGUF of {label}"));
        assert_sentences(&converted, &variant["sentences"], &label);
        assert_pair(&converted, &variant["pair"], &label);
        assert_eq!(converted.bos(), tokenizer.bos());
        for id in 0..700 {
            assert_eq!(converted.token_bytes(id), tokenizer.token_bytes(id));
        }
    }
}

#[test]
fn token_bytes_spell_the_text_again() {
    let text: String = ('\0'..='\u{17f}').chain("</think>🦀".chars()).collect();
    for (name, prefix, bos) in [("byte-level", "", None), ("sentence-piece", " ", Some(1))] {
        let tokenizer = load(name);
        let ids = tokenizer.encode(&format!("{text}</s>")).unwrap();
        let expected = text.replace("</think>", &format!("</think>{prefix}"));
        assert_eq!(spell(&tokenizer, &ids), format!("{prefix}{expected}«</s>»"));
        assert_eq!(tokenizer.bos(), bos);
        assert_eq!(tokenizer.token_id("</s>"), ids.last().copied());
        assert_eq!(tokenizer.token_id("no such token"), None);
        assert_eq!(tokenizer.token_bytes(tokenizer.len() as u32), None);
        assert_eq!(tokenizer.token_text(u32::MAX), None);
    }
}

#[test]
fn truncation_changes_nothing() {
    let truncation = json!({"truncation": {"max_length": 1, "stride": 5}});
    let json = changed("byte-level", &truncation);
    let ids = Tokenizer::from_json(&json).unwrap().encode("qzqz").unwrap();
    assert_eq!(ids.len(), 4);
}

fn tiny(pre: &str) -> Tokenizer {
    let strings = |all: &[&str]| all.iter().map(|each| each.to_string()).collect();
    let vocabulary = GgufVocabulary {
        model: "gpt2".into(),
        pre: Some(pre.into()),
        tokens: strings(&["Ġ", "x", "Ġx", "ĠĠ"]),
        merges: strings(&["Ġ Ġ", "Ġ x"]),
        ..GgufVocabulary::default()
    };
    Tokenizer::from_gguf(vocabulary).unwrap()
}

#[test]
fn a_huge_run_of_spaces_leaves_its_last_for_the_next_word() {
    // Past the million steps at which a backtracking engine gives up.
    let pairs = 550_000;
    let ids = tiny("llama-bpe").encode(&("  ".repeat(pairs) + "x"));
    assert!(ids.unwrap() == [vec![3; pairs - 1], vec![0, 2]].concat());
}

#[test]
fn no_family_is_slow_on_long_runs() {
    let families = "gpt-2 smollm qwen2 qwen35 tekken gpt-4o falcon deepseek-coder deepseek-llm \
                    deepseek-v3 seed-coder minicpm5 ufakzeka viking";
    let runs = [" ", "X", "1", "\n ", "!", "\u{301}"].map(|run| run.repeat(3000) + "1x");
    for family in families.split(' ') {
        let tokenizer = tiny(family);
        for run in &runs {
            // Quadratic matching would use up the read budget and fail.
            assert_eq!(tokenizer.encode(run).unwrap().last(), Some(&1), "{family}");
        }
    }
}

#[test]
fn what_gguf_cannot_express_is_refused() {
    let words = json!({"type": "ByteLevel", "add_prefix_space": false});
    let one_way = json!({"model": {"merges": ["a a"]}});
    for (base, change, size, expected) in [
        ("byte-level", json!({}), 640, "this pre-tokenizer"),
        (
            "byte-level",
            json!({"pre_tokenizer": words}),
            300,
            "only 300",
        ),
        (
            "byte-level",
            json!({"normalizer": {"type": "NFKC"}}),
            640,
            "this normalizer",
        ),
        ("sentence-piece", one_way, 640, "merges that are neither"),
        (
            "word-piece",
            json!({"normalizer": null}),
            640,
            "differs from BERT's",
        ),
    ] {
        let error = GgufVocabulary::from_tokenizer_json(&changed(base, &change), size).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn gemma_4_is_written_as_llama_cpp_writes_it_and_its_markers_stay_control_tokens() {
    let markers = r#"<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>"#;
    let mut added = recorded("sentence-piece")["added_tokens"].take();
    // The last has no row in the model, like the image token of the smallest Gemma 3.
    for (id, content) in (587..).zip(markers.split(' ').chain(["<image>"])) {
        let token = json!({ "id": id, "content": content, "special": true });
        added.as_array_mut().unwrap().push(token);
    }
    let normalizer = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let change = json!({ "added_tokens": added, "normalizer": normalizer });
    let json = changed("sentence-piece", &change);
    let vocabulary = GgufVocabulary::from_tokenizer_json(&json, 594).unwrap();
    assert_eq!(vocabulary.model, "gemma4");
    assert_eq!(vocabulary.token_types[587..], [4; 7]);

    let converted = Tokenizer::from_gguf(vocabulary).unwrap();
    let expected = Tokenizer::from_json(&json).unwrap().encode(markers);
    assert_eq!(converted.encode(markers), expected);
    let spelled = converted.encode_sentence(markers).unwrap();
    assert_eq!(spell(&converted, &spelled), format!("«<s>»{markers}"));
}

#[test]
fn oversized_text_is_refused() {
    let error = tiny("gpt-2").encode(&"x".repeat(65 << 20)).unwrap_err();
    assert_eq!(error.code(), Code::ContextExceeded);
}

const _: fn() = || {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Tokenizer, ChatTemplate)>();
};
