//! Holds a back end to the scalar reference.
//!
//! Each case is a small plan with seeded random weights. Inputs enter through embedding tables and
//! results leave through the plan's head, so the suite needs nothing but the [`Backend`] trait and
//! runs the same way in tests, in `tokenrail selftest` and in a browser. [`check_quickly`] runs
//! a few such cases, shaped after one model, at load.
//!
//! A [`Tracer`] does the same for a real model on real tokens, an op at a time.

#![forbid(unsafe_code)]

mod attention;
mod case;
mod choosing;
mod contract;
mod experts;
mod matrix;
#[cfg(any(test, feature = "meddling"))]
pub mod meddled;
mod outliers;
mod quick;
mod recurrent;
mod replay;
mod rooms;
mod rowwise;
mod tolerance;
mod trace;
mod transformer;

use std::sync::Arc;

use serde::Serialize;
use tokenrail_error::{Code, Result, USE_THE_CPU};
use tokenrail_parts::fetching;
use tokenrail_plan::{Backend, Plan, Reference};

use case::Case;
use contract::Promise;
pub use replay::{Execution, check_replay};
pub use trace::{Blame, Fault, OpTrace, Scrutiny, Trace, Tracer};

/// The vocabularies that shortlists are tried on. The self-check takes the first.
const VOCABULARIES: [usize; 2] = [2500, 50_004];

/// The worst error as a share of the tolerance, and what went wrong if anything did.
type Outcome = (f32, Option<String>);

/// How a back end did on one case.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// The op, formats and sizes.
    pub name: String,
    /// What went wrong, if anything.
    pub failure: Option<String>,
    /// The worst error, as a share of the tolerance.
    pub error: f32,
}

impl Verdict {
    fn new(name: String, outcome: Result<Outcome>) -> Self {
        let (error, failure) = outcome.unwrap_or_else(|error| (0.0, Some(error.to_string())));
        Self {
            name,
            failure,
            error,
        }
    }
}

fn cases() -> impl Iterator<Item = Case> {
    let cases = matrix::cases()
        .chain(outliers::cases())
        .chain(rowwise::cases())
        .chain(experts::cases())
        .chain(recurrent::cases());
    cases.chain(attention::cases()).chain(transformer::cases())
}

/// The plan of every case. Between them they need every kind of kernel.
pub fn plans() -> impl Iterator<Item = Result<Arc<Plan>>> {
    cases().map(|case| case.plan)
}

/// Runs every case on a back end that `create` makes for it, and reports each verdict as it comes.
pub async fn run(
    create: impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
    report: impl FnMut(&Verdict),
) -> Vec<Verdict> {
    run_named(|_| true, create, report).await
}

/// Runs the cases whose names are `wanted`.
pub async fn run_named(
    wanted: impl Fn(&str) -> bool,
    mut create: impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
    mut report: impl FnMut(&Verdict),
) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let mut add = |name: String, outcome| {
        let verdict = Verdict::new(name, outcome);
        report(&verdict);
        verdicts.push(verdict);
    };
    for case in cases().filter(|case| wanted(&case.name)) {
        let outcome = judge(&case, &mut create).await;
        add(case.name, outcome);
    }
    for (name, promise) in Promise::ALL.into_iter().filter(|(name, _)| wanted(name)) {
        add(name.to_owned(), promise.judge(&mut create).await);
    }
    for (name, format) in rooms::CASES.into_iter().filter(|(name, _)| wanted(name)) {
        add(name.to_owned(), rooms::judge(format, &mut create).await);
    }
    for tokens in VOCABULARIES {
        let name = format!("shortlists of {tokens} tokens");
        if wanted(&name)
            && let Some(finding) = choosing::judge(tokens, &mut create).await.transpose()
        {
            add(name, finding.map(|failure| (0.0, failure)));
        }
    }
    verdicts
}

/// Tries the kernels that `plan` needs, on small back ends that `create` makes. A wrong result is
/// `BackendFailed`, and a back end's own error is passed on.
pub async fn check_quickly(
    plan: &Plan,
    mut create: impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
) -> Result<()> {
    let refusal = |name: &str, failure| {
        let cause = format!("the device failed its self-check ({name}: {failure})");
        Code::BackendFailed.error(cause).advising(USE_THE_CPU)
    };
    for shape in quick::distinct_shapes(plan) {
        let case = fetching(|| shape.case()).await?;
        if let (_, Some(failure)) = judge(&case, &mut create).await? {
            return Err(refusal(&case.name, failure));
        }
    }
    if plan[plan.output].width == plan.tokens
        && let Some(Some(failure)) = choosing::judge(VOCABULARIES[0], &mut create).await?
    {
        return Err(refusal("shortlists", failure));
    }
    Ok(())
}

