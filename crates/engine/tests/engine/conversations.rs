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
