//! A call that the model would make whatever it was asked or told.

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Event, Request};

use crate::script::{END, Pieces, Rig, UNASKED, calls, saying, tools, wavering};

const CALL: &str = r#"<tool_call>[{"name": "ping", "arguments": {}}]</tool_call>"#;
const QUESTION: &str = "Who wrote Hamlet?";

fn asking(question: &str) -> Value {
    json!({ "messages": [{ "role": "user", "content": question }], "tools": tools() })
}

/// A model that starts a call with these probabilities, after the question and without it.
fn leaning(asked: f32, unasked: f32) -> impl FnMut(&Pieces, &[u8]) -> Vec<f32> + use<> {
    let start = |call: f32| wavering("", &[("", &[("<", call), ("N", 1.0 - call)])]);
    let (mut asked, mut unasked) = (start(asked), start(unasked));
    let (mut call, mut words) = (saying(CALL, 1), saying("No.", 1));
    move |pieces, reply| match reply {
        [] => asked(pieces, reply),
        _ if reply == UNASKED.as_bytes() => unasked(pieces, reply),
        [b'<', ..] => call(pieces, reply),
        _ => words(pieces, reply),
    }
}

#[test]
fn a_doubtful_call_stands_only_if_the_question_raises_its_odds_by_half() {
    for (asked, unasked, stands) in [
        (0.8, 0.8, false),
        (0.8, 0.74, false),
        (0.8, 0.71, true),
        (0.6, 0.01, true),
        (0.89, 0.999, false),
        (0.91, 0.999, true),
        (0.4, 0.01, false),
    ] {
        let mut rig = Rig::new();
        let result = rig.try_run(asking(QUESTION), leaning(asked, unasked));
        let expected = match stands {
            true => json!(["", [["ping", {}]]]),
            false => json!(["No.", []]),
        };
        let result = result.unwrap();
        let given = json!([result["text"], calls(&result)]);
        assert_eq!(given, expected, "{asked} against {unasked}");
        // The reply was written after the real prompt.
        assert_eq!(rig.prompt(), rig.render(asking(QUESTION)));
        assert_eq!(result["usage"]["promptTokens"], rig.prompt_tokens().len());
    }
}

#[test]
fn the_test_reads_only_the_question_again_and_only_for_a_doubtful_call() {
    let rows = |asked| {
        let mut rig = Rig::new();
        let mut request = asking(QUESTION);
        request["drafting"] = false.into();
        rig.try_run(request, leaning(asked, 0.1)).unwrap();
        rig.rows_run()
    };
    let ending = "<|im_end|>\n<|im_start|>assistant\n";
    let extra = rows(0.8) - rows(0.99);
    assert!((1..=QUESTION.len() + 2 * ending.len()).contains(&extra));
}

#[test]
fn a_call_that_something_else_may_be_the_reason_for_is_not_tested() {
    let turn = |role, content| json!({ "role": role, "content": content });
    let agreed = [
        turn("user", "Is it up?"),
        turn("assistant", "Shall I ping it?"),
        turn("user", "Yes"),
    ];
    for (key, value) in [
        ("messages", json!(agreed)),
        ("messages", json!([turn("user", &"ping ".repeat(401))])),
        ("toolChoice", json!("required")),
        ("logitBias", json!({ END.to_string(): 0.1 })),
    ] {
        let mut request = asking(QUESTION);
        request[key] = value;
        let result = Rig::new().try_run(request, leaning(0.8, 0.8)).unwrap();
        assert_eq!(calls(&result), json!([["ping", {}]]), "{key}");
    }

    let template = "{{ tools | tojson }}{{ messages[0].content }}\
        {# <tool_call> \"arguments\": tool_calls #}";
    let mut rig = Rig::with_template(template);
    let mut request = asking(QUESTION);
    request["maxTokens"] = 1.into();
    let result = rig.try_run(request, leaning(0.8, 0.8)).unwrap();
    assert_eq!(result["text"], "<");
}

