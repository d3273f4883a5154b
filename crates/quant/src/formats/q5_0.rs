//! `Q5_0`: a scale, the top bits of 32 codes, then their other bits as nibbles.

use super::{Layout, join_nibbles, split_nibbles};
use crate::round;
use crate::scheme::{Parts, Scheme};

pub(crate) const LAYOUT: Layout = Layout {
    scheme: Scheme::plain(5),
    scales_at: 0,
    split,
    encode,
};

#[inline]
fn split(block: &[u8], parts: &mut Parts) {
    split_nibbles(&block[6..22], &mut parts.codes);
    for (codes, tops) in parts.codes.chunks_exact_mut(8).zip(&block[2..6]) {
        for (bit, code) in codes.iter_mut().enumerate() {
            *code |= (tops >> bit & 1) << 4;
        }
    }
}

fn encode(values: &[f32], block: &mut [u8]) {
    let (scale, codes) = round::plain(LAYOUT.scheme.codes, values);
    block[..2].copy_from_slice(&scale);
    for (codes, tops) in codes.chunks_exact(8).zip(&mut block[2..6]) {
        *tops = codes.iter().rfold(0, |tops, code| tops << 1 | code >> 4);
    }
    join_nibbles(&codes, &mut block[6..22]);
}
