//! Ops that carry a state from each token to the next.
//!
//! A state has [`Plan::cells`](crate::Plan::cells) copies. The rows of a step run in order, and each
//! takes the cell [`Row::before`], or zeros at position 0, and leaves its result in [`Row::after`].
//! So whoever submits steps keeps a snapshot by going on in another cell, and goes back by naming it
//! again.

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::pointwise::{activate, sigmoid};
use super::{List, Operand::*, Operation, Rows, Run, dot, ids_mut};
use crate::builder::padded;
use crate::{Activation, BufferId, Op, PlanBuilder, Row, StateId, WeightId};

/// The most values that an [`Op::Convolve`] sums for each result.
pub const TAPS: usize = 4;

/// Replaces each value by a weighted sum of itself and the same value of the rows before it in its
/// sequence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Convolve {
    /// A vector of one to [`TAPS`] rows' weights end to end, the oldest row's first. Rows that are
    /// older still have weights of zero.
    pub taps: WeightId,
    /// A vector that is added to the sums.
    pub bias: Option<WeightId>,
    /// Whether they then pass through SiLU.
    pub silu: bool,
    /// The [`TAPS`] rows but the row itself, the oldest first.
    pub state: StateId,
    /// Read and overwritten.
    pub buffer: BufferId,
}

impl Operation for Convolve {
    const NAME: &str = "convolve";
    ids_mut!(buffer; state);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.buffer), Writes(self.buffer)]);
        list(&[
            Vector(Some(self.taps)),
            Vector(self.bias),
            State(self.state),
        ]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let (given, width) = (run.vector(self.taps), run.plan[self.buffer].width);
        let mut taps = vec![0.0; TAPS * width - given.len()];
        taps.extend(given);
        let bias = self.bias.map(|id| run.vector(id));
        for (index, row) in run.step.rows.iter().enumerate() {
            let mut window = state_before(run, self.state, row);
            let values = &mut run[self.buffer][index];
            window.extend(&*values);
            for (i, value) in values.iter_mut().enumerate() {
                let terms = window[i..].iter().zip(&taps[i..]).step_by(width);
                let sum: f64 = terms.map(|(&x, &tap)| f64::from(x) * f64::from(tap)).sum();
                *value = sum as f32 + bias.map_or(0.0, |bias| bias[i]);
                if self.silu {
                    *value = activate(Activation::Silu, *value);
                }
            }
            run.states[self.state.0][row.after as usize] = window.split_off(width);
        }
        Ok(())
    }
}

/// The shape of a [`DeltaRule`], or of a [`Scan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeltaHeads {
    /// Key heads, and query heads.
    pub keys: usize,
    /// Value heads, a multiple of those.
    pub values: usize,
    /// Values in a key: a multiple of 4 up to [`DeltaHeads::MAX_SIZE`].
    pub key_size: usize,
    /// Values in a value, likewise.
    pub value_size: usize,
    /// Whether the value heads go round the key heads, as in GGUF. If not, neighbours share one.
    pub alternate: bool,
}

impl DeltaHeads {
    /// The largest size of a head.
    pub const MAX_SIZE: usize = 256;
    /// Keeps a query or key of zeros finite.
    pub const EPSILON: f32 = 1e-6;

    /// Values in a row's queries, keys and values, which lie in that order.
    pub fn input_width(&self) -> usize {
        2 * self.keys * self.key_size + self.output_width()
    }

    /// Values in a row's results.
    pub fn output_width(&self) -> usize {
        self.values * self.value_size
    }

    /// Where a value head's query, key and value start in a row.
    pub fn starts(&self, head: usize) -> [usize; 3] {
        let key = match self.alternate {
            true => head % self.keys,
            false => head / (self.values / self.keys),
        };
        let (query, keys) = (key * self.key_size, self.keys * self.key_size);
        [query, keys + query, 2 * keys + head * self.value_size]
    }
}

/// Gated delta-net. Each value head has a matrix `S`, with a row for each place in a key:
///
/// ```text
/// q = query / sqrt(|query|² + ε) / sqrt(key_size)      k = key / sqrt(|key|² + ε)
/// S = S × exp(rate × softplus(decay + shift))
/// S = S + k ⊗ (value − Sᵀk) × sigmoid(strength)
/// output = Sᵀq
/// ```
///
/// A decay or strength that is not finite makes the results NaN.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeltaRule {
    /// Its shape.
    pub heads: DeltaHeads,
    /// Queries, keys and values.
    pub input: BufferId,
    /// A value for each value head.
    pub decays: BufferId,
    /// Likewise.
    pub strengths: BufferId,
    /// A vector with a negative value for each value head.
    pub rates: WeightId,
    /// A vector with a value for each value head.
    pub shifts: WeightId,
    /// Each head's `S`, row by row.
    pub state: StateId,
    /// Overwritten.
    pub output: BufferId,
}

