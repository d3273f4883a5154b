//! Objects in the notations of Gemma 4, Qwen3.5 and LFM2.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::{Value, json};
use tokenrail_error::Result;
use tokenrail_grammar::{
    Grammar, GrammarBuilder, JsonOptions, Matcher, Notation, Reader, Vocabulary, python_arguments,
};
use tokenrail_test_support::constraint_cases;

use crate::corpus::load;
use crate::spacing::spaced;
use crate::support::{
    BYTES, END, accepts, allowed, parse_strictly, random_text, validator, vocabulary_of,
};

const BOTH: [Notation; 2] = [Notation::BareKeys, Notation::XmlParameters];

/// Tokens that tempt a walk into the notations' ambiguities.
static TEMPTING: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| {
    let pieces = [
        "<|\"|>",
        "<|\"|",
        "\"|>,",
        "a:1,a:",
        "a:",
        "b:<|\"|>",
        ",a:",
        "a<|\"|>,<|\"|>a<|\"|>",
        "</parameter>",
        "a</parameter>",
        "\n</parameter",
        "0\n</parameter>",
        "1\n</parameter>",
        ">\n<parameter=a>\n",
        "a>\n0\n</parameter>\n<parameter=a>",
        "\n<parameter=",
        "a>\n",
        "\n</function>",
        "None",
        "None\n</parameter>",
        "true</parameter>",
        "\"</parameter>\"",
    ];
    vocabulary_of(pieces.map(Vec::from))
});

pub fn compile(schema: &Value, notation: Notation) -> Result<(Arc<Grammar>, Reader)> {
    let mut builder = GrammarBuilder::new();
    let (rule, reader) = builder.notated(schema, &JsonOptions::default(), notation)?;
    Ok((Arc::new(builder.finish(rule)?), reader))
}

fn read(reader: &Reader, text: &str) -> Value {
    parse_strictly(&read_as_text(reader, text))
}

pub fn read_as_text(reader: &Reader, text: &str) -> String {
    let (mut reader, mut json) = (reader.clone(), Vec::new());
    for byte in text.bytes() {
        reader.push(byte, &mut json);
    }
    String::from_utf8(json).unwrap()
}

/// What the masks let through, as it is read.
pub fn accepted(schema: &Value, notation: Notation, text: &str) -> Option<Value> {
    let (grammar, reader) = compile(schema, notation).unwrap();
    accepts(&mut Matcher::new(grammar, BYTES.clone()), text).then(|| read(&reader, text))
}

