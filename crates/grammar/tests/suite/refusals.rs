//! What can't be enforced is refused, with a code and a place, and never with a crash.

use serde_json::{Value, json};
use tokenrail_error::{Code, Result};
use tokenrail_grammar::Grammar;

use crate::scale::on_stack;

#[track_caller]
fn assert_refused(result: Result<Grammar>, code: Code, place: &str) {
    let error = result.unwrap_err();
    assert_eq!(
        (error.code(), error.place().unwrap_or_default()),
        (code, place),
        "{error}"
    );
}

#[test]
fn a_reference_that_leads_only_back_to_itself_is_refused() {
    for (schema, place) in [
        (json!({"$ref": "#"}), "#"),
        (json!({"type": "string", "not": {"$ref": "#"}}), "#"),
        (json!({"anyOf": [{"$ref": "#"}, {"type": "null"}]}), "#"),
        (
            json!({"items": {"allOf": [{"$ref": "#/items"}]}}),
            "#/items",
        ),
    ] {
        assert_refused(
            Grammar::json_schema(&schema),
            Code::ConstraintInvalid,
            place,
        );
    }
}

#[test]
fn schemas_are_refused_with_a_pointer() {
    use Code::{
        ConstraintInvalid as Invalid, ConstraintTooLarge as TooLarge,
        ConstraintUnsatisfiable as Unsatisfiable, ConstraintUnsupported as Unsupported,
    };
    for (inner, code, place) in [
        (json!({"type": "text"}), Invalid, "/type"),
        (json!({"minLength": -1}), Invalid, "/minLength"),
        (json!({"anyOf": [{}, 3]}), Invalid, "/anyOf/1"),
        (json!({"$ref": "#/$defs/gone"}), Invalid, "/$ref"),
        (
            json!({"pattern": "a(b"}),
            Invalid,
            "/pattern, character 3 of the pattern",
        ),
        (
            json!({"pattern": r"(a)\1"}),
            Unsupported,
            "/pattern, character 5 of the pattern",
        ),
        (
            json!({"$ref": "https://example.com/a.json"}),
            Unsupported,
            "/$ref",
        ),
        (
            json!({"not": {"uniqueItems": true}}),
            Unsupported,
            "/not/uniqueItems",
        ),
        (
            json!({"type": "integer", "minimum": 1.2, "maximum": 1.8}),
            Unsatisfiable,
            "",
        ),
        (
            json!({"type": "string", "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3}),
            Unsatisfiable,
            "",
        ),
        (
            json!({"type": "array", "items": {"type": "boolean"}, "uniqueItems": true, "minItems": 3}),
            Unsatisfiable,
            "",
        ),
        (
            json!({"type": "string", "pattern": "(a{9999}){9999}"}),
            TooLarge,
            "/pattern",
        ),
    ] {
        let schema = json!({"type": "object", "properties": {"a/b": inner}, "required": ["a/b"]});
        assert_refused(
            Grammar::json_schema(&schema),
            code,
            &format!("#/properties/a~1b{place}"),
        );
    }
}

#[test]
fn grammars_are_refused_with_a_line_and_column() {
    assert_refused(
        Grammar::lark("start: a\na: \"x\" b"),
        Code::ConstraintInvalid,
        "line 2, column 8",
    );
    assert_refused(
        Grammar::lark("start: \"x\n"),
        Code::ConstraintInvalid,
        "line 1, column 10",
    );
    assert_refused(
        Grammar::lark("start: \"x\" start"),
        Code::ConstraintUnsatisfiable,
        "line 1, column 1",
    );
    assert_refused(
        Grammar::lark("start: A\n%declare A"),
        Code::ConstraintUnsupported,
        "line 2, column 1",
    );
    assert_refused(
        Grammar::lark("start: /a(?!b)/ /b?/"),
        Code::ConstraintUnsupported,
        "line 1, column 8",
    );
    assert_refused(
        Grammar::gbnf("root ::= a\r\na ::= [z-a]"),
        Code::ConstraintInvalid,
        "line 2, column 8",
    );
    assert_refused(
        Grammar::gbnf("root ::= \"x\" gone"),
        Code::ConstraintInvalid,
        "line 1, column 14",
    );
    assert_refused(
        Grammar::gbnf("root ::= <think>"),
        Code::ConstraintUnsupported,
        "line 1, column 10",
    );
    assert_refused(Grammar::gbnf(""), Code::ConstraintInvalid, "");
    assert_refused(Grammar::regex("a[]"), Code::ConstraintUnsatisfiable, "");
}

#[test]
fn what_asserts_nothing_is_a_warning() {
    let schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"format": "shoe-size"}, {"$ref": "#", "minItems": 1}]});
    let grammar = Grammar::json_schema(&schema).unwrap();
    let places: Vec<_> = grammar
        .warnings()
        .iter()
        .filter_map(|warning| warning.split(':').next())
        .collect();
    assert_eq!(places, ["#/items/0/format", "#/items/1/minItems"]);
}

