//! The CUDA back end.
//!
//! The driver and NVRTC are loaded at run time, so building needs no toolkit. [`Cuda::open`] finds a
//! device. [`CudaBackend::new`] allocates all that a plan needs, and compiles the kernels in
//! `shaders/cuda` that it uses. A step copies one small buffer to the device, and then launches
//! kernels or replays a graph of them. `docs/cuda.md` explains the kernels.
//!
//! [`finish`](tokenrail_plan::Backend::finish) blocks its thread until the device is done, and so does
//! awaiting a [`Chooser`](tokenrail_plan::Chooser)'s answer.

mod backend;
mod cache;
mod device;
mod driver;
mod kernels;
mod lower;
mod records;
mod storage;
mod weights;

pub use backend::CudaBackend;
pub use device::{Cuda, Options};
pub use kernels::{Compiled, compile};
