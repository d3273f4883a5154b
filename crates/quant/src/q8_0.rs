//! `Q8_0`: value = scale × code, with codes from -127 to 127.

use crate::float::{decode_f16, encode_f16};

pub(crate) const LEN: usize = 32;
pub(crate) const BYTES: usize = 2 + LEN;

pub(crate) fn decode([low, high, codes @ ..]: &[u8; BYTES]) -> [f32; LEN] {
    let [scale] = decode_f16(&[*low, *high]);
    codes.map(|code| scale * f32::from(code.cast_signed()))
}

pub(crate) fn encode(values: &[f32; LEN]) -> [u8; BYTES] {
    let scale = values.iter().fold(0.0, |max, v| v.abs().max(max)) / 127.0;
    let inverse = crate::inverse(scale);
    let mut block = [0; BYTES];
    block[..2].copy_from_slice(&encode_f16(&[scale]));
    for (code, value) in block[2..].iter_mut().zip(values) {
        *code = round_half_away(value * inverse).cast_unsigned();
    }
    block
}

/// `f32::round` without the library call. The largest float below one half is added, since adding
/// one half itself would carry that very float up to one.
fn round_half_away(value: f32) -> i8 {
    (value + 0.5f32.next_down().copysign(value)) as i8
}
