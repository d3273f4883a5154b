//! A program's caches and states, as memory.

use std::ops::Range;

use tokenrail_error::{Code, Result};
use tokenrail_parts::PREFIXES;
use tokenrail_plan::{Keeper, Kept, LocalFuture, Piece, Rooms};
use tokenrail_shaders::{COPY_LANES, PAGE_SLOTS};

use super::Runner;
use crate::pages::{Run, slot_bytes};
use crate::{Executor, Launch, Memory, Program};

/// Old buffers are freed only once their copies have run, so this bounds what is held twice.
const BYTES_BETWEEN_WAITS: u64 = 128 << 20;

impl Program {
    /// The buffers that grow with the rooms, each with the bytes of a slot in it. Then those of rings
    /// and states, each with the bytes of a sequence.
    fn growing(&self) -> [Vec<(Memory, u64)>; 2] {
        let (plan, mut buffers) = (&self.plan, [Vec::new(), Vec::new()]);
        for (layer, cache) in self.storage.caches.layers.iter().zip(&plan.caches) {
            let slots = layer.ring.map_or(1, |ring| ring.slots) as u64;
            for (memory, bytes) in layer.memory.into_iter().zip(slot_bytes(cache)) {
                let unit = slots * (cache.heads * bytes) as u64;
                buffers[usize::from(layer.ring.is_some())].push((memory, unit));
            }
        }
        for (&memory, &len) in self.storage.states.iter().zip(&plan.states) {
            buffers[1].push((memory, 4 * (len * plan.cells_each()) as u64));
        }
        buffers
    }
}

impl<E: Executor> Runner<E> {
    /// Gives a buffer `count` units of so many bytes. `held` counts the bytes since the last wait.
    async fn replace(
        &mut self,
        (memory, unit): (Memory, u64),
        count: usize,
        kept: &[Kept],
        held: &mut u64,
    ) -> Result<()> {
        let at = |units: usize| units as u64 * unit;
        if at(count) > self.program.max_binding {
            return Err(Code::OutOfMemory.error("a cache is past this GPU's largest buffer"));
        }
        let new = &mut self.program.allocations[memory.0];
        new.bytes = at(count).max(1).next_multiple_of(16);
        let copy = |it: &Kept| (at(it.from)..at(it.from + it.count), at(it.to));
        let replaced =
            (self.device.executor).replace(memory, new, &Vec::from_iter(kept.iter().map(copy)));
        self.device.noting(replaced)?;
        *held += new.bytes;
        if *held > BYTES_BETWEEN_WAITS {
            *held = 0;
            self.fetch(Vec::new()).await?;
        }
        Ok(())
    }

    async fn change_rooms(&mut self, before: Rooms, after: Rooms) -> Result<()> {
        self.begin()?;
        let in_pages = |slots: usize| slots.next_multiple_of(PAGE_SLOTS as usize);
        let (mut kept, held) = (before.kept(&after), &mut 0);
        (kept.iter_mut()).for_each(|kept| kept.count = in_pages(kept.count));
        let [by_slot, by_sequence] = self.program.growing();
        for buffer in by_slot {
            self.replace(buffer, in_pages(after.places()), &kept, held)
                .await?;
        }
        if let Some(kept) = before.kept_sequences(&after) {
            for buffer in by_sequence {
                self.replace(buffer, after.sequences(), &kept, held).await?;
            }
        }
        self.fetch(Vec::new()).await?;
        self.device.executor.rebind(&self.program)?;
        self.program.rooms = after;
        Ok(())
    }

    /// As [`Keeper::read`], for slots of any one sequence.
    pub(super) async fn read_pieces(&mut self, pieces: &[Piece]) -> Result<Vec<u8>> {
        let mut regions = Vec::new();
        for piece in pieces {
            match *piece {
                Piece::Cell(state, cell) => regions.push(self.program.cell(state, cell)),
                Piece::Slots(cache, ref slots) => {
                    let runs = self.program.runs(cache, slots.clone());
                    regions.extend(runs.iter().flat_map(Run::regions));
                }
            }
        }
        let (mut contents, mut packed) = (&self.fetch(regions).await?[..], Vec::new());
        for piece in pieces {
            match *piece {
                Piece::Cell(..) => {
                    let cell = contents.split_off(..self.program.plan.piece_bytes(piece));
                    packed.extend_from_slice(cell.unwrap_or_default());
                }
                Piece::Slots(cache, ref slots) => {
                    for run in self.program.runs(cache, slots.clone()) {
                        run.pack(&mut contents, &mut packed);
                    }
                }
            }
        }
        Ok(packed)
    }

    fn write_pieces(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()> {
        self.recover()?;
        let (program, device) = (&self.program, &mut self.device);
        for (piece, mut bytes) in program.plan.share_out(&program.rooms, pieces, bytes)? {
            match *piece {
                Piece::Cell(state, cell) => {
                    let region = program.cell(state, cell);
                    device.write(region.memory, region.bytes.start, bytes)?;
                }
                Piece::Slots(cache, ref slots) => {
                    for run in program.runs(cache, slots.clone()) {
                        for (region, bytes) in run.regions().iter().zip(run.unpack(&mut bytes)) {
                            device.write(region.memory, region.bytes.start, &bytes)?;
                        }
                    }
                }
            }
        }
        // A queue holds what is written to it until the next submission.
        device.run(Vec::new())
    }
}

impl<E: Executor> Keeper for Runner<E> {
    fn most_slots(&mut self, spare_bytes: u64, sequences: usize) -> usize {
        let (rooms, largest) = (&self.program.rooms, self.program.max_binding);
        let sizes = |buffers: Vec<(Memory, u64)>| {
            let each = buffers.iter().map(|buffer| buffer.1);
            each.fold((0, 1), |(all, widest), it| (all + it, it.max(widest)))
        };
        let [(slot, widest), (sequence, heaviest)] = self.program.growing().map(sizes);
        let held = slot * rooms.places() as u64 + sequence * rooms.sequences() as u64;
        let bytes = (self.device.executor.free_bytes()).map_or(spare_bytes, |free| free + held);
        // The widest is held twice while it grows.
        let slots = bytes.saturating_sub(sequence * sequences as u64) / (slot + widest);
        match heaviest * sequences as u64 > largest {
            true => 0,
            false => slots.min(largest / widest) as usize,
        }
    }

    fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>> {
        let rooms = self.program.rooms.vacate(rooms);
        Box::pin(async {
            let [before, after] = rooms?;
            self.change_rooms(before, after).await
        })
    }

    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool {
        let program = &self.program;
        if !program.rooms.can_copy(from, count, &to) || program.rewind().is_some() {
            return false;
        }
        let caches = program.copies.iter().zip(&program.plan.caches);
        let launches = caches.map(|(&dispatch, cache)| Launch {
            dispatch,
            groups: [(count as u32).div_ceil(COPY_LANES), cache.heads as u32, 1],
        });
        let launches = launches.collect();
        let [from, to] = [from, to.start].map(|slot| program.rooms.place(slot) as u32);
        let orders = [from, to, count as u32];
        // A fault of the device's shows again in the next step.
        count == 0 || (self.recover()).is_ok_and(|()| self.device.order(launches, &orders).is_ok())
    }

    fn read<'a>(&'a mut self, pieces: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>> {
        Box::pin(PREFIXES.run(async || {
            self.program.rooms.check_pieces(pieces)?;
            self.read_pieces(pieces).await
        }))
    }

    fn write(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()> {
        PREFIXES.call(|| self.write_pieces(pieces, bytes))
    }
}
