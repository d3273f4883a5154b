//! What executes a plan.

use std::ops::Range;
use std::pin::Pin;

use serde::{Deserialize, Serialize};
use tokenrail_error::{Code, Result};

use crate::{BufferId, CacheId, Op, Plan, StateId, WeightId};

/// A boxed future that need not be `Send`, since browser objects aren't.
pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// One token of a step. Its sequence fills the cache slots from `first_slot` on, one for each
/// position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The token id.
    pub token: u32,
    /// Its place in its sequence, from 0.
    pub position: u32,
    /// The slot of its sequence's position 0.
    pub first_slot: u32,
    /// The tokens that its sequence is known to have, whether or not they have run: more than
    /// `position`.
    pub length: u32,
    /// The cell of each [state](Plan::states) that holds what came before this token. Position 0
    /// reads none.
    pub before: u32,
    /// The cell that gets each state after this token. It may be the same one.
    pub after: u32,
}

impl Row {
    /// The last token so far of its sequence, whose states stay in cell 0.
    pub fn new(token: u32, position: u32, first_slot: u32) -> Self {
        Self {
            token,
            position,
            first_slot,
            length: position.saturating_add(1),
            before: 0,
            after: 0,
        }
    }

    /// Where this token's key and value are stored.
    pub fn slot(&self) -> usize {
        self.first_slot as usize + self.position as usize
    }
}

/// One run of a plan.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// Tokens of one or more sequences, each with a slot of its own. The earlier positions of each
    /// are in this step or were in an earlier one.
    pub rows: &'a [Row],
    /// Indices into `rows` whose output is wanted, in the order wanted.
    pub outputs: &'a [u32],
}

impl Step<'_> {
    /// The rows that the head runs on. The step must have been checked.
    pub fn output_rows(&self) -> impl Iterator<Item = Row> {
        self.outputs.iter().map(|&row| self.rows[row as usize])
    }
}

/// The values of an output row that matter: value `i` is bit `i % 32` of word `i / 32`. `None`
/// stands for all of them.
pub type Wanted = Option<Vec<u32>>;

/// Fills a slice with the values of one row of a table.
pub type RowSource = Box<dyn FnMut(usize, &mut [f32]) -> Result<()>>;

/// An executor of one plan. A failed call leaves nothing behind but the slots and cells of its step.
pub trait Backend {
    /// Takes whole rows of a weight, in its format, starting at `first_row`. Each weight's rows
    /// come once and in order, in pieces of a few MiB at most and of any row count.
    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()>;

    /// Offers the rows of a table that only [`Op::Embed`] uses, to be read as they are needed. If it
    /// takes the offer, the table is not written, and costs it no memory.
    fn read_on_demand(&mut self, _table: WeightId, _source: RowSource) -> bool {
        false
    }

    /// Sets the first rows of a buffer of the body, for the next step. That is how the GPU's part of
    /// a split plan gets its input, so only GPU back ends have to offer it.
    fn write_rows(&mut self, _buffer: BufferId, _values: &[f32]) -> Result<()> {
        Err(Code::Internal.error("this back end takes no activations"))
    }

