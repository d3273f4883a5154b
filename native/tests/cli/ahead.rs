//! Shortlists and steps that run ahead change what is read and when, and never a reply.

use std::cell::RefCell;
use std::rc::Rc;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Engine, Result};
use tokenrail_plan::{
    Backend, BufferId, Chooser, Keeper, LocalFuture, Pending, Probe, Question, Row, RowSource,
    Shortlist, Step, Ticket, Traits, WeightId,
};
use tokenrail_webgpu::Gpu;

use crate::engines::{digits, load, reply, start, uncached};
use crate::logits::on_gpu;
use crate::support::{Scratch, TINY, fixture, gpu};

#[derive(Debug, Default)]
struct Counts {
    started: usize,
    followed: usize,
    /// Steps that ran ahead, and whose lists were awaited.
    used: usize,
    whole_rows: usize,
}

/// A GPU with so many steps in flight. With none, it has no chooser.
struct Limited {
    inner: Box<dyn Backend>,
    depth: usize,
    rewind: Option<usize>,
    counts: Rc<RefCell<Counts>>,
    /// The last step, if it ran ahead and has yet to be asked about.
    following: Option<Ticket>,
}

impl Backend for Limited {
    fn traits(&self) -> Traits {
        Traits {
            rewind: self.rewind,
            ..self.inner.traits()
        }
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
        self.counts.borrow_mut().whole_rows += step.outputs.len();
        self.inner.submit(step)
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        self.inner.finish()
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        self.inner.keeper()
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        (self.depth > 0).then_some(self)
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        self.inner.probe()
    }
}

impl Chooser for Limited {
    fn depth(&self) -> usize {
        self.depth
    }

    fn start(&mut self, step: Step<'_>) -> Result<Ticket> {
        self.counts.borrow_mut().started += 1;
        self.inner.chooser().unwrap().start(step)
    }

    fn follow(&mut self, row: Row) -> Result<Ticket> {
        self.counts.borrow_mut().followed += 1;
        let ticket = self.inner.chooser().unwrap().follow(row)?;
        Ok(*self.following.insert(ticket))
    }

