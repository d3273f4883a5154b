//! Rotary position embeddings.

use serde::{Deserialize, Serialize};

/// Which two values of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pairing {
    /// `2i` and `2i + 1`, as in GGUF's Llama.
    Adjacent,
    /// `i` and `i + head_size / 2`, as in transformers.
    Halves,
}

/// A rotation of each pair `(a, b)` to `(a·cos − b·sin, a·sin + b·cos)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rope {
    /// Which values are paired.
    pub pairing: Pairing,
    /// Radians per position, for each pair.
    pub frequencies: Vec<f32>,
}

impl Rope {
    /// `[cos, sin]` for each pair. Every back end takes its angles from here, since a GPU's `sin`
    /// is only accurate near zero. The angle is rounded to `f32` as it was in training.
    pub fn turns(&self, position: u32) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().map(move |frequency| {
            let (sin, cos) = libm::sincosf(position as f32 * frequency);
            [cos, sin]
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
