//! What one request leaves in an engine helps the next, and never changes its reply.

use std::fs;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine};

use crate::engines::{digits, load, reply, result_in, start, uncached};
use crate::logits::{on_cpu, on_gpu};
use crate::support::{TINY, fixture, gpu};

fn prompt(tokens: usize, seed: u64) -> Value {
    json!({ "prompt": digits(tokens, seed), "maxTokens": 6 })
}

fn fresh(request: &Value) -> Value {
    reply(&mut load(&fixture(TINY), on_cpu), request).unwrap()
}

fn engines() -> Vec<Engine> {
    let on_gpu = gpu().map(|gpu| load(&fixture(TINY), on_gpu(&gpu)));
    [load(&fixture(TINY), on_cpu)]
        .into_iter()
        .chain(on_gpu)
        .collect()
}

fn usage(result: &Value, field: &str) -> u64 {
    result["usage"][field].as_u64().unwrap()
}

#[test]
fn a_long_prompt_gets_the_right_reply_and_breaks_no_later_request() {
    let requests = [prompt(5, 1), prompt(400, 2), prompt(5, 1), prompt(150, 2)];
    let expected = requests.each_ref().map(fresh);
    for mut engine in engines() {
        for (request, expected) in requests.iter().zip(&expected) {
            assert_eq!(&uncached(reply(&mut engine, request).unwrap()), expected);
        }
    }
}

#[test]
fn a_next_turn_or_the_same_tools_prefill_only_what_is_new() {
    let tools: Value = serde_json::from_slice(&fs::read(fixture("tools.json")).unwrap()).unwrap();
    let ask = |turns: &[(&str, &str)]| {
        let turns = [("system", "Be brief.")].iter().chain(turns);
        let messages = turns.map(|(role, content)| json!({ "role": role, "content": content }));
        let messages: Vec<_> = messages.collect();
        // The reply is sevens, which are tokenised again as they were generated.
        json!({ "messages": messages, "tools": tools, "logitBias": { "25": 99 }, "maxTokens": 8 })
    };
    let first = ask(&[("user", "1")]);
    let said = fresh(&first);
    let said = said["text"].as_str().unwrap();
    let second = ask(&[("user", "1"), ("assistant", said), ("user", "2")]);
    let other = ask(&[("user", "3")]);
    let expected = [&first, &second, &other].map(fresh);
    for mut engine in engines() {
        let results = [&first, &second, &other].map(|r| reply(&mut engine, r).unwrap());
        assert_eq!(results.clone().map(uncached), expected);
        let prompt = usage(&results[0], "promptTokens");
        // The reply's last token was never run.
        assert!(usage(&results[1], "cachedTokens") >= prompt + 7);
        // What is left is the digit, the end of its turn and the start of the next.
        assert!(prompt > 256 && prompt - usage(&results[2], "cachedTokens") < 10);
    }
}

#[test]
fn long_prompts_that_take_turns_both_end() {
    let requests = [prompt(300, 1), prompt(300, 2)];
    let mut engine = load(&fixture(TINY), on_cpu);
    let mut generations = requests.each_ref().map(|r| start(&mut engine, r).unwrap());
    let mut results = [None, None];
    for turn in [0, 1].repeat(8) {
        if results[turn].is_none() {
            results[turn] = result_in(block_on(engine.advance(&mut generations[turn])).unwrap());
        }
    }
    assert_eq!(results, requests.each_ref().map(fresh).map(Some));
}

#[test]
fn a_lost_device_is_a_typed_error_and_the_model_loads_again() {
    let Some(lost) = gpu() else { return };
    let (mut engine, request) = (load(&fixture(TINY), on_gpu(&lost)), prompt(5, 1));
    let mut generation = start(&mut engine, &request).unwrap();
    block_on(engine.advance(&mut generation)).unwrap();
    lost.lose();
    let running = block_on(engine.advance(&mut generation)).unwrap_err();
    let later = reply(&mut engine, &request).unwrap_err();
    assert_eq!([running.code(), later.code()], [Code::DeviceLost; 2]);
    let mut engine = load(&fixture(TINY), on_gpu(&gpu().unwrap()));
    assert_eq!(reply(&mut engine, &request).unwrap(), fresh(&request));
}
