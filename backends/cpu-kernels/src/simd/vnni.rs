//! VNNI: one instruction that adds four products of bytes to a 32-bit sum, in its two encodings.

use core::arch::x86_64::*;

use super::avx2::Dot;

/// Intel's cores since Alder Lake and Sapphire Rapids, and AMD's since Zen 5.
#[derive(Clone, Copy)]
pub(crate) struct AvxVnni;

impl Dot for AvxVnni {
    const NAME: &'static str = "avx-vnni";
    const SHORT_SUMS: bool = false;

    fn is_present(_: u64) -> bool {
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

/// Intel's Cascade Lake to Rocket Lake, and AMD's Zen 4. Vectors stay 256 bits wide.
#[derive(Clone, Copy)]
pub(crate) struct Avx512Vnni;

impl Dot for Avx512Vnni {
    const NAME: &'static str = "avx512-vnni";
    const SHORT_SUMS: bool = false;

    fn is_present(saved_state: u64) -> bool {
        const SAVES_MASKS_AND_ZMM: u64 = 0b1110_0000;
        const F_VL: u32 = 1 << 16 | 1 << 31;
        const VNNI: u32 = 1 << 11;
        let features = __cpuid_count(7, 0);
        saved_state & SAVES_MASKS_AND_ZMM == SAVES_MASKS_AND_ZMM
            && features.ebx & F_VL == F_VL
            && features.ecx & VNNI != 0
    }

    #[target_feature(enable = "avx2,fma,f16c,avx512vl,avx512vnni")]
    unsafe fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    unsafe fn dot(_: bool, sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        // SAFETY: the caller knows that the CPU has the instruction.
        unsafe { _mm256_dpbusd_epi32(sum, unsigned, signed) }
    }
}
