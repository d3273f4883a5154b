//! A conversation that outgrows the context, which is 2,048 tokens here.

use serde_json::{Value, json};
use tokenrail_engine::Request;

use crate::script::{Rig, assert_contains, saying, tools};

const CALL: &str = r#"<tool_call>[{"name": "ping", "arguments": {}}]</tool_call>"#;

fn said(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

/// A call for each result, and the results.
fn step(results: &[&str]) -> Vec<Value> {
    let calls = (0..results.len()).map(|id| json!({ "id": id, "name": "ping" }));
    let calling = json!({ "role": "assistant", "tool_calls": Vec::from_iter(calls) });
    let results = results.iter().map(|result| said("tool", result));
    [calling].into_iter().chain(results).collect()
}

/// Its number, and so many tokens more, since each digit is one.
fn text(number: usize, tokens: usize) -> String {
    format!("#{number}#{}", "7".repeat(tokens))
}

fn dropping(messages: &[Value]) -> Value {
    json!({ "messages": messages, "tools": [tools()[2]], "onOverflow": "drop" })
}

fn ask(rig: &mut Rig, request: Value, reply: &str) -> Value {
    rig.try_run(request, saying(reply, usize::MAX)).unwrap()
}

fn dropped(result: &Value) -> Vec<usize> {
    serde_json::from_value(result.get("dropped").cloned().unwrap_or(json!([]))).unwrap()
}

/// Follows a conversation's results, and holds each to what the last one left in the cache.
#[derive(Default)]
struct Watch {
    dropped: Vec<usize>,
    prompt: u64,
    jumps: usize,
}

impl Watch {
    /// At most `slack` tokens at the end of the last prompt may be read again.
    #[track_caller]
    fn see(&mut self, result: &Value, slack: u64) {
        let count = |name| result["usage"][name].as_u64().unwrap();
        let now = dropped(result);
        if now == self.dropped {
            assert!(count("cachedTokens") + slack >= self.prompt, "{result}");
        } else {
            assert!(self.dropped.iter().all(|it| now.contains(it)), "{result}");
            self.jumps += 1;
        }
        assert!(count("promptTokens") <= 2048 * 7 / 8 + slack, "{result}");
        assert!(
            now.is_empty() || count("promptTokens") > 2048 / 3,
            "{result}"
        );
        (self.dropped, self.prompt) = (now, count("promptTokens"));
    }
}

#[test]
fn a_long_chat_keeps_its_cache_between_a_few_jumps_whatever_the_tool_choice() {
    let mixed = ["auto", "none", "required", "ping"];
    for choices in [&["auto"][..], &mixed] {
        let (mut rig, mut watch) = (Rig::new(), Watch::default());
        let mut messages = vec![said("system", "Be brief.")];
        for turn in 0..80 {
            if turn == 3 {
                messages.push(said("system", "Be kind."));
            }
            messages.push(said("user", &text(turn, 10 + turn * 7 % 40)));
            let (mut request, choice) = (dropping(&messages), choices[turn % choices.len()]);
            request["toolChoice"] = choice.into();
            let must_call = !["auto", "none"].contains(&choice);
            let result = ask(&mut rig, request, if must_call { CALL } else { "Yes" });
            watch.see(&result, if choices.len() > 1 { 50 } else { 1 });

            let prompt = rig.prompt();
            assert_contains(&prompt, "Be brief.");
            assert!(turn < 3 || prompt.contains("Be kind."));
            for (index, message) in messages.iter().enumerate() {
                let is_shown = prompt.contains(message["content"].as_str().unwrap());
                assert!(message["role"] != "user" || is_shown != watch.dropped.contains(&index));
            }
            messages.push(said("assistant", "Yes"));
        }
        // The chat has over 4,000 tokens, and each jump makes room for some 750.
        assert!((3..=6).contains(&watch.jumps), "{}", watch.jumps);
    }
}

#[test]
fn a_long_task_keeps_its_question_and_each_call_its_results() {
    let (mut rig, mut watch) = (Rig::new(), Watch::default());
    let mut messages = vec![said("user", "The file."), said("user", "The task.")];
    for turn in 0..30 {
        messages.extend(step(&[&text(turn, turn * 13 % 30), "pong"]));
        watch.see(&ask(&mut rig, dropping(&messages), "Yes"), 1);
        assert_contains(&rig.prompt(), "The file.");
        assert_contains(&rig.prompt(), "The task.");
        assert_contains(&rig.prompt(), &text(turn, 0));
        let whole_steps = 2..2 + watch.dropped.len() / 3 * 3;
        assert_eq!(watch.dropped, Vec::from_iter(whole_steps));
    }
    assert!((3..=8).contains(&watch.jumps), "{}", watch.jumps);
}

#[test]
fn a_message_between_a_call_and_its_result_is_no_place_to_cut() {
    let mut messages = vec![said("user", "Go.")];
    messages.extend(step(&["pong"]));
    messages[1]["content"] = text(0, 2000).into();
    messages.insert(2, said("user", "Hurry."));
    assert_contains(&Rig::new().refusal(dropping(&messages)), "context_exceeded");
    messages.push(said("user", "Thanks."));
    let result = ask(&mut Rig::new(), dropping(&messages), "Yes");
    assert_eq!(dropped(&result), [0, 1, 2, 3]);
}

#[test]
fn a_long_result_loses_its_middle_and_stays_so() {
    let long = format!(
        "First 🦀 {} last é.",
        "A line é🦀 of the log.\n".repeat(1400)
    );
    let mut messages = vec![said("user", "Go.")];
    messages.extend(step(&["pong", &long]));
    let (mut rig, mut request) = (Rig::new(), dropping(&messages));
    let first = ask(&mut rig, request.clone(), "Yes");
    let [gap] = &first["shortened"].as_array().unwrap()[..] else {
        panic!("{first}");
    };
    assert_eq!((&gap["message"], dropped(&first)), (&json!(3), vec![]));
    let units = Vec::from_iter(long.encode_utf16());
    let [start, end] = ["start", "end"].map(|it| gap[it].as_u64().unwrap() as usize);
    let [head, tail] = [&units[..start], &units[end..]].map(|it| String::from_utf16(it).unwrap());
    assert!(head.len() > 300 && tail.len() > 100, "{gap}");
    let shown = format!("{head}\n[{} characters left out]\n{tail}", end - start);
    assert_contains(&rig.prompt(), &shown);
    assert_contains(&rig.prompt(), "pong");

    let parsed = || Request::from_json(&request.to_string()).unwrap();
    let warnings = rig.engine.start(parsed()).unwrap().warnings().concat();
    assert_contains(&warnings, "Results of tools shortened: 1");
    let counted = rig.engine.render(parsed()).unwrap().tokens;
    assert_eq!(first["usage"]["promptTokens"], counted);

    messages.extend(step(&[&long]));
    let second = ask(&mut rig, dropping(&messages), "Yes");
    assert_eq!(second["shortened"][0], *gap);
    assert!(second["usage"]["cachedTokens"].as_u64() >= Some(counted as u64 - 1));

    for policy in [Value::Null, "error".into()] {
        request["onOverflow"] = policy;
        assert_contains(&rig.refusal(request.clone()), "context_exceeded");
    }
}

#[test]
fn results_give_way_to_a_long_question_which_is_never_shortened() {
    let conversation = |tokens| {
        let mut messages = vec![said("user", &text(0, tokens))];
        messages.extend(step(&[&text(1, 5000)]));
        dropping(&messages)
    };
    let mut rig = Rig::new();
    let result = ask(&mut rig, conversation(1300), "Yes");
    assert_contains(&rig.prompt(), &text(0, 1300));
    assert_eq!(result["shortened"][0]["message"], 2);
    assert_contains(&rig.refusal(conversation(2100)), "context_exceeded");
}

#[test]
fn what_fits_is_left_alone_and_a_larger_limit_gets_more_room() {
    let mut messages = vec![said("user", "Go.")];
    messages.extend(step(&[&text(0, 1330)]));
    let (mut rig, mut request) = (Rig::new(), dropping(&messages));
    let result = ask(&mut rig, request.clone(), "Yes");
    assert_eq!([result.get("dropped"), result.get("shortened")], [None; 2]);
    request["maxTokens"] = 500.into();
    assert!(ask(&mut rig, request, "Yes")["shortened"].is_array());
}

#[test]
fn quotes_and_errors_have_the_callers_indices() {
    let mut messages = vec![
        said("user", &format!("Oslo {}", text(0, 2000))),
        said("assistant", "Yes"),
        said("user", "To Lima"),
    ];
    let request = |messages: &[Value]| {
        let schema = json!({ "type": "string", "x-quote": true });
        json!({ "messages": messages, "schema": schema, "onOverflow": "drop", "maxTokens": 20 })
    };
    let mut rig = Rig::new();
    let result = ask(&mut rig, request(&messages), "\"Lima\"");
    assert_eq!(dropped(&result), [0, 1]);
    let quote = json!({ "pointer": "", "message": 2, "start": 3, "end": 7 });
    assert_eq!(result["quotes"], json!([quote]));
    assert_ne!(
        ask(&mut rig, request(&messages), "\"Oslo\"")["value"],
        "Oslo"
    );

    messages.push(said("robot", "Beep"));
    assert_contains(&rig.refusal(dropping(&messages)), "messages[3]");
}

#[test]
fn the_template_never_sees_all_of_a_very_long_conversation() {
    // It fails every try that would cost far more than a prompt that fits.
    let mut rig = Rig::with_template(
        "{{ raise_exception('Many') if messages | length > 2048 }}\
         {% for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}",
    );
    let turn = [said("assistant", "Yes"), said("user", "Go on.")];
    let messages = Vec::from_iter(turn.into_iter().cycle().take(20_000));
    let result = ask(&mut rig, dropping(&messages), "Yes");
    assert!((19_000..19_990).contains(&dropped(&result).len()));
}
