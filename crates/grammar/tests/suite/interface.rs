//! Builders, vocabularies, snapshots and options.

use std::sync::Arc;

use serde_json::json;
use tokenrail_error::Code;
use tokenrail_grammar::{Grammar, GrammarBuilder, JsonOptions, Matcher, Snapshot, Vocabulary};

use crate::support::{BYTES, END, accepts, allowed, vocabulary_of};

fn matcher(grammar: Grammar) -> Matcher {
    Matcher::new(Arc::new(grammar), BYTES.clone())
}

#[test]
fn a_builder_joins_text_and_schemas() {
    let mut builder = GrammarBuilder::new();
    let arguments = builder
        .json_schema(&json!({"type": "array", "items": {"$ref": "#"}}))
        .unwrap();
    let names = [builder.literal("go"), builder.regex("[0-9]*").unwrap()];
    let parts = [builder.choice(&names), arguments, builder.literal(";")];
    let call = builder.sequence(&parts);
    let calls = builder.repeat(call);
    let mut matcher = matcher(builder.finish(calls).unwrap());
    for (text, label) in [
        ("", true),
        ("go[[]];[];12[ ];", true),
        ("go []", false),
        ("go[]", false),
        ("go[1];", false),
    ] {
        assert_eq!(accepts(&mut matcher, text), label, "{text}");
    }
    assert_eq!(
        GrammarBuilder::new().finish(calls).unwrap_err().code(),
        Code::InvalidRequest
    );
}

#[test]
fn control_tokens_are_never_text_and_the_end_is_final() {
    let vocabulary = vocabulary_of([b"ab".to_vec(), b"ab".to_vec(), Vec::new()]);
    let mut matcher = Matcher::new(Arc::new(Grammar::regex("(ab)+").unwrap()), vocabulary);
    assert_eq!(allowed(&mut matcher), [97, 258, 259]);
    for refused in [END, 257, 260, u32::MAX] {
        assert!(!matcher.advance(refused));
    }
    assert!(!matcher.advance_bytes(b"abb") && matcher.advance(259));
    assert_eq!(allowed(&mut matcher), [97, END, 258, 259]);
    assert!(matcher.advance(END));
    assert_eq!(allowed(&mut matcher), [END]);
}

#[test]
fn a_vocabulary_must_have_an_end_and_the_bytes_that_are_needed() {
    let tokens = [Some(&b"a"[..]), Some(b"b"), None];
    assert!(Vocabulary::new(tokens, &[]).is_err() && Vocabulary::new(tokens, &[3]).is_err());
    let vocabulary = Vocabulary::new(tokens, &[2]).unwrap();
    for (pattern, usable) in [
        ("a.b", true),
        ("ab|c", true),
        ("ac", false),
        ("b|ac", false),
    ] {
        assert_eq!(
            Grammar::regex(pattern)
                .unwrap()
                .check_vocabulary(&vocabulary)
                .is_ok(),
            usable,
            "{pattern}"
        );
    }
}

