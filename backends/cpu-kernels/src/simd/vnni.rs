//! VNNI: one instruction that adds four products of bytes to a 32-bit sum.

use core::arch::x86_64::*;

use super::avx2::Dot;

/// Without AVX-512, as in Intel's laptops and desktops since Alder Lake.
#[derive(Clone, Copy)]
pub(crate) struct AvxVnni;

impl Dot for AvxVnni {
    const NAME: &'static str = "avx-vnni";
    const SHORT_SUMS: bool = false;

    fn is_present() -> bool {
        const AVX_VNNI: u32 = 1 << 4;
        __cpuid_count(7, 0).eax >= 1 && __cpuid_count(7, 1).eax & AVX_VNNI != 0
    }

    #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
    unsafe fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    unsafe fn dot(_: bool, sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        // SAFETY: the caller knows that the CPU has the instruction.
        unsafe { _mm256_dpbusd_avx_epi32(sum, unsigned, signed) }
    }
}
