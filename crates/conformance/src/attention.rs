//! Cases for rotation, the cache and attention.

use tokenrail_plan::{BufferId, Cache, Pairing, Rope, RopeId};

use crate::case::{CACHE_TOLERANCE, Case, CaseBuilder, POISONED_TOKEN, Values};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Heads {
    pub(crate) query: usize,
    pub(crate) cached: usize,
    pub(crate) size: usize,
    pub(crate) pairing: Pairing,
}

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    let heads = |(query, cached, size, pairing)| Heads {
        query,
        cached,
        size,
        pairing,
    };
    let shapes = [
        (1, 1, 4, Pairing::Halves),
        (5, 5, 20, Pairing::Adjacent),
        (9, 3, 64, Pairing::Halves),
        (4, 2, 80, Pairing::Halves),
        (7, 1, 128, Pairing::Adjacent),
        (2, 1, 256, Pairing::Halves),
    ];
    let small = heads((4, 2, 32, Pairing::Adjacent));
    let shapes = shapes.into_iter().map(heads);
    let ordinary = shapes.map(|heads| conversation(heads, Values::Ordinary));
    ordinary.chain([
        conversation(small, Values::Huge),
        poisoned(small),
        several_sequences(small),
        long_cache(small),
        // Short and long contexts may each have kernels of their own, for few rows and for many.
        outliers(
            small,
            &[1, 2, 3, 4, 5, 8, 33, 128, 128, 1, 2, 3, 4, 5, 8, 16, 32, 33],
        ),
    ])
}

pub(crate) fn rope(case: &mut CaseBuilder, head_size: usize, pairing: Pairing) -> RopeId {
    let frequencies = (0..head_size / 2).map(|i| 0.8f32.powi(i as i32)).collect();
    case.plan.rope(Rope {
        pairing,
        frequencies,
    })
}

/// Attention over queries, keys and values of the given kinds.
fn attend(case: &mut CaseBuilder, heads: Heads, [queries, keys, values]: [Values; 3]) -> BufferId {
    let shape = Cache {
        heads: heads.cached,
        head_size: heads.size,
    };
    let inputs = [
        case.input(heads.query * heads.size, queries),
        case.input(shape.width(), keys),
        case.input(shape.width(), values),
    ];
    // Huge keys under an ordinary scale would make the softmax a coin toss between near ties.
    let shrink = |kind| if kind == Values::Huge { 2e-6 } else { 1.0 };
    let rope = rope(case, heads.size, heads.pairing);
    let scale = 1.5 * shrink(queries) * shrink(keys) / (heads.size as f32).sqrt();
    case.plan.attention(inputs, rope, shape, scale)
}

fn name(heads: Heads, about: &str) -> String {
    let (query, cached, size) = (heads.query, heads.cached, heads.size);
    let pairing = format!("{:?}", heads.pairing).to_lowercase();
    format!("attention {query}/{cached}x{size} {pairing}{about}")
}

/// Prefill in pieces, decode, then go back and write over the end.
fn conversation(heads: Heads, values: Values) -> Case {
    let mut case = CaseBuilder::new(37, 70);
    let result = attend(&mut case, heads, [Values::Ordinary, values, values]);
    for positions in [0..1, 1..8, 8..45, 45..46, 46..69, 69..70, 30..33, 33..34] {
        let rows = case.rows(0, positions);
        case.full_step(rows);
    }
    case.finish(name(heads, values.label()), result, CACHE_TOLERANCE)
}

/// Huge queries and keys, and values with outliers, along one sequence in steps of these sizes.
pub(crate) fn outliers(heads: Heads, batches: &[u32]) -> Case {
    let largest = batches.iter().fold(1, |a, &b| a.max(b));
    let mut case = CaseBuilder::new(largest as usize, batches.iter().sum::<u32>() as usize);
    let result = attend(
        &mut case,
        heads,
        [Values::Huge, Values::Huge, Values::Outliers],
    );
    let mut start = 0;
    for batch in batches {
        let rows = case.rows(0, start..start + batch);
        case.step(rows, [0, batch - 1].into_iter().take(*batch as usize));
        start += batch;
    }
    let name = name(heads, Values::Outliers.label());
    case.finish(name, result, CACHE_TOLERANCE)
}

/// A NaN key spoils the rows from its own on, and none once its slot is out of the sequence.
fn poisoned(heads: Heads) -> Case {
    let mut case = CaseBuilder::new(8, 8);
    let result = attend(
        &mut case,
        heads,
        [Values::Ordinary, Values::Poisoned, Values::Ordinary],
    );
    for (positions, poisoned) in [(0..8, Some(6)), (2..5, None), (5..6, None)] {
        let mut rows = case.rows(0, positions);
        for row in &mut rows {
            let clean = POISONED_TOKEN + 1 + row.position;
            let is_poisoned = poisoned == Some(row.position);
            row.token = if is_poisoned { POISONED_TOKEN } else { clean };
        }
        case.full_step(rows);
    }
    let name = name(heads, Values::Poisoned.label());
    case.finish(name, result, CACHE_TOLERANCE)
}

fn several_sequences(heads: Heads) -> Case {
    let mut case = CaseBuilder::new(40, 100);
    let result = attend(&mut case, heads, [Values::Ordinary; 3]);
    let steps = [
        [(61, 0..19), (0, 0..3), (27, 0..11)],
        [(0, 3..4), (27, 11..12), (61, 19..20)],
        [(27, 12..34), (61, 20..21), (0, 4..9)],
    ];
    for parts in steps {
        let rows = parts.map(|(first_slot, positions)| case.rows(first_slot, positions));
        case.full_step(rows.concat());
    }
    case.finish(name(heads, ", three sequences"), result, CACHE_TOLERANCE)
}

/// Enough slots for several rounds of any kernel's loop over the cache.
fn long_cache(heads: Heads) -> Case {
    let mut case = CaseBuilder::new(128, 643);
    let result = attend(&mut case, heads, [Values::Ordinary; 3]);
    for start in (0..640).step_by(128) {
        let rows = case.rows(0, start..start + 128);
        // Steps that ask for nothing must still fill the cache.
        case.step(
            rows,
            (start % 256 == 0).then_some([0, 127]).into_iter().flatten(),
        );
    }
    for position in 640..643 {
        let rows = case.rows(0, position..position + 1);
        case.full_step(rows);
    }
    case.finish(name(heads, ", 643 slots"), result, CACHE_TOLERANCE)
}
