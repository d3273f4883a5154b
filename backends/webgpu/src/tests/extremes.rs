//! Values and sizes that the conformance suite doesn't reach.

use tokenrail_plan::{BufferId, PlanBuilder, Rounding};
use tokenrail_shaders::BAND_ROWS;

use super::*;

/// One step for each tiling. The last row of each is token 17.
const STEPS: [Range<u32>; 3] = [0..18, 13..18, 17..18];

/// A model whose first weight is a table of inputs, `width` wide.
fn model(width: usize, ops: impl Fn(&mut PlanBuilder, BufferId) -> BufferId) -> RandomModel {
    let mut plan = builder(18, 18);
    let table = weight(&mut plan, Format::F32, 100, width);
    let x = plan.embed(table);
    let result = ops(&mut plan, x);
    RandomModel::new(ending_in(plan, result))
}

fn gated(width: usize, format: Format) -> RandomModel {
    model(width, |plan, x| {
        let input = normed(plan, x, width);
        let weights = [(); 2].map(|()| weight(plan, format, 12, width));
        plan.gated_linear(input, weights, Activation::Silu)
    })
}

/// Weights 0, 1 and 2 are the queries, keys and values.
fn attention(heads: usize, head_size: usize) -> RandomModel {
    model(heads * head_size, |plan, query| {
        let [key, value] = [(); 2].map(|()| {
            let table = weight(plan, Format::F32, 100, head_size);
            plan.embed(table)
        });
        let rope = rope(plan, head_size);
        let cache = Cache::new(1, head_size);
        plan.attention([query, key, value], None, rope, cache, Scoring::causal(4.0))
    })
}

fn check(gpu: &Gpu, model: &RandomModel, about: &str) {
    compare(&mut load(model, gpu, gpu.tuning()), model, &STEPS, about);
}

#[test]
fn a_bad_value_in_any_weight_reaches_the_output() {
    let Some(gpu) = shared() else { return };
    let models = [
        ("gated F16", gated(32, Format::F16)),
        ("gated BF16", gated(32, Format::BF16)),
        ("attention", attention(1, 32)),
    ];
    for (name, mut model) in models {
        for id in 0..model.values.len() {
            for bad in [f32::NAN, f32::INFINITY] {
                let at = (model.plan.weights[id].rows - 1).min(17) * 32 + 3;
                let good = std::mem::replace(&mut model.values[id][at], bad);
                let mut backend = load(&model, &gpu, gpu.tuning());
                for positions in STEPS {
                    let output = run(&mut backend, positions.clone());
                    let last = &output[output.len() - output.len() / positions.len()..];
                    let reached = last.iter().any(|x| !x.is_finite());
                    assert!(reached, "{name}: {bad} in weight {id}, {positions:?}");
                }
                model.values[id][at] = good;
            }
        }
    }
}

#[test]
fn squares_that_overflow_give_nan_and_not_zero() {
    let Some(gpu) = shared() else { return };
    let mut model = gated(32, Format::F16);
    model.values[0][17 * 32] = 1e30;
    let mut backend = load(&model, &gpu, gpu.tuning());
    for positions in STEPS {
        let output = run(&mut backend, positions);
        let (earlier, last) = output.split_at(output.len() - 12);
        assert!(earlier.iter().all(|x| x.is_finite()) && last.iter().all(|x| x.is_nan()));
    }
}

#[test]
fn huge_tiny_and_zero_values_stay_right() {
    let Some(gpu) = shared() else { return };
    let scaled = |mut model: RandomModel, id: usize, factor: f32| {
        model.values[id].iter_mut().for_each(|x| *x *= factor);
        model
    };
    // Weights of 1e-4 have scales that are subnormal as f16.
    for (id, factor) in [(0, 1e6), (0, 0.0), (1, 1e6), (2, 1e-4)] {
        let model = scaled(gated(32, Format::Q8_0), id, factor);
        check(&gpu, &model, &format!("gated, weight {id} × {factor}"));
    }
    for (id, factor) in [(0, 1e6), (1, 0.0), (2, 0.0), (2, 1e-20), (2, 1e20)] {
        let model = scaled(attention(1, 32), id, factor);
        check(&gpu, &model, &format!("attention, weight {id} × {factor}"));
    }
}

/// The plainest kernels, and those that stage their input and differ from them in every way.
fn unlike_tunings(gpu: &Gpu) -> [Tuning; 2] {
    let mut all = each_variant(gpu);
    all.retain(|it| !it.matvec.prepared);
    [all[0], all[all.len() - 1]].map(|variants| Tuning {
        variants,
        ..gpu.tuning()
    })
}

