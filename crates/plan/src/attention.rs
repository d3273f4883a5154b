//! The shape of a key-value cache, and how a query weighs what is in it.

use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tokenrail_error::{Code, Error, Result};

use crate::Row;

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
}

impl Scoring {
    /// Plain scores of the row's own position and all before it.
    pub const fn causal(scale: f32) -> Self {
        Self {
            scale,
            cap: None,
            reach: Reach::Causal,
            sees_ahead: false,
        }
    }

    /// The positions that a row attends to.
    pub fn seen(&self, row: &Row) -> Range<usize> {
        let own = row.position as usize + 1;
        let end = own
            + if self.sees_ahead {
                row.placing.ahead as usize
            } else {
                0
            };
        match self.reach {
            Reach::Causal => 0..end,
            Reach::Window(size) => own.saturating_sub(size as usize)..end,
            Reach::Whole => 0..row.length as usize,
        }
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
}
