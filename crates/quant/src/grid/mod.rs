//! The formats whose codes index a *grid*: a list of points, each of which is four or eight values.
//!
//! A look-up among hundreds of points takes a load for every few weights, which neither SIMD nor a
//! GPU's packed arithmetic can share. So it is done once, as a model loads: each block becomes one
//! of a *flat* [`Format`], which has a code for each value and gives the very same floats. That
//! takes more memory than the file does, and keeps the grids out of every back end.

mod points;

use crate::{Format, Parts};

/// A format that files have, and back ends don't. A block is 256 values under one `f16` scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(non_camel_case_types, reason = "these are the formats' own names")]
pub enum Grid {
    /// 512 points of four magnitudes, and a sign for each value.
    IQ3_S,
    /// 256 points of four magnitudes, and seven signs for eight values.
    IQ3_XXS,
    /// 1,024 points of eight magnitudes, and a sign for each value.
    IQ2_S,
    /// 512 points of eight magnitudes, and seven signs for eight values.
    IQ2_XS,
    /// The same with 256 points, and a step for each 32 values, not each 16.
    IQ2_XXS,
    /// 2,048 points of −1, 0 and 1, with a step and a shift of ±⅛ for each 32 values.
    IQ1_S,
    /// The same points, with a step for each 16 values and a shift for each eight.
    IQ1_M,
}

const EVERY_BYTE: u64 = 0x0101_0101_0101_0101;

