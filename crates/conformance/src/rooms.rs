//! Checks that a sequence goes on the same, to the bit, wherever its memory has been.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Backend, BufferId, Cache, CacheFormat, CacheId, Keeper, Pairing, Piece, Plan, Reach, Reference,
    Rooms, Row, Scoring, StateId, Step,
};
use tokenrail_quant::Format;

use crate::attention::rope;
use crate::case::{Case, CaseBuilder};
use crate::contract::output;
use crate::replay::{self, add_states};
use crate::tolerance::{CACHE_TOLERANCE, NARROW_CACHE_TOLERANCE};
use crate::transformer::{self, WIDTH};
use crate::{Outcome, compare};

const BLOCK: usize = Rooms::BLOCK;
const CONTEXT: usize = 4 * BLOCK;
const BATCH: usize = 64;

pub(crate) const CASES: [(&str, CacheFormat); 2] = [
    ("rooms and pieces", CacheFormat::Q16),
    ("rooms and pieces, Q8 cache", CacheFormat::Q8),
];
/// It ends within a page, and its window starts within the block before.
const PREFIX: usize = BLOCK + 21;
const WINDOW: u32 = 50;

pub(crate) fn keeper(backend: &mut dyn Backend) -> Result<&mut dyn Keeper> {
    let missing = || Code::BackendUnavailable.error("the back end has no keeper");
    backend.keeper().ok_or_else(missing)
}

/// States, and attention with a window, whose keys have two scales in 8 bits.
fn add_window(case: &mut CaseBuilder, x: BufferId, format: CacheFormat) {
    add_states(case, x);
    let cache = Cache {
        format,
        ..Cache::new(2, 40)
    };
    let input = case.normed(x, WIDTH);
    let weights = [(); 3].map(|()| case.matrix(Format::F16, cache.width(), WIDTH));
    let heads = case.plan.linear(input, weights);
    let rope = case.plan.rope(rope(8, Pairing::Halves));
    let scoring = Scoring {
        reach: Reach::Window(WINDOW),
        ..Scoring::causal(0.25)
    };
    let mixed = case.plan.attention(heads, None, rope, cache, scoring);
    let weight = case.matrix(Format::F16, WIDTH, cache.width());
    case.plan.linear_add(mixed, weight, x);
}

/// Some slots of a sequence in every cache, and one of its cells.
fn pieces(plan: &Plan, sequence: usize, positions: impl Fn(CacheId) -> Range<usize>) -> Vec<Piece> {
    let (first, mut pieces) = (sequence * CONTEXT, Vec::new());
    for cache in (0..plan.caches.len()).map(CacheId) {
        let Range { start, end } = positions(cache);
        let blocks = [start..BLOCK, BLOCK..end].map(|it| first + it.start..first + it.end);
        pieces.extend(blocks.map(|slots| Piece::Slots(cache, slots)));
    }
    let cells = (0..plan.states.len()).map(|id| Piece::Cell(StateId(id), 2 * sequence as u32));
    pieces.into_iter().chain(cells).collect()
}

/// What some rows give, alone and together. They leave the sequence's first cell as it was.
async fn go_on(backend: &mut dyn Backend, rows: &[Row], sequence: usize) -> Result<Vec<Vec<f32>>> {
    let cell = 2 * sequence as u32;
    let moved = |(index, row): (u32, &Row)| Row {
        first_slot: (sequence * CONTEXT) as u32,
        before: cell + index.min(1),
        after: cell + 1,
        ..*row
    };
    let rows: Vec<Row> = (0..).zip(rows).map(moved).collect();
    let alone = output(backend, Step::new(&rows[..1], &[0])).await?;
    Ok(vec![
        alone,
        output(backend, Step::new(&rows, &[0, 19])).await?,
    ])
}

/// Runs the prefix in the first sequence, which outgrows its room on the way, and goes on from it.
async fn grow(case: &Case, rows: &[Row], backend: &mut dyn Backend) -> Result<Vec<Vec<f32>>> {
    let (prefix, next) = rows.split_at(PREFIX);
    case.load(backend).await?;
    for (index, rows) in prefix.chunks(BATCH).enumerate() {
        if index * BATCH == BLOCK {
            if backend.submit(Step::new(rows, &[])).is_ok() {
                return Err(Code::BackendFailed.error("a step past its room was not refused"));
            }
            keeper(backend)?.resize(&[2 * BLOCK, 0, 0]).await?;
        }
        output(backend, Step::new(rows, &[])).await?;
    }
    go_on(backend, next, 0).await
}

pub(crate) async fn judge(
    format: CacheFormat,
    create: &mut impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
) -> Result<Outcome> {
    let mut case = CaseBuilder::new(BATCH, 3 * CONTEXT);
    case.plan.set_context(CONTEXT);
    case.plan.set_first_room(BLOCK);
    case.plan.set_cells(6);
    let logits = transformer::model(&mut case, Format::F16, |case, x| {
        add_window(case, x, format)
    });
    let rows = case.rows(0, 0..PREFIX as u32 + 20);
    // The states' matrices are quantised.
    let tolerance = (transformer::tolerance(replay::FORMAT) * 2.0).max(match format {
        CacheFormat::Q16 => CACHE_TOLERANCE,
        CacheFormat::Q8 => NARROW_CACHE_TOLERANCE,
    });
    let case = case.finish_head(String::new(), logits, tolerance);
    let (plan, next) = (case.plan.clone()?, &rows[PREFIX..]);
    let backend = &mut *create(Arc::clone(&plan)).await?;
    let expected = grow(&case, &rows, backend).await?;
    // All could be wrong alike.
    let right = grow(&case, &rows, &mut Reference::new(Arc::clone(&plan))).await?;
    let tolerance = case.tolerance.under(backend.traits().rounding);
    let (share, failure) = compare(&right, &expected, tolerance, None);

    let needed = |cache| plan.window_of(cache).map_or(0, |window| PREFIX - window)..PREFIX;
    let bytes = keeper(backend)?.read(&pieces(&plan, 0, needed)).await?;
    keeper(backend)?
        .resize(&[3 * BLOCK, BLOCK, 2 * BLOCK])
        .await?;
    let mut actual = go_on(backend, next, 0).await?;
    // All that is not carried is NaN, as a failed sequence may have left it.
    let all = pieces(&plan, 2, |_| 0..2 * BLOCK);
    let size = keeper(backend)?.read(&all).await?.len();
    keeper(backend)?.write(&all, &vec![0xff; size])?;
    keeper(backend)?.write(&pieces(&plan, 2, needed), &bytes)?;
    actual.extend(go_on(backend, next, 2).await?);
    for rooms in [[0, 0, 2 * BLOCK], [CONTEXT, BLOCK, 3 * BLOCK]] {
        keeper(backend)?.resize(&rooms).await?;
        actual.extend(go_on(backend, next, 2).await?);
    }
    let expected = Vec::from_iter(expected.iter().cycle().take(actual.len()).cloned());
    let (_, difference) = compare(&expected, &actual, f32::MIN_POSITIVE, None);
    Ok((share, failure.or(difference)))
}
