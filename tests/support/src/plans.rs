//! Short ways to build small plans.

use tokenrail_plan::{
    BufferId, Input, Limits, Norm, Pairing, Plan, PlanBuilder, Rope, RopeId, Weight, WeightId,
};
use tokenrail_quant::Format;

/// For steps in which every row may have an output.
pub fn builder(batch: usize, slots: usize) -> PlanBuilder {
    PlanBuilder::new(Limits {
        batch,
        outputs: batch,
        slots,
    })
}

/// Declares a weight that is named after its shape.
pub fn weight(plan: &mut PlanBuilder, format: Format, rows: usize, columns: usize) -> WeightId {
    plan.weight(Weight {
        name: format!("{rows}x{columns}"),
        format,
        rows,
        columns,
    })
}

/// The buffer under a norm with gains of its own.
pub fn normed(plan: &mut PlanBuilder, buffer: BufferId, width: usize) -> Input {
    let norm = Some(Norm {
        weight: weight(plan, Format::F32, 1, width),
        epsilon: 1e-5,
    });
    Input { buffer, norm }
}

/// Each pair turns half as fast as the one before.
pub fn rope(plan: &mut PlanBuilder, head_size: usize) -> RopeId {
    plan.rope(Rope::new(
        Pairing::Halves,
        (0..head_size / 2).map(|i| 0.5f32.powi(i as i32)).collect(),
    ))
}

/// Finishes a plan whose head only selects rows of `result`.
pub fn ending_in(mut plan: PlanBuilder, result: BufferId) -> Plan {
    let output = plan.select(result);
    plan.finish(output).unwrap()
}
