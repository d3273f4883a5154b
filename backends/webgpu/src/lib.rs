//! The back end for WebGPU: the browser's own, and wgpu's on native GPUs.
//!
//! [`Gpu::open`] finds a device, and a [`Tuner`] picks its kernels for a plan. [`Gpu::backend`] lowers
//! the plan with `tokenrail-dispatch`, and makes a pipeline and a bind group for each dispatch, once.
//! `docs/gpu.md` explains the whole.
//!
//! Natively, a wait blocks its thread until the device is done.

mod api;
mod backend;
mod device;
mod executor;
mod faults;
mod pipelines;
mod profile;
mod resources;
#[cfg(any(test, feature = "sabotage"))]
pub mod sabotage;
mod selftest;
mod staging;
#[cfg(test)]
mod tests;
mod timing;
mod tuner;

pub use backend::GpuBackend;
pub use device::Gpu;
pub use executor::GpuExecutor;
pub use profile::{KernelTime, Phase, Profile};
pub use tokenrail_shaders::{Matmul, Matvec, Variants};
pub use tuner::{STORE_FOLDER, Store, Tuner};
