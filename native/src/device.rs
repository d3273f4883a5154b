//! Choosing what runs a plan.

use std::sync::Arc;

use clap::{Args, ValueEnum};
use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Backend, Code, Error, Plan, Result};
use tokenrail_gpu::{Gpu, GpuBackend};

use crate::output;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Choice {
    /// A hardware GPU if there is one, and otherwise the CPU
    Auto,
    /// SIMD kernels on threads
    Cpu,
    /// Vulkan, Metal or Direct3D 12 through wgpu, software adapters included
    Wgpu,
    /// Not in this build
    Cuda,
    /// Not in this build
    Metal,
}

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub(crate) struct DeviceArgs {
    /// What runs the model
    #[arg(long, value_enum, default_value = "auto")]
    backend: Choice,
    /// Threads of the CPU back end [default: chosen for this machine]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl DeviceArgs {
    pub(crate) async fn open(&self) -> Result<Device> {
        match self.backend {
            Choice::Cpu => Ok(self.cpu()),
            Choice::Wgpu => Ok(Device::Gpu(Box::new(Gpu::open().await?))),
            Choice::Cuda => Err(not_built("cuda")),
            Choice::Metal => Err(not_built("metal")),
            Choice::Auto => match Gpu::open().await {
                Ok(gpu) if gpu.is_software() => Ok(self.cpu()),
                Ok(gpu) => Ok(Device::Gpu(Box::new(gpu))),
                Err(error) if error.code() == Code::BackendUnavailable => Ok(self.cpu()),
                Err(error) => Ok(self.cpu_after(&error)),
            },
        }
    }

    /// The device to try next after `device` failed with `error`, or else that error.
    pub(crate) fn fall_back(&self, device: &Device, error: Error) -> Result<Device> {
        let was_our_choice = self.backend == Choice::Auto && matches!(device, Device::Gpu(_));
        if error.code().blames_device() && was_our_choice {
            Ok(self.cpu_after(&error))
        } else {
            Err(error)
        }
    }

    fn cpu(&self) -> Device {
        let threads = self.threads.map_or(0, usize::from);
        Device::Cpu { threads }
    }

    fn cpu_after(&self, error: &Error) -> Device {
        output::note(format_args!(
            "warning: using the CPU, because the GPU failed: {error}"
        ));
        self.cpu()
    }
}

/// With no desktop session, Mesa's device-selection layer prints Wayland errors to stderr. This
/// turns the layer off there, unless the user has given it something to select.
///
/// # Safety
///
/// It changes the environment, so no other thread may be running.
pub(crate) unsafe fn quieten_headless_mesa() {
    let reasons_to_keep = ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"];
    let is_unset = |name| std::env::var_os(name).is_none();
    if cfg!(target_os = "linux") && reasons_to_keep.into_iter().all(is_unset) {
        // SAFETY: the caller is the only thread.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

fn not_built(name: &str) -> Error {
    Code::BackendUnavailable.error(format!(
        "the {name} back end is not in this build; `--backend wgpu` runs on the same GPUs"
    ))
}

/// Something that can make back ends.
pub(crate) enum Device {
    /// With 0 threads, the back end chooses.
    Cpu {
        threads: usize,
    },
    Gpu(Box<Gpu>),
}

/// A back end, and what a measurement should say of it.
pub(crate) struct Created {
    pub(crate) backend: Box<dyn Backend>,
    /// The value of `--backend` that asks for it.
    pub(crate) name: &'static str,
    pub(crate) hardware: String,
}

impl Device {
    pub(crate) async fn create(&self, plan: Arc<Plan>) -> Result<Created> {
        Ok(match self {
            Self::Cpu { threads } => {
                let cpu = CpuBackend::new(plan, *threads)?;
                Created {
                    name: "cpu",
                    hardware: format!("{}, threads: {}", cpu.instruction_set(), cpu.threads()),
                    backend: Box::new(cpu),
                }
            }
            Self::Gpu(gpu) => Created {
                name: "wgpu",
                hardware: self.describe(),
                backend: Box::new(GpuBackend::new(gpu, plan).await?),
            },
        })
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Cpu { .. } => "the CPU".to_owned(),
            Self::Gpu(gpu) if gpu.is_software() => format!("{}, in software", gpu.name()),
            Self::Gpu(gpu) => gpu.name(),
        }
    }
}
