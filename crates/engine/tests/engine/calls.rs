use serde_json::json;

use crate::script::{Rig, assert_contains, calls, saying, tools};

/// Writes calls as Hermes and Qwen do.
pub const HERMES: &str = r#"{% if tools %}{{ tools | tojson }}{% endif %}
{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for call in m.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
"#;

#[test]
fn a_template_that_knows_no_tools_still_gets_them_described_and_called() {
    let mut rig = Rig::new();
    let text = r#"Let me look. <tool_call>[{"name": "weather", "arguments": {"city": "Tromsø }\""}},
{"name":"weather.week","arguments":{"days":[1.5]}}, {"name": "ping", "arguments": {}}]</tool_call>"#;
    let result = rig.run(json!({ "tools": tools() }), text);
    assert_contains(
        &rig.prompt(),
        r#""name": "weather", "description": "Today's weather.""#,
    );
    assert_eq!(result["text"], "Let me look. ");
    assert_eq!(result["finishReason"], "tool_calls");
    let expected = json!([
        ["weather", { "city": "Tromsø }\"" }],
        ["weather.week", { "days": [1.5] }],
        ["ping", {}],
    ]);
    assert_eq!(calls(&result), expected);
    assert_ne!(result["toolCalls"][0]["id"], result["toolCalls"][1]["id"]);
}