/// Its input takes several chunks in every variant, and the last is not full.
fn wide() -> RandomModel {
    let (format, width) = (Format::Q4_K, 4096 + 256);
    model(width, |plan, x| {
        let input = normed(plan, x, width);
        let matrix = weight(plan, format, 20, width);
        plan.linear(input, [matrix])[0]
    })
}

#[test]
fn wide_rows_use_the_largest_workgroups() {
    let Some(gpu) = shared() else { return };
    wide_rows_are_right(&gpu, &unlike_tunings(&gpu));
}

fn wide_rows_are_right(gpu: &Gpu, tunings: &[Tuning]) {
    for &tuning in tunings {
        let tolerance = match tuning.rounding() {
            Rounding::None => 1e-3,
            Rounding::Inputs => 2e-2,
        };
        for mut model in [wide(), gated(4128, Format::Q8_0)] {
            for outlier in [1.0, 1e6] {
                let width = model.plan.weights[0].columns;
                model.values[0][18 * width - 9] = outlier;
                let (mut backend, mut reference) = (load(&model, gpu, tuning), model.reference());
                for positions in STEPS {
                    let about = format!("{:?}, {outlier}, {positions:?}", tuning.variants);
                    let expected = run(&mut reference, positions.clone());
                    assert_within(&run(&mut backend, positions), &expected, tolerance, &about);
                }
            }
        }
    }
}

/// Drafts, and steps that run ahead, rely on it.
#[test]
fn a_row_gets_the_same_bits_alone_as_among_a_few() {
    let Some(gpu) = shared() else { return };
    bits_are_the_same(&gpu, &unlike_tunings(&gpu));
}

#[test]
#[ignore = "`cargo xtask test --only variants` runs it"]
fn a_prepared_input_serves_wide_rows_and_gives_the_same_bits_alone() {
    let Some(gpu) = shared() else { return };
    let tunings = [gpu.using(prepared(&gpu)).tuning()];
    wide_rows_are_right(&gpu, &tunings);
    bits_are_the_same(&gpu, &tunings);
}

fn bits_are_the_same(gpu: &Gpu, tunings: &[Tuning]) {
    let models = [
        wide(),
        gated(4128, Format::Q8_0),
        gated(32, Format::Q8_0),
        // More quads than the fewest lanes take in one pass.
        gated(96, Format::F16),
    ];
    for &tuning in tunings {
        for (index, model) in models.iter().enumerate() {
            let mut backend = load(model, gpu, tuning);
            let alone = (0..16).flat_map(|row| run(&mut backend, row..row + 1));
            let alone: Vec<f32> = alone.collect();
            for rows in [2, 3, 5, 16] {
                let together = run(&mut backend, 0..rows);
                let expected = &alone[..alone.len() / 16 * rows as usize];
                assert_eq!(together, expected, "model {index}, {:?}", tuning.variants);
            }
        }
    }
}

#[test]
fn rounding_passes_on_a_bad_input() {
    let Some(gpu) = shared() else { return };
    let mut model = model(128, |plan, x| {
        let matrix = weight(plan, Format::Q4_0, 12, 128);
        plan.linear(x, [matrix])[0]
    });
    let rounding = most_variants(&gpu)
        .into_iter()
        .filter(|it| it.round_inputs());
    for variants in rounding {
        let tuning = Tuning {
            variants,
            ..gpu.tuning()
        };
        for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            model.values[0][17 * 128 + 70] = bad;
            let mut backend = load(&model, &gpu, tuning);
            for positions in STEPS {
                let output = run(&mut backend, positions.clone());
                let (earlier, last) = output.split_at(output.len() - 12);
                let is_kept = earlier.iter().all(|x| x.is_finite());
                let is_spoiled = last.iter().all(|x| !x.is_finite());
                assert!(is_kept && is_spoiled, "{bad}, {variants:?}, {positions:?}");
            }
        }
    }
}

#[test]
fn four_heads_share_a_workgroup() {
    let Some(gpu) = shared() else { return };
    check(&gpu, &attention(8, 256), "eight heads of 256");
}

#[test]
fn more_bands_than_a_dispatch_has_workgroups() {
    let Some(gpu) = shared() else { return };
    let mut plan = builder(1, 1);
    let table = weight(&mut plan, Format::F16, BAND_ROWS * 65_535 + 11, 4);
    let x = plan.embed(table);
    let x = plan.select(x);
    let [logits] = plan.linear(x, [table]);
    let model = RandomModel::new(plan.finish(logits).unwrap());
    let mut backend = load(&model, &gpu, gpu.tuning());
    let actual = run(&mut backend, 0..1);
    assert_close(&actual, &run(&mut model.reference(), 0..1), "a tall head");
}
