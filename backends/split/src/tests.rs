//! The choice of a cut. The binary's tests run real models through one.

use std::cell::RefCell;

use pollster::block_on;
use tokenrail_plan::{
    Cache, Embed, Limits, Op, Pairing, PlanBuilder, Reference, Rope, Scoring, Weight, WeightId,
};
use tokenrail_quant::Format;

use super::*;

const WIDTH: usize = 16;
const MATRIX_BYTES: u64 = 4 * (WIDTH * WIDTH) as u64;

/// Eight layers of four matrices. Weight 0 is tied, and weight 1 is a table that each layer reads a
/// row of.
fn plan() -> Plan {
    let mut plan = PlanBuilder::new(Limits {
        batch: 4,
        outputs: 1,
        slots: 8,
    });
    let matrix = |plan: &mut PlanBuilder| {
        plan.weight(Weight {
            name: String::new(),
            format: Format::F32,
            rows: WIDTH,
            columns: WIDTH,
        })
    };
    let [tied, lone] = [(); 2].map(|()| matrix(&mut plan));
    let [x, extra] = [tied, lone].map(|table| plan.embed(table));
    let rope = plan.rope(Rope::new(Pairing::Halves, vec![1.0]));
    for _ in 0..8 {
        plan.start_layer();
        let [query, key, value, output] = [(); 4].map(|()| matrix(&mut plan));
        let heads = plan.linear(x, [query, key, value]);
        let mixed = plan.attention(
            heads,
            None,
            rope,
            Cache::new(1, WIDTH),
            Scoring::causal(1.0),
        );
        plan.linear_add(mixed, output, x);
        plan.linear_add(extra, output, x);
    }
    let last = plan.select(x);
    let [logits] = plan.linear(last, [tied]);
    plan.finish(logits).unwrap()
}

/// What is placed, and the plans of the CPU and of the GPU, which has room for so many matrices.
fn placed(plan: Plan, asked: Option<usize>, room: u64) -> Result<(Placed, [Option<Arc<Plan>>; 2])> {
    let sides = RefCell::new([None, None]);
    let make = |side: usize, plan: Arc<Plan>| {
        sides.borrow_mut()[side] = Some(Arc::clone(&plan));
        Ok(Box::new(Reference::new(plan)) as Box<dyn Backend>)
    };
    let gpu = async |plan: Arc<Plan>| match plan.weight_bytes() / MATRIX_BYTES <= room {
        true => make(1, plan),
        false => Err(Code::OutOfMemory.error("it is full")),
    };
    let placed = block_on(place(Arc::new(plan), asked, |plan| make(0, plan), gpu))?;
    Ok((placed, sides.into_inner()))
}

#[test]
fn each_side_gets_only_its_own_weights_and_caches() {
    let holds = |asked| {
        let (placed, sides) = placed(plan(), asked, u64::MAX).unwrap();
        assert_eq!(placed.note, None);
        let count = |plan: Arc<Plan>| (plan.weight_bytes() / MATRIX_BYTES, plan.caches.len());
        sides.map(|side| side.map(count))
    };
    assert_eq!(holds(Some(0)), [Some((34, 8)), None]);
    assert_eq!(holds(Some(3)), [Some((2 + 20, 5)), Some((1 + 12, 3))]);
    for all in [None, Some(8), Some(99)] {
        assert_eq!(holds(all), [Some((1, 0)), Some((1 + 32, 8))]);
    }
}

#[test]
fn all_that_is_live_is_carried_and_nothing_else() {
    let plan = Arc::new(plan());
    let embedded: Vec<_> = plan.body[..2].iter().flat_map(Op::writes).collect();
    assert_eq!(Cut::new(&plan, 3).carried, embedded);
    assert_eq!(Cut::new(&plan, 8).carried, embedded[1..]);
}

#[test]
fn a_table_stays_on_the_gpu_if_its_buffer_is_busy_until_its_turn() {
    let mut plan = plan();
    let (table, scale) = (WeightId(1), 1.0);
    let output = plan.body[2].writes().next().unwrap();
    plan.body.remove(1);
    plan.body.push(Op::Embed(Embed {
        table,
        scale,
        output,
    }));
    let (_, [cpu, _]) = placed(plan, None, u64::MAX).unwrap();
    assert!(cpu.is_none());
}

#[test]
fn layers_that_share_a_cache_stay_together_and_the_note_says_so() {
    let mut plan = plan();
    // Layer 6 reads the cache of layer 3.
    let Op::Attention(attention) = &mut plan.body[plan.layer_starts[6] + 2] else {
        panic!("the op is not an attention");
    };
    attention.cache.0 = 3;
    assert_eq!(cut::choices(&plan), [1, 5, 6, 7, 8]);
    let (placed, _) = placed(plan, Some(4), u64::MAX).unwrap();
    let note = placed.note.unwrap();
    assert_eq!(placed.gpu_layers, 1);
    assert!(
        note.contains("1 of 8 layers and not 4") && note.ends_with("is 5"),
        "{note}"
    );
}

#[test]
fn by_default_the_gpu_gets_what_fits_but_for_a_spare_layer() {
    for (room_for, expected) in [(8, 8), (7, 6), (6, 5), (5, 4), (3, 2), (2, 1), (1, 1)] {
        let (placed, [_, gpu]) = placed(plan(), None, 1 + 4 * room_for).unwrap();
        assert_eq!(
            (placed.gpu_layers, gpu.unwrap().caches.len()),
            (expected, expected)
        );
        assert_eq!(placed.note.is_some(), expected < 8);
    }
    for (asked, room) in [(None, 4), (Some(3), 12)] {
        let error = placed(plan(), asked, room).err().unwrap();
        assert_eq!(error.code(), Code::OutOfMemory);
    }
}
