//! What a step asks of the device. A software adapter's timings mean nothing, so these are counts.

use super::*;
use crate::program::Tally;

#[test]
fn a_decode_step_is_one_submission_of_at_most_seven_dispatches_a_layer() {
    let Some(gpu) = open() else { return };
    let model = Model::llama(3, 300);
    let tuning = Tuning {
        budget: 1,
        ..Tuning::of(&gpu)
    };
    let mut backend = model.on(&gpu, tuning);
    let made = backend.resources.made();
    // Beside the layers there are the embedding, the selection and the output head.
    let decode = |per_layer: usize| Tally {
        submissions: 1,
        dispatches: 3 + 3 * per_layer,
    };
    run(&mut backend, 0..1);
    assert_eq!(backend.tally, decode(6));

    // Past one tile of slots, attention is split and then merged.
    let steps = [0..128, 128..256, 256..261, 261..281, 281..282];
    compare(&mut backend, &model, &steps, "a long context");
    assert_eq!(backend.tally, decode(7));
    assert_eq!(backend.resources.made(), made);
}

#[test]
fn layers_and_back_ends_share_pipelines() {
    let Some(gpu) = open() else { return };
    let [one, four] = [1, 4].map(|layers| {
        let backend = Model::llama(layers, 8).on(&gpu, Tuning::of(&gpu));
        backend.resources.made()[1]
    });
    assert_eq!(one, four);
}

#[test]
fn a_large_prefill_is_cut_into_submissions_with_the_same_result() {
    let Some(gpu) = open() else { return };
    let model = Model::llama(2, 128);
    // A layer's 24,576 weights and its attention take 4.2 million multiplications for 128 rows.
    let [(whole, one), (cut, several)] = [u64::MAX, 4_300_000].map(|budget| {
        let tuning = Tuning {
            budget,
            ..Tuning::of(&gpu)
        };
        let mut backend = model.on(&gpu, tuning);
        (run(&mut backend, 0..128), backend.tally.submissions)
    });
    assert_eq!((one, several), (1, 3));
    assert_eq!(whole, cut);
}
