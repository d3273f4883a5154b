//! Formats without blocks, which are multiplied with `f32` inputs.

use core::array::from_fn;
use core::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::{Packed, Panel, Sums};
use crate::product::{self, Prefetcher};
use crate::simd::{QUAD, Simd};
use crate::{Layout, PANEL};

/// A number that converts to `f32`.
pub(crate) trait Value: Pod {
    /// As [`Panel::MAY_PAIR`]. A sum over a cache's slots must not depend on where a sequence starts.
    const MAY_PAIR: bool = true;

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
    const MAY_PAIR: bool = false;

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self]) -> S::Float {
        simd.to_float(simd.load_i16(values))
    }
}

/// The codes of the key-value cache, at half the size.
impl Value for i8 {
    const MAY_PAIR: bool = false;

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self]) -> S::Float {
        simd.to_float(simd.load_i8(values))
    }
}

/// A stripe is four columns, one from each plane.
#[derive(Clone, Copy)]
pub(crate) struct Floats<'a, F>([&'a [[F; PANEL]]; QUAD]);

impl<'a, F> Floats<'a, F> {
    /// Some stripes of columns that lie as four planes, end to end.
    pub(crate) fn within(planes: &'a [[F; PANEL]], stripes: Range<usize>) -> Self {
        Self(from_fn(|plane| {
            &planes[plane * (planes.len() / QUAD)..][stripes.clone()]
        }))
    }
}

impl<F: Value> Floats<'_, F> {
    /// As [`Panel::accumulate`], where the two vectors of sums are pairs for all rows.
    #[inline(always)]
    fn accumulate_pairs<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        (stripe, ahead): (usize, usize),
        inputs: [&[f32; QUAD]; T],
        sums: &mut Sums<S, V, T>,
    ) {
        for (index, [even, odd]) in self.0.as_chunks().0.iter().enumerate() {
            simd.prefetch(even.as_ptr().wrapping_byte_add(ahead).cast());
            simd.prefetch(odd.as_ptr().wrapping_byte_add(ahead).cast());
            let weights = simd.pair(F::load(simd, &even[stripe]), F::load(simd, &odd[stripe]));
            for t in 0..T {
                let inputs = simd.splat_pair(&inputs[t].as_chunks().0[index]);
                for v in 0..V {
                    sums[t][v] = simd.mul_add(weights[v], inputs[v], sums[t][v]);
                }
            }
        }
    }
}

impl<F: Value> Panel for Floats<'_, F> {
    type Input<S: Simd> = [f32; QUAD];
    const INTEGER: bool = false;
    const MAY_PAIR: bool = F::MAY_PAIR;
    const STEP_BYTES: usize = PANEL * size_of::<F>();

    #[inline(always)]
    fn stripes(&self) -> usize {
        self.0[0].len()
    }

    #[inline(always)]
    fn strand_bytes(&self) -> usize {
        size_of_val(self.0[0])
    }

    #[inline(always)]
    fn trimmed(mut self) -> Self {
        let stripes = self.stripes();
        for plane in &mut self.0 {
            *plane = &plane[..stripes];
        }
        self
    }

    #[inline(always)]
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        (stripe, first_row): (usize, usize),
        inputs: [&[f32; QUAD]; T],
        sums: &mut Sums<S, V, T>,
        prefetcher: &mut Prefetcher,
    ) {
        let ahead = prefetcher.step();
        if const { V * S::LANES > PANEL } {
            return self.accumulate_pairs(simd, (stripe, ahead), inputs, sums);
        }
        let wanted = if T > 1 {
            simd.opaque(usize::MAX)
        } else {
            usize::MAX
        };
        for (index, plane) in self.0.iter().enumerate() {
            if index > 0 && wanted & (1 << index) == 0 {
                continue;
            }
            simd.prefetch(plane.as_ptr().wrapping_byte_add(ahead).cast());
            let mut weights = [simd.splat(0.0); V];
            for (v, weights) in weights.iter_mut().enumerate() {
                *weights = F::load(simd, &plane[stripe][first_row + v * S::LANES..]);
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

impl<'a, F: Value> Packed<'a> for Floats<'a, F> {
    fn new(layout: &Layout, matrix: &'a [u8], panel: usize) -> Self {
        Self(from_fn(|plane| {
            cast_slice(&matrix[layout.strand(panel, plane)])
        }))
    }

    fn multiply<S: Simd>(self, simd: S, inputs: &[u8], results: &mut [[f32; PANEL]]) {
        product::multiply(simd.plain(), self, inputs, results);
    }

    fn pack(layout: &Layout, matrix: &mut [u8], row: usize, bytes: &[u8]) {
        for plane in 0..QUAD {
            let strand = &mut matrix[layout.strand(row / PANEL, plane)];
            let columns: &mut [[F; PANEL]] = cast_slice_mut(strand);
            for (column, quad) in columns
                .iter_mut()
                .zip(bytes.chunks_exact(QUAD * size_of::<F>()))
            {
                column[row % PANEL] = pod_read_unaligned::<[F; QUAD]>(quad)[plane];
            }
        }
    }

    fn decode(layout: &Layout, matrix: &'a [u8], row: usize, values: &mut [f32]) {
        let panel = Self::new(layout, matrix, row / PANEL);
        for (stripe, values) in values.chunks_exact_mut(QUAD).enumerate() {
            let quad = panel.0.map(|plane| plane[stripe][row % PANEL]);
            layout.format().decode(bytes_of(&quad), values);
        }
    }
}

#[cfg(test)]
mod tests {
    use core::array::from_fn;

    use super::Value;
    use crate::simd::{Simd, lanes};

    #[test]
    fn every_signed_byte_converts_exactly() {
        fn check<S: Simd>(simd: S) {
            let bytes: [i8; 256] = from_fn(|i| i as i8);
            for bytes in bytes.windows(S::LANES) {
                let expected = bytes.iter().map(|&byte| f32::from(byte));
                let loaded = i8::load(simd, bytes);
                assert!(
                    expected.eq(lanes::<f32>(&loaded).iter().copied()),
                    "{bytes:?}"
                );
            }
        }
        check(crate::simd::portable::Portable);
        #[cfg(target_arch = "x86_64")]
        if let Some(&simd) = crate::simd::avx2::Avx2::<crate::simd::avx2::Maddubs>::detect() {
            check(simd);
        }
    }
}
