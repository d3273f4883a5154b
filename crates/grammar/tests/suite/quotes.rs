//! `x-quote`.

use std::sync::Arc;

use serde_json::{Value, json};
use tokenrail_error::{Code, Result};
use tokenrail_grammar::{Grammar, JsonOptions, Matcher, is_passage};

use crate::support::{BYTES, accepts};

const TEXTS: [&str; 2] = ["Sail  to \"Århus\",\n12kg", "東京へ 120 $1,299.99."];

fn compile(mut schema: Value) -> Result<Matcher> {
    let mut options = JsonOptions::default();
    options.quotable = TEXTS.map(str::to_owned).into();
    (schema["type"], schema["x-quote"]) = (json!("string"), json!(true));
    let grammar = Grammar::json_schema_with(&schema, &options)?;
    Ok(Matcher::new(Arc::new(grammar), BYTES.clone()))
}

#[test]
fn a_passage_is_whole_words_of_one_text() {
    let mut matcher = compile(json!({})).unwrap();
    let mut takes = |text: &str| accepts(&mut matcher, &json!(text).to_string());
    for passage in [
        "Sail  to",
        "\"Århus\",\n12",
        "Århus",
        "kg",
        "東京",
        "120",
        "1,299.99",
    ] {
        assert!(takes(passage), "{passage}");
    }
    for other in [
        "", " to", "Sail ", "ail", "rhus", "sail", "Sail to", "20", "299", "1,", "99", "kg東",
    ] {
        assert!(!takes(other), "{other}");
    }
    for text in TEXTS {
        let offsets = Vec::from_iter((0..=text.len()).filter(|&at| text.is_char_boundary(at)));
        for (&start, &end) in offsets
            .iter()
            .flat_map(|a| offsets.iter().map(move |b| (a, b)))
        {
            assert!(!is_passage(text, start..end) || takes(&text[start..end]));
        }
    }
}

#[test]
fn other_keywords_hold_beside_it() {
    let mut matcher = compile(json!({ "pattern": "^\\d+$", "minLength": 3 })).unwrap();
    assert_eq!(matcher.closing_bytes(), br#""120""#);
    let none = compile(json!({ "format": "date" })).unwrap_err();
    assert_eq!(none.code(), Code::ConstraintUnsatisfiable);
}
