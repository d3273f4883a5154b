//! The GPU back ends, behind one type.

use std::sync::Arc;

#[cfg(feature = "cuda")]
use tokenrail_cuda::{Cuda, CudaBackend};
use tokenrail_engine::{Backend, Code, Error, Plan, Result};

use super::Choice;

/// An open GPU.
pub(crate) enum Gpu {
    Wgpu(Box<tokenrail_webgpu::Gpu>),
    #[cfg(feature = "cuda")]
    Cuda(Cuda),
    #[cfg(feature = "metal")]
    Metal(tokenrail_metal::Metal),
}

impl Gpu {
    pub(super) async fn open(choice: Choice) -> Result<Self> {
        Ok(match choice {
            Choice::Wgpu => Self::Wgpu(Box::new(tokenrail_webgpu::Gpu::open().await?)),
            #[cfg(feature = "cuda")]
            Choice::Cuda => Self::Cuda(Cuda::open(&tokenrail_cuda::Options {
                graphs: true,
                cache: crate::files::user_caches().map(|caches| caches.join("tokenrail")),
            })?),
            #[cfg(feature = "metal")]
            Choice::Metal => Self::Metal(tokenrail_metal::Metal::open()?),
            other => return Err(not_built(other)),
        })
    }

    pub(super) fn choice(&self) -> Choice {
        match self {
            Self::Wgpu(_) => Choice::Wgpu,
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => Choice::Cuda,
            #[cfg(feature = "metal")]
            Self::Metal(_) => Choice::Metal,
        }
    }

    /// The same GPU with its graphs turned off, if it has any.
    pub(super) fn without_graphs(&self) -> Option<Self> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => Some(Self::Cuda(gpu.without_graphs())),
            _ => None,
        }
    }

    /// Whether it is emulated, and so far slower than the CPU back end.
    pub(super) fn is_software(&self) -> bool {
        matches!(self, Self::Wgpu(gpu) if gpu.is_software())
    }

    /// Whether wgpu would do better on the same GPU.
    pub(super) fn is_slow_at_prompts(&self) -> bool {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => !gpu.has_tensor_cores(),
            _ => false,
        }
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::Wgpu(gpu) if gpu.is_software() => format!("{}, in software", gpu.name()),
            Self::Wgpu(gpu) => gpu.name(),
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => gpu.name(),
            #[cfg(feature = "metal")]
            Self::Metal(gpu) => gpu.name().to_owned(),
        }
    }

    /// Its description, and any choice of kernels.
    pub(super) fn with_kernels(&self) -> String {
        match self {
            Self::Wgpu(gpu) => format!("{}; {}", self.describe(), gpu.variants()),
            #[cfg(feature = "metal")]
            Self::Metal(gpu) if gpu.uses_matrices() => format!("{}; matmul matrices", gpu.name()),
            #[cfg(any(feature = "cuda", feature = "metal"))]
            _ => self.describe(),
        }
    }

    /// A back end for all of a plan.
    pub(super) async fn backend(&self, plan: Arc<Plan>, checked: bool) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Wgpu(gpu) if checked => Box::new(gpu.checked(plan).await?),
            Self::Wgpu(gpu) => Box::new(gpu.backend(plan).await?),
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) if checked => Box::new(CudaBackend::checked(gpu, plan).await?),
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => Box::new(CudaBackend::new(gpu, plan)?),
            #[cfg(feature = "metal")]
            Self::Metal(gpu) if checked => {
                let warn = |note| crate::output::note(format_args!("warning: {note}"));
                gpu.checked(plan, warn).await?
            }
            #[cfg(feature = "metal")]
            Self::Metal(gpu) => gpu.backend(plan)?,
        })
    }
}

/// Whether someone might expect CUDA to be used.
pub(super) fn has_nvidia_driver() -> bool {
    #[cfg(feature = "cuda")]
    return Cuda::has_driver();
    #[cfg(not(feature = "cuda"))]
    false
}

fn not_built(choice: Choice) -> Error {
    Code::BackendUnavailable.error(format!(
        "the {} back end is not in this build; `--backend wgpu` runs on the same GPUs",
        choice.name()
    ))
}
