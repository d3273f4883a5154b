//! All that changes from step to step: one small buffer, which `common.wgsl` describes.

use std::num::NonZeroU64;

use tokenrail_error::Result;
use tokenrail_plan::{Plan, Rooms, Rope, RopeId, Scoring, Step};
use tokenrail_shaders::binding;

use crate::memory::{Allocator, Binding, Memory};
use crate::splits::{splits, tiled};

/// The coarsest alignment that a device may ask of a binding.
const ALIGNMENT: u64 = 256;
/// The body's `Batch` and the head's come first.
const RECORDS_OFFSET: u64 = 2 * ALIGNMENT;

/// Which of a plan's two lists an op is in.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Body,
    Head,
}

/// What decides a step's dispatches.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// Rows of the body and of the head, indexed by [`Stage`].
    pub(crate) rows: [u32; 2],
    /// Workgroups that share one row's attention, likewise.
    pub(crate) splits: [u32; 2],
    /// Whether each stage has rows that attend by themselves, and rows that do so in tiles.
    pub(crate) attending: [[bool; 2]; 2],
    /// The most slots that one row attends to.
    pub(crate) longest: u32,
    record_length: u32,
}

impl Extent {
    /// The start of the buffer, for dispatches that start at this row.
    pub(crate) fn batches(self, first_row: u32) -> Vec<u32> {
        let mut words = Vec::new();
        for (stage, first_record) in [0, self.rows[0]].into_iter().enumerate() {
            let (rows, splits) = (self.rows[stage], self.splits[stage]);
            words.extend([rows, splits, self.record_length, first_row, first_record]);
            words.resize(words.len().next_multiple_of(ALIGNMENT as usize / 4), 0);
        }
        words
    }
}

pub(crate) struct StepBuffer {
    buffer: Memory,
    /// In entries of four words.
    pub(crate) record_length: u32,
    /// No attention of the plan's sees more.
    widest: Scoring,
}

/// Where a rotation starts within a record. An entry holds two pairs' cosines and sines.
pub(crate) fn first_turn(plan: &Plan, rope: RopeId) -> u32 {
    let entries = |rope: &Rope| rope.frequencies.len().div_ceil(2) as u32;
    3 + plan.ropes[..rope.0].iter().map(entries).sum::<u32>()
}

impl StepBuffer {
    pub(crate) fn new(plan: &Plan, memory: &mut Allocator) -> Result<Self> {
        let record_length = first_turn(plan, RopeId(plan.ropes.len()));
        let records = (plan.limits.batch + plan.limits.outputs) as u64;
        let bytes = RECORDS_OFFSET + records * u64::from(record_length) * 16;
        Ok(Self {
            widest: plan.widest_scoring(),
            buffer: memory.buffer("a step", bytes)?,
            record_length,
        })
    }

    pub(crate) fn batch(&self, stage: Stage) -> Binding {
        Binding {
            offset: stage as u64 * ALIGNMENT,
            size: NonZeroU64::new(32),
            ..Binding::whole(binding::BATCH, self.buffer)
        }
    }

    pub(crate) fn records(&self) -> Binding {
        Binding {
            offset: RECORDS_OFFSET,
            ..Binding::whole(binding::RECORDS, self.buffer)
        }
    }

    /// The records again, for the kernel that writes a token into them.
    pub(crate) fn tokens(&self) -> Binding {
        Binding {
            number: binding::OUTPUT + 1,
            ..self.records()
        }
    }

    /// What the buffer holds at the start of a checked step.
    pub(crate) fn words(&self, plan: &Plan, rooms: &Rooms, step: Step<'_>) -> (Vec<u32>, Extent) {
        let rows = [step.rows.len() as u32, step.outputs.len() as u32];
        let seen = step
            .rows
            .iter()
            .map(|row| self.widest.seen(row).len() as u32);
        let longest = seen.max().unwrap_or(1);
        let outputs: Vec<_> = step.output_rows().collect();
        let tiled = [tiled(step.rows), tiled(&outputs)];

        let extent = Extent {
            rows,
            splits: rows.map(|rows| splits(rows, longest)),
            attending: (tiled.each_ref()).map(|rows| [false, true].map(|it| rows.contains(&it))),
            longest,
            record_length: self.record_length,
        };

        let mut words = extent.batches(0);
        let indices = (0..rows[0]).chain(step.outputs.iter().copied());
        for (index, is_tiled) in indices.zip(tiled.concat()) {
            let row = &step.rows[index as usize];
            let first_slot = row.first_slot as usize;
            let sequence = 2 * rooms.sequence_of(first_slot) as u32 + u32::from(is_tiled);
            words.extend([
                row.token,
                row.position,
                rooms.place(first_slot) as u32,
                index,
            ]);
            let end = self.widest.seen(row).end as u32;
            words.extend([end, row.before, row.after, sequence]);
            words.extend([row.adapter, 0, 0, 0]);
            for rope in &plan.ropes {
                words.extend(rope.turns(row).flatten().map(f32::to_bits));
                words.resize(words.len().next_multiple_of(4), 0);
            }
        }
        (words, extent)
    }
}
