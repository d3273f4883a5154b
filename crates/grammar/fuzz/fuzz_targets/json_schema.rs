#![no_main]

use serde_json::value::RawValue;
use tokenrail_grammar::{GrammarBuilder, JsonOptions, Notation};
use tokenrail_grammar_fuzz::walk;

libfuzzer_sys::fuzz_target!(|source: &str| {
    let Ok(schema) = serde_json::from_str(source) else {
        return;
    };
    let mut builder = GrammarBuilder::new();
    let notation = match source.len() % 4 {
        0 => Notation::BareKeys,
        1 => Notation::XmlParameters,
        2 => Notation::Python,
        _ => Notation::Json,
    };
    let Ok((rule, reader)) = builder.notated(&schema, &JsonOptions::default(), notation) else {
        return;
    };
    for text in walk(builder.finish(rule).ok(), source) {
        let (mut reader, mut json) = (reader.clone(), Vec::new());
        for byte in text.bytes() {
            reader.push(byte, &mut json);
        }
        serde_json::from_slice::<&RawValue>(&json).expect("a finished text reads as JSON");
    }
});
