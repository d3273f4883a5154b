#![no_main]

use serde_json::value::RawValue;
use tokenrail_grammar::Grammar;
use tokenrail_grammar_fuzz::walk;

libfuzzer_sys::fuzz_target!(|source: &str| {
    let Ok(schema) = serde_json::from_str(source) else {
        return;
    };
    for text in walk(Grammar::json_schema(&schema).ok(), source) {
        serde_json::from_str::<&RawValue>(&text).expect("a finished text is JSON");
    }
});
