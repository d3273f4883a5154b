//! What comes among a reply's calls can be run, and what comes as its text is an answer.

use serde_json::{Value, json};

use crate::guards::looping;
use crate::script::{Pieces, Rig, calls, forced_calls, saying, tools};
use crate::syntaxes::{FAMILIES, family_rig};

const PING: &str = r#"{"name": "ping", "arguments": {}}"#;
const OSLO: &str = r#"{"name": "weather", "arguments": {"city": "Oslo"}}"#;

fn list(calls: &[&str]) -> String {
    format!("<tool_call>[{}]</tool_call>", calls.join(", "))
}

#[test]
fn at_any_limit_a_call_is_the_models_own_or_is_kept_apart() {
    let (mut rig, text) = (Rig::new(), list(&[PING, OSLO]));
    let meant = [json!(["ping", {}]), json!(["weather", { "city": "Oslo" }])];
    let mut seen = [false; 3];
    for limit in 45..text.len() {
        let mut request = json!({ "tools": tools(), "maxTokens": limit, "drafting": false });
        let result = rig.try_run(request.clone(), saying(&text, 1)).unwrap();
        let [given, apart] = [calls(&result), forced_calls(&result)];
        let [given, apart] = [given, apart].map(|list| list.as_array().unwrap().clone());
        assert!(meant.starts_with(&given), "{result}");
        seen[given.len()] |= given.len() == 2 || !apart.is_empty();

        request["onLimit"] = json!("close");
        let closed = rig.try_run(request, saying(&text, 1)).unwrap();
        assert_eq!(calls(&closed), json!([given, apart].concat()));
        assert_eq!(forced_calls(&closed), json!([]));
        assert_eq!(closed["forced"], result["forced"]);
    }
    assert_eq!(seen, [true; 3]);
}

#[test]
fn at_no_limit_is_the_start_of_a_call_given_as_text() {
    let (mut rig, text) = (Rig::new(), format!("So {}", list(&[PING])));
    for (limit, choice) in (5..20).flat_map(|limit| [(limit, "auto"), (limit, "none")]) {
        let request = json!({ "tools": tools(), "maxTokens": limit, "toolChoice": choice });
        let result = rig.try_run(request, saying(&text, 1)).unwrap();
        assert!(!result["text"].as_str().unwrap().contains("<t"), "{result}");
    }
}

#[test]
fn a_reply_that_ends_in_half_a_call_awaits_no_results() {
    let (mut rig, text) = (Rig::new(), list(&[PING, OSLO]));
    let messages = json!([{ "role": "user", "content": "Go." }]);
    let mut request = json!({ "messages": messages, "tools": tools(), "drafting": false });
    request["maxTokens"] = json!(text.find("slo").unwrap());
    for (on_limit, awaits) in [(json!(null), true), (json!("truncate"), false)] {
        request["onLimit"] = on_limit;
        let outcome = rig.try_outcome(&request, saying(&text, 1)).unwrap();
        assert_eq!(outcome.tool_calls.len(), 1);
        assert_eq!(outcome.awaits_results(), awaits);
    }
}

