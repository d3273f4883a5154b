//! Runs an op's tasks. There is one implementation with threads, and one with Web Workers.
//!
//! A job is a count of independent tasks and a function that does any range of them, given scratch
//! space of its own. That is all that a pool of another kind has to support.

#[cfg(not(target_family = "wasm"))]
mod threads;
mod tickets;
#[cfg(target_family = "wasm")]
mod workers;

use std::ops::Range;

#[cfg(not(target_family = "wasm"))]
pub(crate) use threads::{Pool, thread_count};
#[cfg(target_family = "wasm")]
pub use workers::do_ticket;
#[cfg(target_family = "wasm")]
pub(crate) use workers::{Pool, thread_count};

/// Does a range of tasks.
pub(crate) type Work<'a, S> = dyn Fn(Range<usize>, &mut S) + Sync + 'a;
