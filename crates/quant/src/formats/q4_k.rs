//! `Q4_K`: two scales, 12 bytes of factors, then 256 codes as nibbles, 64 at a time.
//!
//! The first four groups have their step's factor in bytes 0 to 3, and their offset's in bytes 4
//! to 7. The top two bits of those bytes belong to the last four groups, which keep their other
//! bits in bytes 8 to 11.

use super::{Layout, join_nibbles, split_nibbles};
use crate::round;
use crate::scheme::{Field, Parts, Scheme};

const FACTORS: Field = Field::unsigned(6);

pub(crate) const LAYOUT: Layout = Layout {
    scheme: Scheme {
        len: 256,
        group: 32,
        terms: 2,
        codes: Field::unsigned(4),
        factors: Some(FACTORS),
    },
    scales_at: 0,
    split,
    encode,
};

#[inline]
fn split(block: &[u8], parts: &mut Parts) {
    let (factors, nibbles) = (&block[4..16], &block[16..144]);
    for index in 0..8 {
        let (group, term) = (index / 2, index % 2);
        let (byte, rest) = (factors[4 * term + group], factors[8 + group] >> (4 * term));
        parts.factors[index] = byte & 63;
        parts.factors[8 + index] = byte >> 6 << 4 | rest & 15;
    }
    for (bytes, codes) in nibbles.chunks_exact(32).zip(parts.codes.chunks_mut(64)) {
        split_nibbles(bytes, codes);
    }
}

fn encode(values: &[f32], block: &mut [u8]) {
    let parts = round::grouped(LAYOUT.scheme, FACTORS, values);
    let (head, nibbles) = block.split_at_mut(16);
    let (scales, factors) = head.split_at_mut(4);
    scales.copy_from_slice(parts.scales.map(u16::to_le_bytes).as_flattened());
    factors.fill(0);
    for index in 0..8 {
        let (group, term, late) = (index / 2, index % 2, parts.factors[8 + index]);
        factors[4 * term + group] = parts.factors[index] | late >> 4 << 6;
        factors[8 + group] |= (late & 15) << (4 * term);
    }
    for (bytes, codes) in nibbles.chunks_exact_mut(32).zip(parts.codes.chunks(64)) {
        join_nibbles(codes, bytes);
    }
}
