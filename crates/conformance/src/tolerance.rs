//! How far a back end may be from the reference.

use std::ops::{Mul, MulAssign};

use tokenrail_plan::Rounding;
use tokenrail_quant::Format;

/// For sums of `f32` products in any order.
pub(crate) const FLOAT_TOLERANCE: f32 = 2e-5;
/// For 16-bit keys and values.
pub(crate) const CACHE_TOLERANCE: f32 = 1e-3;
/// For 8-bit keys and values.
pub(crate) const NARROW_CACHE_TOLERANCE: f32 = 6e-2;
/// For a quantised matrix. Its offsets may be taken off after a sum, which loses a few bits.
/// Activations rounded to 8 bits cost up to 0.7% of a typical result, and the worst of many results
/// is several times further off.
pub(crate) const QUANTISED_TOLERANCE: Tolerance = Tolerance {
    unrounded: 3e-4,
    rounded: 3e-2,
};

/// One for each [`Rounding`] that a back end may declare.
#[derive(Clone, Copy)]
pub(crate) struct Tolerance {
    unrounded: f32,
    rounded: f32,
}

impl Tolerance {
    pub(crate) fn under(self, rounding: Rounding) -> f32 {
        match rounding {
            Rounding::None => self.unrounded,
            Rounding::Inputs => self.rounded,
        }
    }

    pub(crate) fn max(self, least: f32) -> Self {
        Self {
            unrounded: self.unrounded.max(least),
            rounded: self.rounded.max(least),
        }
    }
}

impl From<f32> for Tolerance {
    fn from(any: f32) -> Self {
        Self {
            unrounded: any,
            rounded: any,
        }
    }
}

impl Mul<f32> for Tolerance {
    type Output = Self;

    fn mul(self, factor: f32) -> Self {
        Self {
            unrounded: self.unrounded * factor,
            rounded: self.rounded * factor,
        }
    }
}

impl MulAssign<f32> for Tolerance {
    fn mul_assign(&mut self, factor: f32) {
        *self = *self * factor;
    }
}

/// The tolerance for products with matrices of these formats.
pub(crate) fn product_tolerance(formats: &[Format]) -> Tolerance {
    match formats.iter().any(|format| format.is_quantised()) {
        true => QUANTISED_TOLERANCE,
        false => FLOAT_TOLERANCE.into(),
    }
}
