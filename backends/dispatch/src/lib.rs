//! Lowers a plan to buffers and dispatches of the WGSL kernels, for any device.
//!
//! A [`Program`] is plain data. A device makes a buffer of zeros for each [`Allocation`] and prepares
//! each [`Dispatch`]. From then on it is an [`Executor`], which only copies bytes and runs
//! [`Launch`]es, and a [`Runner`] makes a back end of it. So an op is lowered once, in `lower`, and a
//! step is run in one way, for WebGPU, wgpu and Metal.

#![forbid(unsafe_code)]

mod control;
mod executor;
mod lower;
mod memory;
mod pages;
mod program;
mod rings;
mod runner;
mod schedule;
mod splits;
mod step;
mod weights;

pub use executor::{Executor, Fetch};
pub use memory::{Allocation, Binding, Memory, Region};
pub use program::{Program, Tuning};
pub use runner::Runner;
pub use schedule::{Dispatch, Launch, Submission};
pub use tokenrail_shaders::{Features, Matmul, MatrixShape, Matvec, Variants};
