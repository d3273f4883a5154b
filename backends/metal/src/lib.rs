//! The Metal back end. **It has been compiled for macOS, and has never run there.**
//!
//! It executes the same program as the wgpu back end, with MSL that naga translates from the same
//! WGSL. `translate` makes the MSL, `call` works out each dispatch's arguments, `backend` runs
//! steps, and `queue` keeps them in flight; those are tested on any system. Only `apple` speaks to
//! Metal, and it decides nothing.
//!
//! The public API is the same everywhere, so callers need no code of their own for macOS.

#[cfg(target_os = "macos")]
mod apple;
#[cfg(any(target_os = "macos", test))]
mod backend;
#[cfg(any(target_os = "macos", test))]
mod call;
#[cfg(any(target_os = "macos", test))]
mod device;
#[cfg(any(target_os = "macos", test))]
mod queue;
#[cfg(test)]
mod tests;
#[cfg(any(target_os = "macos", test))]
mod translate;

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_plan::{Backend, Plan};

type Create = dyn Fn(Arc<Plan>) -> Result<Box<dyn Backend>>;

/// An open device, which any number of back ends may share.
pub struct Metal {
    name: String,
    create: Box<Create>,
}

impl Metal {
    /// Opens the system's default GPU. With none, or off macOS, the error is `BackendUnavailable`.
    pub fn open() -> Result<Self> {
        #[cfg(target_os = "macos")]
        return apple::open();
        #[cfg(not(target_os = "macos"))]
        Err(tokenrail_error::Code::BackendUnavailable
            .error("the metal back end needs macOS; `--backend wgpu` runs on other GPUs"))
    }

    /// What the GPU calls itself.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Allocates all the memory that the plan needs, and compiles its kernels.
    ///
    /// The error is `BackendUnavailable` if the plan is past the device's limits, `OutOfMemory` if
    /// it doesn't fit, and `BackendFailed` if Metal refuses a kernel.
    pub fn backend(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        (self.create)(plan)
    }

    /// As [`Self::backend`], once the plan's kernels have given the reference's results on small
    /// inputs. If they don't, the error is `BackendFailed`.
    pub async fn checked(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        let backend = self.backend(Arc::clone(&plan))?;
        tokenrail_conformance::check_quickly(&plan, async |plan| self.backend(plan)).await?;
        Ok(backend)
    }
}
