//! The skeletons, compiled for each instruction set, and the choice between those.

use bytemuck::{cast_slice, cast_slice_mut};
use tokenrail_quant::Format;

use crate::formats::with_stripe;
use crate::product::Product;
use crate::quantise::{Block, quantise};
use crate::simd::portable::Portable;
use crate::simd::{BLOCK, Simd};
use crate::{PANEL, Queries, Span, attention, page, rowwise};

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

    /// Adds a panel's product with each input to that input's result. Inputs lie end to end, as
    /// `f32` for a float format and as [`Self::quantise`] left them otherwise.
    fn multiply(&self, format: Format, panel: &[u8], inputs: &[u8], results: &mut [[f32; PANEL]]);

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
    let sets: [Option<&'static dyn Kernels>; _] = [
        #[cfg(target_arch = "x86_64")]
        crate::simd::avx2::Avx2::detect().map(|simd| simd as _),
        Some(&Portable),
    ];
    sets.into_iter().flatten()
}

/// The fastest instruction set that this CPU has.
pub fn best() -> &'static dyn Kernels {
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

    fn multiply(&self, format: Format, panel: &[u8], inputs: &[u8], results: &mut [[f32; PANEL]]) {
        with_stripe!(format, P => {
            let panel = cast_slice(panel);
            let product = Product::<S, P> {
                panel,
                count: results.len(),
                inputs: cast_slice(inputs),
                input_stride: panel.len(),
                results: results.as_flattened_mut(),
                result_stride: PANEL,
            };
            product.run(*self);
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
        attention::attend(*self, span, queries, scores, partials);
    }
}
