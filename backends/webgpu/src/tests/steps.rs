//! What a step asks of the device. A software adapter's timings mean nothing, so these are counts.

use super::*;

#[test]
fn a_decode_step_is_one_submission_of_at_most_seven_dispatches_a_layer() {
    let Some(gpu) = open() else { return };
    let model = llama(3, 300);
    let tuning = Tuning {
        budget: 1,
        ..gpu.tuning()
    };
    let mut backend = load(&model, &gpu, tuning);
    let made = backend.executor().resources.made();
    // Beside the layers there are the embedding, the selection, the output head and the stamp.
    let decode = |per_layer: usize| vec![4 + 3 * per_layer];
    let counts = |backend: &mut GpuBackend| std::mem::take(&mut backend.executor().submitted);
    counts(&mut backend);
    run(&mut backend, 0..1);
    assert_eq!(counts(&mut backend), decode(6));

    // Past one tile of slots, attention is split and then merged.
    let steps = [0..128, 128..256, 256..261, 261..281];
    compare(&mut backend, &model, &steps, "a long context");
    counts(&mut backend);
    run(&mut backend, 281..282);
    assert_eq!(counts(&mut backend), decode(7));
    assert_eq!(backend.executor().resources.made(), made);
}

#[test]
fn layers_and_back_ends_share_pipelines() {
    let Some(gpu) = open() else { return };
    let [one, four] = [1, 4].map(|layers| {
        let mut backend = load(&llama(layers, 8), &gpu, gpu.tuning());
        backend.executor().resources.made()[1]
    });
    assert_eq!(one, four);
}

#[test]
fn a_large_prefill_is_cut_into_submissions_with_the_same_result() {
    let Some(gpu) = shared() else { return };
    let model = llama(2, 128);
    // A layer's 24,576 weights and its attention take 5.2 million multiplications for 128 rows.
    let [(whole, one), (cut, several)] = [u64::MAX, 5_300_000].map(|budget| {
        let tuning = Tuning {
            budget,
            ..gpu.tuning()
        };
        let mut backend = load(&model, &gpu, tuning);
        backend.executor().submitted.clear();
        (
            run(&mut backend, 0..128),
            backend.executor().submitted.len(),
        )
    });
    assert_eq!((one, several), (1, 3));
    assert_eq!(whole, cut);
}

#[test]
fn no_submission_passes_the_budget_even_where_one_dispatch_would() {
    let Some(gpu) = shared() else { return };
    let model = llama(5, 512);
    // For 128 rows a product takes up to a million multiplications. Attention takes two in the first
    // step and eight in the last, and one tile of it a quarter of that.
    let long = [0..128, 128..256, 256..371, 371..384, 384..512];
    for (budget, steps) in [(600_000, &long[..1]), (2_100_000, &long)] {
        let [mut whole, mut cut] = [u64::MAX, budget].map(|budget| {
            let tuning = Tuning {
                budget,
                ..gpu.tuning()
            };
            load(&model, &gpu, tuning)
        });
        for positions in steps {
            let expected = run(&mut whole, positions.clone());
            assert_eq!(run(&mut cut, positions.clone()), expected);
            let (rows, outputs) = (rows(positions.clone()), [0]);
            let [whole, cut] = [&whole, &cut].map(|backend| {
                let submissions = (backend.program()).schedule(Step::new(&rows, &outputs), 0..99);
                submissions.iter().map(|s| s.cost).max().unwrap()
            });
            assert!(whole > 2 * budget && cut <= budget, "{whole}, {cut}");
        }
    }
}
