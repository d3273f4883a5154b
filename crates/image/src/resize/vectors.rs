//! The arithmetic of resizing, on 16 bytes at once.

use bytemuck::cast;
use wide::{i16x8, i32x4, u8x16};

/// The bytes in a vector, and the rows in a band.
pub const LANES: usize = 16;

/// The same 16 bytes of each row of a band.
pub type Block = [u8x16; LANES];

/// Stores a row of a band.
pub fn set_row(band: &mut [Block], index: usize, row: &[u8]) {
    let (whole, rest) = row.as_chunks();
    for (block, &bytes) in band.iter_mut().zip(whole) {
        block[index] = u8x16::from_array(bytes);
    }
    if let Some(block) = band.get_mut(whole.len()) {
        let mut bytes = [0; LANES];
        bytes[..rest.len()].copy_from_slice(rest);
        block[index] = u8x16::from_array(bytes);
    }
}

/// Swaps the rows and columns of each block.
pub fn transpose(band: &mut [Block]) {
    for block in band {
        *block = riffle(riffle(riffle(riffle(*block))));
    }
}

/// Interleaves a block's halves. That rotates the 8 bits of each byte's place by one.
#[inline(always)]
fn riffle(block: Block) -> Block {
    let mut riffled = block;
    for row in 0..LANES / 2 {
        let (upper, lower) = (block[row], block[row + LANES / 2]);
        riffled[2 * row] = u8x16::interleave_low(upper, lower);
        riffled[2 * row + 1] = u8x16::interleave_high(upper, lower);
    }
    riffled
}

/// A weighted sum for each byte of a vector.
#[derive(Clone, Copy)]
pub struct Sums([i32x4; 4]);

impl Sums {
    pub const ZERO: Self = Self([i32x4::ZERO; 4]);

    /// Adds one channel of each of `values`, times its weight.
    #[inline(always)]
    pub fn add<const CHANNELS: usize>(
        mut self,
        values: &[[u8x16; CHANNELS]],
        channel: usize,
        weights: &[i16],
    ) -> Self {
        let (values, last_value) = values.as_chunks();
        let (weights, last_weight) = weights.as_chunks();
        for ([a, b], &pair) in values.iter().zip(weights) {
            self = self.add_pair(a[channel], b[channel], pair);
        }
        if let ([value], &[weight]) = (last_value, last_weight) {
            self = self.add_pair(value[channel], u8x16::ZERO, [weight, 0]);
        }
        self
    }

    /// Two at a time, since x86 and wasm have an instruction that adds neighbouring products.
    #[inline(always)]
    fn add_pair(self, a: u8x16, b: u8x16, weights: [i16; 2]) -> Self {
        let weights: i16x8 = cast(i32x4::splat(cast(weights)));
        let (low, high) = (u8x16::interleave_low(a, b), u8x16::interleave_high(a, b));
        // `wide`'s own widening goes a byte at a time in wasm.
        let lower = |bytes| cast::<_, i16x8>(u8x16::interleave_low(bytes, u8x16::ZERO));
        let upper = |bytes| cast::<_, i16x8>(u8x16::interleave_high(bytes, u8x16::ZERO));
        let [first, second, third, fourth] = self.0;
        Self([
            first + lower(low).dot(weights),
            second + upper(low).dot(weights),
            third + lower(high).dot(weights),
            fourth + upper(high).dot(weights),
        ])
    }

    /// The nearest bytes, for weights with so many bits after the point.
    #[inline(always)]
    pub fn round(self, bits: u32) -> u8x16 {
        let half = i32x4::splat(1 << (bits - 1));
        let narrow = |a: i32x4, b: i32x4| {
            i16x8::from_i32x8_saturate(cast([(a + half) >> bits, (b + half) >> bits]))
        };
        let [first, second, third, fourth] = self.0;
        u8x16::narrow_i16x8(narrow(first, second), narrow(third, fourth))
    }
}
