//! Arithmetic on vectors of floats and integers.

use bytemuck::{NoUninit, Pod, bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned};

/// Vectors of 32-bit lanes.
pub(crate) trait Vectors: Copy + Sync + 'static {
    /// 4, 8 or 16.
    const LANES: usize;
    /// Whether the registers hold a tile of more than four inputs.
    const TALL_TILES: bool;

    type Float: Pod;
    type Int: Pod;

    fn splat(self, value: f32) -> Self::Float;
    fn add(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn sub(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn mul(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn div(self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// `a × b + c`, fused or not.
    fn mul_add(self, a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float;
    /// Either operand, if one is NaN.
    fn max(self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// All ones where `a < b`, and zero elsewhere.
    fn less(self, a: Self::Float, b: Self::Float) -> Self::Int;

    fn splat_int(self, value: i32) -> Self::Int;
    fn add_int(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn max_int(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn and(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn xor(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn shift_left(self, a: Self::Int, bits: u32) -> Self::Int;
    /// Shifts zeros in.
    fn shift_right(self, a: Self::Int, bits: u32) -> Self::Int;
    fn to_float(self, a: Self::Int) -> Self::Float;
    /// Sign-extends the first `LANES` values.
    fn load_i16(self, values: &[i16]) -> Self::Int;
    /// Sign-extends the first `LANES` values.
    fn load_i8(self, values: &[i8]) -> Self::Int;
    /// Replaces each byte, which is below 16, by that entry of the table.
    fn look_up(self, table: [u8; 16], indices: Self::Int) -> Self::Int;

    /// Puts each lane of `a` beside that of `b`. The pairs fill two vectors, in the set's own order.
    #[inline(always)]
    fn pair(self, a: Self::Float, b: Self::Float) -> [Self::Float; 2] {
        [a, b]
    }

    /// The [`Self::pair`] of a vector of each value.
    #[inline(always)]
    fn splat_pair(self, [a, b]: &[f32; 2]) -> [Self::Float; 2] {
        [self.splat(*a), self.splat(*b)]
    }

    /// The sum of each pair, in the order that they had before [`Self::pair`].
    #[inline(always)]
    fn add_pairs(self, [a, b]: [Self::Float; 2]) -> Self::Float {
        self.add(a, b)
    }

    /// Asks for a cache line. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// Converts the first `LANES` values, exactly and without forming a subnormal `f32`, which
    /// some CPUs are very slow at.
    #[inline(always)]
    fn load_f16(self, bits: &[i16]) -> Self::Float {
        let bits = self.shift_left(self.load_i16(bits), 13);
        let sign = self.and(bits, self.splat_int(i32::MIN));
        // The largest exponent lands on that of f32, so infinity and NaN survive the rescaling.
        let raised = self.add_int(
            self.and(bits, self.splat_int(0x7fff << 13)),
            self.splat_int((224 << 23) | i32::MIN),
        );
        let normal = self.mul(cast(raised), self.splat(f32::from_bits((127 - 112) << 23)));
        // Both are negative. The second is nearer to zero just where the input is subnormal.
        let subnormal = self.add(self.add(normal, normal), self.splat(1.0 / 16384.0));
        cast(self.xor(self.magnitude(self.max(normal, subnormal)), sign))
    }

    /// The bits of each absolute value. As integers they order NaN above everything else.
    #[inline(always)]
    fn magnitude(self, a: Self::Float) -> Self::Int {
        self.and(cast(a), self.splat_int(i32::MAX))
    }

    /// `a` where the mask is set, and `b` elsewhere.
    #[inline(always)]
    fn select(self, mask: Self::Int, a: Self::Float, b: Self::Float) -> Self::Float {
        cast(self.xor(cast(b), self.and(mask, self.xor(cast(a), cast(b)))))
    }

    /// The first `LANES` values.
    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::Float {
        pod_read_unaligned(cast_slice(&values[..Self::LANES]))
    }

    /// The first `LANES` words.
    #[inline(always)]
    fn load_words(self, words: &[u32]) -> Self::Int {
        pod_read_unaligned(cast_slice(&words[..Self::LANES]))
    }

    /// Overwrites the first `LANES` values.
    #[inline(always)]
    fn store(self, vector: Self::Float, values: &mut [f32]) {
        cast_slice_mut(&mut values[..Self::LANES]).copy_from_slice(bytes_of(&vector));
    }
}

/// A vector's lanes.
#[inline(always)]
pub(crate) fn lanes<T: Pod>(vector: &impl NoUninit) -> &[T] {
    cast_slice(core::slice::from_ref(vector))
}
