//! Which old pixels make each new one along an axis, and with what weights.

use std::f64::consts::PI;
use std::ops::Range;

/// How neighbouring pixels are weighed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// A triangle.
    Bilinear,
    /// Keys' cubic, with a = -0.5.
    Bicubic,
    /// A windowed sinc of three lobes.
    Lanczos,
}

impl Filter {
    /// The distance at which the weight has become zero.
    fn reach(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| libm::sin(x * PI) / (x * PI);
        let x = distance.abs();
        match self {
            _ if x == 0.0 => 1.0,
            _ if x >= self.reach() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// The most bits after a weight's point. With more, a sum of bytes could overflow 32 bits.
const MAX_BITS: u32 = 22;

/// An axis's weights, in fixed point.
pub struct Taps {
    /// For each new pixel, its first old one and its share of `weights`. From one new pixel to the
    /// next, neither its first old one nor its last goes back.
    spans: Vec<(usize, Range<usize>)>,
    weights: Vec<i16>,
    /// The bits after the point: as many as let the largest weight fit.
    pub bits: u32,
}

impl Taps {
    pub fn new(from: usize, to: usize, filter: Filter) -> Self {
        let scale = from as f64 / to as f64;
        // Shrinking widens the filter, which is the antialiasing.
        let stretch = scale.max(1.0);
        let reach = stretch * if from == to { 0.5 } else { filter.reach() };
        let (mut spans, mut exact, mut largest) = (Vec::new(), Vec::new(), 0.0);
        for new in 0..to {
            let centre = scale * (new as f64 + 0.5);
            let first = (centre - reach + 0.5) as usize;
            let start = exact.len();
            let mut total = 0.0;
            for old in first..from.min((centre + reach + 0.5) as usize) {
                let weight = filter.weight((old as f64 - centre + 0.5) * (1.0 / stretch));
                exact.push(weight);
                total += weight;
            }
            for weight in &mut exact[start..] {
                *weight /= total;
                largest = weight.max(largest);
            }
            spans.push((first, start..exact.len()));
        }
        let fixed = |weight: f64, bits: u32| {
            (weight * f64::from(1 << bits) + 0.5_f64.copysign(weight)) as i32
        };
        let fits = |&bits: &u32| fixed(largest, bits) <= i16::MAX.into();
        let bits = (1..=MAX_BITS).rfind(fits).unwrap_or(1);
        let weights = exact.iter().map(|&weight| fixed(weight, bits) as i16);
        Self {
            spans,
            weights: weights.collect(),
            bits,
        }
    }

    /// For each new pixel from this one on, its first old pixel and the weights from there.
    pub fn from(&self, new: usize) -> impl Iterator<Item = (usize, &[i16])> {
        let spans = self.spans[new..].iter();
        spans.map(|(first, share)| (*first, &self.weights[share.clone()]))
    }
}