impl Operation for DeltaRule {
    const NAME: &str = "delta_rule";
    ids_mut!(input, decays, strengths, output; state);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.input), Reads(self.decays), Reads(self.strengths)]);
        list(&[Vector(Some(self.rates)), Vector(Some(self.shifts))]);
        list(&[State(self.state), Writes(self.output)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let (rates, shifts) = (run.vector(self.rates), run.vector(self.shifts));
        let (heads, mut outputs) = (self.heads, Rows::new());
        for (index, row) in run.step.rows.iter().enumerate() {
            let (mut state, mut output) = (state_before(run, self.state, row), Vec::new());
            let [input, decays, strengths] =
                [self.input, self.decays, self.strengths].map(|id| &run[id][index]);
            let matrices = state.chunks_mut(heads.key_size * heads.value_size);
            for (head, matrix) in matrices.enumerate() {
                let [query, key, value] = heads.starts(head);
                let [query, key] = [query, key].map(|at| unit(&input[at..][..heads.key_size]));
                let (decay, strength) = (f64::from(decays[head]), f64::from(strengths[head]));
                let rise = softplus(decay + f64::from(shifts[head]));
                let kept = match (decay + strength).is_finite() {
                    true => libm::exp(f64::from(rates[head]) * rise),
                    false => f64::NAN,
                };
                for (column, &value) in input[value..][..heads.value_size].iter().enumerate() {
                    let old = matrix[column..].iter().step_by(heads.value_size).zip(&key);
                    let known: f64 = old.map(|(&s, k)| f64::from(s) * kept * k).sum();
                    let change = (f64::from(value) - known) * sigmoid(strength);
                    let places = matrix[column..].iter_mut().step_by(heads.value_size);
                    let mut result = 0.0;
                    for ((s, k), q) in places.zip(&key).zip(&query) {
                        *s = (f64::from(*s) * kept + k * change) as f32;
                        result += f64::from(*s) * q;
                    }
                    output.push((result / (heads.key_size as f64).sqrt()) as f32);
                }
            }
            run.states[self.state.0][row.after as usize] = state;
            outputs.push(output);
        }
        run[self.output] = outputs;
        Ok(())
    }
}

/// Mamba-2's selective scan. In its terms a key is `B`, a query is `C`, a value is `x`, and the key
/// heads are the groups. Each value head has a matrix `S`, with a row for each place in a key:
///
/// ```text
/// Δ = clamp(softplus(step + shift), limits)
/// S = S × exp(rate × Δ) + key ⊗ value × Δ
/// output = Sᵀquery + skip × value
/// ```
///
/// A step that is not finite makes the results NaN.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    /// Its shape. The heads don't alternate.
    pub heads: DeltaHeads,
    /// Values, keys and queries, in that order.
    pub input: BufferId,
    /// A value for each value head.
    pub steps: BufferId,
    /// A vector with a negative value for each value head.
    pub rates: WeightId,
    /// A vector with a value for each value head.
    pub shifts: WeightId,
    /// Likewise.
    pub skips: WeightId,
    /// The least and the most `Δ`. Both are finite.
    pub limits: [f32; 2],
    /// Each head's `S`, row by row.
    pub state: StateId,
    /// Overwritten.
    pub output: BufferId,
}

impl Scan {
    /// Where a value head's query, key and value start in a row.
    pub fn starts(&self, head: usize) -> [usize; 3] {
        let heads = self.heads;
        let key = heads.output_width() + head / (heads.values / heads.keys) * heads.key_size;
        [
            key + heads.keys * heads.key_size,
            key,
            head * heads.value_size,
        ]
    }
}

impl Operation for Scan {
    const NAME: &str = "scan";
    ids_mut!(input, steps, output; state);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.input), Reads(self.steps)]);
        list(&[self.rates, self.shifts, self.skips].map(|id| Vector(Some(id))));
        list(&[State(self.state), Writes(self.output)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let [rates, shifts, skips] = [self.rates, self.shifts, self.skips].map(|id| run.vector(id));
        let (size, [least, most]) = (self.heads.value_size, self.limits.map(f64::from));
        let mut outputs = Rows::new();
        for (index, row) in run.step.rows.iter().enumerate() {
            let (mut state, mut output) = (state_before(run, self.state, row), Vec::new());
            for (head, matrix) in state.chunks_mut(self.heads.key_size * size).enumerate() {
                let [query, key, value] = self.starts(head).map(|at| &run[self.input][index][at..]);
                let step = f64::from(run[self.steps][index][head]) + f64::from(shifts[head]);
                let delta = match step.is_finite() {
                    true => softplus(step).max(least).min(most),
                    false => f64::NAN,
                };
                let kept = libm::exp(f64::from(rates[head]) * delta);
                for (column, &value) in value[..size].iter().enumerate() {
                    let mut result = f64::from(skips[head]) * f64::from(value);
                    let places = matrix[column..].iter_mut().step_by(size);
                    for ((s, &k), &q) in places.zip(key).zip(query) {
                        *s =
                            (f64::from(*s) * kept + f64::from(k) * f64::from(value) * delta) as f32;
                        result += f64::from(*s) * f64::from(q);
                    }
                    output.push(result as f32);
                }
            }
            run.states[self.state.0][row.after as usize] = state;
            outputs.push(output);
        }
        run[self.output] = outputs;
        Ok(())
    }
}

