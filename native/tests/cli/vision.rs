//! Models that see, against transformers, and what the engine does with their images.
//!
//! `tests/reference/make_vision.py` made the tiny models and their records.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use pollster::block_on;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_conformance::meddled::{Meddled, Meddler};
use tokenrail_engine::{
    Backend, Engine, Event, ImageFile, LoadOptions, Plan, Request, Result, Row, Source, Vision,
};
use tokenrail_test_support::Folder;

use crate::families::{Create, FAST, backends};
use crate::logits::{on_both, on_cpu, on_gpu, open};
use crate::support::{fixture, gpu, provided, take_turn};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    cases: Vec<Case>,
    /// Under the published models' settings, where an mmproj file has no place for the tiny one's.
    gguf_cases: Option<Vec<Case>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    pub messages: Value,
    tokens: Option<Vec<u32>>,
    prompt_tokens: Option<usize>,
    /// Each greedy token, with its log-probability.
    pub reply: Vec<(u32, f32)>,
    /// Every `stride`th, after the prompt.
    logits: Vec<f32>,
    stride: usize,
}

pub fn path(name: &str) -> PathBuf {
    fixture(&format!("vision/{name}"))
}

fn record(name: &str) -> Record {
    serde_json::from_slice(&fs::read(path(&format!("{name}.json"))).unwrap()).unwrap()
}

pub fn cases(name: &str) -> Vec<Case> {
    record(name).cases
}

/// Gives an engine the encoder of a folder, or that of an mmproj file.
pub fn give_sight(
    engine: &mut Engine,
    from: &Path,
    options: &LoadOptions,
    create: Create<'_>,
) -> Result<()> {
    let (mut files, source) = match from.is_dir() {
        true => (Folder(from.to_owned()), Source::Folder),
        false => {
            let name = from.file_name().unwrap().to_str().unwrap();
            (Folder(from.with_file_name("")), Source::Gguf(name.into()))
        }
    };
    let vision = block_on(Vision::open(&mut files, &source, engine.model(), options))?;
    let mut backend = create(Arc::clone(vision.plan()));
    block_on(vision.write_weights(&mut files, backend.as_mut(), |_, _| {}))?;
    engine.set_vision(vision, backend, files);
    Ok(())
}

/// A request whose images are parts such as `{"type": "image", "file": "receipt.png"}`.
pub fn request(mut json: Value) -> Request {
    let mut images = Vec::new();
    let messages = json["messages"].as_array_mut().unwrap().iter_mut();
    for part in messages
        .filter_map(|it| it["content"].as_array_mut())
        .flatten()
    {
        if let Some(file) = part["file"].as_str() {
            let bytes = fs::read(path("pictures").join(file)).unwrap();
            part["index"] = images.len().into();
            images.push(Arc::new(ImageFile::open(bytes).unwrap()) as _);
        }
    }
    Request {
        images,
        ..Request::from_json(&json.to_string()).unwrap()
    }
}

/// Each token of a greedy reply, with its log-probability.
pub fn greedy(engine: &mut Engine, messages: &Value, count: usize) -> Result<Vec<(u32, f32)>> {
    let json = json!({ "messages": messages, "maxTokens": count, "topTokens": 1, "loopLimit": 0 });
    let (mut generation, mut tokens) = (engine.start(request(json))?, Vec::new());
    loop {
        for event in block_on(engine.advance(&mut generation))? {
            match event {
                Event::Token(note) => tokens.push((note.token.id, note.token.logprob.unwrap())),
                Event::Result { .. } => return Ok(tokens),
                _ => {}
            }
        }
    }
}

/// The largest difference between the log-probabilities of two replies with the same tokens.
#[track_caller]
pub fn distance(actual: &[(u32, f32)], expected: &[(u32, f32)]) -> f32 {
    let ids = |reply: &[(u32, f32)]| Vec::from_iter(reply.iter().map(|it| it.0));
    assert_eq!(ids(actual), ids(expected), "{actual:?}\n{expected:?}");
    let pairs = actual.iter().zip(expected);
    pairs.map(|(a, b)| (a.1 - b.1).abs()).fold(0.0, f32::max)
}

/// Notes the token at each position, and the first logits.
#[derive(Clone, Default)]
struct Spy(Rc<RefCell<(Vec<u32>, Vec<f32>)>>);

impl Meddler for Spy {
    fn before(&mut self, rows: &mut [Row], _: &[u32]) {
        let tokens = &mut self.0.borrow_mut().0;
        tokens.truncate(rows[0].position as usize);
        tokens.extend(rows.iter().map(|row| row.token));
    }

