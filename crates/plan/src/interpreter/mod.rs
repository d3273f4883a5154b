//! The scalar interpreter: the plainest statement of what each op computes.
//!
//! Sums are taken in `f64` and the cache is `f32`, so its own error is far below the tolerance that
//! back ends are held to. It keeps no weights, and so can check an op of a model that would not fit
//! in its memory.

mod experts;
mod recurrent;

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::Result;

use crate::{
    Activation, Affine, CacheId, Function, Gating, Input, LocalFuture, Norm, Op, Plan, Rope, Row,
    Scoring, Slot, Step, Weight, WeightId,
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
    /// The cells of each of its states. One that was never written is empty.
    pub states: Vec<Rows>,
}

impl Interpreter {
    /// An interpreter whose buffers and caches are empty.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            buffers: vec![Rows::new(); plan.buffers.len()],
            caches: vec![Vec::new(); plan.caches.len()],
            states: vec![vec![Vec::new(); plan.cells]; plan.states.len()],
            plan,
        }
    }

    /// Runs an op of the plan. The buffers that it reads must hold the step's rows. For an op of
    /// the head, those are the [selected](Step::output_rows) ones.
    pub async fn run(
        &mut self,
        op: &Op,
        step: Step<'_>,
        weights: &mut dyn WeightRows,
    ) -> Result<()> {
        match *op {
            Op::Embed {
                table,
                scale,
                output,
            } => {
                self.buffers[output.0].clear();
                for row in step.rows {
                    let values = self.weight_row(table, row.token as usize, weights).await?;
                    self.buffers[output.0].push(values.iter().map(|x| x * scale).collect());
                }
                for ready in step.ready.iter().filter(|_| self.plan.body[0] == *op) {
                    self.buffers[output.0][ready.row as usize] = ready.values.to_vec();
                }
            }
            Op::AddPosition { table, output } => {
                let mut added = Rows::new();
                for row in step.rows {
                    let index = (row.position as usize).min(self.plan[table].rows - 1);
                    added.push(self.weight_row(table, index, weights).await?);
                }
                combine(&mut self.buffers[output.0], &added, |sum, x| sum + x);
            }
            Op::Normalise {
                input,
                norm,
                shift,
                adds,
                scale,
                output,
            } => {
                let mut rows = self.buffers[input.0].clone();
                if shift.is_some() {
                    rows.iter_mut().for_each(|row| centre(row));
                }
                self.normalise(&mut rows, norm, weights).await?;
                self.add_bias(&mut rows, shift, weights).await?;
                if adds {
                    combine(&mut rows, &self.buffers[output.0], |x, sum| sum + x);
                }
                if let Some(scale) = scale {
                    let scale = self.weight_row(scale, 0, weights).await?[0];
                    rows.iter_mut().flatten().for_each(|x| *x *= scale);
                }
                self.buffers[output.0] = rows;
            }
            Op::Gate {
                gates,
                gating,
                buffer,
            } => {
                let gates = self.buffers[gates.0].clone();
                for (row, gates) in self.buffers[buffer.0].iter_mut().zip(gates) {
                    let pairs = row.iter_mut().zip(gates.iter().cycle());
                    pairs.for_each(|(x, &gate)| *x *= open(gating, gate));
                }
            }
            Op::Splice {
                groups,
                ref slices,
                output,
            } => {
                let mut rows = vec![Vec::new(); self.buffers[slices[0].buffer.0].len()];
                for group in 0..groups {
                    for slice in slices {
                        for (row, from) in rows.iter_mut().zip(&self.buffers[slice.buffer.0]) {
                            row.extend(
                                &from[from.len() / groups * group + slice.start..][..slice.len],
                            );
                        }
                    }
                }
                self.buffers[output.0] = rows;
            }
            Op::Route {
                scores,
                routing,
                output,
            } => self.buffers[output.0] = self.route(scores, routing, weights).await?,
            Op::Experts(ref experts) => {
                self.buffers[experts.output.0] = self.experts(experts, weights).await?;
            }
            Op::Blend {
                input,
                routes,
                adds,
                output,
            } => {
                let mut rows = self.blend(input, routes);
                if adds {
                    combine(&mut rows, &self.buffers[output.0], |x, sum| sum + x);
                }
                self.buffers[output.0] = rows;
            }
            Op::Convolve {
                taps,
                state,
                buffer,
            } => {
                let taps = self.weight_row(taps, 0, weights).await?;
                self.convolve(&taps, state, buffer, step.rows);
            }
            Op::DeltaRule(rule) => {
                self.buffers[rule.output.0] = self.delta_rule(rule, step.rows, weights).await?;
            }
            Op::Rotate {
                head_size,
                rope,
                buffer,
            } => {
                for (heads, row) in self.buffers[buffer.0].iter_mut().zip(step.rows) {
                    rotate(&self.plan[rope], row, heads, head_size);
                }
            }
            Op::Map { function, buffer } => {
                for x in self.buffers[buffer.0].iter_mut().flatten() {
                    *x = apply(function, (*x).into()) as f32;
                }
            }
            Op::Linear {
                input,
                ref projections,
            } => {
                let inputs = self.inputs(input, weights).await?;
                for projection in projections {
                    let product = self.product(projection.affine, &inputs, weights).await?;
                    self.buffers[projection.output.0] = product;
                }
            }
            Op::LinearAdd {
                input,
                affine,
                output,
            } => {
                let product = self
                    .product(affine, &self.buffers[input.0], weights)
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
                let mut gate = self.product(gate.into(), &inputs, weights).await?;
                let up = self.product(up.into(), &inputs, weights).await?;
                combine(&mut gate, &up, |gate, up| activate(activation, gate) * up);
                self.buffers[output.0] = gate;
            }
            Op::RotateAndCache {
                query,
                key,
                value,
                norms,
                rope,
                cache,
            } => {
                for (buffer, &norm) in [query, key].into_iter().zip(norms.iter().flatten()) {
                    let mut rows = std::mem::take(&mut self.buffers[buffer.0]);
                    self.normalise(&mut rows, norm, weights).await?;
                    self.buffers[buffer.0] = rows;
                }
                let size = self.plan[cache].head_size;
                for (i, row) in step.rows.iter().enumerate() {
                    for buffer in [query, key] {
                        rotate(&self.plan[rope], row, &mut self.buffers[buffer.0][i], size);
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
                scoring,
                output,
            } => {
                let rows = self.buffers[query.0].iter().zip(step.rows);
                let attend = |(query, row): (&Vec<_>, _)| self.attend(query, row, cache, scoring);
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
            self.normalise(&mut inputs, norm, weights).await?;
        }
        Ok(inputs)
    }

    /// Normalises each stretch of a row that is as wide as the gains.
    async fn normalise(
        &self,
        rows: &mut Rows,
        norm: Norm,
        weights: &mut dyn WeightRows,
    ) -> Result<()> {
        let gains = self.weight_row(norm.weight, 0, weights).await?;
        for x in rows.iter_mut().flat_map(|row| row.chunks_mut(gains.len())) {
            let rms = (dot(x, x) / x.len() as f64 + f64::from(norm.epsilon)).sqrt() as f32;
            for (x, gain) in x.iter_mut().zip(&gains) {
                *x = *x / rms * gain;
            }
        }
        Ok(())
    }

    async fn add_bias(
        &self,
        rows: &mut Rows,
        bias: Option<WeightId>,
        weights: &mut dyn WeightRows,
    ) -> Result<()> {
        if let Some(bias) = bias {
            let biases = vec![self.weight_row(bias, 0, weights).await?; rows.len()];
            combine(rows, &biases, |x, bias| x + bias);
        }
        Ok(())
    }

    async fn product(
        &self,
        affine: Affine,
        inputs: &Rows,
        weights: &mut dyn WeightRows,
    ) -> Result<Rows> {
        let weight = &self.plan[affine.weight];
        let mut outputs = vec![Vec::new(); inputs.len()];
        let mut take = |bytes: &[u8]| multiply(weight, bytes, inputs, &mut outputs);
        weights
            .read(affine.weight, 0..weight.rows, &mut take)
            .await?;
        self.add_bias(&mut outputs, affine.bias, weights).await?;
        Ok(outputs)
    }

    fn attend(&self, query: &[f32], row: &Row, cache: CacheId, scoring: Scoring) -> Vec<f32> {
        let shape = self.plan[cache];
        let group = query.len() / shape.width();
        let seen = &self.caches[cache.0][row.first_slot as usize..][scoring.reach.of(row)];
        let mut output = Vec::with_capacity(query.len());
        for (head, query) in query.chunks(shape.head_size).enumerate() {
            let start = head / group * shape.head_size;
            // A slot that was never written reads as NaN, which no comparison passes.
            let read = |row: &[f32], i: usize| row.get(start + i).map_or(f64::NAN, |&x| x.into());
            let score = |slot: &Slot| {
                let terms = query.iter().enumerate();
                let terms = terms.map(|(i, &q)| f64::from(q) * read(&slot.key, i));
                let score = f64::from(scoring.scale) * terms.sum::<f64>();
                (scoring.cap).map_or(score, |limit| apply(Function::Cap(limit), score))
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

fn centre(row: &mut [f32]) {
    let mean = row.iter().copied().map(f64::from).sum::<f64>() / row.len() as f64;
    row.iter_mut()
        .for_each(|x| *x = (f64::from(*x) - mean) as f32);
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

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

fn open(gating: Gating, gate: f32) -> f32 {
    match gating {
        _ if !gate.is_finite() => f32::NAN,
        Gating::Sigmoid => sigmoid(gate.into()) as f32,
        Gating::Activation(activation) => activate(activation, gate),
    }
}

fn activate(activation: Activation, x: f32) -> f32 {
    let x = f64::from(x);
    let share = match activation {
        Activation::Silu => sigmoid(x),
        Activation::GeluTanh => {
            0.5 + 0.5 * libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044_715 * x * x * x))
        }
    };
    (x * share) as f32
}

fn apply(function: Function, x: f64) -> f64 {
    match function {
        _ if !x.is_finite() => f64::NAN,
        Function::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
        Function::Cap(limit) => f64::from(limit) * libm::tanh(x / f64::from(limit)),
    }
}

fn rotate(rope: &Rope, row: &Row, heads: &mut [f32], head_size: usize) {
    for (index, [cos, sin]) in rope.turns(row).enumerate() {
        let (a, b) = rope.pair(index);
        for head in heads.chunks_mut(head_size) {
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
        }
    }
}
