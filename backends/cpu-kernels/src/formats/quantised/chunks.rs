//! A quantised panel for vectors of four lanes, which take it in [chunks](crate::chunked).

use core::ops::Range;

use super::{Line, Quantised};
use crate::chunked::{Chunked, Codes, LANES, TermRoom, VECTORS, eight_times};
use crate::simd::{BLOCK, CENTRE, Simd};

impl<'a, S: Simd, const FORMAT: usize, const BLOCKS: usize> Codes<S>
    for Quantised<'a, FORMAT, BLOCKS>
{
    type Block = [&'a Line; 8];
    const GROUP: usize = Self::SCHEME.group;
    const TERMS: usize = Self::SCHEME.terms;
    const CENTRED: bool = Self::SCHEME.codes.zero == CENTRE;
    const SHARES_LOADS: bool = Self::SCHEME.codes.bits < 8;

    #[inline(always)]
    fn blocks(&self) -> usize {
        self.planes[0].len() / Self::WIDTH
    }

    #[inline(always)]
    fn part(&self, blocks: Range<usize>) -> Self {
        let mut part = *self;
        for plane in &mut part.planes[..Self::PLANES] {
            *plane = &plane[blocks.start * Self::WIDTH..blocks.end * Self::WIDTH];
        }
        part
    }

    #[inline(always)]
    fn block(&self, index: usize) -> Self::Block {
        self.codes(index)
    }

    #[inline(always)]
    fn weights(&self, simd: S, block: &Self::Block, quad: usize, vector: usize) -> S::Weights {
        let codes = self.quad(simd, block, quad, vector * LANES);
        simd.weights(codes, Self::SCHEME.codes.zero)
    }

    #[inline(always)]
    fn zero(&self) -> u8 {
        Self::SCHEME.codes.zero
    }
}

// SAFETY: `write_terms` checks that the room is for whole stripes, and fills each.
unsafe impl<S: Simd, const FORMAT: usize, const BLOCKS: usize> Chunked<S>
    for Quantised<'_, FORMAT, BLOCKS>
{
    const EVERY_TILE: bool = Self::COMMON;

    #[inline(never)]
    fn write_terms(&self, simd: S, first: usize, room: &mut [TermRoom<S>]) {
        assert!(room.len().is_multiple_of(Self::STRIPE_TERMS));
        simd.enter(
            #[inline(always)]
            || {
                let (panel, ones) = (*self, simd.opaque(usize::MAX));
                for (stripe, room) in
                    (first / BLOCKS..).zip(room.chunks_exact_mut(Self::STRIPE_TERMS))
                {
                    for v in 0..VECTORS {
                        // A long stripe's vectors stay a loop, which wasm would otherwise be slow at.
                        let v = if BLOCKS > 1 { (v & ones) % VECTORS } else { v };
                        panel.write_stripe(simd, stripe, v, room);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn centred(&self, simd: S, block: &Self::Block, quad: usize, vector: usize) -> S::Weights {
        let codes = self.quad(simd, block, quad, vector * LANES);
        match Self::SCHEME.codes.zero {
            0 => simd.weights(codes, 0),
            zero => simd.centred(codes, zero),
        }
    }
}

impl<const FORMAT: usize, const BLOCKS: usize> Quantised<'_, FORMAT, BLOCKS> {
    const BLOCK_TERMS: usize = BLOCK / Self::SCHEME.group * Self::SCHEME.terms;
    const STRIPE_TERMS: usize = BLOCKS * Self::BLOCK_TERMS;

    /// One vector of each of a stripe's terms.
    #[inline(always)]
    fn write_stripe<S: Simd>(&self, simd: S, stripe: usize, v: usize, room: &mut [TermRoom<S>]) {
        let (stored, each) = (
            self.terms::<S, 1>(simd, stripe, v * LANES),
            Self::SCHEME.terms,
        );
        const { assert!(BLOCKS <= 8) };
        eight_times!(AT => {
            if const { AT < BLOCKS } {
                for within in 0..Self::BLOCK_TERMS {
                    let index = AT * Self::BLOCK_TERMS + within;
                    let [term] = Self::term(simd, &stored, index / each, index % each);
                    room[index][v].write(term);
                }
            }
        });
    }
}
