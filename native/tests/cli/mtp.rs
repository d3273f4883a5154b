//! The layers with which Qwen3.5 and Gemma 4 guess their own next tokens.
//!
//! Wrong guesses would still give right replies, so the guesses themselves are held to transformers'.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pollster::block_on;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{Assistant, Backend, Engine, LoadOptions, Model, Row, Step};
use tokenrail_plan::DraftStep;

use crate::ahead::replies;
use crate::drafter::{Costly, Create, LARGE, Log, Seen};
use crate::engines::{digits, reply, uncached};
use crate::families::backends;
use crate::logits::{files_of, on_both, on_cpu, on_gpu};
use crate::support::{Scratch, TINY, fixture, gpu, run};

#[derive(Deserialize)]
struct Record {
    tokens: Vec<u32>,
    stride: usize,
    rounds: Vec<Round>,
}

/// The guesses that follow so many of the tokens.
#[derive(Deserialize)]
struct Round {
    length: usize,
    guesses: Vec<u32>,
    logits: Vec<Vec<f32>>,
}

/// A model with an MTP layer, or a model and its assistant.
struct Drafting {
    model: PathBuf,
    assistant: Option<PathBuf>,
    _scratch: Scratch,
}

impl Drafting {
    /// The `ending` is that of a GGUF, or nothing for a folder.
    fn of(family: &str, ending: &str) -> Self {
        let [plain, own] = ["families", "mtp"].map(|it| fixture(&format!("{it}/{family}{ending}")));
        let scratch = Scratch::with_copy_of(&format!("families/{family}"));
        let (model, assistant) = match (family.starts_with("gemma"), ending) {
            (true, _) => (plain, Some(own)),
            (false, "") => {
                let [first, second] = ["text", "mtp"].map(|it| format!("{it}.safetensors"));
                fs::rename(scratch.join("model.safetensors"), scratch.join(&first)).unwrap();
                fs::copy(own.with_extension("safetensors"), scratch.join(&second)).unwrap();
                let shards = json!({ "model.norm.weight": first, "mtp.norm.weight": second });
                let index = json!({ "weight_map": shards }).to_string();
                scratch.write("model.safetensors.index.json", index);
                (scratch.path().to_owned(), None)
            }
            (false, _) => (own, None),
        };
        Self {
            model,
            assistant,
            _scratch: scratch,
        }
    }

    fn open(&self, drafts: bool, create: Create<'_>) -> (Model, Box<dyn Backend>) {
        let options = LoadOptions {
            mtp: drafts && self.assistant.is_none(),
            sequences: 1 + usize::from(drafts),
            ..LoadOptions::default()
        };
        let (mut files, source) = files_of(&self.model);
        let mut others = self.assistant.as_deref().filter(|_| drafts).map(files_of);
        let assistant = others.as_mut().map(|(files, source)| {
            let opened = block_on(Assistant::open(files, source, &options));
            opened.unwrap().unwrap()
        });
        let opened = Model::open_with(&mut files, &source, &options, &[], assistant.as_ref());
        let model = block_on(opened).unwrap();
        let mut backend = create(Arc::clone(model.plan()));
        block_on(model.write_weights(&mut files, backend.as_mut(), |_, _| {})).unwrap();
        if let Some((mut files, _)) = others {
            block_on(model.write_assistant(&mut files, backend.as_mut(), |_, _| {})).unwrap();
        }
        (model, backend)
    }

    /// Every pass is said to cost the same, and a guess so little that even a random layer's pay.
    fn engine(&self, drafts: bool, create: Create<'_>) -> (Engine, Log) {
        let (model, backend) = self.open(drafts, create);
        let backend = Costly::new(backend, LARGE);
        let (log, watched, last) = (
            backend.log.clone(),
            backend.log.clone(),
            Cell::new((0, 0.0)),
        );
        let clock = move || {
            let (log, (len, time)) = (watched.borrow(), last.get());
            let has_passed = log.iter().skip(len).any(|seen| !seen.is_draft);
            last.set((log.len(), time + if has_passed { 1.0 } else { 1e-4 }));
            last.get().1
        };
        let mut engine = Engine::new(model, Box::new(backend)).unwrap();
        if drafts {
            engine.use_mtp(Box::new(clock)).unwrap();
        }
        (engine, log)
    }
}

