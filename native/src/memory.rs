//! How long a context this machine has memory for.

use sysinfo::System;
use tokenrail_engine::{Code, Model, Result};
use tokenrail_plan::{Keeper, Plan, Rooms};

use crate::device::Created;

/// Half of what the weights leave. The rest is for the system and other programs.
fn spare_bytes(plan: &Plan) -> u64 {
    let Ok(mut system) = System::new() else {
        return 0;
    };
    system.refresh_memory();
    let container = system
        .cgroup_limits()
        .map_or(u64::MAX, |it| it.total_memory);
    let total = system.total_memory().min(container);
    total.saturating_sub(plan.weight_bytes()) / 2
}

/// Bounds a model's context by the memory that its back end can have.
pub(crate) async fn fit(model: &mut Model, created: &mut Created) -> Result<()> {
    let (plan, name) = (model.plan(), created.name);
    let (Some(keeper), Some(least)) = (created.backend.keeper(), plan.first_room) else {
        return Ok(());
    };
    let mut slots = keeper.most_slots(spare_bytes(plan)).min(model.capacity());
    // Only wgpu doesn't say what is free.
    if name == "wgpu" {
        slots = try_out(keeper, plan, least, slots).await?;
    }
    model.fit(slots);
    Ok(())
}

/// Nearly the most slots, up to so many, that a device gives memory for.
async fn try_out(
    keeper: &mut dyn Keeper,
    plan: &Plan,
    least: usize,
    mut slots: usize,
) -> Result<usize> {
    let (stride, sequences) = (
        plan.context.unwrap_or(least),
        Rooms::new(plan).slots().count(),
    );
    while slots > least {
        slots -= slots % Rooms::BLOCK;
        let room = |index: usize| slots.saturating_sub(index * stride).min(stride);
        // From nothing, so that nothing is copied, and the new memory is never touched.
        keeper.resize(&vec![0; sequences]).await?;
        match keeper
            .resize(&Vec::from_iter((0..sequences).map(room)))
            .await
        {
            Err(error) if error.code() == Code::OutOfMemory => slots -= slots.div_ceil(4),
            outcome => return outcome.map(|()| slots),
        }
    }
    Ok(least)
}
