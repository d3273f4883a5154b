//! Shares memory out between lanes as they fill.
//!
//! One context always fits. Where all don't, idle conversations make way, and then later requests,
//! which read their prompts again afterwards. So the earliest always ends.

use tokenrail_error::Result;
use tokenrail_plan::Rooms;

use crate::cache::seating::Claims;
use crate::decode::generation::Generation;
use crate::engine::Engine;

/// Beyond a step, for those that run ahead of it.
const AHEAD: usize = 8;
/// Growing copies a GPU's caches, so a lane takes this share more than it needs.
const SPARE_ONE_IN: usize = 4;

impl Engine {
    /// The positions that a generation's next step could reach.
    fn need(&self, generation: &Generation) -> usize {
        let reach = generation.tokens.len() + self.model.plan().limits.batch + AHEAD;
        reach
            .next_multiple_of(Rooms::BLOCK)
            .min(self.model.context())
    }

    pub(crate) fn has_room(&self, generation: &Generation) -> bool {
        let standing = self.lanes.current(generation);
        standing.is_some_and(|it| self.lanes.all[it.lane].room >= self.need(generation))
    }

    /// Whether there is room for a generation beside those with a better claim, and a lane to be `spared`.
    pub(super) fn fits_beside(
        &self,
        generation: &Generation,
        (taken, index): Claims<'_>,
        spared: Option<usize>,
    ) -> bool {
        let lanes = self.lanes.all.iter().enumerate();
        let stays = |lane| spared == Some(lane) || taken[..index].contains(&Some(lane));
        let rooms = lanes
            .filter(|it| stays(it.0))
            .map(|it| in_blocks(it.1.room));
        rooms.sum::<usize>() + self.need(generation) <= self.model.capacity().slots
    }

    /// Sizes a lane for a generation, and says whether it could.
    pub(super) async fn make_room(
        &mut self,
        lane: usize,
        generation: &Generation,
        claims @ (taken, index): Claims<'_>,
        spared: Option<usize>,
    ) -> Result<bool> {
        if !self.fits_beside(generation, claims, spared) {
            return Ok(false);
        }
        let (need, capacity) = (self.need(generation), self.model.capacity().slots);
        let (lanes, mut has_changed) = (&mut self.lanes.all, false);
        let left = loop {
            let others = (0..lanes.len()).filter(|&it| it != lane && lanes[it].room > 0);
            let used = others.clone().map(|it| in_blocks(lanes[it].room)).sum();
            let left = capacity.saturating_sub(used);
            let claim = |it: usize| taken.iter().position(|&lane| lane == Some(it));
            let yields = |&it: &usize| Some(it) != spared && claim(it).is_none_or(|it| it > index);
            let order = |&it: &usize| (claim(it).map(|at| taken.len() - at), lanes[it].used);
            match others.filter(yields).min_by_key(order) {
                Some(weakest) if left < need => lanes[weakest].vacate(),
                _ => break left,
            }
            has_changed = true;
        };
        let wanted = in_blocks(need + need / SPARE_ONE_IN);
        let lane = &mut lanes[lane];
        if has_changed || !(need..=2 * wanted).contains(&lane.room) {
            lane.room = wanted.min(left).min(self.model.context());
            lane.cached.truncate(lane.room);
            self.resize().await?;
        }
        Ok(true)
    }

    /// Has the back end follow the lanes' rooms.
    pub(crate) async fn resize(&mut self) -> Result<()> {
        let Some(keeper) = self.backend.keeper() else {
            return Ok(());
        };
        // If it fails, or this future is dropped, the back end has forgotten all.
        let (mut rooms, mut held) = (Vec::new(), Vec::new());
        for lane in &mut self.lanes.all {
            rooms.push(std::mem::take(&mut lane.room));
            held.push((
                std::mem::take(&mut lane.cached),
                std::mem::take(&mut lane.used),
            ));
        }
        keeper.resize(&rooms).await?;
        for ((lane, room), held) in self.lanes.all.iter_mut().zip(rooms).zip(held) {
            (lane.room, (lane.cached, lane.used)) = (room, held);
        }
        Ok(())
    }
}

fn in_blocks(slots: usize) -> usize {
    slots.next_multiple_of(Rooms::BLOCK)
}
