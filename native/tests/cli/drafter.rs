//! A draft model changes how long a reply takes, and never the reply.
//!
//! Time is make-believe here: each back end moves a clock on by what its steps are said to cost.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine, LoadOptions, Model, Plan, Result, Source};
use tokenrail_plan::{
    Backend, BufferId, Chooser, Keeper, LocalFuture, Probe, Row, RowSource, Step, Traits, WeightId,
};
use tokenrail_test_support::Folder;

use crate::ahead::replies;
use crate::engines::{digits, lengthened, load, reply, uncached};
use crate::logits::{on_cpu, on_gpu};
use crate::support::{TINY, fixture, gpu, run};

pub type Create<'a> = &'a dyn Fn(Arc<Plan>) -> Box<dyn Backend>;

/// Of a step, and of each of its rows.
type Cost = [f64; 2];
pub const LARGE: Cost = [1.0, 0.05];
const SMALL: Cost = [0.02, 0.001];

/// A step. Of one that goes through a chooser nothing is known.
#[derive(Default)]
pub struct Seen {
    pub rows: Vec<Row>,
    pub is_draft: bool,
    /// Only a draft's are kept.
    pub logits: Vec<f32>,
}

pub type Log = Rc<RefCell<Vec<Seen>>>;

pub struct Costly {
    inner: Box<dyn Backend>,
    cost: Cost,
    clock: Rc<Cell<f64>>,
    pub log: Log,
    is_broken: Rc<Cell<bool>>,
}

impl Costly {
    pub fn new(inner: Box<dyn Backend>, cost: Cost) -> Self {
        Self {
            inner,
            cost,
            clock: Rc::default(),
            log: Log::default(),
            is_broken: Rc::default(),
        }
    }
}

impl Backend for Costly {
    fn traits(&self) -> Traits {
        self.inner.traits()
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.inner.write_weight(weight, first_row, bytes)
    }

    fn read_on_demand(&mut self, table: WeightId, source: RowSource) -> bool {
        self.inner.read_on_demand(table, source)
    }

    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()> {
        self.inner.write_rows(buffer, values)
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let cost = self.cost[0] + self.cost[1] * step.rows.len() as f64;
        self.clock.update(|now| now + cost);
        self.log.borrow_mut().push(Seen {
            rows: step.rows.to_vec(),
            is_draft: step.is_draft,
            logits: Vec::new(),
        });
        match self.is_broken.get() {
            true => Err(Code::BackendFailed.error("lost")),
            false => self.inner.submit(step),
        }
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            let logits = self.inner.finish().await?;
            if let Some(seen) = self.log.borrow_mut().last_mut().filter(|it| it.is_draft) {
                seen.logits = logits.to_vec();
            }
            Ok(logits)
        })
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        self.inner.keeper()
    }

    /// A GPU's steps go through it instead, and are all said to cost about the same.
    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        let chooser = self.inner.chooser()?;
        self.clock.update(|now| now + self.cost[0]);
        self.log.borrow_mut().push(Seen::default());
        Some(chooser)
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        self.inner.probe()
    }
}

struct Rig {
    engine: Engine,
    clock: Rc<Cell<f64>>,
    drafter_is_broken: Rc<Cell<bool>>,
}

impl Rig {
    fn new(model: &Path, create: Create<'_>) -> Self {
        let clock = Rc::<Cell<f64>>::default();
        let engine = load(model, |plan| {
            Box::new(Costly {
                clock: Rc::clone(&clock),
                ..Costly::new(create(plan), LARGE)
            })
        });
        Self {
            engine,
            clock,
            drafter_is_broken: Rc::default(),
        }
    }

    fn drafted(mut self, folder: &Path, cost: Cost, create: Create<'_>) -> Self {
        let mut files = Folder(folder.to_owned());
        let options = LoadOptions::default().of_drafter(&Source::Folder);
        let small = block_on(Model::open(&mut files, &Source::Folder, &options)).unwrap();
        let mut backend = Box::new(Costly {
            clock: Rc::clone(&self.clock),
            is_broken: Rc::clone(&self.drafter_is_broken),
            ..Costly::new(create(Arc::clone(small.plan())), cost)
        });
        block_on(small.write_weights(&mut files, backend.as_mut(), |_, _| {})).unwrap();
        let clock = Rc::clone(&self.clock);
        let clock = Box::new(move || clock.get());
        self.engine.set_drafter(small, backend, clock).unwrap();
        self
    }

