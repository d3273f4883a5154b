//! Which side runs each op, and what crosses between them.

use std::sync::Arc;

use tokenrail_plan::{BufferId, Embed, Op, Plan};

use crate::part::Part;

pub(crate) struct Cut {
    /// For each op.
    pub(crate) on_cpu: Vec<bool>,
    pub(crate) cpu: Part,
    pub(crate) gpu: Part,
    /// What the CPU writes and the GPU goes on to read.
    pub(crate) carried: Vec<BufferId>,
}

/// The numbers of layers that the GPU can have, ascending. The last is all of them. It always has the
/// whole head, and so any layers that are in it, and the draft.
pub(crate) fn choices(plan: &Plan) -> Vec<usize> {
    let can_start = |layers: &usize| {
        let start = first_on_gpu(plan, *layers);
        let mut later = plan.ops().skip(start);
        let is_shared = |op: &Op| plan.ops().take(start).any(|earlier| share(earlier, op));
        start <= plan.body.len() && !later.any(|op| share(op, op) && is_shared(op))
    };
    let all = plan.layer_starts.len();
    (1..all).filter(can_start).chain([all]).collect()
}

/// Whether two ops use the same thing that outlives a step, other than a weight.
fn share(one: &Op, other: &Op) -> bool {
    one.cache()
        .is_some_and(|cache| other.cache() == Some(cache))
        || one
            .state()
            .is_some_and(|state| other.state() == Some(state))
}

fn first_on_gpu(plan: &Plan, layers: usize) -> usize {
    match plan.layer_starts.len().saturating_sub(layers) {
        0 => 0,
        first => plan.layer_starts[first],
    }
}

fn touches(op: &Op, buffer: BufferId) -> bool {
    op.reads()
        .into_iter()
        .chain(op.writes())
        .any(|id| id == buffer)
}

impl Cut {
    /// With so many layers on the GPU, which must be one of the [`choices`].
    pub(crate) fn new(plan: &Arc<Plan>, layers: usize) -> Self {
        let start = first_on_gpu(plan, layers);
        let later: Vec<&Op> = plan.ops().skip(start).collect();
        // A look-up reads one row of a large table, and needs no other op's result. It can run
        // ahead of its turn unless its buffer is in use until then.
        let is_lone_lookup = |index: usize| match *later[index] {
            Op::Embed(Embed { table, output, .. }) if start + index < plan.body.len() => {
                let users = later.iter().filter(|op| op.matrices().contains(&table));
                users.count() == 1 && !later[..index].iter().any(|op| touches(op, output))
            }
            _ => false,
        };
        let mut on_cpu = vec![true; start];
        on_cpu.extend((0..later.len()).map(is_lone_lookup));

        let [cpu, gpu] = [true, false].map(|side| Part::new(plan, |op| on_cpu[op] == side));
        let is_written = |id: &BufferId| cpu.plan.ops().flat_map(Op::writes).any(|own| own == *id);
        Self {
            carried: gpu.takes.iter().copied().filter(is_written).collect(),
            on_cpu,
            cpu,
            gpu,
        }
    }
}
