//! Engines on real back ends, for what takes more than one request or a sabotaged device.

use std::path::Path;
use std::sync::Arc;

use pollster::block_on;
use serde_json::Value;
use tokenrail_engine::{
    Backend, Capacity, Engine, Event, Generation, LoadOptions, Model, Plan, Request, Result, Source,
};
use tokenrail_test_support::Folder;

use crate::support::Scratch;

/// A copy of a tiny model that takes 4,096 tokens, and has a chat template.
pub fn lengthened(model: &str) -> Scratch {
    let scratch = Scratch::with_copy_of(model);
    scratch.edit_json("config.json", |config| {
        let has_own = config["text_config"].is_object();
        let text = if has_own {
            &mut config["text_config"]
        } else {
            config
        };
        text["max_position_embeddings"] = 4096.into();
    });
    scratch.edit_json("tokenizer_config.json", |config| {
        let turns =
            "{% for it in messages %}{{ it.role }}:{{ it.content }}{{ eos_token }}{% endfor %}";
        config["chat_template"] = format!("{turns}assistant:").into();
    });
    scratch
}

pub fn load(folder: &Path, create: impl FnOnce(Arc<Plan>) -> Box<dyn Backend>) -> Engine {
    load_for(1, folder, create)
}

pub fn load_for(
    sequences: usize,
    folder: &Path,
    create: impl FnOnce(Arc<Plan>) -> Box<dyn Backend>,
) -> Engine {
    load_within(usize::MAX, sequences, folder, create)
}

/// As on a machine with memory for so many slots. The back end starts with room for 256.
pub fn load_within(
    slots: usize,
    sequences: usize,
    folder: &Path,
    create: impl FnOnce(Arc<Plan>) -> Box<dyn Backend>,
) -> Engine {
    let mut files = Folder(folder.to_owned());
    let options = LoadOptions {
        default_context: 256,
        grows: true,
        sequences,
        ..LoadOptions::default()
    };
    let mut model = block_on(Model::open(&mut files, &Source::Folder, &options)).unwrap();
    let mut backend = create(Arc::clone(model.plan()));
    block_on(model.write_weights(&mut files, backend.as_mut(), |_, _| {})).unwrap();
    model.fit(Capacity { slots, sequences });
    Engine::new(model, backend).unwrap().with_files(files)
}

pub fn start(engine: &mut Engine, request: &Value) -> Result<Generation> {
    engine.start(Request::from_json(&request.to_string())?)
}

/// The result, if these events hold it.
pub fn result_in(events: Vec<Event>) -> Option<Value> {
    events.into_iter().find_map(|event| match event {
        Event::Result { result } => Some(serde_json::to_value(result).unwrap()),
        _ => None,
    })
}

pub fn reply(engine: &mut Engine, request: &Value) -> Result<Value> {
    let mut generation = start(engine, request)?;
    loop {
        if let Some(result) = result_in(block_on(engine.advance(&mut generation))?) {
            return Ok(result);
        }
    }
}

/// A result as an engine with an empty cache would give it.
pub fn uncached(mut result: Value) -> Value {
    result["usage"]["cachedTokens"] = 0.into();
    result
}

/// A text of so many of the tiny tokenizer's tokens, since each digit is one.
pub fn digits(tokens: usize, seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..tokens).map(|_| rng.digit(10)).collect()
}
