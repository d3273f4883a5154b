//! What attention promises beyond the reference's results.

use tokenrail_conformance::{Scrutiny, Tracer};
use tokenrail_dispatch::{Program, Runner};
use tokenrail_error::Code;
use tokenrail_plan::{CacheFormat, CacheId, Keeper, Piece, Probe, Reach};
use tokenrail_test_support::steps::bits;

use super::*;
use crate::GpuExecutor;

const HEAD: usize = 16;

/// One attention of two heads to a cached head, for two sequences of `context` tokens.
fn model(reach: Reach, format: CacheFormat, context: usize) -> RandomModel {
    let mut plan = builder(128, 2 * context);
    plan.set_context(context);
    let inputs = [2 * HEAD, HEAD, HEAD].map(|width| {
        let table = weight(&mut plan, Format::F32, 100, width);
        plan.embed(table)
    });
    let rope = rope(&mut plan, HEAD);
    let cache = Cache {
        format,
        ..Cache::new(1, HEAD)
    };
    let scoring = Scoring {
        reach,
        ..Scoring::causal(4.0)
    };
    let result = plan.attention(inputs, None, rope, cache, scoring);
    RandomModel::new(ending_in(plan, result))
}

/// Rows of the sequence that starts at a slot. Their tokens differ from the other sequence's.
fn sequence(first_slot: u32, positions: Range<u32>) -> Vec<Row> {
    let row = |position| Row::new((position * 7 + first_slot / 3) % 97, position, first_slot);
    positions.map(row).collect()
}

#[test]
fn a_row_gets_the_same_bits_in_any_step_of_up_to_16_rows() {
    let Some(gpu) = shared() else { return };
    for reach in [Reach::Causal, Reach::Window(150)] {
        let mut backend = load(&model(reach, CacheFormat::Q16, 2200), &gpu, gpu.tuning());
        for rows in sequence(0, 0..2200).chunks(128) {
            outputs_of(&mut backend, rows);
        }
        // They pass the first split, the end of a page, and the most splits.
        for start in [20, 120, 250, 2040] {
            let rows = sequence(0, start..start + 16);
            let alone = rows.chunks(1).flat_map(|row| outputs_of(&mut backend, row));
            let alone = bits(&alone.collect::<Vec<_>>());
            for count in [2, 5, 16] {
                let steps = rows.chunks(count);
                let together: Vec<_> = steps
                    .flat_map(|rows| outputs_of(&mut backend, rows))
                    .collect();
                assert_eq!(bits(&together), alone, "{reach:?}: {count} from {start}");
            }
            let beside_a_longer = [rows[0], sequence(0, 2199..2200)[0]];
            let output = outputs_of(&mut backend, &beside_a_longer);
            assert_eq!(bits(&output[..2 * HEAD]), alone[..2 * HEAD], "{reach:?}");
        }
    }
}

#[test]
fn rings_give_what_whole_caches_do_long_after_they_wrap() {
    let Some(gpu) = shared() else { return };
    const CONTEXT: u32 = 2001;
    let short = Tuning {
        memory_is_short: true,
        ..gpu.tuning()
    };
    for format in [CacheFormat::Q16, CacheFormat::Q8] {
        let model = model(Reach::Window(140), format, CONTEXT as usize);
        let program = Program::new(Arc::clone(&model.plan), short).unwrap();
        let rewind = program.rewind().unwrap() as u32;
        assert!((128..CONTEXT / 2).contains(&rewind));

        let mut steps = Vec::new();
        for start in (0..1900).step_by(100) {
            steps.push(sequence(CONTEXT, start..start + 100));
            steps.push(sequence(0, start..start + 97));
            let last = [
                sequence(0, start + 97..start + 100),
                sequence(CONTEXT, start + 99..start + 100),
            ];
            steps.push(last.concat());
        }
        // As far back as is promised, alone and in tiles.
        steps.push(sequence(0, 1900 - rewind..1901 - rewind));
        steps.push(sequence(CONTEXT, 1900 - rewind..2028 - rewind));

        let (mut rings, mut whole) = (load(&model, &gpu, short), load(&model, &gpu, gpu.tuning()));
        let mut reference = (format == CacheFormat::Q16).then(|| model.reference());
        for rows in steps {
            let (actual, about) = (outputs_of(&mut rings, &rows), format!("{:?}", rows[0]));
            assert_eq!(
                bits(&actual),
                bits(&outputs_of(&mut whole, &rows)),
                "{about}"
            );
            if let Some(reference) = &mut reference {
                assert_close(&actual, &outputs_of(reference, &rows), &about);
            }
        }
        let [kept, all] = [&mut rings, &mut whole].map(|backend| {
            let slots = CONTEXT as usize + 1200..CONTEXT as usize + 1900;
            let slots = block_on(backend.read_cache(CacheId(0), slots)).unwrap();
            Vec::from_iter(slots.into_iter().map(|slot| (slot.key, slot.value)))
        });
        assert_eq!(kept, all);
    }
}

