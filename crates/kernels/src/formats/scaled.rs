//! What the formats with one `f16` scale for each 32 codes have in common.

use bytemuck::{Pod, Zeroable};

use super::{Line, Packed, Stripe, Sums};
use crate::PANEL;
use crate::quantise::Block;
use crate::simd::{BLOCK, QUAD, Simd};

/// The codes of one block of each row, as unsigned numbers.
pub(crate) trait Codes: Pod {
    /// The code of zero: the middle of their range, and a power of two.
    const ZERO: u8;
    /// What the file's bytes are XORed with, to make them unsigned.
    const FLIP: u8 = 0;

    /// Four bytes of the file's block from each row, then the next four, and so on.
    fn lines(&self) -> &[Line] {
        bytemuck::cast_slice(core::slice::from_ref(self))
    }

    /// The codes in one quad of columns, for `LANES` rows from `row` on.
    fn load<S: Simd>(&self, simd: S, quad: usize, row: usize) -> S::Int;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Scaled<C> {
    scales: [i16; PANEL],
    codes: C,
}

// SAFETY: both fields are plain data.
unsafe impl<C: Codes> Zeroable for Scaled<C> {}
// SAFETY: as above, and codes are whole lines of bytes, so there is no padding.
unsafe impl<C: Codes> Pod for Scaled<C> {}

impl<C: Codes> Scaled<C> {
    #[inline(always)]
    fn add_quad<S: Simd, const NARROW: bool, const V: usize, const T: usize>(
        &self,
        simd: S,
        quad: usize,
        first_row: usize,
        inputs: [&Block<S>; T],
        sums: &mut [[S::Int; V]; T],
    ) {
        let mut weights = [simd.weights(simd.splat_int(0), 0); V];
        for (v, weights) in weights.iter_mut().enumerate() {
            let codes = self.codes.load(simd, quad, first_row + v * S::LANES);
            *weights = simd.weights(codes, C::ZERO);
        }
        for t in 0..T {
            for v in 0..V {
                sums[t][v] = simd.dot::<NARROW>(sums[t][v], weights[v], &inputs[t].quads[quad]);
            }
        }
    }

    /// The integer products of one block.
    #[inline(always)]
    fn dot<S: Simd, const NARROW: bool, const V: usize, const T: usize>(
        &self,
        simd: S,
        first_row: usize,
        inputs: [&Block<S>; T],
    ) -> [[S::Int; V]; T] {
        let mut sums = [[simd.splat_int(0); V]; T];
        let wanted = simd.opaque(u8::MAX);
        macro_rules! add_quads {
            ($($quad:literal)*) => {$(
                if $quad == 0 || wanted & (1 << $quad) != 0 {
                    self.add_quad::<S, NARROW, V, T>(simd, $quad, first_row, inputs, &mut sums);
                }
            )*};
        }
        // Quads four apart go together, since 4-bit formats keep them in the same bytes.
        add_quads!(0 4 1 5 2 6 3 7);
        for sum in sums.as_flattened_mut() {
            *sum = simd.total::<NARROW>(*sum);
        }
        sums
    }
}

impl<C: Codes> Stripe for Scaled<C> {
    type Input<S: Simd> = Block<S>;
    const INTEGER: bool = true;

    #[inline(always)]
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        first_row: usize,
        inputs: [&Block<S>; T],
        sums: &mut Sums<S, V, T>,
    ) {
        let products = if C::ZERO <= 16 {
            self.dot::<S, true, V, T>(simd, first_row, inputs)
        } else {
            self.dot::<S, false, V, T>(simd, first_row, inputs)
        };
        let mut scales = [simd.splat(0.0); V];
        for (v, scales) in scales.iter_mut().enumerate() {
            *scales = simd.load_f16(&self.scales[first_row + v * S::LANES..]);
        }
        for t in 0..T {
            let negated_sum = if S::SIGNED_WEIGHTS {
                0
            } else {
                inputs[t].negated_sum
            };
            let excess = simd.shift_left(simd.splat_int(negated_sum), C::ZERO.ilog2());
            let input_scale = simd.splat(inputs[t].scale);
            for v in 0..V {
                let product = simd.to_float(simd.add_int(products[t][v], excess));
                sums[t][v] = simd.mul_add(product, simd.mul(scales[v], input_scale), sums[t][v]);
            }
        }
    }
}

impl<C: Codes> Packed for Scaled<C> {
    const COLUMNS: usize = BLOCK;

    #[inline]
    fn pack(&mut self, row: usize, bytes: &[u8]) {
        self.scales[row] = i16::from_le_bytes([bytes[0], bytes[1]]);
        let lines: &mut [Line] = bytemuck::cast_slice_mut(core::slice::from_mut(&mut self.codes));
        for (line, quad) in lines.iter_mut().zip(bytes[2..].as_chunks::<QUAD>().0) {
            line[row] = flip::<C>(*quad);
        }
    }

    fn unpack(&self, row: usize, bytes: &mut [u8]) {
        bytes[..2].copy_from_slice(&self.scales[row].to_le_bytes());
        for (line, quad) in self.codes.lines().iter().zip(bytes[2..].as_chunks_mut().0) {
            *quad = flip::<C>(line[row]);
        }
    }
}

fn flip<C: Codes>(quad: [u8; QUAD]) -> [u8; QUAD] {
    (u32::from_ne_bytes(quad) ^ u32::from_ne_bytes([C::FLIP; QUAD])).to_ne_bytes()
}
