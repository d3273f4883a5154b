//! `Q4_0`: a scale, then 32 codes as nibbles.

use super::{Layout, join_nibbles, split_nibbles};
use crate::round;
use crate::scheme::{Parts, Scheme};

pub(crate) const LAYOUT: Layout = Layout {
    scheme: Scheme::plain(4),
    scales_at: 0,
    split,
    encode,
};

#[inline]
fn split(block: &[u8], parts: &mut Parts) {
    split_nibbles(&block[2..18], &mut parts.codes);
}

fn encode(values: &[f32], block: &mut [u8]) {
    let (scale, codes) = round::plain(LAYOUT.scheme.codes, values);
    block[..2].copy_from_slice(&scale);
    join_nibbles(&codes, &mut block[2..18]);
}
