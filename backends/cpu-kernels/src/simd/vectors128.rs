//! 128-bit vectors through `wide`: SIMD128 in wasm, SSE2 or NEON natively, and scalar elsewhere.

use bytemuck::cast;
use wide::{f32x4, i32x4, u8x16, u32x4};

use super::Vectors;

/// Marks a token that uses these vectors.
pub(crate) trait Vectors128: Copy + Sync + 'static {
    /// As [`Vectors::mul_add`].
    #[inline(always)]
    fn fused(a: f32x4, b: f32x4, c: f32x4) -> f32x4 {
        a.mul_add(b, c)
    }

    /// As [`Vectors::look_up`]. SSE2 has no instruction for it, and takes dozens.
    #[cfg_attr(target_arch = "x86_64", inline(never))]
    #[cfg_attr(not(target_arch = "x86_64"), inline(always))]
    fn shuffle(table: u8x16, indices: u8x16) -> u8x16 {
        table.shuffle(indices)
    }
}

macro_rules! inlined {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $out:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $out $body
    )*};
}

impl<T: Vectors128> Vectors for T {
    const LANES: usize = 4;
    const TALL_TILES: bool = cfg!(target_arch = "aarch64");

    type Float = f32x4;
    type Int = i32x4;

    inlined! {
        fn splat(value: f32) -> f32x4 { f32x4::splat(value) }
        fn add(a: f32x4, b: f32x4) -> f32x4 { a + b }
        fn sub(a: f32x4, b: f32x4) -> f32x4 { a - b }
        fn mul(a: f32x4, b: f32x4) -> f32x4 { a * b }
        fn div(a: f32x4, b: f32x4) -> f32x4 { a / b }
        fn mul_add(a: f32x4, b: f32x4, c: f32x4) -> f32x4 { T::fused(a, b, c) }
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
        fn look_up(table: [u8; 16], at: i32x4) -> i32x4 { cast(T::shuffle(cast(table), cast(at))) }
    }

    #[inline(always)]
    fn load_i16(self, values: &[i16]) -> i32x4 {
        let values = &values[..4];
        #[cfg(target_feature = "simd128")]
        // SAFETY: it reads four values, which are there.
        return unsafe { core::arch::wasm32::i32x4_load_extend_i16x4(values.as_ptr()) }.into();
        #[cfg(not(target_feature = "simd128"))]
        {
            let values: wide::u16x8 = cast([
                bytemuck::pod_read_unaligned(bytemuck::cast_slice(values)),
                0u64,
            ]);
            cast::<_, i32x4>(values.interleave_low(values)) >> 16u32
        }
    }

    #[inline(always)]
    fn load_i8(self, values: &[i8]) -> i32x4 {
        let word: i32 = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..4]));
        #[cfg(target_feature = "simd128")]
        {
            use core::arch::wasm32::*;
            i32x4_extend_low_i16x8(i16x8_extend_low_i8x16(i32x4_splat(word))).into()
        }
        #[cfg(not(target_feature = "simd128"))]
        {
            let bytes: u8x16 = cast([word, 0, 0, 0]);
            let pairs: wide::u16x8 = cast(bytes.interleave_low(bytes));
            cast::<_, i32x4>(pairs.interleave_low(pairs)) >> 24u32
        }
    }
}
