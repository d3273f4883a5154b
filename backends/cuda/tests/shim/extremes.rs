//! Values and sizes that the conformance suite doesn't reach.

use std::ops::Range;

use tokenrail_plan::{
    Activation, Cache, CacheFormat, Pairing, Probe, Rope, Routing, Row, Scoring, Step,
};
use tokenrail_quant::Format;
use tokenrail_test_support::plans::weight;
use tokenrail_test_support::steps::{counting_rows, outputs_of};

use crate::cuda;
use crate::model::*;

/// Rows of such a table are 8-bit integers under a scale already, so a product rounds nothing.
const UNROUNDED: Format = Format::Q8_0;

/// One step for each kernel of a product. The last row of each is token 17.
const STEPS: [Range<u32>; 3] = [0..18, 13..18, 17..18];

#[test]
fn a_bad_value_in_any_weight_reaches_the_output() {
    let Some(cuda) = cuda() else { return };
    // A quantised matrix can't hold one, but its input can.
    for (format, weights) in [(Format::F16, 0..7), (Format::Q4_0, 0..2)] {
        for (id, bad) in weights.flat_map(|id| [(id, f32::NAN), (id, f32::NEG_INFINITY)]) {
            let mut layer = small_layer(format);
            let len = layer.values[id].len();
            layer.values[id][(17 * WIDTH + 3) % len] = bad;
            let mut backend = load(&layer, cuda);
            for positions in STEPS {
                let output = run(&mut backend, 0, positions.clone());
                let reached = output.iter().any(|x| !x.is_finite());
                assert!(reached, "{format}: {bad} in weight {id}, {positions:?}");
            }
        }
    }
}

#[test]
fn squares_that_overflow_give_nan_and_not_zero() {
    let Some(cuda) = cuda() else { return };
    for format in [Format::F16, Format::Q4_0] {
        let mut layer = small_layer(format);
        layer.values[TABLE][17 * WIDTH] = 1e30;
        let mut backend = load(&layer, cuda);
        assert!(run(&mut backend, 0, 0..17).iter().all(|x| x.is_finite()));
        assert!(run(&mut backend, 0, 17..18).iter().all(|x| x.is_nan()));
    }
}

#[test]
fn huge_tiny_and_zero_values_stay_right() {
    let Some(cuda) = cuda() else { return };
    // Weights of 1e-4 have scales that are subnormal as f16.
    let quantised = [(TABLE, 1e12), (TABLE, 0.0), (VALUE, 1e-4), (VALUE, 1e6)];
    let float = [(KEY, 0.0), (VALUE, 1e-15), (VALUE, 1e15)];
    // The first rounds its inputs.
    for (format, changes, share) in [
        (Format::Q8_0, &quantised[..], 2e-2),
        (Format::BF16, &float, 1e-3),
    ] {
        for &(id, factor) in changes {
            let mut layer = small_layer(format);
            layer.values[id].iter_mut().for_each(|x| *x *= factor);
            let (mut backend, mut reference) = (load(&layer, cuda), layer.reference());
            for positions in STEPS {
                let expected = run(&mut reference, 0, positions.clone());
                let about = format!("{format}, weight {id} × {factor}, {positions:?}");
                assert_close(&run(&mut backend, 0, positions), &expected, share, &about);
            }
        }
    }
}

/// Past 8,192 slots, each split of a lone row is more than one tile.
#[test]
fn a_graph_captured_at_the_first_token_holds_for_a_context_of_nine_thousand() {
    let Some(cuda) = cuda() else { return };
    let layer = layer(Format::F16, CacheFormat::Q16, 32, 9000);
    let (mut backend, mut reference) = (load(&layer, cuda), layer.reference());
    run(&mut backend, 0, 0..1);
    // Attention over the whole prompt would take the shim minutes, and the cache is full without it.
    for start in (0..8992).step_by(32) {
        let rows = (start..start + 32).map(|position| Row::new(position / 300, position, 0));
        let (rows, outputs) = (&rows.collect::<Vec<_>>(), &[]);
        for op in 0..3 {
            backend.submit_op(Step::new(rows, outputs), op).unwrap();
            reference.submit_op(Step::new(rows, outputs), op).unwrap();
        }
    }
    let expected = run(&mut reference, 0, 8992..8993);
    assert_close(&run(&mut backend, 0, 8992..8993), &expected, 1e-3, "");
}

