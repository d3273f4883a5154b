//! All that changes from step to step: a `Record` of `common.cuh` for each row of the body,
//! and then for each of the head.

use tokenrail_plan::{Plan, RopeId, Step};

/// Before the rotations.
const HEADER_WORDS: usize = 8;

/// The pairs of the rotations that come before this one in a record.
pub(crate) fn first_turn(plan: &Plan, rope: RopeId) -> usize {
    let earlier = plan.ropes[..rope.0].iter();
    earlier.map(|rope| rope.frequencies.len()).sum()
}

/// The bytes of a record.
pub(crate) fn stride(plan: &Plan) -> usize {
    4 * (HEADER_WORDS + 2 * first_turn(plan, RopeId(plan.ropes.len())))
}

pub(crate) fn of(plan: &Plan, step: Step<'_>) -> Vec<u32> {
    let mut words = Vec::new();
    for index in (0..step.rows.len() as u32).chain(step.outputs.iter().copied()) {
        let row = &step.rows[index as usize];
        words.extend([row.token, row.position, row.first_slot, row.length]);
        words.extend([row.before, row.after, index, 0]);
        let turns = plan.ropes.iter().flat_map(|rope| rope.turns(row));
        words.extend(turns.flatten().map(f32::to_bits));
    }
    words
}
