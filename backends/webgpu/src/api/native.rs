//! Vulkan, Metal and Direct3D 12, through wgpu. A wait blocks its thread.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use futures_channel::oneshot;
use futures_util::FutureExt;
use tokenrail_error::{Code, Error, Result, USE_THE_CPU};
use tokenrail_shaders::{Features, MatrixShape};
pub(crate) use wgpu::{BindGroup, Buffer, ComputePipeline as Pipeline, QuerySet};

use super::{Adapter, Call, Entry, Usage};
use crate::faults::{self, Health};

/// The percentage of the driver's budget past which an allocation fails. Otherwise a driver would
/// page to the host's memory, and a model that should be split would crawl instead.
const MEMORY_SHARE: u8 = 95;

const MATRICES: wgpu::Features = wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX;

/// Seconds since some moment.
pub(crate) fn now() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64()
}

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub(crate) raw: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    health: Arc<Health>,
}

/// Whether some calls succeeded.
#[derive(Clone, Debug)]
pub(crate) struct Answer(Result<()>);

impl Answer {
    pub(crate) async fn get(self) -> Result<()> {
        self.0
    }
}

/// A pipeline that has been asked for.
#[derive(Clone, Debug)]
pub(crate) struct Compiling(Result<Pipeline>);

impl Compiling {
    pub(crate) async fn get(self) -> Result<Pipeline> {
        self.0
    }
}

/// A staging buffer's bytes, on their way to the host.
pub(crate) struct Mapping {
    submission: Option<u64>,
    answer: oneshot::Receiver<bool>,
}

impl Mapping {
    /// Whether it succeeded, if it has ended.
    pub(crate) fn outcome(&mut self) -> Option<bool> {
        (&mut self.answer).now_or_never().map(|it| it == Ok(true))
    }

    /// Waits for its own submission and no later one, and says whether it succeeded.
    pub(crate) async fn wait(&mut self, device: &Device) -> bool {
        device.drive(self.submission);
        // A device that is lost never answers.
        !device.health.is_lost() && (&mut self.answer).await == Ok(true)
    }
}

pub(crate) struct Encoder(wgpu::CommandEncoder);

impl Encoder {
    /// One pass, whose start and end go to the two `timestamps`.
    pub(crate) fn pass(&mut self, calls: &[Call<'_>], timestamps: Option<&QuerySet>) {
        let writes = |query_set| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        };
        let mut pass = self.0.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: None,
            timestamp_writes: timestamps.map(writes),
        });
        for &(pipeline, group, [x, y, z]) in calls {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(x, y, z);
        }
    }

    pub(crate) fn resolve(&mut self, timestamps: &QuerySet, to: &Buffer) {
        self.0.resolve_query_set(timestamps, 0..2, to, 0);
    }

    pub(crate) fn copy(&mut self, from: &Buffer, bytes: Range<u64>, to: &Buffer, offset: u64) {
        let size = bytes.end - bytes.start;
        (self.0).copy_buffer_to_buffer(from, bytes.start, to, offset, size);
    }
}

impl Device {
    pub(crate) async fn open() -> Result<(Self, Adapter)> {
        Self::open_with(MEMORY_SHARE, is_apple).await
    }

    /// Only an adapter that `may_have_matrices` is asked for those.
    pub(crate) async fn open_with(
        memory_share: u8,
        may_have_matrices: fn(&wgpu::AdapterInfo) -> bool,
    ) -> Result<(Self, Adapter)> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends: wgpu::Backends::PRIMARY,
            // A debug build would otherwise look for the driver's validation layers.
            flags: wgpu::InstanceFlags::empty().with_env(),
            memory_budget_thresholds: wgpu::MemoryBudgetThresholds {
                for_resource_creation: Some(memory_share),
                for_device_loss: None,
            },
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let Ok(adapter) = instance.request_adapter(&options).await else {
            let message = "no GPU with a Vulkan, Metal or DirectX 12 driver was found";
            return Err(Code::BackendUnavailable
                .error(message)
                .advising(USE_THE_CPU));
        };

