//! `uniqueItems` on objects, arrays and fractions.

use std::sync::Arc;

use serde_json::{Value, json};
use tokenrail_error::Code;
use tokenrail_grammar::{Grammar, GrammarBuilder, JsonOptions, Matcher, Notation};

use crate::cases::assert_mask_is_bytewise;
use crate::generated::seeds;
use crate::support::{BYTES, PIECES, accepts, parse_strictly, random_text, validator};

fn set_of(items: Value) -> Value {
    json!({ "type": "array", "items": items, "uniqueItems": true })
}

fn closed(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().unwrap().keys().cloned());
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn matcher(schema: &Value) -> Matcher {
    Matcher::new(
        Arc::new(Grammar::json_schema(schema).unwrap()),
        BYTES.clone(),
    )
}

#[test]
fn items_are_equal_by_meaning_and_not_by_spelling() {
    let (long, mut matcher) = ("x".repeat(70), matcher(&set_of(json!({}))));
    for (first, same, other) in [
        (
            r#"{"a":1,"b":2}"#,
            r#"{ "b": 2, "a": 1 }"#,
            r#"{"a":2,"b":1}"#,
        ),
        ("[1,[2]]", "[1.0, [20e-1]]", "[[2],1]"),
        ("0", "-0.0", "false"),
        ("0.1", "0.100000000000000000001", "0.10000000000001"),
        (
            r#""é\n😀/""#,
            r#""\u00E9\u000a\ud83d\ude00\/""#,
            r#""é\n😁/""#,
        ),
        ("{}", "{ }", "[]"),
        ("[[]]", "[ [] ]", "[[],[]]"),
        (r#"{"":""}"#, r#"{"": ""}"#, r#"{"":null}"#),
        (
            &format!("[\"{long}a\"]"),
            &format!("[\"{long}\\u0061\"]"),
            &format!("[\"{long}b\"]"),
        ),
    ] {
        assert!(
            accepts(&mut matcher, &format!("[{first},{other}]")),
            "{other}"
        );
        assert!(
            !accepts(&mut matcher, &format!("[{first},{same}]")),
            "{same}"
        );
        assert!(
            !accepts(&mut matcher, &format!("[{first},{other},{same},true]")),
            "{same}"
        );
    }
}

#[test]
fn a_byte_after_which_only_a_repeat_is_left_is_not_offered() {
    let flag = json!({ "type": "boolean" });
    let mut matcher = matcher(&set_of(closed(json!({ "a": flag, "b": flag }))));
    assert!(matcher.advance_bytes(br#"[{"a":true,"b":true},{"a":true,"b":false},{"a":"#));
    assert!(!matcher.advance_bytes(b"t"));
    assert!(matcher.advance_bytes(br#"false,"b":false},{"#));
    assert_eq!(matcher.closing_bytes(), br#""a":false,"b":true}]"#);
    assert!(matcher.advance_bytes(br#""a":false,"b":true}"#));
    assert!(!matcher.advance_bytes(b","));
}

#[test]
fn a_repeat_rules_out_only_the_branches_that_forbid_it() {
    let short = json!({ "type": "array", "maxItems": 2 });
    let mut matcher = matcher(&json!({ "anyOf": [set_of(json!({})), short] }));
    assert!(accepts(&mut matcher, "[{},{}]") && accepts(&mut matcher, "[{},[],1]"));
    assert!(!accepts(&mut matcher, "[{},{},1]"));
}

#[test]
fn walks_through_small_sets_never_repeat_and_never_get_stuck() {
    let (flag, letter) = (json!({ "type": "boolean" }), json!({ "enum": ["a", "ab"] }));
    let few = json!({ "type": "array", "items": flag, "maxItems": 2 });
    for items in [
        closed(json!({ "a": flag, "b": letter })),
        closed(json!({ "a": { "const": 1 }, "b": set_of(few.clone()) })),
        json!({ "type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.5 }),
        json!({ "type": ["string", "object"], "maxLength": 1, "maxProperties": 1 }),
        few,
    ] {
        let schema = set_of(items);
        let (validator, mut options) = (validator(&schema).unwrap(), JsonOptions::default());
        (options.any_order, options.max_whitespace) = (true, 1);
        let grammar = Arc::new(Grammar::json_schema_with(&schema, &options).unwrap());
        let mut plain = Matcher::new(grammar.clone(), BYTES.clone());
        let mut pieces = Matcher::new(grammar, PIECES.clone());
        for (mut rng, steps) in seeds(60).zip((0..120).step_by(2).cycle()) {
            let text = random_text(&mut plain, &BYTES, &mut rng, steps, |_, _| {});
            assert!(validator.is_valid(&parse_strictly(&text)), "{text}");
            if steps % 40 == 38 {
                random_text(&mut pieces, &PIECES, &mut rng, 25, |matcher, text| {
                    assert_mask_is_bytewise(matcher, &mut plain, text)
                });
            }
        }
    }
}

#[test]
fn the_other_notations_are_held_to_it_too() {
    let schema = closed(json!({ "s": set_of(json!({ "type": "object" })) }));
    for (notation, text) in [
        (
            Notation::BareKeys,
            "{s:[{a:<|\"|>x,]<|\"|>,b:1},{b:N,a:<|\"|>x,]<|\"|>}]}",
        ),
        (
            Notation::XmlParameters,
            ">\n<parameter=s>\n[{\"b\": 1}, {\"b\": N}]\n</parameter>\n</function>",
        ),
    ] {
        let mut builder = GrammarBuilder::new();
        let (rule, _) = builder
            .notated(&schema, &JsonOptions::default(), notation)
            .unwrap();
        let mut matcher = Matcher::new(Arc::new(builder.finish(rule).unwrap()), BYTES.clone());
        assert!(
            accepts(&mut matcher, &text.replace('N', "2")),
            "{notation:?}"
        );
        assert!(
            !accepts(&mut matcher, &text.replace('N', "1")),
            "{notation:?}"
        );
    }
}

#[test]
fn thousands_of_items_and_of_levels_fit_a_small_stack() {
    let mut wide = matcher(&set_of(closed(json!({ "n": { "type": "integer" } }))));
    let items = Vec::from_iter((0..3000).map(|n| json!({ "n": n })));
    assert!(wide.advance_bytes(json!(items).to_string().as_bytes()) && wide.is_complete());
    let mut deep = matcher(&set_of(json!({ "$ref": "#" })));
    assert!(deep.advance_bytes(&[b'['; 50_000]) && deep.advance_bytes(b"],["));
    assert!(deep.closing_bytes().starts_with(b"[]]"));
}

#[test]
fn several_such_items_cannot_be_required() {
    let mut schema = set_of(json!({ "type": "object" }));
    schema["minItems"] = json!(2);
    let error = Grammar::json_schema(&schema).unwrap_err();
    assert_eq!(error.code(), Code::ConstraintUnsupported);
}
