//! Generations that share forward passes get what each would get alone.

use std::sync::Arc;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_conformance::meddled::{Meddled, Meddler};
use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Backend, Code, Engine, Plan, Result, Row};

use crate::engines::{digits, load, load_for, reply, result_in, start, uncached};
use crate::support::{TINY, fixture, gpu};

fn cpu(plan: Arc<Plan>) -> Box<dyn Backend> {
    Box::new(CpuBackend::new(plan, 1).unwrap())
}

fn request(seed: u64) -> Value {
    let mut rng = fastrand::Rng::with_seed(seed);
    let prompt = digits(rng.usize(1..300), seed % 3) + &digits(rng.usize(..9), seed);
    let mut request =
        json!({ "prompt": prompt, "seed": seed, "maxTokens": 90, "temperature": rng.f32() });
    let text = json!({ "type": "string", "maxLength": 9 });
    match seed % 4 {
        0 => request["maxTokens"] = rng.u32(1..30).into(),
        1 => {
            request["regex"] = "[a-z]{2} and then the other one said [0-9]{1,3} to the rest".into()
        }
        2 => {
            request["schema"] = json!({ "properties": { "the_first": text, "another": text }, "required": ["the_first", "another"], "type": "object" })
        }
        _ => (request["maxTokens"], request["topTokens"]) = (9.into(), 2.into()),
    }
    request
}

/// Starts one more request before each pass.
pub fn together(engine: &mut Engine, requests: &[Value]) -> Vec<Result<Value>> {
    let (mut running, mut results) = (Vec::new(), vec![None; requests.len()]);
    let mut unstarted = requests.iter().enumerate();
    while results.contains(&None) {
        running.extend(
            unstarted
                .next()
                .map(|(index, request)| (index, start(engine, request).unwrap())),
        );
        let mut generations: Vec<_> = running
            .iter_mut()
            .map(|(_, generation)| generation)
            .collect();
        let advanced = block_on(engine.advance_together(&mut generations));
        for ((index, _), events) in running.iter().zip(advanced) {
            results[*index] = events.map(result_in).transpose();
        }
        running.retain(|(index, _)| results[*index].is_none());
    }
    results
        .into_iter()
        .flatten()
        .map(|result| result.map(uncached))
        .collect()
}

/// Each from an engine whose cache has nothing of use, and how many passes that took.
fn alone(requests: &[Value]) -> (Vec<Result<Value>>, u64) {
    let (mut engine, mut passes) = (load(&fixture(TINY), cpu), 0);
    let cold = |request| {
        reply(&mut engine, &json!({ "prompt": "x", "maxTokens": 1 })).unwrap();
        let before = engine.passes();
        let result = reply(&mut engine, request);
        passes += engine.passes() - before;
        result
    };
    let results = requests.iter().map(cold).collect();
    (results, passes)
}

#[test]
fn on_the_cpu_in_fewer_passes() {
    let requests: Vec<_> = (0..60).map(request).collect();
    let (expected, passes) = alone(&requests);
    for sequences in [1, 4, 11] {
        let mut engine = load_for(sequences, &fixture(TINY), cpu);
        assert_eq!(together(&mut engine, &requests), expected);
        assert!(sequences == 1 || engine.passes() < passes / 2);
    }
}

#[test]
fn on_the_gpu() {
    let Some(gpu) = gpu() else { return };
    let requests: Vec<_> = (0..5).map(request).collect();
    let create = |plan| Box::new(block_on(gpu.backend(plan)).unwrap()) as _;
    let mut engine = load_for(3, &fixture(TINY), create);
    assert_eq!(together(&mut engine, &requests), alone(&requests).0);
}

/// Spoils the logits of every sequence but the one at the start of the cache.
#[derive(Default)]
struct Spoiling(Vec<bool>);

impl Meddler for Spoiling {
    fn before(&mut self, rows: &mut [Row], outputs: &[u32]) {
        let rows = outputs.iter().map(|&index| rows[index as usize]);
        self.0 = rows.map(|row| row.first_slot > 0).collect();
    }

    fn after(&mut self, logits: &mut [f32]) {
        let width = logits.len().checked_div(self.0.len()).unwrap_or(1);
        let rows = logits.chunks_mut(width).zip(&self.0);
        rows.filter(|pair| *pair.1)
            .for_each(|(row, _)| row.fill(f32::NAN));
    }
}

#[test]
fn one_that_fails_leaves_its_neighbour_alone() {
    let requests = ["a", "b"].map(|prompt| json!({ "prompt": prompt, "maxTokens": 20 }));
    let create = |plan| Meddled::boxed(cpu(plan), Spoiling::default());
    let results = together(&mut load_for(2, &fixture(TINY), create), &requests);
    assert_eq!(results[0], alone(&requests).0[0]);
    assert_eq!(
        results[1].as_ref().unwrap_err().code(),
        Code::NonFiniteLogits
    );
}
