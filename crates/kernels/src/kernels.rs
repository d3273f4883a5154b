//! The skeletons, compiled for each instruction set, and the choice between those.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::formats::{Packed, Panel, with_panel};
use crate::product::Product;
use crate::quantise::{Block, quantise};
#[cfg(not(all(target_arch = "wasm32", feature = "relaxed-simd")))]
use crate::simd::portable::Portable;
use crate::simd::{BLOCK, Simd};
use crate::{Layout, PANEL, Queries, Span, attention, page, rowwise};

/// The kernels of one instruction set. Byte slices must be aligned to four.
pub trait Kernels: Sync {
    /// The instruction set.
    fn name(&self) -> &'static str;

    /// RMS normalisation of one row.
    fn normalise(&self, values: &[f32], gains: &[f32], epsilon: f32, output: &mut [f32]);

    /// The size of a row of this many values, once quantised.
    fn quantised_bytes(&self, len: usize) -> usize;

    /// Prepares a row as the input of matrices in any quantised format.
    fn quantise(&self, values: &[f32], output: &mut [u8]);

    /// Adds the product of one of a matrix's panels with each input to that input's result. Inputs lie end to end, as
    /// `f32` for a float format and as [`Self::quantise`] left them otherwise.
    fn multiply(
        &self,
        layout: &Layout,
        matrix: &[u8],
        panel: usize,
        inputs: &[u8],
        results: &mut [[f32; PANEL]],
    );

    /// `gate = silu(gate) × up`.
    fn silu_gate(&self, gates: &mut [[f32; PANEL]], ups: &[[f32; PANEL]]);

    /// Writes one head's key and value to a slot of a page.
    fn store(&self, page: &mut [u8], slot: usize, key: &[f32], value: &[f32]);

    /// Writes each query's partial for a span. `scores` is scratch space.
    fn attend(
        &self,
        span: Span<'_>,
        queries: Queries<'_>,
        scores: &mut [f32],
        partials: &mut [f32],
    );
}

/// Every instruction set that this CPU has, fastest first.
pub fn available() -> impl Iterator<Item = &'static dyn Kernels> {
    #[cfg(target_arch = "x86_64")]
    use crate::simd::avx2::{Avx2, Maddubs};
    #[cfg(target_arch = "x86_64")]
    use crate::simd::vnni::{Avx512Vnni, AvxVnni};

    let sets: [Option<&'static dyn Kernels>; _] = [
        #[cfg(target_arch = "x86_64")]
        match Avx2::<AvxVnni>::detect() {
            Some(simd) => Some(simd),
            None => Avx2::<Avx512Vnni>::detect().map(|simd| simd as _),
        },
        #[cfg(target_arch = "x86_64")]
        Avx2::<Maddubs>::detect().map(|simd| simd as _),
        #[cfg(target_arch = "aarch64")]
        crate::simd::neon::NeonDot::detect().map(|simd| simd as _),
        #[cfg(all(target_arch = "wasm32", feature = "relaxed-simd"))]
        Some(crate::simd::relaxed::Relaxed::detect()),
        #[cfg(not(all(target_arch = "wasm32", feature = "relaxed-simd")))]
        Some(&Portable),
    ];
    sets.into_iter().flatten()
}

/// The fastest instruction set that this CPU has.
pub fn best() -> &'static dyn Kernels {
    #[cfg(all(target_arch = "wasm32", feature = "relaxed-simd"))]
    return crate::simd::relaxed::Relaxed::detect();
    #[cfg(not(all(target_arch = "wasm32", feature = "relaxed-simd")))]
    available().next().unwrap_or(&Portable)
}

/// Compiles an expression with the instructions of a token.
macro_rules! enter {
    ($simd:expr, $body:expr) => {
        $simd.enter(
            #[inline(always)]
            || $body,
        )
    };
}

impl<S: Simd> Kernels for S {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn normalise(&self, values: &[f32], gains: &[f32], epsilon: f32, output: &mut [f32]) {
        enter!(self, rowwise::normalise(values, gains, epsilon, output));
    }

    fn quantised_bytes(&self, len: usize) -> usize {
        len / BLOCK * size_of::<Block<S>>()
    }

    fn quantise(&self, values: &[f32], output: &mut [u8]) {
        enter!(self, quantise(*self, values, cast_slice_mut(output)));
    }

    fn multiply(
        &self,
        layout: &Layout,
        matrix: &[u8],
        panel: usize,
        inputs: &[u8],
        results: &mut [[f32; PANEL]],
    ) {
        with_panel!(layout.format(), P => if const { P::INTEGER } {
            multiply(*self, P::new(layout, matrix, panel), inputs, results);
        } else {
            multiply(self.plain(), P::new(layout, matrix, panel), inputs, results);
        });
    }

    fn silu_gate(&self, gates: &mut [[f32; PANEL]], ups: &[[f32; PANEL]]) {
        let (gates, ups) = (gates.as_flattened_mut(), ups.as_flattened());
        enter!(self, rowwise::silu_gate(*self, gates, ups));
    }

