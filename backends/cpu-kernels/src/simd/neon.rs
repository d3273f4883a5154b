//! NEON with the dot-product extension, in Arm CPUs since about 2018, and with the matrix products
//! of i8mm, since about 2021.

use core::arch::aarch64::*;
use core::arch::asm;

use bytemuck::{cast, cast_slice_mut};
use wide::{i8x16, i32x4};

use super::vectors128::Vectors128;
use super::{CENTRE, Quads, Simd};

/// Proof that the CPU has the dot-product instructions, and with `I8MM` the matrix products too.
#[derive(Clone, Copy)]
pub(crate) struct Neon<const I8MM: bool>(());

impl<const I8MM: bool> Neon<I8MM> {
    /// Linux is asked. Other systems have what their target always has, as Apple's has dot products.
    pub(crate) fn detect() -> Option<&'static Self> {
        const AT_HWCAP: u64 = 16;
        const AT_HWCAP2: u64 = 26;
        const HWCAP_ASIMDDP: u64 = 1 << 20;
        const HWCAP2_I8MM: u64 = 1 << 13;
        let has_dot = cfg!(target_feature = "dotprod") || reported(AT_HWCAP) & HWCAP_ASIMDDP != 0;
        let has_i8mm = cfg!(target_feature = "i8mm") || reported(AT_HWCAP2) & HWCAP2_I8MM != 0;
        (has_dot && (has_i8mm || !I8MM)).then_some(&Self(()))
    }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn reported(kind: u64) -> u64 {
    // SAFETY: this is the C library's signature, and any argument is allowed.
    unsafe extern "C" {
        safe fn getauxval(kind: u64) -> u64;
    }
    getauxval(kind)
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn reported(_kind: u64) -> u64 {
    0
}

/// The intrinsics for this instruction and the next are not stable yet.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const LANE: usize>(mut sum: int32x4_t, weights: int8x16_t, quads: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction is enabled, and touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
            inout(vreg) sum,
            in(vreg) weights,
            in(vreg) quads,
            const LANE,
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Adds the dot product of each half of `a` with each half of `b`.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sums: int32x4_t, a: int64x2_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction is enabled, and touches only these registers.
    unsafe {
        asm!(
            "smmla {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// The four quads that this one is among.
#[inline(always)]
fn four(quads: &[i32; 8], index: usize) -> i32x4 {
    cast::<_, [i32x4; 2]>(*quads)[index / 4]
}

impl<const I8MM: bool> Vectors128 for Neon<I8MM> {}

impl<const I8MM: bool> Simd for Neon<I8MM> {
    const NAME: &'static str = if I8MM { "neon-i8mm" } else { "neon-dot" };
    const INPUT_LIMIT: f32 = 127.0;
    const SIGNED_WEIGHTS: bool = true;
    const SQUARES: bool = I8MM;

    type Weights = i8x16;
    type Quad = i32;
    type Starts = [i32; 0];

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn with_dot<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        if const { I8MM } {
            // SAFETY: the token proves that the CPU has the instructions.
            unsafe { with_i8mm(kernel) }
        } else {
            // SAFETY: as above.
            unsafe { with_dot(kernel) }
        }
    }

    #[inline(always)]
    fn plain(self) -> impl Simd {
        Neon::<false>(())
    }

    #[inline(always)]
    fn opaque(self, value: usize) -> usize {
        value
    }

    #[inline(always)]
    fn weights(self, bytes: i32x4, zero: u8) -> i8x16 {
        // Other formats' codes are below 128, and so read the same with a sign.
        self.centred(bytes, if zero == CENTRE { zero } else { 0 })
    }

    #[inline(always)]
    fn centred(self, bytes: i32x4, zero: u8) -> i8x16 {
        cast::<_, i8x16>(bytes) - i8x16::splat(zero.cast_signed())
    }

    #[inline(always)]
    fn store_quads(self, codes: [i32x4; 4], quads: &mut [i32]) {
        let bytes: &mut [i8] = cast_slice_mut(&mut quads[..4]);
        for (byte, code) in bytes.iter_mut().zip(cast::<_, [i32; 16]>(codes)) {
            *byte = code as i8;
        }
    }

    #[inline(always)]
    fn dot(self, _: bool, sum: i32x4, weights: i8x16, quads: &Quads<Self>, index: usize) -> i32x4 {
        let (sum, weights, quads) = (sum.into(), weights.into(), four(quads, index).into());
        // SAFETY: the token proves that the CPU has the instruction.
        cast(unsafe {
            match index % 4 {
                0 => sdot::<0>(sum, weights, quads),
                1 => sdot::<1>(sum, weights, quads),
                2 => sdot::<2>(sum, weights, quads),
                _ => sdot::<3>(sum, weights, quads),
            }
        })
    }

    /// Both quads of the first two rows, then those of the other two.
    #[inline(always)]
    fn squared(self, weights: [i8x16; 2]) -> [i8x16; 2] {
        let [a, b]: [int32x4_t; 2] = cast(weights);
        match I8MM {
            // SAFETY: every 64-bit Arm target has NEON.
            true => cast(unsafe { [vzip1q_s32(a, b), vzip2q_s32(a, b)] }),
            false => weights,
        }
    }

    /// Each sum is of two rows, for the first input and then for the second.
    #[inline(always)]
    fn dot_squares(
        self,
        sums: [i32x4; 2],
        weights: [i8x16; 2],
        [first, second]: [&Quads<Self>; 2],
        index: usize,
    ) -> [i32x4; 2] {
        assert!(I8MM);
        let (a, b) = (cast(four(first, index)), cast(four(second, index)));
        // SAFETY: with `I8MM`, the token proves that the CPU has the instructions.
        cast(unsafe {
            let inputs = match index % 4 {
                0 => vzip1q_s64(a, b),
                _ => vzip2q_s64(a, b),
            };
            [
                smmla(sums[0].into(), inputs, weights[0].into()),
                smmla(sums[1].into(), inputs, weights[1].into()),
            ]
        })
    }

    #[inline(always)]
    fn unsquared(self, sums: [i32x4; 2]) -> [i32x4; 2] {
        let [a, b]: [int64x2_t; 2] = cast(sums);
        // SAFETY: every 64-bit Arm target has NEON.
        cast(unsafe { [vzip1q_s64(a, b), vzip2q_s64(a, b)] })
    }
}
