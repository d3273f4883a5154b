//! `Q6_K`: the low nibbles of 256 codes, their top two bits, 16 signed factors, then a scale.
//!
//! Codes go 128 at a time. Four that are 32 apart share a byte of top bits.

use super::{Layout, join_nibbles, split_nibbles};
use crate::round;
use crate::scheme::{Field, Parts, Scheme};

const FACTORS: Field = Field::centred(8);

pub(crate) const LAYOUT: Layout = Layout {
    scheme: Scheme {
        len: 256,
        group: 16,
        terms: 1,
        codes: Field::centred(6),
        factors: Some(FACTORS),
    },
    scales_at: 208,
    split,
    encode,
};

#[inline]
fn split(block: &[u8], parts: &mut Parts) {
    for (half, codes) in parts.codes.chunks_exact_mut(128).enumerate() {
        split_nibbles(&block[64 * half..][..64], codes);
        for (quarter, codes) in codes.chunks_exact_mut(32).enumerate() {
            for (code, tops) in codes.iter_mut().zip(&block[128 + 32 * half..][..32]) {
                *code |= (tops >> (2 * quarter) & 3) << 4;
            }
        }
    }
    for (factor, byte) in parts.factors.iter_mut().zip(&block[192..208]) {
        *factor = byte ^ 0x80;
    }
}

fn encode(values: &[f32], block: &mut [u8]) {
    let parts = round::grouped(LAYOUT.scheme, FACTORS, values);
    for (half, codes) in parts.codes.chunks_exact(128).enumerate() {
        join_nibbles(codes, &mut block[64 * half..][..64]);
        for (place, tops) in block[128 + 32 * half..][..32].iter_mut().enumerate() {
            let sharers = codes[place..].iter().step_by(32);
            *tops = sharers.rfold(0, |tops, code| tops << 2 | code >> 4);
        }
    }
    for (byte, factor) in block[192..208].iter_mut().zip(parts.factors) {
        *byte = factor ^ 0x80;
    }
    block[208..].copy_from_slice(&parts.scales[0].to_le_bytes());
}