/// As the families' chat templates write arguments.
fn render(value: &Value, notation: Notation) -> String {
    let bare = |value| render(value, notation);
    match (notation, value) {
        (Notation::Python, _) => python_arguments(value, true),
        (Notation::XmlParameters, _) => {
            let parameter = |(key, value): (&String, &Value)| {
                let text = match value {
                    Value::String(text) => text.clone(),
                    Value::Null => "None".into(),
                    &Value::Bool(flag) => if flag { "True" } else { "False" }.into(),
                    _ => spaced(value),
                };
                format!("\n<parameter={key}>\n{text}\n</parameter>")
            };
            let members = value.as_object().unwrap().iter().map(parameter);
            format!(">{}\n</function>", members.collect::<String>())
        }
        (_, Value::Object(members)) => {
            let members = members.iter().map(|(key, v)| format!("{key}:{}", bare(v)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
        (_, Value::Array(items)) => {
            format!("[{}]", items.iter().map(bare).collect::<Vec<_>>().join(","))
        }
        (_, Value::String(text)) => format!("<|\"|>{text}<|\"|>"),
        (_, Value::Null) => "None".into(),
        _ => value.to_string(),
    }
}

pub fn holding(value: Value) -> Value {
    json!({ "properties": { "a": value }, "required": ["a"], "additionalProperties": false })
}

fn parameter(text: &str) -> String {
    format!(">\n<parameter=a>\n{text}</parameter>\n</function>")
}

const ALL: [Notation; 4] = [
    Notation::Json,
    Notation::BareKeys,
    Notation::XmlParameters,
    Notation::Python,
];
const LISTS: &str = "start: item\nitem: \"(\" item* \")\" | LINE\nLINE: /=.*\\n/";

#[test]
fn a_string_follows_its_own_grammar_or_regex_in_each_notation() {
    let lark = json!({ "type": "string", "x-lark": LISTS });
    let regex = json!({ "type": "string", "x-regex": "[[:alpha:]]\"|\n" });
    let cases = [
        (&lark, "(()(=a \"b\" \\ é\t</p <|\n=\n))", true),
        (&lark, "=\n", true),
        (&lark, "(()", false),
        (&lark, "(=a)", false),
        (&lark, "", false),
        (&regex, "b\"", true),
        (&regex, "\n", true),
        (&regex, "b\"\n", false),
    ];
    for (notation, (schema, text, is_valid)) in ALL.into_iter().flat_map(|n| cases.map(|c| (n, c)))
    {
        let value = json!({ "a": text });
        let written = match notation {
            Notation::Json => spaced(&value),
            _ => render(&value, notation),
        };
        let found = accepted(&holding(schema.clone()), notation, &written);
        assert_eq!(found, is_valid.then_some(value), "{notation:?} {written}");
    }
}

#[test]
fn whatever_is_written_under_a_strings_grammar_reads_back_as_a_text_of_it() {
    let mut judge = Matcher::new(Arc::new(Grammar::lark(LISTS).unwrap()), BYTES.clone());
    let string = json!({ "type": "string", "x-lark": LISTS });
    let unique = json!({ "type": "array", "uniqueItems": true, "items": {
        "type": "object", "properties": { "b": string }, "required": ["b"],
    } });
    let mut rng = Rng::with_seed(1);
    for (notation, schema) in ALL.into_iter().flat_map(|n| [(n, &string), (n, &unique)]) {
        let mut schema = holding(schema.clone());
        schema["type"] = "object".into();
        let (grammar, reader) = compile(&schema, notation).unwrap();
        let mut matcher = Matcher::new(grammar, TEMPTING.clone());
        for steps in 0..80 {
            let text = random_text(&mut matcher, &TEMPTING, &mut rng, steps, |_, _| {});
            let value = read(&reader, &text);
            assert!(validator(&schema).unwrap().is_valid(&value), "{text}");
            let items = value["a"].as_array().into_iter().flatten();
            let strings = items.map(|item| item["b"].as_str().unwrap());
            for string in strings.chain(value["a"].as_str()) {
                assert!(accepts(&mut judge, string), "{notation:?} {text}");
            }
        }
    }
}

#[test]
fn a_strings_grammar_is_refused_where_it_could_not_be_enforced() {
    let refusal = |schema, notation| compile(&holding(schema), notation).unwrap_err().to_string();
    let string = |grammar: &str| json!({ "type": "string", "x-lark": grammar });
    for (notation, end) in BOTH.into_iter().zip(["<|\"|>", "</parameter>"]) {
        for grammar in ["start: /./+", "start: \"a\" | start /.+</ /[^<]+/"] {
            assert!(refusal(string(grammar), notation).contains(end));
        }
        let inside = render(&json!({ "a": format!("={end}\n") }), notation);
        assert_eq!(accepted(&holding(string(LISTS)), notation, &inside), None);
    }
    let nullable = json!({ "type": ["string", "null"], "x-lark": LISTS });
    assert!(refusal(nullable, Notation::XmlParameters).contains("from other values"));
    for schema in [
        json!({ "x-lark": LISTS, "maxLength": 9 }),
        json!({ "x-lark": LISTS, "enum": ["a"] }),
        json!({ "not": { "x-lark": LISTS } }),
        json!({ "propertyNames": { "x-lark": LISTS } }),
        json!({ "items": string(LISTS), "uniqueItems": true }),
    ] {
        assert!(refusal(schema, Notation::Json).contains("x-lark: this must be a string's only"));
    }
    let broken = refusal(string("start: b"), Notation::Json);
    assert!(
        broken.starts_with("#/properties/a/x-lark, line 1, column 8"),
        "{broken}"
    );
}

#[test]
fn a_parameter_is_read_as_what_its_schema_allows() {
    let cases = [
        (json!({ "type": "string" }), "12\n", Some(json!("12"))),
        (json!({ "type": "string" }), "None\n", Some(json!("None"))),
        (
            json!({ "type": "string" }),
            "[\"\\\t\n\n",
            Some(json!("[\"\\\t\n")),
        ),
        (
            json!({ "type": "string" }),
            "no break",
            Some(json!("no break")),
        ),
        (json!({ "type": "string" }), "", Some(json!(""))),
        (json!({ "type": "string" }), "\n", Some(json!(""))),
        (
            json!({ "type": "string" }),
            "</param\n",
            Some(json!("</param")),
        ),
        (json!({ "type": "string" }), "a</parameter>b\n", None),
        (
            json!({ "type": ["string", "null"] }),
            "12\n",
            Some(json!("12")),
        ),
        (
            json!({ "type": ["string", "null"] }),
            "None\n",
            Some(json!(null)),
        ),
        (
            json!({ "type": ["string", "null"] }),
            "None!\n",
            Some(json!("None!")),
        ),
        (
            json!({ "type": ["string", "number"] }),
            "-1.5e3\n",
            Some(json!(-1500.0)),
        ),
        (
            json!({ "type": ["string", "number"] }),
            "1.2.3.4\n",
            Some(json!("1.2.3.4")),
        ),
        (
            json!({ "type": ["string", "number"] }),
            "007\n",
            Some(json!("007")),
        ),
        (
            json!({ "type": ["string", "number"], "minimum": 5 }),
            "3\n",
            None,
        ),
        (json!({ "type": "boolean" }), "True\n", Some(json!(true))),
        (json!({ "type": "boolean" }), "false\n", Some(json!(false))),
        (
            json!({}),
            "[\"\\\"</parameter>\"]\n",
            Some(json!(["\"</parameter>"])),
        ),
        (json!({}), "[oops\n", None),
        (
            json!({ "type": "string", "maxLength": 2 }),
            "é<\n",
            Some(json!("é<")),
        ),
        (json!({ "type": "string", "maxLength": 2 }), "abc", None),
        (json!({ "type": "string", "minLength": 2 }), "a\n", None),
        (
            json!({ "type": "string", "minLength": 2 }),
            "a\n\n",
            Some(json!("a\n")),
        ),
    ];
    for (schema, text, expected) in cases {
        let found = accepted(
            &holding(schema.clone()),
            Notation::XmlParameters,
            &parameter(text),
        );
        assert_eq!(
            found,
            expected.map(|a| json!({ "a": a })),
            "{schema} {text:?}"
        );
    }
}

#[test]
fn bare_keys_come_in_any_order_but_only_once() {
    let schema = json!({ "properties": { "b": { "uniqueItems": true, "items": { "type": "string" } }, "a:b": {} } });
    let accepted =
        |text: &str| accepted(&schema, Notation::BareKeys, &text.replace('\'', "<|\"|>"));
    assert_eq!(
        accepted("{'a:b':None,c d:{e:[null,'\"\n']},b:['x<|','']}"),
        Some(json!({ "a:b": null, "c d": { "e": [null, "\"\n"] }, "b": ["x<|", ""] }))
    );
    for text in ["{c:1,c:2}", "{b:[],'b':[]}", "{b:['x','x']}", "{b:[\"x\"]}"] {
        assert_eq!(accepted(text), None, "{text}");
    }
}

#[test]
fn an_optional_property_stays_open_in_each_notation() {
    let schema =
        json!({ "properties": { "limit": {}, "offset": {}, "path": {} }, "required": ["path"] });
    let value = json!({ "path": "tides.csv", "offset": 30, "limit": 45 });
    for notation in BOTH {
        let text = render(&value, notation);
        assert_eq!(accepted(&schema, notation, &text).as_ref(), Some(&value));
    }
}

#[test]
fn what_a_notation_cannot_write_is_refused_or_warned_of() {
    let schema = json!({ "properties": { "a>b": {} } });
    let error = compile(&schema, Notation::XmlParameters).unwrap_err();
    assert!(
        error.to_string().contains(r#"property name "a>b""#),
        "{error}"
    );
    let schema = holding(json!({ "enum": [1, "1", "x"] }));
    let (grammar, _) = compile(&schema, Notation::XmlParameters).unwrap();
    assert!(matches!(grammar.warnings(), [one] if one.contains(r#""1" as a string"#)));
}

/// Whatever the masks let finish must be read as a valid value. Gives whether it could be checked.
fn walk(
    schema: &Value,
    notation: Notation,
    rng: &mut Rng,
    walks: &[usize],
    by_bytes: bool,
) -> bool {
    let (Ok((grammar, reader)), Some(validator)) = (compile(schema, notation), validator(schema))
    else {
        return false;
    };
    let mut matcher = Matcher::new(grammar, TEMPTING.clone());
    for &steps in walks {
        let text = random_text(&mut matcher, &TEMPTING, rng, steps, |matcher, _| {
            if by_bytes {
                assert_eq!(allowed(matcher), allowed_by_bytes(matcher), "{schema}");
            }
        });
        let value = read(&reader, &text);
        assert!(validator.is_valid(&value), "{text:?} under {schema}");
    }
    true
}

pub fn allowed_by_bytes(matcher: &mut Matcher) -> Vec<u32> {
    let here = matcher.snapshot();
    let tokens = (0..END + 50).filter(|&token| {
        let is_taken = matcher.advance(token);
        matcher.rollback(&here).unwrap();
        is_taken
    });
    tokens.collect()
}

#[test]
fn random_walks_are_read_as_valid_values() {
    let cases = constraint_cases()
        .into_iter()
        .filter(|case| case["kind"] == "json_schema");
    let mut schemas: Vec<Value> = cases.map(|case| case["source"].clone()).collect();
    let values = schemas
        .iter()
        .filter(|schema| !schema.to_string().contains("$ref"));
    schemas.extend(values.cloned().map(holding).collect::<Vec<_>>());
    schemas.extend([
        json!({ "minProperties": 3, "propertyNames": { "maxLength": 1 } }),
        json!({ "additionalProperties": { "type": ["string", "integer"], "minimum": 1 } }),
        json!({ "oneOf": [
            { "required": ["a", "b"], "properties": { "a": { "type": "integer" }, "b": { "const": 1 } } },
            { "required": ["a"], "additionalProperties": { "type": "string" } },
        ]}),
    ]);
    let mut rng = Rng::with_seed(5);
    for &notation in &ALL[1..] {
        let walks = |schema: &&Value| walk(schema, notation, &mut rng, &[0, 6, 12, 25, 40], true);
        assert!(schemas.iter().filter(walks).count() > 30);
    }
}

#[test]
fn real_schemas_hold_in_each_notation() {
    let Some(groups) = load("schemas.jsonl") else {
        return;
    };
    let mut rng = Rng::with_seed(6);
    let (mut valid, mut read_back) = (0, 0);
    for (group, notation) in groups.iter().zip(ALL[1..].iter().copied().cycle()) {
        let Ok((grammar, reader)) = compile(&group["schema"], notation) else {
            continue;
        };
        walk(&group["schema"], notation, &mut rng, &[0, 60, 200], false);
        let mut matcher = Matcher::new(grammar, BYTES.clone());
        let tests = group["tests"].as_array().unwrap().iter();
        for test in tests.filter(|test| test["data"].is_object()) {
            let text = render(&test["data"], notation);
            // An invalid instance may well be a valid one's text, such as 1 for the string "1".
            let is_same = accepts(&mut matcher, &text) && read(&reader, &text) == test["data"];
            assert!(test["valid"] == true || !is_same, "{}: {text}", group["id"]);
            valid += usize::from(test["valid"] == true);
            read_back += usize::from(is_same);
        }
    }
    println!("{read_back} of {valid} valid instances are accepted and read back");
    assert!(read_back * 100 >= valid * 95);
}
