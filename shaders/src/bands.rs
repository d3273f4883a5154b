//! The layout of weights on a device.
//!
//! Eight rows make a *band*, and four columns a *quad*. A band is a few *planes* of 16-byte entries,
//! one entry for each quad, followed by a plane of scales with one entry for each block. An entry is
//! four words, and word `r` belongs to row `r` (a *top* row), row `r + 4` (a *bottom* row) or both.
//!
//! So neighbouring lanes that take neighbouring quads load neighbouring vectors, whatever the format,
//! and one vector of the input meets 32 weights. A band is exactly as large as its rows in the file.

use tokenrail_quant::Format;

/// Rows in a band.
pub const BAND_ROWS: usize = 8;

/// Appends to `bands` each whole band of `rows`, which are `columns` wide and laid out as in a file.
pub fn repack(format: Format, columns: usize, rows: &[u8], bands: &mut Vec<u8>) {
    let row_bytes = format.bytes_for(columns);
    let (quads, blocks) = (columns / 4, columns / format.block_len());
    let block_bytes = format.block_bytes();
    for rows in rows.chunks_exact(BAND_ROWS * row_bytes) {
        let mut band = Band {
            rows: std::array::from_fn(|row| &rows[row * row_bytes..][..row_bytes]),
            packed: bands,
        };
        match format {
            Format::F32 => {
                for (first, column) in (0..8).map(|plane| (plane / 4 * 4, plane % 4)) {
                    band.plane(quads, |rows, r, quad| {
                        word(rows[first + r], 16 * quad + 4 * column)
                    });
                }
            }
            Format::F16 | Format::BF16 => {
                (0..4).for_each(|column| band.halves(quads, |quad| 8 * quad + 2 * column));
            }
            Format::Q8_0 => {
                for first in [0, 4] {
                    band.plane(quads, |rows, r, quad| {
                        word(rows[first + r], quad / 8 * block_bytes + 2 + quad % 8 * 4)
                    });
                }
                band.halves(blocks, |block| block * block_bytes);
            }
            Format::Q4_0 => {
                band.plane(quads, |rows, r, quad| {
                    let (at, shift) = (quad / 8 * block_bytes + 2 + quad % 4 * 4, quad & 4);
                    let codes = |row: usize| word(rows[row], at) >> shift & 0x0f0f_0f0f;
                    // Flipping a nibble's top bit turns "offset by 8" into two's complement.
                    (codes(r) | codes(r + 4) << 4) ^ 0x8888_8888
                });
                band.halves(blocks, |block| block * block_bytes);
            }
        }
    }
}

type Rows<'a> = [&'a [u8]; BAND_ROWS];

struct Band<'a> {
    rows: Rows<'a>,
    packed: &'a mut Vec<u8>,
}

impl Band<'_> {
    /// Appends a plane, given word `r` of each entry.
    fn plane(&mut self, entries: usize, word: impl Fn(&Rows<'_>, usize, usize) -> u32) {
        for entry in 0..entries {
            let words = [0, 1, 2, 3].map(|r| word(&self.rows, r, entry).to_le_bytes());
            self.packed.extend_from_slice(words.as_flattened());
        }
    }

    /// Appends a plane of 16-bit values, given where each lies in a row. Top rows get the low halves.
    fn halves(&mut self, entries: usize, offset: impl Fn(usize) -> usize) {
        self.plane(entries, |rows, r, entry| {
            let (top, bottom, at) = (rows[r], rows[r + 4], offset(entry));
            u32::from_le_bytes([top[at], top[at + 1], bottom[at], bottom[at + 1]])
        });
    }
}

fn word(row: &[u8], at: usize) -> u32 {
    let bytes = &row[at..at + 4];
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}
