//! What a device is refused for, and which kernels it gets.

use std::sync::Arc;

use pollster::block_on;
use tokenrail_conformance::run_named;
use tokenrail_error::Code;
use tokenrail_models::Shape;
use tokenrail_plan::Rounding;
use tokenrail_quant::Format;
use tokenrail_test_support::plans::{builder, ending_in, weight};

use super::stand_in::{FREE_BYTES, StandIn};

#[test]
fn a_wrong_kernel_fails_the_self_check_and_a_large_model_is_refused() {
    let Some(mut gpu) = StandIn::open() else {
        return;
    };
    gpu.edit = ["* shape.scale;", "* 0.5;"];
    let metal = gpu.metal();
    let plan = tokenrail_conformance::plans().next().unwrap().unwrap();
    metal.backend(Arc::clone(&plan)).unwrap();
    let error = block_on(metal.checked(plan, drop)).err().unwrap();
    assert!(error.to_string().contains("self-check (embed"), "{error}");

    let plan = Shape::ALL[0].plan(None, Default::default(), 16).unwrap();
    assert!(plan.weight_bytes() > FREE_BYTES);
    assert_eq!(metal.backend(plan).err().unwrap().code(), Code::OutOfMemory);
}

/// Loads a model of one product, and gives any warning.
fn warning_of(gpu: &StandIn) -> Option<String> {
    let mut plan = builder(33, 33);
    let [table, matrix] = [(); 2].map(|()| weight(&mut plan, Format::Q8_0, 64, 64));
    let x = plan.embed(table);
    let [product] = plan.linear(x, [matrix]);
    let mut plan = ending_in(plan, product);
    // It has no logits, so no shortlists are checked.
    plan.tokens = 1;
    let (metal, mut warning) = (gpu.metal(), None);
    let checked = metal.checked(Arc::new(plan), |note| warning = Some(note));
    let rounds = block_on(checked).unwrap().traits().rounding == Rounding::Inputs;
    assert_eq!([rounds, metal.uses_matrices()], [warning.is_none(); 2]);
    warning
}

#[test]
fn matrices_that_do_not_compile_give_way_to_floats() {
    let Some(mut gpu) = StandIn::open() else {
        return;
    };
    (gpu.claims_matrices, gpu.edit) = (true, ["coopMultiplyAdd", "nonsense"]);
    let warning = warning_of(&gpu).unwrap();
    assert!(warning.starts_with("SIMD-group matrices are not used: "));
}

#[test]
#[ignore = "needs cooperative matrices; `cargo xtask test --only variants` runs it"]
fn matrices_are_kept_only_if_they_pass_the_self_check() {
    let Some(mut gpu) = StandIn::with_matrices() else {
        return;
    };
    assert_eq!(warning_of(&gpu), None);
    for edit in [
        ["coopLoad<Weights>", "coopLoadT<Weights>"],
        ["coopStoreT", "coopStore"],
        ["results[index] = 0.0", "results[index] = 1e9"],
    ] {
        gpu.edit = edit;
        let warning = warning_of(&gpu).unwrap();
        assert!(warning.contains("self-check (linear"), "{warning}");
    }
}

#[test]
#[ignore = "needs cooperative matrices; `cargo xtask test --only variants` runs it"]
fn matrices_conform() {
    let Some(gpu) = StandIn::with_matrices() else {
        return;
    };
    let metal = gpu.metal();
    let wanted = |name: &str| name.contains("linear") || name.contains("transformer");
    let mut verdicts = block_on(run_named(wanted, async |plan| metal.backend(plan), |_| {}));
    assert!(!verdicts.is_empty());
    verdicts.retain(|verdict| verdict.failure.is_some());
    assert!(verdicts.is_empty(), "{verdicts:#?}");
}
