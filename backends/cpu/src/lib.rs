//! The CPU back end: storage for a plan, and each op split into tasks for a pool of threads.
//!
//! The arithmetic is in `tokenrail-cpu-kernels`. A task always owns whole results, and no sum depends
//! on how the work was split, so a row's output is the same, bit for bit, whatever the thread
//! count, the rest of its batch and its sequence's place in the cache.

mod attention;
mod backend;
#[cfg(not(target_family = "wasm"))]
mod bandwidth;
mod cache;
mod experts;
mod linear;
mod memory;
mod pool;
mod recurrent;
#[cfg(not(target_family = "wasm"))]
mod resident;
mod rotate;
mod rowwise;
mod weights;

pub use backend::CpuBackend;
#[cfg(not(target_family = "wasm"))]
pub use bandwidth::read_bandwidth;
#[cfg(target_family = "wasm")]
pub use pool::do_ticket;
#[cfg(not(target_family = "wasm"))]
pub use resident::peak_memory;
