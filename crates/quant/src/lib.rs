//! Weight block formats: layout, decoding and encoding.
//!
//! A row of weights is a run of blocks, each laid out as GGUF stores it. Float formats are blocks
//! of one value. The functions here define what the bytes mean; back ends repack them for speed.
//!
//! To add a quantised format, write its `Layout` in `formats.rs`, and name it in [`Format`] and in
//! the list below that. Back ends work from its [`Scheme`]. A [`Grid`] is a format that has none, and
//! is first turned into one that has.

#![no_std]
#![forbid(unsafe_code)]

mod float;
mod formats;
mod grid;
mod layout;
mod round;
mod scheme;

use core::fmt;

pub use grid::Grid;
use layout::Layout;
pub use scheme::{Field, Parts, Scale, Scheme};

/// How the values of a tensor are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(non_camel_case_types, reason = "these are the formats' own names")]
pub enum Format {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `F32`.
    BF16,
    /// 32 codes of 8 bits under a scale.
    Q8_0,
    /// 32 codes of 4 bits under a scale.
    Q4_0,
    /// 32 codes of 5 bits under a scale.
    Q5_0,
    /// 256 codes of 4 bits, with a step and an offset for each 32.
    Q4_K,
    /// 256 codes of 6 bits, with a step for each 16.
    Q6_K,
    /// 32 codes of 4 bits, with a step and an offset.
    Q4_1,
    /// 32 codes of 5 bits, with a step and an offset.
    Q5_1,
    /// 256 codes of 2 bits, with a step and an offset for each 16.
    Q2_K,
    /// 256 codes of 3 bits, with a step for each 16.
    Q3_K,
    /// 256 codes of 5 bits, with a step and an offset for each 32.
    Q5_K,
    /// 32 codes of 4 bits, which index a table, under a scale.
    IQ4_NL,
    /// 256 codes like those of `IQ4_NL`, with a step for each 32.
    IQ4_XS,
    /// 32 floats of 4 bits under a power of two.
    MXFP4,
    /// What [`Grid::IQ3_S`] becomes: 256 codes of 4 bits, with a step for each 32.
    IQ3_S_FLAT,
    /// What [`Grid::IQ3_XXS`] becomes: the same, with another table.
    IQ3_XXS_FLAT,
    /// What [`Grid::IQ2_S`] and [`Grid::IQ2_XS`] become: 256 codes of 3 bits, with a step for each 16.
    IQ2_FLAT,
    /// What [`Grid::IQ1_M`] becomes: the same, with another table.
    IQ1_M_FLAT,
    /// What [`Grid::IQ2_XXS`] becomes: 256 codes of 3 bits, with a step for each 32.
    IQ2_XXS_FLAT,
    /// What [`Grid::IQ1_S`] becomes: 256 codes of 2 bits, with a step for each 32.
    IQ1_S_FLAT,
}

/// Defines whatever has an entry for each variant.
macro_rules! list {
    ($($float:ident),*; $($quantised:ident),*) => {
        impl Format {
            /// Every format, in the order of the variants.
            pub const ALL: &[Self] = &[$(Self::$float,)* $(Self::$quantised,)*];

            /// The name that GGUF tools use, if they know the format.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$float => stringify!($float),)*
                    $(Self::$quantised => stringify!($quantised),)*
                }
            }

            #[inline]
            const fn layout(self) -> Option<&'static Layout> {
                match self {
                    $(Self::$float => None,)*
                    $(Self::$quantised => Some(&formats::$quantised),)*
                }
            }

            /// Takes the first block of `bytes` apart. A float format has no parts, and leaves them
            /// alone.
            #[inline]
            pub fn split(self, bytes: &[u8], parts: &mut Parts) {
                let split: fn(&[u8], &mut Parts) = match self {
                    $(Self::$float => return,)*
                    $(Self::$quantised => |bytes, parts| formats::$quantised.split(bytes, parts),)*
                };
                split(bytes, parts);
            }
        }
    };
}

list! {
    F32, F16, BF16;
    Q8_0, Q4_0, Q5_0, Q4_K, Q6_K, Q4_1, Q5_1, Q2_K, Q3_K, Q5_K, IQ4_NL, IQ4_XS, MXFP4,
    IQ3_S_FLAT, IQ3_XXS_FLAT, IQ2_FLAT, IQ1_M_FLAT, IQ2_XXS_FLAT, IQ1_S_FLAT
}

