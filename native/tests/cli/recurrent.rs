//! A recurrent state can't be cut back, yet reuse, drafts and failures leave no mark on a reply.

use std::path::{Path, PathBuf};

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine};
use tokenrail_webgpu::sabotage::Narrowing;

use crate::engines::{digits, load, load_for, reply, result_in, start, uncached};
use crate::logits::{on_both, on_cpu, on_cuda, on_gpu};
use crate::outliers::scale;
use crate::support::{Scratch, fixture, gpu, tokenrail};

/// Delta-net, a short convolution and Mamba-2.
fn models() -> [PathBuf; 3] {
    ["qwen35", "lfm2", "granite4_hybrid"].map(|name| fixture(&format!("families/{name}")))
}

fn prompt(text: &str) -> Value {
    json!({ "prompt": text, "maxTokens": 6, "loopLimit": 0 })
}

fn fresh(model: &Path, request: &Value) -> Value {
    reply(&mut load(model, on_cpu), request).unwrap()
}

fn engines(model: &Path) -> Vec<Engine> {
    let mut engines = vec![load(model, on_cpu)];
    if let Some(gpu) = gpu() {
        engines.extend([load(model, on_gpu(&gpu)), load(model, on_both(&gpu, 2))]);
    }
    engines.extend(on_cuda().map(|create| load(model, create)));
    engines
}

#[test]
fn a_state_goes_on_from_the_last_snapshot_that_a_prompt_shares() {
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
    for model in &models() {
        let expected = steps
            .each_ref()
            .map(|(text, _)| fresh(model, &prompt(text)));
        // LFM2's prompts start with a token of their own.
        let start = u64::from(model.ends_with("lfm2"));
        for mut engine in engines(model) {
            for ((text, cached), expected) in steps.iter().zip(&expected) {
                let result = reply(&mut engine, &prompt(text)).unwrap();
                let cached = if *cached > 0 { cached + start } else { 0 };
                assert_eq!(result["usage"]["cachedTokens"], cached, "{model:?}");
                assert_eq!(&uncached(result), expected, "{model:?}");
            }
        }
    }
}

#[test]
fn a_reply_is_the_same_whether_its_drafts_hold_or_not() {
    // It writes mostly `0,`, so that guesses from the text so far are right for a while.
    let request = |drafting| {
        json!({
            "prompt": "0,".repeat(20), "regex": "([01][,;]){75}", "maxTokens": 160,
            "logitBias": { "18": 34, "19": 30, "14": 30 }, "temperature": 1, "seed": 1,
            "loopLimit": 0, "drafting": drafting
        })
    };
    for model in &models() {
        let expected = fresh(model, &request(false));
        // Emulated GPUs are slow, and the test above tries their cells with every kind of state.
        let engines = match model.ends_with("qwen35") {
            true => engines(model),
            false => vec![load(model, on_cpu)],
        };
        for mut engine in engines {
            assert_eq!(reply(&mut engine, &request(true)).unwrap(), expected);
            assert!((20..150).contains(&engine.passes()), "{}", engine.passes());
        }
    }
}

#[test]
fn sequences_keep_their_states_apart_in_one_pass_and_survive_dropped_ones() {
    let requests = [300, 40, 7].map(|tokens| prompt(&digits(tokens, tokens as u64)));
    for model in &models() {
        let mut engine = load_for(2, model, on_cpu);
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
        assert_eq!(results, requests.each_ref().map(|r| Some(fresh(model, r))));
    }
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
    let expected = fresh(&fixture("families/qwen35"), &short);
    assert_eq!(reply(&mut engine, &short).unwrap(), expected);
    let error = reply(&mut engine, &long).unwrap_err();
    assert_eq!(error.code(), Code::NonFiniteLogits);
    for phrase in ["layer 1, op linear_add", "batch of 128", "disagrees"] {
        assert!(error.to_string().contains(phrase), "{error}");
    }
    assert_eq!(reply(&mut engine, &short).unwrap(), expected);
}

#[test]
fn the_reference_agrees_with_every_traced_op_of_the_families_with_rare_ones() {
    for name in [
        "qwen35_moe",
        "gemma4",
        "mistral4",
        "lfm2_moe",
        "granite4_hybrid_moe",
        "gpt_oss",
    ] {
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
