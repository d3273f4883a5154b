//! The layout of weights on a device.
//!
//! Four rows make a *strip*, and four strips a *band*. Four columns make a *quad*, and eight quads a
//! *unit*. A band is its blocks of columns, one after another, and is exactly as large as its rows in
//! the file. For a float format, a block is a quad.
//!
//! A block starts with its values or codes: the first word of each of the 16 rows, then the second
//! word of each, and so on. So one 16-byte load is a word of each row of a strip, and the lanes of
//! neighbouring strips load neighbouring vectors. A unit's codes take a word for each of their bits,
//! and unpack to a word for each quad, as a packed dot product wants them.
//!
//! Then come the terms, with a word for each strip in each 16-byte *entry*: the rows' scales, and then
//! their factors in sets of four. Those unpack to a word for each factor, with a byte for each row.

use std::array::from_fn;

use tokenrail_quant::{Field, Format, Parts, Scale, Scheme};

use crate::source::Source;

/// Rows in a band.
pub const BAND_ROWS: usize = 16;
/// Columns in a unit.
pub(crate) const UNIT: usize = 32;
const EVERY_BYTE: u32 = 0x0101_0101;

/// Appends to `bands` each whole band of `rows`, which are `columns` wide and laid out as in a file.
pub fn repack(format: Format, columns: usize, rows: &[u8], bands: &mut Vec<u8>) {
    let row_bytes = format.bytes_for(columns);
    let block_bytes = format.bytes_for(format.block_len().max(4));
    let packers = format.scheme().map(Packers::new);
    let mut parts = [Parts::EMPTY; BAND_ROWS];
    for band in rows.chunks_exact(BAND_ROWS * row_bytes) {
        for at in (0..row_bytes).step_by(block_bytes) {
            let blocks = band.chunks_exact(row_bytes).map(|row| &row[at..]);
            if let Some(packers) = &packers {
                (blocks.zip(&mut parts)).for_each(|(block, parts)| format.split(block, parts));
                packers.append(&parts, bands);
            } else {
                for word in (0..block_bytes).step_by(4) {
                    (blocks.clone()).for_each(|block| bands.extend(&block[word..word + 4]));
                }
            }
        }
    }
}

/// Declares what `formats/quantised.wgsl` needs to know of one part's scheme.
pub(crate) fn describe(source: &mut Source, part: usize, scheme: Scheme) {
    let Packers { codes, factors, .. } = Packers::new(scheme);
    let term_words =
        scheme.scale.bytes() * scheme.terms + scheme.factor_count() / 4 * factors.words;
    source
        .line(format_args!(
            "const SCHEME_{part} = Scheme({}u, {}u, {}, {}, {});",
            UNIT / scheme.group,
            scheme.terms,
            scheme.scale == Scale::Power,
            codes.field(),
            factors.field(),
        ))
        .constant(&format!("UNITS_{part}"), (scheme.len / UNIT) as u32)
        .constant(&format!("CODE_WORDS_{part}"), codes.words as u32)
        .constant(&format!("TERM_WORDS_{part}"), term_words as u32)
        .line(codes.unpacker(&format!("codes_{part}"), "vec4u"))
        .line(factors.unpacker(&format!("factors_{part}"), "u32"));
}

struct Packers {
    scheme: Scheme,
    codes: Packer,
    factors: Packer,
}

impl Packers {
    fn new(scheme: Scheme) -> Self {
        Self {
            scheme,
            codes: Packer::new(scheme.codes, 8),
            factors: Packer::new(scheme.factors.unwrap_or(Field::unsigned(0)), 4),
        }
    }

    /// Appends one block of a band.
    fn append(&self, rows: &[Parts; BAND_ROWS], band: &mut Vec<u8>) {
        let scheme = self.scheme;
        for unit in 0..scheme.len / UNIT {
            let mut words = [[[0; 4]; BAND_ROWS]; 8];
            for (row, parts) in rows.iter().enumerate() {
                let quads = parts.codes[unit * UNIT..][..UNIT].as_chunks().0;
                for (words, word) in words.iter_mut().zip(self.codes.pack(quads)) {
                    words[row] = word.to_le_bytes();
                }
            }
            band.extend(words[..self.codes.words].as_flattened().as_flattened());
        }
        let strips: &[[Parts; 4]] = rows.as_chunks().0;
        // A word holds the scales of two rows, or of four.
        let (len, sharing) = (scheme.scale.bytes(), 4 / scheme.scale.bytes());
        for term in 0..scheme.terms {
            for first in (0..4).step_by(sharing) {
                for parts in strips.iter().flat_map(|strip| &strip[first..][..sharing]) {
                    band.extend(&parts.scales[term].to_le_bytes()[..len]);
                }
            }
        }
        for first in (0..scheme.factor_count()).step_by(4) {
            let sets: [_; 4] = from_fn(|strip| {
                let factor = |index| from_fn(|row| strips[strip][row].factors[first + index]);
                self.factors.pack(&[0, 1, 2, 3].map(factor))
            });
            for word in 0..self.factors.words {
                band.extend(sets.map(|set| set[word].to_le_bytes()).as_flattened());
            }
        }
    }
}

