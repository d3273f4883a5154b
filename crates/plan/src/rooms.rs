//! Which of a plan's slots have memory.

use std::ops::Range;

use tokenrail_error::{Code, Result};

use crate::{Piece, Plan, Step};

/// The positions that each sequence has room for. A device keeps the rooms end to end, so that a
/// context costs memory only as far as it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rooms {
    /// From one sequence's first slot to the next's.
    stride: usize,
    cells_each: usize,
    each: Vec<usize>,
}

/// Slots that outlive a change of rooms, by their [places](Rooms::place) before and after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kept {
    /// The first place before.
    pub from: usize,
    /// The first place after.
    pub to: usize,
    /// How many there are.
    pub count: usize,
}

impl Rooms {
    /// Each room starts at a multiple of this many slots, as every back end's pages do.
    pub const BLOCK: usize = 256;

    /// Those that a back end starts with.
    pub fn new(plan: &Plan) -> Self {
        let stride = plan.stride();
        let mut each = vec![stride; plan.sequences()];
        if let Some(room) = plan.first_room {
            each.fill(0);
            each[0] = room.min(stride);
        }
        Self {
            cells_each: plan.cells_each(),
            stride,
            each,
        }
    }

    /// Empties them, and gives what they were and what they are to be. Every back end starts
    /// [`Keeper::resize`](crate::Keeper::resize) with it.
    pub fn vacate(&mut self, rooms: &[usize]) -> Result<[Self; 2]> {
        let [before, mut after] = [self.clone(), self.clone()];
        self.each.fill(0);
        if rooms.len() != self.each.len() || rooms.iter().any(|&room| room > self.stride) {
            return Err(Code::Internal.error("the rooms are not those of the plan's sequences"));
        }
        after.each.copy_from_slice(rooms);
        Ok([before, after])
    }

    /// The slots that each sequence has room for.
    pub fn slots(&self) -> impl Iterator<Item = Range<usize>> {
        let room = |(index, room)| index * self.stride..index * self.stride + room;
        self.each.iter().enumerate().map(room)
    }

    /// The sequence that a slot is of.
    pub fn sequence_of(&self, slot: usize) -> usize {
        slot / self.stride
    }

    fn start_of(&self, sequence: usize) -> usize {
        let earlier = self.each.iter().take(sequence);
        earlier.map(|room| room.next_multiple_of(Self::BLOCK)).sum()
    }

    /// Where a slot lies, with the rooms end to end.
    pub fn place(&self, slot: usize) -> usize {
        self.start_of(slot / self.stride) + slot % self.stride
    }

    /// The places that they take together.
    pub fn places(&self) -> usize {
        let last = self.each.len() - 1;
        self.start_of(last) + self.each[last]
    }

    /// The sequences whose states and rings need memory: those up to the last that has room.
    pub fn sequences(&self) -> usize {
        let last = self.each.iter().rposition(|&room| room > 0);
        last.map_or(0, |last| last + 1)
    }

    /// The cells of each state that need memory.
    pub fn cells(&self) -> usize {
        self.sequences() * self.cells_each
    }

    /// What each sequence keeps, if these change to `next`.
    pub fn kept(&self, next: &Self) -> Vec<Kept> {
        let kept = |sequence: usize| Kept {
            from: self.start_of(sequence),
            to: next.start_of(sequence),
            count: self.each[sequence].min(next.each[sequence]),
        };
        let all = (0..self.each.len()).map(kept);
        all.filter(|kept| kept.count > 0).collect()
    }

    /// The same in whole sequences, for states and rings, unless their memory can stay as it is.
    pub fn kept_sequences(&self, next: &Self) -> Option<Vec<Kept>> {
        let (from, to, count) = (0, 0, self.sequences().min(next.sequences()));
        let kept = Vec::from_iter((count > 0).then_some(Kept { from, to, count }));
        (count == 0 || self.sequences() != next.sequences()).then_some(kept)
    }

    fn hold(&self, first: usize, count: usize) -> bool {
        let room = self.each.get(first / self.stride);
        room.is_some_and(|&room| (first % self.stride).saturating_add(count) <= room)
    }

    /// Whether the arguments of [`Keeper::copy_slots`](crate::Keeper::copy_slots) have room, and lie
    /// apart.
    pub fn can_copy(&self, from: usize, count: usize, to: &Range<usize>) -> bool {
        let are_apart = from.saturating_add(count) <= to.start || to.end <= from;
        are_apart && count <= to.len() && self.hold(from, count) && self.hold(to.start, to.len())
    }

    /// Checks that the rows of a [checked](Plan::check_step) step have room.
    pub fn check_step(&self, step: Step<'_>) -> Result<()> {
        roomy(step.rows.iter().all(|row| self.hold(row.slot(), 1)))
    }

    /// Checks that pieces have room.
    pub fn check_pieces(&self, pieces: &[Piece]) -> Result<()> {
        roomy(pieces.iter().all(|piece| match piece {
            Piece::Slots(_, slots) => {
                self.hold(slots.start, slots.len())
                    && slots.start % Self::BLOCK + slots.len() <= Self::BLOCK
            }
            Piece::Cell(_, cell) => (*cell as usize) < self.cells(),
        }))
    }
}

fn roomy(has_room: bool) -> Result<()> {
    let error = || Code::Internal.error("a sequence reaches past its room");
    has_room.then_some(()).ok_or_else(error)
}
