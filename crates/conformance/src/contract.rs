//! Checks of what a back end promises beside its ops.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_plan::{Backend, Plan, Ready, Reference, Rooms, Row, Step};
use tokenrail_quant::Format;

use crate::case::{Case, CaseBuilder};
use crate::rooms::keeper;
use crate::transformer::{self, WIDTH};
use crate::{Outcome, compare};

const FORMAT: Format = Format::F16;
/// Every back end copies from and to multiples of this.
const ALIGNED: usize = Rooms::BLOCK;

#[derive(Clone, Copy)]
pub(crate) enum Promise {
    ReadyRows,
    CopiedSlots,
    RefusedStep,
}

impl Promise {
    pub(crate) const ALL: [(&str, Self); 3] = [
        ("ready rows among tokens", Self::ReadyRows),
        ("copied slots", Self::CopiedSlots),
        ("a refused step", Self::RefusedStep),
    ];

    pub(crate) async fn judge(
        self,
        create: &mut impl AsyncFnMut(Arc<Plan>) -> Result<Box<dyn Backend>>,
    ) -> Result<Outcome> {
        let mut case = CaseBuilder::new(40, 3 * ALIGNED);
        let logits = transformer::model(&mut case, FORMAT, |_, _| {});
        let rows = case.rows(0, 0..40);
        let case = case.finish_head(String::new(), logits, transformer::tolerance(FORMAT));
        let plan = case.plan.clone()?;
        let mut backend = create(Arc::clone(&plan)).await?;
        let expected = self.run(&case, &rows, &mut Reference::new(plan)).await?;
        let actual = self.run(&case, &rows, backend.as_mut()).await?;
        let tolerance = case.tolerance.under(backend.traits().rounding);
        Ok(compare(&expected, &actual, tolerance, None))
    }

    /// What each step gives.
    async fn run(
        self,
        case: &Case,
        rows: &[Row],
        backend: &mut dyn Backend,
    ) -> Result<Vec<Vec<f32>>> {
        case.load(backend).await?;
        let mut results = vec![output(backend, Step::new(rows, &[39])).await?];
        match self {
            Self::ReadyRows => {
                let ready = |row: u32| {
                    let value = |i: usize| ((i * 7 + row as usize) % 11) as f32 / 20.0 - 0.25;
                    let values = (0..WIDTH).map(value).collect();
                    Ready { row, values }
                };
                // The last two are small enough for a back end to replay.
                let steps = [(40, vec![0, 17, 18, 39]), (1, vec![0]), (1, vec![])];
                for (count, places) in steps {
                    let outputs = Vec::from_iter(0..count as u32);
                    let step = Step {
                        ready: &Vec::from_iter(places.into_iter().map(ready)),
                        ..Step::new(&rows[..count], &outputs)
                    };
                    results.push(output(backend, step).await?);
                }
            }
            Self::CopiedSlots => {
                for to in [ALIGNED, 2 * ALIGNED + 5] {
                    let was_copied = keeper(backend)?.copy_slots(0, 37, to..3 * ALIGNED);
                    let first_slot = if was_copied || to == ALIGNED { to } else { 0 } as u32;
                    let rest = rows[37..].iter().map(|&row| Row { first_slot, ..row });
                    results.push(output(backend, Step::new(&Vec::from_iter(rest), &[0, 2])).await?);
                }
            }
            Self::RefusedStep => {
                let was_refused = backend.submit(Step::new(&rows[..1], &[1])).is_err();
                let left = backend.finish().await.map_or(Vec::new(), <[f32]>::to_vec);
                results.extend([left, vec![1.0; was_refused.into()]]);
                results.push(output(backend, Step::new(&rows[39..], &[0])).await?);
            }
        }
        Ok(results)
    }
}

pub(crate) async fn output(backend: &mut dyn Backend, step: Step<'_>) -> Result<Vec<f32>> {
    backend.submit(step)?;
    Ok(backend.finish().await?.to_vec())
}
