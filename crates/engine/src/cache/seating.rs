//! Gives each generation a lane, with as much of its prompt as can be had without running it.

use std::cmp::Reverse;

use tokenrail_error::Result;
use tokenrail_parts::PREFIXES;

use crate::cache::prefix;
use crate::cache::shelf::LEAST_GAIN;
use crate::decode::generation::Generation;
use crate::engine::Engine;

/// A template may end a prompt with a few tokens that the next turn leaves out.
const LOST_BY_A_NEXT_TURN: usize = 4;
/// Fewer tokens are run again sooner than they are carried through the host.
const LEAST_CARRIED: usize = 16;

impl Engine {
    /// Finds lanes and room for the generations, of which an earlier has the better claim. One that
    /// gets none has to wait. Says whether memory was moved or written.
    pub(crate) async fn seat(&mut self, generations: &mut [&mut Generation]) -> bool {
        let (mut has_moved, mut is_full) = (false, false);
        for index in 0..generations.len() {
            let generation = &*generations[index];
            if !generation.is_due() || self.has_room(generation) {
                continue;
            }
            let lane_of = |it: &&mut Generation| Some(self.lanes.current(it)?.lane);
            let taken: Vec<Option<usize>> = generations.iter().map(lane_of).collect();
            let generation = &mut *generations[index];
            let seated = match taken[index] {
                Some(lane) => {
                    self.make_room(lane, generation, (&taken, index), None)
                        .await
                }
                // Or small requests would for ever go before a large one.
                None if is_full => continue,
                None => self.admit(generation, (&taken, index)).await,
            };
            is_full |= seated == Ok(false);
            has_moved |= seated != Ok(false);
            generation.failure = seated.err();
        }
        has_moved
    }

    /// Takes the lane whose conversation these tokens go on from. Failing that, the one unused for
    /// longest, with a copy of whatever another lane has of them.
    async fn admit(&mut self, generation: &mut Generation, claims: Claims<'_>) -> Result<bool> {
        let (lanes, all) = (&self.lanes, 0..self.model.capacity().sequences);
        let free = || all.clone().filter(|&lane| !claims.0.contains(&Some(lane)));
        let Some(oldest) = free().min_by_key(|&lane| lanes.all[lane].used) else {
            return Ok(false);
        };
        let shared = Vec::from_iter(all.clone().map(|lane| lanes.shared(lane, generation, 0)));
        let kept =
            |lane: usize| lanes.resumable(lane, shared[lane].min(generation.tokens.len() - 1));
        let goes_on = |&lane: &usize| {
            shared[lane] > 0 && lanes.all[lane].prompt_tokens <= shared[lane] + LOST_BY_A_NEXT_TURN
        };
        let own = free().filter(goes_on).min_by_key(|&it| Reverse(kept(it)));
        let mut lane = own.unwrap_or(oldest);
        let source = all.clone().min_by_key(|&it| Reverse(kept(it)));
        let mut source = source.filter(|&it| kept(it) > kept(lane));
        let count = source.map_or(0, kept);
        if let Some(only) = source.filter(|&it| !self.fits_beside(generation, claims, Some(it))) {
            lane = free().find(|&it| it == only).unwrap_or(lane);
            source = None;
        }
        if !self.make_room(lane, generation, claims, source).await? {
            return Ok(false);
        }
        if let Some(source) = source {
            self.copy(source, lane, count).await;
        }

        let is_new = generation.standing.is_none();
        self.lanes.touch(generation, lane, 0);
        // A call's test has a shorter prompt for a while.
        let prompt_tokens = generation.usage.prompt_tokens.min(generation.tokens.len());
        let may_gain = self.lanes.held(generation) + LEAST_GAIN < prompt_tokens;
        if may_gain && generation.lasting.is_some() {
            // What is stored only saves time, so nothing that goes wrong with it is the request's loss.
            drop(PREFIXES.run(|| self.restore(lane, generation)).await);
        }
        let (taken, parting) = (&mut self.lanes.all[lane], shared.into_iter().max());
        taken.prompt_tokens = prompt_tokens;
        let (prompt, ends) = (
            &generation.tokens[..prompt_tokens],
            &self.model.text().end_tokens,
        );
        taken
            .snapshots
            .mark(prompt, parting.unwrap_or(0).min(prompt_tokens), ends);
        taken.snapshots.pin(generation.lasting.unwrap_or(0));
        if is_new {
            generation.usage.cached_tokens = self.lanes.held(generation).min(prompt_tokens);
        }
        Ok(true)
    }

    /// Gives a lane the first `count` tokens of another, if the back end can.
    async fn copy(&mut self, source: usize, target: usize, count: usize) {
        let (Ok([from, to]), Some(keeper)) = (
            self.lanes.all.get_disjoint_mut([source, target]),
            self.backend.keeper(),
        ) else {
            return;
        };
        let (plan, room) = (self.model.plan(), to.first_slot..to.first_slot + to.room);
        if plan.states.is_empty() && keeper.copy_slots(from.first_slot, count, room) {
            to.history = from.history.moved_to(to.first_slot);
            to.cached = from.cached[..count].to_vec();
            (to.is_long, to.floor) = (from.is_long, from.floor);
        } else if count >= LEAST_CARRIED {
            drop(
                PREFIXES
                    .run(|| prefix::carry(plan, keeper, from, to, count))
                    .await,
            );
        }
    }
}

/// The lane of each generation in a step, and the index of the one that asks.
pub(super) type Claims<'a> = (&'a [Option<usize>], usize);
