//! AVX2 with FMA and F16C: x86 CPUs since about 2013.

use core::arch::asm;
use core::arch::x86_64::*;
use core::marker::PhantomData;

use bytemuck::{bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::{Quads, Simd, Vectors};

/// Proof that the CPU has AVX2, FMA, F16C and the instructions of `D`.
#[derive(Clone, Copy)]
pub(crate) struct Avx2<D>(PhantomData<D>);

/// A way to multiply bytes, which is all that later x86 CPUs change here.
pub(crate) trait Dot: Copy + Sync + 'static {
    const NAME: &'static str;
    /// Whether products are added up in 16 bits.
    const SHORT_SUMS: bool;

    /// Whether a CPU with AVX2 has it.
    fn is_present() -> bool;

    /// As [`Simd::enter`].
    ///
    /// # Safety
    /// The CPU has the instructions.
    unsafe fn enter<R>(kernel: impl FnOnce() -> R) -> R;

    /// As [`Simd::dot`].
    ///
    /// # Safety
    /// The CPU has the instructions.
    unsafe fn dot(narrow: bool, sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i;
}

impl<D: Dot> Avx2<D> {
    pub(crate) fn detect() -> Option<&'static Self> {
        const FMA_OSXSAVE_AVX_F16C: u32 = 1 << 12 | 1 << 27 | 1 << 28 | 1 << 29;
        const AVX2: u32 = 1 << 5;
        const SAVES_YMM: u64 = 0b110;
        let has_avx2 = __cpuid(0).eax >= 7
            && __cpuid(1).ecx & FMA_OSXSAVE_AVX_F16C == FMA_OSXSAVE_AVX_F16C
            && __cpuid_count(7, 0).ebx & AVX2 != 0;
        // SAFETY: OSXSAVE, checked above, says that this instruction is enabled.
        let saved = has_avx2.then(|| unsafe { _xgetbv(0) })?;
        (saved & SAVES_YMM == SAVES_YMM && D::is_present()).then_some(&Self(PhantomData))
    }
}

/// AVX2's own multiplication of bytes.
#[derive(Clone, Copy)]
pub(crate) struct Maddubs;

impl Dot for Maddubs {
    const NAME: &'static str = "avx2";
    const SHORT_SUMS: bool = true;

    fn is_present() -> bool {
        true
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    unsafe fn dot(narrow: bool, sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        // SAFETY: the caller knows that the CPU has the instructions.
        unsafe {
            let pairs = _mm256_maddubs_epi16(unsigned, signed);
            if narrow {
                // Each pair is at most 128 times the largest weight.
                _mm256_add_epi16(sum, pairs)
            } else {
                _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            }
        }
    }
}

/// Makes the compiler finish a sum here. Otherwise it reorders a tile's integer additions, one
/// result after another, and spills every weight to the stack to do so.
#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut sum: __m256i) -> __m256i {
    // SAFETY: there is no instruction in it.
    unsafe { asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

/// Defines methods whose bodies call intrinsics on values, never on pointers that they read.
macro_rules! intrinsics {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($($arg:ident: $type:ty),*) $(-> $out:ty)? $body:block
    )*) => {$(
        $(#[$doc])*
        #[inline(always)]
        fn $name(self, $($arg: $type),*) $(-> $out)? {
            // SAFETY: the token proves that the CPU has the instructions.
            unsafe { $body }
        }
    )*};
}
pub(super) use intrinsics;

impl<D: Dot> Vectors for Avx2<D> {
    const LANES: usize = 8;
    const TALL_TILES: bool = true;

    type Float = __m256;
    type Int = __m256i;

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn less(a: __m256, b: __m256) -> __m256i { cast(_mm256_cmp_ps::<_CMP_LT_OQ>(a, b)) }

        fn splat_int(value: i32) -> __m256i { _mm256_set1_epi32(value) }
        fn add_int(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn max_int(a: __m256i, b: __m256i) -> __m256i { _mm256_max_epi32(a, b) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn to_float(a: __m256i) -> __m256 { _mm256_cvtepi32_ps(a) }
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }

        fn shift_left(a: __m256i, bits: u32) -> __m256i {
            _mm256_sll_epi32(a, _mm_cvtsi32_si128(bits as i32))
        }

        fn shift_right(a: __m256i, bits: u32) -> __m256i {
            _mm256_srl_epi32(a, _mm_cvtsi32_si128(bits as i32))
        }

        fn look_up(table: [u8; 16], indices: __m256i) -> __m256i {
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(table)), indices)
        }

        fn load_i16(values: &[i16]) -> __m256i {
            _mm256_cvtepi16_epi32(pod_read_unaligned(cast_slice(&values[..8])))
        }

        fn load_i8(values: &[i8]) -> __m256i {
            _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(pod_read_unaligned(cast_slice(&values[..8]))))
        }

        fn load_f16(bits: &[i16]) -> __m256 {
            _mm256_cvtph_ps(pod_read_unaligned(cast_slice(&bits[..8])))
        }
    }
}

impl<D: Dot> Simd for Avx2<D> {
    const NAME: &'static str = D::NAME;
    const INPUT_LIMIT: f32 = 127.0;

    type Weights = __m256i;
    type Quad = i32;
    type Starts = [i32; 0];

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: the token proves that the CPU has the instructions.
        unsafe { D::enter(kernel) }
    }

    #[inline(always)]
    fn plain(self) -> impl Simd {
        Avx2::<Maddubs>(PhantomData)
    }

    #[inline(always)]
    fn opaque(self, value: usize) -> usize {
        value
    }

    #[inline(always)]
    fn weights(self, bytes: __m256i, _zero: u8) -> __m256i {
        bytes
    }

    intrinsics! {
        /// `maddubs` adds two neighbouring products in 16 bits, and saturates. It can't if the two
        /// inputs add up to at most 128, so their sum counts towards the scale. That costs a third
        /// of a bit on typical inputs, and saves moving signs about in every product.
        fn extent(inputs: __m256) -> __m256i {
            let pairs = match D::SHORT_SUMS {
                true => _mm256_add_ps(inputs, _mm256_permute_ps::<0b10_11_00_01>(inputs)),
                false => inputs,
            };
            let sign = _mm256_set1_ps(-0.0);
            let (inputs, pairs) = (_mm256_andnot_ps(sign, inputs), _mm256_andnot_ps(sign, pairs));
            _mm256_max_epi32(cast(inputs), cast(pairs))
        }

        fn store_quads(codes: [__m256i; 4], quads: &mut [i32]) {
            let [a, b, c, d] = codes;
            let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            let bytes = _mm256_permutevar8x32_epi32(bytes, order);
            cast_slice_mut(&mut quads[..8]).copy_from_slice(bytes_of(&bytes));
        }

        fn dot(narrow: bool, sum: __m256i, weights: __m256i, quads: &Quads<Self>, index: usize) -> __m256i {
            pin(D::dot(narrow, sum, weights, _mm256_set1_epi32(quads[index])))
        }

        fn settle(value: __m256) -> __m256 { cast(pin(cast(value))) }

        fn total(narrow: bool, sum: __m256i) -> __m256i {
            if narrow && D::SHORT_SUMS { pin(_mm256_madd_epi16(sum, _mm256_set1_epi16(1))) } else { sum }
        }
    }
}
