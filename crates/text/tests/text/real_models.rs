//! Real models' tokenizers and templates, when their folders are given.

use std::fs;
use std::path::Path;

use tokenrail_error::Result;
use tokenrail_test_support::{Data, Folder, provided};
use tokenrail_text::{ChatTemplate, GgufVocabulary, Tokenizer};
use tokenrail_weights::gguf::Gguf;

use crate::{assert_encodes, load, object, recorded};

fn read_vocabulary(path: &Path) -> Result<GgufVocabulary> {
    let mut folder = Folder(path.with_file_name(""));
    let name = path.file_name().unwrap().to_str().unwrap();
    let keys = pollster::block_on(Gguf::open(&mut folder, name))?.metadata;
    Ok(GgufVocabulary {
        model: keys.require("tokenizer.ggml.model")?,
        pre: keys.get("tokenizer.ggml.pre")?,
        tokens: keys.require("tokenizer.ggml.tokens")?,
        token_types: keys.require("tokenizer.ggml.token_type")?,
        scores: keys.get("tokenizer.ggml.scores")?.unwrap_or_default(),
        merges: keys.get("tokenizer.ggml.merges")?.unwrap_or_default(),
        add_space_prefix: keys.get("tokenizer.ggml.add_space_prefix")?,
        name: keys.get("general.name")?,
        ..GgufVocabulary::default()
    })
}

#[test]
fn smollm2_encodes_as_in_python_from_both_formats() {
    let Some(model) = provided("MODEL") else {
        return;
    };
    let json = fs::read_to_string(model.join("tokenizer.json")).unwrap();
    let vocabulary = GgufVocabulary::from_tokenizer_json(&json, 49_152).unwrap();
    assert_eq!(vocabulary.pre.as_deref(), Some("smollm"));
    let expected = &recorded("encodings")["smollm2"];
    assert_encodes(&Tokenizer::from_json(&json).unwrap(), expected, "JSON");
    assert_encodes(&Tokenizer::from_gguf(vocabulary).unwrap(), expected, "GGUF");
}

#[test]
fn the_test_vocabularies_of_llama_cpp_encode_exactly() {
    let Some(data) = Data::provided() else { return };
    let mut checked = 0;
    for entry in fs::read_dir(data.0.join("vocabs")).unwrap() {
        let path = entry.unwrap().path();
        let Ok(texts) = fs::read_to_string(path.with_added_extension("inp")) else {
            continue;
        };
        let expected = fs::read_to_string(path.with_added_extension("out")).unwrap();
        let tokenizer = Tokenizer::from_gguf(read_vocabulary(&path).unwrap()).unwrap();
        for (text, line) in texts.split("\n__ggml_vocab_test__\n").zip(expected.lines()) {
            let ids: Vec<u32> = line
                .split_whitespace()
                .map(|id| id.parse().unwrap())
                .collect();
            assert_eq!(tokenizer.encode(text).unwrap(), ids, "{text:?}, {path:?}");
            checked += 1;
        }
    }
    assert!(checked >= 46);
}

#[test]
fn real_templates_render_as_in_transformers() {
    let Some(data) = Data::provided() else { return };
    let cases = data.renderings();
    assert!(!cases.is_empty());
    for case in cases {
        let name = case["template"].as_str().unwrap();
        let (source, context) = (data.template(name), object(&case["context"]));
        let template = ChatTemplate::new(&source).expect(name);
        let prompt = template.render(context).expect(name);
        assert_eq!(prompt, case["expected"].as_str().unwrap(), "{name}");
    }
}

#[test]
fn real_templates_afford_a_long_conversation() {
    let Some(data) = Data::provided() else { return };
    let (tokenizer, mut seen) = (load("byte-level"), std::collections::BTreeSet::new());
    let turn = |n: usize| {
        let role = ["user", "assistant"][n % 2];
        serde_json::json!({"role": role, "content": format!("Turn {n}.")})
    };
    // Each template's last case, which has tools if any does.
    for mut case in data.renderings().into_iter().rev() {
        case["context"]["messages"] = (0..=3000).map(turn).collect();
        let name = case["template"].as_str().unwrap();
        if seen.insert(name.to_owned()) {
            let prompt = crate::render(&data.template(name), &case["context"], &tokenizer);
            assert!(prompt.expect(name).text().contains("Turn 3000."), "{name}");
        }
    }
    assert!(!seen.is_empty());
}
