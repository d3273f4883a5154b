//! A lowered model: its ops and the storage that they name.

use std::ops::Index;

use serde::{Deserialize, Serialize};
use tokenrail_quant::Format;

use crate::{BufferId, Cache, CacheId, Op, Reach, Rope, RopeId, Scoring, StateId, WeightId};

/// A row-major matrix, or a vector as a matrix of one row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    /// The tensor's name, for errors.
    pub name: String,
    /// How its rows arrive.
    #[serde(with = "format_index")]
    pub format: Format,
    /// At least one.
    pub rows: usize,
    /// A multiple of [`Weight::COLUMN_MULTIPLE`] and of the format's block length.
    pub columns: usize,
}

impl Weight {
    /// Every weight's columns are a multiple of this, so kernels can load whole vectors.
    pub const COLUMN_MULTIPLE: usize = 4;

    /// Bytes in a row.
    pub fn row_bytes(&self) -> usize {
        self.format.bytes_for(self.columns)
    }

    /// Bytes in all.
    pub fn bytes(&self) -> u64 {
        self.row_bytes() as u64 * self.rows as u64
    }
}

/// Room for activations. Nothing in it outlives a step, but for what [`Plan::draft`] starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Buffer {
    /// [`Limits::batch`] in the body and [`Limits::outputs`] in the head.
    pub rows: usize,
    /// Values in a row.
    pub width: usize,
}

/// The sizes that a plan's storage is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The most rows in a step.
    pub batch: usize,
    /// The most rows of a step whose output is read.
    pub outputs: usize,
    /// Cache slots, shared by all sequences.
    pub slots: usize,
}

/// An immutable program. [`PlanBuilder`](crate::PlanBuilder) makes it and checks its shapes, so
/// back ends may rely on them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The sizes of steps and caches.
    pub limits: Limits,
    /// Every weight. One may serve several ops, as tied embeddings do.
    pub weights: Vec<Weight>,
    /// Activation storage, reused from op to op.
    pub buffers: Vec<Buffer>,
    /// Key-value caches.
    pub caches: Vec<Cache>,
    /// If set, each sequence starts at a multiple of this many slots, and is no longer.
    pub context: Option<usize>,
    /// If set, a back end starts with [room](crate::Rooms) only for so many slots of the first sequence.
    pub first_room: Option<usize>,
    /// The values in one cell of each recurrent state.
    pub states: Vec<usize>,
    /// Copies of every state, shared by all sequences. It is 0 if there are no states.
    pub cells: usize,
    /// Rotations, shared between layers.
    pub ropes: Vec<Rope>,
    /// Run on every row of a step.
    pub body: Vec<Op>,
    /// Run on the rows whose output is asked for, and skipped when there are none. It may attend,
    /// but writes no cache and has no state.
    pub head: Vec<Op>,
    /// Run as the head is, but only by a [`DraftStep`](crate::DraftStep), which runs nothing else. Most
    /// plans have none. They may look tokens up, and write a cache.
    pub draft: Vec<Op>,
    /// The [index](Self::ops) at which each layer starts. The last layers may be in the head.
    pub layer_starts: Vec<usize>,
    /// The index at which the last layer has ended.
    pub layers_end: usize,
    /// The head's result: the logits of a language model, or an encoder's states.
    pub output: BufferId,
    /// Token ids are below this.
    pub tokens: usize,
}

impl Plan {
    /// The body's ops, the head's and the draft's. An op's *index* is its place in this list.
    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.body.iter().chain(&self.head).chain(&self.draft)
    }

    /// The layer of the op at this index, counted from 0, if it is in one.
    pub fn layer_of(&self, op: usize) -> Option<usize> {
        let started = self.layer_starts.partition_point(|&start| start <= op);
        started.checked_sub(1).filter(|_| op < self.layers_end)
    }

    /// The same plan for steps of up to so many rows, which are never fewer than its outputs.
    #[must_use]
    pub fn with_batch(&self, batch: usize) -> Self {
        let mut plan = self.clone();
        plan.limits.batch = batch.max(self.limits.outputs);
        for buffer in self.body.iter().flat_map(Op::writes) {
            plan.buffers[buffer.0].rows = plan.limits.batch;
        }
        plan
    }

    /// Bytes of all weights.
    pub fn weight_bytes(&self) -> u64 {
        self.weights.iter().map(Weight::bytes).sum()
    }

    /// Bytes of one slot of all caches, on a fast back end.
    pub fn slot_bytes(&self) -> u64 {
        self.caches.iter().map(Cache::slot_bytes).sum()
    }

    /// From one sequence's first slot to the next's. Without a context, all count as one.
    pub fn stride(&self) -> usize {
        self.context.unwrap_or(self.limits.slots)
    }

    /// How many sequences that makes.
    pub fn sequences(&self) -> usize {
        self.limits.slots.div_ceil(self.stride())
    }

    /// The cells that each of them has.
    pub fn cells_each(&self) -> usize {
        self.cells.div_ceil(self.sequences())
    }

    /// Bytes of the states of so many sequences.
    pub fn state_bytes(&self, sequences: usize) -> u64 {
        let cell: u64 = self.states.iter().map(|&len| 4 * len as u64).sum();
        cell * (self.cells_each() * sequences) as u64
    }

    /// Bytes of all caches and states, when full, on a fast back end.
    pub fn cache_bytes(&self) -> u64 {
        self.slot_bytes() * self.limits.slots as u64 + self.state_bytes(self.sequences())
    }

    /// The most positions that attention reads of a cache, if every layer that does has a window.
    pub fn window_of(&self, cache: CacheId) -> Option<usize> {
        let mut widest = 0;
        for op in self.ops().filter(|op| op.cache() == Some(cache)) {
            if let Op::Attention(op) = op {
                let Reach::Window(size) = op.scoring.reach else {
                    return None;
                };
                widest = widest.max(size as usize);
            }
        }
        Some(widest)
    }

    /// Whether any attention [sees ahead](Scoring::sees_ahead).
    pub fn sees_ahead(&self) -> bool {
        (self.ops()).any(|op| matches!(op, Op::Attention(op) if op.scoring.sees_ahead))
    }

    /// A scoring under which a row sees all that it does in any attention, and no further on.
    pub fn widest_scoring(&self) -> Scoring {
        let is_whole = |op: &Op| matches!(op, Op::Attention(op) if op.scoring.reach.is_two_sided());
        let mut widest = Scoring::causal(1.0);
        widest.sees_ahead = true;
        if self.ops().any(is_whole) {
            widest.reach = Reach::Whole;
        }
        widest
    }

    /// The length past which a sequence is rotated differently from its start, if there is one.
    /// Whatever was cached of it is then out of date.
    pub fn long_after(&self) -> Option<usize> {
        let long = self.ropes.iter().find_map(|rope| rope.long.as_ref());
        long.map(|long| long.after as usize)
    }
}

mod format_index {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use tokenrail_quant::Format;

    pub(super) fn serialize<S: Serializer>(format: &Format, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u8(*format as u8)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Format, D::Error> {
        let format = Format::ALL.get(usize::from(u8::deserialize(from)?));
        format.copied().ok_or_else(|| Error::custom("no format"))
    }
}

macro_rules! index {
    ($($id:ty => $field:ident: $output:ty;)*) => {$(
        impl Index<$id> for Plan {
            type Output = $output;

            fn index(&self, id: $id) -> &$output {
                &self.$field[id.0]
            }
        }
    )*};
}

index! {
    WeightId => weights: Weight;
    BufferId => buffers: Buffer;
    CacheId => caches: Cache;
    RopeId => ropes: Rope;
    StateId => states: usize;
}
