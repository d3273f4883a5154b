//! The models that these tests share, and a short way to run them.

use std::ops::Range;

use tokenrail_cpu::CpuBackend;
use tokenrail_cpu_kernels::Kernels;
use tokenrail_plan::{Activation, BufferId, Cache, Plan, PlanBuilder, Row, Scoring};
use tokenrail_quant::Format;
use tokenrail_test_support::RandomModel;
use tokenrail_test_support::plans::{builder, ending_in, normed, rope, weight};
use tokenrail_test_support::steps::{counting_rows, outputs_of};

pub const WIDTH: usize = 256;
pub const TOKENS: usize = 53;

/// Attention with heads of 16 values.
pub fn attention(plan: &mut PlanBuilder, inputs: [BufferId; 3], heads: usize) -> BufferId {
    let (rope, shape) = (rope(plan, 16), Cache::new(heads, 16));
    plan.attention(inputs, None, rope, shape, Scoring::causal(0.25))
}

/// One layer that uses every format.
pub fn layer(batch: usize, slots: usize) -> Plan {
    let mut plan = builder(batch, slots);
    let table = weight(&mut plan, Format::Q6_K, TOKENS, WIDTH);
    let x = plan.embed(table);
    let input = normed(&mut plan, x, WIDTH);
    let parts = [(Format::Q4_K, 96), (Format::F16, 32), (Format::BF16, 32)];
    let weights = parts.map(|(format, rows)| weight(&mut plan, format, rows, WIDTH));
    let heads = plan.linear(input, weights);
    // Float weights keep any difference in attention's last bits, which rounding would hide.
    let mixed = attention(&mut plan, heads, 2);
    let matrix = weight(&mut plan, Format::F32, WIDTH, 96);
    plan.linear_add(mixed, matrix, x);
    let input = normed(&mut plan, x, WIDTH);
    let weights = [Format::Q6_K, Format::Q4_0].map(|format| weight(&mut plan, format, 64, WIDTH));
    let hidden = plan.gated_linear(input, weights, Activation::Silu);
    for format in [Format::Q8_0, Format::Q5_0] {
        let matrix = weight(&mut plan, format, WIDTH, 64);
        plan.linear_add(hidden, matrix, x);
    }
    ending_in(plan, x)
}

pub fn random(plan: Plan) -> RandomModel {
    RandomModel::with_noise(plan, 11, |_| (0.0, 1.0))
}

pub fn load(model: &RandomModel, kernels: &'static dyn Kernels, threads: usize) -> CpuBackend {
    model.load(CpuBackend::with_kernels(model.plan.clone(), threads, kernels).unwrap())
}

pub fn rows(first_slot: u32, positions: Range<u32>) -> Vec<Row> {
    counting_rows(TOKENS as u32, first_slot, positions)
}

/// Each row's output.
pub fn run(backend: &mut CpuBackend, rows: &[Row]) -> Vec<Vec<f32>> {
    let values = outputs_of(backend, rows);
    let each = values.chunks(values.len() / rows.len());
    each.map(<[f32]>::to_vec).collect()
}