#[test]
fn a_window_is_carried_from_one_ring_to_another_across_its_wrap() {
    let Some(gpu) = shared() else { return };
    let short = Tuning {
        memory_is_short: true,
        ..gpu.tuning()
    };
    let mut model = model(Reach::Window(140), CacheFormat::Q16, 2048);
    // So that the second ring is made later.
    Arc::make_mut(&mut model.plan).first_room = Some(1024);
    let mut backend = load(&model, &gpu, short);
    // A ring has 896 slots.
    assert_eq!(backend.program().rewind(), Some(896 - 140));
    for rows in sequence(0, 0..930).chunks(128) {
        outputs_of(&mut backend, rows);
    }
    let window = |first: usize| [Piece::Slots(CacheId(0), first + 790..first + 930)];
    let bytes = block_on(backend.read(&window(0))).unwrap();
    block_on(backend.resize(&[1024, 1024])).unwrap();
    backend.write(&window(2048), &bytes).unwrap();
    let rows = sequence(0, 930..950);
    let moved = rows.iter().map(|&row| Row {
        first_slot: 2048,
        ..row
    });
    let carried = outputs_of(&mut backend, &Vec::from_iter(moved));
    assert_eq!(bits(&carried), bits(&outputs_of(&mut backend, &rows)));
}

#[test]
fn caches_grow_as_far_as_is_promised_and_work_again_after_a_refusal() {
    let Some(gpu) = shared() else { return };
    let narrow = Tuning {
        max_binding: 4 << 20,
        ..gpu.tuning()
    };
    let mut model = model(Reach::Causal, CacheFormat::Q16, 1 << 17);
    Arc::make_mut(&mut model.plan).first_room = Some(256);
    let mut backend = load(&model, &gpu, narrow);
    let expected = outputs_of(&mut backend, &sequence(0, 0..9));
    let most = backend.most_slots(u64::MAX, 2) / 256 * 256;
    assert!(backend.most_slots(1 << 20, 2) < most);
    block_on(backend.resize(&[most, 0])).unwrap();
    let error = block_on(backend.resize(&[most + 256, 0])).unwrap_err();
    assert_eq!(error.code(), Code::OutOfMemory);
    assert!(backend.submit(Step::new(&sequence(0, 0..9), &[])).is_err());
    block_on(backend.resize(&[256, 256])).unwrap();
    assert_eq!(
        bits(&outputs_of(&mut backend, &sequence(0, 0..9))),
        bits(&expected)
    );
}

#[test]
fn rings_are_taken_only_for_windows_and_only_when_they_are_needed() {
    let Some(gpu) = shared() else { return };
    let rewind = |reach, context, max_binding| {
        let tuning = Tuning {
            max_binding,
            ..gpu.tuning()
        };
        let program = Program::new(model(reach, CacheFormat::Q16, context).plan, tuning);
        program.map(|program| program.rewind().is_some()).ok()
    };
    let window = Reach::Window(140);
    assert_eq!(rewind(window, 100_000, 1 << 30), Some(false));
    assert_eq!(rewind(window, 100_000, 1 << 20), Some(true));
    assert_eq!(rewind(window, 10_000_000, 1 << 30), Some(true));
    assert_eq!(rewind(Reach::Causal, 10_000_000, 1 << 30), Some(false));
    assert_eq!(rewind(Reach::Causal, 100_000, 1 << 20), None);
}

#[test]
fn the_self_check_reaches_each_kernel() {
    let Some(gpu) = shared() else { return };
    let edits = [
        ("total += weights;", "total += 2.0 * weights;"),
        (
            "total * fade + (weights_0",
            "total * fade + 2.0 * (weights_0",
        ),
        ("summary.x, summary.y", "summary.x, 2.0 * summary.y"),
    ];
    for edit in edits {
        let gpu = gpu.editing(&[edit]);
        for reach in [Reach::Causal, Reach::Window(512), Reach::Whole] {
            let plan = model(reach, CacheFormat::Q16, 600).plan;
            let refusal = block_on(gpu.checked(plan)).err();
            let refusal = refusal.map(|error| error.to_string()).unwrap_or_default();
            assert!(refusal.contains("self-check"), "{edit:?}, {reach:?}");
        }
    }
}

#[test]
fn a_device_without_memory_for_whole_caches_gets_rings() {
    let Some(gpu) = shared() else { return };
    let rewind = |reach, free: u64| {
        let allocate = async |program: &Program| match program
            .allocations
            .iter()
            .map(|a| a.bytes)
            .sum::<u64>()
            <= free
        {
            true => GpuExecutor::new(&gpu, program).await,
            false => Err(Code::OutOfMemory.error("it is full")),
        };
        let plan = model(reach, CacheFormat::Q16, 100_000).plan;
        let backend = block_on(Runner::fitting(plan, gpu.tuning(), allocate));
        let rewind = backend.map(|backend| backend.traits().rewind.is_some());
        rewind.map_err(|error| error.code())
    };
    assert_eq!(rewind(Reach::Window(140), 100 << 20), Ok(false));
    assert_eq!(rewind(Reach::Window(140), 5 << 20), Ok(true));
    assert_eq!(rewind(Reach::Causal, 5 << 20), Err(Code::OutOfMemory));
}

#[test]
fn a_trace_checks_only_the_rows_whose_windows_a_ring_still_holds() {
    let Some(gpu) = shared() else { return };
    let mut model = model(Reach::Window(140), CacheFormat::Q16, 1200);
    let tuning = Tuning {
        memory_is_short: true,
        ..gpu.tuning()
    };
    let mut backend = load(&model, &gpu, tuning);
    let mut tracer = Tracer::new(Arc::clone(&model.plan), backend.traits());
    // A trace keeps the last row that ran alone, and this one's slot is written over.
    let rows = sequence(0, 0..1100);
    for rows in rows[..1].chunks(1).chain(rows[1..].chunks(128)) {
        assert!(block_on(tracer.run(&mut backend, Step::new(rows, &[0]))).unwrap());
    }
    let trace = block_on(tracer.finish(&mut backend, &mut model, Scrutiny::Every)).unwrap();
    assert!(
        trace.ops.iter().all(|op| op.agrees == Some(true)),
        "{:?}",
        trace.fault
    );
}
