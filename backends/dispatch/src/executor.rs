//! The little that a device has to do.

use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_plan::Pending;

use crate::{Allocation, Launch, Memory, Program, Region};

/// Bytes that are on their way to the host.
pub type Fetch = Pending<Vec<u8>>;

/// A device that has made one program's buffers, and prepared its dispatches. Work runs in the order
/// of the calls.
pub trait Executor {
    /// The most steps that are worth having in flight. With 1, the host reads logits whole.
    fn depth(&self) -> usize;

    /// Copies bytes to a buffer.
    fn write(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()>;

    /// The same for weights: the copy starts at once, and every later fetch reports its failure.
    fn upload(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()>;

    /// What can still be allocated, if the device says.
    fn free_bytes(&self) -> Option<u64>;

    /// Puts a new buffer in the place of one, and copies some bytes of the old to their offsets in it.
    /// No dispatch that uses it runs before [`Self::rebind`]. The next fetch may give its failure.
    fn replace(
        &mut self,
        memory: Memory,
        new: &Allocation,
        kept: &[(Range<u64>, u64)],
    ) -> Result<()>;

    /// Has the dispatches use the new buffers.
    fn rebind(&mut self, program: &Program) -> Result<()>;

    /// Starts one submission.
    fn run(&mut self, launches: &[Launch]) -> Result<()>;

    /// Starts one submission that ends by copying these regions, end to end, for the host. They are
    /// asked for at once, and not when the future is first polled. It gives any fault of the work
    /// since the fetch before it.
    fn run_and_fetch(&mut self, launches: &[Launch], regions: &[Region]) -> Result<Fetch>;
}
