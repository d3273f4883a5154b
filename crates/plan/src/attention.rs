//! The shape of a key-value cache, and how a query weighs what is in it.

use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tokenrail_error::{Code, Error, Result};

use crate::{Row, WeightId};

/// One layer's keys and values, for each of [`Limits::slots`](crate::Limits::slots).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    /// Key heads, and value heads.
    pub heads: usize,
    /// Values in a head: a multiple of [`Cache::HEAD_MULTIPLE`] up to [`Cache::MAX_HEAD_SIZE`].
    pub head_size: usize,
    /// How the fast back ends round them.
    pub format: CacheFormat,
}

/// Integer codes under `f32` scales, which unlike f16 can't overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CacheFormat {
    /// 16 bits, with a scale for each head's key and one for its value.
    #[default]
    Q16,
    /// 8 bits. Keys have outliers in a few places, so every 32 of a key's values get a scale.
    Q8,
}

impl FromStr for CacheFormat {
    type Err = Error;

    /// Takes llama.cpp's `q8_0` for `Q8` too.
    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_uppercase().as_str() {
            "Q16" => Ok(Self::Q16),
            "Q8" | "Q8_0" => Ok(Self::Q8),
            _ => Err(Code::InvalidRequest.error("the types of cache are Q16 and Q8")),
        }
    }
}

impl CacheFormat {
    /// The size of a code.
    pub const fn code_bytes(self) -> usize {
        match self {
            Self::Q16 => 2,
            Self::Q8 => 1,
        }
    }

    /// The most values of a key that share a scale.
    pub const fn key_group(self) -> usize {
        match self {
            Self::Q16 => Cache::MAX_HEAD_SIZE,
            Self::Q8 => 32,
        }
    }
}

impl Cache {
    /// Every head size is a multiple of this.
    pub const HEAD_MULTIPLE: usize = 4;
    /// The largest head size.
    pub const MAX_HEAD_SIZE: usize = 512;

    /// A cache in the default format.
    pub const fn new(heads: usize, head_size: usize) -> Self {
        Self {
            heads,
            head_size,
            format: CacheFormat::Q16,
        }
    }

    /// Values in one slot's keys.
    pub fn width(&self) -> usize {
        self.heads * self.head_size
    }

    /// The scales of one head's key.
    pub fn key_scales(&self) -> usize {
        self.head_size.div_ceil(self.format.key_group())
    }

    /// Bytes of one slot's keys and values, on a fast back end.
    pub fn slot_bytes(&self) -> u64 {
        let head = 2 * self.head_size * self.format.code_bytes() + 4 * (self.key_scales() + 1);
        self.heads as u64 * head as u64
    }
}

/// How a query scores the keys of its sequence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scoring {
    /// Multiplies each product of a query and a key.
    pub scale: f32,
    /// Each score then passes through [`Function::Cap`](crate::Function::Cap) with this limit.
    pub cap: Option<f32>,
    /// Which keys it scores.
    pub reach: Reach,
    /// Whether a row also scores those [ahead](crate::Placing) of it, as in one of Gemma's images.
    pub sees_ahead: bool,
    /// Added to the scaled products, before any cap.
    pub distances: Option<Distances>,
    /// A vector with one more score for each query head. It takes its share of the softmax, and its
    /// value is zero.
    pub sinks: Option<WeightId>,
}

/// A learned bias for each query head, by how far a key is from the query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Distances {
    /// A vector with a run for each query head: the biases of keys from `radius` positions before
    /// the query to as many after it.
    pub biases: WeightId,
    /// Keys that are further off count as this far.
    pub radius: u32,
}

impl Distances {
    /// The biases of one head.
    pub fn run_len(self) -> usize {
        (self.radius as usize).saturating_mul(2).saturating_add(1)
    }
}

impl Scoring {
    /// Plain scores of the row's own position and all before it.
    pub const fn causal(scale: f32) -> Self {
        Self {
            scale,
            cap: None,
            reach: Reach::Causal,
            sees_ahead: false,
            distances: None,
            sinks: None,
        }
    }

    /// The vectors of its distances and of its sinks.
    pub fn vectors(&self) -> [Option<WeightId>; 2] {
        [self.distances.map(|it| it.biases), self.sinks]
    }

    /// The most positions that a row sees up to its own, and after it. The row itself may allow fewer.
    pub fn extent(&self) -> [u32; 2] {
        let ahead = if self.sees_ahead { u32::MAX } else { 0 };
        match self.reach {
            Reach::Causal => [u32::MAX, ahead],
            Reach::Window(size) => [size, ahead],
            Reach::Whole => [u32::MAX; 2],
            Reach::Around(radius) => [radius.saturating_add(1), radius],
        }
    }

    /// The positions that a row attends to.
    pub fn seen(&self, row: &Row) -> Range<usize> {
        let (own, [behind, ahead]) = (row.position + 1, self.extent());
        let later = match self.reach.is_two_sided() {
            true => row.length.saturating_sub(own),
            false => row.placing.ahead,
        };
        own.saturating_sub(behind) as usize..own as usize + later.min(ahead) as usize
    }
}

/// The positions that a row attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    /// Its own, and all before it.
    Causal,
    /// The last so many of those, at least one.
    Window(u32),
    /// All of [`Row::length`], so a sequence has to come in one step.
    Whole,
    /// Those of [`Reach::Whole`] that are at most so far from its own.
    Around(u32),
}

impl Reach {
    /// Whether every row sees later ones, as an encoder's do.
    pub fn is_two_sided(self) -> bool {
        matches!(self, Self::Whole | Self::Around(_))
    }
}
