//! Finding a device, and waiting for it.

use std::sync::Arc;

use tokenrail_dispatch::Tuning;
use tokenrail_error::{Code, Result};
use tokenrail_shaders::{Matmul, Matvec, Variants};

use crate::faults::Health;
use crate::pipelines::Pipelines;

/// An open device, which any number of back ends may share. Once it is lost, open another.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) health: Arc<Health>,
    pub(crate) pipelines: Arc<Pipelines>,
    pub(crate) info: wgpu::AdapterInfo,
}

impl Gpu {
    /// Opens the most powerful adapter. With none, the error is `BackendUnavailable`.
    pub async fn open() -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends: wgpu::Backends::PRIMARY,
            // A debug build would otherwise look for the driver's validation layers.
            flags: wgpu::InstanceFlags::empty().with_env(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let Ok(adapter) = instance.request_adapter(&options).await else {
            let cause = match cfg!(target_arch = "wasm32") {
                true => "this browser offers no WebGPU adapter to this page",
                false => "no GPU with a Vulkan, Metal or DirectX 12 driver was found",
            };
            return Err(Code::BackendUnavailable.error(format!("{cause}; use the cpu back end")));
        };

        // Larger bindings mean fewer shards and longer contexts. The kernels need nothing else
        // beyond WebGPU's defaults, and asking for no more makes every device check that.
        let offered = adapter.limits();
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & wgpu::Features::SUBGROUP,
            required_limits: wgpu::Limits {
                max_buffer_size: offered.max_buffer_size,
                max_storage_buffer_binding_size: offered.max_storage_buffer_binding_size,
                ..wgpu::Limits::default().or_worse_values_from(&offered)
            },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = adapter.request_device(&descriptor).await.map_err(|error| {
            let message = format!("the GPU could not be opened ({error}); use the cpu back end");
            Code::BackendFailed.error(message)
        })?;
        Ok(Self {
            health: Health::watch(&device),
            pipelines: Arc::default(),
            info: adapter.get_info(),
            device,
            queue,
        })
    }

    /// What the adapter calls itself.
    pub fn name(&self) -> String {
        // Browsers mostly withhold the description, and give a vendor and an architecture.
        #[cfg(target_arch = "wasm32")]
        if let ("", Some(device)) = (self.info.name.as_str(), self.device.as_webgpu()) {
            let info = device.adapter_info();
            let name = format!("{} {}", info.vendor(), info.architecture());
            return match name.trim() {
                "" => "WebGPU".to_owned(),
                name => name.to_owned(),
            };
        }
        self.info.name.clone()
    }

    /// Whether the adapter is emulated on the CPU, and so far slower than the CPU back end.
    pub fn is_software(&self) -> bool {
        self.info.device_type == wgpu::DeviceType::Cpu
    }

    pub(crate) fn tuning(&self) -> Tuning {
        let limits = self.device.limits();
        let max_binding = limits.max_storage_buffer_binding_size;
        Tuning {
            variants: Variants {
                matvec: Matvec {
                    packed_dots: false,
                    subgroups: self.device.features().contains(wgpu::Features::SUBGROUP),
                },
                matmul: Matmul::Floats,
            },
            max_binding: max_binding.min(limits.max_buffer_size),
            max_shard: u64::MAX,
            max_groups: limits.max_compute_workgroups_per_dimension,
            // Windows resets a GPU after two seconds. The first is a third of a second at 100
            // GFLOP/s, which is slow for an integrated GPU.
            budget: if self.is_software() { 1 << 28 } else { 1 << 34 },
            memory_is_short: false,
        }
    }

    /// Natively, blocks until all that was submitted has run, and runs its callbacks. A browser runs
    /// them from its event loop.
    pub(crate) fn drive(&self) {
        // `wgpu::Device::poll` panics if the device is lost meanwhile. This one returns the error,
        // after giving it to the device-lost callback.
        #[cfg(not(target_arch = "wasm32"))]
        if let Some(device) = self.device.as_core()
            && let Err(error) = device.poll(wgpu::wgt::PollType::wait_indefinitely())
        {
            self.health.lose(&error.to_string());
        }
    }
}
