//! From an op to its launches. They depend on the number of rows, and on nothing else of a step.
//!
//! Each kernel's arguments are packed in the order of its struct in `shaders/cuda`.

mod attention;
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

pub(crate) use experts::list_bytes;

/// The rows of a step's body, and of its head.
pub(crate) type Extent = [usize; 2];

/// The most that any op needs of [`Storage::scratch`].
pub(crate) fn scratch_bytes(plan: &Plan) -> usize {
    let bytes = |op: &Op| match *op {
        Op::Attention { query, cache, .. } => attention::scratch_bytes(plan, query, cache),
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
            launches: Vec::new(),
        };
        let stride = records::stride(plan);
        for (index, op) in plan.ops().enumerate().take(ops.end) {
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
        match *op {
            Op::Embed {
                table,
                scale,
                output,
            } => self.gather(table, scale, false, output),
            Op::AddPosition { table, output } => self.gather(table, 1.0, true, output),
            Op::Normalise {
                input,
                norm,
                shift,
                adds,
                scale,
                output,
            } => self.normalise(input, norm, [shift, scale], adds, self.buffer(output)),
            Op::Map { function, buffer } => self.map(function, buffer),
            Op::Gate {
                gates,
                gating,
                buffer,
            } => self.gate(gates, gating, buffer),
            Op::Splice {
                groups,
                ref slices,
                output,
            } => self.splice(groups, slices, output),
            Op::Linear {
                input,
                ref projections,
            } => self.linear(input, projections),
            Op::LinearAdd {
                input,
                affine,
                output,
            } => self.linear_add(input, affine, output),
            Op::GatedLinear {
                input,
                gate,
                up,
                activation,
                output,
            } => self.gated_linear(input, [gate, up], activation, output),
            Op::Route {
                scores,
                routing,
                output,
            } => self.route(scores, routing, output),
            Op::Experts(ref experts) => self.experts(experts),
            Op::Blend {
                input,
                routes,
                adds,
                output,
            } => self.blend(input, routes, adds, output),
            Op::Convolve {
                taps,
                state,
                buffer,
            } => self.convolve(taps, state, buffer),
            Op::DeltaRule(rule) => self.delta_rule(rule),
            Op::Rotate {
                head_size,
                rope,
                buffer,
            } => self.turn_heads(head_size, rope, buffer),
            Op::RotateAndCache {
                query,
                key,
                value,
                norms,
                rope,
                cache,
            } => self.rotate([query, key, value], norms, rope, cache),
            Op::Attention {
                query,
                cache,
                scoring,
                output,
            } => self.attend(query, cache, scoring, output),
            Op::Select { input, output } => self.select(input, output),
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
