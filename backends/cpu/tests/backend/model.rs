//! Small random models, and a short way to run them.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use tokenrail_cpu::CpuBackend;
use tokenrail_cpu_kernels::Kernels;
use tokenrail_plan::{
    Activation, Backend, BufferId, Cache, Input, Limits, Norm, Pairing, Plan, PlanBuilder, Rope,
    Row, Scoring, Step, Weight, WeightId,
};
use tokenrail_quant::Format;

pub const WIDTH: usize = 256;
pub const TOKENS: usize = 53;

pub struct Draft {
    pub plan: PlanBuilder,
    rng: Rng,
    /// Each weight's values, which a test may spoil.
    pub values: Vec<Vec<f32>>,
}

impl Draft {
    pub fn new(batch: usize, slots: usize) -> Self {
        let limits = Limits {
            batch,
            outputs: batch,
            slots,
        };
        Self {
            plan: PlanBuilder::new(limits),
            rng: Rng::with_seed(11),
            values: Vec::new(),
        }
    }

    pub fn matrix(&mut self, format: Format, rows: usize, columns: usize) -> WeightId {
        let values = (0..rows * columns).map(|_| self.rng.f32() - 0.5);
        self.values.push(values.collect());
        self.plan.weight(Weight {
            name: "test".into(),
            format,
            rows,
            columns,
        })
    }

    pub fn normed(&mut self, buffer: BufferId) -> Input {
        let weight = self.matrix(Format::F32, 1, WIDTH);
        let epsilon = 1e-5;
        let norm = Some(Norm { weight, epsilon });
        Input { buffer, norm }
    }

    /// Attention with heads of 16 values.
    pub fn attention(&mut self, inputs: [BufferId; 3], heads: usize) -> BufferId {
        let rope = self.plan.rope(Rope::new(
            Pairing::Halves,
            (0..8).map(|i| 0.5f32.powi(i)).collect(),
        ));
        let head_size = 16;
        let shape = Cache::new(heads, head_size);
        self.plan
            .attention(inputs, None, rope, shape, Scoring::causal(0.25))
    }

    pub fn finish(mut self, result: BufferId) -> Model {
        let output = self.plan.select(result);
        self.finish_with_head(output)
    }

    pub fn finish_with_head(self, output: BufferId) -> Model {
        Model {
            plan: Arc::new(self.plan.finish(output).unwrap()),
            values: self.values,
        }
    }
}

pub struct Model {
    pub plan: Arc<Plan>,
    values: Vec<Vec<f32>>,
}

impl Model {
    /// One layer that uses every format.
    pub fn layer(batch: usize, slots: usize) -> Self {
        let mut draft = Draft::new(batch, slots);
        let table = draft.matrix(Format::Q6_K, TOKENS, WIDTH);
        let x = draft.plan.embed(table);
        let input = draft.normed(x);
        let parts = [(Format::Q4_K, 96), (Format::F16, 32), (Format::BF16, 32)];
        let weights = parts.map(|(format, rows)| draft.matrix(format, rows, WIDTH));
        let heads = draft.plan.linear(input, weights);
        // Float weights keep any difference in attention's last bits, which rounding would hide.
        let mixed = draft.attention(heads, 2);
        let weight = draft.matrix(Format::F32, WIDTH, 96);
        draft.plan.linear_add(mixed, weight, x);
        let input = draft.normed(x);
        let weights = [Format::Q6_K, Format::Q4_0].map(|format| draft.matrix(format, 64, WIDTH));
        let hidden = draft.plan.gated_linear(input, weights, Activation::Silu);
        for format in [Format::Q8_0, Format::Q5_0] {
            let weight = draft.matrix(format, WIDTH, 64);
            draft.plan.linear_add(hidden, weight, x);
        }
        draft.finish(x)
    }

    pub fn load(&self, kernels: &'static dyn Kernels, threads: usize) -> CpuBackend {
        let mut backend = CpuBackend::with_kernels(self.plan.clone(), threads, kernels).unwrap();
        for (id, (weight, values)) in self.plan.weights.iter().zip(&self.values).enumerate() {
            let mut bytes = vec![0; weight.format.bytes_for(values.len())];
            weight.format.encode(values, &mut bytes);
            backend.write_weight(WeightId(id), 0, &bytes).unwrap();
        }
        backend
    }
}

/// Part of one fixed text, whose token at each of the first positions is that position.
pub fn rows(first_slot: u32, positions: Range<u32>) -> Vec<Row> {
    let row = |position| Row::new(position % TOKENS as u32, position, first_slot);
    positions.map(row).collect()
}

/// Each row's output.
pub fn run(backend: &mut CpuBackend, rows: &[Row]) -> Vec<Vec<f32>> {
    let outputs: &Vec<u32> = &(0..rows.len() as u32).collect();
    backend.submit(Step::new(rows, outputs)).unwrap();
    let values = pollster::block_on(backend.finish()).unwrap();
    let each = values.chunks(values.len() / rows.len());
    each.map(<[f32]>::to_vec).collect()
}
