//! Small steps: drafts, and steps in flight.

use pollster::block_on;
use tokenrail_plan::{
    Activation, Ask, Backend, Cache, CacheFormat, Chooser, Pending, Probe, Question, Routing, Row,
    Scoring, Shortlist, Step,
};
use tokenrail_quant::Format;
use tokenrail_test_support::RandomModel;
use tokenrail_test_support::plans::{rope, weight};
use tokenrail_test_support::steps::{bits, counting_rows, outputs_of};

use crate::model::*;
use crate::{cuda, shim};

fn experts(batch: usize, slots: usize) -> RandomModel {
    model(batch, slots, |plan| {
        let tables = [WIDTH, 4].map(|width| weight(plan, Format::F32, 32, width));
        let [gates, ups] = [(); 2].map(|()| [(); 4].map(|()| weight(plan, Format::Q4_0, 8, WIDTH)));
        let [x, scores] = tables.map(|table| plan.embed(table));
        let routing = Routing {
            picks: 2,
            sharpness: 1.0,
            among_picks: true,
            scale: 1.0,
            scales: None,
        };
        let (routes, ups) = (plan.route(scores, routing), ups.to_vec());
        plan.experts(
            x,
            Some(routes),
            gates.to_vec(),
            Some((Activation::Silu, ups)),
        )
    })
}

/// The context is long enough for the number of attention's splits to decide where they fall.
#[test]
fn a_row_gets_the_same_bits_alone_and_in_any_step_of_up_to_sixteen() {
    const CONTEXT: u32 = 288;
    let Some(cuda) = cuda() else { return };
    let attending = |format| (layer(format, CacheFormat::Q16, 32, 400), 3);
    for (layer, ops) in [
        attending(Format::Q4_0),
        attending(Format::F16),
        (experts(32, 400), 0),
    ] {
        let mut backend = load(&layer, cuda);
        // Its first ops fill the cache.
        for rows in counting_rows(31, 0, 0..CONTEXT).chunks(32) {
            (0..ops).for_each(|op| backend.submit_op(Step::new(rows, &[]), op).unwrap());
        }
        let rows = counting_rows(31, 0, CONTEXT..CONTEXT + 16);
        let alone = rows.chunks(1).map(|row| outputs_of(&mut backend, row));
        let alone = bits(&alone.collect::<Vec<_>>().concat());
        for count in [2, 8, 9, 16] {
            let together = bits(&outputs_of(&mut backend, &rows[..count]));
            assert!(
                together == alone[..alone.len() / 16 * count],
                "{count} rows"
            );
        }
    }
}

/// An op that runs alone can't count on the one before it, so that is the other way to get there.
#[test]
fn attention_rounds_its_output_for_the_next_product_to_the_same_bits_in_one_launch_less() {
    let (Some(shim), Some(cuda)) = (shim(), cuda()) else {
        return;
    };
    // Heads of half a warp, of one and a quarter, and of no whole units.
    for (size, saved) in [(64, 1), (160, 1), (48, 0)] {
        let layer = model(20, 100, |plan| {
            let tables = [2 * size, size, size, WIDTH].map(|it| weight(plan, Format::F32, 32, it));
            let (rope, matrix) = (
                rope(plan, size),
                weight(plan, Format::Q4_1, WIDTH, 2 * size),
            );
            let [query, key, value, x] = tables.map(|table| plan.embed(table));
            let (shape, scoring) = (Cache::new(1, size), Scoring::causal(0.2));
            let mixed = plan.attention([query, key, value], None, rope, shape, scoring);
            plan.linear_add(mixed, matrix, x);
            x
        });
        let mut backend = load(&layer, &cuda.without_graphs());
        for positions in [0..20, 20..37, 37..40] {
            let rows = counting_rows(31, 0, positions);
            let (outputs, first) = (Vec::from_iter(0..rows.len() as u32), shim.tally().kernels);
            let (together, second) = (outputs_of(&mut backend, &rows), shim.tally().kernels);
            for op in 0..layer.plan.ops().count() {
                backend.submit_op(Step::new(&rows, &outputs), op).unwrap();
            }
            let apart = block_on(backend.read_buffer(layer.plan.output, rows.len())).unwrap();
            assert_eq!(bits(&together), bits(&apart), "heads of {size}");
            assert_eq!(shim.tally().kernels - second, second - first + saved);
        }
    }
}

/// A plan whose output is as wide as its vocabulary.
fn speaking() -> RandomModel {
    model(1, 100, |plan| {
        let table = weight(plan, Format::F32, 32, WIDTH);
        let head = weight(plan, Format::Q4_0, 32, WIDTH);
        let x = plan.embed(table);
        plan.linear(x, [head])[0]
    })
}

/// Starts a step from token 5, and then follows its guesses. Nothing is awaited.
fn run_ahead(chooser: &mut dyn Chooser, steps: u32) -> Vec<Pending<Vec<Shortlist>>> {
    let ask = Ask {
        count: 2,
        top_k: 0,
        coldness: 0.0,
        top_p: 1.0,
        min_p: 0.0,
        point: 0.0,
    };
    let step = |position| {
        let row = Row::new(5, position, 0);
        let ticket = match position {
            0 => chooser.start(Step::new(&[row], &[0])),
            _ => chooser.follow(row),
        };
        // Each step forbids another token, so its mask is on its way too.
        let (output, mask) = (0, Some(&[!(1 << (position % 32))][..]));
        (chooser.shortlists(ticket.unwrap(), &[Question { output, mask, ask }])).unwrap()
    };
    (0..steps).map(step).collect()
}

#[test]
fn steps_in_flight_wait_for_no_later_work_and_their_lists_keep_however_late_they_are_read() {
    let (Some(shim), Some(cuda)) = (shim(), cuda()) else {
        return;
    };
    let layer = speaking();
    let (mut backend, mut token) = (load(&layer, cuda), 5);
    let greedy = |position| {
        let logits = outputs_of(&mut backend, &[Row::new(token, position, 0)]);
        let allowed = (0..32).filter(|&id| id != position % 32);
        let best = allowed.max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize]));
        token = best.unwrap();
        token
    };
    let expected = Vec::from_iter((0..40).map(greedy));

    // So many copies go round the ring of pinned memory several times.
    let before = shim.tally();
    let lists = run_ahead(backend.chooser().unwrap(), 40);
    let after = shim.tally();
    assert_eq!(after.full_waits, before.full_waits);
    assert_eq!(after.allocations, before.allocations);
    assert_eq!(after.replays - before.replays, 40);
    assert_eq!(after.bytes_read - before.bytes_read, 40 * 176);
    drop(backend);
    let guesses = lists
        .into_iter()
        .rev()
        .map(|it| block_on(it).unwrap()[0].guess);
    assert!(guesses.eq(expected.into_iter().rev()));
}

#[test]
fn a_fault_in_a_step_that_ran_ahead_reaches_its_list() {
    let Some(cuda) = cuda() else { return };
    // Its weights were never written, which the shim takes for a fault.
    let mut backend = tokenrail_cuda::CudaBackend::new(cuda, speaking().plan).unwrap();
    for list in run_ahead(backend.chooser().unwrap(), 3) {
        let code = block_on(list).unwrap_err().code();
        assert_eq!(code, tokenrail_error::Code::DeviceLost);
    }
}
