//! What a back end remembers of its sequences, as memory that can be sized, copied and carried away.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tokenrail_error::{Code, Result};

use crate::{CacheId, LocalFuture, Plan, Rooms, StateId};

/// Some of what is remembered of one sequence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Piece {
    /// Slots of a cache, within one [block](Rooms::BLOCK) of a sequence that starts at a block.
    Slots(CacheId, Range<usize>),
    /// A cell of a state.
    Cell(StateId, u32),
}

/// The caches and states of a back end. A call may make it forget the last step's output.
pub trait Keeper {
    /// The most slots that so many sequences could have room for together. `spare_bytes` is what the
    /// host can give, which counts unless the device says what it has itself.
    fn most_slots(&mut self, spare_bytes: u64, sequences: usize) -> usize;

    /// Gives each sequence room for so many positions, and keeps what still fits. If it fails or is
    /// abandoned, all is forgotten, and no sequence has room until another call succeeds.
    fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>>;

    /// Copies `count` cache slots, starting at `from`, to the start of `to`, and says whether it
    /// could. If it did, the rest of `to` may hold anything.
    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool;

    /// Waits, and gives pieces that have been written, end to end, with nothing of any other slot.
    fn read<'a>(&'a mut self, pieces: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>>;

    /// Takes what [`Self::read`] gave for the same positions, on the same kind of back end. The rest
    /// of their blocks may then hold anything.
    fn write(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()>;
}

impl Plan {
    /// The size of a piece on a fast back end.
    pub fn piece_bytes(&self, piece: &Piece) -> usize {
        match piece {
            Piece::Slots(cache, slots) => self[*cache].slot_bytes() as usize * slots.len(),
            Piece::Cell(state, _) => 4 * self[*state],
        }
    }

    /// How many slots of all caches fit in so many bytes, beside the states of so many sequences.
    pub fn slots_within(&self, bytes: u64, sequences: usize) -> usize {
        let slots = bytes
            .saturating_sub(self.state_bytes(sequences))
            .checked_div(self.slot_bytes());
        slots.map_or(usize::MAX, |slots| slots.try_into().unwrap_or(usize::MAX))
    }

    /// The size of the caches and states in these rooms, on a fast back end.
    pub fn bytes_of(&self, rooms: &Rooms) -> u64 {
        self.slot_bytes() * rooms.places() as u64 + self.state_bytes(rooms.sequences())
    }

    /// Each piece with its share of some bytes. Every fast back end calls it in [`Keeper::write`].
    pub fn share_out<'a>(
        &self,
        rooms: &Rooms,
        pieces: &'a [Piece],
        mut bytes: &'a [u8],
    ) -> Result<Vec<(&'a Piece, &'a [u8])>> {
        rooms.check_pieces(pieces)?;
        let shares = pieces.iter().map(|piece| {
            let share = bytes.split_off(..self.piece_bytes(piece))?;
            Some((piece, share))
        });
        let shares: Option<Vec<_>> = shares.collect();
        let shares = shares.filter(|_| bytes.is_empty());
        shares.ok_or_else(|| Code::Internal.error("the bytes are not those of the pieces"))
    }
}
