//! What each conversation's part of the cache holds.

use tokenrail_models::Model;
use tokenrail_plan::Row;

use crate::cache::history::History;
use crate::cache::key::Key;
use crate::cache::snapshots::Snapshots;
use crate::decode::generation::Generation;

/// The part of the cache that holds one sequence.
#[derive(Default)]
pub(crate) struct Lane {
    pub(crate) first_slot: usize,
    /// The positions that it has memory for.
    pub(crate) room: usize,
    /// What it holds at each position.
    pub(crate) cached: Vec<Key>,
    /// How many positions have been written since position 0 last was, whether or not they count.
    pub(crate) furthest: usize,
    /// It can't go on from fewer positions, since layers with a window lack what that would need.
    pub(crate) floor: usize,
    /// Whether they were rotated as a long sequence's.
    pub(crate) is_long: bool,
    pub(crate) history: History,
    pub(crate) snapshots: Snapshots,
    /// How many of them were the prompt. A next turn needn't repeat the reply token for token.
    pub(crate) prompt_tokens: usize,
    /// The time of its last use, or 0 if it has none.
    pub(crate) used: u64,
}

impl Lane {
    /// Notes that these rows, in order, are about to be written.
    pub(crate) fn reach(&mut self, rows: &[Row]) {
        for row in rows {
            if row.position == 0 {
                (self.furthest, self.floor) = (0, 0);
            }
            self.furthest = self.furthest.max(row.position as usize + 1);
        }
    }

    /// Gives up its memory, and turns out any generation that has it.
    pub(crate) fn vacate(&mut self) {
        (self.room, self.used, self.prompt_tokens) = (0, 0, 0);
        (self.cached, self.history) = Default::default();
    }
}

/// How a generation stood to its lane when it last used it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Standing {
    pub(crate) lane: usize,
    pub(crate) used: u64,
    /// How many of its tokens the lane was known to hold.
    held: usize,
}

impl Standing {
    /// Notes that the generation's tokens after so many are about to change.
    pub(crate) fn keep_only(&mut self, tokens: usize) {
        self.held = self.held.min(tokens);
    }
}

pub(crate) struct Lanes {
    pub(crate) all: Vec<Lane>,
    /// Past this many tokens a sequence is rotated differently, and so has to run again.
    pub(crate) long_after: usize,
    /// How far a sequence can go back from the furthest that its lane has reached.
    rewind: usize,
    /// Counts the uses of lanes.
    clock: u64,
}

impl Lanes {
    pub(crate) fn new(model: &Model, rewind: Option<usize>) -> Self {
        let plan = model.plan();
        let (stride, cells) = (plan.stride(), plan.cells_each());
        let lane = |index| Lane {
            first_slot: index * stride,
            snapshots: Snapshots::new(index * cells..(index + 1) * cells),
            ..Lane::default()
        };
        Self {
            all: (0..plan.sequences()).map(lane).collect(),
            long_after: plan.long_after().unwrap_or(usize::MAX),
            rewind: rewind.unwrap_or(usize::MAX),
            clock: 0,
        }
    }

    /// The generation's standing, unless its lane has since been used by another.
    pub(crate) fn current(&self, generation: &Generation) -> Option<Standing> {
        let is_current = |s: &Standing| self.all.get(s.lane).is_some_and(|l| l.used == s.used);
        generation.standing.filter(is_current)
    }

    /// How many of a generation's first tokens a lane has, whether or not it can go on from there.
    /// The first so many are `known` to be there.
    pub(crate) fn shared(&self, lane: usize, generation: &Generation, known: usize) -> usize {
        let (lane, length) = (&self.all[lane], generation.tokens.len());
        if lane.is_long != (length > self.long_after) {
            return 0;
        }
        let cached = &lane.cached[..lane.cached.len().min(length)];
        // Comparing from the start each time would cost time in proportion to the text.
        let known = known.min(cached.len());
        let pairs = cached[known..].iter().zip(generation.keys(known));
        known + pairs.take_while(|(a, b)| *a == b).count()
    }

    /// The longest start of so many of a lane's tokens that a sequence can go on from.
    pub(crate) fn resumable(&self, lane: usize, shared: usize) -> usize {
        let lane = &self.all[lane];
        match lane.snapshots.resumable(shared) {
            start if start < lane.floor || lane.furthest.saturating_sub(start) > self.rewind => 0,
            start => start,
        }
    }

    pub(crate) fn touch(&mut self, generation: &mut Generation, lane: usize, held: usize) {
        self.clock += 1;
        let used = self.clock;
        self.all[lane].used = used;
        generation.standing = Some(Standing { lane, used, held });
    }

    /// How many of the generation's tokens need not run. The last always does, for its logits.
    pub(crate) fn held(&self, generation: &Generation) -> usize {
        self.current(generation).map_or(0, |it| {
            let shared = self.shared(it.lane, generation, it.held);
            self.resumable(it.lane, shared.min(generation.tokens.len() - 1))
        })
    }
}
