//! All that changes from step to step: one small buffer, which `common.wgsl` describes.

use std::num::NonZeroU64;

use tokenrail_error::Result;
use tokenrail_plan::{Plan, Rope, RopeId, Step};
use tokenrail_shaders::{TILE_SLOTS, binding};
use wgpu::BufferUsages;

use crate::resources::{Binding, Resources};

/// A step of few rows splits its attention, until rows × splits comes to this. That keeps a GPU busy
/// when one token attends to a long context.
pub(crate) const MAX_SPLITS: u32 = 64;

/// The coarsest alignment that a device may ask of a binding.
const ALIGNMENT: u64 = 256;
/// The body's `Batch` and the head's come first.
const RECORDS_OFFSET: u64 = 2 * ALIGNMENT;
/// Within a `Batch`.
const FIRST_ROW_OFFSET: u64 = 12;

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
    /// Workgroups that share one row's attention.
    pub(crate) splits: u32,
    /// The most slots that one row attends to.
    pub(crate) longest: u32,
}

pub(crate) struct StepBuffer {
    buffer: wgpu::Buffer,
    /// In entries of four words.
    record_length: u32,
}

/// Where a rotation starts within a record. An entry holds two pairs' cosines and sines.
pub(crate) fn first_turn(plan: &Plan, rope: RopeId) -> u32 {
    let entries = |rope: &Rope| rope.frequencies.len().div_ceil(2) as u32;
    1 + plan.ropes[..rope.0].iter().map(entries).sum::<u32>()
}

impl StepBuffer {
    pub(crate) fn new(plan: &Plan, gpu: &mut Resources) -> Result<Self> {
        let record_length = first_turn(plan, RopeId(plan.ropes.len()));
        let records = plan.limits.batch.max(plan.limits.outputs) as u64;
        let bytes = RECORDS_OFFSET + records * u64::from(record_length) * 16;
        let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
        Ok(Self {
            buffer: gpu.buffer("a step", bytes, usage)?,
            record_length,
        })
    }

    pub(crate) fn batch(&self, stage: Stage) -> Binding<'_> {
        Binding {
            offset: stage as u64 * ALIGNMENT,
            size: NonZeroU64::new(16),
            ..Binding::whole(binding::BATCH, &self.buffer)
        }
    }

    pub(crate) fn records(&self) -> Binding<'_> {
        Binding {
            offset: RECORDS_OFFSET,
            ..Binding::whole(binding::RECORDS, &self.buffer)
        }
    }

    /// Queues the row at which the next submission's dispatches start. A step starts at 0.
    pub(crate) fn write_first_row(&self, queue: &wgpu::Queue, row: u32) {
        for stage in [Stage::Body, Stage::Head] {
            let offset = stage as u64 * ALIGNMENT + FIRST_ROW_OFFSET;
            queue.write_buffer(&self.buffer, offset, &row.to_le_bytes());
        }
    }

    /// Queues a checked step's data.
    pub(crate) fn write(&self, queue: &wgpu::Queue, plan: &Plan, step: Step<'_>) -> Extent {
        let rows = [step.rows.len() as u32, step.outputs.len() as u32];
        let seen = step.rows.iter().map(|row| row.position + 1);
        let longest = seen.max().unwrap_or(1);
        let tiles = longest.div_ceil(TILE_SLOTS);
        let splits = tiles.min(MAX_SPLITS / rows[0]).max(1);

        let mut words = Vec::new();
        for rows in rows {
            words.extend([rows, splits, self.record_length]);
            words.resize(words.len().next_multiple_of(ALIGNMENT as usize / 4), 0);
        }
        for i in 0..step.rows.len().max(step.outputs.len()) {
            let end = words.len() + 4 * self.record_length as usize;
            let output = step.outputs.get(i).copied().unwrap_or(0);
            if let Some(row) = step.rows.get(i) {
                words.extend([row.token, row.position, row.first_slot, output]);
                for rope in &plan.ropes {
                    words.extend(rope.turns(row.position).flatten().map(f32::to_bits));
                    words.resize(words.len().next_multiple_of(4), 0);
                }
            } else {
                words.extend([0, 0, 0, output]);
            }
            words.resize(end, 0);
        }
        queue.write_buffer(&self.buffer, 0, bytemuck::cast_slice(&words));
        Extent {
            rows,
            splits,
            longest,
        }
    }
}
