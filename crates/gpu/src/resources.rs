//! A back end's buffers and bind groups.

use std::ops::Index;

use tokenrail_dispatch::{Dispatch, Launch, Memory, Program};
use tokenrail_shaders::binding;
use wgpu::BufferUsages;

use crate::Gpu;

/// The only maker of buffers. Dropping it frees their memory.
pub(crate) struct Resources {
    gpu: Gpu,
    /// The program's come first.
    buffers: Vec<wgpu::Buffer>,
    /// One for each of the program's dispatches.
    bound: Vec<(wgpu::ComputePipeline, wgpu::BindGroup)>,
}

impl Resources {
    pub(crate) fn new(gpu: &Gpu) -> Self {
        Self {
            gpu: gpu.clone(),
            buffers: Vec::new(),
            bound: Vec::new(),
        }
    }

    /// The buffers that a program needs. Its dispatches are yet to be bound.
    pub(crate) fn of(gpu: &Gpu, program: &Program) -> Self {
        let mut resources = Self::new(gpu);
        for (index, allocation) in program.allocations.iter().enumerate() {
            let mut usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
            usage.set(BufferUsages::UNIFORM, Memory(index) == Program::STEP);
            resources.buffer(&allocation.label, allocation.bytes, usage);
        }
        resources
    }

    /// A buffer of zeros.
    pub(crate) fn buffer(&mut self, what: &str, bytes: u64, usage: BufferUsages) -> wgpu::Buffer {
        let buffer = self.gpu.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(what),
            size: bytes.next_multiple_of(16),
            usage,
            mapped_at_creation: false,
        });
        self.buffers.push(buffer.clone());
        buffer
    }

    pub(crate) fn bind(&mut self, dispatch: &Dispatch) {
        let words: &[u8] = bytemuck::cast_slice(&dispatch.shape);
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let shape = self.buffer("a kernel's shape", words.len() as u64, usage);
        self.gpu.queue.write_buffer(&shape, 0, words);

        let mut entries = vec![wgpu::BindGroupEntry {
            binding: binding::SHAPE,
            resource: shape.as_entire_binding(),
        }];
        for binding in &dispatch.bindings {
            entries.push(wgpu::BindGroupEntry {
                binding: binding.number,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    buffer: &self[binding.memory],
                    offset: binding.offset,
                    size: binding.size,
                }),
            });
        }
        let device = &self.gpu.device;
        let pipeline = self.gpu.pipelines.get(device, dispatch.kernel.clone());
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries,
        });
        self.bound.push((pipeline, group));
    }

    /// Records launches as one pass.
    pub(crate) fn record(&self, launches: &[Launch]) -> wgpu::CommandEncoder {
        let device = &self.gpu.device;
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for launch in launches {
            let ((pipeline, group), [x, y, z]) = (&self.bound[launch.dispatch], launch.groups);
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(x, y, z);
        }
        drop(pass);
        encoder
    }

    /// How many buffers, pipelines and bind groups have been made.
    #[cfg(test)]
    pub(crate) fn made(&self) -> [usize; 3] {
        let pipelines = self.gpu.pipelines.compiled().len();
        [self.buffers.len(), pipelines, self.bound.len()]
    }
}

impl Index<Memory> for Resources {
    type Output = wgpu::Buffer;

    fn index(&self, memory: Memory) -> &wgpu::Buffer {
        &self.buffers[memory.0]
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
