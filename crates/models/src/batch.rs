//! How many tokens of a prompt go in one step.

use tokenrail_plan::Plan;

/// Enough to reuse each weight well on a CPU, and few enough to cancel promptly.
pub(crate) const BATCH: usize = 128;
/// For a model whose images come whole in a step. Gemma's have up to 280 tokens.
pub(crate) const IMAGE_BATCH: usize = 288;
/// A large GPU needs more to keep all its units busy.
const GPU_BATCHES: [usize; 2] = [512, 256];
/// Half of what every WebGPU device can bind.
const LARGEST_BUFFER: u64 = 64 << 20;
const ALL_BUFFERS: u64 = 256 << 20;

/// The [batch](Plan::with_batch) for a plan that runs wholly on a hardware GPU. It is the plan's own
/// if the context is no longer, or if the activations would take too much memory.
pub fn gpu_batch(plan: &Plan) -> usize {
    let is_affordable = |&batch: &usize| {
        let buffers = plan.with_batch(batch).buffers;
        let mut bytes = buffers
            .iter()
            .map(|it| 4 * it.rows as u64 * it.width as u64);
        bytes.clone().sum::<u64>() <= ALL_BUFFERS && bytes.all(|bytes| bytes <= LARGEST_BUFFER)
    };
    let batches = GPU_BATCHES.map(|batch| batch.min(plan.context.unwrap_or(0)));
    let mut larger = batches.into_iter().filter(|&it| it > plan.limits.batch);
    larger.find(is_affordable).unwrap_or(plan.limits.batch)
}

#[cfg(test)]
mod tests {
    use tokenrail_plan::{PlanBuilder, Weight};
    use tokenrail_quant::Format;

    use super::*;
    use crate::model::limits;

    /// It looks up rows of this width.
    fn plan(batch: usize, context: usize, columns: usize) -> Plan {
        let mut plan = PlanBuilder::new(tokenrail_plan::Limits {
            batch,
            ..limits(context)
        });
        plan.set_context(context);
        let table = plan.weight(Weight {
            name: "table".to_owned(),
            format: Format::F32,
            rows: 1,
            columns,
        });
        let rows = plan.embed(table);
        let output = plan.select(rows);
        plan.finish(output).unwrap()
    }

    #[test]
    fn a_gpu_gets_up_to_512_rows_where_they_are_of_use_and_cheap() {
        let batch = |context, width| gpu_batch(&plan(BATCH.min(context), context, width));
        assert_eq!(
            [100, 300, 8192].map(|it| batch(it, 14_336)),
            [100, 300, 512]
        );
        assert_eq!([40_000, 80_000].map(|it| batch(8192, it)), [256, 128]);
    }

    #[test]
    fn a_resized_plan_is_as_if_it_had_been_built_so() {
        let (resized, built) = (plan(BATCH, 8192, 64).with_batch(512), plan(512, 8192, 64));
        assert_eq!(
            (resized.limits, resized.buffers),
            (built.limits, built.buffers)
        );
    }
}
