use serde_json::{Value, json};
use tokenrail_engine::Code;

use crate::script::{END, Pieces, Rig, assert_contains, forced_calls, saying, tools};

fn note_schema() -> Value {
    json!({
        "type": "object",
        "properties": { "body": { "type": "string" }, "pages": { "type": "integer" } },
        "required": ["body", "pages"],
    })
}

/// Says `start`, and then `cycle` for as long as it may. Once pushed out of that, it says `rest`.
pub fn looping(
    start: &str,
    cycle: &str,
    rest: &str,
) -> impl FnMut(&Pieces, &[u8]) -> Vec<f32> + use<> {
    let endless = format!("{start}{}", cycle.repeat(2000));
    let (mut before, mut after) = (saying(&endless, 1), saying(rest, 1));
    move |pieces, reply| match reply.iter().zip(endless.bytes()).position(|(a, b)| *a != b) {
        None => before(pieces, reply),
        Some(cut) => after(pieces, &reply[cut..]),
    }
}

#[test]
fn a_value_is_closed_within_the_limit_and_flagged() {
    let request = json!({ "schema": note_schema(), "maxTokens": 40 });
    let result = Rig::new()
        .try_run(request, looping(r#"{"body": ""#, "x", ""))
        .unwrap();
    assert!(
        result["value"]["body"]
            .as_str()
            .unwrap()
            .starts_with("xxxxxxxxxx")
    );
    assert!(result["value"]["pages"].is_i64());
    assert_eq!(result["forced"], json!(["/body", "/pages"]));
    assert_eq!(result["finishReason"], "length");
    assert_eq!(result["usage"]["completionTokens"], 40);
}

#[test]
fn a_reply_that_just_fits_is_untouched() {
    let text = r#"{"body":"hello","pages":3}"#;
    let request = json!({ "schema": note_schema(), "maxTokens": text.len() });
    let result = Rig::new().run(request, text);
    assert_eq!([&result["text"], &result["finishReason"]], [text, "stop"]);
    assert_eq!(result["forced"], json!([]));
}

#[test]
fn a_limit_that_nothing_fits_is_refused_with_the_number_needed() {
    let mut rig = Rig::new();
    let request = |limit| json!({ "regex": "\u{1}{30}", "maxTokens": limit });
    assert_contains(&rig.refusal(request(29)), "limit_too_low: ");
    assert_contains(&rig.refusal(request(29)), "needs 30 tokens");
    assert_eq!(rig.run(request(30), "")["text"], "\u{1}".repeat(30));
    assert_contains(
        &rig.refusal(json!({ "regex": "\u{1}{3000}" })),
        "context_exceeded",
    );
}

#[test]
fn the_limit_can_truncate_or_fail_instead() {
    let mut rig = Rig::new();
    let mut run = |mode| {
        let request =
            json!({ "schema": note_schema(), "maxTokens": 30, "onLimit": mode, "drafting": false });
        rig.try_run(request, looping(r#"{"body": ""#, "x", ""))
    };
    let result = run("truncate").unwrap();
    assert_eq!(result["text"], format!(r#"{{"body": "{}"#, "x".repeat(20)));
    assert!(result.get("value").is_none());
    assert_eq!(run("error").unwrap_err().code(), Code::LimitReached);
}

#[test]
fn a_runaway_argument_is_left_and_the_model_finishes_the_call() {
    let start = r#"<tool_call>[{"name": "weather", "arguments": {"city": ""#;
    let model = looping(start, "QUJD", r#"", "unit": "F"}}]</tool_call>"#);
    let result = Rig::new()
        .try_run(json!({ "tools": tools() }), model)
        .unwrap();
    assert_eq!(forced_calls(&result)[0][1]["unit"], "F");
    assert_eq!(result["forced"], json!(["/0/arguments/city"]));
    assert_eq!(result["finishReason"], "loop");
    assert!(result["usage"]["completionTokens"].as_u64().unwrap() < 600);
}

#[test]
fn a_loop_of_items_leaves_the_array() {
    let schema = json!({ "type": "object", "properties": {
        "rows": { "type": "array" }, "note": { "type": "string" },
    }});
    let model = looping(r#"{"rows":["#, r#"{"a":"b"},"#, "");
    let result = Rig::new()
        .try_run(json!({ "schema": schema }), model)
        .unwrap();
    assert!(result["value"]["rows"].as_array().unwrap().len() < 40);
    assert!(result["forced"][0].as_str().unwrap().starts_with("/rows"));
    assert_eq!(result["finishReason"], "loop");
}

#[test]
fn a_loop_in_free_text_ends_it_unless_the_guard_is_off() {
    let mut rig = Rig::new();
    for (limit, reason, tokens) in [
        (json!(null), "loop", 320),
        (json!(50), "loop", 50),
        (json!(0), "length", 500),
    ] {
        let request = json!({ "loopLimit": limit, "maxTokens": 500 });
        let result = rig.try_run(request, looping("", "la ", "")).unwrap();
        assert_eq!(result["finishReason"], reason);
        assert_eq!(result["usage"]["completionTokens"], tokens);
    }
}

#[test]
fn repetition_that_the_constraint_demands_is_no_loop() {
    let request = json!({ "regex": "(0,){300}0" });
    let result = Rig::new().try_run(request, looping("", "0,", "")).unwrap();
    assert_eq!(result["finishReason"], "stop");
    assert_eq!(result["text"].as_str().unwrap().len(), 601);
}

#[test]
fn a_model_that_wants_to_leave_complete_text_is_done() {
    let mut rig = Rig::new();
    let mut run = |rule: bool| {
        let request = json!({ "regex": r"\d(\+\d)*", "stopWhenDone": rule, "maxTokens": 9 });
        let mut says = saying("5+1 is six", 1);
        let never_ends = move |pieces: &Pieces, reply: &[u8]| {
            let mut logits = says(pieces, reply);
            logits[END] = -5.0;
            logits
        };
        rig.try_run(request, never_ends).unwrap()
    };
    let result = run(true);
    assert_eq!([&result["text"], &result["finishReason"]], ["5+1", "stop"]);
    let result = run(false);
    assert_eq!(result["text"].as_str().unwrap().len(), 9);
    assert_eq!(result["forced"], json!([""]));
}

#[test]
fn the_first_choice_counts_the_logit_bias() {
    let mut rig = Rig::new();
    rig.run(json!({ "prompt": "a" }), "");
    let bias = json!({ rig.prompt_tokens()[0].to_string(): 50 });
    let request = json!({ "regex": "a+", "maxTokens": 4, "logitBias": bias });
    assert_eq!(rig.run(request, "ab")["text"], "aaaa");
}

#[test]
fn truncation_does_not_excuse_an_endless_debt() {
    let schema = json!({ "type": "string", "minLength": 100_000 });
    let request = json!({ "schema": schema, "onLimit": "truncate" });
    assert_contains(&Rig::new().refusal(request), "context_exceeded");
}
