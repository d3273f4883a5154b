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

use std::cell::Cell;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, Plan};

/// Makes a back end, with SIMD-group matrices or without.
type Create = dyn Fn(Arc<Plan>, bool) -> Result<Box<dyn Backend>>;

/// An open device, which any number of back ends may share.
pub struct Metal {
    name: String,
    create: Box<Create>,
    uses_matrices: Cell<bool>,
}

impl Metal {
    /// Opens the system's default GPU. With none, or off macOS, the error is `BackendUnavailable`.
    pub fn open() -> Result<Self> {
        #[cfg(target_os = "macos")]
        return apple::open();
        #[cfg(not(target_os = "macos"))]
        Err(Code::BackendUnavailable
            .error("the metal back end needs macOS; `--backend wgpu` runs on other GPUs"))
    }

    /// What the GPU calls itself.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its next back end reads prompts with SIMD-group matrices.
    pub fn uses_matrices(&self) -> bool {
        self.uses_matrices.get()
    }

    /// Allocates all the memory that the plan needs, and compiles its kernels.
    ///
    /// The error is `BackendUnavailable` if the plan is past the device's limits, `OutOfMemory` if
    /// it doesn't fit, and `BackendFailed` if Metal refuses a kernel.
    pub fn backend(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        (self.create)(plan, self.uses_matrices.get())
    }

    /// As [`Self::backend`], once the plan's kernels have given the reference's results on small
    /// inputs. If they don't, the error is `BackendFailed`.
    ///
    /// If they do only without SIMD-group matrices, the device stops using those, and `warn` gets a
    /// sentence that says why.
    pub async fn checked(
        &self,
        plan: Arc<Plan>,
        warn: impl FnOnce(String),
    ) -> Result<Box<dyn Backend>> {
        let fault = match self.proven(&plan, self.uses_matrices()).await {
            Err(fault) if fault.code() == Code::BackendFailed && self.uses_matrices() => fault,
            outcome => return outcome,
        };
        let backend = self.proven(&plan, false).await?;
        self.uses_matrices.set(false);
        let fault = fault.without_advice();
        warn(format!("SIMD-group matrices are not used: {fault}"));
        Ok(backend)
    }

    async fn proven(&self, plan: &Arc<Plan>, matrices: bool) -> Result<Box<dyn Backend>> {
        let backend = (self.create)(Arc::clone(plan), matrices)?;
        let create = async |plan| (self.create)(plan, matrices);
        tokenrail_conformance::check_quickly(plan, create).await?;
        Ok(backend)
    }
}
