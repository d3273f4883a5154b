//! From an op to its launches. They depend on the number of rows, and on nothing else of a step.
//!
//! Each kernel's arguments are packed in the order of its struct in `shaders/cuda`.

mod attention;
mod choose;
mod experts;
mod linear;
mod recurrent;
mod rowwise;

use std::ffi::CStr;
use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, Norm, Op, Pairing, Plan, RopeId, WeightId};

use crate::driver::{Arguments, Launch, Span, THREADS};
use crate::kernels::Family;
use crate::storage::Storage;
use crate::{Cuda, records};

pub(crate) use choose::Choosing;
pub(crate) use experts::list_bytes;

/// A row gets the same bits in any step of up to so many, which the longest draft takes. So a draft
/// can't change a reply.
pub(crate) const STEADY_ROWS: usize = 16;

/// The rows of a step's body, and of its head.
pub(crate) type Extent = [usize; 2];

/// The most that any op needs of [`Storage::scratch`].
pub(crate) fn scratch_bytes(plan: &Plan) -> usize {
    let bytes = |op: &Op| match op {
        Op::Attention(op) => attention::scratch_bytes(plan, op),
        // No form of a product's input is larger than the floats.
        _ => (op.input()).map_or(0, |input| {
            4 * plan[input.buffer].rows * plan[input.buffer].width
        }),
    };
    plan.ops().map(bytes).max().unwrap_or(0)
}

/// Collects the launches of ops.
pub(crate) struct Lowering<'a> {
    cuda: &'a Cuda,
    plan: &'a Plan,
    storage: &'a Storage,
    /// Of the op at hand.
    rows: usize,
    records: Span,
    /// The op after it, if that is launched with it.
    next: Option<&'a Op>,
    /// Whether the op before it has left its input rounded in `Storage::scratch`.
    is_input_rounded: bool,
    launches: Vec<Launch>,
}

impl<'a> Lowering<'a> {
    /// The launches of the ops with these [indices](Plan::ops).
    pub(crate) fn of(
        cuda: &'a Cuda,
        plan: &'a Plan,
        storage: &'a Storage,
        [rows, outputs]: Extent,
        ops: Range<usize>,
    ) -> Result<Vec<Launch>> {
        let mut lowering = Self {
            cuda,
            plan,
            storage,
            rows,
            records: storage.records.clone(),
            next: None,
            is_input_rounded: false,
            launches: Vec::new(),
        };
        let stride = records::stride(plan);
        let mut all = plan.ops().enumerate().take(ops.end).peekable();
        while let Some((index, op)) = all.next() {
            // The head has other rows than the body.
            let next = all.peek().filter(|next| next.0 != plan.body.len());
            lowering.next = next.map(|next| next.1);
            if index == plan.body.len() {
                lowering.rows = outputs;
                lowering.records = storage.records.part(rows * stride, outputs * stride)?;
            }
            if index >= ops.start && lowering.rows > 0 {
                lowering.op(op)?;
            }
        }
        Ok(lowering.launches)
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        match op {
            Op::Embed(op) => self.gather(op.table, op.scale, false, op.output),
            Op::AddPosition(op) => self.gather(op.table, 1.0, true, op.output),
            Op::Normalise(op) => self.normalise(op, self.buffer(op.output)),
            Op::Linear(op) => self.linear(op),
            Op::LinearAdd(op) => self.linear_add(op),
            Op::GatedLinear(op) => self.gated_linear(op),
            Op::Map(op) => self.map(op),
            Op::Gate(op) => self.gate(op),
            Op::ClampedGate(op) => self.clamped_gate(op),
            Op::KeepAdapter(op) => self.keep_adapter(op),
            Op::Splice(op) => self.splice(op),
            Op::Route(op) => self.route(op),
            Op::Experts(op) => self.experts(op),
            Op::AddExpertBiases(op) => self.add_expert_biases(op),
            Op::Blend(op) => self.blend(op),
            Op::Convolve(op) => self.convolve(op),
            Op::DeltaRule(op) => self.delta_rule(op),
            Op::Scan(op) => self.scan(op),
            Op::Rotate(op) => self.turn_heads(op),
            Op::RotateAndCache(op) => self.rotate(op),
            Op::Attention(op) => self.attend(op),
            Op::Select(op) => self.select(op),
        }
    }

    fn launch(
        &mut self,
        (family, name): (Family, &CStr),
        grid: [usize; 3],
        arguments: Arguments,
    ) -> Result<()> {
        let function = self.cuda.kernel(family, name)?;
        self.launches.push(Launch::new(function, grid, arguments)?);
        Ok(())
    }

    /// The grid that gives each row so many threads.
    fn threads(&self, count: usize) -> [usize; 3] {
        [count.div_ceil(THREADS), self.rows, 1]
    }

    fn buffer(&self, id: BufferId) -> &'a Span {
        &self.storage.buffers[id.0]
    }

    fn weight(&self, id: impl Into<Option<WeightId>>) -> Option<&'a Span> {
        id.into().map(|id| &self.storage.weights[id.0])
    }

    /// Arguments that start with `Records`.
    fn with_records(&self) -> Arguments {
        let arguments = Arguments::default().pointer(&self.records);
        arguments.long(records::stride(self.plan) as u64)
    }

    /// Adds a rotation's `first_turn`, `pairs` and `adjacent`.
    fn with_rope(&self, arguments: Arguments, id: RopeId) -> Arguments {
        let (first, rope) = (records::first_turn(self.plan, id), &self.plan[id]);
        let adjacent = rope.pairing == Pairing::Adjacent;
        arguments.integers(&[first, rope.frequencies.len(), adjacent.into()])
    }

    /// Adds a `Norm`.
    fn with_norm(&self, arguments: Arguments, norm: Option<Norm>) -> Arguments {
        let gains = self.weight(norm.map(|norm| norm.weight));
        let epsilon = norm.map_or(0.0, |norm| norm.epsilon);
        arguments.pointer(gains).float(epsilon).end_struct()
    }
}
