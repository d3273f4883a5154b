//! Where each quantised format keeps its bits. The layouts are ggml's.

pub(crate) mod q4_0;
pub(crate) mod q4_k;
pub(crate) mod q5_0;
pub(crate) mod q6_k;
pub(crate) mod q8_0;

use crate::scheme::{Parts, Scheme};

/// All that there is to know of a quantised format. The functions take exactly one block.
pub(crate) struct Layout {
    pub(crate) scheme: Scheme,
    /// Where a block's `f16` scales start. They lie side by side.
    pub(crate) scales_at: usize,
    /// Fills in the factors and the codes.
    pub(crate) split: fn(&[u8], &mut Parts),
    pub(crate) encode: fn(&[f32], &mut [u8]),
}

/// Reads bytes whose low nibbles are the first half of the codes, and whose high ones the second.
#[inline(always)]
fn split_nibbles(bytes: &[u8], codes: &mut [u8]) {
    let (first, second) = codes[..2 * bytes.len()].split_at_mut(bytes.len());
    for ((first, second), byte) in first.iter_mut().zip(second).zip(bytes) {
        (*first, *second) = (byte & 15, byte >> 4);
    }
}

/// The inverse of [`split_nibbles`], for the low four bits of each code.
#[inline(always)]
fn join_nibbles(codes: &[u8], bytes: &mut [u8]) {
    let (first, second) = codes.split_at(bytes.len());
    for ((first, second), byte) in first.iter().zip(second).zip(bytes) {
        *byte = first & 15 | second << 4;
    }
}