async fn judge(
    case: &Case,
    create: &mut impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
) -> Result<Outcome> {
    let plan = case.plan.clone()?;
    let expected = case.run(&mut Reference::new(Arc::clone(&plan))).await?;
    let row = case.by_row.then_some(plan[plan.output].width);
    let mut backend = create(plan).await?;
    let actual = case.run(backend.as_mut()).await?;
    let tolerance = case.tolerance.under(backend.traits().rounding);
    Ok(compare(&expected, &actual, tolerance, row))
}

/// The root mean square of the finite values.
fn typical<'a>(values: impl IntoIterator<Item = &'a f32>) -> f32 {
    let finite = values.into_iter().filter(|x| x.is_finite());
    let add = |(squares, count), &x| (squares + f64::from(x) * f64::from(x), count + 1.0);
    let (squares, count): (f64, f64) = finite.fold((0.0, 0.0), add);
    (squares / count.max(1.0)).sqrt() as f32
}

/// A value may be off by `tolerance` times its own size plus the typical size in the case, or in its
/// `row` of so many values: a sum's rounding error follows its terms, not its result.
fn compare(
    expected: &[Vec<f32>],
    actual: &[Vec<f32>],
    tolerance: f32,
    row: Option<usize>,
) -> Outcome {
    let overall = typical(expected.iter().flatten());
    let (mut worst, mut failure) = (0.0, None);
    for (step, (expected, actual)) in expected.iter().zip(actual).enumerate() {
        if expected.len() != actual.len() {
            let (got, wanted) = (actual.len(), expected.len());
            let failure = format!("step {step} gave {got} values, not {wanted}");
            return (f32::MAX, Some(failure));
        }
        let width = row.unwrap_or(usize::MAX);
        let sizes = expected
            .chunks(width)
            .map(|values| row.map_or(overall, |_| typical(values)));
        let sizes: Vec<f32> = sizes.collect();
        for (i, (&expected, &actual)) in expected.iter().zip(actual).enumerate() {
            let typical = sizes[i / width];
            let error = match (expected.is_finite(), actual.is_finite()) {
                (true, true) => (actual - expected).abs() / (expected.abs() + typical) / tolerance,
                (false, false) => 0.0,
                _ => f32::MAX,
            };
            if error > worst {
                worst = error;
                failure = (error > 1.0)
                    .then(|| format!("value {i} of step {step} is {actual}, not {expected}"));
            }
        }
    }
    (worst, failure)
}

#[cfg(test)]
mod tests {
    use tokenrail_plan::Row;

    use super::meddled::{Meddled, Meddler};
    use super::*;

    /// Passes results through a function.
    struct Altered(fn(&mut [f32]));

    impl Meddler for Altered {
        fn before(&mut self, _: &mut [Row], _: &[u32]) {}

        fn after(&mut self, values: &mut [f32]) {
            self.0(values);
        }
    }

    fn verdicts(alter: fn(&mut [f32])) -> Vec<Verdict> {
        let create = async |plan| {
            Ok(Meddled::boxed(
                Box::new(Reference::new(plan)),
                Altered(alter),
            ))
        };
        pollster::block_on(run(create, |_| {}))
    }

    #[test]
    fn a_back_end_that_declares_no_rounding_is_held_to_that_in_every_format() {
        let off_by_half_a_percent =
            |values: &mut [f32]| values.iter_mut().for_each(|x| *x *= 1.005);
        for Verdict { name, failure, .. } in verdicts(off_by_half_a_percent) {
            assert!(failure.is_some() || !name.starts_with("linear"), "{name}");
        }
    }

    #[test]
    fn every_case_notices_a_lost_last_value() {
        let lose_last = |values: &mut [f32]| values.iter_mut().rev().take(1).for_each(|x| *x = 0.0);
        for verdict in verdicts(lose_last) {
            assert!(verdict.failure.is_some(), "{} passed", verdict.name);
        }
    }

    #[test]
    fn only_the_extreme_cases_notice_a_clamp_to_the_range_of_f16() {
        let clamp = |values: &mut [f32]| {
            for x in values {
                *x = f32::min(x.abs(), 65504.0).copysign(*x);
            }
        };
        for Verdict { name, failure, .. } in verdicts(clamp) {
            let extreme = ["huge", "outliers", "NaN"]
                .iter()
                .any(|kind| name.contains(kind));
            assert_eq!(failure.is_some(), extreme, "{name}: {failure:?}");
        }
    }
}