        // Larger bindings mean fewer shards and longer contexts. Only matrices need another limit
        // beyond WebGPU's defaults, and asking for no more makes every device check that.
        let offered = adapter.limits();
        let optional = [
            wgpu::Features::SUBGROUP,
            wgpu::Features::SHADER_F16,
            wgpu::Features::TIMESTAMP_QUERY,
        ];
        let [subgroups, f16, has_timestamps] = optional.map(|it| adapter.features().contains(it));
        let matrices = may_have_matrices(&adapter.get_info()) && has_matrices(&adapter);
        let mut descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & (optional[0] | optional[1] | optional[2]),
            required_limits: wgpu::Limits {
                max_buffer_size: offered.max_buffer_size,
                max_storage_buffer_binding_size: offered.max_storage_buffer_binding_size,
                ..wgpu::Limits::default().or_worse_values_from(&offered)
            },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        if matrices {
            descriptor.required_features |= MATRICES;
            descriptor
                .required_limits
                .max_compute_workgroup_storage_size = offered.max_compute_workgroup_storage_size;
            // SAFETY: the only such feature is that of matrices. Their one kernel uses them a whole
            // subgroup at a time, in a shape that the adapter lists, and within their arrays.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let opened = adapter.request_device(&descriptor).await;
        let (raw, queue) = opened.map_err(|error| faults::unopened(&error.to_string()))?;

        let health = Arc::new(Health::default());
        let watcher = Arc::clone(&health);
        raw.set_device_lost_callback(move |_, cause| watcher.lose(&cause));
        let watcher = Arc::clone(&health);
        raw.on_uncaptured_error(Arc::new(move |error| watcher.report(translate(&error))));

        let (info, limits) = (adapter.get_info(), raw.limits());
        let adapter = Adapter {
            identity: format!("{info:?}"),
            is_software: info.device_type == wgpu::DeviceType::Cpu,
            name: info.name,
            features: Features {
                subgroups,
                // Where the device has no instruction for it, naga writes it out.
                packed_dots: true,
                f16,
                matrices: matrices.then_some(MatrixShape::APPLE),
            },
            has_timestamps,
            max_binding: (limits.max_storage_buffer_binding_size).min(limits.max_buffer_size),
            max_groups: limits.max_compute_workgroups_per_dimension,
        };
        Ok((Self { raw, queue, health }, adapter))
    }

    /// What has gone wrong outside any [guard](Self::guard).
    pub(crate) fn check(&self) -> Result<()> {
        self.health.check()
    }

