//! A recurrent state can't be cut back, yet reuse, drafts and failures leave no mark on a reply.

use std::path::PathBuf;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine};
use tokenrail_webgpu::sabotage::Narrowing;

use crate::engines::{digits, load, load_for, reply, result_in, start, uncached};
use crate::logits::{on_both, on_cpu, on_cuda, on_gpu};
use crate::outliers::scale;
use crate::support::{Scratch, fixture, gpu, tokenrail};

fn model() -> PathBuf {
    fixture("families/qwen35")
}

fn prompt(text: &str) -> Value {
    json!({ "prompt": text, "maxTokens": 6, "loopLimit": 0 })
}

fn fresh(request: &Value) -> Value {
    reply(&mut load(&model(), on_cpu), request).unwrap()
}

fn engines() -> Vec<Engine> {
    let mut engines = vec![load(&model(), on_cpu)];
    if let Some(gpu) = gpu() {
        engines.extend([
            load(&model(), on_gpu(&gpu)),
            load(&model(), on_both(&gpu, 2)),
        ]);
    }
    engines.extend(on_cuda().map(|create| load(&model(), create)));
    engines
}

#[test]
fn qwen35_goes_on_from_the_last_snapshot_that_a_prompt_shares() {
    let (long, other) = (digits(200, 1), digits(20, 2));
    let steps = [
        (long.clone(), 0),
        // There is one before a prompt's last token, and then one where two prompts parted.
        (long.clone(), 199),
        (format!("{long}{other}"), 200),
        (format!("{}x{other}", &long[..150]), 0),
        (format!("{}y{other}", &long[..150]), 150),
        (other, 0),
    ];
    let expected = steps.each_ref().map(|(text, _)| fresh(&prompt(text)));
    for mut engine in engines() {
        for ((text, cached), expected) in steps.iter().zip(&expected) {
            let result = reply(&mut engine, &prompt(text)).unwrap();
            assert_eq!(result["usage"]["cachedTokens"], *cached);
            assert_eq!(&uncached(result), expected);
        }
    }
}

#[test]
fn qwen35_says_the_same_whether_its_drafts_hold_or_not() {
    // It writes mostly `0,`, so that guesses from the text so far are right for a while.
    let request = |drafting| {
        json!({
            "prompt": "0,".repeat(20), "regex": "([01][,;])*", "maxTokens": 160,
            "logitBias": { "18": 34, "19": 30, "14": 30 }, "temperature": 1, "seed": 1,
            "loopLimit": 0, "drafting": drafting
        })
    };
    let expected = fresh(&request(false));
    for mut engine in engines() {
        assert_eq!(reply(&mut engine, &request(true)).unwrap(), expected);
        assert!((20..150).contains(&engine.passes()), "{}", engine.passes());
    }
}

#[test]
fn qwen35_keeps_sequences_apart_in_one_pass_and_survives_dropped_ones() {
    let requests = [300, 40, 7].map(|tokens| prompt(&digits(tokens, tokens as u64)));
    let mut engine = load_for(2, &model(), on_cpu);
    let mut dropped = start(&mut engine, &requests[0]).unwrap();
    block_on(engine.advance(&mut dropped)).unwrap();
    let mut generations = requests.each_ref().map(|r| start(&mut engine, r).unwrap());
    let mut results = [None, None, None];
    while results.contains(&None) {
        let running = generations
            .iter_mut()
            .zip(&mut results)
            .filter(|(_, r)| r.is_none());
        let (mut running, results): (Vec<_>, Vec<_>) = running.unzip();
        for (events, result) in block_on(engine.advance_together(&mut running))
            .into_iter()
            .zip(results)
        {
            *result = result_in(events.unwrap()).map(uncached);
        }
    }
    assert_eq!(results, requests.each_ref().map(fresh).map(Some));
}

#[test]
fn a_fault_of_qwen35_is_replayed_from_a_snapshot_and_breaks_no_later_request() {
    let Some(gpu) = gpu() else { return };
    let huge = Scratch::with_copy_of("families/qwen35");
    scale(
        &huge,
        &[
            ("layers.1.mlp.up_proj", 20),
            ("layers.1.mlp.down_proj", -20),
        ],
    );
    let mut engine = load(huge.path(), on_gpu(&gpu.narrowing(Narrowing::ManyRows)));
    let (short, long) = (prompt(&digits(10, 1)), prompt(&digits(200, 1)));
    assert_eq!(reply(&mut engine, &short).unwrap(), fresh(&short));
    let error = reply(&mut engine, &long).unwrap_err();
    assert_eq!(error.code(), Code::NonFiniteLogits);
    for phrase in ["layer 1, op linear_add", "batch of 128", "disagrees"] {
        assert!(error.to_string().contains(phrase), "{error}");
    }
    assert_eq!(reply(&mut engine, &short).unwrap(), fresh(&short));
}

#[test]
fn the_reference_agrees_with_every_traced_op_of_qwen35_gemma4_and_mistral4() {
    for name in ["qwen35_moe", "gemma4", "mistral4"] {
        for backend in ["cpu"].into_iter().chain(gpu().map(|_| "wgpu")) {
            let trace = tokenrail("trace --json --raw --backend").arg(backend);
            let trace = trace
                .arg(fixture(&format!("families/{name}")))
                .arg(digits(140, 1));
            let trace = trace.succeeds().json();
            let agrees = |op: &Value| op["agrees"] == true;
            let ops = trace["ops"].as_array().unwrap();
            assert!(
                ops.len() > 20 && ops.iter().all(agrees),
                "{name} on {backend}: {trace}"
            );
        }
    }
}
