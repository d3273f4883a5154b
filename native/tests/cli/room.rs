//! The cache takes memory as it fills, and conversations share what there is.

use std::cell::{Cell, RefCell};
use std::future::{pending, ready};
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Backend, Code, Engine, LoadOptions, LocalFuture, Result, Step};
use tokenrail_plan::{BufferId, Chooser, Keeper, Piece, Probe, RowSource, Traits, WeightId};

use crate::engines::{digits, lengthened, load, load_within, reply, start, uncached};
use crate::logits::{on_cpu, open};
use crate::sharing::together;
use crate::support::{Scratch, TINY};

#[derive(Default)]
struct Ledger {
    /// The slots that had memory after each change.
    totals: RefCell<Vec<usize>>,
    refuses: Cell<bool>,
    stalls: Cell<bool>,
}

/// Keeps a ledger of a back end's memory.
struct Audited(Box<dyn Backend>, Rc<Ledger>);

impl Backend for Audited {
    fn traits(&self) -> Traits {
        self.0.traits()
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.0.write_weight(weight, first_row, bytes)
    }

    fn read_on_demand(&mut self, table: WeightId, source: RowSource) -> bool {
        self.0.read_on_demand(table, source)
    }

    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()> {
        self.0.write_rows(buffer, values)
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        self.0.submit(step)
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        self.0.finish()
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        Some(self)
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        None
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        None
    }
}

impl Keeper for Audited {
    fn most_slots(&mut self, spare_bytes: u64, sequences: usize) -> usize {
        self.0.keeper().unwrap().most_slots(spare_bytes, sequences)
    }

    fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>> {
        let keeper = self.0.keeper().unwrap();
        let (refuses, stalls) = (self.1.refuses.take(), self.1.stalls.take());
        if refuses || stalls {
            block_on(keeper.resize(&vec![0; rooms.len()])).unwrap();
            let refusal = ready(Err(Code::OutOfMemory.error("another program has it")));
            return if refuses {
                Box::pin(refusal)
            } else {
                Box::pin(pending())
            };
        }
        self.1.totals.borrow_mut().push(rooms.iter().sum());
        keeper.resize(rooms)
    }

    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool {
        self.0.keeper().unwrap().copy_slots(from, count, to)
    }

    fn read<'a>(&'a mut self, pieces: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>> {
        self.0.keeper().unwrap().read(pieces)
    }

