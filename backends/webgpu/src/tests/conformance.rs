//! The suite that every back end passes, in each way that this one can be set up.

use tokenrail_plan::Weight;
use tokenrail_shaders::BAND_ROWS;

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

fn other_variants_conform(among: fn(&Gpu) -> Vec<Variants>, wanted: fn(&str) -> bool) {
    let Some(gpu) = shared() else { return };
    for variants in among(&gpu) {
        if variants != gpu.tuning().variants {
            conforms(&gpu, wanted, |_| Tuning {
                variants,
                ..gpu.tuning()
            });
        }
    }
}

/// One test, since the second run finds its shaders in the driver's cache only if it comes later.
#[test]
fn the_usual_kernels_conform_whole_and_in_tiny_shards_and_submissions() {
    let Some(gpu) = shared() else { return };
    conforms(&gpu, |_| true, |_| gpu.tuning());
    conforms(&gpu, |_| true, |plan| tiny(&gpu, plan));
}

#[test]
fn the_other_variants_conform_in_a_few_cases() {
    other_variants_conform(most_variants, |name| {
        name.starts_with("linear Q6_K 28x") || name.starts_with("linear_add Q4_0")
    });
}

#[test]
#[ignore = "compiles for over a minute; `cargo xtask test --only variants` runs it"]
fn the_other_variants_conform_in_every_format() {
    // That task runs all of their cases through browsers' compilers. These are for naga's.
    const KINDS: [&str; 4] = ["small scales", "together", "Q4_0 and Q8_0", "Q8_0 and F16"];
    other_variants_conform(each_variant, |name| {
        KINDS.iter().any(|kind| name.contains(kind))
    });
}

/// Shards are as small as the widest weight allows, so formats are cut at different rows.
fn tiny(gpu: &Gpu, plan: &Plan) -> Tuning {
    let widest = plan.weights.iter().map(Weight::row_bytes).max().unwrap();
    Tuning {
        max_shard: (BAND_ROWS * widest) as u64,
        budget: 1,
        ..gpu.tuning()
    }
}

#[test]
#[ignore = "`cargo xtask test --only variants` runs it"]
fn a_prepared_input_conforms_in_tiny_shards_and_submissions() {
    let Some(gpu) = shared() else { return };
    let gpu = gpu.using(prepared(&gpu));
    let wanted = |name: &str| name.contains("linear") && name.contains("Q8_0");
    conforms(&gpu, wanted, |plan| tiny(&gpu, plan));
}

#[test]
fn a_wrong_shortlist_fails_the_self_check() {
    let Some(gpu) = shared() else { return };
    let plan = llama(1, 1).plan;
    let edits = [
        ("(id % 32u)", "(id % 16u)", "a mask"),
        ("whole.magnitude < INFINITY_BITS", "true", "a NaN"),
        ("= ledger[GUESS]", "= ledger[GUESS] ^ 1u", "step 1"),
    ];
    for (old, new, cause) in edits {
        let refusal = block_on(gpu.editing(&[(old, new)]).checked(Arc::clone(&plan))).err();
        let refusal = refusal.expect("the self-check passed").to_string();
        assert!(
            refusal.contains("shortlists: ") && refusal.contains(cause),
            "{refusal}"
        );
    }
}

/// They are for Apple's GPUs, but a recent lavapipe has the same shape. Metal's tests try every format.
#[test]
#[ignore = "needs cooperative matrices; `cargo xtask test --only variants` runs it"]
fn matrices_are_offered_and_conform_in_tiny_shards_and_submissions() {
    let opened = block_on(crate::api::Device::open_with(95, |_| true));
    let Some(gpu) = opened.map_err(skip).ok().map(Gpu::new) else {
        return;
    };
    let Some(matmul @ Matmul::Matrices(_)) = Matmul::offered(gpu.features()).pop() else {
        return skip("the adapter has no cooperative matrices");
    };
    let gpu = gpu.using(Variants {
        matmul,
        ..gpu.variants()
    });
    let wanted = |name: &str| name.contains("linear") && name.contains("Q8_0");
    conforms(&gpu, wanted, |plan| tiny(&gpu, plan));
}
