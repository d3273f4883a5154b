//! NEON with the dot-product extension: Arm CPUs since about 2018.

use core::arch::aarch64::*;
use core::arch::asm;

use bytemuck::{cast, cast_slice_mut};
use wide::{i8x16, i32x4};

use super::Simd;
use super::vectors128::Vectors128;

/// Proof that the CPU has the dot-product instructions.
#[derive(Clone, Copy)]
pub(crate) struct NeonDot(());

impl NeonDot {
    /// Apple's targets have them always. Linux is asked, and other systems go without.
    pub(crate) fn detect() -> Option<&'static Self> {
        (cfg!(target_feature = "dotprod") || system_reports_dot()).then_some(&Self(()))
    }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn system_reports_dot() -> bool {
    const AT_HWCAP: u64 = 16;
    const HWCAP_ASIMDDP: u64 = 1 << 20;
    // SAFETY: this is the C library's signature, and any argument is allowed.
    unsafe extern "C" {
        safe fn getauxval(kind: u64) -> u64;
    }
    getauxval(AT_HWCAP) & HWCAP_ASIMDDP != 0
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn system_reports_dot() -> bool {
    false
}

/// The intrinsic for this instruction is not stable yet.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction is enabled, and touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sum,
            in(vreg) a,
            in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

impl Vectors128 for NeonDot {}

impl Simd for NeonDot {
    const NAME: &'static str = "neon-dot";
    const INPUT_LIMIT: f32 = 127.0;
    const SIGNED_WEIGHTS: bool = true;

    type Weights = i8x16;
    type Quad = i32;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe { enabled(kernel) }
    }

    #[inline(always)]
    fn opaque(self, value: u8) -> u8 {
        value
    }

    #[inline(always)]
    fn weights(self, bytes: i32x4, zero: u8) -> i8x16 {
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
    fn dot(self, _narrow: bool, sum: i32x4, weights: i8x16, quad: &i32) -> i32x4 {
        let inputs = i32x4::splat(*quad);
        // SAFETY: the token proves that the CPU has the instruction.
        unsafe { sdot(sum.into(), weights.into(), cast::<_, i8x16>(inputs).into()) }.into()
    }
}
