//! One engine takes a long, seeded mix of requests and mishaps. Every reply and every row of logits
//! has to be what a fresh engine gives, and its memory has to stay flat.

mod model;
mod requests;
mod watched;

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use serde_json::Value;
use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Backend, Code, Engine, Generation, Plan, Result};
use tokenrail_test_support::heap::{self, Counting};

use crate::engines::{load, reply, result_in, start, uncached};
use crate::logits::on_gpu;
use crate::support::gpu;
use watched::{Fault, Watch, Watched};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const FAULTS: [Fault; 4] = [
    Fault::Submit,
    Fault::Finish,
    Fault::NotANumber,
    Fault::Stall,
];

/// A request, and what a fresh engine makes of it.
struct Case {
    request: Value,
    expected: Result<Value>,
}

struct Soak {
    engine: Engine,
    watch: Rc<RefCell<Watch>>,
    rng: Rng,
    /// Whether a row's logits are the same bits in any batch.
    exact: bool,
    reused: usize,
    aborted: usize,
}

impl Soak {
    /// One step. Natively, only a stalled one is ever pending.
    fn advance(&mut self, generation: &mut Generation) -> Poll<Result<Option<Value>>> {
        let step = pin!(self.engine.advance(generation));
        step.poll(&mut Context::from_waker(Waker::noop()))
            .map_ok(result_in)
    }

    /// Runs these requests to their ends, a step of each in turn.
    fn complete(&mut self, cases: &[&Case]) {
        let mut running = Vec::new();
        let unknown = self.watch.borrow().unknown;
        for &case in cases {
            match start(&mut self.engine, &case.request) {
                Ok(generation) => running.push((case, generation)),
                Err(error) => assert_eq!(Err(error), case.expected),
            }
        }
        while let Some((case, mut generation)) = running.pop() {
            let Poll::Ready(outcome) = self.advance(&mut generation) else {
                panic!("a step stalled unasked");
            };
            let Some(outcome) = outcome.transpose() else {
                running.insert(0, (case, generation));
                continue;
            };
            self.reused += usize::from(
                outcome
                    .as_ref()
                    .is_ok_and(|r| r["usage"]["cachedTokens"] != 0),
            );
            // Rounding may tip a near tie, and lead to tokens that the fresh engine never saw.
            if self.exact || self.watch.borrow().unknown == unknown {
                assert_eq!(outcome.map(uncached), case.expected, "{}", case.request);
            }
        }
    }

    /// Starts a request, and after so many steps aborts it or has the back end fail.
    fn interrupt(&mut self, case: &Case, steps: usize, fault: Option<Fault>) {
        let Ok(mut generation) = start(&mut self.engine, &case.request) else {
            return;
        };
        let injected = self.watch.borrow().injected;
        self.watch.borrow_mut().planned = fault.map(|fault| (fault, steps));
        let mut outcome = Poll::Ready(Ok(None));
        for _ in 0..fault.map_or(steps, |_| usize::MAX) {
            outcome = self.advance(&mut generation);
            if outcome != Poll::Ready(Ok(None)) {
                break;
            }
        }
        self.watch.borrow_mut().planned = None;
        let struck = fault.filter(|_| self.watch.borrow().injected > injected);
        match (
            struck,
            outcome.map_err(|error| (error.code(), error.to_string())),
        ) {
            (None, Poll::Ready(Ok(None))) => {
                generation.abort();
                self.aborted += 1;
            }
            (None, Poll::Ready(_)) | (Some(Fault::Stall), Poll::Pending) => {}
            (Some(Fault::NotANumber), Poll::Ready(Err((Code::NonFiniteLogits, message)))) => {
                assert!(message.contains("comes and goes"), "{message}");
            }
            (Some(Fault::Submit | Fault::Finish), Poll::Ready(Err((_, message)))) => {
                assert_eq!(message, "injected");
            }
            other => panic!("{other:?}"),
        }
    }