    fn store(&self, page: &mut [u8], slot: usize, key: &[f32], value: &[f32]) {
        enter!(self, page::store(page, slot, key, value));
    }

    fn attend(
        &self,
        span: Span<'_>,
        queries: Queries<'_>,
        scores: &mut [f32],
        partials: &mut [f32],
    ) {
        attention::attend(self.plain(), span, queries, scores, partials);
    }
}

fn multiply<S: Simd, P: Panel>(simd: S, panel: P, inputs: &[u8], results: &mut [[f32; PANEL]]) {
    let product = Product::<S, P> {
        panel,
        count: results.len(),
        inputs: cast_slice(inputs),
        input_stride: panel.stripes(),
        results: results.as_flattened_mut(),
        result_stride: PANEL,
    };
    product.run(simd);
}

#[cfg(test)]
mod tests {
    use bytemuck::bytes_of;
    use tokenrail_quant::Format;

    use super::*;
    use crate::pack_row;

    #[test]
    fn every_f16_weight_converts_exactly() {
        let layout = Layout::new(Format::F16, PANEL, 4).unwrap();
        for kernels in available() {
            for bits in 0..=u16::MAX {
                let mut panel = [[0u16; PANEL]; 4];
                panel[0] = [bits; PANEL];
                let (input, mut result) = ([1f32, 0.0, 0.0, 0.0], [[0.0; PANEL]]);
                kernels.multiply(&layout, bytes_of(&panel), 0, bytes_of(&input), &mut result);
                let mut expected = [0.0];
                Format::F16.decode(&bits.to_le_bytes(), &mut expected);
                let same = |x: &f32| *x == expected[0] || (x.is_nan() && expected[0].is_nan());
                assert!(result[0].iter().all(same), "{bits:#x} gave {result:?}");
            }
        }
    }

    #[test]
    fn extreme_codes_do_not_saturate() {
        let pairs = [
            [1.0, 1.0],
            [-1.0, -1.0],
            [1.0, 0.0],
            [-1.0, 0.5],
            [3e6, 1e6],
        ];
        let formats = Format::ALL.iter().filter(|format| format.is_quantised());
        for (&format, byte) in formats.flat_map(|f| [0x00, 0x7f, 0x80, 0xff].map(|b| (f, b))) {
            // The same byte everywhere, except where that would leave no finite weights but zero.
            let mut row = [byte; 512];
            let row = &mut row[..format.bytes_for(256)];
            for block in row.chunks_mut(format.block_bytes()) {
                let others = if format == Format::Q6_K {
                    192..210
                } else {
                    0..4
                };
                block[others].fill(0x3c);
            }
            let mut weights = [0.0; 256];
            format.decode(row, &mut weights);
            let mut panel = [0u32; 512 * PANEL / 4];
            let (layout, panel) = (
                Layout::new(format, PANEL, 256).unwrap(),
                cast_slice_mut(&mut panel),
            );
            pack_row(&layout, panel, 9, row);

            for (kernels, pair) in available().flat_map(|k| pairs.map(|pair| (k, pair))) {
                let values = [pair; 128];
                let (mut input, mut result) = ([0u32; 256], [[0.0; PANEL]]);
                let input = &mut cast_slice_mut(&mut input)[..kernels.quantised_bytes(256)];
                kernels.quantise(values.as_flattened(), input);
                kernels.multiply(&layout, panel, 0, input, &mut result);
                let terms = weights
                    .iter()
                    .zip(values.as_flattened())
                    .map(|(w, x)| w * x);
                let error = (result[0][9] - terms.clone().sum::<f32>()).abs();
                let allowed = 0.01 * terms.map(f32::abs).sum::<f32>();
                assert!(error <= allowed, "{format} of {byte:#x}, {pair:?}: {error}");
            }
        }
    }

    #[test]
    fn silu_is_accurate_over_its_whole_range() {
        let inputs = (-9000..9000).map(|i| i as f32 * 0.0101);
        for x in inputs.chain([1e6, -1e6, f32::MAX, f32::MIN]) {
            let expected = f64::from(x) / (1.0 + libm::exp(-f64::from(x)));
            for kernels in available() {
                let mut gates = [[x; PANEL]];
                kernels.silu_gate(&mut gates, &[[1.0; PANEL]]);
                let error = (f64::from(gates[0][0]) - expected).abs();
                assert!(error <= 5e-7 * expected.abs() + 1e-25, "{x}: {gates:?}");
            }
        }
    }

    #[test]
    fn normalising_survives_values_whose_squares_overflow() {
        for kernels in available() {
            let mut output = [0.0; 20];
            kernels.normalise(&[-1e30; 20], &[2.0; 20], 1e-5, &mut output);
            assert!(output.iter().all(|x| (x + 2.0).abs() < 1e-6), "{output:?}");
        }
    }
}
