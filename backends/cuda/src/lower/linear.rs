//! The ops that multiply by a matrix.

use std::slice::from_ref;

use tokenrail_error::Result;
use tokenrail_plan::{
    Activation, Affine, BufferId, GatedLinear, Input, Linear, LinearAdd, WeightId,
};

use super::Lowering;
use crate::driver::{Arguments, Span, THREADS};
use crate::kernels::{Ending, FEW_ROWS, Family, Operation, TILE, WARPS};
use crate::storage::room;
use crate::weights::row_bytes;

/// With more rows than this, a tile's padding costs less than reading the weights again.
pub(super) const MOST_MATVEC_ROWS: usize = 2 * FEW_ROWS;
/// The parts that one launch can take.
const PARTS: usize = 3;

/// One matrix or a bank of experts, and what becomes of the product.
#[derive(Clone, Copy)]
pub(super) struct Part<'w> {
    bank: &'w [WeightId],
    /// With it, `bank` is a gate of the same format.
    ups: Option<&'w [WeightId]>,
    bias: Option<WeightId>,
    ending: Ending,
    /// Of the gate, if there is one.
    activation: Activation,
    output: BufferId,
}

impl<'w> Part<'w> {
    pub(super) fn stored(bank: &'w [WeightId], output: BufferId) -> Self {
        Self {
            bank,
            ups: None,
            bias: None,
            ending: Ending::Store,
            activation: Activation::Silu,
            output,
        }
    }

    fn affine(affine: &'w Affine, ending: Ending, output: BufferId) -> Self {
        Self {
            bias: affine.bias,
            ending,
            ..Self::stored(from_ref(&affine.weight), output)
        }
    }
}

/// The experts that each row picks. A plain product has none.
#[derive(Clone, Copy, Default)]
pub(super) struct Picks {
    pub(super) routes: Option<BufferId>,
    pub(super) count: usize,
    /// Whether `Storage::lists` has them.
    pub(super) are_listed: bool,
}

impl<'a> Lowering<'a> {
    pub(super) fn linear(&mut self, op: &Linear) -> Result<()> {
        let parts = op.projections.iter();
        let parts = parts.map(|each| Part::affine(&each.affine, Ending::Store, each.output));
        let mut parts: Vec<Part<'_>> = parts.collect();
        parts.sort_by_key(|part| self.plan[part.bank[0]].format);
        self.products(op.input, &parts, Picks::default())
    }

    pub(super) fn linear_add(&mut self, op: &LinearAdd) -> Result<()> {
        let part = Part::affine(&op.affine, Ending::Add, op.output);
        self.products(op.input.into(), &[part], Picks::default())
    }

    pub(super) fn gated_linear(&mut self, op: &GatedLinear) -> Result<()> {
        let (gate, up) = (from_ref(&op.gate), from_ref(&op.up));
        let parts = self.gated_parts(gate, up, op.activation, op.output);
        self.products(op.input, &parts, Picks::default())
    }

    pub(super) fn gated_parts<'w>(
        &self,
        gates: &'w [WeightId],
        ups: &'w [WeightId],
        activation: Activation,
        output: BufferId,
    ) -> Vec<Part<'w>> {
        let [mut gate, mut up] = [gates, ups].map(|bank| Part::stored(bank, output));
        if self.plan[gates[0]].format == self.plan[ups[0]].format {
            (gate.ups, gate.activation) = (Some(ups), activation);
            return vec![gate];
        }
        (up.ending, up.activation) = (Ending::Gate, activation);
        vec![gate, up]
    }

    /// Neighbouring parts of one format share a launch, and those of one kind of format an input.
    pub(super) fn products(
        &mut self,
        input: Input,
        parts: &[Part<'_>],
        picks: Picks,
    ) -> Result<()> {
        let plan = self.plan;
        let format = |part: &Part<'_>| plan[part.bank[0]].format;
        // Either each pick has a slice of the row, or they share it.
        let slices = plan[input.buffer].width / plan[parts[0].bank[0]].columns;
        let sharers = picks.count.max(1) / slices;
        for kind in parts.chunk_by(|a, b| format(a).is_quantised() == format(b).is_quantised()) {
            let prepared = self.prepare(input, slices, format(&kind[0]).is_quantised())?;
            let alike = kind.chunk_by(|a, b| format(a) == format(b));
            for parts in alike.flat_map(|alike| alike.chunks(PARTS)) {
                self.product(prepared, parts, picks, sharers)?;
            }
        }
        Ok(())
    }

    /// Where the input is, once it is normalised and, for quantised matrices, rounded.
    fn prepare(&mut self, input: Input, slices: usize, rounded: bool) -> Result<&'a Span> {
        let (scratch, width) = (
            &self.storage.scratch,
            self.plan[input.buffer].width / slices,
        );
        if rounded {
            let arguments = Arguments::default().pointer(self.buffer(input.buffer));
            let arguments = self.with_norm(arguments, input.norm);
            let arguments = arguments.pointer(scratch).integers(&[width / 32]);
            let grid = [width.div_ceil(4 * THREADS), self.rows * slices, 1];
            self.launch((Family::Rowwise, c"round_input"), grid, arguments)?;
        } else if let Some(norm) = input.norm {
            self.normalise(input.buffer, norm, [None; 2], false, scratch)?;
        } else {
            return Ok(self.buffer(input.buffer));
        }
        Ok(scratch)
    }

    fn product(
        &mut self,
        input: &Span,
        parts: &[Part<'_>],
        picks: Picks,
        sharers: usize,
    ) -> Result<()> {
        let (plan, rows, first) = (self.plan, self.rows, parts[0]);
        let (name, block_pairs, y, z) = match rows {
            _ if picks.count > 0 && !picks.are_listed => (c"matvec", WARPS, rows * picks.count, 1),
            1 => (c"matvec", WARPS, 1, 1),
            ..=MOST_MATVEC_ROWS => (c"matvec_few", WARPS, rows.div_ceil(FEW_ROWS), 1),
            _ => (c"matmul", TILE, rows.div_ceil(TILE), first.bank.len()),
        };
        let bank = |bank: Option<_>| bank.map(|bank| self.storage.bank(plan, bank)).transpose();
        let (mut arguments, mut x) = (Arguments::default(), 0);
        for index in 0..PARTS {
            // One that is missing starts where the grid ends.
            let part = parts.get(index);
            let height = part.map_or(0, |part| plan[part.bank[0]].rows);
            let ups = part.and_then(|part| part.ups);
            arguments = arguments
                .pointer(&bank(part.map(|part| part.bank))?)
                .pointer(&bank(ups)?)
                .pointer(self.weight(part.and_then(|part| part.bias)))
                .pointer(part.map(|part| self.buffer(part.output)))
                .integers(&[height, x]);
            x += (ups.map_or(height.div_ceil(2), |_| height)).div_ceil(block_pairs);
        }
        let weight = &plan[first.bank[0]];
        let piece = if weight.format.is_quantised() { 32 } else { 4 };
        let activation = Operation::from(first.activation);
        let arguments = (self.with_routes(arguments.pointer(input), picks.routes, picks.count))
            .pointer(picks.are_listed.then_some(&self.storage.lists))
            .long(room(weight) as u64)
            .integers(&[rows, sharers, weight.columns / piece, row_bytes(weight)])
            .integers(&[first.ending as usize, activation as usize]);
        self.launch((Family::Matrix(weight.format), name), [x, y, z], arguments)
    }
}
