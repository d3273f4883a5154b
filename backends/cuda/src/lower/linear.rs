//! The ops that multiply by a matrix.

use std::ffi::CStr;
use std::slice::from_ref;

use tokenrail_error::Result;
use tokenrail_plan::{
    Activation, Affine, BufferId, GatedLinear, Input, Linear, LinearAdd, Normalise, WeightId,
};

use super::Lowering;
use crate::driver::{Arguments, Span, THREADS};
use crate::kernels::{Ending, FEW_ROWS, Family, Operation, TILE, WARPS};
use crate::storage::room;
use crate::weights::row_bytes;

/// So few take little time in any tile, so the rows alone choose one. The self-check's small matrices
/// then try every kernel that a model's will.
const FEW_PAIRS: usize = 96;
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

/// A kernel for products, and the rows of the input that one of its blocks takes.
struct Shape {
    name: &'static CStr,
    side: usize,
    is_matvec: bool,
}

impl Shape {
    fn matvec(name: &'static CStr, side: usize) -> Self {
        Self {
            name,
            side,
            is_matvec: true,
        }
    }

    fn matmul(name: &'static CStr, side: usize) -> Self {
        Self {
            name,
            side,
            is_matvec: false,
        }
    }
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
        if std::mem::take(&mut self.is_input_rounded) {
            return Ok(scratch);
        }
        if rounded {
            let arguments = Arguments::default().pointer(self.buffer(input.buffer));
            let arguments = self.with_norm(arguments, input.norm);
            let arguments = arguments.pointer(scratch).integers(&[width / 32]);
            let grid = [width.div_ceil(4 * THREADS), self.rows * slices, 1];
            self.launch((Family::Rowwise, c"round_input"), grid, arguments)?;
        } else if let Some(norm) = input.norm {
            let op = Normalise {
                input: input.buffer,
                norm,
                stretch: self.plan[norm.weight].columns,
                shift: None,
                adds: false,
                scale: None,
                output: input.buffer,
            };
            self.normalise(&op, scratch)?;
        } else {
            return Ok(self.buffer(input.buffer));
        }
        Ok(scratch)
    }

    /// A larger tile reads less for each product. So it is the largest that the rows fill more than
    /// half of, and that leaves a block for nearly every multiprocessor.
    fn tile(&self, pairs: usize, picks: Picks, experts: usize) -> Shape {
        // An expert gets its share of the picks, or by chance somewhat more.
        let picked = 2 * self.rows * picks.count.max(1);
        let rows = self.rows.min(picked.div_ceil(experts));
        let suits = |&(_, side): &(&CStr, usize)| {
            if pairs <= FEW_PAIRS {
                return self.rows > self.cuda.most_matvec_rows + side / 4;
            }
            let blocks = experts * pairs.div_ceil(side) * rows.div_ceil(side);
            2 * rows > side && 10 * blocks >= 9 * self.cuda.context.multiprocessors
        };
        let larger = [(c"matmul_64", 64), (c"matmul_32", 32)];
        let (name, side) = larger.into_iter().find(suits).unwrap_or((c"matmul_16", 16));
        Shape::matmul(name, side)
    }

    fn product(
        &mut self,
        input: &Span,
        parts: &[Part<'_>],
        picks: Picks,
        sharers: usize,
    ) -> Result<()> {
        let (plan, rows, first) = (self.plan, self.rows, parts[0]);
        let weight = &plan[first.bank[0]];
        let pairs = |part: &Part<'_>| {
            plan[part.bank[0]]
                .rows
                .div_ceil(if part.ups.is_some() { 1 } else { 2 })
        };
        let all_pairs: usize = parts.iter().map(pairs).sum();
        let Shape {
            name,
            side,
            is_matvec,
        } = match rows {
            _ if picks.count > 0 && !picks.are_listed => Shape::matvec(c"matvec_picks", 1),
            1 => Shape::matvec(c"matvec", 1),
            _ if rows <= self.cuda.most_matvec_rows => Shape::matvec(c"matvec_few", FEW_ROWS),
            _ if weight.format.is_quantised() => self.tile(all_pairs, picks, first.bank.len()),
            _ => Shape::matmul(c"matmul", TILE),
        };
        let block_pairs = if is_matvec { WARPS } else { side };
        let bank = |bank: Option<_>| bank.map(|bank| self.storage.bank(plan, bank)).transpose();
        let (mut arguments, mut blocks) = (Arguments::default(), 0);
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
                .integers(&[height, blocks]);
            blocks += part.map_or(0, pairs).div_ceil(block_pairs);
        }
        let piece = if weight.format.is_quantised() { 32 } else { 4 };
        let activation = Operation::from(first.activation);
        let arguments = (self.with_routes(arguments.pointer(input), picks.routes, picks.count))
            .pointer(picks.are_listed.then_some(&self.storage.lists))
            .long(room(weight) as u64)
            .integers(&[rows, sharers, weight.columns / piece, row_bytes(weight)])
            .integers(&[first.ending as usize, activation as usize]);
        let grid = match is_matvec {
            true if picks.count > 0 => [blocks, rows * picks.count, 1],
            true => [blocks * rows.div_ceil(side), 1, 1],
            false => [rows.div_ceil(side), blocks, first.bank.len()],
        };
        self.launch((Family::Matrix(weight.format), name), grid, arguments)
    }
}
