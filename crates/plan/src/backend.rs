//! What executes a plan.

use std::ops::Range;
use std::pin::Pin;

use tokenrail_error::{Code, Result};

use crate::{BufferId, CacheId, Chooser, Keeper, Plan, StateId, Step, WeightId};

/// A boxed future that need not be `Send`, since browser objects aren't.
pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Fills a slice with the values of one row of a table.
pub type RowSource = Box<dyn FnMut(usize, &mut [f32]) -> Result<()>>;

/// How coarsely a back end takes the inputs of quantised matrices. Checks allow for that much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rounding {
    /// They keep 15 bits or more.
    None,
    /// They keep as few as 8, under a scale for each 32 values.
    Inputs,
}

/// What a back end's users have to allow for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits {
    /// How far its products may be from the reference's.
    pub rounding: Rounding,
    /// If its caches forget, how many positions a sequence can go back from the furthest that it has
    /// reached. It can always start again from 0.
    pub rewind: Option<usize>,
}

/// An executor of one plan. A failed call leaves nothing behind but the slots and cells of its step.
///
/// No method has a default, so that a wrapper can't drop one unawares.
pub trait Backend {
    /// They never change.
    fn traits(&self) -> Traits;

    /// Takes whole rows of a weight, in its format, starting at `first_row`. Each weight's rows
    /// come once and in order, in pieces of a few MiB at most and of any row count.
    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()>;

    /// Offers the rows of a table that only [`Op::Embed`](crate::Op::Embed) uses, to be read as they
    /// are needed. If it takes the offer, the table is not written, and costs it no memory.
    fn read_on_demand(&mut self, table: WeightId, source: RowSource) -> bool;

    /// Sets the first rows of a buffer of the body, for the next step. That is how the GPU's part of
    /// a split plan gets its input, so only GPU back ends have to accept it.
    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()>;

    /// Starts a step, and need not wait for it.
    fn submit(&mut self, step: Step<'_>) -> Result<()>;

    /// Waits for all that was written and submitted. Gives the last step's output rows, end to
    /// end: nothing if it asked for none, if it failed, or if there has been no step.
    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>>;

    /// The way to size, copy and carry away what it remembers, unless that takes no memory.
    fn keeper(&mut self) -> Option<&mut dyn Keeper>;

    /// The way to get tokens in place of logits, if reading those costs it much.
    fn chooser(&mut self) -> Option<&mut dyn Chooser>;

    /// The way to run its ops one by one and see their results, if it has one.
    fn probe(&mut self) -> Option<&mut dyn Probe>;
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
    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>>;
}

impl Plan {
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
