//! Shares buffers between ops.

use std::collections::HashMap;

use crate::{Buffer, BufferId, Plan};

/// Gives each result the storage of a dead result of the same shape, if there is one.
pub(crate) fn share_buffers(plan: &mut Plan) {
    let results = std::mem::take(&mut plan.buffers);
    let mut last_use = vec![0; results.len()];
    let ops = [&mut plan.body, &mut plan.head, &mut plan.draft];
    let mut ops = Vec::from_iter(ops.into_iter().flatten());
    for (time, op) in ops.iter_mut().enumerate() {
        for id in op.ids_mut().buffers {
            last_use[id.0] = time;
        }
    }
    last_use[plan.output.0] = usize::MAX;

    let mut storage: Vec<Option<BufferId>> = vec![None; results.len()];
    let mut free: HashMap<Buffer, Vec<BufferId>> = HashMap::new();
    for (time, op) in ops.iter_mut().enumerate() {
        let mut dying = Vec::new();
        for id in op.ids_mut().buffers {
            let (shape, dies) = (results[id.0], last_use[id.0] == time);
            *id = *storage[id.0].get_or_insert_with(|| {
                free.get_mut(&shape).and_then(Vec::pop).unwrap_or_else(|| {
                    plan.buffers.push(shape);
                    BufferId(plan.buffers.len() - 1)
                })
            });
            if dies {
                dying.push((shape, *id));
            }
        }
        // Only now, so that no op writes over its own input.
        for (shape, id) in dying {
            free.entry(shape).or_default().push(id);
        }
    }
    plan.output = storage[plan.output.0].unwrap_or(plan.output);
}