fn logits(backend: &mut dyn Backend, step: Step<'_>) -> Vec<f32> {
    backend.submit(step).unwrap();
    block_on(backend.finish()).unwrap().to_vec()
}

fn rows(tokens: &[u32]) -> Vec<Row> {
    let row = |(position, &token)| Row::new(token, position, 0);
    (0..).zip(tokens).map(row).collect()
}

#[track_caller]
fn assert_near<'a>(actual: impl Iterator<Item = &'a f32>, expected: &[f32], most: f32, case: &str) {
    let errors = Vec::from_iter(actual.zip(expected).map(|(a, b)| (a - b).abs()));
    assert_eq!(errors.len(), expected.len());
    let worst = errors.into_iter().max_by(f32::total_cmp).unwrap();
    assert!(worst <= most, "{case}: off by {worst}");
}

fn check_guesses(family: &str) {
    let record = fs::read(fixture(&format!("mtp/{family}.json"))).unwrap();
    let (record, gpu): (Record, _) = (serde_json::from_slice(&record).unwrap(), gpu());
    let mut backends = backends(gpu.as_ref());
    if let Some(gpu) = gpu.as_ref().filter(|_| !family.ends_with("moe")) {
        // The caches that an assistant reads stay with it, and so do the layers that fill them.
        let layers = if family == "gemma4" { 4 } else { 1 };
        backends.push(("a split", Box::new(on_both(gpu, layers)), backends[1].2));
    }
    for (ending, backends) in [("", &backends[..]), (".gguf", &backends[..1])] {
        let files = Drafting::of(family, ending);
        for (name, create, tolerance) in backends {
            let (model, mut backend) = files.open(true, create);
            for round in &record.rounds {
                // The last step has checked two guesses, of which the second was wrong.
                let mut all = rows(&record.tokens[..round.length]);
                let last = all[round.length - 1];
                all[round.length - 1].token += 1;
                let (earlier, checked) = all.split_at(round.length - 3);
                if !earlier.is_empty() {
                    logits(backend.as_mut(), Step::new(earlier, &[]));
                }
                logits(backend.as_mut(), Step::new(checked, &[0, 1, 2]));
                for (depth, expected) in round.logits.iter().enumerate() {
                    let draft = DraftStep::new(model.plan(), last, 1, &round.guesses[..depth]);
                    let actual = logits(backend.as_mut(), draft.step());
                    let case = format!("{family}{ending} on {name}, {} + {depth}", round.length);
                    let actual = actual.iter().step_by(record.stride);
                    assert_near(actual, expected, *tolerance, &case);
                }
            }
        }
    }
}

#[test]
fn qwen_guesses_as_transformers_does() {
    ["qwen35", "qwen35_moe"].into_iter().for_each(check_guesses);
}

#[test]
fn gemmas_assistant_guesses_as_transformers_does() {
    ["gemma4", "gemma4_moe"].into_iter().for_each(check_guesses);
}

/// The second prompt goes to another lane, and the third has the start of the first. With a bias
/// there are so few tokens to choose from that many guesses are right.
fn requests() -> [Value; 3] {
    let few = json!({ "40": 20, "41": 20, "42": 20 });
    let [start, other] = [1, 2].map(|seed| digits(30, seed));
    let cases = [
        (start.clone(), json!({}), 12),
        (other, few.clone(), 30),
        (start + "12345", few, 30),
    ];
    cases.map(|(prompt, bias, tokens)| {
        json!({
            "prompt": prompt, "logitBias": bias, "maxTokens": tokens, "temperature": 3, "seed": 1,
        })
    })
}