/// Packs a few words, with a number in each byte, into fewer. All four bytes are treated alike.
///
/// A packed byte holds as many whole numbers as fit, from its low end, which a mask is enough to get
/// back. The remaining numbers are strung through the bits that those leave.
struct Packer {
    field: Field,
    words: usize,
    numbers: Vec<Vec<Piece>>,
}

/// Some bits of a number, and where they are packed.
struct Piece {
    from: u32,
    word: usize,
    to: u32,
    /// As many low bits of each byte as it has.
    mask: u32,
}

impl Packer {
    fn new(field: Field, count: u32) -> Self {
        let bits = field.bits;
        let (words, whole) = (bits * count / 8, 8 / bits.max(1));
        let spare = 8 - whole * bits;
        let mut numbers: Vec<Vec<Piece>> = (0..count).map(|_| Vec::new()).collect();
        for (number, pieces) in (0..count).zip(&mut numbers) {
            let mut from = 0;
            while from < bits {
                let (word, to) = match number.checked_sub(whole * words) {
                    None => (number / whole, number % whole * bits),
                    Some(strung) => {
                        let at = strung * bits + from;
                        (at / spare, whole * bits + at % spare)
                    }
                };
                let len = (bits - from).min(8 - to);
                pieces.push(Piece {
                    from,
                    word: word as usize,
                    to,
                    mask: ((1 << len) - 1) * EVERY_BYTE,
                });
                from += len;
            }
        }
        Self {
            field,
            words: words as usize,
            numbers,
        }
    }

    /// Whole bytes are stored as signed, since a packed dot product takes no more than 127.
    fn flips(&self) -> bool {
        self.field.bits == 8
    }

    /// Whether strung numbers have words to themselves. Then their pieces need no masks: the words
    /// are shifted and XORed, and what the whole numbers add to that is cancelled in advance.
    fn cancels(&self) -> bool {
        self.field.bits == 6
    }

    fn pack(&self, numbers: &[[u8; 4]]) -> [u32; 8] {
        let mut words = [if self.flips() { 0x80 * EVERY_BYTE } else { 0 }; 8];
        for (pieces, &number) in self.numbers.iter().zip(numbers) {
            let mut number = u32::from_le_bytes(number);
            if self.cancels() {
                for piece in pieces {
                    number ^= words[piece.word] >> (piece.to - piece.from);
                }
            }
            for piece in pieces {
                words[piece.word] ^= (number >> piece.from & piece.mask) << piece.to;
            }
        }
        words
    }

    /// The WGSL `Field`. A table's entries become signed too.
    fn field(&self) -> String {
        let Field {
            bits,
            table,
            zero,
            eighths,
        } = self.field;
        let signed = self.flips() || table.is_some();
        let table = table.map_or([0; 16], |table| table.map(|it| it.wrapping_sub(zero)));
        let is_even = (0..16u8).all(|i| table[usize::from(i)] == table[0] ^ i << 4);
        let [a, b, c, d] = from_fn(|word| u32::from_le_bytes(table.as_chunks().0[word]));
        let zero = if signed { 0 } else { zero };
        format!(
            "Field({bits}u, {signed}, {zero}u, {eighths}, {is_even}, vec4u({a}u, {b}u, {c}u, {d}u))"
        )
    }

    /// The WGSL function that undoes [`Self::pack`], for words of this type.
    fn unpacker(&self, name: &str, word: &str) -> String {
        let shifted = |piece: &Piece| {
            let shift = if piece.to < piece.from { "<<" } else { ">>" };
            let places = piece.to.abs_diff(piece.from);
            format!("(words[{}] {shift} {word}({places}))", piece.word)
        };
        let masked = |it: &Piece| format!("({} & {word}({}))", shifted(it), it.mask << it.from);
        let number = |pieces: &Vec<Piece>| match self.cancels() {
            _ if pieces.is_empty() => format!("{word}()"),
            true => {
                let all: Vec<_> = pieces.iter().map(shifted).collect();
                format!("({}) & {word}(0x3f3f3f3f)", all.join(" ^ "))
            }
            false => pieces.iter().map(masked).collect::<Vec<_>>().join(" | "),
        };
        let numbers: Vec<_> = self.numbers.iter().map(number).collect();
        format!(
            "fn unpack_{name}(words: array<{word}, 8>) -> array<{word}, {}> {{ return array({}); }}",
            numbers.len(),
            numbers.join(", "),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_band_is_as_large_as_its_rows() {
        for &format in Format::ALL {
            let columns = format.block_len().max(4);
            let (rows, mut band) = (vec![0; BAND_ROWS * format.bytes_for(columns)], Vec::new());
            repack(format, columns, &rows, &mut band);
            assert_eq!(band.len(), rows.len(), "{format}");
        }
    }
}
