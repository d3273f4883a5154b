//! Runs and times the steps of prefill or of decoding.

use std::ops::Range;
use std::time::Instant;

use tokenrail_engine::{Backend, Code, Plan, Result, Row, Step};
use tokenrail_plan::Op;

use super::matrix_bytes;
use super::report::OpTime;

/// A sequence whose tokens are scattered through the vocabulary, cut into steps.
pub(super) struct Phase<'a> {
    plan: &'a Plan,
    rows: Vec<Row>,
    step_rows: usize,
    /// Of each step's last rows.
    outputs: usize,
}

impl<'a> Phase<'a> {
    pub(super) fn prefill(plan: &'a Plan, positions: Range<u32>) -> Self {
        Self {
            outputs: 1,
            ..Self::decode(plan, positions, plan.limits.batch)
        }
    }

    pub(super) fn decode(plan: &'a Plan, positions: Range<u32>, step_rows: usize) -> Self {
        let row = |position: u32| {
            Row::new(
                (position.wrapping_mul(0x9e37_79b9) as usize % plan.tokens) as u32,
                position,
                0,
            )
        };
        Self {
            plan,
            rows: positions.map(row).collect(),
            step_rows,
            outputs: step_rows,
        }
    }

    fn steps(&self) -> impl Iterator<Item = (&[Row], Vec<u32>)> {
        self.rows.chunks(self.step_rows).map(|rows| {
            let first = rows.len().saturating_sub(self.outputs);
            (rows, (first as u32..rows.len() as u32).collect())
        })
    }

    /// Runs each step, and reads back its logits.
    pub(super) async fn run(&self, backend: &mut dyn Backend) -> Result<()> {
        for (rows, ref outputs) in self.steps() {
            backend.submit(Step::new(rows, outputs))?;
            backend.finish().await?;
        }
        Ok(())
    }

    /// Tokens a second in each round. The warm-up is one step.
    pub(super) async fn speeds(&self, backend: &mut dyn Backend, rounds: u32) -> Result<Vec<f64>> {
        let Some((rows, ref outputs)) = self.steps().next() else {
            return Ok(Vec::new());
        };
        backend.submit(Step::new(rows, outputs))?;
        if !backend.finish().await?.iter().all(|x| x.is_finite()) {
            let message = "the model gave NaN or infinity, so its speed would mean nothing";
            return Err(Code::NonFiniteLogits.error(message));
        }
        let mut speeds = Vec::new();
        for _ in 0..rounds {
            let start = Instant::now();
            self.run(backend).await?;
            speeds.push(self.rows.len() as f64 / start.elapsed().as_secs_f64());
        }
        Ok(speeds)
    }

    /// One more round, which waits for each op in turn. Ops with the same label are added up.
    pub(super) async fn ops(&self, backend: &mut dyn Backend) -> Result<Vec<OpTime>> {
        let mut times: Vec<OpTime> = Vec::new();
        let labels: Vec<_> = self.plan.ops().map(|op| label(self.plan, op)).collect();
        for (rows, ref outputs) in self.steps() {
            for (index, (op, label)) in self.plan.ops().zip(&labels).enumerate() {
                let start = Instant::now();
                let message = "this back end can't run its ops one by one";
                let probe = backend.probe();
                let probe = probe.ok_or_else(|| Code::BackendUnavailable.error(message))?;
                probe.submit_op(Step::new(rows, outputs), index)?;
                backend.finish().await?;
                let seconds = start.elapsed().as_secs_f64();

                let known = times.iter().position(|time| time.op == *label);
                let place = known.unwrap_or_else(|| {
                    times.push(OpTime {
                        op: label.clone(),
                        calls: 0,
                        seconds: 0.0,
                        matrix_bytes: matrix_bytes(self.plan, op),
                    });
                    times.len() - 1
                });
                times[place].calls += 1;
                times[place].seconds += seconds;
            }
        }
        Ok(times)
    }
}

/// The kind of op, and the sizes and formats of its matrices.
fn label(plan: &Plan, op: &Op) -> String {
    let kind = op.name();
    let matrices: Vec<_> = op.matrices().into_iter().map(|id| &plan[id]).collect();
    let Some(first) = matrices.first() else {
        return kind.to_owned();
    };
    let rows: usize = matrices.iter().map(|matrix| matrix.rows).sum();
    let mut formats: Vec<_> = matrices.iter().map(|matrix| matrix.format.name()).collect();
    formats.dedup();
    format!("{kind} {rows}x{} {}", first.columns, formats.join("+"))
}
