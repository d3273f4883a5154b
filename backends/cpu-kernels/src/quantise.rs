//! Rounds activations to integer codes under an `f32` scale.
//!
//! A code can't be NaN, so the scale carries it: a NaN or an infinity anywhere under a scale makes
//! that scale NaN, and with it every result that the codes go into.

use core::slice::from_mut;

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};

use crate::simd::{BLOCK, Quads, Simd, lanes};

/// Adding this leaves a small number's nearest integer in the low bits of the sum.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// One block of one input.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Block<S: Simd> {
    pub(crate) quads: Quads<S>,
    pub(crate) scale: f32,
    /// Of the first half of the codes, the second half, and all.
    negated_sums: [f32; 3],
    /// For the same three.
    starts: S::Starts,
}

impl<S: Simd> Block<S> {
    /// Of the codes in a group of 16 or 32, for whatever is subtracted from each weight. Groups
    /// count on from block to block.
    #[inline(always)]
    pub(crate) fn negated_sum(&self, group_len: usize, group: usize) -> f32 {
        self.negated_sums[sum_index(group_len, group)]
    }

    /// What a group's sum of [centred](Simd::centred) weights starts from, so that their zero drops
    /// out of it at no cost.
    #[inline(always)]
    pub(crate) fn start(&self, simd: S, group_len: usize, group: usize) -> S::Int {
        let start = lanes(&self.starts).get(sum_index(group_len, group));
        simd.splat_int(start.copied().unwrap_or(0))
    }
}

#[inline(always)]
fn sum_index(group_len: usize, group: usize) -> usize {
    if group_len == BLOCK { 2 } else { group % 2 }
}

// SAFETY: every field is plain data.
unsafe impl<S: Simd> Zeroable for Block<S> {}
// SAFETY: as above, and quads and starts are made of `i32`, so there is no padding.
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

        let mut sums = [simd.splat_int(0); 2];
        for (index, quads) in block.quads.chunks_mut(S::LANES).enumerate() {
            let mut codes = [simd.splat_int(0); 4];
            for (i, codes) in codes.iter_mut().take(BLOCK / S::LANES).enumerate() {
                let at = (4 * index + i) * S::LANES;
                let (values, sum) = (simd.load(&values[at..]), &mut sums[2 * at / BLOCK]);
                let rounded = simd.mul_add(values, simd.splat(inverse), simd.splat(ROUNDER));
                *codes = simd.add_int(cast(rounded), unround);
                *sum = simd.add_int(*sum, *codes);
            }
            simd.store_quads(codes, quads);
        }
        block.scale = scale;
        let first = lanes(&sums[0]).iter().fold(0i32, |a, &b| a.wrapping_sub(b));
        let second = lanes(&sums[1]).iter().fold(0i32, |a, &b| a.wrapping_sub(b));
        let negated_sums = [first, second, first.wrapping_add(second)];
        let starts: &mut [i32] = cast_slice_mut(from_mut(&mut block.starts));
        for (start, sum) in starts.iter_mut().zip(negated_sums) {
            *start = sum.wrapping_mul(simd.centre().into());
        }
        block.negated_sums = negated_sums.map(|sum| sum as f32);
    }
}
