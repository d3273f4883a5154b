use serde_json::{Value, json};

use crate::guards::for_each_ending;
use crate::script::{Rig, calls, saying, shared_data, tools};

/// What a template of each family holds, its control tokens, and a reply with two calls.
const FAMILIES: [(&str, &[&str], &str); 6] = [
    (
        "",
        &[],
        r#"<tool_call>[{"name": "ping", "arguments": {}}, {"name": "weather", "arguments": ARGS}]</tool_call>"#,
    ),
    (
        r#"<tool_call> "arguments": tool_calls"#,
        &["<tool_call>", "</tool_call>"],
        "<tool_call>\n{\"name\": \"ping\", \"arguments\": {}}\n</tool_call>\n<tool_call>\n{\"name\": \"weather\", \"arguments\": ARGS}\n</tool_call>",
    ),
    (
        "[TOOL_CALLS]",
        &["[TOOL_CALLS]"],
        r#"[TOOL_CALLS][{"name": "ping", "arguments": {}, "id": "a1b2c3d4e"}, {"name": "weather", "arguments": ARGS, "id": "000000000"}]"#,
    ),
    (
        "[TOOL_CALLS] [CALL_ID] [ARGS]",
        &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
        "[TOOL_CALLS]ping[CALL_ID]a1b2c3d4e[ARGS]{}[TOOL_CALLS]weather[CALL_ID]000000000[ARGS]{ARGS}",
    ),
    (
        "[TOOL_CALLS] [ARGS]",
        &["[TOOL_CALLS]", "[ARGS]"],
        "[TOOL_CALLS]ping[ARGS]{}[TOOL_CALLS]weather[ARGS]{ARGS}",
    ),
    (
        r#"<|start_header_id|> "parameters": "#,
        &[],
        r#"{"name": "weather", "parameters": ARGS}"#,
    ),
];

fn rig(evidence: &str, markers: &[&str]) -> Rig {
    Rig::with_markers(
        &format!("{{# {evidence} #}}{{{{ messages[-1].content }}}}"),
        markers,
    )
}

#[test]
fn each_syntax_is_read_with_its_tags_as_control_tokens_or_spelled_out() {
    for (evidence, markers, reply) in FAMILIES {
        let arguments = r#"{"city": "[ARGS] </tool_call>"}"#;
        let reply = reply
            .replace("{ARGS}", "@")
            .replace(" ARGS", " @")
            .replace('@', arguments);
        let result = rig(evidence, markers).run(json!({ "tools": tools() }), &reply);
        let weather = json!(["weather", { "city": "[ARGS] </tool_call>" }]);
        let expected = match reply.contains("ping") {
            true => json!([["ping", {}], weather]),
            false => json!([weather]),
        };
        assert_eq!(calls(&result), expected, "{reply}");
        assert_eq!(result["finishReason"], "tool_calls");
    }
}

#[test]
fn json_is_a_bare_call_only_at_the_start_of_a_reply() {
    let text = r#"Try {"name": "Bo"}"#;
    let result = rig(FAMILIES[5].0, &[]).run(json!({ "tools": tools() }), text);
    assert_eq!(result["text"], text);
}

#[test]
fn every_syntax_ends_in_valid_calls_whatever_the_model_wants() {
    let schemas = [
        (
            "save",
            json!({ "type": "object", "required": ["path", "lines"], "properties": {
                "path": { "type": "string", "pattern": "^/[a-z]+\\.txt$" },
                "lines": { "type": "array", "minItems": 2, "items": { "type": "string" } },
            }}),
        ),
        (
            "save.all",
            json!({ "type": "object", "additionalProperties": { "type": "number" } }),
        ),
    ];
    let tools = schemas
        .iter()
        .map(|(name, schema)| json!({ "name": name, "parameters": schema }));
    let tools: Vec<Value> = tools.collect();
    for (evidence, markers, _) in FAMILIES {
        for choice in ["required", "save"] {
            let request = json!({ "tools": tools, "toolChoice": choice });
            for_each_ending(&mut rig(evidence, markers), request, |result| {
                assert_ne!(calls(result), json!([]), "{result}");
                for call in result["toolCalls"].as_array().unwrap() {
                    let (_, schema) = schemas.iter().find(|tool| call["name"] == tool.0).unwrap();
                    assert!(jsonschema::is_valid(schema, &call["arguments"]), "{result}");
                }
            });
        }
    }
}

#[test]
fn real_templates_are_recognised_and_their_own_calls_read_back() {
    let Some(data) = shared_data() else { return };
    // How each template ends the turn that holds its calls.
    let templates = [
        ("Qwen-Qwen2.5", "<tool_call>", "<|im_end|>"),
        ("Qwen-Qwen3-", "<tool_call>", "<|im_end|>"),
        ("NousResearch-Hermes-3", "<tool_call>", "<|im_end|>"),
        (
            "meta-llama-Llama-3.2",
            "{\"name\": \"get_tides\", \"param",
            "<|eot_id|>",
        ),
        ("mistralai-Mistral-Nemo", "[TOOL_CALLS]", "</s>"),
        ("Mistral-Small-3.2", "[TOOL_CALLS]", "</s>"),
        ("mistralai-Ministral-3", "[TOOL_CALLS]", "</s>"),
    ];
    let read = |name: &str| std::fs::read_to_string(data.join("templates").join(name)).unwrap();
    let cases = read("expected.jsonl");
    let cases: Vec<Value> = cases
        .lines()
        .map(|l| serde_json::from_str(l).unwrap())
        .collect();
    for (name, start, end) in templates {
        let has_call = |case: &&Value| {
            let named = case["template"].as_str().unwrap().starts_with(name);
            named && case["context"]["messages"][2]["tool_calls"].is_array()
        };
        let case = cases.iter().find(has_call).unwrap();
        let rendered = case["expected"].as_str().unwrap();
        let (reply, _) = rendered[rendered.rfind(start).unwrap()..]
            .split_once(end)
            .unwrap();
        let messages = &case["context"]["messages"].as_array().unwrap()[..2];
        let request = json!({ "messages": messages, "tools": case["context"]["tools"] });
        let mut rig = Rig::with_template(&read(case["template"].as_str().unwrap()));
        let function = &case["context"]["messages"][2]["tool_calls"][0]["function"];
        for longest in [1, 3, usize::MAX] {
            let result = rig
                .try_run(request.clone(), saying(reply, longest))
                .unwrap();
            assert_eq!(
                calls(&result),
                json!([[function["name"], function["arguments"]]]),
                "{name}"
            );
        }
    }
}
