//! The wgpu back end, for WebGPU and native GPUs.
//!
//! [`Gpu::open`] finds a device. [`Gpu::backend`] lowers a plan with `tokenrail-dispatch`, and
//! makes a pipeline and a bind group for each dispatch, once. A step writes one small buffer and
//! records the dispatches that suit its size. `docs/gpu.md` explains the kernels.
//!
//! Natively, [`finish`](tokenrail_plan::Backend::finish) blocks its thread until the device is done.

mod backend;
mod device;
mod executor;
mod faults;
mod pipelines;
mod resources;
#[cfg(any(test, feature = "sabotage"))]
pub mod sabotage;
#[cfg(test)]
mod tests;

pub use backend::GpuBackend;
pub use device::Gpu;