#[test]
fn requests_that_take_each_other_s_place_in_the_cache_are_each_tested() {
    let mut rig = Rig::new();
    let expected = rig.try_run(asking(QUESTION), leaning(0.8, 0.8)).unwrap();
    let start = |question| {
        let request = Request::from_json(&asking(question).to_string()).unwrap();
        rig.engine.start(request).unwrap()
    };
    let mut running = Vec::from([QUESTION, QUESTION].map(start));
    while !running.is_empty() {
        running.retain_mut(|generation| {
            let events = block_on(rig.engine.advance(generation)).unwrap();
            let Some(Event::Result { result }) = events.last() else {
                return true;
            };
            assert_eq!(result.text, expected["text"]);
            false
        });
    }
}

/// A request that ends with the result of a call of `tool`.
fn after_result(tool: &str, arguments: Value) -> Value {
    let function = json!({ "name": tool, "arguments": arguments });
    let call = json!({ "id": "1", "type": "function", "function": function });
    let mut request = asking(QUESTION);
    request["messages"].as_array_mut().unwrap().extend([
        json!({ "role": "assistant", "tool_calls": [call] }),
        json!({ "role": "tool", "tool_call_id": "1", "content": "pong" }),
    ]);
    request
}

#[test]
fn a_doubtful_repeat_of_the_call_just_answered_gives_way_to_words_and_is_never_streamed() {
    for drafting in [true, false] {
        let mut request = after_result("ping", json!("{ }"));
        request["drafting"] = drafting.into();
        let mut rig = Rig::new();
        let result = rig.try_run(request.clone(), leaning(0.7, 0.0)).unwrap();
        assert_eq!(json!([result["text"], calls(&result)]), json!(["No.", []]));
        assert_eq!(result["finishReason"], "stop");

        let request = Request::from_json(&request.to_string()).unwrap();
        let (mut generation, mut events) = (rig.engine.start(request).unwrap(), Vec::new());
        while !matches!(events.last(), Some(Event::Result { .. })) {
            events.extend(block_on(rig.engine.advance(&mut generation)).unwrap());
        }
        assert!(!events.iter().any(|it| matches!(it, Event::ToolCall { .. })));
    }
}

#[test]
fn a_call_after_a_result_stands_if_it_is_new_or_sure_or_nothing_else_fits() {
    let repeat = after_result("ping", json!({}));
    let with = |key: &str, value: Value| {
        let mut request = repeat.clone();
        request[key] = value;
        request
    };
    let whole = Rig::new().try_run(repeat.clone(), leaning(0.99, 0.0));
    let tokens = whole.unwrap()["usage"]["completionTokens"]
        .as_u64()
        .unwrap();
    for (request, probability) in [
        (after_result("weather", json!({})), 0.7),
        (after_result("ping", json!({ "twice": true })), 0.7),
        (repeat.clone(), 0.91),
        (with("loopLimit", json!(0)), 0.7),
        (with("maxTokens", json!(tokens + 5)), 0.7),
    ] {
        let result = Rig::new().try_run(request.clone(), leaning(probability, 0.0));
        assert_eq!(calls(&result.unwrap()), json!([["ping", {}]]), "{request}");
    }
}

#[test]
fn text_that_only_starts_as_a_call_does_is_left_alone() {
    let mut text = saying("<p>Shakespeare", 1);
    let mut start = leaning(0.8, 0.8);
    let policy = move |pieces: &Pieces, reply: &[u8]| match reply.starts_with(b"<") {
        true => text(pieces, reply),
        false => start(pieces, reply),
    };
    let result = Rig::new().try_run(asking(QUESTION), policy).unwrap();
    assert_eq!(result["text"], "<p>Shakespeare");
}

#[test]
fn what_is_taken_back_leaves_no_token_notes_even_if_it_looped() {
    let ping = r#"{"name": "ping", "arguments": {}}"#;
    let thrice = format!("<tool_call>[{ping}, {ping}, {ping}]</tool_call>");
    for mut request in [asking(QUESTION), after_result("ping", json!({}))] {
        request["topTokens"] = 1.into();
        let (mut rig, mut call, mut other) = (Rig::new(), saying(&thrice, 1), leaning(0.8, 0.8));
        let policy = move |pieces: &Pieces, reply: &[u8]| match reply.starts_with(b"<") {
            true => call(pieces, reply),
            false => other(pieces, reply),
        };
        let result = rig.try_run(request, policy).unwrap();
        assert_eq!([&result["text"], &result["finishReason"]], ["No.", "stop"]);
        // With the end token.
        assert_eq!(rig.notes.len(), "No.".len() + 1);
    }
}
