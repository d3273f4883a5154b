//! Products of weights and activations.

use std::ops::{Range, RangeInclusive};

use tokenrail_error::Result;
use tokenrail_plan::{Affine, BufferId, Input, Op, Plan};
use tokenrail_shaders::{
    BAND_ROWS, Ending, Form, Kernel, Linear, NO_VECTOR, Tiling, Variants, binding,
};

use super::Lowering;
use crate::memory::Binding;
use crate::schedule::{Grid, Work};
use crate::weights::Shard;

/// The most rows in a step that a matvec takes. Past four passes over the weights, a matmul's tile
/// is the cheaper.
const FEW_ROWS: u32 = 16;
/// For steps of each size, the tokens that a matvec takes at once.
const TILINGS: [(RangeInclusive<u32>, Option<u32>); 3] = [
    (1..=1, Some(1)),
    (2..=FEW_ROWS, Some(4)),
    (FEW_ROWS + 1..=u32::MAX, None),
];

/// The room that the prepared input of any product needs.
pub(super) fn prepared_bytes(plan: &Plan, variants: Variants) -> u64 {
    let bytes = |op: &Op| {
        if let Op::Experts(_) = op {
            return None;
        }
        let input = plan[op.input()?.buffer];
        let formats: Vec<_> = op.matrices().iter().map(|&id| plan[id].format).collect();
        let room = |(serves, tokens): (RangeInclusive<u32>, _)| {
            let form = variants
                .tiling(tokens, &formats, input.width as u32)
                .form()?;
            let rows = input.rows.min(*serves.end() as usize);
            (rows >= *serves.start() as usize).then(|| form.bytes(rows, input.width))
        };
        TILINGS.into_iter().filter_map(room).max()
    };
    plan.ops().filter_map(bytes).max().unwrap_or(0)
}

/// Rows of an output that come from a single shard of each of its weights.
struct Piece<'a> {
    rows: Range<usize>,
    sides: Vec<(Affine, &'a Shard)>,
    output: BufferId,
}

impl Piece<'_> {
    fn groups(&self, height: u32) -> u32 {
        (self.rows.len() as u32).div_ceil(height)
    }
}

impl<'a> Lowering<'a> {
    /// Each product names a weight for each side of the `ending`, and its output.
    pub(super) fn linear(
        &mut self,
        input: Input,
        ending: Ending,
        products: &[(Vec<Affine>, BufferId)],
    ) -> Result<()> {
        let pieces = products.iter();
        let pieces = pieces.flat_map(|(weights, output)| self.pieces(weights, *output));
        let pieces: Vec<_> = pieces.collect();
        let bands = pieces.iter().map(|piece| piece.groups(BAND_ROWS as u32));
        let whole = pieces.len() == products.len() && bands.sum::<u32>() <= self.tuning.max_groups;

        let columns = self.plan[input.buffer].width as u32;
        let affines = products.iter().flat_map(|(weights, _)| weights);
        let formats: Vec<_> = affines.map(|it| self.plan[it.weight].format).collect();
        let variants = self.tuning.variants;
        for (serves, tokens) in TILINGS {
            if *serves.start() as usize > self.max_rows() {
                break;
            }
            let tiling = variants.tiling(tokens, &formats, columns);
            if let Some(form) = tiling.form() {
                self.prepare(input, form, serves.clone())?;
            }
            for pieces in pieces.chunks(if whole { pieces.len() } else { 1 }) {
                self.multiply(input, ending, tiling, pieces, serves.clone())?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self, input: Input, form: Form, serves: RangeInclusive<u32>) -> Result<()> {
        let mut bindings = vec![
            self.activations(binding::INPUT, input.buffer),
            Binding::whole(binding::OUTPUT, self.storage.prepared),
        ];
        bindings.extend(input.norm.map(|_| self.vectors()));
        let groups = form.groups(self.plan[input.buffer].width as u32);
        let grid = Grid {
            serves,
            ..Grid::per_row(groups, Work::PerRow(0))
        };
        let normed = input.norm.is_some();
        let shape = self.input_shape(input);
        self.push(Kernel::Prepare { normed, form }, &shape, &bindings, grid)
    }

    /// Where its norm's gains start, its quads, and the norm's epsilon.
    fn input_shape(&self, Input { buffer, norm }: Input) -> [u32; 3] {
        [
            self.weights.start_of(norm.map(|norm| norm.weight)),
            self.plan[buffer].width as u32 / 4,
            norm.map_or(0.0, |norm| norm.epsilon).to_bits(),
        ]
    }

    /// Cuts an output wherever a shard of one of its weights ends.
    fn pieces(&self, weights: &[Affine], output: BufferId) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        let mut start = 0;
        loop {
            let holder = |&affine: &Affine| {
                let mut shards = self.weights.each[affine.weight.0].shards.iter();
                Some((affine, shards.find(|shard| shard.rows.contains(&start))?))
            };
            let sides: Vec<_> = weights.iter().filter_map(holder).collect();
            let Some(end) = sides.iter().map(|(_, shard)| shard.rows.end).min() else {
                return pieces;
            };
            pieces.push(Piece {
                rows: start..end,
                sides,
                output,
            });
            start = end;
        }
    }

    fn multiply(
        &mut self,
        input: Input,
        ending: Ending,
        tiling: Tiling,
        pieces: &[Piece<'a>],
        serves: RangeInclusive<u32>,
    ) -> Result<()> {
        let (weights, columns) = (self.weights, self.plan[input.buffer].width);
        let source = match tiling.form() {
            Some(_) => Binding::whole(binding::INPUT, self.storage.prepared),
            None => self.activations(binding::INPUT, input.buffer),
        };
        let mut bindings = vec![source, self.vectors()];

        // `Shape` in `linear/parts.wgsl`.
        let mut shape = Vec::new();
        let (mut formats, mut biases) = (Vec::new(), [NO_VECTOR; 3]);
        let mut rows = 0;
        for (number, piece) in (binding::OUTPUT..).zip(pieces) {
            bindings.push(self.activations(number, piece.output));
            for &(Affine { weight, bias }, shard) in &piece.sides {
                let number = binding::STORED + formats.len() as u32;
                bindings.push(Binding::whole(number, shard.buffer));
                biases[formats.len()] = weights.start_of(bias);
                formats.push(self.plan[weight].format);
                let first_band = (piece.rows.start - shard.rows.start) / BAND_ROWS;
                let width = self.plan[piece.output].width;
                let part = [first_band, piece.rows.start, piece.rows.len(), width];
                shape.extend(part.map(|size| size as u32));
                rows += piece.rows.len() as u64;
            }
        }
        shape.resize(12, 0);
        shape.extend(biases);
        shape.extend(self.input_shape(input));

        let [height, rows_per_group] = tiling.tile(ending);
        let grid = Grid {
            groups: pieces.iter().map(|piece| piece.groups(height)).sum(),
            rows_per_group,
            serves,
            work: Work::PerRow(rows * columns as u64),
        };
        let kernel = Kernel::Linear(Linear {
            formats,
            normed: input.norm.is_some() && matches!(tiling, Tiling::Matvec { .. }),
            ending,
            tiling,
        });
        self.push(kernel, &shape, &bindings, grid)
    }
}
