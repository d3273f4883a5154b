//! Makes back ends.

use std::sync::Arc;

use tokenrail_dispatch::{Runner, Tuning};
use tokenrail_error::Result;
use tokenrail_plan::{Backend, Plan};

use crate::Gpu;
use crate::executor::WgpuExecutor;

/// Runs a plan on a [`Gpu`]. Dropping it frees its device memory.
pub type GpuBackend = Runner<WgpuExecutor>;

impl Gpu {
    /// Allocates all the device memory that the plan needs, and compiles its kernels.
    ///
    /// The error is `BackendUnavailable` if the plan is past the device's limits, `OutOfMemory` if
    /// it doesn't fit, and `BackendFailed` if the driver refuses it.
    pub async fn backend(&self, plan: Arc<Plan>) -> Result<GpuBackend> {
        self.tuned(plan, self.tuning()).await
    }

    /// As [`Self::backend`], once the plan's kernels have given the reference's results on small
    /// inputs. If they don't, the error is `BackendFailed`.
    pub async fn checked(&self, plan: Arc<Plan>) -> Result<GpuBackend> {
        let backend = self.backend(Arc::clone(&plan)).await?;
        let create = async |plan| Ok(Box::new(self.backend(plan).await?) as Box<dyn Backend>);
        tokenrail_conformance::check_quickly(&plan, create).await?;
        Ok(backend)
    }

    pub(crate) async fn tuned(&self, plan: Arc<Plan>, tuning: Tuning) -> Result<GpuBackend> {
        Runner::fitting(plan, tuning, async |program| {
            WgpuExecutor::new(self, program).await
        })
        .await
    }
}
