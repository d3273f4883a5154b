//! All that changes from step to step: a `Record` of `common.cuh` for each row of the body,
//! and then for each of the head.

use tokenrail_plan::{Plan, Rooms, RopeId, Step};

use crate::kernels::TILE_ROWS;

/// Before the rotations.
const HEADER_WORDS: usize = 10;

/// The pairs of the rotations that come before this one in a record.
pub(crate) fn first_turn(plan: &Plan, rope: RopeId) -> usize {
    let earlier = plan.ropes[..rope.0].iter();
    earlier.map(|rope| rope.frequencies.len()).sum()
}

/// The bytes of a record.
pub(crate) fn stride(plan: &Plan) -> usize {
    4 * (HEADER_WORDS + 2 * first_turn(plan, RopeId(plan.ropes.len())))
}

pub(crate) fn of(plan: &Plan, rooms: &Rooms, step: Step<'_>) -> Vec<u32> {
    let (mut words, body) = (Vec::new(), Vec::from_iter(0..step.rows.len() as u32));
    let widest = plan.widest_scoring();
    let row = |index: u32| &step.rows[index as usize];
    for tile in body.chunks(TILE_ROWS).chain(step.outputs.chunks(TILE_ROWS)) {
        let is_tiled = tile.windows(2).all(|two| row(two[1]).follows(row(two[0])));
        for &index in tile {
            let row = row(index);
            let first_slot = rooms.place(row.first_slot as usize) as u32;
            words.extend([
                row.token,
                row.position,
                first_slot,
                widest.seen(row).end as u32,
            ]);
            words.extend([row.before, row.after, index, is_tiled.into()]);
            words.extend([row.adapter, 0]);
            let turns = plan.ropes.iter().flat_map(|rope| rope.turns(row));
            words.extend(turns.flatten().map(f32::to_bits));
        }
    }
    words
}
