//! How each weight format lies in a panel, and how it is multiplied.
//!
//! A panel is a run of *stripes*, each a few columns of all its rows. It takes exactly the bytes
//! that its rows had in the file, and all-zero bytes are all-zero weights.
//!
//! A quantised format needs nothing here but its name in `with_stripe`.

mod bits;
pub(crate) mod float;
pub(crate) mod quantised;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tokenrail_quant::Format;

use crate::product::Prefetcher;
use crate::simd::{Simd, Vectors};

/// A tile's running results: `V` vectors of panel rows for each of `T` inputs.
pub(crate) type Sums<S, const V: usize, const T: usize> = [[<S as Vectors>::Float; V]; T];

/// Some columns of a panel.
pub(crate) trait Stripe: Pod {
    /// The same columns of one input.
    type Input<S: Simd>: Pod;
    /// Whether products are summed as integers first, which takes more registers.
    const INTEGER: bool;
    /// How many times [`Self::accumulate`] steps the prefetcher.
    const STEPS: usize;

    /// Adds the products of each input with the `V × LANES` rows from `first_row` on.
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        first_row: usize,
        inputs: [&Self::Input<S>; T],
        sums: &mut Sums<S, V, T>,
        prefetcher: &mut Prefetcher,
    );
}

/// A stripe that holds weights from a file.
pub(crate) trait Packed: Stripe {
    /// Takes one row's bytes as the file has them.
    fn pack(panel: &mut [Self], row: usize, bytes: &[u8]);
    /// Gives one row's values.
    fn decode(panel: &[Self], format: Format, row: usize, values: &mut [f32]);
}

/// Evaluates `$body` with `$name` as the format's stripe type.
macro_rules! with_stripe {
    ($format:expr, $name:ident => $body:expr) => {
        with_stripe!($format, $name => $body;
            F32: Single, F16: Half, BF16: Brain;
            Q8_0, Q4_0, Q5_0, Q4_K, Q6_K
        )
    };
    ($format:expr, $name:ident => $body:expr; $($float:ident: $value:ident),*; $($quantised:ident),*) => {{
        use tokenrail_quant::Format;
        use $crate::formats::{float, quantised};
        match $format {
            $(Format::$float => {
                type $name = float::Floats<float::$value>;
                $body
            })*
            $(Format::$quantised => {
                const SCHEME: tokenrail_quant::Scheme = quantised::scheme(Format::$quantised);
                type $name = quantised::Quantised<
                    { Format::$quantised as usize },
                    { SCHEME.bytes() },
                    { SCHEME.len / $crate::simd::BLOCK },
                >;
                $body
            })*
        }
    }};
}
pub(crate) use with_stripe;

/// Writes one row of a matrix, as a file holds it, into a panel of [`PANEL`](crate::PANEL) times
/// its size.
pub fn pack_row(format: Format, bytes: &[u8], row: usize, panel: &mut [u8]) {
    with_stripe!(format, P => P::pack(cast_slice_mut(panel), row, bytes));
}

/// Reads the values of one row of a panel.
pub fn decode_row(format: Format, panel: &[u8], row: usize, values: &mut [f32]) {
    with_stripe!(format, P => P::decode(cast_slice(panel), format, row, values));
}