    /// How many times as fast it gives the reply that the other gives.
    fn lead_over(&mut self, other: &mut Self, request: &Value) -> f64 {
        let [own, others] = [self, other].map(|rig| {
            let start = rig.clock.get();
            let result = uncached(reply(&mut rig.engine, request).unwrap());
            (result, rig.clock.get() - start)
        });
        assert_eq!(own.0, others.0);
        others.1 / own.1
    }
}

/// Sampled, since greedy text soon repeats, and then needs no model to guess it.
fn free_text(seed: u64, prompt: usize, reply: usize) -> Value {
    json!({
        "prompt": digits(prompt, seed), "maxTokens": reply, "seed": seed, "temperature": 1,
        "loopLimit": 0, "logitBias": { "0": -100, "1": -100, "2": -100 },
    })
}

/// A model's own weights in Q8_0 guess most of its tokens, and another's few.
fn assert_same_replies(pairs: &[(&str, &str)], create: Create<'_>) {
    for (model, small) in pairs {
        let [folder, other] = [model, small].map(|name| fixture(&format!("families/{name}")));
        let mut plain = Rig::new(&folder, create).engine;
        let mut drafted = Rig::new(&folder, create)
            .drafted(&other, SMALL, create)
            .engine;
        assert_eq!(replies(&mut drafted), replies(&mut plain), "{model}");
        let passes = [&drafted, &plain].map(Engine::passes);
        assert!(
            model != small || 4 * passes[0] < 3 * passes[1],
            "{model}: {passes:?}"
        );
    }
}

#[test]
fn replies_are_the_same_with_right_guesses_and_wrong_and_with_recurrent_state() {
    let pairs = [
        ("llama3", "llama3"),
        ("qwen35", "qwen35"),
        ("gemma3", "gemma3"),
        ("llama3", "lfm2"),
        ("lfm2", "llama3"),
    ];
    assert_same_replies(&pairs, &on_cpu);
}

#[test]
fn so_they_are_on_a_gpu() {
    let Some(gpu) = gpu() else { return };
    assert_same_replies(&[("llama3", "llama3")], &on_gpu(&gpu));
}

#[test]
fn it_drafts_where_that_pays_and_costs_little_elsewhere() {
    let [model, stranger] = ["families/llama3", "families/lfm2"].map(lengthened);
    let leads = |small: &Path, cost, prompt, reply| {
        let mut plain = Rig::new(model.path(), &on_cpu);
        let mut drafted = Rig::new(model.path(), &on_cpu).drafted(small, cost, &on_cpu);
        [1, 2, 3].map(|seed| drafted.lead_over(&mut plain, &free_text(seed, prompt, reply)))
    };
    let good = leads(model.path(), SMALL, 20, 150);
    assert!(good.iter().all(|&lead| lead > 1.5), "{good:?}");
    // The first request has to find out.
    for (case, [first, later @ ..]) in [
        ("wrong", leads(stranger.path(), [0.2, 0.01], 20, 150)),
        ("as slow", leads(model.path(), LARGE, 20, 150)),
        ("a long prompt", leads(model.path(), [0.2, 0.01], 1500, 8)),
    ] {
        let is_cheap = first > 0.9 && later.iter().all(|&lead| lead > 0.95);
        assert!(is_cheap, "{case}: {first}, {later:?}");
    }
}

#[test]
fn a_draft_model_that_fails_costs_no_reply_and_is_taken_up_again() {
    let model = lengthened("families/llama3");
    let mut plain = Rig::new(model.path(), &on_cpu);
    let mut drafted = Rig::new(model.path(), &on_cpu).drafted(model.path(), SMALL, &on_cpu);
    for (seed, is_broken) in [(1, false), (2, true), (3, false)] {
        drafted.drafter_is_broken.set(is_broken);
        let lead = drafted.lead_over(&mut plain, &free_text(seed, 20, 150));
        let expected = if is_broken { 0.95..1.0 } else { 1.5..8.0 };
        assert!(expected.contains(&lead), "{seed}: {lead}");
    }
}

#[test]
fn the_flag_takes_a_model_of_the_same_family_and_no_other() {
    let plain = || run(fixture(TINY)).words("--max-tokens 60 --json");
    let with = |small: &str| plain().arg("--draft-model").arg(fixture(small));
    assert_eq!(with(TINY).succeeds().json(), plain().succeeds().json());
    with("families/gemma3").fails("invalid_request", &["--draft-model", "another tokenizer"]);
    with("families/bert").fails("invalid_request", &["have to write text"]);
    with("nowhere").fails("model_not_found", &["nowhere"]);
}
