//! The back end on a device that isn't Apple's. It gets the same buffers and arguments, but runs the
//! WGSL through wgpu, so all is executed except the MSL and `apple.rs`.

use std::sync::Arc;

use pollster::block_on;
use tokenrail_conformance::check_replay;
use tokenrail_dispatch::Allocation;
use tokenrail_error::{Code, Result};
use tokenrail_models::Shape;
use tokenrail_shaders::Kernel;
use tokenrail_test_support::skip;
use wgpu::BufferUsages;
use wgpu::util::DeviceExt;

use crate::Metal;
use crate::backend::{Abilities, Call, Device, Queue};
use crate::call::Argument;
use crate::translate::Translation;

const FREE_BYTES: u64 = 64 << 20;

#[derive(Clone)]
struct StandIn {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// A text to replace in the kernels.
    edit: [&'static str; 2],
}

impl StandIn {
    fn buffer(&self, contents: &[u8]) -> wgpu::Buffer {
        self.device
            .create_buffer_init(&wgpu::util::BufferInitDescriptor {
                label: None,
                contents,
                usage: BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_SRC,
            })
    }

    fn bind(
        &self,
        call: &Call<wgpu::ComputePipeline>,
        buffers: &[wgpu::Buffer],
    ) -> wgpu::BindGroup {
        let place = |argument: &Argument| match argument {
            Argument::Buffer(memory, offset) => (buffers[memory.0].clone(), *offset),
            Argument::Words(words) => (self.buffer(bytemuck::cast_slice(words)), 0),
        };
        let places: Vec<_> = call.arguments.iter().map(place).collect();
        let numbered = call.kernel.translation.bindings.iter().zip(&places);
        let entries = numbered.map(|(&binding, (buffer, offset))| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset: *offset,
                size: None,
            }),
        });
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &call.kernel.pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        })
    }
}

impl Device for StandIn {
    type Pipeline = wgpu::ComputePipeline;
    type Queue = Copies;

    fn abilities(&self) -> Abilities {
        Abilities {
            has_simd_sums: false,
            max_buffer: 1 << 27,
            free_bytes: FREE_BYTES,
        }
    }

    fn compile(&self, kernel: &Kernel, _: &Translation) -> Result<Self::Pipeline> {
        let source = kernel.source().replace(self.edit[0], self.edit[1]);
        let module = self
            .device
            .create_shader_module(wgpu::ShaderModuleDescriptor {
                label: None,
                source: wgpu::ShaderSource::Wgsl(source.into()),
            });
        Ok(self
            .device
            .create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: None,
                module: &module,
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            }))
    }

    fn queue(&self, allocations: &[Allocation]) -> Result<Copies> {
        let zeros = |allocation: &Allocation| vec![0; allocation.bytes as usize];
        Ok(Copies(
            self.clone(),
            allocations.iter().map(zeros).collect(),
        ))
    }
}

/// The host's buffers, which go to the device and back for each command buffer.
struct Copies(StandIn, Vec<Vec<u8>>);

impl Queue<wgpu::ComputePipeline> for Copies {
    type Buffer = Vec<u8>;

    fn start(&mut self, launches: &[(&Call<wgpu::ComputePipeline>, [u32; 3])]) -> Result<()> {
        let Self(gpu, held) = self;
        let buffers: Vec<_> = held.iter().map(|bytes| gpu.buffer(bytes)).collect();
        let results = gpu.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: buffers.iter().map(wgpu::Buffer::size).sum(),
            usage: BufferUsages::COPY_DST | BufferUsages::MAP_READ,
            mapped_at_creation: false,
        });
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for &(call, [x, y, z]) in launches {
            pass.set_pipeline(&call.kernel.pipeline);
            pass.set_bind_group(0, &gpu.bind(call, &buffers), &[]);
            pass.dispatch_workgroups(x, y, z);
        }
        drop(pass);
        let mut offset = 0;
        for buffer in &buffers {
            encoder.copy_buffer_to_buffer(buffer, 0, &results, offset, buffer.size());
            offset += buffer.size();
        }
        gpu.queue.submit([encoder.finish()]);
        results.map_async(wgpu::MapMode::Read, .., |mapped| mapped.unwrap());
        gpu.device
            .poll(wgpu::PollType::wait_indefinitely())
            .unwrap();
        let mut results = &results.get_mapped_range(..).unwrap()[..];
        for bytes in held {
            std::io::Read::read_exact(&mut results, bytes).unwrap();
        }
        Ok(())
    }

    fn buffer(&self, allocation: &Allocation) -> Result<Vec<u8>> {
        Ok(vec![0; allocation.bytes as usize])
    }

    fn free_bytes(&self) -> u64 {
        FREE_BYTES.saturating_sub(self.1.iter().map(|bytes| bytes.len() as u64).sum())
    }

    fn settled(&mut self) -> Result<&mut [Vec<u8>]> {
        Ok(&mut self.1)
    }
}

fn open(edit: [&'static str; 2]) -> Option<Metal> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let adapter = block_on(instance.request_adapter(&Default::default()));
    let adapter = adapter.map_err(skip).ok()?;
    let (device, queue) = block_on(adapter.request_device(&Default::default())).unwrap();
    Some(Metal::on(
        String::new(),
        StandIn {
            device,
            queue,
            edit,
        },
    ))
}

#[test]
fn a_transformer_gives_the_references_results_whole_and_op_by_op() {
    let Some(metal) = open(["fn main"; 2]) else {
        return;
    };
    let verdict = block_on(check_replay("", async |plan, _| metal.backend(plan)));
    assert_eq!(verdict.failure, None);
}

#[test]
fn a_wrong_kernel_fails_the_self_check_and_a_large_model_is_refused() {
    let Some(metal) = open(["* shape.scale;", "* 0.5;"]) else {
        return;
    };
    let plan = tokenrail_conformance::plans().next().unwrap().unwrap();
    metal.backend(Arc::clone(&plan)).unwrap();
    let error = block_on(metal.checked(plan)).err().unwrap();
    assert!(error.to_string().contains("self-check (embed"), "{error}");

    let plan = Shape::ALL[0].plan(None, Default::default(), 16).unwrap();
    assert!(plan.weight_bytes() > FREE_BYTES);
    assert_eq!(metal.backend(plan).err().unwrap().code(), Code::OutOfMemory);
}
