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
    /// quantiser. A value that is too large becomes what [`Self::find_damage`] finds.
    pub fn encode(self, values: &[f32], bytes: &mut [u8]) {
        match self {
            Self::F32 => map_blocks(values, bytes, float::encode_f32),
            Self::F16 => map_blocks(values, bytes, float::encode_f16),
            Self::BF16 => map_blocks(values, bytes, float::encode_bf16),
            Self::Q8_0 => map_blocks(values, bytes, q8_0::encode),
            Self::Q4_0 => map_blocks(values, bytes, q4_0::encode),
        }
    }

    /// The index of the first value that no trained model holds: NaN, infinite or above 2³⁰. In a
    /// quantised format that is the first value under such a scale.
    pub fn find_damage(self, bytes: &[u8]) -> Option<usize> {
        // Each test reads the bits that hold the exponent, without the sign.
        const ABSURD: u16 = (127 + 30) << 7;
        let wide = |low: u8, high: u8| u16::from_le_bytes([low, high]) & 0x7fff > ABSURD;
        let half = |high: u8| high & 0x7c == 0x7c;
        let block = match self {
            Self::F32 => find_block(bytes, |b: &[u8; 4]| wide(b[2], b[3])),
            Self::BF16 => find_block(bytes, |b: &[u8; 2]| wide(b[0], b[1])),
            Self::F16 => find_block(bytes, |b: &[u8; 2]| half(b[1])),
            Self::Q8_0 => find_block(bytes, |b: &[u8; q8_0::BYTES]| half(b[1])),
            Self::Q4_0 => find_block(bytes, |b: &[u8; q4_0::BYTES]| half(b[1])),
        };
        block.map(|block| block * self.block_len())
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

fn find_block<const N: usize>(bytes: &[u8], test: impl Fn(&[u8; N]) -> bool) -> Option<usize> {
    let blocks = bytes.as_chunks().0;
    // A pass with no early exit vectorises, and nearly always finds nothing.
    let any = blocks.iter().fold(false, |any, block| any | test(block));
    any.then(|| blocks.iter().position(test))?
}

/// The factor that turns values into codes. An all-zero block has no scale to divide by.
fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

#[cfg(test)]
mod tests;
