//! Rotary position embeddings.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::Row;

/// Which two values of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pairing {
    /// `2i` and `2i + 1`, as in GGUF's Llama.
    Adjacent,
    /// `i` and `i + pairs`, as in transformers.
    Halves,
}

/// A rotation of each pair `(a, b)` to `(a·cos − b·sin, a·sin + b·cos)`. The pairs make up the start
/// of a head, and any values after them stay as they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rope {
    /// Which values are paired.
    pub pairing: Pairing,
    /// Radians per position, for each pair.
    pub frequencies: Vec<f32>,
    /// Multiplies each cosine and sine.
    pub magnitude: f32,
    /// What a long sequence has instead of `frequencies`.
    pub long: Option<LongRope>,
    /// How the magnitude rises with the position.
    pub growth: Option<Growth>,
    /// For each pair, which of a row's [offsets](crate::Placing) it takes. Pairs past its end take
    /// the first.
    pub axes: Vec<u8>,
}

/// A factor of `1 + rate × ln(1 + floor(position / period))`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    /// How fast it rises.
    pub rate: f32,
    /// The positions between its rises.
    pub period: NonZeroU32,
}

/// Other frequencies for every position of a sequence, once that passes a length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LongRope {
    /// The longest sequence that does without them.
    pub after: u32,
    /// One for each pair.
    pub frequencies: Vec<f32>,
}

impl Rope {
    /// A pure rotation, the same for sequences of any length.
    pub fn new(pairing: Pairing, frequencies: Vec<f32>) -> Self {
        Self {
            pairing,
            frequencies,
            magnitude: 1.0,
            long: None,
            growth: None,
            axes: Vec::new(),
        }
    }

    /// `[cos, sin]` for each pair. Every back end takes its angles from here, since a GPU's `sin`
    /// is only accurate near zero. The angle is rounded to `f32` as it was in training.
    pub fn turns(&self, row: &Row) -> impl Iterator<Item = [f32; 2]> + use<'_> {
        let long = self.long.as_ref().filter(|long| row.length > long.after);
        let frequencies = long.map_or(&self.frequencies, |long| &long.frequencies);
        let places = (row.placing.offsets).map(|it| row.position.wrapping_add_signed(it) as f32);
        let grown = |g: Growth| 1.0 + g.rate * libm::log1pf((row.position / g.period) as f32);
        let magnitude = self.magnitude * self.growth.map_or(1.0, grown);
        frequencies
            .iter()
            .enumerate()
            .map(move |(pair, frequency)| {
                let axis = self.axes.get(pair).map_or(0, |&axis| usize::from(axis));
                let (sin, cos) = libm::sincosf(places[axis] * frequency);
                [cos * magnitude, sin * magnitude]
            })
    }

    /// Where the two values of a pair lie within a head.
    pub fn pair(&self, index: usize) -> (usize, usize) {
        match self.pairing {
            Pairing::Adjacent => (2 * index, 2 * index + 1),
            Pairing::Halves => (index, index + self.frequencies.len()),
        }
    }
}
