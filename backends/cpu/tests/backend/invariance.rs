//! A row's result doesn't depend on how it was scheduled.

use fastrand::Rng;
use tokenrail_plan::{Backend, Step};
use tokenrail_quant::Format;
use tokenrail_test_support::plans::{builder, normed, weight};
use tokenrail_test_support::steps::bits;

use crate::model::{TOKENS, WIDTH, layer, load, random, rows, run};

/// Into a third span of the cache.
const LENGTH: u32 = 530;

#[test]
fn a_row_is_bit_identical_in_any_batch_on_any_threads_at_any_slot() {
    let model = random(layer(128, 1400));
    for kernels in tokenrail_cpu_kernels::available() {
        let mut alone = load(&model, kernels, 1);
        let one_by_one = (0..LENGTH).flat_map(|at| run(&mut alone, &rows(0, at..at + 1)));
        let expected: Vec<_> = one_by_one.collect();
        assert!(expected.iter().flatten().all(|x| x.is_finite()));

        // Threads, the most rows of a sequence in a step, and two sequences' first slots.
        let schedules = [
            (1, 64, [0, LENGTH]),
            (2, 2, [77, 863]),
            (3, 64, [870, 255]),
            (5, 9, [3, 768]),
        ];
        for (threads, most, first_slots) in schedules {
            let mut backend = load(&model, kernels, threads);
            let (mut rng, mut done) = (Rng::with_seed(5), [0; 2]);
            while done != [LENGTH; 2] {
                let mut batch = Vec::new();
                for (done, first_slot) in done.iter_mut().zip(first_slots) {
                    let end = LENGTH.min(*done + rng.u32(1..=most));
                    batch.extend(rows(first_slot, *done..end));
                    *done = end;
                }
                if rng.u8(..4) == 0 {
                    rng.shuffle(&mut batch);
                }
                for (row, actual) in batch.iter().zip(run(&mut backend, &batch)) {
                    let same = bits(&actual) == bits(&expected[row.position as usize]);
                    assert!(same, "{backend:?}, {row:?} in a batch of {}", batch.len());
                }
            }
        }
    }
}

#[test]
fn a_sparse_step_gives_the_wanted_values_and_skips_others() {
    for format in [Format::Q6_K, Format::Q8_0, Format::BF16] {
        let mut plan = builder(8, 8);
        let table = weight(&mut plan, format, TOKENS, WIDTH);
        let x = plan.embed(table);
        let selected = plan.select(x);
        let input = normed(&mut plan, selected, WIDTH);
        let [logits] = plan.linear(input, [table]);
        let model = random(plan.finish(logits).unwrap());
        let mut backend = load(&model, tokenrail_cpu_kernels::best(), 2);
        let (rows, outputs) = (&rows(0, 0..5), &[0, 1, 2, 3, 4]);
        let whole = run(&mut backend, rows);

        let only = |id: usize| {
            Some(vec![
                u32::from(id < 32) << (id % 32),
                u32::from(id >= 32) << (id % 32),
            ])
        };
        let wanted = &|| vec![only(3), None, only(52), only(17)];
        backend
            .submit(Step {
                wanted,
                ..Step::new(rows, outputs)
            })
            .unwrap();
        let values = pollster::block_on(backend.finish()).unwrap().to_vec();
        let sparse: Vec<&[f32]> = values.chunks(TOKENS).collect();
        for (row, id) in [(0, 3), (2, 52), (3, 17)] {
            assert_eq!(sparse[row][id], whole[row][id]);
            assert_eq!(sparse[row][40], 0.0);
        }
        assert_eq!([sparse[1], sparse[4]], [&whole[1], &whole[4]]);
        assert_eq!(run(&mut backend, rows), whole);
    }
}
