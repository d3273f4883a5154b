//! Lowers a plan to buffers and dispatches of the WGSL kernels, for any device.
//!
//! A [`Program`] is plain data. A back end makes a buffer of zeros for each [`Allocation`] and
//! prepares each [`Dispatch`]. From then on it only copies bytes to and from the places that the
//! program names, and runs the [`Submission`]s of each step in order. So an op is lowered once, in
//! `lower`, for wgpu and for Metal.

#![forbid(unsafe_code)]

mod lower;
mod memory;
mod pages;
mod program;
mod rings;
mod schedule;
mod splits;
mod step;
mod weights;

pub use memory::{Allocation, Binding, Memory, Region};
pub use pages::Pages;
pub use program::{Program, Tuning};
pub use schedule::{Dispatch, Launch, Submission};
pub use tokenrail_shaders::{Features, Matmul, MatrixShape, Matvec, Variants};
