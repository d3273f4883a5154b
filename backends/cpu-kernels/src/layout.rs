//! Where a matrix's panels lie.
//!
//! A core reads several distant streams of memory much faster than one, since its prefetcher runs
//! only so far ahead in each. So a matrix is a few *planes*, each with a part of every panel, and a
//! product reads from all of them at once. Together they take the bytes that the rows had in the
//! file (138 for 136 in IQ4_XS), and all-zero bytes are all-zero weights.

use core::ops::Range;

use tokenrail_quant::{Format, Scheme};

use crate::PANEL;
use crate::simd::{BLOCK, QUAD};

/// Four bytes from each row of a panel: a cache line.
pub(crate) const LINE_BYTES: usize = QUAD * PANEL;
/// Of codes, in any format.
pub(crate) const MAX_PLANES: usize = 5;
/// Planes that are a multiple of this apart would compete for the same places in a cache.
const CACHE_WAY: usize = 32 << 10;
/// What is put between them instead.
const STAGGER: usize = 113 * LINE_BYTES;

/// How many of the lines of 32 codes go side by side in one plane. There is a line for each bit.
pub(crate) const fn lines_per_plane(scheme: Scheme) -> usize {
    match scheme.codes.bits as usize {
        // Wasm can't prefetch, and without that a core follows a stream or two better than five.
        8 if cfg!(target_arch = "wasm32") => 4,
        bits if cfg!(target_arch = "wasm32") => bits,
        ..=5 => 1,
        _ => 2,
    }
}

/// The bytes of a block's scales.
pub(crate) const fn scale_bytes(scheme: Scheme) -> usize {
    scheme.terms * scheme.scale.bytes()
}

/// The bytes of a block that are not codes: its scales, and its factors in whole lines.
pub(crate) const fn head_bytes(scheme: Scheme) -> usize {
    let factor_bytes = scheme.factor_count() * scheme.factor_bits() as usize / 8;
    scale_bytes(scheme) + factor_bytes.next_multiple_of(QUAD)
}

/// The places of one matrix's parts.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    format: Format,
    panels: usize,
    /// Of codes, or of floats. Heads come after them, as one more.
    planes: usize,
    /// From the start of one plane to the next.
    stride: usize,
    /// Bytes that a panel has in each of those planes.
    strand: usize,
    /// Bytes that it has among the heads.
    heads: usize,
    bytes: usize,
}

impl Layout {
    /// For `columns` that are a multiple of 4 and of the format's blocks. Rows of zeros fill the
    /// last panel. There is none if its size can't be counted.
    pub fn new(format: Format, rows: usize, columns: usize) -> Option<Self> {
        let (planes, strand, heads) = match format.scheme() {
            Some(scheme) => (
                scheme.codes.bits as usize / lines_per_plane(scheme),
                (columns / BLOCK).checked_mul(lines_per_plane(scheme) * LINE_BYTES)?,
                (columns / scheme.len).checked_mul(head_bytes(scheme) * PANEL)?,
            ),
            None => {
                let strand = (columns / QUAD).checked_mul(format.block_bytes() * PANEL)?;
                (QUAD, strand, 0)
            }
        };
        let panels = rows.div_ceil(PANEL);
        let plane = panels.checked_mul(strand)?;
        let stride = plane.checked_add(if plane % CACHE_WAY == 0 { STAGGER } else { 0 })?;
        let bytes = stride
            .checked_mul(planes)?
            .checked_add(panels.checked_mul(heads)?)?;
        Some(Self {
            format,
            panels,
            planes,
            stride,
            strand,
            heads,
            bytes: bytes.checked_next_multiple_of(LINE_BYTES)?,
        })
    }

    /// The format of its weights.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Its panels.
    pub fn panels(&self) -> usize {
        self.panels
    }

    /// Its size, a multiple of 64.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A panel's bytes in one plane.
    #[inline(always)]
    pub(crate) fn strand(&self, panel: usize, plane: usize) -> Range<usize> {
        let start = plane * self.stride + panel * self.strand;
        start..start + self.strand
    }

    /// The heads of a panel's blocks.
    #[inline(always)]
    pub(crate) fn heads(&self, panel: usize) -> Range<usize> {
        let start = self.planes * self.stride + panel * self.heads;
        start..start + self.heads
    }
}
