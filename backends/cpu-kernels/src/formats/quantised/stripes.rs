//! A quantised panel for wide vectors, whose tiles decode each stripe as they go.

use super::{Line, Quantised, Terms};
use crate::PANEL;
use crate::formats::{Panel, Sums};
use crate::layout::LINE_BYTES;
use crate::product::{Prefetcher, each_at};
use crate::quantise::Block;
use crate::simd::{BLOCK, QUAD, Simd};

impl<const FORMAT: usize, const BLOCKS: usize> Quantised<'_, FORMAT, BLOCKS> {
    const GROUP_QUADS: usize = Self::SCHEME.group / QUAD;
    const NARROW: bool = Self::SCHEME.codes.largest() as usize * Self::GROUP_QUADS < 256;

    #[inline(always)]
    fn prefetch(&self, simd: impl Simd, ahead: usize) {
        for plane in &self.planes[..Self::PLANES] {
            for line in 0..Self::WIDTH {
                simd.prefetch(
                    plane
                        .as_ptr()
                        .wrapping_add(line)
                        .wrapping_byte_add(ahead)
                        .cast(),
                );
            }
        }
        let among_heads = ahead * Self::HEAD_BYTES * PANEL / (BLOCKS * Self::STEP_BYTES);
        simd.prefetch(self.heads.as_ptr().wrapping_byte_add(among_heads).cast());
    }

    #[inline(always)]
    fn add_quad<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        (codes, quad, first_row): (&[&Line], usize, usize),
        inputs: [&Block<S>; T],
        products: &mut [[S::Int; V]; T],
    ) {
        let field = Self::SCHEME.codes;
        let mut weights = [simd.weights(simd.splat_int(0), 0); V];
        for (v, weights) in weights.iter_mut().enumerate() {
            let codes = self.quad(simd, codes, quad, first_row + v * S::LANES);
            *weights = simd.weights(codes, field.zero);
        }
        for t in 0..T {
            for v in 0..V {
                let quads = &inputs[t].quads;
                products[t][v] = simd.dot(Self::NARROW, products[t][v], weights[v], quads, quad);
            }
        }
    }

    /// Scales the products of one of the stripe's groups, and adds them to the sums. Each stage is
    /// done for the whole tile, so that no instruction waits for the one before it.
    #[inline(always)]
    fn add_group<S: Simd, const V: usize, const T: usize>(
        simd: S,
        (terms, group): (&Terms<S, V, BLOCKS>, usize),
        inputs: [&Block<S>; T],
        integers: [[S::Int; V]; T],
        sums: &mut Sums<S, V, T>,
    ) {
        macro_rules! each {
            ($t:ident, $v:ident => $body:expr) => {
                for $t in 0..T {
                    for $v in 0..V {
                        $body;
                    }
                }
            };
        }
        let (len, zero) = (Self::SCHEME.group, Self::SCHEME.codes.zero);
        let mut products = [[simd.splat(0.0); V]; T];
        each!(t, v => products[t][v] = simd.to_float(simd.total(Self::NARROW, integers[t][v])));
        if const { Self::SCHEME.codes.zero != 0 } {
            each!(t, v => {
                let negated_sum = simd.splat(inputs[t].negated_sum(len, group));
                products[t][v] = simd.mul_add(negated_sum, simd.splat(zero.into()), products[t][v]);
            });
        }
        let steps = Self::term(simd, terms, group, 0);
        each!(t, v => products[t][v] = simd.settle(simd.mul(products[t][v], steps[v])));
        if const { Self::SCHEME.terms == 2 } {
            let offsets = Self::term(simd, terms, group, 1);
            each!(t, v => {
                let negated_sum = simd.splat(inputs[t].negated_sum(len, group));
                products[t][v] = simd.settle(simd.mul_add(negated_sum, offsets[v], products[t][v]));
            });
        }
        each!(t, v => {
            sums[t][v] = simd.mul_add(products[t][v], simd.splat(inputs[t].scale), sums[t][v]);
        });
    }
}

impl<const FORMAT: usize, const BLOCKS: usize> Panel for Quantised<'_, FORMAT, BLOCKS> {
    type Input<S: Simd> = [Block<S>; BLOCKS];
    const INTEGER: bool = true;
    const EVERY_TILE: bool = Self::COMMON;
    const STEP_BYTES: usize = Self::WIDTH * LINE_BYTES;

    #[inline(always)]
    fn stripes(&self) -> usize {
        self.planes[0].len() / (BLOCKS * Self::WIDTH)
    }

    #[inline(always)]
    fn strand_bytes(&self) -> usize {
        size_of_val(self.planes[0])
    }

    #[inline(always)]
    fn trimmed(mut self) -> Self {
        let stripes = self.stripes();
        self.heads = &self.heads[..stripes * Self::HEAD_BYTES];
        for plane in &mut self.planes[..Self::PLANES] {
            *plane = &plane[..stripes * BLOCKS * Self::WIDTH];
        }
        self
    }

    #[inline(always)]
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        (stripe, first_row): (usize, usize),
        stripes: [&[Block<S>; BLOCKS]; T],
        sums: &mut Sums<S, V, T>,
        prefetcher: &mut Prefetcher,
    ) {
        let terms = self.terms(simd, stripe, first_row);
        for block in 0..BLOCKS {
            self.prefetch(simd, prefetcher.step());
            let codes = &self.codes(stripe * BLOCKS + block)[..];
            let inputs = each_at(stripes, block);

            let zeros = [[simd.splat_int(0); V]; T];
            let mut products = zeros;
            macro_rules! add_quads {
                ($($quad:literal)*) => {$(
                    self.add_quad(simd, (codes, $quad, first_row), inputs, &mut products);
                    if const { ($quad + 1) % Self::GROUP_QUADS == 0 } {
                        let group = (block * BLOCK + $quad * QUAD) / Self::SCHEME.group;
                        let products = core::mem::replace(&mut products, zeros);
                        Self::add_group(simd, (&terms, group), inputs, products, sums);
                    }
                )*};
            }
            add_quads!(0 1 2 3 4 5 6 7);
        }
    }
}
