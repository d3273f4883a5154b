//! The text crate from outside. Expected values in `recorded/` come from `record.py`.
#![cfg(test)]

mod control_tokens;
mod damaged;
mod real_models;
mod templates;
mod tokenizers;
mod unigram;

use serde_json::{Map, Value};
use tokenrail_error::Result;
use tokenrail_text::{ChatTemplate, Disguise, Guard, Prompt, Tokenizer};

fn recorded(name: &str) -> Value {
    let path = format!("{}/tests/recorded/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// A recorded tokenizer.json with some fields, or some of its model's, replaced.
fn changed(base: &str, change: &Value) -> String {
    let mut file = recorded(base);
    for (field, value) in object(change) {
        match (field.as_str(), file[field].as_object_mut()) {
            ("model", Some(model)) => model.extend(object(value).clone()),
            _ => file[field] = value.clone(),
        }
    }
    file.to_string()
}

fn load(name: &str) -> Tokenizer {
    Tokenizer::from_json(&recorded(name).to_string()).unwrap()
}

fn object(value: &Value) -> &Map<String, Value> {
    value.as_object().unwrap()
}

/// Every tag in the template's source is its structure.
fn render(source: &str, outside: &Value, tokenizer: &Tokenizer) -> Result<Prompt> {
    let template = ChatTemplate::new(source)?;
    Guard::new(tokenizer, &[source], &[], &[]).protect(usize::MAX, &|disguise| {
        let mut variables = object(&disguised(outside, disguise)).clone();
        variables.insert("bos_token".into(), "<s>".into());
        template.render(&variables)
    })
}

fn disguised(value: &Value, disguise: &Disguise) -> Value {
    let inner = |value| disguised(value, disguise);
    match value {
        Value::String(text) => disguise.text(text, "</think>").into(),
        Value::Array(items) => items.iter().map(inner).collect(),
        Value::Object(map) => (map.iter())
            .map(|(key, value)| (disguise.text(key, ""), inner(value)))
            .collect(),
        _ => value.clone(),
    }
}

fn encode(tokenizer: &Tokenizer, prompt: &Prompt) -> Vec<u32> {
    tokenizer.encode_prompt(prompt, usize::MAX).unwrap()
}

/// The text of some ids, with control tokens in «».
fn spell(tokenizer: &Tokenizer, ids: &[u32]) -> String {
    let bytes = ids.iter().flat_map(|&id| match tokenizer.token_bytes(id) {
        Some(bytes) => bytes.to_vec(),
        None => format!("«{}»", tokenizer.token_text(id).unwrap()).into_bytes(),
    });
    String::from_utf8(bytes.collect()).unwrap()
}

/// Checks the ids of each recorded text.
fn assert_encodes(tokenizer: &Tokenizer, expected: &Value, label: &str) {
    let texts: Vec<String> = serde_json::from_value(recorded("encodings")["texts"].take()).unwrap();
    let expected: Vec<Vec<u32>> = serde_json::from_value(expected.clone()).unwrap();
    assert_eq!(texts.len(), expected.len());
    for (text, ids) in texts.iter().zip(expected) {
        assert_eq!(tokenizer.encode(text).unwrap(), ids, "{text:?}, {label}");
    }
}
