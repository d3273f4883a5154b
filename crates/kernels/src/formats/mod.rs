//! How each weight format lies in a panel, and how it is multiplied.
//!
//! A panel is a run of *stripes*, each a few columns of all its rows. It takes exactly the bytes
//! that its rows had in the file, and all-zero bytes are all-zero weights.
//!
//! To add a format, implement [`Stripe`] and [`Packed`] in a new file and add it to `with_stripe`.

pub(crate) mod float;
pub(crate) mod q4_0;
pub(crate) mod q8_0;
mod scaled;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tokenrail_quant::Format;

use crate::PANEL;
use crate::simd::{QUAD, Simd, Vectors};

/// A quad of bytes from each row of a panel.
pub(crate) type Line = [[u8; QUAD]; PANEL];

/// A tile's running results: `V` vectors of panel rows for each of `T` inputs.
pub(crate) type Sums<S, const V: usize, const T: usize> = [[<S as Vectors>::Float; V]; T];

/// Some columns of a panel.
pub(crate) trait Stripe: Pod {
    /// The same columns of one input.
    type Input<S: Simd>: Pod;
    /// Whether products are summed as integers first, which takes more registers.
    const INTEGER: bool;

    /// Adds the products of each input with the `V × LANES` rows from `first_row` on.
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        first_row: usize,
        inputs: [&Self::Input<S>; T],
        sums: &mut Sums<S, V, T>,
    );
}

/// A stripe that holds weights from a file.
pub(crate) trait Packed: Stripe {
    const COLUMNS: usize;
    /// What one row of it takes in the file.
    const ROW_BYTES: usize = size_of::<Self>() / PANEL;

    /// Takes one row's bytes as the file has them.
    fn pack(&mut self, row: usize, bytes: &[u8]);
    /// The inverse of [`Self::pack`].
    fn unpack(&self, row: usize, bytes: &mut [u8]);
}

/// Evaluates `$body` with `$name` as the format's stripe type.
macro_rules! with_stripe {
    ($format:expr, $name:ident => $body:expr) => {
        with_stripe!($format, $name => $body;
            F32 => float::Floats<f32>,
            F16 => float::Floats<$crate::formats::float::Half>,
            BF16 => float::Floats<$crate::formats::float::Brain>,
            Q8_0 => q8_0::Q8,
            Q4_0 => q4_0::Q4,
        )
    };
    ($format:expr, $name:ident => $body:expr;
        $($variant:ident => $module:ident::$stripe:ident $(<$value:ty>)?,)*
    ) => {
        match $format {$(
            tokenrail_quant::Format::$variant => {
                type $name = $crate::formats::$module::$stripe $(<$value>)?;
                $body
            }
        )*}
    };
}
pub(crate) use with_stripe;

/// Writes one row of a matrix, as a file holds it, into a panel of [`PANEL`] times its size.
pub fn pack_row(format: Format, bytes: &[u8], row: usize, panel: &mut [u8]) {
    with_stripe!(format, P => {
        let stripes = cast_slice_mut::<u8, P>(panel).iter_mut();
        for (stripe, bytes) in stripes.zip(bytes.chunks_exact(P::ROW_BYTES)) {
            stripe.pack(row, bytes);
        }
    });
}

/// Reads the values of one row of a panel.
pub fn decode_row(format: Format, panel: &[u8], row: usize, values: &mut [f32]) {
    with_stripe!(format, P => {
        let mut bytes = [0; P::ROW_BYTES];
        let stripes = cast_slice::<u8, P>(panel).iter();
        for (stripe, values) in stripes.zip(values.chunks_exact_mut(P::COLUMNS)) {
            stripe.unpack(row, &mut bytes);
            format.decode(&bytes, values);
        }
    });
}
