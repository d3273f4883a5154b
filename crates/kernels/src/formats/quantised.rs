//! Every quantised format, from its [`Scheme`].
//!
//! A group's codes are multiplied with the input's as integers. The sum is then scaled by the
//! group's step and the input's scale, and the group's offset comes in through the sum of the
//! input's codes.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use tokenrail_quant::{Format, Parts, Scheme};

use super::bits::{self, Line};
use super::{Packed, Stripe, Sums};
use crate::PANEL;
use crate::product::Prefetcher;
use crate::quantise::Block;
use crate::simd::{BLOCK, QUAD, Simd};

/// One of a file's blocks from each row: the scales, then lines of factors, then lines of codes.
///
/// `FORMAT` is an index into [`Format::ALL`]. The rest follow from it, but Rust can't yet derive
/// the size of an array from a parameter: the block's bytes, and the input's blocks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Quantised<const FORMAT: usize, const BYTES: usize, const BLOCKS: usize>([[u32; PANEL / 4]; BYTES]);

/// What a stripe's steps and offsets are made from, for `V` vectors of rows.
struct Terms<S: Simd, const V: usize, const QUADS: usize> {
    scales: [[S::Float; V]; 2],
    /// One in each byte.
    factors: [[S::Int; V]; QUADS],
}

/// The scheme of a quantised format. It is for constants, where a mistake fails the build.
pub(crate) const fn scheme(format: Format) -> Scheme {
    format.scheme().unwrap()
}

