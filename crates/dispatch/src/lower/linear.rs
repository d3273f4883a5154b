//! Products of weights and activations.

use std::ops::{Range, RangeInclusive};

use tokenrail_error::Result;
use tokenrail_plan::{Affine, BufferId, Input};
use tokenrail_shaders::{BAND_ROWS, Ending, Kernel, Linear, NO_VECTOR, Tiling, binding};

use super::Lowering;
use crate::memory::Binding;
use crate::schedule::{Grid, Work};
use crate::weights::Shard;

/// For steps of each size, the tokens that a matvec takes at once. Past four passes over the
/// weights, a matmul's tile of 32 is the cheaper.
const TILINGS: [(RangeInclusive<u32>, Option<u32>); 3] =
    [(1..=1, Some(1)), (2..=16, Some(4)), (17..=u32::MAX, None)];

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
        for (serves, tokens) in TILINGS {
            if *serves.start() as usize > self.max_rows() {
                break;
            }
            let matvec =
                |tokens| Tiling::matvec(tokens, columns, ending, self.tuning.variants.matvec);
            let tiling = tokens.map_or(Tiling::Matmul, matvec);
            for pieces in pieces.chunks(if whole { pieces.len() } else { 1 }) {
                self.multiply(input, ending, tiling, pieces, serves.clone())?;
            }
        }
        Ok(())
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
        let mut bindings = vec![
            self.activations(binding::INPUT, input.buffer),
            self.vectors(),
        ];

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
        let epsilon = input.norm.map_or(0.0, |norm| norm.epsilon);
        let gains = weights.start_of(input.norm.map(|norm| norm.weight));
        shape.extend(biases);
        shape.extend([gains, (columns / 4) as u32, epsilon.to_bits()]);

        let [height, rows_per_group] = tiling.tile(ending);
        let grid = Grid {
            groups: pieces.iter().map(|piece| piece.groups(height)).sum(),
            rows_per_group,
            serves,
            work: Work::PerRow(rows * columns as u64),
        };
        let kernel = Kernel::Linear(Linear {
            formats,
            normed: input.norm.is_some(),
            ending,
            tiling,
        });
        self.push(kernel, &shape, &bindings, grid)
    }
}