/// More rows than one round of listing takes, and several tiles for each expert.
#[test]
fn experts_that_are_declared_in_any_order_take_a_batch_of_two_hundred() {
    let Some(cuda) = cuda() else { return };
    let layer = model(200, 200, |plan| {
        let tables = [(UNROUNDED, WIDTH), (Format::F32, 4)];
        let tables = tables.map(|(format, width)| weight(plan, format, 32, width));
        let experts = [(); 8].map(|()| weight(plan, Format::Q4_0, 20, WIDTH));
        let [x, scores] = tables.map(|table| plan.embed(table));
        let routing = Routing {
            picks: 2,
            sharpness: 1.0,
            among_picks: true,
            scale: 1.0,
            scales: None,
        };
        let routes = plan.route(scores, routing);
        let [gates, ups] = [[6, 0, 4, 2], [1, 3, 7, 5]].map(|all| all.map(|i| experts[i]).to_vec());
        plan.experts(x, Some(routes), gates, Some((Activation::Silu, ups)))
    });
    let rows = &counting_rows(31, 0, 0..200);
    let expected = outputs_of(&mut layer.reference(), rows);
    assert_close(
        &outputs_of(&mut load(&layer, cuda), rows),
        &expected,
        1e-3,
        "",
    );
}

/// As on a server: the first tile has rows of two sequences, and the second only a prompt's.
#[test]
fn a_reply_and_a_prompt_attend_in_one_step_whatever_the_cache_and_the_heads() {
    let Some(cuda) = cuda() else { return };
    for (format, size, share) in [(CacheFormat::Q16, 64, 1e-3), (CacheFormat::Q8, 160, 2e-2)] {
        let layer = model(80, 200, |plan| {
            let tables = [2 * size, size, size].map(|width| weight(plan, Format::F32, 32, width));
            let rope = plan.rope(Rope::new(Pairing::Halves, vec![0.3; size / 2]));
            let mut shape = Cache::new(1, size);
            shape.format = format;
            let heads = tables.map(|table| plan.embed(table));
            plan.attention(heads, None, rope, shape, Scoring::causal(2.0))
        });
        let (mut backend, mut reference) = (load(&layer, cuda), layer.reference());
        let mixed = [counting_rows(31, 100, 3..4), counting_rows(31, 0, 0..79)].concat();
        for rows in [counting_rows(31, 100, 0..3), mixed] {
            let expected = outputs_of(&mut reference, &rows);
            let about = format!("{format:?}, {} rows", rows.len());
            assert_close(&outputs_of(&mut backend, &rows), &expected, share, &about);
        }
    }
}

/// The shim has 30 multiprocessors, so only the last takes tiles of 32.
#[test]
fn a_matrix_that_is_too_short_for_large_tiles_takes_several_small_ones() {
    let Some(cuda) = cuda() else { return };
    for (height, batch) in [(200, 20), (200, 70), (600, 70)] {
        let layer = model(batch, batch, |plan| {
            let table = weight(plan, UNROUNDED, 32, WIDTH);
            let matrix = weight(plan, Format::Q5_0, height, WIDTH);
            let x = plan.embed(table);
            plan.linear(x, [matrix])[0]
        });
        let rows = &counting_rows(31, 0, 0..batch as u32);
        let expected = outputs_of(&mut layer.reference(), rows);
        let actual = outputs_of(&mut load(&layer, cuda), rows);
        assert_close(&actual, &expected, 1e-4, &format!("{height}, {batch}"));
    }
}

/// The conformance suite has to allow for rounded inputs, which could hide a small fault.
#[test]
fn each_product_kernel_of_each_format_is_close_when_its_input_needs_no_rounding() {
    let Some(cuda) = cuda() else { return };
    for &format in Format::ALL.iter().filter(|format| format.is_quantised()) {
        // Where blocks allow it, the last stage is not full.
        let width = 288usize.next_multiple_of(format.scheme().unwrap().len);
        let layer = model(33, 33, |plan| {
            let table = weight(plan, UNROUNDED, 32, width);
            let matrix = weight(plan, format, 12, width);
            let x = plan.embed(table);
            plan.linear(x, [matrix])[0]
        });
        let expected = outputs_of(&mut layer.reference(), &counting_rows(31, 0, 0..33));
        let mut backend = load(&layer, cuda);
        for count in [1, 5, 17, 25, 33] {
            let actual = outputs_of(&mut backend, &counting_rows(31, 0, 0..count));
            let about = format!("{format}, {count} rows");
            assert_close(&actual, &expected[..12 * count as usize], 3e-4, &about);
        }
    }
}
