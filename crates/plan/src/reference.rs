//! The scalar interpreter: the plainest statement of what each op computes.
//!
//! Sums are taken in `f64` and the cache is `f32`, so its own error is far below the tolerance that
//! other back ends are held to.

use std::sync::Arc;

use tokenrail_error::Result;

use crate::{
    Activation, Backend, BufferId, CacheId, Input, LocalFuture, Op, Plan, Rope, Row, Step, WeightId,
};

type Rows = Vec<Vec<f32>>;

/// The back end that all others are compared with. It is slow.
#[derive(Debug)]
pub struct Reference {
    plan: Arc<Plan>,
    weights: Vec<Vec<u8>>,
    buffers: Vec<Rows>,
    caches: Vec<Vec<Slot>>,
    output: Vec<f32>,
}

#[derive(Clone, Debug, Default)]
struct Slot {
    key: Vec<f32>,
    value: Vec<f32>,
}

impl Reference {
    /// An interpreter whose weights are all zero until they are written.
    pub fn new(plan: Arc<Plan>) -> Self {
        let zeros = |weight: &crate::Weight| vec![0; weight.rows * weight.row_bytes()];
        Self {
            weights: plan.weights.iter().map(zeros).collect(),
            buffers: vec![Rows::new(); plan.buffers.len()],
            caches: vec![Vec::new(); plan.caches.len()],
            output: Vec::new(),
            plan,
        }
    }

    fn run(&mut self, op: &Op, step: Step<'_>) {
        match *op {
            Op::Embed { table, output } => {
                let tokens = step.rows.iter().map(|row| row.token as usize);
                self.buffers[output.0] = tokens.map(|t| self.weight_row(table, t)).collect();
            }
            Op::Linear {
                input,
                ref projections,
            } => {
                for projection in projections {
                    self.buffers[projection.output.0] = self.product(projection.weight, input);
                }
            }
            Op::LinearAdd {
                input,
                weight,
                output,
            } => {
                let product = self.product(weight, input.into());
                combine(&mut self.buffers[output.0], &product, |sum, x| sum + x);
            }
            Op::GatedLinear {
                input,
                gate,
                up,
                activation,
                output,
            } => {
                let (mut gate, up) = (self.product(gate, input), self.product(up, input));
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
                let pick = |&i: &u32| self.rows(input)[i as usize].clone();
                self.buffers[output.0] = step.outputs.iter().map(pick).collect();
            }
        }
    }

    fn rows(&self, buffer: BufferId) -> &Rows {
        &self.buffers[buffer.0]
    }

    fn weight_row(&self, id: WeightId, row: usize) -> Vec<f32> {
        let weight = &self.plan[id];
        let mut values = vec![0.0; weight.columns];
        let bytes = &self.weights[id.0][row * weight.row_bytes()..];
        weight.format.decode(bytes, &mut values);
        values
    }

    fn product(&self, weight: WeightId, input: Input) -> Rows {
        let mut inputs = self.rows(input.buffer).clone();
        if let Some(norm) = input.norm {
            let gains = self.weight_row(norm.weight, 0);
            for x in &mut inputs {
                let rms = (dot(x, x) / x.len() as f64 + f64::from(norm.epsilon)).sqrt() as f32;
                for (x, gain) in x.iter_mut().zip(&gains) {
                    *x = *x / rms * gain;
                }
            }
        }
        let mut outputs = vec![Vec::new(); inputs.len()];
        for row in 0..self.plan[weight].rows {
            let row = self.weight_row(weight, row);
            for (output, x) in outputs.iter_mut().zip(&inputs) {
                output.push(dot(&row, x) as f32);
            }
        }
        outputs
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

impl Backend for Reference {
    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.plan.check_rows(weight, first_row, bytes)?;
        let start = first_row * self.plan[weight].row_bytes();
        self.weights[weight.0][start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let plan = Arc::clone(&self.plan);
        plan.check_step(step)?;
        plan.body.iter().for_each(|op| self.run(op, step));
        self.output.clear();
        if !step.outputs.is_empty() {
            plan.head.iter().for_each(|op| self.run(op, step));
            self.output = self.rows(plan.output).concat();
        }
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(std::future::ready(Ok(self.output.as_slice())))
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
