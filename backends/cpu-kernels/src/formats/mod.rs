//! How each kind of weight lies in a panel, and how it is multiplied.
//!
//! A quantised format needs nothing here but its name in `with_panel`. Those that differ only in their
//! tables share their code, and are listed together, the one with the largest entry first.

mod bits;
pub(crate) mod float;
pub(crate) mod quantised;
mod rows;

use bytemuck::Pod;

use crate::product::Prefetcher;
use crate::simd::{Simd, Vectors};
use crate::{Layout, PANEL};

/// A tile's running results: `V` vectors of panel rows for each of `T` inputs.
pub(crate) type Sums<S, const V: usize, const T: usize> = [[<S as Vectors>::Float; V]; T];

/// A view of a panel, as a run of *stripes*: a few columns of all its rows.
pub(crate) trait Panel: Copy {
    /// A stripe's columns of one input.
    type Input<S: Simd>: Pod;
    /// Whether products are summed as integers first, which takes more registers.
    const INTEGER: bool;
    /// Whether it gets a tile for each number of inputs. Otherwise it has only those for one input
    /// and for the most, which takes a third of the code.
    const EVERY_TILE: bool = true;
    /// Whether its even and its odd columns may be summed apart.
    const MAY_PAIR: bool = false;
    /// Bytes of each plane that are read between two steps of the prefetcher.
    const STEP_BYTES: usize;

    fn stripes(&self) -> usize;

    /// The bytes that it has in each plane.
    fn strand_bytes(&self) -> usize;

    /// The same, with each plane cut to [`Self::stripes`], so that the compiler knows their sizes.
    fn trimmed(self) -> Self;

    /// Adds the products of each input with one stripe's `V × LANES` rows from `first_row` on.
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        stripe_and_first_row: (usize, usize),
        inputs: [&Self::Input<S>; T],
        sums: &mut Sums<S, V, T>,
        prefetcher: &mut Prefetcher,
    );
}

/// A panel of a matrix from a file.
pub(crate) trait Packed<'a> {
    fn new(layout: &Layout, matrix: &'a [u8], panel: usize) -> Self;
    /// As [`Kernels::multiply`](crate::Kernels::multiply).
    fn multiply<S: Simd>(self, simd: S, inputs: &[u8], results: &mut [[f32; PANEL]]);
    /// As [`pack_row`].
    fn pack(layout: &Layout, matrix: &mut [u8], row: usize, bytes: &[u8]);
    /// As [`decode_row`].
    fn decode(layout: &Layout, matrix: &'a [u8], row: usize, values: &mut [f32]);
}

/// Evaluates `$body` with `$name` as the format's type of panel.
macro_rules! with_panel {
    ($format:expr, $name:ident => $body:expr) => {
        with_panel!($format, $name => $body;
            F32: Single, F16: Half, BF16: Brain;
            Q8_0, Q4_0, Q5_0, Q4_K, Q6_K, Q4_1, Q5_1, Q2_K, Q3_K, Q5_K, IQ4_NL, IQ4_XS, MXFP4,
            IQ3_XXS_FLAT | IQ3_S_FLAT, IQ2_FLAT | IQ1_M_FLAT, IQ2_XXS_FLAT, IQ1_S_FLAT
        )
    };
    (
        $format:expr, $name:ident => $body:expr;
        $($float:ident: $value:ident),*;
        $($quantised:ident $(| $twin:ident)?),*
    ) => {{
        use tokenrail_quant::Format;
        use $crate::formats::{float, quantised};
        match $format {
            $(Format::$float => {
                type $name<'a> = float::Floats<'a, float::$value>;
                $body
            })*
            $(Format::$quantised $(| Format::$twin)? => {
                const BLOCKS: usize = Format::$quantised.block_len() / $crate::simd::BLOCK;
                type $name<'a> = quantised::Quantised<'a, { Format::$quantised as usize }, BLOCKS>;
                $body
            })*
        }
    }};
}
pub(crate) use with_panel;

/// Writes one row of a matrix, from its bytes as a file holds them.
pub fn pack_row(layout: &Layout, matrix: &mut [u8], row: usize, bytes: &[u8]) {
    with_panel!(layout.format(), P => P::pack(layout, matrix, row, bytes));
}

/// Reads the values of one row of a matrix.
pub fn decode_row(layout: &Layout, matrix: &[u8], row: usize, values: &mut [f32]) {
    with_panel!(layout.format(), P => P::decode(layout, matrix, row, values));
}
