//! Assembles WGSL kernels from their source files.
//!
//! A [`Kernel`] names one compute shader, and [`Kernel::source`] joins the files in `wgsl/` that make
//! it: a skeleton, a decoder for each weight, and a few constants. Sizes come from uniforms, so one
//! kernel serves every layer. Weights must be laid out by [`repack`].
//!
//! Every kernel has the entry point `main`, keeps within WebGPU's default limits, and numbers the
//! bindings of group 0 as [`binding`] does. Workgroups run along x over a row's work and along y over
//! the rows of the batch.

#![forbid(unsafe_code)]

mod assemble;
mod bands;
mod control;
mod gauges;
mod kernel;
mod label;
mod product;
mod source;
mod variants;

pub use bands::{BAND_ROWS, repack};
pub use control::{Control, SURVEY_STRIPES};
pub use gauges::Gauge;
pub use kernel::{
    COPY_LANES, Kernel, NO_VECTOR, PAGE_SLOTS, TILE_PICKS, TILE_ROWS, TILE_SLOTS, UNSPLIT_SLOTS,
};
pub use product::{Ending, Form, Linear, Tiling};
pub use variants::{Features, Matmul, MatrixShape, Matvec, Variants};

/// Binding numbers. Where a kernel has several of a kind, they count up from here.
pub mod binding {
    /// The uniform `Batch`.
    pub const BATCH: u32 = 0;
    /// The step's record for each row.
    pub const RECORDS: u32 = 1;
    /// The kernel's uniform `Shape`.
    pub const SHAPE: u32 = 2;
    /// The activations that are read.
    pub const INPUT: u32 = 3;
    /// All of a model's gains and biases.
    pub const VECTORS: u32 = 4;
    /// More activations that are read.
    pub const SECOND_INPUT: u32 = 5;
    /// What the host asks of a submission, beside a step.
    pub const ORDERS: u32 = 9;
    /// What outlives the step: weights, or keys and then values.
    pub const STORED: u32 = 10;
    /// Results.
    pub const OUTPUT: u32 = 20;
}