    /// Starts a step, and need not wait for it.
    fn submit(&mut self, step: Step<'_>) -> Result<()>;

    /// As [`Self::submit`], for a caller who will read only some values of each output: those whose
    /// bits are set in its entry of `wanted`, if it has one. The rest may be any finite number.
    /// Working out `wanted` costs time, so a back end with no use for it doesn't call it.
    fn submit_sparse(
        &mut self,
        step: Step<'_>,
        _wanted: &mut dyn FnMut() -> Vec<Wanted>,
    ) -> Result<()> {
        self.submit(step)
    }

    /// Waits for all that was written and submitted. Gives the last step's output rows, end to
    /// end: nothing if it asked for none, or if there has been no step.
    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>>;

    /// Copies `count` cache slots, starting at `from`, to the start of `to`, and says whether it
    /// could. If it did, the rest of `to` may hold anything.
    fn copy_slots(&mut self, _from: usize, _count: usize, _to: Range<usize>) -> bool {
        false
    }

    /// The way to run its ops one by one and see their results, if it has one.
    fn probe(&mut self) -> Option<&mut dyn Probe> {
        None
    }
}

/// What a cache holds for one token: each cached head, end to end.
#[derive(Clone, Debug, Default)]
pub struct Slot {
    /// The rotated keys.
    pub key: Vec<f32>,
    /// The values.
    pub value: Vec<f32>,
}

/// A back end taken apart, for a trace. None of it need be fast.
pub trait Probe {
    /// Starts the op at this [index](Plan::ops), on the kernels that the whole step would use.
    /// Running each op in turn does what [`Backend::submit`] does, but gives no output rows.
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()>;

    /// Waits, and gives the bits that the first `rows` rows of a buffer hold, end to end.
    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>>;

    /// Waits, and gives slots that have been written, as attention would see them.
    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>>;

    /// Waits, and gives one cell of a state.
    fn read_state(&mut self, _state: StateId, _cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        Box::pin(async { Err(Code::Internal.error("the back end has no states")) })
    }

    /// Whether it rounds the inputs of quantised matrices, which a trace then has to allow for.
    fn rounds_inputs(&self) -> bool {
        false
    }
}

impl Plan {
    /// Checks that a step stays inside the plan's storage. Every back end calls it in `submit`.
    pub fn check_step(&self, step: Step<'_>) -> Result<()> {
        let (rows, limits) = (step.rows, self.limits);
        let end = |row: &Row| u64::from(row.first_slot) + u64::from(row.length);
        let strays = |row: &Row| {
            let (first, length) = (row.first_slot as usize, row.length as usize);
            (self.context).is_some_and(|context| !first.is_multiple_of(context) || length > context)
        };
        let fault = if rows.is_empty() || rows.len() > limits.batch {
            "has no rows, or too many"
        } else if step.outputs.len() > limits.outputs {
            "asks for too many outputs"
        } else if step.outputs.iter().any(|&i| i as usize >= rows.len()) {
            "asks for the output of a row that it lacks"
        } else if rows.iter().any(|row| row.token as usize >= self.tokens) {
            "holds a token outside the vocabulary"
        } else if rows.iter().any(|row| row.position >= row.length) {
            "holds a token past the end of its sequence"
        } else if rows.iter().any(|row| end(row) > limits.slots as u64) {
            "reaches past the cache"
        } else if rows.iter().any(strays) {
            "holds a sequence outside its context"
        } else if (rows.iter()).any(|row| row.before.max(row.after) as usize >= self.cells.max(1)) {
            "names a cell that the states lack"
        } else {
            return Ok(());
        };
        Err(Code::Internal.error(format!("the step {fault}")))
    }

    /// Checks a step, and gives the op at an index if that step runs it. Every back end calls it in
    /// `submit_op`.
    pub fn check_op(&self, step: Step<'_>, index: usize) -> Result<&Op> {
        self.check_step(step)?;
        let found = match index.checked_sub(self.body.len()) {
            None => self.body.get(index),
            Some(index) => self.head.get(index).filter(|_| !step.outputs.is_empty()),
        };
        found.ok_or_else(|| Code::Internal.error("the step does not run that op"))
    }

    /// Checks that a piece of a weight is whole rows inside it, and counts them. Every back end
    /// calls it in `write_weight`.
    pub fn check_rows(&self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<usize> {
        let rows = self.weights.get(weight.0).and_then(|weight| {
            let rows = bytes.len() / weight.row_bytes();
            let whole = bytes.len().is_multiple_of(weight.row_bytes());
            (whole && first_row.checked_add(rows)? <= weight.rows).then_some(rows)
        });
        rows.ok_or_else(|| Code::Internal.error("the bytes are not whole rows of the weight"))
    }
}
