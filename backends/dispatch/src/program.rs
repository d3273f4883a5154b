//! A lowered plan, and all that a back end asks of it.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_parts::fetching;
use tokenrail_plan::{BufferId, CacheId, Plan, Rooms, Rounding, StateId, Step, WeightId};
use tokenrail_shaders::Variants;

use crate::control::Control;
use crate::lower::{Storage, lower};
use crate::memory::Allocator;
use crate::pages::Run;
use crate::schedule::cut;
use crate::step::StepBuffer;
use crate::weights::{self, Weights};
use crate::{Allocation, Dispatch, Memory, Region, Submission};

/// The limits and choices that depend on the device. Tests narrow them.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// How products are computed.
    pub variants: Variants,
    /// The most bytes in a buffer that is bound whole. No more than 2 GiB is used.
    pub max_binding: u64,
    /// The most bytes in a shard of a weight, if a binding can be as large.
    pub max_shard: u64,
    /// The most workgroups along one dimension of a dispatch.
    pub max_groups: u32,
    /// A submission ends before it would pass this many multiplications, so that no driver takes it
    /// for a hang. Neither a step of one row nor the rows of one workgroup are ever cut.
    pub budget: u64,
    /// Whether layers with a window keep only their latest slots, however little that saves.
    pub memory_is_short: bool,
}

impl Tuning {
    /// What the variants do to the inputs of quantised matrices.
    pub fn rounding(&self) -> Rounding {
        match self.variants.round_inputs() {
            true => Rounding::Inputs,
            false => Rounding::None,
        }
    }
}

/// A plan as buffers and a flat list of dispatches.
pub struct Program {
    /// What it was made from.
    pub plan: Arc<Plan>,
    /// Every buffer that a dispatch is bound to.
    pub allocations: Vec<Allocation>,
    /// In the order that they run. A step uses those that suit its size.
    pub dispatches: Vec<Dispatch>,
    pub(crate) control: Control,
    pub(crate) rounding: Rounding,
    /// For each cache, the dispatch that copies its slots.
    pub(crate) copies: Vec<usize>,
    weights: Weights,
    step: StepBuffer,
    pub(crate) storage: Storage,
    pub(crate) rooms: Rooms,
    pub(crate) max_binding: u64,
    budget: u64,
}

impl Program {
    /// As [`Self::new`], but a page first fetches any kernels that it lacks.
    pub async fn fetching(plan: &Arc<Plan>, tuning: Tuning) -> Result<Self> {
        fetching(|| Self::new(Arc::clone(plan), tuning)).await
    }

    /// The buffer that each step writes. It is bound both as a uniform and as storage.
    pub const STEP: Memory = Memory(0);

    /// The error is `BackendUnavailable` if the plan is past the device's limits.
    pub fn new(plan: Arc<Plan>, tuning: Tuning) -> Result<Self> {
        let mut memory = Allocator {
            made: Vec::new(),
            // Kernels index with 32 bits, and drivers are least reliable near the top of that range.
            max_binding: tuning.max_binding.min(1 << 31),
        };
        let step = StepBuffer::new(&plan, &mut memory)?;
        let weights = weights::allocate(&plan, tuning, &mut memory)?;
        let (mut dispatches, storage) = lower(&plan, &weights, &step, tuning, &mut memory)?;
        let output = storage.buffers[plan.output.0];
        let control = Control::new(&plan, output, &step, &mut memory, &mut dispatches)?;
        let first_copy = dispatches.len();
        dispatches.extend(storage.caches.copies(&plan, control.orders));
        Ok(Self {
            copies: (first_copy..dispatches.len()).collect(),
            rounding: tuning.rounding(),
            control,
            rooms: Rooms::new(&plan),
            max_binding: memory.max_binding,
            plan,
            allocations: memory.made,
            dispatches,
            weights,
            step,
            storage,
            budget: tuning.budget,
        })
    }

    /// Checks and repacks what a back end's `write_weight` was given. `write` is to copy bytes to an
    /// offset in a buffer.
    pub(crate) fn write_weight(
        &mut self,
        weight: WeightId,
        first_row: usize,
        bytes: &[u8],
        write: &mut dyn FnMut(Memory, u64, &[u8]),
    ) -> Result<()> {
        self.plan.check_rows(weight, first_row, bytes)?;
        self.weights.each[weight.0].write(write, &self.plan[weight], first_row, bytes)
    }

    /// The submissions that run some ops of a checked step. There is at least one.
    pub fn schedule(&self, step: Step<'_>, ops: Range<usize>) -> Vec<Submission> {
        let (words, extent) = self.step.words(&self.plan, &self.rooms, step);
        cut(&self.dispatches, words, extent, self.budget, ops)
    }

    /// Where the first rows of one of the plan's buffers are, as `f32`s end to end.
    pub(crate) fn rows(&self, buffer: BufferId, rows: usize) -> Region {
        let shape = self.plan[buffer];
        Region {
            memory: self.storage.buffers[buffer.0],
            bytes: 0..4 * rows.min(shape.rows) as u64 * shape.width as u64,
        }
    }

    /// The buffer at whose start a back end's `write_rows` is to put these values.
    pub(crate) fn room_for(&self, buffer: BufferId, values: &[f32]) -> Result<Memory> {
        match self.plan.buffers.get(buffer.0) {
            Some(room) if values.len() <= room.rows * room.width => {
                Ok(self.storage.buffers[buffer.0])
            }
            _ => Err(Code::Internal.error("the rows don't fit the buffer")),
        }
    }

    /// Where a cell of a state is, as `f32`s in the plan's order.
    pub(crate) fn cell(&self, state: StateId, cell: u32) -> Region {
        let bytes = 4 * self.plan[state] as u64;
        Region {
            memory: self.storage.states[state.0],
            bytes: u64::from(cell) * bytes..(u64::from(cell) + 1) * bytes,
        }
    }

    /// Where some slots of one sequence are in a cache. A ring may wrap between them.
    pub(crate) fn runs(&self, cache: CacheId, slots: Range<usize>) -> Vec<Run> {
        let (shape, layer) = (self.plan[cache], self.storage.caches.layers[cache.0]);
        let (mut runs, mut start) = (Vec::new(), slots.start);
        while start < slots.end {
            let first = (layer.ring).map_or(self.rooms.place(start), |ring| ring.place_of(start));
            let ahead = (layer.ring).map_or(usize::MAX, |ring| ring.slots - first % ring.slots);
            let count = ahead.min(slots.end - start);
            runs.push(Run::new(first..first + count, shape, layer));
            start += count;
        }
        runs
    }

    /// How many positions a sequence can go back from the furthest that it has written, if layers
    /// with a window keep only their latest slots. Slots can't be copied then.
    pub fn rewind(&self) -> Option<usize> {
        self.storage.caches.rewind()
    }
}
