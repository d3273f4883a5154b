//! Formats without blocks, which are multiplied with `f32` inputs.

use bytemuck::{Pod, Zeroable, bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned};
use tokenrail_quant::Format;

use super::{Packed, Stripe, Sums};
use crate::PANEL;
use crate::product::Prefetcher;
use crate::simd::{QUAD, Simd};

/// A number that converts to `f32`.
pub(crate) trait Value: Pod {
    /// The first `LANES` values.
    fn load<S: Simd>(simd: S, values: &[Self]) -> S::Float;
}

pub(crate) type Single = f32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Half(i16);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Brain(i16);

impl Value for f32 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self]) -> S::Float {
        simd.load(values)
    }
}

impl Value for Half {
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self]) -> S::Float {
        simd.load_f16(cast_slice(values))
    }
}

impl Value for Brain {
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self]) -> S::Float {
        cast(simd.shift_left(simd.load_i16(cast_slice(values)), 16))
    }
}

/// The codes of the key-value cache.
impl Value for i16 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self]) -> S::Float {
        simd.to_float(simd.load_i16(values))
    }
}

/// Four columns, one after the other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Floats<F>([[F; PANEL]; QUAD]);

impl<F: Value> Stripe for Floats<F> {
    type Input<S: Simd> = [f32; QUAD];
    const INTEGER: bool = false;
    const STEPS: usize = 1;

    #[inline(always)]
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        first_row: usize,
        inputs: [&[f32; QUAD]; T],
        sums: &mut Sums<S, V, T>,
        prefetcher: &mut Prefetcher,
    ) {
        prefetcher.step::<Self>(simd);
        for (index, column) in self.0.iter().enumerate() {
            let mut weights = [simd.splat(0.0); V];
            for (v, weights) in weights.iter_mut().enumerate() {
                *weights = F::load(simd, &column[first_row + v * S::LANES..]);
            }
            for t in 0..T {
                let input = simd.splat(inputs[t][index]);
                for v in 0..V {
                    sums[t][v] = simd.mul_add(weights[v], input, sums[t][v]);
                }
            }
        }
    }
}

impl<F: Value> Packed for Floats<F> {
    fn pack(panel: &mut [Self], row: usize, bytes: &[u8]) {
        let columns: &mut [[F; PANEL]] = cast_slice_mut(panel);
        for (column, bytes) in columns.iter_mut().zip(bytes.chunks_exact(size_of::<F>())) {
            column[row] = pod_read_unaligned(bytes);
        }
    }

    fn decode(panel: &[Self], format: Format, row: usize, values: &mut [f32]) {
        for (stripe, values) in panel.iter().zip(values.chunks_exact_mut(QUAD)) {
            format.decode(bytes_of(&stripe.0.map(|column| column[row])), values);
        }
    }
}