    /// Makes at least `count` requests.
    fn mix(&mut self, cases: &[Case], count: usize) {
        let mut made = 0;
        while made < count {
            let [case, other] = [(); 2].map(|()| &cases[self.rng.usize(..cases.len())]);
            let (steps, fault) = (self.rng.usize(..5), self.rng.choice(FAULTS));
            match self.rng.u8(..20) {
                0 => self.complete(&[case, other]),
                1..4 => self.interrupt(case, steps, None),
                4..7 => self.interrupt(case, steps, fault),
                7..10 => {
                    // The same request again has the most to gain from what was left behind.
                    let fault = fault.filter(|_| self.rng.bool());
                    self.interrupt(case, steps, fault);
                    self.complete(&[case]);
                    made += 1;
                }
                _ => self.complete(&[case]),
            }
            made += 1;
        }
    }
}

fn soak(
    count: usize,
    context: usize,
    tolerance: f32,
    create: impl Fn(Arc<Plan>) -> Box<dyn Backend>,
) {
    let (model, watch) = (model::narrow(context), Rc::default());
    let engine = || {
        load(model.path(), |plan| {
            Box::new(Watched::new(create(plan), &watch, context))
        })
    };
    let case = |request| Case {
        expected: reply(&mut engine(), &request),
        request,
    };
    let mut rng = Rng::with_seed(5);
    let cases = requests::ordinary(&mut rng, (count / 20).max(10));
    let cases: Vec<_> = cases.into_iter().map(case).collect();
    let [long, longer, too_long] = requests::long(context).map(case);
    let usage = |case: &Case, field: &str| case.expected.as_ref().unwrap()["usage"][field].clone();
    assert_eq!(usage(&long, "promptTokens"), context - 100);
    assert_eq!(usage(&longer, "completionTokens"), 4);
    let fails = |case: &Case, code| case.expected.as_ref().is_err_and(|e| e.code() == code);
    assert!(fails(&too_long, Code::ContextExceeded));
    assert!(cases.iter().any(|case| fails(case, Code::LimitReached)));

    watch.borrow_mut().tolerance = Some(tolerance);
    let mut soak = Soak {
        engine: engine(),
        watch: Rc::clone(&watch),
        rng,
        exact: tolerance == 0.0,
        reused: 0,
        aborted: 0,
    };
    let mut held = [0; 4];
    for (quarter, held) in held.iter_mut().enumerate() {
        soak.mix(&cases, count / 8);
        soak.interrupt(&long, context / 300, Some(FAULTS[[3, 0, 1, 3][quarter]]));
        soak.complete(&[&too_long]);
        if quarter % 3 == 0 {
            soak.complete(&[&long]);
            soak.complete(&[&longer]);
        }
        soak.mix(&cases, count / 8);
        // The same requests come before each measurement, as the engine keeps some of the last.
        cases[..3].iter().for_each(|case| soak.complete(&[case]));
        *held = heap::held();
    }

    let Watch {
        matched,
        unknown,
        injected,
        ..
    } = *watch.borrow();
    let (reused, aborted) = (soak.reused, soak.aborted);
    println!(
        "{matched} rows of logits, {reused} prefixes, {aborted} aborts, {injected} faults, {held:?}"
    );
    assert!(
        matched > 2 * count && unknown <= matched / 50,
        "{matched}, {unknown}"
    );
    assert!(reused > count / 4 && aborted > count / 20 && injected > count / 20);
    assert!(held[3] - held[0] < 8192, "the heap grew: {held:?}");
}

#[test]
fn two_thousand_mixed_requests_on_the_cpu_match_fresh_engines() {
    soak(2000, 25_100, 0.0, |plan| {
        Box::new(CpuBackend::new(plan, 2).unwrap())
    });
}

/// A software adapter is slow, so this one is shorter. Batches of different sizes round differently.
#[test]
fn mixed_requests_on_wgpu_match_fresh_engines() {
    let Some(gpu) = gpu() else { return };
    soak(80, 400, 1e-3, on_gpu(&gpu));
}
