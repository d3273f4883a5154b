//! Holds a back end that replays its work to one that has never run before.
//!
//! A back end prepares its steps once, as bind groups or as a captured graph. If some of that
//! outlives what it was made for, the results are wrong only after the right history. So one back end
//! serves several requests in turn, and each has to give the very bits of a new back end that runs
//! that request alone, an op at a time.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, BufferId, DeltaHeads, Plan, Reference, Step, TAPS};
use tokenrail_quant::Format;

use crate::case::{Case, CaseBuilder};
use crate::transformer::{self, WIDTH};
use crate::{Outcome, Verdict, compare};

pub(crate) const FORMAT: Format = Format::Q8_0;
const BATCH: usize = 64;
const SLOTS: usize = 320;

/// Each request's first slot, and the rows and the outputs of each of its steps.
#[rustfmt::skip]
const REQUESTS: [(u32, &[(u32, u32)]); 4] = [
    // Whatever is captured is captured now, while the context is short.
    (0, &[(5, 1), (1, 1), (1, 1), (1, 1)]),
    // A long prompt, and decoding as the cache passes 128 slots. Then the same at 256, with a draft.
    (0, &[
        (64, 0), (62, 1), (1, 1), (1, 1), (1, 1), (1, 1),
        (64, 0), (61, 1), (1, 1), (1, 1), (4, 4), (1, 1),
    ]),
    // Over what that left behind, and then in other slots.
    (0, &[(7, 1), (1, 1), (1, 1)]),
    (288, &[(1, 1), (1, 1), (3, 1), (1, 1)]),
];

/// What a back end is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Execution {
    /// As it serves requests.
    Replayed,
    /// With any graphs turned off.
    Plain,
}

/// Runs the check on back ends that `create` makes, for a plan of two layers.
pub async fn check_replay(
    name: &str,
    create: impl AsyncFnMut(Arc<Plan>, Execution) -> Result<Box<dyn Backend>>,
) -> Verdict {
    Verdict::new(name.to_owned(), judge(create).await)
}

async fn judge(
    mut create: impl AsyncFnMut(Arc<Plan>, Execution) -> Result<Box<dyn Backend>>,
) -> Result<Outcome> {
    let all = case(0..REQUESTS.len());
    let plan = all.plan.clone()?;
    let mut backend = create(Arc::clone(&plan), Execution::Replayed).await?;
    let replayed = all.run(backend.as_mut()).await?;

    let mut steps = replayed.iter();
    for request in 0..REQUESTS.len() {
        let mut plain = create(Arc::clone(&plan), Execution::Plain).await?;
        let expected = op_by_op(&case(request..request + 1), &plan, plain.as_mut()).await?;
        for (step, (expected, actual)) in expected.iter().zip(&mut steps).enumerate() {
            let bits = |values: &[f32]| Vec::from_iter(values.iter().map(|x| x.to_bits()));
            if bits(expected) != bits(actual) {
                let failure =
                    format!("step {step} of request {request} differs from plain execution");
                return Ok((f32::MAX, Some(failure)));
            }
        }
    }
    // Both could be wrong alike.
    let expected = all.run(&mut Reference::new(plan)).await?;
    let tolerance = all.tolerance.under(backend.traits().rounding);
    Ok(compare(&expected, &replayed, tolerance, None))
}

/// The same weights and tokens, whichever requests are `wanted`.
fn case(wanted: Range<usize>) -> Case {
    let mut case = CaseBuilder::new(BATCH, SLOTS);
    let logits = transformer::model(&mut case, FORMAT, add_states);
    for (request, (first_slot, steps)) in REQUESTS.into_iter().enumerate() {
        let mut position = 0;
        for &(count, outputs) in steps {
            let rows = case.rows(first_slot, position..position + count);
            position += count;
            if wanted.contains(&request) {
                case.step(rows, count - outputs..count);
            }
        }
    }
    // The states add their own products, and carry rounding from token to token.
    case.finish_head(String::new(), logits, transformer::tolerance(FORMAT) * 2.0)
}

/// Like a cache, a recurrent state is there for the next request to find.
pub(crate) fn add_states(case: &mut CaseBuilder, x: BufferId) {
    let heads = DeltaHeads {
        keys: 2,
        values: 4,
        key_size: 8,
        value_size: 24,
        alternate: false,
    };
    let heights = [heads.input_width(), heads.values, heads.values];
    let (input, weights) = (
        case.normed(x, WIDTH),
        heights.map(|rows| case.matrix(FORMAT, rows, WIDTH)),
    );
    let inputs = case.plan.linear(input, weights);
    let taps = case.vector(TAPS * heads.input_width(), -0.5..1.0);
    case.plan.convolve(inputs[0], taps);
    let vectors = [-0.5..-0.01, -4.0..1.0].map(|range| case.vector(heads.values, range));
    let mixed = case.plan.delta_rule(heads, inputs, vectors);
    let weight = case.matrix(FORMAT, WIDTH, heads.output_width());
    case.plan.linear_add(mixed, weight, x);
}

/// Runs each step through a back end's probe, and gives its output.
async fn op_by_op(case: &Case, plan: &Plan, backend: &mut dyn Backend) -> Result<Vec<Vec<f32>>> {
    case.load(backend).await?;
    let missing = || Code::BackendUnavailable.error("the back end can't run its ops one by one");
    let (probe, mut results) = (backend.probe().ok_or_else(missing)?, Vec::new());
    for (rows, outputs) in &case.steps {
        let head = plan.head.len() * usize::from(!outputs.is_empty());
        for op in 0..plan.body.len() + head {
            probe.submit_op(Step::new(rows, outputs), op)?;
        }
        results.push(match head {
            0 => Vec::new(),
            _ => probe.read_buffer(plan.output, outputs.len()).await?,
        });
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use tokenrail_plan::Row;

    use super::*;
    use crate::meddled::{Meddled, Meddler};

    /// Changes each lone row by what it remembers of the first lone row.
    struct Stale(Option<Row>, fn(Row, Row) -> Row);

    impl Meddler for Stale {
        fn before(&mut self, rows: &mut [Row], _: &[u32]) {
            if let [row] = rows {
                *row = (self.1)(*row, *self.0.get_or_insert(*row));
            }
        }

        fn after(&mut self, _: &mut [f32]) {}
    }

    fn failure(replay: fn(Row, Row) -> Row) -> String {
        let create = async |plan, execution| {
            Ok(match execution {
                Execution::Replayed => {
                    Meddled::boxed(Box::new(Reference::new(plan)), Stale(None, replay))
                }
                Execution::Plain => Box::new(Reference::new(plan)),
            })
        };
        pollster::block_on(check_replay("", create))
            .failure
            .unwrap()
    }

    #[test]
    fn a_replay_that_keeps_its_first_context_or_its_first_slots_is_caught() {
        let short = failure(|row, _| Row {
            position: row.position.min(127),
            ..row
        });
        assert!(short.starts_with("step 4 of request 1 "), "{short}");
        // Its own tokens go to the wrong slots, where the next batch doesn't find them.
        let elsewhere = failure(|row, first| Row {
            first_slot: first.first_slot,
            ..row
        });
        assert!(elsewhere.contains("of request 3 "), "{elsewhere}");
    }
}
