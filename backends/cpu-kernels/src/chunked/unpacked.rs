//! A chunk's products with many inputs, for which its codes are unpacked once.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::passes::Chunk;
use super::{CHUNK, Chunked, Codes, VECTORS, eight_times};
use crate::PANEL;
use crate::simd::{BLOCK, QUAD, Simd};

/// The vectors of a block's weights: the first quad of all rows, then the second, and so on.
const LEN: usize = BLOCK / QUAD * VECTORS;

/// On cache lines of its own.
#[repr(align(64))]
struct Room<S: Simd>([[MaybeUninit<S::Weights>; LEN]; CHUNK]);

#[derive(Clone, Copy)]
struct Unpacked<'a, S: Simd, const GROUP: usize, const TERMS: usize> {
    blocks: &'a [[S::Weights; LEN]],
    zero: u8,
}

/// Adds to two results or more, or with [`Simd::SQUARES`] to an even number.
#[inline(never)]
pub(super) fn add<S: Simd, P: Chunked<S>>(
    chunk: &Chunk<'_, S>,
    codes: &P,
    results: &mut [[f32; PANEL]],
) {
    let (simd, mut room) = (chunk.simd, Room::<S>([[MaybeUninit::uninit(); LEN]; CHUNK]));
    let room = &mut room.0[..codes.blocks()];
    simd.enter(
        #[inline(always)]
        || unpack(simd, codes.part(0..room.len()), room),
    );
    // SAFETY: `unpack` writes each vector of each quad of each block.
    let blocks = unsafe { room.as_flattened().assume_init_ref() };
    let (blocks, zero) = (blocks.as_chunks().0, codes.zero());
    if const { P::GROUP == BLOCK && P::TERMS == 1 } {
        Unpacked::<S, BLOCK, 1> { blocks, zero }.add(chunk, results);
    } else if const { P::GROUP == BLOCK } {
        Unpacked::<S, BLOCK, 2> { blocks, zero }.add(chunk, results);
    } else if const { P::TERMS == 1 } {
        Unpacked::<S, 16, 1> { blocks, zero }.add(chunk, results);
    } else {
        Unpacked::<S, 16, 2> { blocks, zero }.add(chunk, results);
    }
}

#[inline(always)]
fn unpack<S: Simd>(simd: S, codes: impl Chunked<S>, room: &mut [[MaybeUninit<S::Weights>; LEN]]) {
    let ones = simd.opaque(usize::MAX);
    for index in 0..room.len() {
        // As in `Chunk::add`.
        let (block, room) = (codes.block(index & ones), &mut room[index & ones]);
        for v in 0..VECTORS {
            eight_times!(AT => {
                if const { AT % 2 == 1 } {
                    let [before, weights] = simd.squared([
                        codes.centred(simd, &block, AT ^ 1, v),
                        codes.centred(simd, &block, AT, v),
                    ]);
                    room[(AT ^ 1) * VECTORS + v].write(before);
                    room[AT * VECTORS + v].write(weights);
                }
            });
        }
    }
}

impl<S: Simd, const GROUP: usize, const TERMS: usize> Unpacked<'_, S, GROUP, TERMS> {
    #[inline(always)]
    fn add(&self, chunk: &Chunk<'_, S>, results: &mut [[f32; PANEL]]) {
        if const { S::SQUARES || S::TALL_TILES || size_of::<S::Weights>() > size_of::<S::Int>() } {
            chunk.add_in_passes::<_, 4>(self, results);
        } else {
            chunk.add_in_passes::<_, 5>(self, results);
        }
    }
}

impl<'a, S: Simd, const GROUP: usize, const TERMS: usize> Codes<S>
    for Unpacked<'a, S, GROUP, TERMS>
{
    type Block = &'a [S::Weights; LEN];
    const GROUP: usize = GROUP;
    const TERMS: usize = TERMS;
    const CENTRED: bool = TERMS == 1;
    const SHARES_LOADS: bool = false;
    const SQUARED: bool = S::SQUARES;

    #[inline(always)]
    fn blocks(&self) -> usize {
        self.blocks.len()
    }

    #[inline(always)]
    fn part(&self, blocks: Range<usize>) -> Self {
        let blocks = &self.blocks[blocks];
        Self { blocks, ..*self }
    }

    #[inline(always)]
    fn block(&self, index: usize) -> Self::Block {
        &self.blocks[index]
    }

    #[inline(always)]
    fn weights(&self, _: S, block: &Self::Block, quad: usize, vector: usize) -> S::Weights {
        block[quad * VECTORS + vector]
    }

    #[inline(always)]
    fn zero(&self) -> u8 {
        self.zero
    }
}