    fn write(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()> {
        self.0.keeper().unwrap().write(pieces, bytes)
    }
}

fn audited(model: &Scratch, slots: usize) -> (Engine, Rc<Ledger>) {
    let ledger = Rc::new(Ledger::default());
    let create = |plan| Box::new(Audited(on_cpu(plan), Rc::clone(&ledger))) as _;
    (load_within(slots, 4, model.path(), create), ledger)
}

fn prompt(text: &str, tokens: usize) -> Value {
    json!({ "prompt": text, "maxTokens": tokens, "loopLimit": 0, "logitBias": { "2": -100 } })
}

fn fresh(model: &Scratch, request: &Value) -> Result<Value> {
    reply(&mut load(model.path(), on_cpu), request)
}

#[test]
fn memory_follows_the_length_of_a_conversation_in_few_steps() {
    let model = lengthened(TINY);
    let (mut engine, ledger) = audited(&model, usize::MAX);
    assert_eq!(engine.context(), 4096);
    let text = digits(4000, 1);
    for len in (100..=4000).step_by(100) {
        let result = reply(&mut engine, &prompt(&text[..len], 1)).unwrap();
        assert_eq!(result["usage"]["cachedTokens"], len - 100);
        let held = *ledger.totals.borrow().last().unwrap();
        assert!((len..len * 5 / 4 + 800).contains(&held), "{held} for {len}");
    }
    assert!(ledger.totals.borrow().len() < 9, "{:?}", ledger.totals);
}

#[test]
fn the_context_is_what_memory_allows_and_an_edit_of_a_full_one_keeps_its_start() {
    let model = lengthened(TINY);
    let (mut engine, _) = audited(&model, 1600);
    assert_eq!(engine.context(), 1536);
    let error = reply(&mut engine, &prompt(&digits(1536, 1), 1)).unwrap_err();
    assert_eq!(error.code(), Code::ContextExceeded);
    reply(&mut engine, &prompt(&digits(1500, 1), 2)).unwrap();
    let edited = prompt(&format!("{}x", digits(1000, 1)), 2);
    let result = reply(&mut engine, &edited).unwrap();
    assert_eq!(result["usage"]["cachedTokens"], 1000);
    assert_eq!(Ok(uncached(result)), fresh(&model, &edited));
}

#[test]
fn requests_that_outgrow_memory_together_all_end_as_they_would_alone() {
    for name in [TINY, "families/qwen35"] {
        let (model, mut rng) = (lengthened(name), fastrand::Rng::with_seed(3));
        let request = |seed| {
            let text = digits(rng.usize(..200), seed % 2) + &digits(rng.usize(1..600), seed);
            prompt(&text, [5, 420][seed as usize % 2])
        };
        let requests: Vec<_> = (0..7).map(request).collect();
        let expected: Vec<_> = requests.iter().map(|it| fresh(&model, it)).collect();
        for slots in [1280, 2048] {
            let (mut engine, ledger) = audited(&model, slots);
            assert_eq!(
                together(&mut engine, &requests),
                expected,
                "{name} in {slots}"
            );
            assert_eq!(ledger.totals.borrow().iter().max(), Some(&slots));
        }
    }
}

#[test]
fn growth_that_is_refused_or_abandoned_costs_only_the_cache() {
    let model = lengthened(TINY);
    let (mut engine, ledger) = audited(&model, usize::MAX);
    let [short, long] = [100, 900].map(|len| prompt(&digits(len, 1), 3));
    reply(&mut engine, &short).unwrap();
    ledger.refuses.set(true);
    let error = reply(&mut engine, &long).unwrap_err();
    assert_eq!(error.code(), Code::OutOfMemory);
    assert_eq!(reply(&mut engine, &short), fresh(&model, &short));

    ledger.stalls.set(true);
    let mut generation = start(&mut engine, &long).unwrap();
    let context = &mut Context::from_waker(Waker::noop());
    assert!(
        pin!(engine.advance(&mut generation))
            .poll(context)
            .is_pending()
    );
    assert_eq!(reply(&mut engine, &long), fresh(&model, &long));
}

#[test]
fn a_request_that_rests_is_not_turned_out_by_a_later_one() {
    let (mut engine, _) = audited(&lengthened(TINY), 1024);
    let [mut first, mut later] =
        [1, 2].map(|seed| start(&mut engine, &prompt(&digits(600, seed), 9)).unwrap());
    while first.usage().completion_tokens == 0 {
        block_on(engine.advance(&mut first)).unwrap();
    }
    first.set_resting(true);
    let passes = engine.passes();
    block_on(engine.advance_together(&mut [&mut first, &mut later]));
    assert_eq!((engine.passes(), engine.cached_tokens()), (passes, 600));
}

#[test]
fn there_are_only_as_many_conversations_as_have_memory_for_their_states() {
    let folder = lengthened("families/qwen35");
    let options = LoadOptions {
        default_context: 512,
        grows: true,
        sequences: 4,
        ..LoadOptions::default()
    };
    let (mut model, mut backend) = open(folder.path(), &options, on_cpu);
    let enough = 512 * model.plan().slot_bytes() + model.plan().state_bytes(2);
    let sequences = [0, enough - 1, enough, u64::MAX]
        .map(|bytes| model.capacity_of(backend.as_mut(), bytes).sequences);
    assert_eq!(sequences, [1, 1, 2, 4]);
    model.fit(model.capacity_of(backend.as_mut(), 0));
    let mut engine = Engine::new(model, backend).unwrap();
    for seed in [1, 2] {
        reply(&mut engine, &prompt(&digits(50, seed), 1)).unwrap();
        assert_eq!((engine.context(), engine.cached_tokens()), (512, 50));
    }
}
