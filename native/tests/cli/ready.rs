//! Embeddings that stand in for tokens of a prompt.

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine};

use crate::engines::{digits, load, result_in, start, uncached};
use crate::logits::{on_both, on_cpu, on_gpu};
use crate::support::{TINY, fixture, gpu};

const WIDTH: usize = 96;

/// The reply to one prompt, whose last five tokens stand for the picture of this seed, if there is one.
fn reply(engine: &mut Engine, picture: Option<u64>) -> Value {
    let request = json!({ "prompt": digits(20, 1), "maxTokens": 4 });
    let mut generation = start(engine, &request).unwrap();
    if let Some(mut rng) = picture.map(fastrand::Rng::with_seed) {
        let values = Vec::from_iter((0..5 * WIDTH).map(|_| 4.0 * rng.f32() - 2.0));
        engine.set_embeddings(&mut generation, 15, &values).unwrap();
    }
    loop {
        if let Some(result) = result_in(block_on(engine.advance(&mut generation)).unwrap()) {
            return result;
        }
    }
}

#[test]
fn the_cache_tells_embeddings_apart_under_the_same_tokens() {
    let (model, pictures) = (fixture(TINY), [None, Some(1), Some(1), Some(2), None]);
    let expected = pictures.map(|picture| reply(&mut load(&model, on_cpu), picture));
    assert!(expected[0] != expected[1] && expected[1] != expected[3]);
    let mut engines = vec![load(&model, on_cpu)];
    if let Some(gpu) = gpu() {
        engines.extend([load(&model, on_gpu(&gpu)), load(&model, on_both(&gpu, 1))]);
    }
    for mut engine in engines {
        let actual = pictures.map(|picture| reply(&mut engine, picture));
        let cached = actual
            .each_ref()
            .map(|r| r["usage"]["cachedTokens"].clone());
        assert_eq!(cached, [0, 15, 19, 15, 15]);
        assert_eq!(actual.map(uncached), expected);
    }
}

#[test]
fn embeddings_that_do_not_fit_the_prompt_are_refused() {
    let mut engine = load(&fixture(TINY), on_cpu);
    let mut generation = start(&mut engine, &json!({ "prompt": "123" })).unwrap();
    for (start, len) in [(0, WIDTH + 1), (2, 2 * WIDTH), (usize::MAX, WIDTH)] {
        let refusal = engine.set_embeddings(&mut generation, start, &vec![0.0; len]);
        assert_eq!(refusal.unwrap_err().code(), Code::InvalidRequest);
    }
    block_on(engine.advance(&mut generation)).unwrap();
    assert!(
        engine
            .set_embeddings(&mut generation, 0, &[0.0; WIDTH])
            .is_err()
    );
}
