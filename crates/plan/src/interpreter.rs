//! The scalar interpreter: the plainest statement of what each op computes.
//!
//! Sums are taken in `f64` and the cache is `f32`, so its own error is far below the tolerance that
//! back ends are held to. It keeps no weights, and so can check an op of a model that would not fit
//! in its memory.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::Result;

use crate::{
    Activation, CacheId, Input, LocalFuture, Op, Plan, Rope, Row, Slot, Step, Weight, WeightId,
};

type Rows = Vec<Vec<f32>>;

/// Where the interpreter gets weights.
pub trait WeightRows {
    /// Gives `take` these rows in order, in the plan's format, in pieces of whole rows.
    fn read<'a>(
        &'a mut self,
        weight: WeightId,
        rows: Range<usize>,
        take: &'a mut dyn FnMut(&[u8]),
    ) -> LocalFuture<'a, Result<()>>;
}

/// Runs ops one at a time, on storage that its user may fill and read.
#[derive(Debug)]
pub struct Interpreter {
    plan: Arc<Plan>,
    /// The rows of each of the plan's buffers.
    pub buffers: Vec<Rows>,
    /// The slots of each of its caches, up to the last that was written.
    pub caches: Vec<Vec<Slot>>,
}

impl Interpreter {
    /// An interpreter whose buffers and caches are empty.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            buffers: vec![Rows::new(); plan.buffers.len()],
            caches: vec![Vec::new(); plan.caches.len()],
            plan,
        }
    }

    /// Runs an op of the plan. The buffers that it reads must hold the step's rows.
    pub async fn run(
        &mut self,
        op: &Op,
        step: Step<'_>,
        weights: &mut dyn WeightRows,
    ) -> Result<()> {
        match *op {
            Op::Embed { table, output } => {
                self.buffers[output.0].clear();
                for row in step.rows {
                    let values = self.weight_row(table, row.token as usize, weights).await?;
                    self.buffers[output.0].push(values);
                }
            }
            Op::Linear {
                input,
                ref projections,
            } => {
                let inputs = self.inputs(input, weights).await?;
                for projection in projections {
                    let product = self.product(projection.weight, &inputs, weights).await?;
                    self.buffers[projection.output.0] = product;
                }
            }
            Op::LinearAdd {
                input,
                weight,
                output,
            } => {
                let product = self
                    .product(weight, &self.buffers[input.0], weights)
                    .await?;
                combine(&mut self.buffers[output.0], &product, |sum, x| sum + x);
            }
            Op::GatedLinear {
                input,
                gate,
                up,
                activation,
                output,
            } => {
                let inputs = self.inputs(input, weights).await?;
                let mut gate = self.product(gate, &inputs, weights).await?;
                let up = self.product(up, &inputs, weights).await?;
                combine(&mut gate, &up, |gate, up| activate(activation, gate) * up);
                self.buffers[output.0] = gate;
            }
            Op::RotateAndCache {
                query,
                key,
                value,
                rope,
                cache,
            } => {
                for (i, row) in step.rows.iter().enumerate() {
                    for buffer in [query, key] {
                        rotate(&self.plan[rope], row, &mut self.buffers[buffer.0][i]);
                    }
                    let slots = &mut self.caches[cache.0];
                    slots.resize(slots.len().max(row.slot() + 1), Slot::default());
                    slots[row.slot()] = Slot {
                        key: self.buffers[key.0][i].clone(),
                        value: self.buffers[value.0][i].clone(),
                    };
                }
            }
            Op::Attention {
                query,
                cache,
                scale,
                output,
            } => {
                let rows = self.buffers[query.0].iter().zip(step.rows);
                let attend = |(query, row): (&Vec<_>, _)| self.attend(query, row, cache, scale);
                self.buffers[output.0] = rows.map(attend).collect();
            }
            Op::Select { input, output } => {
                let pick = |&i: &u32| self.buffers[input.0][i as usize].clone();
                self.buffers[output.0] = step.outputs.iter().map(pick).collect();
            }
        }
        Ok(())
    }

    async fn weight_row(
        &self,
        id: WeightId,
        row: usize,
        weights: &mut dyn WeightRows,
    ) -> Result<Vec<f32>> {
        let weight = &self.plan[id];
        let mut values = vec![0.0; weight.columns];
        let mut take = |bytes: &[u8]| weight.format.decode(bytes, &mut values);
        weights.read(id, row..row + 1, &mut take).await?;
        Ok(values)
    }

    async fn inputs(&self, input: Input, weights: &mut dyn WeightRows) -> Result<Rows> {
        let mut inputs = self.buffers[input.buffer.0].clone();
        if let Some(norm) = input.norm {
            let gains = self.weight_row(norm.weight, 0, weights).await?;
            for x in &mut inputs {
                normalise(x, &gains, norm.epsilon);
            }
        }
        Ok(inputs)
    }

    async fn product(
        &self,
        id: WeightId,
        inputs: &Rows,
        weights: &mut dyn WeightRows,
    ) -> Result<Rows> {
        let weight = &self.plan[id];
        let mut outputs = vec![Vec::new(); inputs.len()];
        let mut take = |bytes: &[u8]| multiply(weight, bytes, inputs, &mut outputs);
        weights.read(id, 0..weight.rows, &mut take).await?;
        Ok(outputs)
    }

    fn attend(&self, query: &[f32], row: &Row, cache: CacheId, scale: f32) -> Vec<f32> {
        let shape = self.plan[cache];
        let group = query.len() / shape.width();
        let seen = &self.caches[cache.0][row.first_slot as usize..=row.slot()];
        let mut output = Vec::with_capacity(query.len());
        for (head, query) in query.chunks(shape.head_size).enumerate() {
            let start = head / group * shape.head_size;
            // A slot that was never written reads as NaN, which no comparison passes.
            let read = |row: &[f32], i: usize| row.get(start + i).map_or(f64::NAN, |&x| x.into());
            let score = |slot: &Slot| {
                let terms = query.iter().enumerate();
                let terms = terms.map(|(i, &q)| f64::from(q) * read(&slot.key, i));
                f64::from(scale) * terms.sum::<f64>()
            };
            let scores: Vec<f64> = seen.iter().map(score).collect();
            let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let shares: Vec<f64> = scores.iter().map(|score| libm::exp(score - max)).collect();
            let total: f64 = shares.iter().sum();
            output.extend((0..shape.head_size).map(|i| {
                let terms = seen.iter().zip(&shares);
                let terms = terms.map(|(slot, share)| share * read(&slot.value, i));
                (terms.sum::<f64>() / total) as f32
            }));
        }
        output
    }
}

