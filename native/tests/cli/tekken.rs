//! Folders whose only tokenizer is Mistral's `tekken.json`, against mistral-common.
//!
//! `tests/reference/record_tekken.py` made the file and its records.

use std::fs;

use serde_json::{Value, json};
use tokenrail_engine::{Engine, LoadOptions, Request};

use crate::logits::{on_cpu, open};
use crate::support::{Scratch, TINY, fixture, run};

fn recorded() -> Value {
    serde_json::from_slice(&fs::read(fixture("tekken.json")).unwrap()).unwrap()
}

fn folder_with(file: &Value) -> Scratch {
    let folder = Scratch::with_copy_of(TINY);
    for name in ["tokenizer.json", "tokenizer_config.json"] {
        fs::remove_file(folder.join(name)).unwrap();
    }
    folder.write("tekken.json", file.to_string());
    folder
}

#[test]
fn each_version_tokenises_and_chats_as_in_mistrals_library() {
    let recorded = recorded();
    for record in recorded["records"].as_array().unwrap() {
        let mut file = recorded["file"].clone();
        file["config"]["version"] = record["version"].clone();
        if let Some(names) = record["controls"].as_array() {
            let entry = |(rank, name)| json!({ "rank": rank, "token_str": name });
            file["special_tokens"] = names.iter().enumerate().map(entry).collect();
        }
        let folder = folder_with(&file);
        for path in [folder.path(), &folder.convert(folder.path(), "F16")] {
            let (model, backend) = open(path, &LoadOptions::default(), on_cpu);
            let text = model.text();
            let tokens = text.tokenizer.encode(record["text"].as_str().unwrap());
            assert_eq!(json!(tokens.unwrap()), record["tokens"], "{path:?}");
            assert_eq!(text.end_tokens, [2]);

            let engine = Engine::new(model, backend).unwrap();
            for chat in record["chats"].as_array().unwrap() {
                let request = Request::from_json(&chat["request"].to_string()).unwrap();
                let prompt = engine.render(request).unwrap();
                assert_eq!(prompt.text, chat["text"], "{}", record["version"]);
                assert_eq!(prompt.tokens, chat["tokens"], "{}", prompt.text);
            }
        }
    }
}

#[test]
fn a_file_that_is_wrong_or_unknown_says_how() {
    for (pointer, value, code, cause) in [
        (
            "/config/pattern",
            json!(r"\w+"),
            "model_unsupported",
            "pattern",
        ),
        (
            "/config/default_vocab_size",
            json!(9999),
            "model_invalid",
            "length",
        ),
        (
            "/config/default_num_special_tokens",
            json!(1_u64 << 40),
            "model_invalid",
            "length",
        ),
        (
            "/vocab/7/token_bytes",
            json!("?"),
            "model_invalid",
            "entry 7",
        ),
        ("/vocab/7/rank", json!(8), "model_invalid", "entry 7"),
    ] {
        let mut file = recorded()["file"].take();
        *file.pointer_mut(pointer).unwrap() = value;
        run(folder_with(&file).path()).fails(code, &["tekken.json", cause]);
    }
}
