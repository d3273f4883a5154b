//! One layer with random weights.

use std::ops::Range;
use std::sync::Arc;

use pollster::block_on;
use tokenrail_cuda::{Cuda, CudaBackend};
use tokenrail_plan::*;
use tokenrail_quant::Format;
use tokenrail_test_support::RandomModel;
use tokenrail_test_support::plans::{ending_in, normed, weight};
use tokenrail_test_support::steps::{assert_within, counting_rows};

pub const WIDTH: usize = 64;
/// The indices of some weights.
pub const TABLE: usize = 0;
pub const KEY: usize = 3;
pub const VALUE: usize = 4;

pub fn model(
    batch: usize,
    slots: usize,
    ops: impl FnOnce(&mut PlanBuilder) -> BufferId,
) -> RandomModel {
    let outputs = batch.min(200);
    let mut plan = PlanBuilder::new(Limits {
        batch,
        outputs,
        slots,
    });
    let result = ops(&mut plan);
    let range = |weight: &Weight| (if weight.rows == 1 { 1.0 } else { 0.0 }, 0.4);
    RandomModel::with_noise(ending_in(plan, result), 1, range)
}

/// Attention, and a gated product.
pub fn layer(format: Format, cache: CacheFormat, batch: usize, slots: usize) -> RandomModel {
    model(batch, slots, |plan| {
        let table = weight(plan, Format::F32, 32, WIDTH);
        let rope = plan.rope(Rope::new(Pairing::Halves, vec![0.3; WIDTH / 2]));
        let mut shape = Cache::new(1, WIDTH);
        shape.format = cache;
        let x = plan.embed(table);
        let input = normed(plan, x, WIDTH);
        let [query, key, value, gate, up] = [(); 5].map(|()| weight(plan, format, WIDTH, WIDTH));
        let heads = plan.linear(input, [query, key, value]);
        let mixed = plan.attention(heads, None, rope, shape, Scoring::causal(0.2));
        plan.gated_linear(mixed, [gate, up], Activation::Silu)
    })
}

pub fn small_layer(format: Format) -> RandomModel {
    layer(format, CacheFormat::Q16, 32, 100)
}

pub fn load(model: &RandomModel, cuda: &Cuda) -> CudaBackend {
    model.load(CudaBackend::new(cuda, Arc::clone(&model.plan)).unwrap())
}

/// Submits these positions of a sequence whose tokens count up, and asks for the last one's output.
pub fn submit(backend: &mut dyn Backend, first_slot: u32, positions: Range<u32>) {
    let rows = &counting_rows(32, first_slot, positions);
    let outputs = &[rows.len() as u32 - 1];
    backend.submit(Step::new(rows, outputs)).unwrap();
}

pub fn run(backend: &mut dyn Backend, first_slot: u32, positions: Range<u32>) -> Vec<f32> {
    submit(backend, first_slot, positions);
    block_on(backend.finish()).unwrap().to_vec()
}

/// Values are finite, and agree to a share of the largest.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], share: f32, about: &str) {
    assert!(expected.iter().all(|x| x.is_finite()), "{about}");
    assert_within(actual, expected, share, about);
}