fn normalise(x: &mut [f32], gains: &[f32], epsilon: f32) {
    let rms = (dot(x, x) / x.len() as f64 + f64::from(epsilon)).sqrt() as f32;
    for (x, gain) in x.iter_mut().zip(gains) {
        *x = *x / rms * gain;
    }
}

/// Appends the products of some rows of a weight to each input's output.
fn multiply(weight: &Weight, bytes: &[u8], inputs: &Rows, outputs: &mut Rows) {
    let mut row = vec![0.0; weight.columns];
    for bytes in bytes.chunks(weight.row_bytes()) {
        weight.format.decode(bytes, &mut row);
        for (output, x) in outputs.iter_mut().zip(inputs) {
            output.push(dot(&row, x) as f32);
        }
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    let terms = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
    terms.sum()
}

fn combine(left: &mut Rows, right: &Rows, f: impl Fn(f32, f32) -> f32) {
    for (left, right) in left.iter_mut().flatten().zip(right.iter().flatten()) {
        *left = f(*left, *right);
    }
}

fn activate(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Silu => x / (1.0 + libm::expf(-x)),
    }
}

fn rotate(rope: &Rope, row: &Row, heads: &mut [f32]) {
    for (index, [cos, sin]) in rope.turns(row.position).enumerate() {
        let (a, b) = rope.pair(index);
        for head in heads.chunks_mut(2 * rope.frequencies.len()) {
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
        }
    }
}
