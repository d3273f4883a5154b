//! Objects as Python's keyword arguments.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tokenrail_grammar::{Matcher, Notation, Vocabulary, python_arguments};
use tokenrail_test_support::{constraint_cases, run_script};

use crate::corpus::load;
use crate::generated::seeds;
use crate::notations::{accepted, allowed_by_bytes, compile, holding, read_as_text};
use crate::support::{
    BYTES, accepts, allowed, parse_strictly, random_text, validator, vocabulary_of,
};

/// Tokens that lead a walk into escapes, and into the second spelling of what it has written.
static TEMPTING: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| {
    let pieces = r#"'a' "a" 'a': "a": ,'a' ,"a" 'a':1,"a": "a",'a' a' a" '' "" "'" '\'' '"' "\""
        \' \" \\ \n \d \/ \xe9 \u00e9 \ud83d\ude00 a= ,a= a=1,a= =' =" ') ") True None null é"#;
    vocabulary_of(pieces.split_whitespace().map(Vec::from))
});

fn value_of(schema: Value, text: &str) -> Option<Value> {
    let call = accepted(&holding(schema), Notation::Python, &format!("(a={text})"));
    call.map(|mut call| call["a"].take())
}

#[test]
fn literals_mean_what_they_do_in_python() {
    for (text, value) in [
        (r#"'it\'s "so"'"#, json!("it's \"so\"")),
        (r#""it's \"so\"""#, json!("it's \"so\"")),
        (r#"'\"\\\n\t\x1b\u00e9'"#, json!("\"\\\n\t\u{1b}é")),
        (r"'\d+\.\/'", json!(r"\d+\.\/")),
        ("'two\nlines'", json!("two\nlines")),
        ("'None, True=(x)]'", json!("None, True=(x)]")),
        ("-1.5E3", json!(-1500.0)),
        (
            "[True, False, None, true, false, null]",
            json!([true, false, null, true, false, null]),
        ),
        (
            r#"{'a': [{"b": None}], "c'": {}}"#,
            json!({ "a": [{ "b": null }], "c'": {} }),
        ),
    ] {
        assert_eq!(value_of(json!({}), text), Some(value), "{text}");
    }
    for text in [
        "'a\"",
        r"'\1'",
        r"'\a'",
        r"'\ud83d'",
        r"'\xg0'",
        "'\r'",
        "(1, 2)",
        "{a: 1}",
        "1+1",
        "x",
    ] {
        assert_eq!(value_of(json!({}), text), None, "{text}");
    }
}

#[test]
fn a_schema_holds_in_either_quotes() {
    let unique = json!({ "uniqueItems": true, "items": { "type": ["string", "boolean"] } });
    let named = json!({ "properties": { "it's": { "type": "integer" } }, "required": ["it's"] });
    let lark = json!({ "type": "string", "x-lark": "start: \"'\" | \"(\" start \")\"" });
    for (schema, valid, invalid) in [
        (json!({ "enum": ["a'b"] }), r#""a'b""#, "'ab'"),
        (json!({ "enum": ["a'b"] }), r"'a\'b'", r"'a\'c'"),
        (json!({ "pattern": "^\"+$" }), r#"'""'"#, r#"'"a'"#),
        (json!({ "maxLength": 2 }), r"'\x41\''", r"'\da'"),
        (json!({ "minLength": 2 }), r"'\d'", r"'\n'"),
        (json!({}), r#"{'a': 1, "b": 2}"#, r#"{'a': 1, "a": 2}"#),
        (json!({}), r#"{"'": 1, '"': 2}"#, r#"{"'": 1, '\'': 2}"#),
        (named.clone(), r"{'it\'s': 1}", r"{'it\'s': 'one'}"),
        (named, r#"{"it's": 1}"#, r#"{"it's": 1, 'it\'s': 1}"#),
        (unique.clone(), r#"['a', "b"]"#, r#"['a', "a"]"#),
        (unique, "[True, False]", "[True, true]"),
        (
            json!({ "uniqueItems": true }),
            r#"[{'a': True}, {"a": None}]"#,
            r#"[{'a': True}, {"\u0061": true}]"#,
        ),
        (
            json!({ "uniqueItems": true }),
            r"[['a'], ['\x62']]",
            r#"[['a'], ["\x61"]]"#,
        ),
        (lark.clone(), r"'(\')'", r"'(\''"),
        (lark, r#""(')""#, r#""()""#),
    ] {
        assert!(value_of(schema.clone(), valid).is_some(), "{valid}");
        assert_eq!(value_of(schema, invalid), None, "{invalid}");
    }
}

#[test]
fn a_second_spelling_is_no_second_value() {
    let letters = json!({ "enum": ["a", "b"] });
    let three = json!({ "type": "array", "items": letters, "uniqueItems": true, "minItems": 3 });
    assert!(compile(&holding(three), Notation::Python).is_err());
    let three = json!({ "type": "object", "propertyNames": letters, "minProperties": 3 });
    assert!(compile(&holding(three), Notation::Python).is_err());
}

#[test]
fn a_keyword_need_not_be_an_identifier() {
    let schema = json!({ "properties": { "from": {}, "a=b": {}, "": {}, "first name": {} } });
    let accepted = |text| accepted(&schema, Notation::Python, text);
    let value = json!({ "from": 1, "a=b": 2, "": 3, "first name": 4, "x-é\\": 5 });
    let text = r#"(from=1, "a=b"=2, ""=3, first name=4, x-é\=5)"#;
    assert_eq!(python_arguments(&value, true), text);
    assert_eq!(accepted(text), Some(value));
    assert_eq!(accepted("(\n  x= 1\n)"), Some(json!({ "x": 1 })));
    for text in ["(x=1, x=2)", "(from=1,from=2)", "(1)", "(x =1)", "(x=1,)"] {
        assert_eq!(accepted(text), None, "{text}");
    }
}

/// Lines for `parse_calls.py`.
#[derive(Default)]
struct Samples(String);

impl Samples {
    fn add(&mut self, arguments: &str, json: &str) {
        let line = json!([format!("[f{arguments}]"), format!("[[\"f\", {json}]]")]);
        self.0 += &format!("{line}\n");
    }

    fn assert_python_agrees(self, least: usize) {
        assert!(self.0.lines().count() >= least);
        let differing = run_script("PYTHON", &["parse_calls.py"], self.0);
        assert_eq!(differing.unwrap_or_default(), "");
    }
}

#[test]
fn random_walks_are_valid_and_read_as_python_reads_them() {
    let cases = constraint_cases().into_iter();
    let cases = cases.filter(|case| case["kind"] == "json_schema");
    let mut schemas = Vec::from_iter(cases.map(|case| case["source"].clone()));
    schemas.retain(|schema| !schema.to_string().contains("$ref"));
    let (short, quotes) = (
        json!({ "maxLength": 1 }),
        json!({ "enum": ["a", "'", "\""] }),
    );
    for strings in [json!({ "type": "string" }), short, quotes] {
        schemas.extend([
            json!({ "type": "array", "items": strings }),
            json!({ "type": "array", "items": strings, "uniqueItems": true }),
            json!({ "type": "array", "items": { "items": strings }, "uniqueItems": true }),
            json!({ "type": "array", "items": { "type": "string", "allOf": [strings] },
                    "uniqueItems": true, "minItems": 3 }),
            json!({ "type": "object", "propertyNames": strings, "minProperties": 3,
                    "properties": { "a": { "type": "null" } } }),
        ]);
    }
    let mut samples = Samples::default();
    for schema in schemas.into_iter().map(holding) {
        let (grammar, reader) = compile(&schema, Notation::Python).unwrap();
        let (mut matcher, validator) =
            (Matcher::new(grammar, TEMPTING.clone()), validator(&schema));
        for (mut rng, steps) in seeds(24).zip([0, 6, 9, 12, 25, 40].into_iter().cycle()) {
            let text = random_text(&mut matcher, &TEMPTING, &mut rng, steps, |matcher, _| {
                if steps == 12 {
                    assert_eq!(allowed(matcher), allowed_by_bytes(matcher), "{schema}");
                }
            });
            let json = read_as_text(&reader, &text);
            let is_valid = validator.as_ref().unwrap().is_valid(&parse_strictly(&json));
            assert!(is_valid, "{text} under {schema}");
            samples.add(&text, &json);
        }
    }
    samples.assert_python_agrees(700);
}

#[test]
fn real_values_are_written_as_python_reads_them() {
    let Some(groups) = load("schemas.jsonl") else {
        return;
    };
    let (grammar, reader) = compile(&holding(json!({})), Notation::Python).unwrap();
    let (mut matcher, mut samples) = (Matcher::new(grammar, BYTES.clone()), Samples::default());
    for (index, group) in groups.iter().enumerate().step_by(5) {
        let value = json!({ "a": group["tests"][0]["data"] });
        let text = python_arguments(&value, index % 2 == 0);
        assert!(accepts(&mut matcher, &text), "{text}");
        assert_eq!(parse_strictly(&read_as_text(&reader, &text)), value);
        samples.add(&text, &value.to_string());
    }
    samples.assert_python_agrees(200);
}