impl<const FORMAT: usize, const BYTES: usize, const BLOCKS: usize>
    Quantised<FORMAT, BYTES, BLOCKS>
{
    const SCHEME: Scheme = scheme(Format::ALL[FORMAT]);
    const SCALE_BYTES: usize = 2 * Self::SCHEME.terms;
    const FACTORS: usize = Self::SCHEME.factor_count();
    const FACTOR_LINES: usize = Self::FACTORS * Self::SCHEME.factor_bits() as usize / (8 * QUAD);
    const GROUP_QUADS: usize = Self::SCHEME.group / QUAD;
    const NARROW: bool = Self::SCHEME.codes.largest() as usize * Self::GROUP_QUADS < 256;

    /// The scales, the factors and the codes.
    #[inline(always)]
    fn sections(&self) -> (&[[i16; PANEL]], &[Line], &[Line]) {
        let (scales, lines) = self.0.split_at(Self::SCALE_BYTES);
        let (factors, codes) = cast_slice(lines).split_at(Self::FACTOR_LINES);
        (cast_slice(scales), factors, codes)
    }

    #[inline(always)]
    fn terms<S: Simd, const V: usize>(&self, simd: S, first_row: usize) -> Terms<S, V, BLOCKS> {
        let (halves, lines, _) = self.sections();
        let mut scales = [[simd.splat(0.0); V]; 2];
        let mut factors = [[simd.splat_int(0); V]; BLOCKS];
        for v in 0..V {
            let row = first_row + v * S::LANES;
            for (scales, halves) in scales.iter_mut().zip(halves) {
                scales[v] = simd.load_f16(&halves[row..]);
            }
            for (quad, factors) in factors[..Self::FACTORS / QUAD].iter_mut().enumerate() {
                factors[v] = bits::load(simd, Self::SCHEME.factor_bits(), lines, quad, row);
            }
        }
        Terms { scales, factors }
    }

    /// The step (0) or the offset (1) of one of the stripe's groups.
    #[inline(always)]
    fn term<S: Simd, const V: usize>(
        simd: S,
        terms: &Terms<S, V, BLOCKS>,
        group: usize,
        term: usize,
    ) -> [S::Float; V] {
        let mut values = terms.scales[term];
        if let Some(field) = Self::SCHEME.factors {
            let index = group * Self::SCHEME.terms + term;
            for (value, &bytes) in values.iter_mut().zip(&terms.factors[index / QUAD]) {
                let shifted = simd.shift_right(bytes, (index % QUAD * 8) as u32);
                let factor = simd.to_float(simd.and(shifted, simd.splat_int(0xff)));
                *value = simd.mul(*value, simd.sub(factor, simd.splat(field.zero.into())));
            }
        }
        values
    }

    #[inline(always)]
    fn add_quad<S: Simd, const V: usize, const T: usize>(
        simd: S,
        (codes, quad, first_row): (&[Line], usize, usize),
        inputs: [&Block<S>; T],
        products: &mut [[S::Int; V]; T],
    ) {
        let field = Self::SCHEME.codes;
        let mut weights = [simd.weights(simd.splat_int(0), 0); V];
        for (v, weights) in weights.iter_mut().enumerate() {
            let codes = bits::load(simd, field.bits, codes, quad, first_row + v * S::LANES);
            *weights = simd.weights(codes, field.zero);
        }
        for t in 0..T {
            for v in 0..V {
                let quad = &inputs[t].quads[quad];
                products[t][v] = simd.dot(Self::NARROW, products[t][v], weights[v], quad);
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
        if const { Self::SCHEME.codes.zero != 0 && !S::SIGNED_WEIGHTS } {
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

impl<const FORMAT: usize, const BYTES: usize, const BLOCKS: usize> Stripe
    for Quantised<FORMAT, BYTES, BLOCKS>
{
    type Input<S: Simd> = [Block<S>; BLOCKS];
    const INTEGER: bool = true;
    const STEPS: usize = BLOCKS;

    #[inline(always)]
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        first_row: usize,
        stripes: [&[Block<S>; BLOCKS]; T],
        sums: &mut Sums<S, V, T>,
        prefetcher: &mut Prefetcher,
    ) {
        let (terms, lines) = (self.terms(simd, first_row), Self::SCHEME.codes.bits as usize);
        for block in 0..BLOCKS {
            prefetcher.step::<Self>(simd);
            let codes = &self.sections().2[block * lines..][..lines];
            let mut inputs = [&stripes[0][block]; T];
            for t in 1..T {
                inputs[t] = &stripes[t][block];
            }

            let zeros = [[simd.splat_int(0); V]; T];
            let (mut products, wanted) = (zeros, simd.opaque(u8::MAX));
            macro_rules! add_quads {
                ($($quad:literal)*) => {$(
                    if const { $quad % Self::GROUP_QUADS == 0 } || wanted & (1 << $quad) != 0 {
                        Self::add_quad(simd, (codes, $quad, first_row), inputs, &mut products);
                    }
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

impl<const FORMAT: usize, const BYTES: usize, const BLOCKS: usize> Packed
    for Quantised<FORMAT, BYTES, BLOCKS>
{
    fn pack(panel: &mut [Self], row: usize, bytes: &[u8]) {
        let (scheme, mut parts) = (Self::SCHEME, Parts::EMPTY);
        for (stripe, block) in panel.iter_mut().zip(bytes.as_chunks::<BYTES>().0) {
            const { Format::ALL[FORMAT] }.split(block, &mut parts);
            let (scales, lines) = stripe.0.split_at_mut(Self::SCALE_BYTES);
            let scales: &mut [[u16; PANEL]] = cast_slice_mut(scales);
            for (scales, scale) in scales.iter_mut().zip(parts.scales) {
                scales[row] = scale;
            }
            let (factors, codes) = cast_slice_mut(lines).split_at_mut(Self::FACTOR_LINES);
            if let Some(field) = scheme.factors {
                bits::pack(field.bits, &parts.factors[..Self::FACTORS], row, factors);
            }
            bits::pack(scheme.codes.bits, &parts.codes[..scheme.len], row, codes);
        }
    }

    fn decode(panel: &[Self], _: Format, row: usize, values: &mut [f32]) {
        let (scheme, mut parts) = (Self::SCHEME, Parts::EMPTY);
        for (stripe, values) in panel.iter().zip(values.chunks_exact_mut(BLOCKS * BLOCK)) {
            let (scales, factors, codes) = stripe.sections();
            for (scale, scales) in parts.scales.iter_mut().zip(scales) {
                *scale = scales[row].cast_unsigned();
            }
            let numbers = &mut parts.factors[..Self::FACTORS];
            bits::unpack(scheme.factor_bits(), factors, row, numbers);
            let numbers = &mut parts.codes[..scheme.len];
            bits::unpack(scheme.codes.bits, codes, row, numbers);
            scheme.decode(&parts, values);
        }
    }
}