#[test]
fn snapshots_outlive_the_cache_and_remember_half_written_keys() {
    let mut matcher = matcher(Grammar::json_schema(&json!({"type": "object"})).unwrap());
    matcher.set_cache_limit(0);
    assert!(matcher.advance_bytes(br#"{"one":1,"tw"#));
    let early = matcher.snapshot();
    assert!(matcher.advance_bytes(br#"elve":12"#));
    let late = matcher.snapshot();
    for (snapshot, repeats, fresh) in [
        (&early, r#"o":2,"two""#, r#"o":2,"twelve""#),
        (&late, r#","twelve""#, r#","two""#),
    ] {
        matcher.rollback(snapshot).unwrap();
        assert!(
            !matcher.advance_bytes(repeats.as_bytes()) && matcher.advance_bytes(fresh.as_bytes())
        );
    }
    assert!(
        self::matcher(Grammar::regex("a").unwrap())
            .rollback(&early)
            .is_err()
    );
}

#[test]
fn closing_text_writes_only_what_is_required() {
    let tags = json!({"type": "array", "items": {"type": "string", "minLength": 1}, "minItems": 2, "uniqueItems": true});
    let schema = json!({"type": "object", "properties": {"path": {"type": "string"}, "note": {}, "tags": tags}, "required": ["path", "tags"]});
    let mut matcher = matcher(Grammar::json_schema(&schema).unwrap());
    for (text, closing) in [
        ("", r#"{"path":"","tags":["a","b"]}"#),
        (r#"{"path":"x\u00"#, r#"aa","tags":["a","b"]}"#),
        (r#"{"path":"",""#, r#"tags":["a","b"]}"#),
        (r#"{"path":"","tags":["a","a"#, r#"a"]}"#),
        (r#"{"path":"","tags":["a","b"]}"#, ""),
    ] {
        matcher.reset();
        assert!(matcher.advance_bytes(text.as_bytes()));
        assert_eq!(String::from_utf8(matcher.closing_bytes()).unwrap(), closing);
    }
}

#[test]
fn options_set_the_order_and_the_whitespace() {
    let schema =
        json!({"properties": {"x": {}, "a": {}, "b": {}, "y": {}}, "required": ["a", "b"]});
    let mut options = JsonOptions::default();
    let mut in_order = matcher(Grammar::json_schema_with(&schema, &options).unwrap());
    (options.any_order, options.max_whitespace) = (true, 0);
    let mut compact = matcher(Grammar::json_schema_with(&schema, &options).unwrap());
    let padded = |spaces| format!("{{\"a\":{}1,\"b\":1}}", " ".repeat(spaces));
    for (text, labels) in [
        (r#"{"a":1,"b":1,"c":1,"y":1}"#, [true, true]),
        (r#"{"b":1,"a":1}"#, [false, true]),
        (r#"{"c":1,"a":1,"b":1}"#, [false, true]),
        (r#"{"a":1,"b":1,"y":1,"x":1}"#, [true, true]),
        (r#"{"y":1,"a":1,"x":1,"b":1}"#, [true, true]),
        (r#"{"x":1,"a":1,"b":1,"x":1}"#, [false, false]),
        (&padded(32), [true, false]),
        (&padded(33), [false, false]),
    ] {
        assert_eq!(
            [accepts(&mut in_order, text), accepts(&mut compact, text)],
            labels,
            "{text}"
        );
    }
}

#[test]
fn a_required_name_is_the_guess_among_optional_ones() {
    let schema =
        json!({"properties": {"limit": {}, "pages": {}, "path": {}}, "required": ["path"]});
    let mut matcher = matcher(Grammar::json_schema(&schema).unwrap());
    for (text, guess) in [
        (r#"{""#, Some(b'p')),
        (r#"{"pa"#, Some(b't')),
        (r#"{"li"#, None),
        (r#"{"path":1,""#, None),
    ] {
        matcher.reset();
        assert!(matcher.advance_bytes(text.as_bytes()));
        assert_eq!(matcher.required_byte(), guess, "{text}");
    }
}

#[test]
fn a_discriminator_is_written_even_if_it_has_a_default() {
    let pet = |kind| json!({"type": "object", "properties": {"kind": {"const": kind, "default": kind}}, "required": [kind]});
    let schema =
        json!({"discriminator": {"propertyName": "kind"}, "oneOf": [pet("cat"), pet("dog")]});
    let mut matcher = matcher(Grammar::json_schema(&schema).unwrap());
    assert!(accepts(&mut matcher, r#"{"kind":"cat","cat":1}"#));
    assert!(!accepts(&mut matcher, r#"{"cat":1}"#));
}

#[test]
fn grammar_files_may_have_a_byte_order_mark_and_crlf() {
    for grammar in [
        Grammar::lark("\u{feff}start: a\r\n  | \"b\" // two\r\na: \"a\"\r\n"),
        Grammar::gbnf("\u{feff}root ::= a |\r\n \"b\" # two\r\na ::= \"a\"\r\n"),
    ] {
        let mut matcher = matcher(grammar.unwrap());
        assert_eq!(
            ["a", "b", "ab"].map(|text| accepts(&mut matcher, text)),
            [true, true, false]
        );
    }
}

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    const fn moves_between_threads<T: Send>() {}
    crosses_threads::<(Grammar, Vocabulary, Snapshot)>();
    moves_between_threads::<Matcher>();
};
