//! Holds a back end to the scalar reference.
//!
//! Each case is a small plan with seeded random weights. Inputs enter through embedding tables and
//! results leave through the plan's head, so the suite needs nothing but the [`Backend`] trait and
//! runs the same way in tests, in `tokenrail selftest` and in a browser.

#![forbid(unsafe_code)]

mod attention;
mod case;
mod matrix;
mod transformer;

use std::sync::Arc;

use serde::Serialize;
use tokenrail_error::Result;
use tokenrail_plan::{Backend, Plan, Reference};

use case::Case;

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

/// Runs every case on a back end that `create` makes for it, and reports each verdict as it comes.
pub async fn run(
    mut create: impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
    mut report: impl FnMut(&Verdict),
) -> Vec<Verdict> {
    let cases = matrix::cases().chain(attention::cases());
    let mut verdicts = Vec::new();
    for case in cases.chain(transformer::cases()) {
        let (error, failure) = match judge(&case, &mut create).await {
            Ok(outcome) => outcome,
            Err(error) => (0.0, Some(error.to_string())),
        };
        let verdict = Verdict {
            name: case.name,
            failure,
            error,
        };
        report(&verdict);
        verdicts.push(verdict);
    }
    verdicts
}

async fn judge(
    case: &Case,
    create: &mut impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
) -> Result<(f32, Option<String>)> {
    let plan = case.plan.clone()?;
    let expected = case.run(&mut Reference::new(Arc::clone(&plan))).await?;
    let actual = case.run(create(plan).await?.as_mut()).await?;
    Ok(compare(&expected, &actual, case.tolerance))
}

/// A value may be off by `tolerance` times its own size plus the typical size in the case: a sum's
/// rounding error follows its terms, not its result.
fn compare(expected: &[Vec<f32>], actual: &[Vec<f32>], tolerance: f32) -> (f32, Option<String>) {
    let finite = || expected.iter().flatten().filter(|x| x.is_finite());
    let squares: f64 = finite().map(|&x| f64::from(x).powi(2)).sum();
    let typical = (squares / finite().count() as f64).sqrt() as f32;
    let (mut worst, mut failure) = (0.0, None);
    for (step, (expected, actual)) in expected.iter().zip(actual).enumerate() {
        if expected.len() != actual.len() {
            let (got, wanted) = (actual.len(), expected.len());
            let failure = format!("step {step} gave {got} values, not {wanted}");
            return (f32::MAX, Some(failure));
        }
        for (i, (&expected, &actual)) in expected.iter().zip(actual).enumerate() {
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
    use tokenrail_plan::{LocalFuture, Step, WeightId};

    use super::*;

    /// The reference with its results passed through a function.
    struct Altered(Reference, Vec<f32>, fn(&mut [f32]));

    impl Backend for Altered {
        fn write_weight(&mut self, id: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
            self.0.write_weight(id, first_row, bytes)
        }

        fn submit(&mut self, step: Step<'_>) -> Result<()> {
            self.0.submit(step)
        }

        fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
            Box::pin(async {
                self.1 = self.0.finish().await?.to_vec();
                (self.2)(&mut self.1);
                Ok(self.1.as_slice())
            })
        }
    }

    fn verdicts(alter: fn(&mut [f32])) -> Vec<Verdict> {
        let create = async |plan| {
            Ok(Box::new(Altered(Reference::new(plan), Vec::new(), alter)) as Box<dyn Backend>)
        };
        pollster::block_on(run(create, |_| {}))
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
            let extreme = name.contains("huge") || name.contains("NaN");
            assert_eq!(failure.is_some(), extreme, "{name}: {failure:?}");
        }
    }
}
