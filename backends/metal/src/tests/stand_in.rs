//! A device that isn't Apple's. It gets the same buffers, copies and arguments, but runs the WGSL
//! through wgpu, so all is executed except the MSL and `apple.rs`.
//!
//! It counts a command buffer as running until it has been waited for, and panics if the host looks at
//! a buffer that one of those uses. On a Mac that would be a race.

use std::cell::Cell;
use std::rc::Rc;

use pollster::block_on;
use tokenrail_error::{Code, Result};
use tokenrail_shaders::Kernel;
use tokenrail_test_support::skip;
use wgpu::BufferUsages;
use wgpu::util::DeviceExt;

use crate::Metal;
use crate::call::Argument;
use crate::device::{Abilities, Call, Commands, Device, Transfer};
use crate::translate::Translation;

pub(super) const FREE_BYTES: u64 = 64 << 20;
const MATRICES: wgpu::Features = wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(wgpu::Features::SHADER_F16)
    .union(wgpu::Features::SUBGROUP);

/// What a device has been asked to do.
#[derive(Default)]
pub(super) struct Log {
    /// Command buffers.
    pub(super) started: Cell<usize>,
    pub(super) waited: Cell<usize>,
    /// The count of those started before one that is to fail, and do nothing.
    pub(super) failing: Cell<Option<usize>>,
    pub(super) buffers: Cell<usize>,
    pub(super) bytes_read: Cell<u64>,
}

#[derive(Clone)]
pub(super) struct StandIn {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// A text to replace in the kernels.
    pub(super) edit: [&'static str; 2],
    /// Its kernels with matrices compile only if the adapter really has them.
    pub(super) claims_matrices: bool,
    pub(super) log: Rc<Log>,
}

/// One copy for the host and one for the device, each brought up to date when its turn comes.
pub(super) struct Buffer {
    gpu: StandIn,
    on_host: Vec<u8>,
    on_device: wgpu::Buffer,
    is_hosts_turn: Cell<bool>,
    /// Each command buffer that uses it holds a clone.
    users: Rc<()>,
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        assert_eq!(Rc::strong_count(&self.users), 1, "the host races the GPU");
        if !self.is_hosts_turn.replace(true) {
            self.on_host = self.gpu.read(&self.on_device);
        }
        &mut self.on_host
    }
}

pub(super) struct Running {
    uses: Vec<Rc<()>>,
    fails: bool,
}

impl Running {
    fn using<'a>(&mut self, buffer: &'a Buffer) -> &'a wgpu::Buffer {
        if buffer.is_hosts_turn.take() {
            (buffer.gpu.queue).write_buffer(&buffer.on_device, 0, &buffer.on_host);
        }
        self.uses.push(Rc::clone(&buffer.users));
        &buffer.on_device
    }
}

