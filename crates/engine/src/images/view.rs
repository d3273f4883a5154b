//! One view of an image on its way through the encoder.
//!
//! Each patch attends to all the others, so a step can't be cut by rows as a prompt's can. On a CPU it
//! may take a minute, and so it is cut between its ops.

use tokenrail_error::{Code, Result};
use tokenrail_models::Patches;
use tokenrail_plan::{Backend, Op, Plan, Step, WeightId};

pub(crate) struct View {
    patches: Patches,
    /// The ops that have run.
    done: usize,
}

/// About how many multiplications an op takes for so many rows.
pub(super) fn cost(plan: &Plan, op: &Op, rows: usize) -> u64 {
    let size = |id: WeightId| plan[id].rows as u64 * plan[id].columns as u64;
    let each = match op {
        Op::Attention(op) => 2 * rows as u64 * plan[op.query].width as u64,
        Op::Linear(_) | Op::LinearAdd(_) | Op::GatedLinear(_) => {
            op.matrices().into_iter().map(size).sum()
        }
        _ => 0,
    };
    each * rows as u64
}

impl View {
    pub(super) fn new(patches: Patches) -> Self {
        Self { patches, done: 0 }
    }

    pub(super) fn step(&self) -> Step<'_> {
        self.patches.step()
    }

    /// Runs ops until they have cost so much `work`, and gives the embeddings after the last.
    pub(super) async fn advance(
        &mut self,
        plan: &Plan,
        backend: &mut dyn Backend,
        work: u64,
    ) -> Result<Option<Vec<f32>>> {
        let (step, is_gpu) = (self.patches.step(), backend.chooser().is_some());
        let values = match backend.probe().filter(|_| !is_gpu) {
            Some(probe) => {
                let mut spent = 0;
                for op in plan.ops().skip(self.done) {
                    if spent > work {
                        return Ok(None);
                    }
                    // Only the first op reads them, and they are megabytes to send.
                    let ready = if self.done == 0 { step.ready } else { &[] };
                    probe.submit_op(Step { ready, ..step }, self.done)?;
                    spent += cost(plan, op, step.rows.len());
                    self.done += 1;
                }
                probe.read_buffer(plan.output, step.outputs.len()).await?
            }
            None => {
                backend.submit(step)?;
                backend.finish().await?.to_vec()
            }
        };
        match values.len() == step.outputs.len() * plan[plan.output].width {
            true => Ok(Some(values)),
            false => Err(Code::BackendFailed.error("the back end gave no embeddings for an image")),
        }
    }
}
