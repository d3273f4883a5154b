use serde_json::json;

use crate::script::{Rig, calls, saying, tools};

const MAY_THINK: &str = "{# <think> #}{{ messages[-1].content }}\n";
const OPENS: &str = "{{ messages[-1].content }}<think>\n\
    {% if enable_thinking is false %}</think>\n{% endif %}";
const CALL: &str = r#"<tool_call>[{"name": "ping", "arguments": {}}]</tool_call>"#;

#[test]
fn the_constraint_starts_after_a_block_that_the_model_opens() {
    let mut rig = Rig::with_markers(MAY_THINK, &["<think>", "</think>"]);
    for (text, reasoning) in [("<think>\nHm, {no.</think>true", "Hm, {no."), ("true", "")] {
        let request = json!({ "schema": { "type": "boolean" } });
        let result = rig.try_run(request, saying(text, usize::MAX)).unwrap();
        assert_eq!([&result["reasoning"], &result["text"]], [reasoning, "true"]);
    }
}

#[test]
fn a_call_or_a_stop_string_inside_reasoning_is_only_a_thought() {
    let request = json!({ "tools": tools(), "stop": ["ping"] });
    let result = Rig::with_template(OPENS).run(request, &format!("Try {CALL}?</think>\n\nNo."));
    assert_eq!(result["reasoning"], format!("Try {CALL}?"));
    assert_eq!(result["text"], "No.");
    assert_eq!(calls(&result), json!([]));
}

#[test]
fn endless_reasoning_leaves_room_for_the_answer() {
    let mut rig = Rig::with_markers(OPENS, &["<think>", "</think>"]);
    let thoughts: String = (0..400).map(|n| format!("{n} ")).collect();
    let cases = [
        (json!({ "reasoningBudget": 10 }), 10),
        (json!({ "maxTokens": 100 }), 74),
    ];
    for (mut request, len) in cases {
        request["regex"] = json!("yes");
        let result = rig.try_run(request, saying(&thoughts, 1)).unwrap();
        assert_eq!(
            [&result["reasoning"], &result["text"]],
            [&thoughts[..len], "yes"]
        );
    }
}

#[test]
fn a_budget_of_zero_turns_thinking_off_in_the_template() {
    let mut rig = Rig::with_template(OPENS);
    let result = rig.run(json!({ "reasoningBudget": 0 }), "Hi");
    assert_eq!([&result["reasoning"], &result["text"]], ["", "Hi"]);
    assert!(rig.prompt().ends_with("</think>\n"));
}

#[test]
fn a_budget_of_zero_forbids_a_block_that_the_template_leaves_to_the_model() {
    let mut rig = Rig::with_markers(MAY_THINK, &["<think>", "</think>"]);
    let request = json!({ "reasoningBudget": 0, "maxTokens": 1 });
    let result = rig.try_run(request, saying("<think>", usize::MAX)).unwrap();
    assert_eq!([&result["reasoning"], &result["text"]], ["", "<"]);
}

#[test]
fn a_loop_in_reasoning_ends_the_block_and_not_the_answer() {
    let model = saying(&"hm ".repeat(500), 1);
    let result = Rig::with_template(OPENS)
        .try_run(json!({ "regex": "yes" }), model)
        .unwrap();
    assert_eq!(result["reasoning"].as_str().unwrap().len(), 320);
    assert_eq!([&result["text"], &result["finishReason"]], ["yes", "stop"]);
    assert_eq!(result["forced"], json!([]));
}
