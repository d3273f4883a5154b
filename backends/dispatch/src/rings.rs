//! Caches that keep only a sequence's latest slots, for layers that see no further back.

use tokenrail_plan::{CacheId, Plan, Rooms};
use tokenrail_shaders::{PAGE_SLOTS, TILE_SLOTS};

use crate::pages::slot_bytes;

/// Slots beyond a window and a step. They let a turn go back over the end of the one before it.
const SLACK: usize = 512;
/// Rings cost reuse of the cache, which is worth up to so many bytes.
const MOST_WASTE: u64 = 1 << 30;

/// Position `p` of a sequence is kept at `p % slots` of that sequence's ring.
#[derive(Clone, Copy)]
pub(crate) struct Ring {
    /// For each sequence. They are whole tiles.
    pub(crate) slots: usize,
    /// The plan's.
    context: usize,
    /// The widest that reads the cache.
    window: usize,
}

impl Ring {
    /// The ring that could stand in for a cache, if one would be smaller.
    fn of(plan: &Plan, id: CacheId) -> Option<Self> {
        let window = plan.window_of(id)?;
        let slots = window.checked_add(plan.limits.batch + SLACK)?;
        let ring = Self {
            slots: slots.checked_next_multiple_of(TILE_SLOTS as usize)?,
            context: plan.context?,
            window,
        };
        (ring.slots < ring.context).then_some(ring)
    }

    /// Where one of the plan's slots is kept, until a later one takes its place.
    pub(crate) fn place_of(self, slot: usize) -> usize {
        slot / self.context * self.slots + slot % self.context % self.slots
    }

    /// How far a sequence can go back from its furthest position, and still find a whole window.
    pub(crate) fn rewind(self) -> usize {
        self.slots - self.window
    }
}

/// The slots that a cache has, in whole pages.
pub(crate) fn capacity(rooms: &Rooms, ring: Option<Ring>) -> u64 {
    let slots = ring.map_or(rooms.places(), |ring| rooms.sequences() * ring.slots);
    (slots as u64).next_multiple_of(PAGE_SLOTS.into())
}

/// The ring of each cache. There are none unless memory `is_short`, a cache would not fit a binding
/// without one, or they save a great deal of the room that a plan starts with.
pub(crate) fn choose(plan: &Plan, is_short: bool, max_binding: u64) -> Vec<Option<Ring>> {
    let ids = (0..plan.caches.len()).map(CacheId);
    let rings: Vec<_> = ids.map(|id| Ring::of(plan, id)).collect();
    let rooms = &Rooms::new(plan);
    let (full, mut waste, mut is_too_large) = (capacity(rooms, None), 0, false);
    for (cache, &ring) in plan.caches.iter().zip(&rings) {
        let [keys, values] = slot_bytes(cache).map(|bytes| (cache.heads * bytes) as u64);
        waste += full.saturating_sub(capacity(rooms, ring)) * (keys + values);
        is_too_large |= full * keys > max_binding;
    }
    let are_wanted = is_short || is_too_large || waste > MOST_WASTE;
    let keep = |ring: Option<Ring>| ring.filter(|_| are_wanted);
    rings.into_iter().map(keep).collect()
}