/// Each guess of an engine's has to be the one that a back end makes from just the text before it.
fn check_engine(family: &str, create: Create<'_>) {
    let files = Drafting::of(family, "");
    let (mut plain, plain_log) = files.engine(false, &on_cpu);
    let (mut drafted, log) = files.engine(true, create);
    let (model, mut fresh) = files.open(true, &on_cpu);
    let (mut tokens, mut deep, mut after_right, mut reused) = (Vec::new(), 0, 0, 0);
    let mut done = 0;
    for request in requests() {
        let result = reply(&mut drafted, &request).unwrap();
        reused += result["usage"]["cachedTokens"].as_u64().unwrap();
        let expected = reply(&mut plain, &request).unwrap();
        assert_eq!(uncached(result), uncached(expected), "{family}");
        for row in plain_log.take().into_iter().flat_map(|seen| seen.rows) {
            tokens.truncate(row.position as usize);
            tokens.push(row.token);
        }

        let (all, mut read) = (rows(&tokens), 0);
        let log = log.borrow();
        for round in log[std::mem::replace(&mut done, log.len())..].split(|seen| !seen.is_draft) {
            let Some(first) = round.first().map(|seen| seen.rows[0]) else {
                continue;
            };
            let newest = first.position as usize + first.placing.offsets[0] as usize;
            let unread = &all[std::mem::replace(&mut read, newest)..newest];
            logits(
                fresh.as_mut(),
                Step::new(unread, &[unread.len() as u32 - 1]),
            );
            let guesses = Vec::from_iter(round[1..].iter().map(|seen| seen.rows[0].token));
            for (depth, Seen { logits: actual, .. }) in round.iter().enumerate() {
                let draft = DraftStep::new(model.plan(), all[newest], 0, &guesses[..depth]);
                let expected = logits(fresh.as_mut(), draft.step());
                let case = format!("{family}, {newest} + {depth}");
                assert_near(actual.iter(), &expected, 0.01, &case);
            }
            deep += guesses.len();
            after_right += usize::from(round[0].rows.len() > 1);
        }
    }
    let counts = format!("{family}: {deep}, {after_right}, {reused}");
    assert!(deep > 10 && after_right > 5 && reused > 25, "{counts}");
}

#[test]
fn an_engine_guesses_from_the_right_text_after_any_draft_and_with_a_reused_prefix() {
    for family in ["qwen35", "gemma4"] {
        check_engine(family, &on_cpu);
    }
}

#[test]
fn so_it_does_on_a_gpu() {
    let Some(gpu) = gpu() else { return };
    check_engine("qwen35", &on_gpu(&gpu));
}

#[test]
fn replies_are_the_same_under_every_setting_and_constraint() {
    for family in ["qwen35", "gemma4"] {
        let files = Drafting::of(family, "");
        let [(mut plain, _), (mut drafted, log)] =
            [false, true].map(|it| files.engine(it, &on_cpu));
        assert_eq!(replies(&mut drafted), replies(&mut plain), "{family}");
        let guesses = log.take().iter().filter(|seen| seen.is_draft).count();
        assert!(guesses > 100, "{family}: {guesses}");
    }
}

#[test]
fn the_flags_take_the_layers_and_say_where_a_model_has_none() {
    let plain = |model: &Path| run(model).words("--raw --max-tokens 40 --json");
    let own = |model: &str| plain(&fixture(model)).arg("--mtp");
    let with = |model: &str, small: &str| {
        let command = plain(&fixture(model)).arg("--draft-model");
        command.arg(fixture(small))
    };
    let [qwen, gemma] = ["families/qwen35.gguf", "families/gemma4.gguf"];
    let expected = |model| plain(&fixture(model)).succeeds().json();
    assert_eq!(own("mtp/qwen35.gguf").succeeds().json(), expected(qwen));
    assert_eq!(with(gemma, "mtp/gemma4").succeeds().json(), expected(gemma));

    own(qwen).fails("invalid_request", &["qwen35.gguf", "no MTP layer"]);
    own(gemma).fails("invalid_request", &["assistant"]);
    own(TINY).fails("invalid_request", &["only Qwen3.5"]);
    for model in [qwen, "families/gemma4_moe"] {
        with(model, "mtp/gemma4.gguf").fails("invalid_request", &["assistant of another model"]);
    }
    plain(&fixture("mtp/gemma4")).fails("model_unsupported", &["only drafts"]);
}
