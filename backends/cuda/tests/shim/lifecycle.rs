//! Graphs, memory, the cache's slots and the kernels on disk.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};
use std::path::Path;

use pollster::block_on;
use tokenrail_cuda::{Cuda, CudaBackend, Options};
use tokenrail_error::Code;
use tokenrail_plan::{Backend, CacheFormat, CacheId, Keeper, Probe, Row, StateId, Step, TAPS};
use tokenrail_quant::Format;
use tokenrail_test_support::plans::weight;

use crate::model::*;
use crate::{cuda, shim};

#[test]
fn decoding_is_one_capture_and_then_only_replays_unless_graphs_are_off() {
    let (Some(shim), Some(cuda)) = (shim(), cuda()) else {
        return;
    };
    let layer = small_layer(Format::Q4_0);
    let [(graphed, with), (plain, without)] = [cuda, &cuda.without_graphs()].map(|cuda| {
        let (mut backend, before) = (load(&layer, cuda), shim.tally());
        let outputs = Vec::from_iter((0..70).map(|at| run(&mut backend, 0, at..at + 1)));
        let after = shim.tally();
        assert_eq!(after.allocations, before.allocations);
        let graphs = [
            after.captures - before.captures,
            after.replays - before.replays,
        ];
        (outputs, (graphs, after.kernels - before.kernels))
    });
    assert_eq!(graphed, plain);
    assert_eq!([with, without], [([1, 70], 0), ([0, 0], 70 * 9)]);
}

#[test]
fn a_back_end_dropped_in_mid_step_frees_its_memory_and_harms_no_other() {
    let (Some(shim), Some(cuda)) = (shim(), cuda()) else {
        return;
    };
    let layer = small_layer(Format::Q4_0);
    let mut kept = load(&layer, cuda);
    let (expected, before) = (run(&mut kept, 0, 0..1), shim.tally().allocations);
    let mut dropped = load(&layer, cuda);
    submit(&mut dropped, 0, 0..1);
    assert!(shim.tally().allocations > before);
    drop(dropped);
    assert_eq!(shim.tally().allocations, before);
    // Nobody waits for the first of these.
    submit(&mut kept, 0, 0..20);
    assert_eq!(run(&mut kept, 0, 0..1), expected);
    assert_eq!(block_on(kept.finish()).unwrap(), expected);
}

#[test]
fn a_plan_past_the_devices_memory_or_grids_is_refused_at_load_and_leaves_nothing() {
    let (Some(shim), Some(cuda)) = (shim(), cuda()) else {
        return;
    };
    let too_many = cuda.free_memory().unwrap() as usize / 200;
    for (batch, slots, code, cause) in [
        (1, too_many, Code::OutOfMemory, "MiB for a cache"),
        (65_536, 1, Code::BackendUnavailable, "past CUDA's limits"),
    ] {
        let plan = layer(Format::F16, CacheFormat::Q16, batch, slots).plan;
        let before = shim.tally().allocations;
        let error = CudaBackend::new(cuda, plan).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!((error.code(), shim.tally().allocations), (code, before));
    }
}

#[test]
fn a_kernels_fault_loses_the_device() {
    let Some(cuda) = cuda() else { return };
    // Its weights were never written, which the shim takes for a fault.
    let mut backend = CudaBackend::new(cuda, small_layer(Format::F16).plan).unwrap();
    submit(&mut backend, 0, 0..1);
    for _ in 0..2 {
        assert_eq!(
            block_on(backend.finish()).unwrap_err().code(),
            Code::DeviceLost
        );
    }
}

#[test]
fn slots_read_back_as_the_references_and_serve_another_sequence_once_copied() {
    let Some(cuda) = cuda() else { return };
    for (format, share) in [(CacheFormat::Q16, 1e-4), (CacheFormat::Q8, 1e-2)] {
        let layer = layer(Format::F16, format, 32, 100);
        let (mut backend, mut reference) = (load(&layer, cuda), layer.reference());
        run(&mut backend, 0, 0..20);
        run(&mut reference, 0, 0..20);
        let actual = block_on(backend.read_cache(CacheId(0), 3..20)).unwrap();
        let expected = block_on(reference.read_cache(CacheId(0), 3..20)).unwrap();
        assert_eq!(actual.len(), 17);
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_close(&actual.key, &expected.key, share, "keys");
            assert_close(&actual.value, &expected.value, share, "values");
        }
        assert!(backend.copy_slots(0, 20, 50..100));
        assert_eq!(run(&mut backend, 50, 20..21), run(&mut backend, 0, 20..21));
        assert!(!backend.copy_slots(0, 20, 10..60) && !backend.copy_slots(0, 20, 90..110));
    }
}

#[test]
fn each_cell_of_a_state_reads_back_as_the_references() {
    let Some(cuda) = cuda() else { return };
    let layer = model(6, 6, |plan| {
        plan.set_cells(3);
        let table = weight(plan, Format::F32, 32, WIDTH);
        let taps = weight(plan, Format::F32, 1, TAPS * WIDTH);
        let x = plan.embed(table);
        plan.convolve(x, taps);
        x
    });
    let row = |at: u32| Row {
        before: at.saturating_sub(1) / 2,
        after: at / 2,
        ..Row::new(at, at, 0)
    };
    let (rows, outputs) = (&Vec::from_iter((0..6).map(row)), &[]);
    let cells = |backend: &mut dyn Backend| {
        backend.submit(Step::new(rows, outputs)).unwrap();
        let probe = backend.probe().unwrap();
        [0, 1, 2].map(|cell| block_on(probe.read_state(StateId(0), cell)).unwrap())
    };
    assert_eq!(
        cells(&mut load(&layer, cuda)),
        cells(&mut layer.reference())
    );
}

#[test]
fn kernels_on_disk_are_used_again_unless_damaged_and_a_bad_folder_only_costs_time() {
    let Some(_) = shim() else { return };
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let layer = small_layer(Format::F32);
    let run_from = |cache: &Path| {
        let (graphs, cache) = (true, Some(cache.to_owned()));
        let cuda = Cuda::open(&Options { graphs, cache }).unwrap();
        run(&mut load(&layer, &cuda), 0, 0..1)
    };
    let files = || {
        let entries = fs::read_dir(folder.path().join("cuda-v1")).unwrap();
        let dated = |file: DirEntry| (file.path(), file.metadata().unwrap().modified().unwrap());
        BTreeMap::from_iter(entries.flatten().map(dated))
    };
    let (expected, before) = (run_from(folder.path()), files());
    assert_eq!(before.len(), 3);

    let damaged = before.keys().next().unwrap();
    let whole = fs::read(damaged).unwrap();
    fs::write(damaged, &whole[..whole.len() / 2]).unwrap();
    assert_eq!(run_from(folder.path()), expected);
    assert_eq!(fs::read(damaged).unwrap().len(), whole.len());
    assert!(files().iter().skip(1).eq(before.iter().skip(1)));

    // A file stands where the folder should be.
    assert_eq!(run_from(damaged), expected);
}
