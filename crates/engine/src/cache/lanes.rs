//! Shares the cache out between conversations.

use std::cmp::Reverse;

use tokenrail_models::Model;
use tokenrail_plan::{Backend, Row};

use crate::cache::history::History;
use crate::cache::key::Key;
use crate::cache::snapshots::Snapshots;
use crate::decode::generation::Generation;

/// A template may end a prompt with a few tokens that the next turn leaves out.
const LOST_BY_A_NEXT_TURN: usize = 4;
/// Where a prefix can't be copied, a prompt takes over another's lane if it keeps this many times
/// as much of that as it loses.
const KEPT_PER_LOST: usize = 4;

/// The part of the cache that holds one sequence.
#[derive(Default)]
pub(crate) struct Lane {
    pub(crate) first_slot: usize,
    /// What it holds at each position.
    pub(crate) cached: Vec<Key>,
    /// How many positions have been written since position 0 last was, whether or not they count.
    furthest: usize,
    /// Whether they were rotated as a long sequence's.
    pub(crate) is_long: bool,
    pub(crate) history: History,
    pub(crate) snapshots: Snapshots,
    /// How many of them were the prompt. A next turn needn't repeat the reply token for token.
    prompt_tokens: usize,
    /// The time of its last use.
    used: u64,
}

impl Lane {
    /// Notes that these rows, in order, are about to be written.
    pub(crate) fn reach(&mut self, rows: &[Row]) {
        for row in rows {
            let earlier = if row.position == 0 { 0 } else { self.furthest };
            self.furthest = earlier.max(row.position as usize + 1);
        }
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
    context: usize,
    /// Recurrent states are not copied between lanes.
    has_states: bool,
    end_tokens: Vec<u32>,
    /// Past this many tokens a sequence is rotated differently, and so has to run again.
    pub(crate) long_after: usize,
    /// How far a sequence can go back from the furthest that its lane has reached.
    rewind: usize,
    /// Counts the uses of lanes.
    clock: u64,
}

fn shared(cached: &[Key], keys: impl Iterator<Item = Key>) -> usize {
    cached.iter().zip(keys).take_while(|(a, b)| *a == b).count()
}

impl Lanes {
    pub(crate) fn new(model: &Model, rewind: Option<usize>) -> Self {
        let (plan, context) = (model.plan(), model.context());
        let count = plan.limits.slots / context;
        let cells = plan.cells / count;
        let lane = |index| Lane {
            first_slot: index * context,
            snapshots: Snapshots::new(index * cells..(index + 1) * cells),
            ..Lane::default()
        };
        Self {
            all: (0..count).map(lane).collect(),
            has_states: cells > 0,
            end_tokens: model.text().end_tokens.clone(),
            long_after: plan.long_after().unwrap_or(usize::MAX),
            context,
            rewind: rewind.unwrap_or(usize::MAX),
            clock: 0,
        }
    }

    /// The generation's standing, unless its lane has since been used by another.
    pub(crate) fn current(&self, generation: &Generation) -> Option<Standing> {
        let is_current = |s: &Standing| self.all.get(s.lane).is_some_and(|l| l.used == s.used);
        generation.standing.filter(is_current)
    }

    /// Gives a lane to each that lacks one, for as long as the others leave any.
    pub(crate) fn assign(
        &mut self,
        generations: &mut [&mut Generation],
        backend: &mut dyn Backend,
    ) {
        let mut free: Vec<usize> = (0..self.all.len()).collect();
        for standing in generations.iter().filter_map(|g| self.current(g)) {
            free.retain(|&lane| lane != standing.lane);
        }
        for generation in generations {
            if !generation.is_running() || self.current(generation).is_some() {
                continue;
            }
            let Some(lane) = self.choose(&free, generation, backend) else {
                return;
            };
            free.retain(|&other| other != lane);
            let (is_new, prompt_tokens) = (
                generation.standing.is_none(),
                // A call's test has a shorter prompt for a while.
                generation.usage.prompt_tokens.min(generation.tokens.len()),
            );
            let (taken, prompt) = (&mut self.all[lane], &generation.tokens[..prompt_tokens]);
            taken.prompt_tokens = prompt_tokens;
            let parting = shared(&taken.cached, generation.keys(0).take(prompt_tokens));
            taken.snapshots.mark(prompt, parting, &self.end_tokens);
            self.touch(generation, lane, 0);
            if is_new {
                generation.usage.cached_tokens = self.held(generation).min(prompt_tokens);
            }
        }
    }

    /// The lane whose conversation these tokens go on from. Failing that, the one unused for
    /// longest, with a copy of whatever another lane has of them.
    fn choose(
        &mut self,
        free: &[usize],
        generation: &Generation,
        backend: &mut dyn Backend,
    ) -> Option<usize> {
        let oldest = free.iter().copied().min_by_key(|&i| self.all[i].used)?;
        let kept = |lane| {
            shared(
                self.usable(lane, generation.tokens.len()),
                generation.keys(0),
            )
        };
        let kept: Vec<_> = self.all.iter().map(kept).collect();
        let lost = |i: usize| self.all[i].prompt_tokens.saturating_sub(kept[i]);
        let best = |suits: &dyn Fn(usize) -> bool| {
            let suitable = free.iter().copied().filter(|&i| kept[i] > 0 && suits(i));
            suitable.min_by_key(|&i| Reverse(kept[i]))
        };
        let own = best(&|i| lost(i) <= LOST_BY_A_NEXT_TURN);
        let borrowed = best(&|i| kept[i] >= KEPT_PER_LOST * lost(i));
        let source = (0..kept.len()).min_by_key(|&i| Reverse(kept[i]))?;
        let target = own.unwrap_or(oldest);
        if kept[source] <= kept[target] {
            return Some(target);
        }
        let (from, to) = (self.all[source].first_slot, self.all[target].first_slot);
        if self.has_states || !backend.copy_slots(from, kept[source], to..to + self.context) {
            return borrowed
                .filter(|&i| kept[i] > kept[target])
                .or(Some(target));
        }
        self.all[target].history = self.all[source].history.moved_to(to);
        self.all[target].cached = generation.keys(0).take(kept[source]).collect();
        self.all[target].is_long = self.all[source].is_long;
        Some(target)
    }

    /// What a lane holds that a sequence of this length could use.
    fn usable<'a>(&self, lane: &'a Lane, length: usize) -> &'a [Key] {
        match lane.is_long == (length > self.long_after) {
            true => &lane.cached,
            false => &[],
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
        let Some(standing) = self.current(generation) else {
            return 0;
        };
        let (lane, length) = (&self.all[standing.lane], generation.tokens.len());
        let cached = self.usable(lane, length);
        let cached = &cached[..cached.len().min(length - 1)];
        // Comparing from the start each time would cost time in proportion to the text.
        let known = standing.held.min(cached.len());
        let shared = known + shared(&cached[known..], generation.keys(known));
        match lane.snapshots.resumable(shared) {
            start if lane.furthest.saturating_sub(start) > self.rewind => 0,
            start => start,
        }
    }
}
