//! One side's plan.

use std::sync::Arc;

use tokenrail_plan::{BufferId, Plan, Weight};
use tokenrail_quant::Format;

/// Some of a plan's ops. Weights and buffers keep their ids, and caches and states are numbered anew.
pub(crate) struct Part {
    pub(crate) plan: Arc<Plan>,
    /// For each weight, whether an op here uses it.
    pub(crate) uses: Vec<bool>,
    /// What the whole plan calls each cache.
    pub(crate) caches: Vec<usize>,
    /// And each state.
    pub(crate) states: Vec<usize>,
    /// The buffers that it reads before it has written them.
    pub(crate) takes: Vec<BufferId>,
}

/// The place of an id in a list, to which it is added if it is new.
fn renumber(id: &mut usize, known: &mut Vec<usize>) {
    *id = known.iter().position(|old| old == id).unwrap_or_else(|| {
        known.push(*id);
        known.len() - 1
    });
}

impl Part {
    /// The ops at the indices that it `keeps`.
    pub(crate) fn new(whole: &Plan, keeps: impl Fn(usize) -> bool) -> Self {
        let (mut plan, mut indices) = (whole.clone(), 0..);
        for ops in [&mut plan.body, &mut plan.head, &mut plan.draft] {
            ops.retain(|_| indices.next().is_some_and(&keeps));
        }
        // Only the whole plan is reported on.
        plan.layer_starts.clear();
        plan.layers_end = 0;

        let mut uses = vec![false; plan.weights.len()];
        let (mut caches, mut states, mut takes) = (Vec::new(), Vec::new(), Vec::new());
        let mut is_set = vec![false; plan.buffers.len()];
        let ops = [&mut plan.body, &mut plan.head, &mut plan.draft];
        for op in ops.into_iter().flatten() {
            for id in op.matrices().into_iter().chain(op.vectors()) {
                uses[id.0] = true;
            }
            let reads = op.reads().into_iter();
            takes.extend(reads.filter(|id| !std::mem::replace(&mut is_set[id.0], true)));
            op.writes().for_each(|id| is_set[id.0] = true);
            let named = (op.cache().is_some(), op.state().is_some());
            let ids = op.ids_mut();
            debug_assert_eq!((ids.cache.is_some(), ids.state.is_some()), named);
            if let Some(cache) = ids.cache {
                renumber(&mut cache.0, &mut caches);
            }
            if let Some(state) = ids.state {
                renumber(&mut state.0, &mut states);
            }
        }
        plan.caches = caches.iter().map(|&id| whole.caches[id]).collect();
        plan.states = states.iter().map(|&id| whole.states[id]).collect();
        // The other side's weights shrink to the least that a weight can be.
        for (weight, _) in plan
            .weights
            .iter_mut()
            .zip(&uses)
            .filter(|(_, used)| !**used)
        {
            (weight.format, weight.rows, weight.columns) =
                (Format::F32, 1, Weight::COLUMN_MULTIPLE);
        }
        Self {
            plan: Arc::new(plan),
            uses,
            caches,
            states,
            takes,
        }
    }
}