    /// Catches every fault of `work`. That ties a fault to the back end that caused it, when several
    /// share a device.
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> T) -> (T, Answer) {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let [invalid, internal, memory] =
            [Validation, Internal, OutOfMemory].map(|kind| self.raw.push_error_scope(kind));
        let result = work();
        // Out of memory comes first, as each use of a buffer that wasn't made is a further fault.
        let faults = [memory, internal, invalid].map(|scope| scope.pop().now_or_never().flatten());
        let first = faults.iter().flatten().next().map(translate);
        (result, Answer(first.map_or(Ok(()), Err)))
    }

    pub(crate) fn buffer(&self, label: &str, size: u64, usage: Usage) -> Buffer {
        use wgpu::BufferUsages as Uses;
        let storage = Uses::STORAGE | Uses::COPY_SRC | Uses::COPY_DST;
        self.raw.create_buffer(&wgpu::BufferDescriptor {
            label: Some(label),
            size,
            usage: match usage {
                Usage::Storage => storage,
                Usage::Uniform => storage | Uses::UNIFORM,
                Usage::Staging => Uses::MAP_READ | Uses::COPY_DST,
                Usage::Timestamps => Uses::QUERY_RESOLVE | Uses::COPY_SRC,
            },
            mapped_at_creation: false,
        })
    }

    pub(crate) fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) {
        self.queue.write_buffer(buffer, offset, bytes);
    }

    /// Starts the copies of what was written.
    pub(crate) fn flush(&self) {
        self.queue.submit([]);
    }

    pub(crate) fn compile(&self, label: &str, source: &str) -> Compiling {
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: Some(label),
            source: wgpu::ShaderSource::Wgsl(source.into()),
        };
        // The counter that naga adds to every loop stops drivers from unrolling it.
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        let (pipeline, Answer(answer)) = self.guard(|| {
            // SAFETY: every loop in the kernels counts up to a size far below 2³², so none is
            // endless. Bounds checks stay on.
            let module = unsafe { self.raw.create_shader_module_trusted(descriptor, checks) };
            (self.raw).create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(label),
                layout: None,
                module: &module,
                entry_point: Some("main"),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    // Kernels write workgroup memory before they read it.
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            })
        });
        Compiling(answer.map(|()| pipeline))
    }

    pub(crate) fn bind(&self, pipeline: &Pipeline, entries: &[Entry<'_>]) -> BindGroup {
        let entries = entries.iter().map(|entry| wgpu::BindGroupEntry {
            binding: entry.number,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: entry.buffer,
                offset: entry.offset,
                size: entry.size,
            }),
        });
        self.raw.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        })
    }

    /// Room for two.
    pub(crate) fn timestamps(&self) -> QuerySet {
        self.raw.create_query_set(&wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count: 2,
        })
    }

    /// Seconds in one count of a timestamp.
    pub(crate) fn tick(&self) -> f64 {
        1e-9 * f64::from(self.queue.get_timestamp_period())
    }

    pub(crate) fn encoder(&self) -> Encoder {
        Encoder(self.raw.create_command_encoder(&Default::default()))
    }

    pub(crate) fn submit(&self, encoder: Encoder) {
        self.queue.submit([encoder.0.finish()]);
    }

    /// Submits work that fills the start of a staging buffer, and asks for those bytes.
    pub(crate) fn submit_and_map(&self, encoder: Encoder, staging: &Buffer, bytes: u64) -> Mapping {
        // Only wgpu's core gives the submission's number in the form that its `poll` takes.
        let commands = encoder.0.finish().as_core();
        let submission = (self.queue.as_core()).and_then(|queue| queue.submit(commands.as_slice()));
        let (sender, answer) = oneshot::channel();
        let tell = |result: std::result::Result<_, _>| _ = sender.send(result.is_ok());
        staging.map_async(wgpu::MapMode::Read, ..bytes, tell);
        Mapping { submission, answer }
    }

    /// The start of a buffer that is mapped.
    pub(crate) fn read(&self, staging: &Buffer, bytes: u64) -> Option<Vec<u8>> {
        Some(staging.get_mapped_range(..bytes).ok()?.to_vec())
    }

    /// Waits for all work. Only then is a loss noticed, and the memory of destroyed buffers freed.
    pub(crate) fn settle(&self) {
        self.drive(None);
    }

    /// Blocks until a submission has run, or else all have, and runs their callbacks.
    fn drive(&self, submission_index: Option<u64>) {
        use wgpu::wgc::device::WaitIdleError::WrongSubmissionIndex;
        let wait = wgpu::wgt::PollType::Wait {
            submission_index,
            timeout: None,
        };
        // `wgpu::Device::poll` panics if the device is lost meanwhile. This one returns the error,
        // after giving it to the device-lost callback.
        match self.raw.as_core().map(|device| device.poll(wait)) {
            // It was refused, which its guard has caught.
            Some(Err(WrongSubmissionIndex(..))) if submission_index.is_some() => self.settle(),
            Some(Err(error)) => self.health.lose(&error.to_string()),
            _ => {}
        }
    }
}

/// Matrices are used only on Apple's own GPUs. wgpu also offers them on Macs that have none, and on
/// Vulkan. There they put a kernel under the Vulkan memory model, whose rules for workgroup memory
/// naga doesn't follow, so barriers would promise nothing.
fn is_apple(info: &wgpu::AdapterInfo) -> bool {
    info.backend == wgpu::Backend::Metal && info.name.starts_with("Apple M")
}

/// Whether it multiplies matrices of [`MatrixShape::APPLE`].
fn has_matrices(adapter: &wgpu::Adapter) -> bool {
    use wgpu::CooperativeScalarType::{F16, F32};
    let fits = |it: &wgpu::CooperativeMatrixProperties| {
        [it.m_size, it.n_size, it.k_size] == [8; 3] && (it.ab_type, it.cr_type) == (F16, F32)
    };
    adapter.features().contains(MATRICES)
        && adapter.cooperative_matrix_properties().iter().any(fits)
}

fn translate(error: &wgpu::Error) -> Error {
    match error {
        wgpu::Error::OutOfMemory { .. } => faults::out_of_memory(),
        wgpu::Error::Validation { description, .. } | wgpu::Error::Internal { description, .. } => {
            faults::failed(description)
        }
    }
}