impl Grid {
    /// Each, with the name that GGUF tools use.
    pub const NAMED: [(Self, &'static str); 7] = [
        (Self::IQ3_S, "IQ3_S"),
        (Self::IQ3_XXS, "IQ3_XXS"),
        (Self::IQ2_S, "IQ2_S"),
        (Self::IQ2_XS, "IQ2_XS"),
        (Self::IQ2_XXS, "IQ2_XXS"),
        (Self::IQ1_S, "IQ1_S"),
        (Self::IQ1_M, "IQ1_M"),
    ];

    /// What its blocks become.
    pub const fn flat(self) -> Format {
        match self {
            Self::IQ3_S => Format::IQ3_S_FLAT,
            Self::IQ3_XXS => Format::IQ3_XXS_FLAT,
            Self::IQ2_S | Self::IQ2_XS => Format::IQ2_FLAT,
            Self::IQ2_XXS => Format::IQ2_XXS_FLAT,
            Self::IQ1_S => Format::IQ1_S_FLAT,
            Self::IQ1_M => Format::IQ1_M_FLAT,
        }
    }

    /// Bytes in a block.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::IQ3_S => 110,
            Self::IQ3_XXS => 98,
            Self::IQ2_S => 82,
            Self::IQ2_XS => 74,
            Self::IQ2_XXS => 66,
            Self::IQ1_S => 50,
            Self::IQ1_M => 56,
        }
    }

    /// Turns as many whole blocks as both slices hold into those of [`Self::flat`].
    pub fn flatten(self, bytes: &[u8], flat: &mut [u8]) {
        let Some(layout) = self.flat().layout() else {
            return;
        };
        let (points, mut parts) = (self.points(), Parts::EMPTY);
        let blocks = bytes.chunks_exact(self.block_bytes());
        for (block, flat) in blocks.zip(flat.chunks_exact_mut(layout.scheme.bytes())) {
            self.split(Block(block), &points, &mut parts);
            layout.join(&parts, flat);
        }
    }

    /// Each point, with a byte for each value that says which of the grid's levels it has.
    ///
    /// With those bytes as its digits a point is a number, and a grid lists them in rising order.
    fn points(self) -> [u64; 2048] {
        let (chosen, base): (&[u64], usize) = match self {
            Self::IQ3_S => (&points::IQ3_S, 8),
            Self::IQ3_XXS => (&points::IQ3_XXS, 8),
            Self::IQ2_S => (&points::IQ2_S, 3),
            Self::IQ2_XS => (&points::IQ2_XS, 3),
            Self::IQ2_XXS => (&points::IQ2_XXS, 3),
            Self::IQ1_S | Self::IQ1_M => (&points::IQ1_S, 3),
        };
        let numbers = (0..64 * chosen.len()).filter(|n| chosen[n / 64] >> (n % 64) & 1 == 1);
        let mut points = [0; 2048];
        for (point, number) in points.iter_mut().zip(numbers) {
            let mut rest = number;
            for side in 0..8 {
                *point |= ((rest % base) as u64) << (8 * side);
                rest /= base;
            }
        }
        points
    }

    /// Takes a block apart, as [`Format::split`] would take its flat twin.
    fn split(self, block: Block<'_>, points: &[u64; 2048], parts: &mut Parts) {
        parts.scales[0] = match self {
            // It is spread over the four words of factors.
            Self::IQ1_M => (0..4).fold(0, |all, i| all | block.bits(48, 16 * i + 12, 4) << (4 * i)),
            _ => block.bits(0, 0, 16),
        } as u16;
        for (octet, codes) in parts.codes.as_chunks_mut().0.iter_mut().enumerate() {
            *codes = self.codes(block, points, octet).to_le_bytes();
        }
        let count = self.flat().scheme().map_or(0, |it| it.factor_count());
        for (group, factor) in parts.factors[..count].iter_mut().enumerate() {
            *factor = self.factor(block, group) as u8;
        }
    }

    /// The flat codes of eight values.
    #[inline(always)]
    fn codes(self, block: Block<'_>, points: &[u64; 2048], octet: usize) -> u64 {
        let point = |index: usize| points[index % points.len()];
        let byte = |at: usize, index: usize| usize::from(block.0[at + index]);
        // Each 32 values are a unit.
        let (unit, place) = (octet / 4, octet % 4);
        match self {
            Self::IQ3_S => {
                let quad = |quad| point(byte(2, quad) | block.bits(66, quad, 1) << 8);
                let levels = quad(2 * octet) | quad(2 * octet + 1) << 32;
                signed(8, levels, byte(74, octet))
            }
            Self::IQ3_XXS => {
                let levels = point(byte(2, 2 * octet)) | point(byte(3, 2 * octet)) << 32;
                signed(8, levels, even(block.bits(66, 32 * unit + 7 * place, 7)))
            }
            Self::IQ2_S => {
                let index = byte(2, octet) | block.bits(66, 2 * octet, 2) << 8;
                signed(4, point(index), byte(34, octet))
            }
            Self::IQ2_XS => {
                let word = block.bits(2, 16 * octet, 16);
                signed(4, point(word & 511), even(word >> 9))
            }
            Self::IQ2_XXS => {
                let signs = even(block.bits(6, 64 * unit + 7 * place, 7));
                signed(4, point(byte(2, 8 * unit + place)), signs)
            }
            Self::IQ1_S => {
                let word = block.bits(34, 16 * unit, 16);
                let levels = point(byte(2, octet) | (word >> (3 * place) & 7) << 8);
                // A shift down is one up, of the opposite point under the opposite step.
                match word >> 15 {
                    0 => levels,
                    _ => 2 * EVERY_BYTE - levels,
                }
            }
            Self::IQ1_M => {
                let rest = block.bits(32, 4 * octet, 4);
                let levels = point(byte(0, octet) | (rest & 7) << 8);
                2 * levels + (2 - (rest >> 3) as u64) * EVERY_BYTE
            }
        }
    }

    /// The flat factor of a group.
    #[inline(always)]
    fn factor(self, block: Block<'_>, group: usize) -> usize {
        match self {
            Self::IQ3_S => block.bits(106, 4 * group, 4),
            Self::IQ3_XXS => block.bits(66, 32 * group + 28, 4),
            Self::IQ2_S => block.bits(74, 4 * group, 4),
            Self::IQ2_XS => block.bits(66, 4 * group, 4),
            Self::IQ2_XXS => block.bits(6, 64 * group + 28, 4),
            Self::IQ1_S => match block.bits(34, 16 * group + 12, 4) {
                size @ ..8 => 8 + size,
                negated => 15 - negated,
            },
            Self::IQ1_M => block.bits(48, 16 * (group / 4) + 3 * (group % 4), 3),
        }
    }
}

#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    /// `len` bits that lie within two bytes, from bit `first` of the byte `at` on.
    #[inline(always)]
    fn bits(self, at: usize, first: usize, len: usize) -> usize {
        let [low, high] = [first, first + len - 1].map(|bit| usize::from(self.0[at + bit / 8]));
        (low | high << 8) >> (first % 8) & ((1 << len) - 1)
    }
}

/// Seven signs, and an eighth that makes the number of negative values even.
#[inline(always)]
fn even(signs: usize) -> usize {
    signs | (signs.count_ones() as usize & 1) << 7
}

/// Eight codes, given their magnitudes and a bit for each that is negative. Positive codes count up
/// from `middle`, and negative ones down from just below it.
#[inline(always)]
fn signed(middle: u64, levels: u64, signs: usize) -> u64 {
    let own_bits = (signs as u64 * EVERY_BYTE) & 0x8040_2010_0804_0201;
    let negatives = (own_bits + 0x7f * EVERY_BYTE) >> 7 & EVERY_BYTE;
    (levels + middle * EVERY_BYTE) ^ (negatives * (2 * middle - 1))
}
