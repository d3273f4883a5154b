//! The scalar interpreter: it runs the reference of each op.
//!
//! Sums are taken in `f64` and the cache is `f32`, so its own error is far below the tolerance that
//! back ends are held to. It keeps no weights, and so can check an op of a model that would not fit
//! in its memory.

use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use tokenrail_error::Result;

use crate::{Affine, BufferId, LocalFuture, Op, Plan, Slot, Step, Weight, WeightId};

pub(crate) type Rows = Vec<Vec<f32>>;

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
        let (vector_ids, mut vectors) = (op.vectors(), Rows::new());
        for &id in &vector_ids {
            vectors.push(weight_row(&self.plan, id, 0, weights).await?);
        }
        let mut run = Run {
            plan: &self.plan,
            step,
            buffers: &mut self.buffers,
            caches: &mut self.caches,
            states: &mut self.states,
            vectors: (&vector_ids, &vectors),
            weights,
        };
        op.run(&mut run).await
    }
}

/// What the reference of one op works on. Indexing it gives the rows of a buffer.
pub(crate) struct Run<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) step: Step<'a>,
    buffers: &'a mut [Rows],
    pub(crate) caches: &'a mut [Vec<Slot>],
    pub(crate) states: &'a mut [Rows],
    /// The op's vectors are read ahead, since every wait adds to the wasm module.
    vectors: (&'a [WeightId], &'a [Vec<f32>]),
    weights: &'a mut dyn WeightRows,
}

impl Index<BufferId> for Run<'_> {
    type Output = Rows;

    fn index(&self, id: BufferId) -> &Rows {
        &self.buffers[id.0]
    }
}

impl IndexMut<BufferId> for Run<'_> {
    fn index_mut(&mut self, id: BufferId) -> &mut Rows {
        &mut self.buffers[id.0]
    }
}

impl<'a> Run<'a> {
    /// One of the [`Op::vectors`].
    pub(crate) fn vector(&self, id: WeightId) -> &'a [f32] {
        let (ids, values) = self.vectors;
        &values[ids.iter().take_while(|&&other| other != id).count()]
    }

    pub(crate) fn weight_row(
        &mut self,
        id: WeightId,
        row: usize,
    ) -> impl Future<Output = Result<Vec<f32>>> {
        weight_row(self.plan, id, row, self.weights)
    }

    pub(crate) fn add_bias(&self, rows: &mut Rows, bias: Option<WeightId>) {
        if let Some(bias) = bias {
            for row in rows {
                (row.iter_mut().zip(self.vector(bias))).for_each(|(x, bias)| *x += bias);
            }
        }
    }

    pub(crate) async fn product(&mut self, affine: Affine, inputs: &Rows) -> Result<Rows> {
        let (id, weight) = (affine.weight, &self.plan[affine.weight]);
        let mut outputs = vec![Vec::new(); inputs.len()];
        let mut take = |bytes: &[u8]| multiply(weight, bytes, inputs, &mut outputs);
        self.weights.read(id, 0..weight.rows, &mut take).await?;
        self.add_bias(&mut outputs, affine.bias);
        Ok(outputs)
    }
}

async fn weight_row(
    plan: &Plan,
    id: WeightId,
    row: usize,
    weights: &mut dyn WeightRows,
) -> Result<Vec<f32>> {
    let weight = &plan[id];
    let mut values = vec![0.0; weight.columns];
    let mut take = |bytes: &[u8]| weight.format.decode(bytes, &mut values);
    weights.read(id, row..row + 1, &mut take).await?;
    Ok(values)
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

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f64 {
    let terms = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
    terms.sum()
}

pub(crate) fn combine(left: &mut Rows, right: &Rows, f: impl Fn(f32, f32) -> f32) {
    for (left, right) in left.iter_mut().flatten().zip(right.iter().flatten()) {
        *left = f(*left, *right);
    }
}
