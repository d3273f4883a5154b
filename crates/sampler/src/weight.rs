//! Probabilities as integers.
//!
//! The exponential here uses only IEEE addition and multiplication, which Rust never fuses or
//! reorders, so it gives the same bits on every target. It has no branches, unlike a library's.

use std::f32::consts::{LN_2, LOG2_E};

/// The weight of the best token. A token less than 2^-40 as likely is never drawn.
pub(crate) const BEST_WEIGHT: u64 = 1 << 40;

/// Just below ln 2^-40: a scaled logit this far behind the best has no weight.
pub(crate) const WEIGHTLESS: f64 = -28.0;

/// The most tokens whose weights can't overflow a `u64`.
pub(crate) const MAX_VOCABULARY: usize = 1 << 23;

/// `BEST_WEIGHT` times e^`exponent`, for an exponent from [`WEIGHTLESS`] to 0.
pub(crate) fn weight(exponent: f32) -> u64 {
    let halvings = (0.5 - exponent * LOG2_E) as u8;
    let rest = exponent + f32::from(halvings) * LN_2;
    let taylor = [1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1., 1.];
    let power = taylor.iter().fold(0.0, |sum, term| sum * rest + term);
    (u64::from((power * (1 << 24) as f32) as u32) << 16) >> halvings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_within_three_millionths_of_the_exponential() {
        assert_eq!(weight(0.0), BEST_WEIGHT);
        assert_eq!(weight(WEIGHTLESS as f32), 0);
        for step in 0..=280_000 {
            let exponent = step as f32 * -1e-4;
            let exact = f64::from(exponent).exp() * BEST_WEIGHT as f64;
            let error = (weight(exponent) as f64 - exact).abs();
            assert!(error <= exact * 3e-6 + 1.0, "{exponent}");
        }
    }
}
