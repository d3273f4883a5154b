//! How a weight's rows lie on the device, as `formats/quantised.cuh` describes.

use tokenrail_plan::Weight;
use tokenrail_quant::{Parts, Scheme};

/// Values in a unit.
const UNIT: usize = 32;
/// The widest load.
const ROW_ALIGNMENT: usize = 16;

/// What a unit has in each plane.
pub(crate) struct Planes {
    /// Of each code: a power of two, and then what is left.
    pub(crate) low_bits: usize,
    pub(crate) high_bits: usize,
    pub(crate) factor_bytes: usize,
    /// Whether codes have their zero in mid-range. They are then stored in two's complement.
    pub(crate) has_signed_codes: bool,
}

impl Planes {
    pub(crate) fn of(scheme: Scheme) -> Self {
        let bits = scheme.codes.bits as usize;
        let factors = UNIT / scheme.group * scheme.terms;
        Self {
            low_bits: 1 << bits.ilog2(),
            high_bits: bits - (1 << bits.ilog2()),
            factor_bytes: (factors * scheme.factor_bits() as usize).div_ceil(8),
            has_signed_codes: scheme.codes.table.is_none() && scheme.codes.zero == 1 << (bits - 1),
        }
    }

    /// The bytes that a block has in each plane.
    fn block_bytes(&self, scheme: Scheme) -> [usize; 4] {
        [
            scheme.len * self.low_bits / 8,
            scheme.len * self.high_bits / 8,
            scheme.terms * scheme.scale.bytes(),
            scheme.len / UNIT * self.factor_bytes,
        ]
    }
}

/// From one row to the next.
pub(crate) fn row_bytes(weight: &Weight) -> usize {
    let bytes = weight.format.scheme().map_or(weight.row_bytes(), |scheme| {
        let block: usize = Planes::of(scheme).block_bytes(scheme).iter().sum();
        weight.columns / scheme.len * block
    });
    bytes.next_multiple_of(ROW_ALIGNMENT)
}

/// Turns whole rows of the file into those of the device.
pub(crate) fn repack(weight: &Weight, bytes: &[u8]) -> Vec<u8> {
    let (rows, stride) = (bytes.chunks_exact(weight.row_bytes()), row_bytes(weight));
    let mut packed = vec![0; rows.len() * stride];
    for (from, to) in rows.zip(packed.chunks_exact_mut(stride)) {
        match weight.format.scheme() {
            Some(scheme) => repack_row(weight, scheme, from, to),
            None => to[..from.len()].copy_from_slice(from),
        }
    }
    packed
}

fn repack_row(weight: &Weight, scheme: Scheme, from: &[u8], to: &mut [u8]) {
    let (planes, blocks) = (Planes::of(scheme), from.chunks_exact(scheme.bytes()));
    let (sizes, count, mut parts) = (planes.block_bytes(scheme), blocks.len(), Parts::EMPTY);
    for (index, block) in blocks.enumerate() {
        weight.format.split(block, &mut parts);
        let mut rest = &mut *to;
        let [low, high, scales, factors] = sizes.map(|size| {
            let plane;
            (plane, rest) = std::mem::take(&mut rest).split_at_mut(count * size);
            &mut plane[index * size..][..size]
        });
        let codes = &mut parts.codes[..scheme.len];
        if planes.has_signed_codes {
            codes.iter_mut().for_each(|code| *code ^= scheme.codes.zero);
        }
        pack_codes(codes, 0, planes.low_bits, low);
        pack_codes(codes, planes.low_bits, planes.high_bits, high);
        for (to, scale) in scales.chunks_mut(scheme.scale.bytes()).zip(parts.scales) {
            to.copy_from_slice(&scale.to_le_bytes()[..to.len()]);
        }
        let units = parts.factors.chunks(UNIT / scheme.group * scheme.terms);
        for (to, unit) in factors.chunks_mut(planes.factor_bytes.max(1)).zip(units) {
            let push = |bits: u32, &factor: &u8| bits << scheme.factor_bits() | u32::from(factor);
            to.copy_from_slice(&unit.iter().rev().fold(0, push).to_le_bytes()[..to.len()]);
        }
    }
}

/// Packs `bits` bits of each code, from bit `shift` up. Consecutive quads share a word.
fn pack_codes(codes: &[u8], shift: usize, bits: usize, plane: &mut [u8]) {
    let Some(sharers) = 8usize.checked_div(bits) else {
        return;
    };
    let mask = ((1 << bits) - 1) * 0x0101_0101;
    let push = |word: u32, quad: &[u8; 4]| word << bits | u32::from_le_bytes(*quad) >> shift & mask;
    let runs = codes.as_chunks().0.chunks_exact(sharers);
    for (word, quads) in plane.as_chunks_mut().0.iter_mut().zip(runs) {
        *word = quads.iter().rev().fold(0, push).to_le_bytes();
    }
}
