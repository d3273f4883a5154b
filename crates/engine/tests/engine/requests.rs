use serde_json::json;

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
            json!({ "messages": [{ "role": "user", "content": [{ "type": "image_url" }] }] }),
            "type `text`",
        ),
        (json!({ "regex": "a", "schema": {} }), "not several"),
        (json!({ "regex": "a", "stop": ["b"] }), "stop string"),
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