impl Format {
    /// The format of that name, in either case.
    pub fn from_name(name: &str) -> Option<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|format| format.name().eq_ignore_ascii_case(name))
    }

    /// What the parts of a block mean, if the format is quantised.
    pub const fn scheme(self) -> Option<Scheme> {
        match self.layout() {
            Some(layout) => Some(layout.scheme),
            None => None,
        }
    }

    /// Values in a block.
    pub const fn block_len(self) -> usize {
        match self.scheme() {
            Some(scheme) => scheme.len,
            None => 1,
        }
    }

    /// Bytes in a block.
    pub const fn block_bytes(self) -> usize {
        match (self.scheme(), self) {
            (Some(scheme), _) => scheme.bytes(),
            (None, Self::F32) => 4,
            (None, _) => 2,
        }
    }

    /// Whether values are integer codes under a shared scale.
    pub const fn is_quantised(self) -> bool {
        self.layout().is_some()
    }

    /// Whether it is what a [`Grid`] becomes, so that no file has it.
    pub fn is_flat(self) -> bool {
        Grid::NAMED.iter().any(|(grid, _)| grid.flat() == self)
    }

    /// Bytes that hold `len` values, which must be a whole number of blocks.
    pub const fn bytes_for(self, len: usize) -> usize {
        len / self.block_len() * self.block_bytes()
    }

    /// Decodes as many whole blocks as both slices hold.
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        match (self.scheme(), self) {
            (Some(scheme), _) => {
                let (blocks, mut parts) = (bytes.chunks_exact(scheme.bytes()), Parts::EMPTY);
                for (block, values) in blocks.zip(values.chunks_exact_mut(scheme.len)) {
                    self.split(block, &mut parts);
                    scheme.decode(&parts, values);
                }
            }
            (None, Self::F32) => map_blocks(bytes, values, float::decode_f32),
            (None, Self::F16) => map_blocks(bytes, values, float::decode_f16),
            (None, _) => map_blocks(bytes, values, float::decode_bf16),
        }
    }

    /// Encodes as many whole blocks as both slices hold. A value that is too large becomes what
    /// [`Self::find_damage`] finds.
    ///
    /// The bytes are those of llama.cpp's reference quantiser, except where that searches. Then
    /// the K formats have a search of their own, and the IQ formats none.
    pub fn encode(self, values: &[f32], bytes: &mut [u8]) {
        match (self.layout(), self) {
            (Some(layout @ &Layout { scheme, .. }), _) => {
                let (blocks, mut parts) = (bytes.chunks_exact_mut(scheme.bytes()), Parts::EMPTY);
                for (values, block) in values.chunks_exact(scheme.len).zip(blocks) {
                    round::choose(scheme, values, &mut parts);
                    layout.join(&parts, block);
                }
            }
            (None, Self::F32) => map_blocks(values, bytes, float::encode_f32),
            (None, Self::F16) => map_blocks(values, bytes, float::encode_f16),
            (None, _) => map_blocks(values, bytes, float::encode_bf16),
        }
    }

    /// The index of the first value that no trained model holds: NaN, infinite or above 2³⁰. In a
    /// quantised format that is the first value under a scale that is NaN, or 2¹⁵ or more.
    pub fn find_damage(self, bytes: &[u8]) -> Option<usize> {
        /// The upper 16 bits of 2³⁰ in single precision.
        const ABSURD: i16 = (127 + 30) << 7;
        const LARGEST_HALF: i16 = 0x7bff;
        let block = match (self.layout(), self) {
            (Some(layout), _) if layout.scheme.scale == Scale::Power => {
                let mut blocks = bytes.chunks_exact(self.block_bytes());
                blocks.position(|block| block[layout.scales_at] >= 128 + 15)
            }
            (Some(layout), _) => {
                // A pass for each scale has no inner loop, and is several times as fast.
                let highs = (0..layout.scheme.terms).map(|term| layout.scales_at + 2 * term + 1);
                let find = |high: usize| {
                    let mut blocks = bytes.chunks_exact(self.block_bytes());
                    blocks.position(|block| block[high] & 0x78 == 0x78)
                };
                highs.filter_map(find).min()
            }
            (None, Self::F32) => find_over::<4>(bytes, ABSURD),
            (None, Self::F16) => find_over::<2>(bytes, LARGEST_HALF),
            (None, _) => find_over::<2>(bytes, ABSURD),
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

/// The first float of `N` bytes whose upper 16 bits, without the sign, are over `limit`.
fn find_over<const N: usize>(bytes: &[u8], limit: i16) -> Option<usize> {
    let floats = bytes.as_chunks::<N>().0;
    let magnitude = |float: &[u8; N]| {
        let mut bits = [0; 4];
        bits[..N].copy_from_slice(float);
        (u32::from_le_bytes(bits) >> (8 * N - 16)) as i16 & i16::MAX
    };
    // A maximum of 16-bit integers vectorises well everywhere, and nearly always settles it.
    let any = floats.iter().map(magnitude).fold(0, i16::max) > limit;
    any.then(|| floats.iter().position(|float| magnitude(float) > limit))?
}

#[cfg(test)]
mod tests;
