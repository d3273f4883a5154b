//! Runs an op's tasks. There is one implementation with threads, and one for targets without.
//!
//! A job is a count of independent tasks and a function that does any range of them, given scratch
//! space of its own. That is all that a pool of another kind has to support.

#[cfg(target_family = "wasm")]
mod single;
#[cfg(not(target_family = "wasm"))]
mod threads;

use std::ops::Range;

#[cfg(target_family = "wasm")]
pub(crate) use single::{Pool, thread_count};
#[cfg(not(target_family = "wasm"))]
pub(crate) use threads::{Pool, thread_count};

/// Does a range of tasks.
pub(crate) type Work<'a, S> = dyn Fn(Range<usize>, &mut S) + Sync + 'a;
