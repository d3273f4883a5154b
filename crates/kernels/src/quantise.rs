//! Rounds activations to integer codes under an `f32` scale.
//!
//! A code can't be NaN, so the scale carries it: a NaN or an infinity anywhere under a scale makes
//! that scale NaN, and with it every result that the codes go into.

use bytemuck::{Pod, Zeroable, cast};

use crate::simd::{BLOCK, QUAD, Simd, lanes};

/// Adding this leaves a small number's nearest integer in the low bits of the sum.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// One block of one input.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Block<S: Simd> {
    pub(crate) quads: [S::Quad; BLOCK / QUAD],
    pub(crate) scale: f32,
    /// Of the codes. It cancels the offset that makes weights unsigned.
    pub(crate) negated_sum: i32,
}

// SAFETY: every field is plain data.
unsafe impl<S: Simd> Zeroable for Block<S> {}
// SAFETY: as above, and quads are made of `i32`, so there is no padding.
unsafe impl<S: Simd> Pod for Block<S> {}

/// The scale that maps `limit` to the largest magnitude, given by its bits, and its inverse.
#[inline(always)]
pub(crate) fn scale_for(largest_bits: i32, limit: f32) -> (f32, f32) {
    // The floor keeps the inverse finite.
    let largest = f32::from_bits(largest_bits.max(1e-30f32.to_bits() as i32) as u32);
    if largest.is_finite() {
        (largest * (1.0 / limit), limit / largest)
    } else {
        (f32::NAN, 0.0)
    }
}

#[inline(always)]
pub(crate) fn quantise<S: Simd>(simd: S, values: &[f32], blocks: &mut [Block<S>]) {
    let unround = simd.splat_int(-(ROUNDER.to_bits() as i32));
    for (values, block) in values.as_chunks::<BLOCK>().0.iter().zip(blocks) {
        let mut extent = simd.splat_int(0);
        for values in values.chunks_exact(S::LANES) {
            extent = simd.max_int(extent, simd.extent(simd.load(values)));
        }
        let largest = lanes::<i32>(&extent).iter().fold(0, |a, &b| a.max(b));
        let (scale, inverse) = scale_for(largest, S::INPUT_LIMIT);

        let mut sum = simd.splat_int(0);
        let quads = block.quads.chunks_exact_mut(S::LANES);
        for (values, quads) in values.chunks_exact(4 * S::LANES).zip(quads) {
            let mut codes = [sum; 4];
            for (i, codes) in codes.iter_mut().enumerate() {
                let values = simd.load(&values[i * S::LANES..]);
                let rounded = simd.mul_add(values, simd.splat(inverse), simd.splat(ROUNDER));
                *codes = simd.add_int(cast(rounded), unround);
                sum = simd.add_int(sum, *codes);
            }
            simd.store_quads(codes, quads);
        }
        block.scale = scale;
        block.negated_sum = lanes(&sum).iter().fold(0, |a, &b| a.wrapping_sub(b));
    }
}
