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
                Err(error) => {
                    output::note(fallback_warning(&error));
                    Ok(self.cpu())
                }
            },
        }
    }

    /// Makes an attempt on a device. If `auto` chose a GPU and that fails, it warns and tries the CPU.
    pub(crate) async fn settle_on(
        &self,
        device: Device,
        mut attempt: impl AsyncFnMut(&Device) -> Result<Created>,
        warn: impl FnOnce(String),
    ) -> Result<Created> {
        let was_our_choice = self.backend == Choice::Auto && matches!(device, Device::Gpu(_));
        match attempt(&device).await {
            Err(error) if was_our_choice && error.code().blames_device() => {
                drop(device);
                warn(fallback_warning(&error));
                attempt(&self.cpu()).await
            }
            outcome => outcome,
        }
    }

    fn cpu(&self) -> Device {
        let threads = self.threads.map_or(0, usize::from);
        Device::Cpu { threads }
    }
}

fn fallback_warning(error: &Error) -> String {
    // The advice in the GPU's error is being taken.
    let cause = error.to_string().replace("; use the cpu back end", "");
    format!("warning: using the CPU instead of the GPU: {cause}")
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
    /// A back end for a model. A GPU has to pass its self-check first.
    pub(crate) async fn create(&self, plan: Arc<Plan>) -> Result<Created> {
        self.make(plan, true).await
    }

    /// A back end whose results the caller will check itself.
    pub(crate) async fn create_unchecked(&self, plan: Arc<Plan>) -> Result<Created> {
        self.make(plan, false).await
    }

    async fn make(&self, plan: Arc<Plan>, checked: bool) -> Result<Created> {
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
                backend: Box::new(match checked {
                    true => GpuBackend::checked(gpu, plan).await?,
                    false => GpuBackend::new(gpu, plan).await?,
                }),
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use pollster::block_on;
    use tokenrail_engine::{LoadOptions, Model};
    use tokenrail_gpu::sabotage::Narrowing;

    use super::*;
    use crate::files::ModelFiles;

    /// The back end that a choice ends on when the GPU is `gpu`, and its warning.
    fn settle(backend: Choice, gpu: &Gpu) -> Result<(&'static str, String)> {
        let tiny = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/tiny-llama");
        let mut files = ModelFiles::locate(tiny)?;
        let source = files.source();
        let model = block_on(Model::open(&mut files, &source, &LoadOptions::default()))?;
        let attempt = async |device: &Device| device.create(Arc::clone(model.plan())).await;
        let (threads, mut warning) = (None, String::new());
        let (args, device) = (
            DeviceArgs { backend, threads },
            Device::Gpu(Box::new(gpu.clone())),
        );
        let created = block_on(args.settle_on(device, attempt, |text| warning = text))?;
        Ok((created.name, warning))
    }

    #[test]
    fn auto_leaves_a_faulty_gpu_and_says_why_but_a_named_one_fails() {
        let Ok(gpu) = block_on(Gpu::open()) else {
            assert!(std::env::var_os("CI").is_none(), "there is no GPU adapter");
            return writeln!(std::io::stderr(), "skipped: there is no GPU adapter").unwrap();
        };
        assert_eq!(settle(Choice::Auto, &gpu), Ok(("wgpu", String::new())));
        let check = |gpu: &Gpu, code, cause| {
            let (name, warning) = settle(Choice::Auto, gpu).unwrap();
            assert!(
                name == "cpu" && warning.contains(cause),
                "{name}: {warning}"
            );
            let error = settle(Choice::Wgpu, gpu).unwrap_err();
            assert!(
                error.code() == code && error.to_string().contains(cause),
                "{error}"
            );
        };
        let narrowed = gpu.narrowing(Narrowing::ManyRows);
        check(&narrowed, Code::BackendFailed, "self-check (linear BF16");
        let invalid = gpu.editing(&[("fn main", "fn fn")]);
        check(&invalid, Code::BackendFailed, "Validation");
        gpu.lose();
        check(&gpu, Code::DeviceLost, "lost");
    }
}