    fn after(&mut self, values: &mut [f32]) {
        let logits = &mut self.0.borrow_mut().1;
        if logits.is_empty() {
            logits.extend_from_slice(values);
        }
    }
}

/// Runs the cases in turn on one engine, and gives the largest difference in a logit or a log-probability.
fn error<'a>(
    [model, encoder]: [&Path; 2],
    [for_text, for_images]: [Create<'_>; 2],
    cases: impl IntoIterator<Item = &'a Case>,
) -> f32 {
    let (spy, options) = (Spy::default(), LoadOptions::default());
    let watched = |plan: Arc<Plan>| Meddled::boxed(for_text(plan), spy.clone());
    let (model, backend): (_, Box<dyn Backend>) = open(model, &options, watched);
    let mut engine = Engine::new(model, backend).unwrap();
    give_sight(&mut engine, encoder, &options, for_images).unwrap();
    let (mut worst, stand_in) = (0.0, engine.model().text().tokenizer.token_id("<pad>"));
    for case in cases {
        spy.0.borrow_mut().1.clear();
        let rendered = engine.render(request(json!({ "messages": case.messages })));
        let expected = case.tokens.as_ref().map(Vec::len).or(case.prompt_tokens);
        assert_eq!(
            Some(rendered.unwrap().tokens),
            expected,
            "{}",
            case.messages
        );
        let reply = greedy(&mut engine, &case.messages, case.reply.len().max(1)).unwrap();
        let (tokens, logits) = &*spy.0.borrow();
        // Gemma's own token for an embedding is never looked up.
        let mut pairs = tokens.iter().zip(case.tokens.iter().flatten());
        assert!(
            pairs.all(|(a, b)| a == b || Some(*a) == stand_in),
            "{tokens:?}\n{:?}",
            case.tokens
        );
        assert_eq!(logits.len().div_ceil(case.stride), case.logits.len());
        let pairs = logits.iter().step_by(case.stride).zip(&case.logits);
        worst = pairs.map(|(a, b)| (a - b).abs()).fold(worst, f32::max);
        worst = worst.max(distance(&reply[..case.reply.len()], &case.reply));
    }
    worst
}

fn check(name: &str) {
    let (record, folder, gpu) = (record(name), path(name), gpu());
    for (place, create, _) in &backends(gpu.as_ref()) {
        // An emulated GPU takes seconds for each.
        let cases = match *place {
            "wgpu" | "CUDA" => &record.cases[1..2],
            _ => &record.cases,
        };
        let error = error([&folder; 2], [create; 2].map(|it| it as _), cases);
        assert!(error <= FAST, "{name} on {place}: off by {error}");
    }
    let files = [format!("{name}.gguf"), format!("mmproj-{name}.gguf")].map(|it| path(&it));
    let cases = record.gguf_cases.as_ref().unwrap_or(&record.cases);
    let error = error([&files[0], &files[1]], [&on_cpu; 2], cases);
    assert!(error <= FAST, "{name}'s GGUF: off by {error}");
}

macro_rules! families {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )*};
}

families! { smolvlm qwen35 gemma3 gemma4 gemma4_large gemma4_unified mistral4 }

#[test]
fn a_model_that_is_split_with_the_cpu_reads_images() {
    let Some(gpu) = gpu() else { return };
    for name in ["qwen35", "gemma3"] {
        let split = |plan: Arc<Plan>| on_both(&gpu, plan.layer_starts.len() - 1)(plan);
        let error = error([&path(name); 2], [&split, &on_cpu], &cases(name)[..1]);
        assert!(error <= FAST, "{name}: off by {error}");
    }
}

fn check_real(create: Create<'_>, is_wanted: fn(&&Case) -> bool) {
    let Some(model) = provided("VISION") else {
        return;
    };
    let (_turn, cases) = (take_turn(), cases("smolvlm-256m-instruct"));
    let wanted = cases.iter().filter(is_wanted);
    let (count, error) = (
        wanted.clone().count(),
        error([&model; 2], [create; 2], wanted),
    );
    println!("{count} cases: off by {error}");
    assert!(count >= 10 && error <= 0.02, "off by {error}");
}

#[test]
#[ignore = "takes minutes; `cargo xtask test --only images` runs it"]
fn real_smolvlm_on_the_cpu() {
    check_real(&on_cpu, |_| true);
}

#[test]
#[ignore = "takes minutes; `cargo xtask test --only images` runs it"]
fn real_smolvlm_on_wgpu() {
    let Some(gpu) = gpu() else { return };
    check_real(&on_gpu(&gpu), |case| {
        case.messages.to_string().contains(r#""low""#)
    });
}
