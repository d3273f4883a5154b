//! Makes a back end's buffers and bind groups.

use std::num::NonZeroU64;

use tokenrail_error::{Code, Result};
use tokenrail_shaders::Kernel;
use wgpu::BufferUsages;

use crate::Gpu;

/// Bytes `offset..offset + size` of a buffer, at a binding number.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a> {
    pub(crate) number: u32,
    pub(crate) buffer: &'a wgpu::Buffer,
    pub(crate) offset: u64,
    pub(crate) size: Option<NonZeroU64>,
}

impl<'a> Binding<'a> {
    pub(crate) fn whole(number: u32, buffer: &'a wgpu::Buffer) -> Self {
        Self {
            number,
            buffer,
            offset: 0,
            size: None,
        }
    }
}

/// The only maker of buffers. Dropping it frees their memory.
pub(crate) struct Resources {
    gpu: Gpu,
    buffers: Vec<wgpu::Buffer>,
    bind_groups: usize,
}

impl Resources {
    pub(crate) fn new(gpu: &Gpu) -> Self {
        Self {
            gpu: gpu.clone(),
            buffers: Vec::new(),
            bind_groups: 0,
        }
    }

    /// The most bytes in a buffer that is bound whole.
    pub(crate) fn max_binding(&self) -> u64 {
        let limits = self.gpu.device.limits();
        let offered = limits.max_storage_buffer_binding_size;
        // Kernels index with 32 bits, and drivers are least reliable near the top of that range.
        offered.min(limits.max_buffer_size).min(1 << 31)
    }

    /// The most workgroups along one dimension of a dispatch.
    pub(crate) fn max_groups(&self) -> u32 {
        let limits = self.gpu.device.limits();
        limits.max_compute_workgroups_per_dimension
    }

    /// A buffer of zeros, or an error that says `what` is too large.
    pub(crate) fn buffer(
        &mut self,
        what: &str,
        bytes: u64,
        usage: BufferUsages,
    ) -> Result<wgpu::Buffer> {
        let max = self.max_binding();
        if bytes > max {
            return Err(Code::BackendUnavailable.error(format!(
                "{what} needs a buffer of {bytes} bytes, and this GPU allows {max}; use a shorter \
                 context or the cpu back end"
            )));
        }
        let buffer = self.gpu.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(what),
            size: bytes.next_multiple_of(16),
            usage,
            mapped_at_creation: false,
        });
        self.buffers.push(buffer.clone());
        Ok(buffer)
    }

    /// A uniform buffer that holds `words`.
    pub(crate) fn uniform(&mut self, words: &[u32]) -> Result<wgpu::Buffer> {
        let bytes: &[u8] = bytemuck::cast_slice(words);
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let buffer = self.buffer("a kernel's shape", bytes.len() as u64, usage)?;
        self.gpu.queue.write_buffer(&buffer, 0, bytes);
        Ok(buffer)
    }

    /// The kernel's pipeline, and a bind group for it. `bindings` are exactly those that it uses.
    pub(crate) fn bind(
        &mut self,
        kernel: Kernel,
        bindings: &[Binding<'_>],
    ) -> (wgpu::ComputePipeline, wgpu::BindGroup) {
        let device = &self.gpu.device;
        let pipeline = self.gpu.pipelines.get(device, kernel);
        let entries = bindings.iter().map(|binding| wgpu::BindGroupEntry {
            binding: binding.number,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: binding.buffer,
                offset: binding.offset,
                size: binding.size,
            }),
        });
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        });
        self.bind_groups += 1;
        (pipeline, group)
    }

    /// How many buffers, pipelines and bind groups have been made.
    #[cfg(test)]
    pub(crate) fn made(&self) -> [usize; 3] {
        let pipelines = self.gpu.pipelines.compiled().len();
        [self.buffers.len(), pipelines, self.bind_groups]
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        // A browser would keep the memory until its next garbage collection, and a native device
        // until it is next polled.
        self.buffers.iter().for_each(wgpu::Buffer::destroy);
        self.gpu.drive();
    }
}
