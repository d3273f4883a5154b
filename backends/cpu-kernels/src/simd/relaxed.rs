//! WebAssembly's relaxed SIMD: fused multiply-add, and a dot product of bytes.
//!
//! The dot product's second operand is meant to have seven bits. If it has eight, an engine reads
//! them as signed or as unsigned, as its CPU does, and the specification has it keep to one choice.
//! So that choice is looked up once, and eight-bit weights are given in the form that it reads.

use core::arch::wasm32::*;
use core::hint::black_box;

use bytemuck::{cast, cast_slice_mut};
use wide::{f32x4, i32x4, u8x16};

use super::vectors128::Vectors128;
use super::{CENTRE, Quads, Simd, Vectors};

/// A module with these instructions only loads where they exist, so the token proves nothing more.
#[derive(Clone, Copy)]
pub(crate) struct Relaxed {
    signed: bool,
}

impl Relaxed {
    pub(crate) fn detect() -> &'static Self {
        let sum = dot(i8x16_splat(1), black_box(u8x16_splat(0x80)), i32x4_splat(0));
        match i32x4_extract_lane::<0>(sum) < 0 {
            true => &Self { signed: true },
            false => &Self { signed: false },
        }
    }
}

#[inline]
#[target_feature(enable = "relaxed-simd")]
fn dot(inputs: v128, weights: v128, sum: v128) -> v128 {
    i32x4_relaxed_dot_i8x16_i7x16_add(inputs, weights, sum)
}

impl Vectors128 for Relaxed {
    #[inline(always)]
    fn fused(a: f32x4, b: f32x4, c: f32x4) -> f32x4 {
        cast(f32x4_relaxed_madd(cast(a), cast(b), cast(c)))
    }

    #[inline(always)]
    fn shuffle(table: u8x16, indices: u8x16) -> u8x16 {
        cast(i8x16_relaxed_swizzle(cast(table), cast(indices)))
    }
}

impl Simd for Relaxed {
    const NAME: &'static str = "relaxed-simd";
    const INPUT_LIMIT: f32 = 127.0;

    type Weights = v128;
    type Quad = i32;
    type Starts = [i32; 3];

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "relaxed-simd")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        enabled(kernel)
    }

    #[inline(always)]
    fn centre(self) -> u8 {
        if self.signed { 0 } else { CENTRE }
    }

    #[inline(always)]
    fn weights(self, bytes: i32x4, zero: u8) -> v128 {
        match zero {
            CENTRE => self.centred(bytes, zero),
            _ => cast(bytes),
        }
    }

    #[inline(always)]
    fn centred(self, bytes: i32x4, zero: u8) -> v128 {
        u8x16_add(cast(bytes), u8x16_splat(self.centre().wrapping_sub(zero)))
    }

    /// On x86 two neighbouring products may saturate in 16 bits, as with AVX2.
    #[inline(always)]
    fn extent(self, inputs: f32x4) -> i32x4 {
        let neighbours = i32x4_shuffle::<1, 0, 3, 2>(cast(inputs), cast(inputs));
        let pairs = if self.signed {
            inputs
        } else {
            inputs + cast::<_, f32x4>(neighbours)
        };
        self.max_int(self.magnitude(inputs), self.magnitude(pairs))
    }

    #[inline(always)]
    fn store_quads(self, codes: [i32x4; 4], quads: &mut [i32]) {
        let [a, b, c, d]: [v128; 4] = cast(codes);
        let bytes = i8x16_narrow_i16x8(i16x8_narrow_i32x4(a, b), i16x8_narrow_i32x4(c, d));
        cast_slice_mut(&mut quads[..4]).copy_from_slice(&cast::<_, [u8; 16]>(bytes));
    }

    #[inline(always)]
    fn dot(self, _: bool, sum: i32x4, weights: v128, quads: &Quads<Self>, index: usize) -> i32x4 {
        cast(dot(i32x4_splat(quads[index]), weights, cast(sum)))
    }
}