#[test]
fn a_call_after_a_forced_one_is_kept_apart_with_it() {
    let start = r#"<tool_call>[{"name": "weather", "arguments": {"city": ""#;
    let model = looping(start, "QUJD", &format!(r#""}}}}, {PING}]</tool_call>"#));
    let result = Rig::new().try_run(json!({ "tools": tools() }), model);
    let result = result.unwrap();
    assert_eq!(calls(&result), json!([]));
    assert_eq!(forced_calls(&result)[1], json!(["ping", {}]));
}

#[test]
fn a_model_that_repeats_calls_is_stopped_and_each_counts_once() {
    let (mut rig, request) = (Rig::new(), json!({ "tools": tools() }));
    let tight = r#"{"name":"weather","arguments":{"city":"Oslo"}}"#;
    let text = list(&[OSLO, PING, tight, PING].repeat(4));
    let result = rig.try_run(request.clone(), saying(&text, 1)).unwrap();
    let once = json!([["weather", { "city": "Oslo" }], ["ping", {}]]);
    assert_eq!([calls(&result), forced_calls(&result)], [once, json!([])]);
    assert_eq!(result["finishReason"], "loop");
    assert!(result["usage"]["completionTokens"].as_u64().unwrap() < text.len() as u64 / 2);

    let late = OSLO.replace("Oslo", "Rome");
    let text = list(&[PING, PING, &late, PING]);
    let result = rig.try_run(request.clone(), saying(&text, 1)).unwrap();
    assert_eq!(calls(&result), json!([["ping", {}]]));
    assert_eq!(forced_calls(&result)[0][1]["city"], "Rome");

    let count = |result: Value| result["toolCalls"].as_array().unwrap().len();
    assert_eq!(count(rig.run(request.clone(), &list(&[PING; 2]))), 2);
    let spaced = ["O slo", "Os lo"].map(|city| OSLO.replace("Oslo", city));
    let three = list(&[OSLO, &spaced[0], &spaced[1]]);
    assert_eq!(count(rig.run(request, &three)), 3);
    let unguarded = json!({ "tools": tools(), "loopLimit": 0 });
    assert_eq!(count(rig.run(unguarded, &list(&[PING; 4]))), 4);
}

/// A model whose first wish is `stray` after `before`, and whose second is `words`.
fn straying(
    [before, stray, words]: [&str; 3],
    longest: usize,
) -> impl FnMut(&Pieces, &[u8]) -> Vec<f32> + use<> {
    let [mut first, mut second] =
        [stray, words].map(|text| saying(&format!("{before}{text}"), longest));
    move |pieces, reply| {
        let both = first(pieces, reply).into_iter().zip(second(pieces, reply));
        let best = |(a, b): (f32, f32)| if a >= 10.0 { a + 50.0 } else { a.max(b) };
        both.map(best).collect()
    }
}

#[test]
fn a_call_that_may_not_be_made_gives_way_to_an_answer_in_every_syntax() {
    for (evidence, markers, call) in FAMILIES {
        let mut rig = family_rig(evidence, markers);
        for longest in [1, usize::MAX] {
            let request = json!({ "tools": tools(), "toolChoice": "none" });
            let result = rig.try_run(request, straying(["", call, "Sunny."], longest));
            let result = result.unwrap();
            assert_eq!(
                [&result["text"], &result["finishReason"]],
                ["Sunny.", "stop"]
            );
        }
    }
}

#[test]
fn a_result_that_the_model_makes_up_gives_way_too() {
    let mut rig = Rig::new();
    let after_result = json!([
        { "role": "user", "content": "Go." },
        { "role": "assistant", "tool_calls": [{ "id": "a", "name": "ping" }] },
        { "role": "tool", "tool_call_id": "a", "content": "pong" },
    ]);
    let wishes = ["So: ", "<tool_response>\n1\n</tool_response>", "done"];
    for request in [
        json!({ "tools": tools() }),
        json!({ "messages": after_result }),
    ] {
        let result = rig.try_run(request, straying(wishes, 1)).unwrap();
        assert_eq!(result["text"], "So: done");
    }
    let free = rig.try_run(json!({}), straying(wishes, 1)).unwrap();
    assert_eq!(free["text"], wishes[..2].concat());
}

#[test]
fn a_model_that_always_strays_still_ends() {
    let always = |pieces: &Pieces, reply: &[u8]| {
        let start = reply.iter().rposition(|&byte| byte == b'<');
        saying("<tool_call>", 1)(pieces, &reply[start.unwrap_or(reply.len())..])
    };
    let request = json!({ "tools": tools(), "toolChoice": "none", "maxTokens": 60 });
    let result = Rig::new().try_run(request, always).unwrap();
    assert!(!result["text"].as_str().unwrap().contains("<tool_call>"));
    assert!(result["usage"]["completionTokens"].as_u64().unwrap() <= 60);
}
