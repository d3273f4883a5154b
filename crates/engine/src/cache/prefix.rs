//! The start of a sequence as bytes, which can go to another lane or to a file.

use tokenrail_error::Result;
use tokenrail_plan::{CacheId, Keeper, Piece, Plan, Rooms, Row, StateId, Step};

use crate::cache::history::History;
use crate::cache::key::Key;
use crate::cache::lanes::Lane;

/// A chunk ends once it has so many bytes. Each costs a wait for a GPU, and holds up other work.
const CHUNK_BYTES: usize = 8 << 20;

/// Pieces that are read and written together.
pub(super) struct Chunk {
    /// The first position of their block. States come last, at the prefix's length.
    pub(super) start: usize,
    pub(super) pieces: Vec<Piece>,
    pub(super) bytes: usize,
}

/// Whether a prefix of so many tokens is of use only whole, since it has states, or only the end of
/// layers with a window.
pub(super) fn is_indivisible(plan: &Plan, len: usize) -> bool {
    let mut windows = (0..plan.caches.len()).filter_map(|id| plan.window_of(CacheId(id)));
    !plan.states.is_empty() || windows.any(|window| window < len)
}

/// All that a sequence needs to go on from `len` tokens, in a lane whose states are in `cell`.
pub(super) fn chunks(plan: &Plan, len: usize, first_slot: usize, cell: u32) -> Vec<Chunk> {
    let mut chunks: Vec<Chunk> = Vec::new();
    let mut add = |start, piece| {
        let bytes = plan.piece_bytes(&piece);
        match chunks.last_mut() {
            Some(last) if last.start == start && last.bytes < CHUNK_BYTES => {
                last.bytes += bytes;
                last.pieces.push(piece);
            }
            _ => chunks.push(Chunk {
                start,
                pieces: vec![piece],
                bytes,
            }),
        }
    };
    let first_needed = |id| {
        plan.window_of(CacheId(id))
            .map_or(0, |it| len.saturating_sub(it))
    };
    let firsts: Vec<usize> = (0..plan.caches.len()).map(first_needed).collect();
    for start in (0..len).step_by(Rooms::BLOCK) {
        let end = len.min(start + Rooms::BLOCK);
        for (id, &first) in firsts.iter().enumerate().filter(|it| *it.1 < end) {
            let slots = first_slot + first.max(start)..first_slot + end;
            add(start, Piece::Slots(CacheId(id), slots));
        }
    }
    (0..plan.states.len()).for_each(|id| add(len, Piece::Cell(StateId(id), cell)));
    chunks
}

impl Lane {
    /// The cell that has its states after so many tokens.
    fn cell_at(&self, len: usize) -> u32 {
        self.snapshots.latest(len).map_or(0, |(_, cell)| cell)
    }

    /// Its chunks for a length that it can go on from.
    pub(super) fn chunks(&self, plan: &Plan, len: usize) -> Vec<Chunk> {
        chunks(plan, len, self.first_slot, self.cell_at(len))
    }

    /// Forgets what it holds, and gives the chunks that a prefix of `len` tokens is to be written to.
    pub(super) fn clear_for(&mut self, plan: &Plan, len: usize) -> Vec<Chunk> {
        self.cached.clear();
        self.snapshots.start_over(len);
        self.chunks(plan, len)
    }

    /// Notes that those chunks have been written, as far as these keys.
    pub(super) fn adopt(&mut self, plan: &Plan, keys: Vec<Key>, is_long: bool) {
        let (len, first_slot) = (keys.len(), self.first_slot as u32);
        let cell = self.cell_at(len);
        // Steps that would have filled it, should a later failure be replayed.
        self.history = History::default();
        let batch = plan.limits.batch;
        for (start, keys) in (0..).step_by(batch).zip(keys.chunks(batch)) {
            let row = |(position, key): (u32, &Key)| Row {
                before: cell,
                after: cell,
                adapter: key.adapter,
                ..Row::new(key.token, position, first_slot)
            };
            self.history.record(Step {
                ready: &Vec::from_iter(Key::ready_rows(keys, 0)),
                ..Step::new(&Vec::from_iter((start..).zip(keys).map(row)), &[])
            });
        }
        self.floor = if is_indivisible(plan, len) { len } else { 0 };
        (self.cached, self.furthest, self.is_long) = (keys, len, is_long);
    }
}

/// Copies the first `len` tokens of a lane to another, through the host.
pub(super) async fn carry(
    plan: &Plan,
    keeper: &mut dyn Keeper,
    from: &Lane,
    to: &mut Lane,
    len: usize,
) -> Result<()> {
    for (source, target) in from.chunks(plan, len).iter().zip(to.clear_for(plan, len)) {
        let bytes = keeper.read(&source.pieces).await?;
        keeper.write(&target.pieces, &bytes)?;
    }
    to.adopt(plan, from.cached[..len].to_vec(), from.is_long);
    Ok(())
}
