//! What the engine makes of constraints that leave it choices, or that cost it much.

use serde_json::json;
use tokenrail_engine::{Checker, Code};
use tokenrail_test_support::fixture;

use crate::script::{Rig, assert_contains, calls, saying};

#[test]
fn no_argument_is_lost_to_the_order_of_properties() {
    let properties = json!({ "limit": {}, "offset": {}, "path": { "type": "string" } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["path"] });
    let arguments = json!({ "path": "tides.csv", "offset": 30, "limit": 45 });
    let answer = Rig::new().run(json!({ "schema": schema }), &arguments.to_string());
    assert_eq!(answer["value"], arguments);

    let request = json!({ "tools": [{ "name": "read", "parameters": schema }] });
    let call = format!(r#"<tool_call>[{{"name": "read", "arguments": {arguments}}}]</tool_call>"#);
    assert_eq!(
        calls(&Rig::new().run(request, &call)),
        json!([["read", arguments]])
    );
}

#[test]
fn optional_properties_cost_a_draft_of_the_required_ones_no_pass() {
    let passes = [json!({}), json!({ "note": {}, "also": {} })].map(|optional| {
        let mut properties = json!({ "first": { "const": 1 }, "second": { "const": "b" } });
        let members = properties.as_object_mut().unwrap();
        members.extend(optional.as_object().unwrap().clone());
        let required = ["first", "second"];
        let mut schema =
            json!({ "type": "object", "properties": properties, "required": required });
        schema["additionalProperties"] = json!(true);
        let mut rig = Rig::new();
        let text = r#"{"first": 1, "second": "b"}"#;
        let result = rig.try_run(json!({ "schema": schema }), saying(text, usize::MAX));
        assert_eq!(result.unwrap()["text"], text);
        rig.steps_run()
    });
    assert_eq!(passes[1], passes[0]);
}

#[test]
fn hundreds_of_unique_items_are_closed_at_any_limit() {
    let schema = json!({
        "type": "array", "items": { "type": "integer" }, "uniqueItems": true, "minItems": 300,
    });
    let validator = jsonschema::validator_for(&schema).unwrap();
    let text = json!(Vec::from_iter((0..300).map(|index| 100_000 + index * 7))).to_string();
    for limit in [1100, 1200, 1300, 1900] {
        let request = json!({ "schema": schema, "maxTokens": limit, "onLimit": "close" });
        let result = Rig::new().try_run(request, saying(&text, 1)).unwrap();
        assert!(validator.is_valid(&result["value"]), "{result}");
        let used = result["usage"]["completionTokens"].as_u64().unwrap();
        assert!((limit - 8..=limit).contains(&used), "{used} of {limit}");
    }
}

#[test]
fn too_much_ambiguity_is_one_error_in_generating_and_in_matching() {
    let (source, text) = ("start: start start start | \"a\"", "a".repeat(1901));
    let request = json!({ "lark": source, "loopLimit": 0 });
    let error = Rig::new().try_run(request, saying(&text, 1)).unwrap_err();
    assert_eq!(error.code(), Code::ConstraintTooLarge);

    let line = json!({ "kind": "lark", "source": source, "texts": [text] });
    let answer = Checker::new(None).unwrap().check_line(&line.to_string());
    assert_contains(
        &answer,
        "too many readings to follow under the rule `start`",
    );
}

#[test]
fn a_byte_without_a_token_is_one_error_in_generating_and_in_matching() {
    // That is how a byte-level vocabulary spells 0x04.
    let tokenizer = std::fs::read_to_string(fixture("tiny-llama/tokenizer.json")).unwrap();
    let mut rig = Rig::with_files([("tokenizer.json", tokenizer.replace('Ą', "ĄĄ"))]);
    let (source, cause) = (r"b|a\x04", "needs the byte 0x04");
    assert_contains(&rig.refusal(json!({ "regex": source })), cause);

    let answer = rig.check(&json!({ "kind": "regex", "source": source, "texts": ["b"] }));
    assert_eq!(answer["error"]["code"], "constraint_unsupported");
    assert_contains(&answer.to_string(), cause);
}

#[test]
fn the_name_of_a_marker_matches_as_text() {
    let rig = Rig::with_markers("[TOOL_CALLS]", &["[TOOL_CALLS]"]);
    let line = json!({ "kind": "regex", "source": ".+", "texts": ["a [TOOL_CALLS] b"] });
    assert_eq!(rig.check(&line), json!({ "matches": [true] }));
}
