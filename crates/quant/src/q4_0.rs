//! `Q4_0`: value = scale × (code − 8), with codes from 0 to 15.

use crate::float::{decode_f16, encode_f16};

pub(crate) const LEN: usize = 32;
const HALF: usize = LEN / 2;
pub(crate) const BYTES: usize = 2 + HALF;

pub(crate) fn decode([low, high, pairs @ ..]: &[u8; BYTES]) -> [f32; LEN] {
    let [scale] = decode_f16(&[*low, *high]);
    let mut values = [0.0; LEN];
    for (i, pair) in pairs.iter().enumerate() {
        values[i] = scale * (f32::from(pair & 15) - 8.0);
        values[i + HALF] = scale * (f32::from(pair >> 4) - 8.0);
    }
    values
}

pub(crate) fn encode(values: &[f32; LEN]) -> [u8; BYTES] {
    // Codes reach -8 but only +7, so the scale's sign puts the extreme value on the longer side.
    let further = |far: f32, v: &f32| if v.abs() > far.abs() { *v } else { far };
    let scale = values.iter().fold(0.0, further) / -8.0;
    let inverse = crate::inverse(scale);
    let code = |value: f32| ((value * inverse + 8.5) as u8).min(15);
    let mut block = [0; BYTES];
    block[..2].copy_from_slice(&encode_f16(&[scale]));
    for (i, pair) in block[2..].iter_mut().enumerate() {
        *pair = code(values[i]) | code(values[i + HALF]) << 4;
    }
    block
}
