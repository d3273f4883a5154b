//! Kernels that are narrowed to the range of f16 on purpose. Each guard has to catch each of them.

use tokenrail_conformance::{Blame, Scrutiny, Trace, Tracer, run_named};
use tokenrail_error::Code;

use super::*;
use crate::sabotage::Narrowing;

/// Its second layer's values, and so what its attention gives, reach a million.
fn with_outliers() -> RandomModel {
    let mut model = llama(2, 140);
    let values = model.plan.body[7].matrices()[2];
    model.values[values.0].iter_mut().for_each(|x| *x *= 5e5);
    model
}

fn trace(gpu: &Gpu) -> Trace {
    let mut model = with_outliers();
    let mut backend = load(&model, gpu, gpu.tuning());
    let mut tracer = Tracer::new(Arc::clone(&model.plan), backend.traits());
    for positions in [0..1, 1..6, 6..128, 128..129] {
        let (rows, outputs) = (&rows(positions), &[0]);
        if !block_on(tracer.run(&mut backend, Step::new(rows, outputs))).unwrap() {
            break;
        }
    }
    block_on(tracer.finish(&mut backend, &mut model, Scrutiny::Every)).unwrap()
}

#[test]
fn sound_kernels_pass_the_self_check_and_the_trace() {
    let Some(gpu) = open() else { return };
    let plan = with_outliers().plan;
    let mut pipelines = block_on(gpu.backend(Arc::clone(&plan))).unwrap();
    let pipelines = pipelines.executor().resources.made()[1];
    let mut checked = block_on(gpu.checked(plan)).unwrap();
    // The check runs the model's own kernels. Only its inputs need another, for F32 tables.
    assert_eq!(checked.executor().resources.made()[1], pipelines + 1);

    let trace = trace(&gpu);
    assert!(trace.fault.is_none(), "{:?}", trace.fault);
    assert!(trace.ops[10].max > 1e5);
    for op in trace.ops {
        assert!(
            op.agrees == Some(true) && op.error.unwrap() < 1e-4,
            "{op:?}"
        );
    }
}

#[test]
fn a_narrowed_kernel_fails_the_outlier_cases_and_the_self_check_and_is_named_by_the_trace() {
    let Some(gpu) = shared() else { return };
    let product = "linear_add Q8_0";
    let narrowings = [
        (Narrowing::LoneRow, product, "linear_add", 1),
        (Narrowing::FewRows, product, "linear_add", 5),
        (Narrowing::ManyRows, product, "linear_add", 122),
        (Narrowing::Cache, "attention", "rotate_and_cache", 1),
        (Narrowing::Splits, "attention", "attention", 1),
    ];
    for (place, case, op, batch) in narrowings {
        let gpu = gpu.narrowing(place);
        let create = async |plan| Ok(Box::new(gpu.backend(plan).await?) as Box<dyn Backend>);
        let wanted = |name: &str| name.starts_with(case) && name.ends_with("outliers");
        let verdicts = block_on(run_named(wanted, create, |_| {}));
        let failure = verdicts[0].failure.as_deref().unwrap_or_default();
        assert!(failure.starts_with("value "), "{place:?}: {verdicts:?}");

        let refusal = block_on(gpu.checked(with_outliers().plan));
        let refusal = refusal.err().expect("the self-check passed");
        assert_eq!(refusal.code(), Code::BackendFailed);
        assert!(refusal.to_string().contains("self-check"), "{refusal}");

        let trace = trace(&gpu);
        let fault = trace.fault.unwrap();
        let named = &trace.ops[fault.index];
        assert_eq!((named.op, named.layer), (op, Some(1)), "{fault:?}");
        assert_eq!((fault.blame, named.agrees), (Blame::Backend, Some(false)));
        assert!(
            fault.message.contains(&format!("batch of {batch},")),
            "{fault:?}"
        );
    }
}

#[test]
fn a_kernel_that_clamps_is_named_though_all_stays_finite() {
    let Some(gpu) = shared() else { return };
    let clamp = "= clamp(x * gains, vec4f(-65504.0), vec4f(65504.0))";
    let trace = trace(&gpu.editing(&[("= x * gains", clamp)]));
    assert!(trace.ops.iter().all(|op| op.non_finite == 0));
    let fault = trace.fault.unwrap();
    assert_eq!(
        (fault.index, fault.blame),
        (10, Blame::Backend),
        "{fault:?}"
    );
}

/// The verdict on one product with small scales and a NaN, and the self-check's on a model of it.
fn small_scales_and_nan(gpu: &Gpu) -> [Option<String>; 2] {
    let create = async |plan| Ok(Box::new(gpu.backend(plan).await?) as Box<dyn Backend>);
    let wanted = |name: &str| name.starts_with("linear Q8_0") && name.contains("small scales");
    let verdict = block_on(run_named(wanted, create, |_| {})).remove(0);

    let mut plan = builder(1, 1);
    let table = weight(&mut plan, Format::F32, 100, 128);
    let matrix = weight(&mut plan, Format::Q8_0, 8, 128);
    let x = plan.embed(table);
    let x = plan.select(x);
    let input = normed(&mut plan, x, 128);
    let [logits] = plan.linear(input, [matrix]);
    let checked = block_on(gpu.checked(Arc::new(plan.finish(logits).unwrap())));
    [verdict.failure, checked.err().map(|it| it.to_string())]
}

#[test]
fn flushing_subnormals_does_no_harm_and_would_be_caught_if_it_did() {
    let Some(gpu) = shared() else { return };
    assert_eq!(small_scales_and_nan(&gpu.flushing(true)), [None, None]);
    let [suite, self_check] = small_scales_and_nan(&gpu.flushing(false));
    assert!(suite.unwrap().contains("is 0, not"));
    assert!(self_check.unwrap().contains("small scales"));
}

#[test]
fn a_kernel_that_loses_nan_is_caught() {
    let Some(gpu) = shared() else { return };
    let read = "let x = input[start + quad]";
    let sound = "(bitcast<vec4u>(input[start + quad]) & vec4u(0x7fffffffu)) < vec4u(INFINITY_BITS)";
    let lossy = format!("let x = select(vec4f(), input[start + quad], {sound})");
    for failure in small_scales_and_nan(&gpu.editing(&[(read, &lossy)])) {
        assert!(failure.unwrap().contains("not NaN"));
    }
}
