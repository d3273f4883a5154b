//! AVX-512 with VNNI: Intel's servers since Cascade Lake, and AMD's cores since Zen 4. One vector
//! holds a value from each row of a panel.

use core::arch::asm;
use core::arch::x86_64::*;

use bytemuck::{bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::avx2::{Avx2, Maddubs, intrinsics};
use super::{Quads, Simd, Vectors};

/// Proof that the CPU has AVX2, and AVX-512's F, DQ, BW, VL and VNNI.
#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(crate) fn detect() -> Option<&'static Self> {
        const SAVES_MASKS_AND_ZMM: u64 = 0b1110_0000;
        const F_DQ_BW_VL: u32 = 1 << 16 | 1 << 17 | 1 << 30 | 1 << 31;
        const VNNI: u32 = 1 << 11;
        Avx2::<Maddubs>::detect()?;
        // SAFETY: AVX2 is detected only where this instruction is enabled.
        let (saved, features) = (unsafe { _xgetbv(0) }, __cpuid_count(7, 0));
        let is_present = saved & SAVES_MASKS_AND_ZMM == SAVES_MASKS_AND_ZMM
            && features.ebx & F_DQ_BW_VL == F_DQ_BW_VL
            && features.ecx & VNNI != 0;
        is_present.then_some(&Self(()))
    }
}

/// As with AVX2, it makes the compiler finish a sum here.
#[inline]
#[target_feature(enable = "avx512f")]
fn pin(mut sum: __m512i) -> __m512i {
    // SAFETY: there is no instruction in it.
    unsafe { asm!("/* {} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

impl Vectors for Avx512 {
    const LANES: usize = 16;
    const TALL_TILES: bool = true;

    type Float = __m512;
    type Int = __m512i;

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }

        fn less(a: __m512, b: __m512) -> __m512i {
            _mm512_movm_epi32(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b))
        }

        fn splat_int(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn add_int(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn max_int(a: __m512i, b: __m512i) -> __m512i { _mm512_max_epi32(a, b) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn to_float(a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }

        fn pair(a: __m512, b: __m512) -> [__m512; 2] {
            [_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b)]
        }

        fn splat_pair(values: &[f32; 2]) -> [__m512; 2] { [cast(_mm512_set1_pd(cast(*values))); 2] }

        fn add_pairs(pairs: [__m512; 2]) -> __m512 {
            let [a, b] = pairs;
            let evens = _mm512_shuffle_ps::<0b10_00_10_00>(a, b);
            _mm512_add_ps(evens, _mm512_shuffle_ps::<0b11_01_11_01>(a, b))
        }

        fn shift_left(a: __m512i, bits: u32) -> __m512i {
            _mm512_sll_epi32(a, _mm_cvtsi32_si128(bits as i32))
        }

        fn shift_right(a: __m512i, bits: u32) -> __m512i {
            _mm512_srl_epi32(a, _mm_cvtsi32_si128(bits as i32))
        }

        fn look_up(table: [u8; 16], indices: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(table)), indices)
        }

        fn load_i16(values: &[i16]) -> __m512i {
            _mm512_cvtepi16_epi32(pod_read_unaligned(cast_slice(&values[..16])))
        }

        fn load_i8(values: &[i8]) -> __m512i {
            _mm512_cvtepi8_epi32(pod_read_unaligned(cast_slice(&values[..16])))
        }

        fn load_f16(bits: &[i16]) -> __m512 {
            _mm512_cvtph_ps(pod_read_unaligned(cast_slice(&bits[..16])))
        }
    }
}

impl Simd for Avx512 {
    const NAME: &'static str = "avx512-vnni";
    const INPUT_LIMIT: f32 = 127.0;

    type Weights = __m512i;
    type Quad = i32;
    type Starts = [i32; 0];

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe { enabled(kernel) }
    }

    #[inline(always)]
    fn opaque(self, value: usize) -> usize {
        value
    }

    #[inline(always)]
    fn weights(self, bytes: __m512i, _zero: u8) -> __m512i {
        bytes
    }

    intrinsics! {
        /// A block is just the first two.
        fn store_quads(codes: [__m512i; 4], quads: &mut [i32]) {
            let bytes = [_mm512_cvtepi32_epi8(codes[0]), _mm512_cvtepi32_epi8(codes[1])];
            cast_slice_mut(&mut quads[..8]).copy_from_slice(bytes_of(&bytes));
        }

        fn dot(_narrow: bool, sum: __m512i, weights: __m512i, quads: &Quads<Self>, index: usize) -> __m512i {
            pin(_mm512_dpbusd_epi32(sum, weights, _mm512_set1_epi32(quads[index])))
        }

        fn settle(value: __m512) -> __m512 { cast(pin(cast(value))) }
    }
}
