//! Abandoned steps, limits, faults and memory.

use tokenrail_error::{Code, Error};
use tokenrail_plan::WeightId;

use super::*;

fn refusal(gpu: &Gpu, plan: &Arc<Plan>, tuning: Tuning) -> Error {
    let made = block_on(gpu.tuned(Arc::clone(plan), tuning));
    made.err().expect("the plan was accepted")
}

/// A buffer with no usage is invalid.
fn misuse(gpu: &Gpu) {
    _ = gpu.device.raw.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4,
        usage: wgpu::BufferUsages::empty(),
        mapped_at_creation: false,
    });
}

#[test]
fn steps_that_nobody_waits_for_still_count() {
    let Some(gpu) = shared() else { return };
    let model = llama(1, 16);
    let mut backend = load(&model, &gpu, gpu.tuning());
    submit(&mut backend, 0..5).unwrap();
    submit(&mut backend, 5..8).unwrap();
    drop(backend.finish());
    assert!(submit(&mut backend, 16..17).is_err());
    let last = run(&mut backend, 8..9);
    assert_close(&last, &run(&mut model.reference(), 0..9)[800..], "row 8");
    assert_eq!(block_on(backend.finish()).unwrap(), last);
}

#[test]
fn what_cannot_fit_is_named_at_load() {
    let Some(gpu) = shared() else { return };
    let error = refusal(&gpu, &llama(1, 1 << 30).plan, gpu.tuning());
    assert_eq!(error.code(), Code::BackendUnavailable);
    assert!(error.to_string().contains("cache of 1073741824 tokens"));

    let tuning = Tuning {
        max_shard: 16 * 68 - 1,
        ..gpu.tuning()
    };
    let error = refusal(&gpu, &llama(1, 8).plan, tuning);
    assert_eq!(error.code(), Code::BackendUnavailable);
    assert_eq!(error.place(), Some("tensor `100x64`"));
}

#[test]
fn rows_out_of_order_are_refused() {
    let Some(gpu) = shared() else { return };
    let mut backend = block_on(gpu.backend(llama(1, 8).plan)).unwrap();
    let error = backend.write_weight(WeightId(0), 1, &[0; 68]).unwrap_err();
    assert_eq!(error.code(), Code::Internal);
}

#[test]
fn a_fault_in_a_scope_is_kept_there() {
    let Some(gpu) = open() else { return };
    let ((), answer) = gpu.device.guard(|| misuse(&gpu));
    let error = block_on(answer.get()).unwrap_err();
    assert_eq!(error.code(), Code::BackendFailed);
    assert_eq!(gpu.device.check(), Ok(()));
}

#[test]
fn an_uncaptured_fault_fails_one_step_and_not_the_next() {
    let Some(gpu) = open() else { return };
    let model = llama(1, 8);
    let mut backend = load(&model, &gpu, gpu.tuning());
    submit(&mut backend, 0..3).unwrap();
    misuse(&gpu);
    let error = block_on(backend.finish()).unwrap_err();
    assert_eq!(error.code(), Code::BackendFailed);
    compare(&mut backend, &model, &[0..2, 2..3], "after a fault");
}

#[test]
fn a_lost_device_is_an_error_and_another_can_be_opened() {
    let Some(gpu) = open() else { return };
    let model = llama(1, 8);
    let mut backend = load(&model, &gpu, gpu.tuning());
    submit(&mut backend, 0..3).unwrap();
    gpu.lose();
    let errors = [
        block_on(backend.finish()).unwrap_err(),
        submit(&mut backend, 3..4).unwrap_err(),
        block_on(backend.finish()).unwrap_err(),
        refusal(&gpu, &model.plan, gpu.tuning()),
    ];
    for error in errors {
        assert_eq!(error.code(), Code::DeviceLost);
        assert!(error.to_string().starts_with("the GPU was lost"), "{error}");
    }
    let gpu = open().unwrap();
    let mut backend = load(&model, &gpu, gpu.tuning());
    compare(&mut backend, &model, &[0..3, 3..4], "on a new device");
}

#[test]
fn memory_is_as_planned_stays_flat_and_is_freed_on_drop() {
    let Some(gpu) = open() else { return };
    // Opening a device leaves an upload waiting.
    gpu.device.flush();
    gpu.device.settle();
    let allocated = || {
        Some(
            gpu.device
                .raw
                .generate_allocator_report()?
                .total_allocated_bytes,
        )
    };
    let Some(idle) = allocated() else {
        return skip("the driver's allocator can't be inspected");
    };
    let mut plan = builder(1, 100);
    let table = weight(&mut plan, Format::Q4_0, 4096, 4096);
    let x = plan.embed(table);
    let x = plan.select(x);
    let [logits] = plan.linear(x, [table]);
    let plan = Arc::new(plan.finish(logits).unwrap());

    let mut backend = block_on(gpu.backend(Arc::clone(&plan))).unwrap();
    let piece = vec![0; 1024 * plan[table].row_bytes()];
    for first_row in (0..4096).step_by(1024) {
        backend.write_weight(table, first_row, &piece).unwrap();
    }
    run(&mut backend, 0..1);
    let loaded = allocated().unwrap();
    // The table is stored once and stays quantised, and its staging memory has gone.
    let planned = plan.weight_bytes()..plan.weight_bytes() * 5 / 4;
    assert!(planned.contains(&(loaded - idle)), "{loaded} - {idle}");
    for position in 1..4 {
        run(&mut backend, position..position + 1);
    }
    assert_eq!(allocated(), Some(loaded));
    submit(&mut backend, 4..5).unwrap();
    drop(backend);
    assert_eq!(allocated(), Some(idle));
}
