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
/// the size of an array from a parameter: the block's bytes, its factors, and the input's blocks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Quantised<
    const FORMAT: usize,
    const BYTES: usize,
    const FACTORS: usize,
    const BLOCKS: usize,
>([[u32; PANEL / 4]; BYTES]);

/// The scheme of a quantised format. It is for constants, where a mistake fails the build.
pub(crate) const fn scheme(format: Format) -> Scheme {
    format.scheme().unwrap()
}

impl<const FORMAT: usize, const BYTES: usize, const FACTORS: usize, const BLOCKS: usize>
    Quantised<FORMAT, BYTES, FACTORS, BLOCKS>
{
    const SCHEME: Scheme = scheme(Format::ALL[FORMAT]);
    const SCALE_BYTES: usize = 2 * Self::SCHEME.terms;
    const FACTOR_LINES: usize = FACTORS * Self::SCHEME.factor_bits() as usize / (8 * QUAD);
    const GROUP_QUADS: usize = Self::SCHEME.group / QUAD;
    const NARROW: bool = Self::SCHEME.codes.largest() as usize * Self::GROUP_QUADS < 256;

    /// The scales, the factors and the codes.
    #[inline(always)]
    fn sections(&self) -> (&[[i16; PANEL]], &[Line], &[Line]) {
        let (scales, lines) = self.0.split_at(Self::SCALE_BYTES);
        let (factors, codes) = cast_slice(lines).split_at(Self::FACTOR_LINES);
        (cast_slice(scales), factors, codes)
    }

    /// The block's scale for each term, and each factor times its scale.
    #[inline(always)]
    fn terms<S: Simd, const V: usize>(
        &self,
        simd: S,
        first_row: usize,
    ) -> ([[S::Float; V]; 2], [[S::Float; V]; FACTORS]) {
        let (halves, factors, _) = self.sections();
        let mut scales = [[simd.splat(0.0); V]; 2];
        let mut terms = [[simd.splat(0.0); V]; FACTORS];
        for v in 0..V {
            let row = first_row + v * S::LANES;
            for (scales, halves) in scales.iter_mut().zip(halves) {
                scales[v] = simd.load_f16(&halves[row..]);
            }
            let Some(field) = Self::SCHEME.factors else {
                continue;
            };
            for quad in 0..FACTORS / QUAD {
                let bytes = bits::load(simd, field.bits, factors, quad, row);
                for byte in 0..QUAD {
                    let shifted = simd.shift_right(bytes, 8 * byte as u32);
                    let factor = simd.to_float(simd.and(shifted, simd.splat_int(0xff)));
                    let factor = simd.sub(factor, simd.splat(field.zero.into()));
                    let scale = scales[byte % Self::SCHEME.terms][v];
                    terms[quad * QUAD + byte][v] = simd.mul(scale, factor);
                }
            }
        }
        (scales, terms)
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

    /// Scales the products of one of a block's groups, and adds them to the sums.
    #[inline(always)]
    fn add_group<S: Simd, const V: usize, const T: usize>(
        simd: S,
        (group, terms): (usize, &[[S::Float; V]]),
        inputs: [&Block<S>; T],
        products: [[S::Int; V]; T],
        sums: &mut Sums<S, V, T>,
    ) {
        let zero = Self::SCHEME.codes.zero;
        for t in 0..T {
            let negated_sum = simd.splat(inputs[t].negated_sum(Self::SCHEME.group, group));
            let scale = simd.splat(inputs[t].scale);
            for v in 0..V {
                let mut product = simd.to_float(simd.total(Self::NARROW, products[t][v]));
                if zero != 0 && !S::SIGNED_WEIGHTS {
                    product = simd.mul_add(negated_sum, simd.splat(zero.into()), product);
                }
                product = simd.mul(product, terms[0][v]);
                if Self::SCHEME.terms == 2 {
                    product = simd.mul_add(negated_sum, terms[1][v], product);
                }
                sums[t][v] = simd.mul_add(product, scale, sums[t][v]);
            }
        }
    }
}

impl<const FORMAT: usize, const BYTES: usize, const FACTORS: usize, const BLOCKS: usize> Stripe
    for Quantised<FORMAT, BYTES, FACTORS, BLOCKS>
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
        let (scales, factored) = self.terms::<S, V>(simd, first_row);
        let (lines, each) = (Self::SCHEME.codes.bits as usize, FACTORS / BLOCKS);
        for block in 0..BLOCKS {
            prefetcher.step::<Self>(simd);
            let codes = &self.sections().2[block * lines..][..lines];
            let terms = match FACTORS {
                0 => &scales[..],
                _ => &factored[block * each..][..each],
            };
            let mut inputs = [&stripes[0][block]; T];
            for t in 1..T {
                inputs[t] = &stripes[t][block];
            }

            let mut products = [[simd.splat_int(0); V]; T];
            let wanted = simd.opaque(u8::MAX);
            macro_rules! add_quads {
                ($($quad:literal)*) => {$(
                    let (group, within) = ($quad / Self::GROUP_QUADS, $quad % Self::GROUP_QUADS);
                    if within == 0 || wanted & (1 << $quad) != 0 {
                        Self::add_quad(simd, (codes, $quad, first_row), inputs, &mut products);
                    }
                    if within + 1 == Self::GROUP_QUADS {
                        let terms = &terms[group * Self::SCHEME.terms..];
                        let products = core::mem::replace(&mut products, [[simd.splat_int(0); V]; T]);
                        Self::add_group(simd, (group, terms), inputs, products, sums);
                    }
                )*};
            }
            add_quads!(0 1 2 3 4 5 6 7);
        }
    }
}

impl<const FORMAT: usize, const BYTES: usize, const FACTORS: usize, const BLOCKS: usize> Packed
    for Quantised<FORMAT, BYTES, FACTORS, BLOCKS>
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
                bits::pack(field.bits, &parts.factors[..FACTORS], row, factors);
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
            let numbers = &mut parts.factors[..FACTORS];
            bits::unpack(scheme.factor_bits(), factors, row, numbers);
            let numbers = &mut parts.codes[..scheme.len];
            bits::unpack(scheme.codes.bits, codes, row, numbers);
            scheme.decode(&parts, values);
        }
    }
}
