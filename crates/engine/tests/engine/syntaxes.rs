use serde_json::{Value, json};
use tokenrail_test_support::Data;

use crate::guards::looping;
use crate::script::{Rig, calls, forced_calls, saying, tools};

/// What a template of each family holds, its control tokens, and a reply with two calls.
pub const FAMILIES: [(&str, &[&str], &str); 9] = [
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
    (
        "<tool_call> <function= <parameter=",
        &["<tool_call>", "</tool_call>"],
        "<tool_call>\n<function=ping>\n</function>\n</tool_call>\n<tool_call>\n<function=weather>\n<parameter=city>\n[ARGS] </tool_call>\n</parameter>\n</function>\n</tool_call>",
    ),
    (
        r#"<|tool_call> <|"|>"#,
        &["<|tool_call>", "<tool_call|>", r#"<|"|>"#],
        r#"<|tool_call>call:ping{}<tool_call|><|tool_call>call:weather{city:<|"|>[ARGS] </tool_call><|"|>}<tool_call|>"#,
    ),
    (
        "List of tools: <|im_start|>",
        &["<|tool_call_start|>", "<|tool_call_end|>"],
        "<|tool_call_start|>[ping(), weather(city='[ARGS] </tool_call>')]<|tool_call_end|>",
    ),
];

pub fn family_rig(evidence: &str, markers: &[&str]) -> Rig {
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
        let result = family_rig(evidence, markers).run(json!({ "tools": tools() }), &reply);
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
    let result = family_rig(FAMILIES[5].0, &[]).run(json!({ "tools": tools() }), text);
    assert_eq!(result["text"], text);
}

#[test]
fn a_runaway_string_is_left_in_every_notation() {
    for (family, start, rest) in [
        (
            6,
            "<tool_call>\n<function=weather>\n<parameter=city>\n",
            "</parameter>\n<parameter=unit>\nF\n</parameter>\n</function>\n</tool_call>",
        ),
        (
            7,
            "<|tool_call>call:weather{city:<|\"|>",
            "<|\"|>,unit:<|\"|>F<|\"|>}<tool_call|>",
        ),
        (
            8,
            "<|tool_call_start|>[weather(city='",
            "', unit='F')]<|tool_call_end|>",
        ),
    ] {
        let (evidence, markers, _) = FAMILIES[family];
        let model = looping(start, "QUJD", rest);
        let result = family_rig(evidence, markers).try_run(json!({ "tools": tools() }), model);
        let result = result.unwrap();
        assert_eq!(forced_calls(&result)[0][1]["unit"], "F", "{result}");
        assert_eq!(result["forced"], json!(["/0/arguments/city"]));
    }
}

#[test]
fn real_templates_are_recognised_and_their_own_calls_read_back() {
    let Some(data) = Data::provided() else { return };
    // How each template ends the turn that holds its calls.
    let templates = [
        ("Qwen-Qwen2.5", "<tool_call>", "<|im_end|>"),
        ("Qwen-Qwen3-", "<tool_call>", "<|im_end|>"),
        ("Qwen3.5", "<tool_call>", "<|im_end|>"),
        ("google-gemma-4", "<|tool_call>", "<|tool_response>"),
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
    let cases = data.renderings();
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
        let request = json!({ "messages": messages, "tools": case["context"]["tools"], "reasoningBudget": 0 });
        let mut rig = Rig::with_template(&data.template(case["template"].as_str().unwrap()));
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
