//! Granite 4 and SmolLM3 with their real weights, which `cargo xtask test --only models` runs.

use serde_json::{Value, json};
use tokenrail_engine::{Engine, Format, LoadOptions};

use crate::engines::reply;
use crate::logits::{check_real_model, on_cpu, open};
use crate::support::{provided, take_turn};

#[test]
#[ignore = "downloads 0.7 GB"]
fn granite_has_the_logits_and_greedy_tokens_of_transformers() {
    check_real_model("GRANITE", "granite-4.0-350m", 0.008);
}

#[test]
#[ignore = "downloads 6 GB"]
fn smollm3_has_the_logits_and_greedy_tokens_of_transformers() {
    check_real_model("SMOLLM3", "smollm3-3b", 0.008);
}

fn quantised(variable: &str) -> Option<Engine> {
    let options = LoadOptions {
        quantize: Some(Format::Q8_0),
        context: Some(1024),
        ..LoadOptions::default()
    };
    let (model, backend) = open(&provided(variable)?, &options, on_cpu);
    Some(Engine::new(model, backend).unwrap())
}

/// Asks a question that one call answers, and gives both replies.
fn loop_once(engine: &mut Engine, mut request: Value) -> [Value; 2] {
    let city = json!({ "properties": { "city": { "type": "string" } }, "required": ["city"] });
    request["tools"] = json!([{ "name": "get_weather", "description": "The weather in a city.", "parameters": city }]);
    request["messages"] = json!([{ "role": "user", "content": "What is the weather in Paris?" }]);
    let first = reply(engine, &request).unwrap();
    assert_eq!(
        first["toolCalls"][0]["arguments"],
        json!({ "city": "Paris" }),
        "{first}"
    );
    request["messages"].as_array_mut().unwrap().extend([
        json!({ "role": "assistant", "content": first["text"], "reasoning": first["reasoning"], "tool_calls": first["toolCalls"] }),
        json!({ "role": "tool", "tool_call_id": first["toolCalls"][0]["id"], "content": r#"{"celsius":17}"# }),
    ]);
    let second = reply(engine, &request).unwrap();
    assert!(second["text"].as_str().unwrap().contains("17"), "{second}");
    assert_eq!(second["toolCalls"], json!([]));
    [first, second]
}

#[test]
#[ignore = "downloads 0.7 GB"]
fn granite_calls_a_tool_and_answers_with_its_result() {
    let _turn = take_turn();
    let Some(mut engine) = quantised("GRANITE") else {
        return;
    };
    let [first, second] = loop_once(&mut engine, json!({}));
    // The template writes the call as the model did.
    let cached = second["usage"]["cachedTokens"].as_u64();
    assert!(cached > first["usage"]["promptTokens"].as_u64(), "{second}");
}

#[test]
#[ignore = "downloads 6 GB"]
fn smollm3_uses_a_tool_and_reasons_before_an_answer_with_no_other_keys() {
    let _turn = take_turn();
    let Some(mut engine) = quantised("SMOLLM3") else {
        return;
    };
    loop_once(&mut engine, json!({ "reasoningBudget": 0 }));
    let request = json!({
        "messages": [{ "role": "user", "content": "What is 6 times 7? Show your steps." }],
        "schema": { "type": "object", "properties": { "answer": { "type": "integer" } }, "required": ["answer"] },
        "reasoningBudget": 40,
    });
    let result = reply(&mut engine, &request).unwrap();
    assert!(result["reasoning"].as_str().unwrap().len() > 40, "{result}");
    assert_eq!(result["value"], json!({ "answer": 42 }));
    assert_eq!(result["finishReason"], "stop");
}
