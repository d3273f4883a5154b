//! What a model can run on in a browser.

use std::sync::Arc;

use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Backend, Code, Plan, Result};
use tokenrail_gpu::{Gpu, GpuBackend};

pub(crate) enum Device {
    Gpu(Box<Gpu>),
    Cpu,
}

impl Device {
    /// The device that was asked for by name, even if it is a software adapter.
    pub(crate) async fn named(name: &str) -> Result<Self> {
        match name {
            "webgpu" => Ok(Self::Gpu(Box::new(Gpu::open().await?))),
            "cpu" => Ok(Self::Cpu),
            _ => Err(Code::InvalidRequest.error(format!(
                "`backend` is \"auto\", \"webgpu\" or \"cpu\", not {name:?}"
            ))),
        }
    }

    /// A GPU that is worth preferring to the CPU.
    pub(crate) async fn hardware() -> Result<Self> {
        let gpu = Gpu::open().await?;
        match gpu.is_software() {
            true => Err(Code::BackendUnavailable.error(format!(
                "the only WebGPU adapter ({}) is emulated in software, and slower than the CPU",
                gpu.name()
            ))),
            false => Ok(Self::Gpu(Box::new(gpu))),
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Gpu(_) => "webgpu",
            Self::Cpu => "cpu",
        }
    }

    /// A back end for a model. A GPU has to pass its self-check first.
    pub(crate) async fn backend(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        match self {
            Self::Gpu(gpu) => Ok(Box::new(GpuBackend::checked(gpu, plan).await?)),
            Self::Cpu => self.unchecked(plan).await,
        }
    }

    /// A back end whose results the caller will check itself.
    pub(crate) async fn unchecked(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Gpu(gpu) => Box::new(GpuBackend::new(gpu, plan).await?),
            Self::Cpu => Box::new(CpuBackend::new(plan, 0)?),
        })
    }
}
