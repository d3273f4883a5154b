//! Quantised products for vectors of four lanes, a *chunk* of a panel's columns at a time.
//!
//! Such vectors leave no registers to decode a format beside a tile's sums. So a chunk's steps and
//! offsets are worked out first. A few inputs then read the codes where they lie. For more, the
//! codes are unpacked once too, and formats that are scaled alike share their tiles. Each result has
//! the same bits either way.

mod passes;
mod tile;
mod unpacked;

use core::mem::MaybeUninit;
use core::ops::Range;

use crate::PANEL;
use crate::quantise::Block;
use crate::simd::{BLOCK, Simd, Vectors};
use passes::Chunk;

/// The lanes of the vectors that this is for.
pub(crate) const LANES: usize = 4;
/// The vectors that hold a value from each row of a panel.
pub(crate) const VECTORS: usize = PANEL / LANES;
/// The blocks of a chunk, which has to stay in a core's first cache while the inputs stream past.
const CHUNK: usize = 32;
/// The most terms in a block.
const MOST_TERMS: usize = 4;
/// Up to this many inputs, unpacking costs more than it saves.
const FEW: usize = 8;

/// A step or an offset for each row.
type Term<S> = [<S as Vectors>::Float; VECTORS];
/// Room for one.
pub(crate) type TermRoom<S> = [MaybeUninit<<S as Vectors>::Float>; VECTORS];

/// Evaluates the body with each index below eight as a constant: a loop that is sure to be unrolled.
macro_rules! eight_times {
    ($name:ident => $body:block) => {
        eight_times!($name => $body; 0 1 2 3 4 5 6 7)
    };
    ($name:ident => $body:block; $($index:literal)*) => {$({
        const $name: usize = $index;
        $body
    })*};
}
pub(crate) use eight_times;

/// A run of blocks of codes, for each row of a panel.
pub(crate) trait Codes<S: Simd>: Copy {
    type Block;
    /// As in a `Scheme`. Formats with one term have a code for zero, and those with two don't.
    const GROUP: usize;
    const TERMS: usize;
    const BLOCK_TERMS: usize = BLOCK / Self::GROUP * Self::TERMS;
    /// Whether the weights are as from [`Simd::centred`].
    const CENTRED: bool;
    /// Whether neighbouring quads come from the same loads.
    const SHARES_LOADS: bool;
    /// Whether the weights are as from [`Simd::squared`].
    const SQUARED: bool = false;

    fn blocks(&self) -> usize;
    fn part(&self, blocks: Range<usize>) -> Self;
    fn block(&self, index: usize) -> Self::Block;
    fn weights(&self, simd: S, block: &Self::Block, quad: usize, vector: usize) -> S::Weights;
    /// The format's code for zero.
    fn zero(&self) -> u8;
}

/// A panel of quantised weights.
///
/// # Safety
/// [`Self::write_terms`] writes all that it says.
pub(crate) unsafe trait Chunked<S: Simd>: Codes<S> {
    /// Whether it gets tiles of its own for several inputs.
    const EVERY_TILE: bool;

    /// Fills `room` with each group's terms in turn. It is for whole stripes, from block `first` on.
    fn write_terms(&self, simd: S, first: usize, room: &mut [TermRoom<S>]);

    /// As [`Codes::weights`], but [centred](Simd::centred) if there is a code for zero.
    fn centred(&self, simd: S, block: &Self::Block, quad: usize, vector: usize) -> S::Weights;
}

/// Adds `panel · input` to each input's result.
pub(crate) fn multiply<S: Simd, P: Chunked<S>>(
    simd: S,
    panel: P,
    inputs: &[Block<S>],
    results: &mut [[f32; PANEL]],
) {
    let (width, count) = (panel.blocks(), results.len());
    if count == 0 {
        return;
    }
    let mut room = [[MaybeUninit::uninit(); VECTORS]; CHUNK * MOST_TERMS];
    for first in (0..width).step_by(CHUNK) {
        let codes = panel.part(first..width.min(first + CHUNK));
        let room = &mut room[..codes.blocks() * P::BLOCK_TERMS];
        panel.write_terms(simd, first, room);
        let chunk = Chunk {
            simd,
            // SAFETY: `Chunked` promises that all of it is written.
            terms: unsafe { room.as_flattened().assume_init_ref() }
                .as_chunks()
                .0,
            inputs: &inputs[first..],
            width,
        };
        if const { P::EVERY_TILE } && (2..=FEW).contains(&count) {
            chunk.add_in_passes::<P, 4>(&codes, results);
            continue;
        }
        let is_one_left = count == 1 || S::SQUARES && count % 2 == 1;
        let (several, last) = results.split_at_mut(count - usize::from(is_one_left));
        if !several.is_empty() {
            unpacked::add(&chunk, &codes, several);
        }
        if is_one_left {
            chunk.skip(count - 1).add::<P, VECTORS, 1>(&codes, last);
        }
    }
}
