//! `Q8_0`: a signed byte for each code.

use bytemuck::{Pod, Zeroable};

use super::Line;
use super::scaled::{Codes, Scaled};
use crate::simd::Simd;

pub(crate) type Q8 = Scaled<Bytes>;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Bytes([Line; 8]);

impl Codes for Bytes {
    const ZERO: u8 = 128;
    const FLIP: u8 = 0x80;

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, quad: usize, row: usize) -> S::Int {
        simd.load_bytes(self.0[quad][row..].as_flattened())
    }
}
