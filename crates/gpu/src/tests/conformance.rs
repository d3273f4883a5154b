//! The suite that every back end passes, in each way that this one can be set up.

use tokenrail_shaders::{BAND_ROWS, Variants};

use super::*;

fn conforms(gpu: &Gpu, wanted: fn(&str) -> bool, tune: impl Fn(&Plan) -> Tuning) {
    let create = async |plan: Arc<Plan>| {
        let tuning = tune(&plan);
        Ok(Box::new(gpu.tuned(plan, tuning).await?) as Box<dyn Backend>)
    };
    let mut failures = block_on(tokenrail_conformance::run_named(wanted, create, |_| {}));
    assert!(!failures.is_empty());
    failures.retain(|verdict| verdict.failure.is_some());
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_portable_kernels_conform() {
    let Some(gpu) = shared() else { return };
    // Only products have a reduction.
    conforms(
        &gpu,
        |name| name.contains("linear"),
        |_| Tuning {
            variants: Variants::default(),
            ..gpu.tuning()
        },
    );
}

#[test]
fn the_subgroup_kernels_conform() {
    let Some(gpu) = shared() else { return };
    match gpu.tuning().variants.matvec.subgroups {
        true => conforms(&gpu, |_| true, |_| gpu.tuning()),
        false => skip("the adapter has no subgroups"),
    }
}

/// Shards are as small as the widest weight allows, so formats are cut at different rows.
#[test]
fn tiny_shards_and_submissions_conform() {
    let Some(gpu) = shared() else { return };
    conforms(
        &gpu,
        |_| true,
        |plan| {
            let widest = plan.weights.iter().map(Weight::row_bytes).max().unwrap();
            Tuning {
                max_shard: (BAND_ROWS * widest) as u64,
                budget: 1,
                ..gpu.tuning()
            }
        },
    );
}
