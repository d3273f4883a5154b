//! What every target has: SIMD128 in wasm, SSE2 or plain NEON natively, and scalar code elsewhere.
//!
//! The one integer dot product that all of these have takes pairs of 16-bit values. So weights are
//! widened in registers, and inputs get 16-bit codes at no cost.

use bytemuck::{cast, cast_slice_mut};
use wide::{i16x8, i32x4, u16x8};

use super::vectors128::Vectors128;
use super::{Quads, Simd};

/// Runs anywhere.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Vectors128 for Portable {}

impl Simd for Portable {
    const NAME: &'static str = if cfg!(target_feature = "simd128") {
        "simd128"
    } else {
        "portable"
    };
    const INPUT_LIMIT: f32 = 32767.0;

    /// Codes 0 and 2 of each lane, then 1 and 3.
    type Weights = [i16x8; 2];
    /// Paired in the same way.
    type Quad = [i32; 2];
    type Starts = [i32; 0];

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn weights(self, bytes: i32x4, _zero: u8) -> [i16x8; 2] {
        let pairs: u16x8 = cast(bytes);
        [cast(pairs & u16x8::splat(0xff)), cast(pairs >> 8u32)]
    }

    #[inline(always)]
    fn store_quads(self, codes: [i32x4; 4], quads: &mut [[i32; 2]]) {
        let quads: &mut [[i16; 4]] = cast_slice_mut(&mut quads[..4]);
        for (quad, codes) in quads.iter_mut().zip(codes) {
            let [a, b, c, d] = codes.to_array();
            *quad = [a as i16, c as i16, b as i16, d as i16];
        }
    }

    #[inline(always)]
    fn dot(
        self,
        _narrow: bool,
        sum: i32x4,
        weights: [i16x8; 2],
        quads: &Quads<Self>,
        index: usize,
    ) -> i32x4 {
        let quad = &quads[index];
        sum + weights[0].dot(cast(i32x4::splat(quad[0])))
            + weights[1].dot(cast(i32x4::splat(quad[1])))
    }
}