/// A schema whose definition `n` is `link` around a reference to definition `n + 1`.
fn chain(length: usize, link: fn(Value) -> Value) -> Value {
    let links = (0..length).map(|index| {
        (
            index.to_string(),
            link(json!({"$ref": format!("#/$defs/{}", index + 1)})),
        )
    });
    json!({"$ref": "#/$defs/0", "$defs": serde_json::Map::from_iter(links.chain([(length.to_string(), json!({"type": "null"}))]))})
}

#[test]
fn depth_compiles_or_is_too_large_on_a_small_stack() {
    on_stack(256 << 10, || {
        let nested = |open: &str, close: &str, depth| {
            format!("{}\"a\"{}", open.repeat(depth), close.repeat(depth))
        };
        for (depth, fits) in [(60, true), (100_000, false)] {
            for result in [
                Grammar::regex(&nested("(b|c", ")*", depth)),
                Grammar::regex(&(nested("(?=.", ")", depth) + ".*")),
                Grammar::lark(&format!(
                    "start: {}",
                    nested("(\"b\" | \"c\" ", ")*", depth)
                )),
                Grammar::gbnf(&format!(
                    "root ::= {}",
                    nested("(\"b\" | \"c\" ", ")*+?", depth)
                )),
                Grammar::json_schema(&chain(
                    depth.min(5000),
                    |next| json!({"anyOf": [{"const": 1}, next]}),
                )),
            ] {
                assert_eq!(
                    result.err().map(|error| error.code()),
                    (!fits).then_some(Code::ConstraintTooLarge)
                );
            }
        }
        Grammar::json_schema(&chain(
            5000,
            |next| json!({"type": "object", "properties": {"a": next}, "required": ["a"]}),
        ))
        .unwrap();
        Grammar::gbnf(&(0..5000).fold(
            "root ::= r0\nr5000 ::= \"a\"\n".to_owned(),
            |rules, index| rules + &format!("r{index} ::= \"a\" r{}?\n", index + 1),
        ))
        .unwrap();
        let result = Grammar::lark("start: A\nA: \"a\" A?");
        assert_eq!(result.unwrap_err().code(), Code::ConstraintTooLarge);
    });
}

#[test]
fn what_doubles_at_each_level_is_too_large() {
    let rules = (0..80)
        .map(|index| format!("r{index} ::= r{0} r{0}\n", index + 1))
        .collect::<String>();
    let pair =
        |next: Value| json!({"type": "array", "prefixItems": [next.clone(), next], "minItems": 2});
    for result in [
        Grammar::gbnf(&format!("root ::= r0\n{rules}r80 ::= \"a\"")),
        Grammar::json_schema(&chain(80, pair)),
        Grammar::lark("start: t{\"a\"}\nt{x}: x | t{(x x)}"),
    ] {
        assert_eq!(result.unwrap_err().code(), Code::ConstraintTooLarge);
    }
}
