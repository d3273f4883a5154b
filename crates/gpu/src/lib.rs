//! The wgpu back end, for WebGPU and native GPUs.
//!
//! [`Gpu::open`] finds a device. [`GpuBackend::new`] turns a plan into a flat list of dispatches,
//! each with a pipeline and a bind group made once. A step writes one small buffer and records the
//! dispatches that suit its size. `docs/gpu.md` explains the kernels.
//!
//! Natively, [`finish`](tokenrail_plan::Backend::finish) blocks its thread until the device is done.

mod backend;
mod device;
mod faults;
mod lower;
mod pages;
mod pipelines;
mod program;
mod readback;
mod resources;
#[cfg(any(test, feature = "sabotage"))]
pub mod sabotage;
mod step;
#[cfg(test)]
mod tests;
mod weights;

pub use backend::GpuBackend;
pub use device::Gpu;