    fn shortlists(
        &mut self,
        step: Ticket,
        asked: &[Question<'_>],
    ) -> Result<Pending<Vec<Shortlist>>> {
        let lists = self.inner.chooser().unwrap().shortlists(step, asked)?;
        let (counts, is_ahead) = (Rc::clone(&self.counts), self.following.take().is_some());
        Ok(Box::pin(async move {
            counts.borrow_mut().used += usize::from(is_ahead);
            lists.await
        }))
    }

    fn logits(&mut self, step: Ticket, output: usize) -> Result<Pending<Vec<f32>>> {
        self.counts.borrow_mut().whole_rows += 1;
        self.inner.chooser().unwrap().logits(step, output)
    }
}

fn engine(
    gpu: &Gpu,
    model: &str,
    depth: usize,
    rewind: Option<usize>,
) -> (Engine, Rc<RefCell<Counts>>) {
    let counts = Rc::default();
    let create = |plan| {
        Box::new(Limited {
            inner: on_gpu(gpu)(plan),
            depth,
            rewind,
            counts: Rc::clone(&counts),
            following: None,
        }) as _
    };
    (load(&fixture(model), create), counts)
}

fn request(more: Value) -> Value {
    let mut request = json!({ "prompt": "The tide", "maxTokens": 40, "seed": 5 });
    let fields = more.as_object().unwrap().clone();
    request.as_object_mut().unwrap().extend(fields);
    request
}

fn requests() -> Vec<Value> {
    let schema = json!({
        "type": "object", "required": ["name", "tags"], "additionalProperties": false,
        "properties": {
            "name": { "type": "string", "minLength": 50 },
            "tags": { "type": "array", "items": { "enum": ["high water", "low water"] } },
        },
    });
    let all = [
        json!({}),
        json!({ "loopLimit": 0, "drafting": false }),
        // The loop guard ends it, and then a stop string does.
        json!({ "loopLimit": 8, "logitBias": { "2": -100 } }),
        json!({ "temperature": 2, "topK": 30, "stop": ["e"] }),
        json!({ "temperature": 1.5, "topK": 20, "topP": 0.9 }),
        json!({ "temperature": 1.5, "minP": 0.2 }),
        json!({ "temperature": 3 }),
        json!({ "repeatPenalty": 1.5, "presencePenalty": 2 }),
        // The budget's guard has to close the first.
        json!({ "schema": schema, "maxTokens": 70 }),
        json!({ "schema": schema, "maxTokens": 90, "temperature": 2, "topK": 40 }),
        json!({ "regex": "[^;]*", "temperature": 2, "topK": 5, "stopWhenDone": false }),
        json!({ "regex": "(ab|[0-9]{3}, )+" }),
        // Drafts from the prompt hold for a while.
        json!({ "prompt": "0,".repeat(20), "regex": "([01][,;])*", "stopWhenDone": false }),
    ];
    all.map(request).into()
}

/// The replies to all requests on one engine. Each is also aborted once, with steps in flight.
pub fn replies(engine: &mut Engine) -> Vec<Value> {
    let mut replies = Vec::new();
    for (index, request) in requests().iter().enumerate() {
        let mut aborted = start(engine, request).unwrap();
        (0..1 + index % 3).for_each(|_| drop(block_on(engine.advance(&mut aborted)).unwrap()));
        drop(aborted.abort());
        replies.push(uncached(reply(engine, request).unwrap()));
    }
    replies
}

#[test]
fn replies_are_those_of_whole_logits_with_one_step_in_flight_or_four() {
    let Some(gpu) = gpu() else { return };
    for model in [TINY, "families/qwen35"] {
        let expected = replies(&mut engine(&gpu, model, 0, None).0);
        for depth in [1, 4] {
            let (mut engine, counts) = engine(&gpu, model, depth, None);
            for (actual, expected) in replies(&mut engine).iter().zip(&expected) {
                assert_eq!(actual, expected, "{model}, {depth} in flight");
            }
            // Some guesses held and some didn't, and some lists were too short.
            let counts = counts.borrow();
            let ran_ahead = counts.used > 100 && counts.followed > counts.used + 30;
            assert_eq!(ran_ahead, depth > 1, "{model}: {counts:?}");
            assert!((1..60).contains(&counts.whole_rows), "{model}: {counts:?}");
        }
    }
}

#[test]
fn free_text_runs_wholly_ahead_whether_greedy_or_sampled() {
    let Some(gpu) = gpu() else { return };
    for sampling in [
        json!({}),
        json!({ "temperature": 2, "topK": 40, "topP": 0.9 }),
    ] {
        let mut request = request(sampling);
        (request["loopLimit"], request["drafting"]) = (0.into(), false.into());
        let (mut engine, counts) = engine(&gpu, TINY, 4, None);
        assert_eq!(
            reply(&mut engine, &request).unwrap()["finishReason"],
            "length"
        );
        let counts = counts.borrow();
        let all = [
            counts.started,
            counts.followed,
            counts.used,
            counts.whole_rows,
        ];
        assert_eq!(all, [1, 39, 39, 0], "{request}");
    }
}

#[test]
fn sampled_reasoning_and_its_greedy_answer_are_those_of_whole_logits() {
    let Some(gpu) = gpu() else { return };
    let model = Scratch::with_copy_of(TINY);
    model.write(
        "chat_template.jinja",
        "{# <think> #}{{ messages[0].content }}",
    );
    model.write(
        "generation_config.json",
        r#"{"temperature": 3, "top_p": 0.9}"#,
    );
    let folder = model.path().to_str().unwrap();
    let request = json!({
        "messages": [{ "role": "user", "content": "The tide" }],
        "maxTokens": 60, "reasoningBudget": 25, "loopLimit": 0, "drafting": false,
    });
    model.edit_json("tokenizer.json", |tokenizer| {
        tokenizer["model"]["merges"] = json!([])
    });
    // The token that the model starts with becomes the one that opens reasoning.
    let mut first = request.clone();
    first["maxTokens"] = 1.into();
    let first = reply(&mut engine(&gpu, folder, 0, None).0, &first).unwrap();
    let first = first["text"].as_str().unwrap().replace(' ', "Ġ");
    model.edit_json("tokenizer.json", |tokenizer| {
        let vocabulary = tokenizer["model"]["vocab"].as_object_mut().unwrap();
        let id = vocabulary.remove(&first).unwrap();
        vocabulary.insert("<think>".into(), id);
    });

    let expected = reply(&mut engine(&gpu, folder, 0, None).0, &request).unwrap();
    assert!(
        expected["reasoning"] != "" && expected["text"] != "",
        "{expected}"
    );
    let (mut engine, counts) = engine(&gpu, folder, 4, None);
    assert_eq!(reply(&mut engine, &request).unwrap(), expected);
    assert!(counts.borrow().used > 20, "{counts:?}");
}

#[test]
fn a_cache_that_forgets_is_reused_only_within_its_reach() {
    let Some(gpu) = gpu() else { return };
    let (mut engine, _) = engine(&gpu, TINY, 4, Some(30));
    let long = digits(100, 1);
    let mut cached = |len: usize| {
        let request = json!({ "prompt": format!("{}x", &long[..len]), "maxTokens": 1 });
        reply(&mut engine, &request).unwrap()["usage"]["cachedTokens"].clone()
    };
    // The third is near the second, but what the first wrote is still there.
    assert_eq!([100, 80, 60, 40].map(&mut cached), [0, 80, 0, 40]);
}
