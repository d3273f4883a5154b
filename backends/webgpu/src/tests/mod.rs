//! Tests on whatever adapter the machine has. Without one they are skipped, except in CI.

mod attention;
mod conformance;
mod executor;
mod extremes;
mod lifecycle;
mod narrowed;
mod steps;
mod tuner;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use pollster::block_on;
use tokenrail_dispatch::{Features, Matmul, Matvec, Tuning, Variants};
use tokenrail_error::Result;
use tokenrail_plan::{Activation, Backend, Cache, Plan, Row, Scoring, Step};
use tokenrail_quant::Format;
use tokenrail_test_support::plans::{builder, ending_in, normed, rope, weight};
use tokenrail_test_support::steps::{assert_within, counting_rows, outputs_of};
use tokenrail_test_support::{RandomModel, skip};

use crate::{Gpu, GpuBackend};

fn open() -> Option<Gpu> {
    block_on(Gpu::open()).map_err(skip).ok()
}

/// One device for the tests that neither harm nor measure it, since compiling is most of their time.
pub(crate) fn shared() -> Option<Gpu> {
    static GPU: OnceLock<Result<Gpu>> = OnceLock::new();
    let opened = GPU.get_or_init(|| block_on(Gpu::open())).clone();
    opened.map_err(skip).ok()
}

/// Choices among which is every variant that naga can compile, and which round all inputs or none.
fn each_variant(gpu: &Gpu) -> Vec<Variants> {
    let subgroups = gpu.features().subgroups;
    if !subgroups {
        skip("the adapter has no subgroups");
    }
    let with_matmul = |matvec: Matvec| Variants {
        matvec,
        matmul: match (matvec.packed_dots, matvec.subgroups) {
            (false, _) => Matmul::Floats,
            (true, false) => Matmul::Halves,
            (true, true) => Matmul::PackedDots,
        },
    };
    let matvecs = Matvec::offered(Features {
        subgroups,
        packed_dots: true,
        ..Features::default()
    });
    matvecs.into_iter().map(with_matmul).collect()
}

/// Without `dots+subgroups`, each of whose parts is in another.
fn most_variants(gpu: &Gpu) -> Vec<Variants> {
    let mut all = each_variant(gpu);
    all.retain(|it| it.matvec.name() != "dots+subgroups");
    all
}

pub(crate) fn prepared(gpu: &Gpu) -> Variants {
    let mut all = each_variant(gpu).into_iter();
    all.find(|it| it.matvec.prepared).unwrap()
}

/// A transformer 64 wide, with a tied table of 100 tokens.
fn llama(layers: usize, slots: usize) -> RandomModel {
    let mut plan = builder(128, slots);
    let table = weight(&mut plan, Format::Q8_0, 100, 64);
    let rope = rope(&mut plan, 16);
    let x = plan.embed(table);
    for _ in 0..layers {
        plan.start_layer();
        let input = normed(&mut plan, x, 64);
        let weights = [64, 32, 32].map(|rows| weight(&mut plan, Format::Q4_0, rows, 64));
        let heads = plan.linear(input, weights);
        let cache = Cache::new(2, 16);
        let mixed = plan.attention(heads, None, rope, cache, Scoring::causal(0.25));
        let weights = [(); 4].map(|()| weight(&mut plan, Format::Q8_0, 64, 64));
        plan.linear_add(mixed, weights[0], x);
        let input = normed(&mut plan, x, 64);
        let hidden = plan.gated_linear(input, [weights[1], weights[2]], Activation::Silu);
        plan.linear_add(hidden, weights[3], x);
    }
    let last = plan.select(x);
    let input = normed(&mut plan, last, 64);
    let [logits] = plan.linear(input, [table]);
    RandomModel::new(plan.finish(logits).unwrap())
}

fn load(model: &RandomModel, gpu: &Gpu, tuning: Tuning) -> GpuBackend {
    let mut backend = model.load(block_on(gpu.tuned(Arc::clone(&model.plan), tuning)).unwrap());
    assert!(block_on(backend.finish()).unwrap().is_empty());
    backend
}

fn rows(positions: Range<u32>) -> Vec<Row> {
    counting_rows(100, 0, positions)
}

/// Submits those rows, and asks for all their outputs.
fn submit(backend: &mut dyn Backend, positions: Range<u32>) -> Result<()> {
    let outputs: Vec<u32> = (0..positions.len() as u32).collect();
    backend.submit(Step::new(&rows(positions), &outputs))
}

fn run(backend: &mut dyn Backend, positions: Range<u32>) -> Vec<f32> {
    outputs_of(backend, &rows(positions))
}

/// Values agree to a thousandth of the largest, and are finite in the same places.
#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], about: &str) {
    assert_within(actual, expected, 1e-3, about);
}

/// Runs each step on the GPU and on the reference, and compares them.
#[track_caller]
fn compare(backend: &mut GpuBackend, model: &RandomModel, steps: &[Range<u32>], about: &str) {
    let mut reference = model.reference();
    for positions in steps {
        let expected = run(&mut reference, positions.clone());
        let actual = run(backend, positions.clone());
        assert_close(&actual, &expected, &format!("{about}, {positions:?}"));
    }
}
