use serde_json::json;
use tokenrail_engine::Request;

use crate::script::{Rig, assert_contains, tools};

#[test]
fn a_bad_request_is_refused_before_prefill_with_its_place() {
    let tool = |function| json!({ "tools": [{ "type": "function", "function": function }] });
    let broken = json!({ "type": "object", "properties": { "a": { "type": "text" } } });
    let cases = [
        (json!({ "shema": {} }), "unknown field `shema`"),
        (json!({ "maxTokens": -1 }), "invalid_request: maxTokens: "),
        (json!({ "maxTokens": 0 }), "at least 1"),
        (json!({ "temperature": -1 }), "temperature"),
        (json!({ "messages": [] }), "no messages"),
        (json!({ "prompt": "" }), "the prompt is empty"),
        (
            json!({ "messages": [{ "role": "king", "content": "" }] }),
            "messages[0]: `role`",
        ),
        (
            json!({ "messages": [{ "role": "user", "content": [{ "type": "input_audio" }] }] }),
            "type `text`",
        ),
        (json!({ "regex": "a", "schema": {} }), "not several"),
        (json!({ "stop": [""] }), "stop strings"),
        (
            tool(json!({ "name": "f", "parameters": { "city": { "type": "string" } } })),
            "`city` belongs in the `properties`",
        ),
        (json!({ "regex": "(a" }), "constraint_invalid: regex"),
        (json!({ "regex": "a", "tools": tools() }), "told apart"),
        (json!({ "schema": broken }), "/properties/a/type"),
        (json!({ "toolChoice": "required" }), "there are no tools"),
        (
            json!({ "tools": tools(), "toolChoice": "pong" }),
            "no tool `pong` among: weather",
        ),
        (tool(json!({ "name": "a b" })), "tools[0]: a tool's name"),
        (
            tool(json!({ "name": "f", "params": {} })),
            "has `params` but no `parameters`",
        ),
        (
            tool(json!({ "name": "f", "parameters": { "type": "string" } })),
            "not \"object\"",
        ),
        (
            tool(json!({ "name": "f", "parameters": broken })),
            "constraint_invalid: tool `f`",
        ),
        (
            json!({ "tools": [{ "name": "f" }, { "name": "f" }] }),
            "tools[1]: `f` is defined twice",
        ),
        (
            json!({ "prompt": "\u{1}".repeat(2048) }),
            "context_exceeded: the prompt is 2048 tokens",
        ),
    ];
    let mut rig = Rig::new();
    for (request, words) in cases {
        assert_contains(&rig.refusal(request), words);
    }
}

#[test]
fn a_stop_string_never_cuts_a_constrained_answer() {
    let request = json!({ "schema": { "type": "string" }, "stop": ["b"] });
    assert_eq!(Rig::new().run(request, "\"abc\"")["value"], "abc");
}

#[test]
fn a_model_without_a_template_takes_only_raw_prompts() {
    let mut rig = Rig::with_files([("tokenizer_config.json", "{}".to_owned())]);
    assert_contains(
        &rig.refusal(json!({})),
        "template_failed: the model has no chat template",
    );
    assert_eq!(
        rig.run(json!({ "prompt": "Once" }), " upon")["text"],
        " upon"
    );
}

#[test]
fn a_reply_ends_where_the_context_does() {
    let request = json!({ "prompt": "\u{1}".repeat(2046), "maxTokens": 100 });
    let result = Rig::new().run(request, "\u{2}\u{3}\u{4}");
    assert_eq!(
        [&result["text"], &result["finishReason"]],
        ["\u{2}\u{3}", "length"]
    );
}

#[test]
fn an_integer_past_64_bits_is_refused_in_a_schema_and_keeps_its_digits_in_a_message() {
    let long = "123456789012345678901234567";
    for number in [long, "99999999999999999999.0", "-9223372036854775809"] {
        let json = format!("{{\"prompt\": \"messages\",\n\"schema\": {{\"const\": {number}}}}}");
        let refusal = Request::from_json(&json).unwrap_err().to_string();
        assert_contains(
            &refusal,
            &format!("line 2, column 21: the integer {number} is"),
        );
    }
    let in_text = format!(r#""\" {long}""#);
    let exact = [
        "18446744073709551615",
        "100000000000000000000",
        "1.5e30",
        "-0",
    ];
    for value in exact.into_iter().chain([in_text.as_str()]) {
        Request::from_json(&format!(r#"{{"schema": {{"const": {value}}}}}"#)).unwrap();
    }

    let arguments = format!(r#"{{"id": {long}}}"#);
    for arguments in [json!(arguments).to_string(), arguments] {
        let call = format!(r#"{{"id": "a", "name": "ping", "arguments": {arguments}}}"#);
        let json = format!(
            r#"{{"messages": [{{"role": "assistant", "tool_calls": [{call}]}},
                {{"role": "tool", "tool_call_id": "a", "content": ""}}]}}"#
        );
        let messages = Request::from_json(&json).unwrap().messages;
        assert_contains(&Rig::new().render(json!({ "messages": messages })), long);
    }
}
