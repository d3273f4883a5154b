//! A plan's device memory. Only the caches and states change after the load.

use std::sync::Arc;

use tokenrail_error::{Code, Result, USE_THE_CPU};
use tokenrail_plan::{Op, Plan, Rooms, Weight, WeightId};

use crate::driver::{Context, Span};
use crate::{lower, records, weights};

pub(crate) struct Storage {
    /// The driver rounds a large allocation up to 2 MiB, so the weights share one.
    all_weights: Span,
    offsets: Vec<usize>,
    pub(crate) weights: Vec<Span>,
    pub(crate) buffers: Vec<Span>,
    pub(crate) caches: Vec<Span>,
    pub(crate) states: Vec<Span>,
    pub(crate) records: Span,
    /// What one op passes between its launches: values, and the lists of its experts' picks.
    pub(crate) scratch: Span,
    pub(crate) lists: Span,
}

fn size(weight: &Weight) -> usize {
    weight.rows * weights::row_bytes(weight)
}

/// From the start of a weight to that of the next.
pub(crate) fn room(weight: &Weight) -> usize {
    size(weight).next_multiple_of(Span::ALIGNMENT)
}

/// Where each weight starts. Each bank of experts lies in order, so that a kernel can index it.
fn offsets(plan: &Plan) -> Vec<usize> {
    let banks = plan.ops().filter(|op| matches!(op, Op::Experts(_)));
    let all = (0..plan.weights.len()).map(WeightId);
    let (mut offsets, mut end) = (vec![None; plan.weights.len()], 0);
    for id in banks.flat_map(Op::matrices).chain(all) {
        if offsets[id.0].is_none() {
            offsets[id.0] = Some(end);
            end += room(&plan[id]);
        }
    }
    offsets.into_iter().flatten().collect()
}

impl Storage {
    pub(crate) fn new(context: &Arc<Context>, plan: &Plan, rooms: &Rooms) -> Result<Self> {
        let allocate = |len: usize, purpose: &str| Span::allocate(context, len, purpose);
        let all_weights = allocate(plan.weights.iter().map(room).sum(), "the weights")?;
        let offsets = offsets(plan);
        let weights = plan.weights.iter().zip(&offsets);
        let weights = weights.map(|(weight, &offset)| all_weights.part(offset, size(weight)));
        let buffers = plan.buffers.iter();
        let buffers = buffers.map(|buffer| allocate(4 * buffer.rows * buffer.width, "activations"));
        let caches = plan.caches.iter().map(|cache| cache.slot_bytes() as usize);
        let caches = caches.map(|slot| allocate(slot.saturating_mul(rooms.places()), "a cache"));
        let states = plan.states.iter();
        let cells = rooms.cells();
        let states = states.map(|len| allocate(len.saturating_mul(4 * cells), "a state"));
        let rows = plan.limits.batch + plan.limits.outputs;
        Ok(Self {
            weights: weights.collect::<Result<_>>()?,
            buffers: buffers.collect::<Result<_>>()?,
            caches: caches.collect::<Result<_>>()?,
            states: states.collect::<Result<_>>()?,
            records: allocate(rows * records::stride(plan), "a step")?,
            scratch: allocate(lower::scratch_bytes(plan), "partial results")?,
            lists: allocate(lower::list_bytes(plan), "experts' picks")?,
            all_weights,
            offsets,
        })
    }

    /// Weights of one shape and format, which lie [`room`] apart.
    pub(crate) fn bank(&self, plan: &Plan, bank: &[WeightId]) -> Result<Span> {
        let (first, room) = (self.offsets[bank[0].0], room(&plan[bank[0]]));
        let is_placed = |(i, id): (usize, &WeightId)| self.offsets[id.0] == first + i * room;
        if !bank.iter().enumerate().all(is_placed) {
            let message = "CUDA can't share an expert between banks";
            return Err(Code::BackendUnavailable
                .error(message)
                .advising(USE_THE_CPU));
        }
        self.all_weights.part(first, bank.len() * room)
    }
}
