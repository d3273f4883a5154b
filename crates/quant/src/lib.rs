//! Weight block formats: layout, decoding and encoding.
//!
//! A row of weights is a run of blocks, each laid out as GGUF stores it. Float formats are blocks
//! of one value. The functions here define what the bytes mean; back ends repack them for speed.
//!
//! To add a format, add a variant to [`Format`] and a module with its `decode` and `encode`.

#![no_std]
#![forbid(unsafe_code)]

mod float;
mod q4_0;
mod q8_0;

use core::fmt;

/// How the values of a tensor are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Format {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `F32`.
    BF16,
    /// An f16 scale, then 32 signed bytes.
    Q8_0,
    /// An f16 scale, then 16 bytes: values 0 to 15 in the low nibbles and 16 to 31 in the high
    /// ones, each offset by 8.
    Q4_0,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[Self::F32, Self::F16, Self::BF16, Self::Q8_0, Self::Q4_0];

    /// The name that GGUF tools use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::BF16 => "BF16",
            Self::Q8_0 => "Q8_0",
            Self::Q4_0 => "Q4_0",
        }
    }

    /// The format of that name, in either case.
    pub fn from_name(name: &str) -> Option<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|format| format.name().eq_ignore_ascii_case(name))
    }

    /// Values in a block.
    pub const fn block_len(self) -> usize {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => 1,
            Self::Q8_0 => q8_0::LEN,
            Self::Q4_0 => q4_0::LEN,
        }
    }

    /// Bytes in a block.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::Q8_0 => q8_0::BYTES,
            Self::Q4_0 => q4_0::BYTES,
        }
    }

    /// Whether values are integer codes under a shared scale.
    pub const fn is_quantised(self) -> bool {
        self.block_len() > 1
    }

    /// Bytes that hold `len` values, which must be a whole number of blocks.
    pub const fn bytes_for(self, len: usize) -> usize {
        len / self.block_len() * self.block_bytes()
    }

    /// Decodes as many whole blocks as both slices hold.
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        match self {
            Self::F32 => map_blocks(bytes, values, float::decode_f32),
            Self::F16 => map_blocks(bytes, values, float::decode_f16),
            Self::BF16 => map_blocks(bytes, values, float::decode_bf16),
            Self::Q8_0 => map_blocks(bytes, values, q8_0::decode),
            Self::Q4_0 => map_blocks(bytes, values, q4_0::decode),
        }
    }

    /// Encodes as many whole blocks as both slices hold, to the same bytes as llama.cpp's reference
    /// quantiser. Values past [`Self::max_magnitude`] don't survive.
    pub fn encode(self, values: &[f32], bytes: &mut [u8]) {
        match self {
            Self::F32 => map_blocks(values, bytes, float::encode_f32),
            Self::F16 => map_blocks(values, bytes, float::encode_f16),
            Self::BF16 => map_blocks(values, bytes, float::encode_bf16),
            Self::Q8_0 => map_blocks(values, bytes, q8_0::encode),
            Self::Q4_0 => map_blocks(values, bytes, q4_0::encode),
        }
    }

    /// The largest magnitude that encodes to something finite.
    pub const fn max_magnitude(self) -> f32 {
        const F16_MAX: f32 = 65504.0;
        match self {
            Self::F32 => f32::MAX,
            Self::F16 => F16_MAX,
            Self::BF16 => f32::from_bits(0x7f7f_0000),
            Self::Q8_0 => F16_MAX * 127.0,
            Self::Q4_0 => F16_MAX * 8.0,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

fn map_blocks<A, B, const FROM: usize, const TO: usize>(
    from: &[A],
    to: &mut [B],
    convert: impl Fn(&[A; FROM]) -> [B; TO],
) {
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = convert(from);
    }
}

/// The factor that turns values into codes. An all-zero block has no scale to divide by.
fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}
