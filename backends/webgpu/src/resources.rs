//! A program's buffers and bind groups.

use std::num::NonZeroU64;
use std::ops::Index;

use tokenrail_dispatch::{Allocation, Binding, Dispatch, Launch, Memory, Program};
use tokenrail_error::{Code, Result};
use tokenrail_shaders::{Kernel, binding};

use crate::Gpu;
use crate::api::{BindGroup, Buffer, Call, Entry, Pipeline, Usage};
use crate::staging::Owned;

/// The coarsest alignment that a device may ask of a binding, in words.
const ALIGNMENT: usize = 64;

/// Dropping it frees the buffers' memory.
pub(crate) struct Resources {
    gpu: Gpu,
    /// The program's, and then one with the shapes of all its dispatches.
    buffers: Vec<Owned>,
    dispatches: Vec<(Kernel, Vec<Binding>)>,
    /// Those that are yet to be bound, such as while their kernels compile.
    unbound: Vec<usize>,
    bound: Vec<Option<(Pipeline, BindGroup)>>,
}

impl Resources {
    /// Makes the buffers. No dispatch is bound yet.
    pub(crate) fn new(gpu: &Gpu, allocations: &[Allocation], dispatches: &[Dispatch]) -> Self {
        let device = &gpu.device;
        let mut buffers = Vec::new();
        for (index, allocation) in allocations.iter().enumerate() {
            let usage = match Memory(index) {
                Program::STEP => Usage::Uniform,
                _ => Usage::Storage,
            };
            let buffer = device.buffer(&allocation.label, allocation.bytes, usage);
            buffers.push(Owned(buffer));
        }
        let (mut shapes, mut all) = (Vec::<u32>::new(), Vec::new());
        for dispatch in dispatches {
            let words = dispatch.shape.len().max(1).next_multiple_of(4);
            let shape = Binding {
                number: binding::SHAPE,
                memory: Memory(buffers.len()),
                offset: 4 * shapes.len() as u64,
                size: NonZeroU64::new(4 * words as u64),
            };
            let end = shapes.len() + words.next_multiple_of(ALIGNMENT);
            shapes.extend(&dispatch.shape);
            shapes.resize(end, 0);
            let bindings = [&[shape], &dispatch.bindings[..]].concat();
            all.push((dispatch.kernel.clone(), bindings));
        }
        let shapes: &[u8] = bytemuck::cast_slice(&shapes);
        let buffer = device.buffer("the kernels' shapes", shapes.len() as u64, Usage::Uniform);
        device.write(&buffer, 0, shapes);
        device.flush();
        buffers.push(Owned(buffer));
        Self {
            gpu: gpu.clone(),
            buffers,
            bound: all.iter().map(|_| None).collect(),
            unbound: (0..all.len()).collect(),
            dispatches: all,
        }
    }

    pub(crate) fn is_bound(&self) -> bool {
        self.unbound.is_empty()
    }

    /// Binds every dispatch whose kernel has been compiled.
    pub(crate) fn bind(&mut self) {
        self.unbound.retain(|&index| {
            let (kernel, bindings) = &self.dispatches[index];
            let Some(pipeline) = self.gpu.pipelines.ready(kernel) else {
                return true;
            };
            let entries = bindings.iter().map(|binding| Entry {
                number: binding.number,
                buffer: &self.buffers[binding.memory.0].0,
                offset: binding.offset,
                size: binding.size,
            });
            let group = (self.gpu.device).bind(&pipeline, &entries.collect::<Vec<_>>());
            self.bound[index] = Some((pipeline, group));
            false
        });
    }

    /// Puts a new buffer in the place of one, and gives the old.
    pub(crate) fn replace(&mut self, memory: Memory, new: &Allocation) -> Owned {
        let buffer = (self.gpu.device).buffer(&new.label, new.bytes, Usage::Storage);
        std::mem::replace(&mut self.buffers[memory.0], Owned(buffer))
    }

    /// Has every dispatch bound again.
    pub(crate) fn unbind(&mut self) {
        self.unbound = (0..self.dispatches.len()).collect();
    }

    /// Adds a dispatch of a kernel that is no program's, bound to whole buffers from number 0 on.
    pub(crate) fn add(&mut self, pipeline: &Pipeline, buffers: &[Memory]) -> usize {
        let entries = (0..).zip(buffers).map(|(number, &memory)| Entry {
            number,
            buffer: &self[memory],
            offset: 0,
            size: None,
        });
        let group = (self.gpu.device).bind(pipeline, &entries.collect::<Vec<_>>());
        self.bound.push(Some((pipeline.clone(), group)));
        self.bound.len() - 1
    }

    pub(crate) fn calls(&self, launches: &[Launch]) -> Result<Vec<Call<'_>>> {
        let call = |launch: &Launch| match self.bound.get(launch.dispatch) {
            Some(Some((pipeline, group))) => Ok((pipeline, group, launch.groups)),
            _ => Err(Code::Internal.error("a step was started before its kernels were compiled")),
        };
        launches.iter().map(call).collect()
    }

    /// How many buffers, pipelines and bind groups have been made.
    #[cfg(test)]
    pub(crate) fn made(&self) -> [usize; 3] {
        let (pipelines, groups) = (self.gpu.pipelines.started(), self.bound.iter().flatten());
        [self.buffers.len(), pipelines.len(), groups.count()]
    }
}

impl Index<Memory> for Resources {
    type Output = Buffer;

    fn index(&self, memory: Memory) -> &Buffer {
        &self.buffers[memory.0].0
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        self.buffers.clear();
        self.gpu.device.settle();
    }
}