#[test]
fn a_template_with_its_own_syntax_is_followed() {
    let mut rig = Rig::with_template(HERMES);
    let call = "<tool_call>\n{\"name\": \"ping\", \"arguments\": {}}\n</tool_call>";
    let result = rig.run(json!({ "tools": tools() }), &format!("{call}\n{call}"));
    assert!(
        rig.prompt()
            .starts_with(r#"[{"type": "function", "function": {"name": "weather""#)
    );
    assert_eq!(calls(&result), json!([["ping", {}], ["ping", {}]]));
}

#[test]
fn a_required_call_is_made_by_a_model_that_wants_prose() {
    let request = json!({ "tools": tools(), "toolChoice": "required" });
    let result = Rig::new().run(request, "It is sunny.");
    assert_eq!(result["text"], "");
    assert_eq!(calls(&result), json!([["ping", {}]]));
}

#[test]
fn a_wrong_name_or_argument_is_corrected_as_it_is_written() {
    let mut rig = Rig::new();
    let cases = [
        (r#""pong", "arguments": {}"#, json!(["ping", {}])),
        (r#""ping", "arguments": {"host": "a"}"#, json!(["ping", {}])),
        (
            r#""weather", "arguments": {}"#,
            json!(["weather", { "city": "" }]),
        ),
        (
            r#""weather", "arguments": {"city": "Oslo", "unit": "Fahrenheit"}"#,
            json!(["weather", { "city": "Oslo", "unit": "F" }]),
        ),
    ];
    for (call, expected) in cases {
        let text = format!(r#"<tool_call>[{{"name": {call}}}]</tool_call>"#);
        let result = rig.run(json!({ "tools": tools() }), &text);
        assert_eq!(calls(&result), json!([expected]), "{call}");
    }
}

#[test]
fn a_named_tool_is_called_once() {
    let choice = json!({ "type": "function", "function": { "name": "weather" } });
    let call = r#"{"name": "weather", "arguments": {"city": "Oslo"}}"#;
    let request = json!({ "tools": tools(), "toolChoice": choice });
    let result = Rig::new().run(request, &format!("<tool_call>[{call}, {call}]</tool_call>"));
    assert_eq!(calls(&result), json!([["weather", { "city": "Oslo" }]]));
}

#[test]
fn the_model_may_decline_to_call() {
    let mut rig = Rig::new();
    for (text, answer) in [
        ("A <tool is here", "A <tool is here"),
        ("<tool_call>[]</tool_call>", ""),
    ] {
        let result = rig.run(json!({ "tools": tools() }), text);
        assert_eq!([&result["text"], &result["finishReason"]], [answer, "stop"]);
        assert_eq!(calls(&result), json!([]));
    }
}

#[test]
fn with_the_choice_none_the_model_is_asked_for_words_unless_the_answer_has_a_form() {
    let (mut rig, note) = (Rig::new(), "Go.\n\nGive your best answer now");
    let request = json!({ "tools": tools(), "toolChoice": "none" });
    let result = rig.run(request.clone(), "No <tool> here");
    assert_eq!(result["text"], "No <tool> here");
    assert!(rig.prompt().contains(note));
    for (field, value) in [("regex", json!("No")), ("tools", json!([]))] {
        let mut request = request.clone();
        request[field] = value;
        rig.run(request, "No");
        assert!(!rig.prompt().contains(note));
    }
}

#[test]
fn a_named_tool_is_called_though_the_model_is_shown_others_and_wants_one() {
    let (mut rig, request) = (
        Rig::new(),
        json!({ "tools": tools(), "toolChoice": "ping" }),
    );
    let wanted = r#"<tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]</tool_call>"#;
    let result = rig.try_run(request, saying(wanted, 1)).unwrap();
    assert_eq!(calls(&result), json!([["ping", {}]]));
    assert!(rig.prompt().contains("weather.week"));
}

#[test]
fn with_tools_and_a_schema_the_reply_is_either() {
    let mut rig = Rig::new();
    let request = json!({ "tools": tools(), "schema": { "type": "boolean" } });
    assert_eq!(rig.run(request.clone(), "true")["value"], true);
    let result = rig.run(
        request,
        r#"<tool_call>[{"name": "ping", "arguments": {}}]</tool_call>"#,
    );
    assert_eq!(calls(&result), json!([["ping", {}]]));
    assert!(result.get("value").is_none());
}

#[test]
fn with_a_schema_an_empty_list_of_calls_is_no_reply() {
    let request = json!({ "tools": tools(), "schema": { "type": "boolean" }, "maxTokens": 90, "onLimit": "close" });
    let result = Rig::new().run(request, "<tool_call>[]</tool_call>");
    assert_ne!(calls(&result), json!([]));
}

#[test]
fn a_call_that_the_limit_cuts_off_is_not_returned() {
    let request = json!({ "tools": tools(), "maxTokens": 60, "onLimit": "truncate" });
    let text = r#"<tool_call>[{"name": "weather", "arguments": {"city": "Llanfairpwllgwyngyll"#;
    let result = Rig::new().try_run(request, saying(text, 1)).unwrap();
    assert_eq!(result["finishReason"], "length");
    assert_eq!(calls(&result), json!([]));
}

#[test]
fn an_annotation_does_not_open_a_list_of_arguments() {
    let parameters = json!({ "properties": {}, "$comment": "", "x-owner": { "type": "team" } });
    let request = json!({ "tools": [{ "name": "f", "parameters": parameters }] });
    let result = Rig::new().run(
        request,
        r#"<tool_call>[{"name": "f", "arguments": {"a": 1}}]"#,
    );
    assert_eq!(calls(&result), json!([["f", {}]]));
}

#[test]
fn a_template_named_tool_use_serves_requests_with_tools() {
    let settings = json!({ "chat_template": [
        { "name": "default", "template": "plain" },
        { "name": "tool_use", "template": HERMES },
    ]});
    let mut rig = Rig::with_files([("tokenizer_config.json", settings.to_string())]);
    let call = "<tool_call>\n{\"name\": \"ping\", \"arguments\": {}}\n</tool_call>";
    assert_eq!(
        calls(&rig.run(json!({ "tools": tools() }), call)),
        json!([["ping", {}]])
    );
    rig.run(json!({}), "Hi");
    assert_eq!(rig.prompt(), "plain");
}

#[test]
fn arguments_behind_an_old_style_reference_are_still_an_object() {
    let parameters = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$ref": "#/definitions/f",
        "definitions": { "f": { "properties": { "a": { "const": 1 } }, "required": ["a"] } },
    });
    let request = json!({ "tools": [{ "name": "f", "parameters": parameters }] });
    let result = Rig::new().run(request, r#"<tool_call>[{"name": "f", "arguments": 7}]"#);
    assert_eq!(calls(&result), json!([["f", { "a": 1 }]]));
}
