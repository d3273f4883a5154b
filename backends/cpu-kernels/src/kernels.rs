//! The skeletons, compiled for each instruction set, and the choice between those.

use bytemuck::cast_slice_mut;

use crate::formats::{Packed, with_panel};
use crate::quantise::{Block, quantise};
#[cfg(not(all(target_arch = "wasm32", feature = "relaxed-simd")))]
use crate::simd::portable::Portable;
use crate::simd::{BLOCK, Simd};
use crate::{Delta, Head, Layout, PANEL, Queries, Span, attention, page, recurrent, rowwise};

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

    /// `gate = gelu(gate) × up`, with GELU's approximation by `tanh`.
    fn gelu_gate(&self, gates: &mut [[f32; PANEL]], ups: &[[f32; PANEL]]);

    /// `x = sigmoid(x)`, or NaN for what is not finite.
    fn sigmoid(&self, values: &mut [f32]);

    /// `x = silu(x)`.
    fn silu(&self, values: &mut [f32]);

    /// `x = gelu(x)`, by its approximation.
    fn gelu_tanh(&self, values: &mut [f32]);

    /// `x = gelu(x)`.
    fn gelu(&self, values: &mut [f32]);

    /// `x = limit × tanh(x / limit)`.
    fn cap(&self, values: &mut [f32], limit: f32);

    /// Replaces each value by its weighted sum with the same value of three earlier rows, the oldest
    /// first, and moves it in as the latest of them.
    fn convolve(&self, values: &mut [f32], taps: [&[f32]; 4], earlier: [&mut [f32]; 3]);

    /// Moves one head's state on by a token, and gives the head's result.
    fn delta_rule(&self, state: &mut [f32], token: Delta<'_>, output: &mut [f32]);

    /// Writes one head's key and value to a slot of a page.
    fn store(&self, page: &mut [u8], head: Head, slot: usize, key_and_value: [&[f32]; 2]);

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
    use crate::simd::{avx512::Avx512, vnni::AvxVnni};

    let sets: [Option<&'static dyn Kernels>; _] = [
        #[cfg(target_arch = "x86_64")]
        Avx512::detect().map(|simd| simd as _),
        #[cfg(target_arch = "x86_64")]
        Avx2::<AvxVnni>::detect().map(|simd| simd as _),
        #[cfg(target_arch = "x86_64")]
        Avx2::<Maddubs>::detect().map(|simd| simd as _),
        #[cfg(target_arch = "aarch64")]
        crate::simd::neon::Neon::<true>::detect().map(|simd| simd as _),
        #[cfg(target_arch = "aarch64")]
        crate::simd::neon::Neon::<false>::detect().map(|simd| simd as _),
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

/// Passes values through an expression of a vector, compiled with the instructions of a token.
macro_rules! map {
    ($simd:expr, $values:expr, $x:ident => $body:expr) => {
        enter!(
            $simd,
            rowwise::map(
                $simd,
                $values,
                #[inline(always)]
                |$x| $body
            )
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
        (len / BLOCK).saturating_mul(size_of::<Block<S>>())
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
        with_panel!(layout.format(), P => {
            P::new(layout, matrix, panel).multiply(*self, inputs, results);
        });
    }

    fn silu_gate(&self, gates: &mut [[f32; PANEL]], ups: &[[f32; PANEL]]) {
        let (gates, ups) = (gates.as_flattened_mut(), ups.as_flattened());
        enter!(
            self,
            rowwise::gate(
                *self,
                gates,
                ups,
                #[inline(always)]
                |simd, x| rowwise::silu(simd, x)
            )
        );
    }

    fn gelu_gate(&self, gates: &mut [[f32; PANEL]], ups: &[[f32; PANEL]]) {
        let (gates, ups) = (gates.as_flattened_mut(), ups.as_flattened());
        enter!(
            self,
            rowwise::gate(
                *self,
                gates,
                ups,
                #[inline(always)]
                |simd, x| rowwise::gelu_tanh(simd, x)
            )
        );
    }

    fn sigmoid(&self, values: &mut [f32]) {
        map!(*self, values, x => rowwise::sigmoid(*self, x));
    }

    fn silu(&self, values: &mut [f32]) {
        map!(*self, values, x => rowwise::silu(*self, x));
    }

    fn gelu_tanh(&self, values: &mut [f32]) {
        map!(*self, values, x => rowwise::gelu_tanh(*self, x));
    }

    fn convolve(&self, values: &mut [f32], taps: [&[f32]; 4], earlier: [&mut [f32]; 3]) {
        enter!(self, recurrent::convolve(values, taps, earlier));
    }

    fn delta_rule(&self, state: &mut [f32], token: Delta<'_>, output: &mut [f32]) {
        enter!(self, recurrent::delta_rule(state, token, output));
    }

    fn gelu(&self, values: &mut [f32]) {
        map!(*self, values, x => rowwise::gelu(*self, x));
    }

    fn cap(&self, values: &mut [f32], limit: f32) {
        map!(*self, values, x => rowwise::cap(*self, x, limit));
    }

    fn store(&self, page: &mut [u8], head: Head, slot: usize, key_and_value: [&[f32]; 2]) {
        match head.narrow {
            true => enter!(self, page::store::<i8>(page, head, slot, key_and_value)),
            false => enter!(self, page::store::<i16>(page, head, slot, key_and_value)),
        }
    }

    fn attend(
        &self,
        span: Span<'_>,
        queries: Queries<'_>,
        scores: &mut [f32],
        partials: &mut [f32],
    ) {
        match queries.head.narrow {
            true => attention::attend::<_, i8>(self.plain(), span, queries, scores, partials),
            false => attention::attend::<_, i16>(self.plain(), span, queries, scores, partials),
        }
    }
}
