//! `Q4_0`: the first 16 codes in the low nibbles, and the rest in the high ones.

use bytemuck::{Pod, Zeroable};

use super::Line;
use super::scaled::{Codes, Scaled};
use crate::simd::Simd;

pub(crate) type Q4 = Scaled<Nibbles>;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Nibbles([Line; 4]);

impl Codes for Nibbles {
    const ZERO: u8 = 8;

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, quad: usize, row: usize) -> S::Int {
        let bytes = simd.load_bytes(self.0[quad % 4][row..].as_flattened());
        let nibbles = simd.shift_right(bytes, if quad < 4 { 0 } else { 4 });
        simd.and(nibbles, simd.splat_int(0x0f0f_0f0f))
    }
}