/// A cell that was never written reads as NaN, which no comparison passes.
fn state_before(run: &Run<'_>, state: StateId, row: &Row) -> Vec<f32> {
    match &run.states[state.0][row.before as usize] {
        _ if row.position == 0 => vec![0.0; run.plan[state]],
        cell if cell.is_empty() => vec![f32::NAN; run.plan[state]],
        cell => cell.clone(),
    }
}

fn unit(values: &[f32]) -> Vec<f64> {
    let length = (dot(values, values) + f64::from(DeltaHeads::EPSILON)).sqrt();
    values.iter().map(|&x| f64::from(x) / length).collect()
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + libm::log1p(libm::exp(-x.abs()))
}

impl PlanBuilder {
    /// Gives every state this many cells, and not just one.
    pub fn set_cells(&mut self, cells: usize) {
        self.cells = cells.max(1);
    }

    /// Adds a new state and an [`Op::Convolve`], with SiLU and no bias.
    pub fn convolve(&mut self, buffer: BufferId, taps: WeightId) {
        self.convolve_with(buffer, taps, None, true);
    }

    /// Adds a new state and an [`Op::Convolve`].
    pub fn convolve_with(
        &mut self,
        buffer: BufferId,
        taps: WeightId,
        bias: Option<WeightId>,
        silu: bool,
    ) {
        let width = self.width(buffer);
        self.require(
            width == padded(width),
            "a convolution is not of whole quads",
        );
        let count = (self.plan[taps].columns / width.max(1)).clamp(1, TAPS);
        self.require_vectors([taps], count * width);
        self.require_vectors(bias, width);
        let state = self.state((TAPS - 1) * width);
        self.push(Op::Convolve(Convolve {
            taps,
            bias,
            silu,
            state,
            buffer,
        }));
    }

    /// Adds a new state and an [`Op::DeltaRule`].
    pub fn delta_rule(
        &mut self,
        heads: DeltaHeads,
        [input, decays, strengths]: [BufferId; 3],
        [rates, shifts]: [WeightId; 2],
    ) -> BufferId {
        for size in [heads.key_size, heads.value_size] {
            self.require_head_size(size, DeltaHeads::MAX_SIZE);
        }
        let widths = [input, decays, strengths].map(|buffer| self.width(buffer));
        let fits = widths == [heads.input_width(), heads.values, heads.values]
            && heads.values.is_multiple_of(heads.keys)
            && decays != strengths;
        self.require(fits, "a delta rule's inputs don't match its heads");
        self.require_vectors([rates, shifts], padded(heads.values));
        let state = self.state(heads.output_width().saturating_mul(heads.key_size));
        let output = self.buffer(heads.output_width());
        self.push(Op::DeltaRule(DeltaRule {
            heads,
            input,
            decays,
            strengths,
            rates,
            shifts,
            state,
            output,
        }));
        output
    }

    /// Adds a new state and an [`Op::Scan`]. Its upper limit may be infinite.
    pub fn scan(
        &mut self,
        heads: DeltaHeads,
        [input, steps]: [BufferId; 2],
        [rates, shifts, skips]: [WeightId; 3],
        [least, most]: [f32; 2],
    ) -> BufferId {
        for size in [heads.key_size, heads.value_size] {
            self.require_head_size(size, DeltaHeads::MAX_SIZE);
        }
        let fits = [self.width(input), self.width(steps)] == [heads.input_width(), heads.values]
            && heads.values.is_multiple_of(heads.keys)
            && heads.key_size.min(heads.value_size) > 0
            && !heads.alternate;
        self.require(fits, "a scan's inputs don't match its heads");
        let is_range = least.is_finite() && least <= most && most >= 0.0;
        self.require(is_range, "a scan's limits on its steps are no range");
        self.require_vectors([rates, shifts, skips], padded(heads.values));
        let state = self.state(heads.output_width().saturating_mul(heads.key_size));
        let output = self.buffer(heads.output_width());
        self.push(Op::Scan(Scan {
            heads,
            input,
            steps,
            rates,
            shifts,
            skips,
            limits: [least, most.min(f32::MAX)],
            state,
            output,
        }));
        output
    }

    fn state(&mut self, len: usize) -> StateId {
        self.require(self.head_start.is_none(), "the head can have no state");
        self.plan.cells = self.cells;
        self.plan.states.push(len);
        StateId(self.plan.states.len() - 1)
    }
}
