//! The wgpu back end, for WebGPU and native GPUs.
