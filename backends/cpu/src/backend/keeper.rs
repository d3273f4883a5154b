//! The CPU's caches and states, as memory.

use std::future::ready;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use tokenrail_cpu_kernels::PAGE;
use tokenrail_error::Result;
use tokenrail_plan::{Keeper, LocalFuture, Piece, Rooms, StateId};

use super::CpuBackend;
use crate::memory::{Aligned, product};

/// Zeros for a state of `len` values, in each cell that these rooms need.
pub(super) fn cells(rooms: &Rooms, len: usize) -> Result<Aligned<f32>> {
    Aligned::new(product([len, rooms.cells()]), "the recurrent states")
}

impl CpuBackend {
    fn change_rooms(&mut self, rooms: &[usize]) -> Result<()> {
        let [before, after] = self.rooms.vacate(rooms)?;
        (self.caches.iter_mut()).try_for_each(|cache| cache.resize(&after))?;
        if before.kept_sequences(&after).is_some() {
            for (state, &len) in self.states.iter_mut().zip(&self.plan.states) {
                let old = std::mem::replace(state, cells(&after, len)?);
                for (new, old) in state.chunks_mut(len).zip(old.chunks(len)) {
                    // Writing a cell that was never used would give it physical memory.
                    if old.iter().any(|value| value.to_bits() != 0) {
                        new.copy_from_slice(old);
                    }
                }
            }
        }
        self.rooms = after;
        Ok(())
    }

    fn cell(&mut self, state: StateId, cell: u32) -> &mut [f32] {
        let len = self.plan[state];
        &mut self.states[state.0][cell as usize * len..][..len]
    }
}

impl Keeper for CpuBackend {
    fn most_slots(&mut self, spare_bytes: u64, sequences: usize) -> usize {
        self.plan.slots_within(spare_bytes, sequences)
    }

    fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>> {
        Box::pin(ready(self.change_rooms(rooms)))
    }

    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool {
        let pages = count.div_ceil(PAGE);
        let is_aligned = from.is_multiple_of(PAGE) && to.start.is_multiple_of(PAGE);
        let can = is_aligned && pages * PAGE <= to.len() && self.rooms.can_copy(from, count, &to);
        for cache in self.caches.iter_mut().filter(|_| can) {
            cache.copy(from, to.start, pages);
        }
        can
    }

    fn read<'a>(&'a mut self, pieces: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>> {
        let read = self.rooms.check_pieces(pieces).map(|()| {
            let mut bytes = Vec::new();
            for piece in pieces {
                let start = bytes.len();
                match *piece {
                    Piece::Cell(state, cell) => {
                        bytes.extend_from_slice(cast_slice(self.cell(state, cell)));
                    }
                    Piece::Slots(cache, ref slots) => {
                        bytes.resize(start + self.plan.piece_bytes(piece), 0);
                        self.caches[cache.0].pack(slots.clone(), &mut bytes[start..]);
                    }
                }
            }
            bytes
        });
        Box::pin(ready(read))
    }

    fn write(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()> {
        for (piece, bytes) in self.plan.share_out(&self.rooms, pieces, bytes)? {
            match *piece {
                Piece::Slots(cache, ref slots) => self.caches[cache.0].unpack(slots.clone(), bytes),
                Piece::Cell(state, cell) => {
                    cast_slice_mut(self.cell(state, cell)).copy_from_slice(bytes);
                }
            }
        }
        Ok(())
    }
}
