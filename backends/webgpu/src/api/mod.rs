//! The little of WebGPU that the back end uses: from wgpu natively, and from the browser in wasm.
//!
//! Both modules have the same items, so all else is written once. No call waits unless it is `async`,
//! and whatever can be awaited has been asked for by then. So waits overlap, which matters where a
//! browser answers each on a timer.

#[cfg(target_arch = "wasm32")]
mod browser;
#[cfg(target_arch = "wasm32")]
mod imports;
#[cfg(not(target_arch = "wasm32"))]
mod native;

use std::num::NonZeroU64;

#[cfg(target_arch = "wasm32")]
pub(crate) use browser::*;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use native::*;
use tokenrail_shaders::Features;

/// What an open device is, and what it was opened with.
#[derive(Debug)]
pub(crate) struct Adapter {
    pub(crate) name: String,
    /// All that is told of its hardware, its driver and its shader compiler.
    pub(crate) identity: String,
    pub(crate) is_software: bool,
    pub(crate) features: Features,
    pub(crate) has_timestamps: bool,
    pub(crate) max_binding: u64,
    pub(crate) max_groups: u32,
}

/// What a buffer is for. Each is WebGPU's flags for that.
#[derive(Clone, Copy)]
pub(crate) enum Usage {
    /// `STORAGE`, `COPY_SRC` and `COPY_DST`.
    Storage = 0x8c,
    /// Those, and `UNIFORM`.
    Uniform = 0xcc,
    /// `MAP_READ` and `COPY_DST`.
    Staging = 0x09,
    /// `QUERY_RESOLVE` and `COPY_SRC`.
    Timestamps = 0x204,
}

/// What a kernel sees at a binding number.
pub(crate) struct Entry<'a> {
    pub(crate) number: u32,
    pub(crate) buffer: &'a Buffer,
    pub(crate) offset: u64,
    pub(crate) size: Option<NonZeroU64>,
}

/// A pipeline, its bindings and its workgroups.
pub(crate) type Call<'a> = (&'a Pipeline, &'a BindGroup, [u32; 3]);
