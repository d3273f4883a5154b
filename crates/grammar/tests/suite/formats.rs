//! What is written under each `format`, held to the validators that users run.
//!
//! `TOKENRAIL_TEST_PYTHON` names an interpreter that has `tests/requirements.txt`, and
//! `TOKENRAIL_TEST_NODE` a Node that finds the checkout's `node_modules`.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tokenrail_grammar::{Grammar, Matcher};
use tokenrail_test_support::run_script;

use crate::generated::seeds;
use crate::support::{BYTES, accepts, parse_strictly, random_text, validator, vocabulary_of};

const FORMATS: &str = "date time date-time duration email idn-email hostname idn-hostname ipv4 ipv6 \
    uri uri-reference iri iri-reference uri-template uuid uuid4 json-pointer relative-json-pointer regex";

/// Pieces that lead a walk to where validators disagree, and that chance would never spell.
const TEMPTING: &str = r#"0000 0001 9999 -02-29 23:59:60 23:59:59 .99999999999999999 +23:59 99999999 999999H
    "http: "HTTPS: "https:// "ws:// "ftp:// "file: "file:// "a: "a:// // /// xn-- .xn-- 0x .0x1 .1 1.2.3.4
    256 :65535 :65536 :99999 [:: [::1] [v1.a] :: ::ffff: %00 %2F %ff @a @a. .test" .local" .LocalHost" .com"
    .c0" ab-- aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 00000000-0000-0000-0000- ffffffff-ffff- 100 {a {a.b a:1 a*
    [a [^ a-z && -- ~~ || (?: {2, \\ \\b \\d"#;

/// Each format, with values that a walk through the masks began and a guard's text finished.
static SAMPLES: LazyLock<Vec<(&str, Value)>> = LazyLock::new(|| {
    // Repeated, so that together they are as likely as the single bytes.
    let pieces = Vec::from_iter(TEMPTING.split_whitespace().map(Vec::from));
    let tempting = vocabulary_of(pieces.iter().cycle().take(4 * pieces.len()).cloned());
    let mut samples = Vec::new();
    for format in FORMATS.split(' ') {
        let grammar = Grammar::json_schema(&json!({"type": "string", "format": format})).unwrap();
        assert!(grammar.warnings().is_empty());
        let grammar = Arc::new(grammar);
        for vocabulary in [&*BYTES, &tempting] {
            let mut matcher = Matcher::new(grammar.clone(), vocabulary.clone());
            for (mut rng, steps) in seeds(150).zip([0, 2, 4, 8, 12, 20, 40, 80].iter().cycle()) {
                let text = random_text(&mut matcher, vocabulary, &mut rng, *steps, |_, _| {});
                samples.push((format, parse_strictly(&text)));
            }
        }
    }
    samples
});

/// Runs a script of `tests/reference` on the samples. It prints those that are rejected.
fn assert_none_rejected(interpreter: &str, script: &str) {
    let lines = String::from_iter(SAMPLES.iter().map(|sample| format!("{}\n", json!(sample))));
    let rejected = run_script(interpreter, &[script], lines).unwrap_or_default();
    assert!(rejected.is_empty(), "{rejected}");
}

#[test]
fn ajv_and_zod_take_what_is_written() {
    assert_none_rejected("NODE", "check_formats.js");
}

#[test]
fn pythons_jsonschema_and_pydantic_take_what_is_written() {
    assert_none_rejected("PYTHON", "check_formats.py");
}

#[test]
fn rusts_jsonschema_takes_what_is_written() {
    for alike in SAMPLES.chunk_by(|a, b| a.0 == b.0) {
        let validator = validator(&json!({"format": alike[0].0})).unwrap();
        for (format, value) in alike {
            assert!(validator.is_valid(value), "{value} is no {format}");
        }
    }
}

fn takes(mut schema: Value, text: &str) -> bool {
    schema["type"] = json!("string");
    let grammar = Arc::new(Grammar::json_schema(&schema).unwrap());
    accepts(
        &mut Matcher::new(grammar, BYTES.clone()),
        &json!(text).to_string(),
    )
}

#[test]
fn everyday_values_can_be_written_and_disputed_ones_cannot() {
    for (format, everyday, disputed) in [
        ("date", "0001-01-01 2024-02-29", "0000-01-01"),
        (
            "date-time",
            "2031-01-09T07:05:59.123456789+05:30 1999-12-31T23:59:59Z",
            "2031-01-09t07:05:59Z 2031-01-09T07:05:59z 1998-12-31T23:59:60Z",
        ),
        (
            "duration",
            "P1Y2M3DT4H5M6S PT31536000S P2W",
            "PT9999999999S",
        ),
        (
            "email",
            "o'neil+2@mail.example.co.uk A_b.c@test.testing",
            "a@b a@b.c a@b.test a=b@example.com a@1.2.3.44",
        ),
        (
            "uri",
            "https://u:p@3com.example:8443/a/%20?b=c#d HTTP://localhost http://10.0.0.1/ http://[::1]:80 \
             file:///etc/hosts file://host/a mailto:a@b.org urn:isbn:1 s3://bucket/key sqlite:///a.db",
            "a: http:// http://a:65536 http://1.2.3.4.5 http://xn--a file://a:1/ a://[v1.a]",
        ),
        (
            "uuid",
            "3F2B8C1E-9a4d-7e7f-b1c2-0d5e6f7a8b9c 00000000-0000-0000-0000-000000000000",
            "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa",
        ),
    ] {
        for (texts, label) in [(everyday, true), (disputed, false)] {
            for text in texts.split(' ') {
                assert_eq!(takes(json!({"format": format}), text), label, "{text}");
            }
        }
    }
}

#[test]
fn a_format_holds_beside_a_pattern_that_counts_its_length() {
    let label = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?";
    let pattern = format!(r"^(?=.{{1,253}}\.?$){label}(?:\.{label})*\.?$");
    let schema = json!({ "type": "string", "format": "hostname", "pattern": pattern });
    let mut matcher = Matcher::new(
        Arc::new(Grammar::json_schema(&schema).unwrap()),
        BYTES.clone(),
    );
    assert!(accepts(&mut matcher, r#""tides.example""#));
    assert!(!accepts(&mut matcher, r#""Tides.example""#) && !accepts(&mut matcher, r#""-a.b""#));
}

#[test]
fn a_schema_may_ask_for_a_disputed_value_but_not_have_it_for_an_invalid_one() {
    let (address, guid) = ("root@localhost", "12345678-1234-1234-1234-123456789012");
    assert!(takes(
        json!({"format": "email", "enum": [address, "a@example.org"]}),
        address
    ));
    assert!(takes(
        json!({"format": "email", "pattern": "@localhost$"}),
        address
    ));
    assert!(takes(
        json!({"format": "uuid", "pattern": "^[0-9a-f-]+$"}),
        guid
    ));
    assert!(!takes(
        json!({"format": "date", "pattern": "^[0-9-]+$"}),
        "0000-01-01"
    ));
    assert!(!takes(json!({"not": {"format": "uuid"}}), guid));
    assert!(!takes(json!({"not": {"format": "date"}}), "0000-01-01"));
}
