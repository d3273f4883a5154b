//! 128-bit vectors through `wide`: SIMD128 in wasm, SSE2 or NEON natively, and scalar elsewhere.
//!
//! The one integer dot product that all of these have takes pairs of 16-bit values. So weights are
//! widened in registers, and inputs get 16-bit codes at no cost.

use bytemuck::{cast, cast_slice_mut};
use wide::{f32x4, i16x8, i32x4, u16x8, u32x4};

use super::Simd;

/// Runs anywhere.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

macro_rules! inlined {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $out:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $out $body
    )*};
}

impl Simd for Portable {
    const NAME: &'static str = if cfg!(target_feature = "simd128") {
        "simd128"
    } else {
        "portable"
    };
    const LANES: usize = 4;
    const TALL_TILES: bool = false;
    const INPUT_LIMIT: f32 = 32767.0;

    type Float = f32x4;
    type Int = i32x4;
    /// Codes 0 and 2 of each lane, then 1 and 3.
    type Weights = [i16x8; 2];
    /// Paired in the same way.
    type Quad = [i32; 2];

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    inlined! {
        fn splat(value: f32) -> f32x4 { f32x4::splat(value) }
        fn add(a: f32x4, b: f32x4) -> f32x4 { a + b }
        fn sub(a: f32x4, b: f32x4) -> f32x4 { a - b }
        fn mul(a: f32x4, b: f32x4) -> f32x4 { a * b }
        fn div(a: f32x4, b: f32x4) -> f32x4 { a / b }
        fn mul_add(a: f32x4, b: f32x4, c: f32x4) -> f32x4 { a.mul_add(b, c) }
        fn max(a: f32x4, b: f32x4) -> f32x4 { a.fast_max(b) }
        fn less(a: f32x4, b: f32x4) -> i32x4 { cast(a.simd_lt(b)) }

        fn splat_int(value: i32) -> i32x4 { i32x4::splat(value) }
        fn add_int(a: i32x4, b: i32x4) -> i32x4 { a + b }
        fn max_int(a: i32x4, b: i32x4) -> i32x4 { a.max(b) }
        fn and(a: i32x4, b: i32x4) -> i32x4 { a & b }
        fn xor(a: i32x4, b: i32x4) -> i32x4 { a ^ b }
        fn shift_left(a: i32x4, bits: u32) -> i32x4 { a << bits }
        fn shift_right(a: i32x4, bits: u32) -> i32x4 { cast(cast::<_, u32x4>(a) >> bits) }
        fn to_float(a: i32x4) -> f32x4 { a.round_float() }

        fn weights(bytes: i32x4) -> [i16x8; 2] {
            let pairs: u16x8 = cast(bytes);
            [cast(pairs & u16x8::splat(0xff)), cast(pairs >> 8u32)]
        }
    }

    #[inline(always)]
    fn load_i16(self, values: &[i16]) -> i32x4 {
        let values = &values[..4];
        #[cfg(target_feature = "simd128")]
        // SAFETY: it reads four values, which are there.
        return unsafe { core::arch::wasm32::i32x4_load_extend_i16x4(values.as_ptr()) }.into();
        #[cfg(not(target_feature = "simd128"))]
        {
            let values: u16x8 = cast([
                bytemuck::pod_read_unaligned(bytemuck::cast_slice(values)),
                0u64,
            ]);
            cast::<_, i32x4>(values.interleave_low(values)) >> 16u32
        }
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
    fn dot<const NARROW: bool>(self, sum: i32x4, weights: [i16x8; 2], quad: &[i32; 2]) -> i32x4 {
        sum + weights[0].dot(cast(i32x4::splat(quad[0])))
            + weights[1].dot(cast(i32x4::splat(quad[1])))
    }
}
