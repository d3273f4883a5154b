//! The passes over a chunk, each for as many inputs as the registers hold.

use core::array::from_fn;

use super::tile::Tile;
use super::{Codes, Term, VECTORS};
use crate::PANEL;
use crate::quantise::Block;
use crate::simd::Simd;

/// A chunk's terms, and the inputs from its first column on.
#[derive(Clone, Copy)]
pub(super) struct Chunk<'a, S: Simd> {
    pub(super) simd: S,
    pub(super) terms: &'a [Term<S>],
    pub(super) inputs: &'a [Block<S>],
    /// The blocks from one input to the next.
    pub(super) width: usize,
}

impl<S: Simd> Chunk<'_, S> {
    /// The same without its first inputs.
    pub(super) fn skip(self, count: usize) -> Self {
        let inputs = &self.inputs[count * self.width..];
        Self { inputs, ..self }
    }

    /// Adds to two results or more, and to at most `HEIGHT` in a pass, which is 4 or 5. With
    /// [`Codes::SQUARED`] their number is even.
    #[inline(never)]
    pub(super) fn add_in_passes<C: Codes<S>, const HEIGHT: usize>(
        &self,
        codes: &C,
        results: &mut [[f32; PANEL]],
    ) {
        let (unit, mut first) = (1 + usize::from(C::SQUARED), 0);
        let (units, passes) = (results.len() / unit, results.len().div_ceil(HEIGHT));
        let (least, taller) = (units / passes, units % passes);
        for pass in 0..passes {
            let (chunk, results) = (self.skip(first), &mut results[first..]);
            let height = unit * (least + usize::from(pass < taller));
            match height {
                // With half of the rows, each sum would wait for its last dot product.
                2 => chunk.add::<C, VECTORS, 2>(codes, results),
                3 if const { !C::SQUARED } => chunk.add_tall::<C, 3>(codes, results),
                5 if const { HEIGHT == 5 } => chunk.add_tall::<C, 5>(codes, results),
                _ => chunk.add_tall::<C, 4>(codes, results),
            }
            first += height;
        }
    }

    #[inline(always)]
    fn add_tall<C: Codes<S>, const T: usize>(&self, codes: &C, results: &mut [[f32; PANEL]]) {
        if const { S::TALL_TILES } {
            self.add::<C, VECTORS, T>(codes, results);
        } else {
            self.add::<C, { VECTORS / 2 }, T>(codes, results);
        }
    }

    /// Adds to the first `T` results, for `V` vectors of rows at a time. A block is finished for all
    /// rows before the next, so that memory is read at an even pace.
    #[inline(never)]
    pub(super) fn add<C: Codes<S>, const V: usize, const T: usize>(
        &self,
        codes: &C,
        results: &mut [[f32; PANEL]],
    ) {
        self.simd.enter(
            #[inline(always)]
            || {
                let (simd, results, len) = (self.simd, &mut results[..T], codes.blocks());
                let (codes, ones) = (codes.part(0..len), simd.opaque(usize::MAX));
                let terms = &self.terms[..len * C::BLOCK_TERMS];
                let mut inputs = [self.inputs; T];
                for (t, input) in inputs.iter_mut().enumerate() {
                    *input = &input[t * self.width..];
                }
                // In a loop of its own, which is unrolled, so that the compiler knows their sizes.
                for input in &mut inputs {
                    *input = &input[..len];
                }
                for index in 0..len {
                    // A compiler that sees the index grow gives each load in wasm its own addition.
                    let index = index & ones;
                    let tile = Tile {
                        simd,
                        codes: &codes,
                        block: codes.block(index),
                        terms: &terms[index * C::BLOCK_TERMS..][..C::BLOCK_TERMS],
                        inputs: from_fn::<_, T, _>(|t| &inputs[t][index]),
                        ones,
                    };
                    tile.add::<V>(0, results);
                    if const { V < VECTORS } {
                        tile.add::<V>(V, results);
                    }
                }
            },
        );
    }
}
