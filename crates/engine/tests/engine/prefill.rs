//! A last message of the assistant's is continued.

use serde_json::{Value, json};
use tokenrail_test_support::Data;

use crate::script::{Rig, assert_contains, calls, tools};

const THINKER: &str = "{% for m in messages %}({{ m.role }}){{ m.content | trim }}.{% endfor %}\
    {% if add_generation_prompt %}(assistant){% endif %}{# </think> #}";

fn starting(start: &str, mut request: Value) -> Value {
    request["messages"] = json!([
        { "role": "user", "content": "Name a fish." },
        { "role": "assistant", "content": start },
    ]);
    request
}

#[test]
fn the_prompt_ends_with_the_message_and_the_reply_is_the_rest() {
    let mut rig = Rig::new();
    for start in ["One fish is the", "```json\n", ""] {
        assert_eq!(rig.run(starting(start, json!({})), " cod")["text"], " cod");
        let turns = "<|im_start|>user\nName a fish.<|im_end|>\n<|im_start|>assistant\n";
        assert_eq!(rig.prompt(), format!("{turns}{start}"));
    }
    let prompt = Rig::with_template(THINKER).render(starting("A ", json!({})));
    assert_eq!(prompt, "(user)Name a fish..(assistant)A ");
}

#[test]
fn real_templates_are_continued_and_lose_no_message() {
    let Some(data) = Data::provided() else { return };
    // What transformers writes between the question and the start.
    for (name, between) in [
        ("Qwen-Qwen3-0.6B", "assistant\n<think>\n\n</think>\n\n"),
        ("Qwen3.5-4B", "assistant\n<think>\n\n</think>\n\n"),
        ("google-gemma-2-2b-it", "<start_of_turn>model\n"),
        ("google-gemma-4-31B-it", "<|turn>model\n"),
        ("meta-llama-Llama-3.2-3B-Instruct", "<|end_header_id|>\n\n"),
        ("mistralai-Mistral-Nemo-Instruct-2407", "fish.[/INST]"),
    ] {
        let template = data.template(&format!("{name}.jinja"));
        let mut request = starting("One fish is the", json!({}));
        let system = json!({ "role": "system", "content": "Be brief." });
        request["messages"]
            .as_array_mut()
            .unwrap()
            .insert(0, system);
        let prompt = Rig::with_template(&template).render(request);
        let end = format!("{between}One fish is the");
        assert!(prompt.ends_with(&end), "{prompt}");
        assert_contains(&prompt, "Be brief.");
    }
}

#[test]
fn a_constraint_covers_the_start_and_the_reply_is_the_whole() {
    let mut rig = Rig::new();
    let schema = json!({ "required": ["fish"], "properties": { "fish": { "enum": ["cod"] } } });
    for tools in [json!([]), tools()] {
        let request = starting(
            r#"{"fish": "c"#,
            json!({ "schema": schema, "tools": tools }),
        );
        let result = rig.run(request, r#"od"}"#);
        assert_eq!(result["text"], r#"{"fish": "cod"}"#);
        assert_eq!(result["value"], json!({ "fish": "cod" }));
        assert_eq!(result["forced"], json!([]));
    }
    for (start, rest) in [("ha", "ke"), ("hake", "")] {
        let result = rig.run(starting(start, json!({ "regex": "cod|hake" })), rest);
        assert_eq!(result["text"], "hake");
    }
    let refusal = rig.refusal(starting("A ", json!({ "regex": "cod|hake" })));
    assert_contains(&refusal, "constraint_unsatisfiable: messages: ");
}

#[test]
fn a_required_call_follows_the_text_and_a_call_is_not_continued() {
    let mut rig = Rig::new();
    let request = json!({ "tools": tools(), "toolChoice": "ping" });
    let call = r#"<tool_call>[{"name": "ping", "arguments": {}}]</tool_call>"#;
    let result = rig.run(starting("Let me see.", request.clone()), call);
    assert_eq!(calls(&result), json!([["ping", {}]]));
    assert!(rig.prompt().ends_with("assistant\nLet me see."));
    for start in ["So <tool_call>[{", "So <tool"] {
        let refusal = rig.refusal(starting(start, request.clone()));
        assert_contains(&refusal, "starts a call");
    }
    let mut request = starting("", request);
    request["messages"][1]["tool_calls"] = result["toolCalls"].clone();
    assert_contains(&rig.refusal(request), "Add their results");
}

#[test]
fn an_unfinished_thought_is_continued_and_a_finished_one_is_not_opened_again() {
    let mut rig = Rig::with_markers(THINKER, &["<think>", "</think>"]);
    let mut in_field = starting("", json!({}));
    in_field["messages"][1]["reasoning_content"] = "Hm,".into();
    for request in [in_field, starting("<think>\nHm,", json!({}))] {
        let result = rig.run(request, "a cod.</think>Cod");
        assert!(rig.prompt().ends_with("(assistant)<think>\nHm,"));
        assert_eq!([&result["reasoning"], &result["text"]], ["a cod.", "Cod"]);
        assert_eq!(
            result["continued"],
            json!({ "text": "", "reasoning": "Hm," })
        );
    }
    let request = starting("<think>Hm.</think>\nha", json!({ "regex": "cod|hake" }));
    let result = rig.run(request, "ke");
    assert_eq!(result["text"], "hake");
    assert_eq!(
        result["continued"],
        json!({ "text": "ha", "reasoning": "Hm." })
    );
}
