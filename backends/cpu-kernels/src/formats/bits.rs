//! Numbers of any width up to a byte, packed so that a shift and a mask give a vector of them.
//!
//! Byte `i` of a row in successive lines makes one stream of bits, which holds number `i` of each
//! quad in turn. So 32 numbers take as many lines as each has bits.
//!
//! Half of all numbers of six bits would straddle two lines. So three quads take the low bits of
//! three lines, and the top bits are chosen to make [`fourth`] of those lines the next quad.

use crate::PANEL;
use crate::simd::{QUAD, Simd};

/// Four bytes from each row of a panel.
pub(super) type Line = [u32; PANEL];

/// The low `bits` of each byte.
const fn mask(bits: u32) -> u32 {
    (0xff >> (8 - bits)) * 0x0101_0101
}

/// The line that a quad starts in, and the bit.
const fn place(bits: u32, quad: usize) -> (usize, u32) {
    match bits {
        6 => (quad - (quad + 1) / 4, 0),
        _ => (quad * bits as usize / 8, quad as u32 * bits % 8),
    }
}

/// How far [`fourth`] shifts each of three lines.
const SHIFTS: [u32; 3] = [6, 4, 2];

/// Whatever it shifts in from below the top bits, [`pack`] has allowed for.
#[inline(always)]
const fn fourth([a, b, c]: [u32; 3]) -> u32 {
    (a >> SHIFTS[0] ^ b >> SHIFTS[1] ^ c >> SHIFTS[2]) & mask(6)
}

/// One row's word of each line, for up to 32 numbers.
#[inline(always)]
pub(super) fn pack(bits: u32, numbers: &[u8]) -> [u32; 8] {
    let mut words = [0; 8];
    for (quad, &bytes) in numbers.as_chunks::<QUAD>().0.iter().enumerate() {
        let ((line, shift), bytes) = (place(bits, quad), u32::from_le_bytes(bytes));
        if bits == 6 && quad % 4 == 3 {
            let words = &mut words[line - 2..=line];
            let wanted = bytes ^ fourth([words[0], words[1], words[2]]);
            for (word, shift) in words.iter_mut().zip(SHIFTS) {
                *word |= wanted << shift & !mask(6);
            }
            continue;
        }
        words[line] |= (bytes & mask(8 - shift)) << shift;
        if shift + bits > 8 {
            words[line + 1] |= bytes >> (8 - shift) & mask(shift);
        }
    }
    words
}

/// The inverse of [`pack`].
#[inline(always)]
pub(super) fn unpack(bits: u32, lines: &[&Line], row: usize, numbers: &mut [u8]) {
    for (quad, bytes) in numbers.as_chunks_mut::<QUAD>().0.iter_mut().enumerate() {
        let (line, shift) = place(bits, quad);
        let mut word = lines[line][row] >> shift & mask(bits.min(8 - shift));
        if bits == 6 && quad % 4 == 3 {
            word = fourth([lines[line - 2][row], lines[line - 1][row], lines[line][row]]);
        } else if shift + bits > 8 {
            word |= (lines[line + 1][row] & mask(shift + bits - 8)) << (8 - shift);
        }
        *bytes = word.to_le_bytes();
    }
}

/// One quad of `LANES` rows from `row` on. It is quick where `bits` and `quad` are constants.
#[inline(always)]
pub(super) fn load<S: Simd>(
    simd: S,
    bits: u32,
    lines: &[&Line],
    quad: usize,
    row: usize,
) -> S::Int {
    let (line, shift) = place(bits, quad);
    if bits == 6 && quad % 4 == 3 {
        let mut mixed = simd.splat_int(0);
        for (line, shift) in lines[line - 2..].iter().zip(SHIFTS) {
            mixed = simd.xor(
                mixed,
                simd.shift_right(simd.load_words(&line[row..]), shift),
            );
        }
        return simd.and(mixed, simd.splat_int(mask(6) as i32));
    }
    let low = simd.shift_right(simd.load_words(&lines[line][row..]), shift);
    let low = simd.and(low, simd.splat_int(mask(bits.min(8 - shift)) as i32));
    if shift + bits <= 8 {
        return low;
    }
    let rest = simd.splat_int(mask(shift + bits - 8) as i32);
    let high = simd.and(simd.load_words(&lines[line + 1][row..]), rest);
    simd.xor(low, simd.shift_left(high, 8 - shift))
}
