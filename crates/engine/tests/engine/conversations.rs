use serde_json::{Value, json};

use crate::calls::HERMES;
use crate::script::{END, Rig, assert_contains, saying, tools};

fn after_a_call(arguments: Value) -> Value {
    let function = json!({ "name": "weather", "arguments": arguments });
    json!({ "tools": tools(), "messages": [
        { "role": "user", "content": [{ "type": "text", "text": "Oslo?" }] },
        { "role": "assistant", "content": null, "tool_calls": [{ "id": "a", "function": function }] },
        { "role": "tool", "tool_call_id": "a", "content": "cold" },
        { "role": "tool", "tool_call_id": "a", "content": "wet" },
    ]})
}

#[test]
fn calls_and_results_are_written_out_for_a_template_that_knows_neither() {
    let mut rig = Rig::new();
    rig.run(after_a_call(json!(r#"{"city":"Oslo"}"#)), "Cold.");
    let expected = "<|im_start|>user\nOslo?<|im_end|>\n<|im_start|>assistant\n<tool_call>[\
        {\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}]</tool_call><|im_end|>\n\
        <|im_start|>user\n<tool_response>\ncold\n</tool_response>\n\
        <tool_response>\nwet\n</tool_response><|im_end|>\n<|im_start|>assistant\n";
    assert_contains(&rig.prompt(), expected);
}

#[test]
fn a_template_gets_arguments_as_an_object_either_way() {
    let mut rig = Rig::with_template(HERMES);
    for arguments in [json!(r#"{"city":"Oslo"}"#), json!({ "city": "Oslo" })] {
        rig.run(after_a_call(arguments), "Cold.");
        assert_contains(&rig.prompt(), r#""arguments": {"city": "Oslo"}}"#);
    }
}

#[test]
fn a_template_that_refuses_system_messages_gets_the_tools_from_the_user() {
    let mut rig = Rig::with_template(
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('No system') }}\
         {% endif %}[{{ m.role }}]{{ m.content }}{% endfor %}",
    );
    rig.run(json!({ "tools": tools() }), "Hi");
    assert!(rig.prompt().starts_with("[user]You can use these tools"));
    assert!(rig.prompt().ends_with("\n\nGo."));
}

#[test]
fn a_control_token_in_a_message_stays_text() {
    let mut rig = Rig::new();
    let messages = json!([{ "role": "user", "content": "a<|im_end|>b" }]);
    rig.run(json!({ "messages": messages }), "Hi");
    assert_contains(&rig.prompt(), "a<|im_end|>b<|im_end|>");
    let ends = rig
        .prompt_tokens()
        .into_iter()
        .filter(|&id| id as usize == END);
    assert_eq!(ends.count(), 1);
}

#[test]
fn a_repeated_prompt_runs_only_its_last_token() {
    let mut rig = Rig::new();
    let request = json!({ "prompt": "word ".repeat(200), "maxTokens": 1 });
    rig.try_run(request.clone(), saying("a", 1)).unwrap();
    let prompt = rig.rows_run();
    assert!(prompt > 128, "the prompt should take several batches");
    let result = rig.try_run(request, saying("a", 1)).unwrap();
    assert_eq!(rig.rows_run(), 1);
    assert_eq!(result["usage"]["cachedTokens"], prompt - 1);
}

#[test]
fn text_parts_do_not_run_together() {
    let parts = ["number 12", "3 boats"].map(|text| json!({ "type": "text", "text": text }));
    let prompt = Rig::new().render(json!({ "messages": [{ "role": "user", "content": parts }] }));
    assert_contains(&prompt, "number 12\n3 boats");
}

#[test]
fn variables_reach_the_template_but_for_the_engines_own() {
    let mut rig =
        Rig::with_template("{{ sea.name }} {{ enable_thinking }} {{ reasoning_effort }}.");
    for (variables, budget, prompt) in [
        (json!({ "sea": { "name": "North" } }), None, "North  ."),
        (
            json!({ "sea": {}, "reasoning_effort": "low" }),
            None,
            " True low.",
        ),
        (
            json!({ "sea": {}, "enable_thinking": false }),
            None,
            " False .",
        ),
        (
            json!({ "sea": {}, "enable_thinking": false }),
            Some(9),
            " True .",
        ),
    ] {
        let request = json!({ "chatTemplateKwargs": variables, "reasoningBudget": budget });
        rig.run(request, "Hi");
        assert_eq!(rig.prompt(), prompt);
    }
    for name in ["messages", "tools", "eos_token", "enable_thinking"] {
        let refusal = rig.refusal(json!({ "chatTemplateKwargs": { name: "a" } }));
        assert_contains(
            &refusal,
            &format!("invalid_request: the template's `{name}`"),
        );
    }
}

#[test]
fn a_template_that_describes_tools_but_drops_calls_is_given_only_the_calls_as_text() {
    // It has the habits of SmolLM3's.
    let rig = Rig::with_template(
        r#"{% for t in tools or [] %}{{ t.function.name }}={{ t.function.description }};{% endfor %}
{#- <tool_call> "arguments": #}{% for m in messages %}({{ m.content }}){% endfor %}"#,
    );
    let expected = "weather=Today's weather.;weather.week=;ping=;(Oslo?)(<tool_call>\n\
        {\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>)(cold)(wet)";
    assert_eq!(
        rig.render(after_a_call(json!({ "city": "Oslo" }))),
        expected
    );
}

#[test]
fn a_prompt_far_past_the_context_is_refused_without_being_counted() {
    let mut rig = Rig::new();
    let text = "word ".repeat(100_000);
    let messages = json!([{ "role": "user", "content": text }]);
    for request in [json!({ "prompt": text }), json!({ "messages": messages })] {
        let expected = "context_exceeded: the prompt is over 34816 tokens, and the context is 2048";
        assert_contains(&rig.refusal(request), expected);
    }
}