impl StandIn {
    pub(super) fn open() -> Option<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let adapter = block_on(instance.request_adapter(&Default::default()));
        let adapter = adapter.map_err(skip).ok()?;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & MATRICES,
            required_limits: adapter.limits(),
            // SAFETY: a fault of these features would harm only a test.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) = block_on(adapter.request_device(&descriptor)).unwrap();
        Some(Self {
            device,
            queue,
            edit: ["fn main"; 2],
            claims_matrices: false,
            log: Rc::default(),
        })
    }

    /// One that claims matrices, and has them.
    pub(super) fn with_matrices() -> Option<Self> {
        let mut gpu = Self::open()?;
        gpu.claims_matrices = gpu.device.features().contains(MATRICES);
        if !gpu.claims_matrices {
            skip("the adapter has no cooperative matrices");
        }
        gpu.claims_matrices.then_some(gpu)
    }

    pub(super) fn metal(&self) -> Metal {
        Metal::on(String::new(), self.clone())
    }

    fn holding(&self, contents: &[u8]) -> wgpu::Buffer {
        let copied = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.device
            .create_buffer_init(&wgpu::util::BufferInitDescriptor {
                label: None,
                contents,
                usage: BufferUsages::STORAGE | BufferUsages::UNIFORM | copied,
            })
    }

    fn read(&self, buffer: &wgpu::Buffer) -> Vec<u8> {
        let copy = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: buffer.size(),
            usage: BufferUsages::COPY_DST | BufferUsages::MAP_READ,
            mapped_at_creation: false,
        });
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, buffer.size());
        self.queue.submit([encoder.finish()]);
        copy.map_async(wgpu::MapMode::Read, .., |mapped| mapped.unwrap());
        let wait = wgpu::PollType::wait_indefinitely();
        self.device.poll(wait).unwrap();
        copy.get_mapped_range(..).unwrap().to_vec()
    }

    fn bind(&self, call: &Call<Self>, buffers: &[Buffer], by: &mut Running) -> wgpu::BindGroup {
        let place = |argument: &Argument| match argument {
            Argument::Buffer(memory, offset) => (by.using(&buffers[memory.0]).clone(), *offset),
            Argument::Words(words) => (self.holding(bytemuck::cast_slice(words)), 0),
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
    type Buffer = Buffer;
    type Running = Running;

    fn abilities(&self) -> Abilities {
        Abilities {
            has_simd_sums: false,
            has_simd_matrices: self.claims_matrices,
            max_buffer: 1 << 27,
            free_bytes: FREE_BYTES,
        }
    }

    fn compile(&self, kernel: &Kernel, _: &Translation) -> Result<Self::Pipeline> {
        let source = kernel.source().replace(self.edit[0], self.edit[1]);
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
        let module = self
            .device
            .create_shader_module(wgpu::ShaderModuleDescriptor {
                label: None,
                source: wgpu::ShaderSource::Wgsl(source.into()),
            });
        let pipeline = self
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
            });
        match block_on(scope.pop()) {
            Some(error) => Err(Code::BackendFailed.error(error.to_string())),
            None => Ok(pipeline),
        }
    }

    fn buffer(&self, bytes: u64) -> Result<Buffer> {
        self.log.buffers.update(|count| count + 1);
        let on_host = vec![0; bytes as usize];
        Ok(Buffer {
            gpu: self.clone(),
            on_device: self.holding(&on_host),
            on_host,
            is_hosts_turn: Cell::new(true),
            users: Rc::default(),
        })
    }

    fn start(&self, commands: &Commands<'_, Self>) -> Result<Running> {
        let (log, buffers) = (&self.log, commands.buffers);
        let mut running = Running {
            uses: Vec::new(),
            fails: log.failing.get() == Some(log.started.get()),
        };
        log.started.update(|count| count + 1);
        let staging = running.using(commands.staging);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        for it @ &Transfer { memory, bytes, .. } in commands.writes {
            let own = running.using(&buffers[memory.0]);
            encoder.copy_buffer_to_buffer(staging, it.staged_at, own, it.offset, bytes);
        }
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for &(call, [x, y, z]) in commands.launches {
            pass.set_pipeline(&call.kernel.pipeline);
            pass.set_bind_group(0, &self.bind(call, buffers, &mut running), &[]);
            pass.dispatch_workgroups(x, y, z);
        }
        drop(pass);
        for it @ &Transfer { memory, bytes, .. } in commands.reads {
            let own = running.using(&buffers[memory.0]);
            encoder.copy_buffer_to_buffer(own, it.offset, staging, it.staged_at, bytes);
            log.bytes_read.update(|count| count + bytes);
        }
        self.queue
            .submit((!running.fails).then(|| encoder.finish()));
        Ok(running)
    }

    fn wait(&self, running: Running) -> Result<()> {
        self.log.waited.update(|count| count + 1);
        match running.fails {
            true => Err(Code::BackendFailed.error("it was told to fail")),
            false => Ok(()),
        }
    }
}
