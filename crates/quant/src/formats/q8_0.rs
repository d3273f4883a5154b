//! `Q8_0`: a scale, then 32 signed bytes.

use half::f16;

use super::Layout;
use crate::round::inverse;
use crate::scheme::{Parts, Scheme};

pub(crate) const LAYOUT: Layout = Layout {
    scheme: Scheme::plain(8),
    scales_at: 0,
    split,
    encode,
};

#[inline]
fn split(block: &[u8], parts: &mut Parts) {
    for (code, byte) in parts.codes.iter_mut().zip(&block[2..34]) {
        *code = byte ^ 0x80;
    }
}

fn encode(values: &[f32], block: &mut [u8]) {
    let values = &values[..32];
    let scale = values.iter().fold(0.0, |max, v| v.abs().max(max)) / 127.0;
    let inverse = inverse(scale);
    block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    for (code, value) in block[2..34].iter_mut().zip(values) {
        *code = round_half_away(value * inverse).cast_unsigned();
    }
}

/// `f32::round` without the library call. The largest float below one half is added, since adding
/// one half itself would carry that very float up to one.
fn round_half_away(value: f32) -> i8 {
    (value + 0.5f32.next_down().copysign(value)) as i8
}
