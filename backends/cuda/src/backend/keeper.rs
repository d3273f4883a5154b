//! The device's caches and states, as memory.

use std::future::ready;
use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_plan::{Keeper, Kept, LocalFuture, Piece};

use super::{CudaBackend, HEADROOM};
use crate::driver::Span;

impl CudaBackend {
    fn try_resize(&mut self, rooms: &[usize]) -> Result<()> {
        let [before, after] = self.rooms.vacate(rooms)?;
        // They point at the old memory, and keep it alive.
        self.graphs.clear();
        let (context, stream) = (&self.cuda.context, &mut self.stream);
        // One at a time, so that there are never two copies of all.
        let mut replace = |span: &mut Span, size: usize, count: usize, kept: &[Kept]| {
            let new = Span::allocate(context, size.saturating_mul(count), "a longer context")?;
            for &Kept { from, to, count } in kept {
                let from = span.part(from * size, count * size)?;
                stream.copy(from, new.part(to * size, count * size)?)?;
            }
            *span = new;
            stream.wait()
        };
        let kept = before.kept(&after);
        for (span, cache) in self.storage.caches.iter_mut().zip(&self.plan.caches) {
            replace(span, cache.slot_bytes() as usize, after.places(), &kept)?;
        }
        if let Some(kept) = before.kept_sequences(&after) {
            for (span, len) in self.storage.states.iter_mut().zip(&self.plan.states) {
                replace(
                    span,
                    4 * len * self.plan.cells_each(),
                    after.sequences(),
                    &kept,
                )?;
            }
        }
        self.rooms = after;
        Ok(())
    }

    fn span_of(&self, piece: &Piece) -> Result<Span> {
        let len = self.plan.piece_bytes(piece);
        match *piece {
            Piece::Cell(state, cell) => self.storage.states[state.0].part(cell as usize * len, len),
            Piece::Slots(cache, ref slots) => {
                let start = self.rooms.place(slots.start) * self.plan[cache].slot_bytes() as usize;
                self.storage.caches[cache.0].part(start, len)
            }
        }
    }

    fn try_copy_slots(&mut self, from: usize, count: usize, to: usize) -> Result<()> {
        let places = [from, to].map(|slot| self.rooms.place(slot));
        for (cache, shape) in self.storage.caches.iter().zip(&self.plan.caches) {
            let slot = shape.slot_bytes() as usize;
            let [from, to] = places.map(|first| cache.part(first * slot, count * slot));
            self.stream.copy(from?, to?)?;
        }
        Ok(())
    }

    fn try_read(&mut self, pieces: &[Piece]) -> Result<Vec<u8>> {
        self.rooms.check_pieces(pieces)?;
        let mut bytes = Vec::new();
        for piece in pieces {
            let (span, start) = (self.span_of(piece)?, bytes.len());
            bytes.resize(start + self.plan.piece_bytes(piece), 0);
            self.stream.read(&span, 0, &mut bytes[start..])?;
        }
        Ok(bytes)
    }
}

impl Keeper for CudaBackend {
    fn most_slots(&mut self, _: u64, sequences: usize) -> usize {
        let free = self.cuda.free_memory().unwrap_or(0);
        let all = free.saturating_sub(HEADROOM) + self.plan.bytes_of(&self.rooms);
        let slots = self.plan.slots_within(all, sequences);
        // One cache is held twice while it grows.
        slots - slots / (self.plan.caches.len() + 1)
    }

    fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>> {
        Box::pin(ready(self.try_resize(rooms)))
    }

    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool {
        // A fault of the device's shows again in the next step.
        self.rooms.can_copy(from, count, &to)
            && (count == 0 || self.try_copy_slots(from, count, to.start).is_ok())
    }

    fn read<'a>(&'a mut self, pieces: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>> {
        Box::pin(ready(self.try_read(pieces)))
    }

    fn write(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()> {
        for (piece, bytes) in self.plan.share_out(&self.rooms, pieces, bytes)? {
            let span = self.span_of(piece)?;
            self.stream.write(&span, 0, bytes)?;
        }
        Ok(())
    }
}
