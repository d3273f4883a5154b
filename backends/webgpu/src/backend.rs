//! Makes back ends.

use std::sync::Arc;

use tokenrail_dispatch::{Program, Runner, Tuning};
use tokenrail_error::Result;
use tokenrail_plan::{Backend, Pending, Plan};
use tokenrail_shaders::{Control, Kernel};

use crate::{Gpu, GpuExecutor};

/// Runs a plan on a [`Gpu`]. Dropping it frees its device memory.
pub type GpuBackend = Runner<GpuExecutor>;

impl Gpu {
    /// Allocates all the device memory that the plan needs, and compiles its kernels.
    ///
    /// The error is `BackendUnavailable` if the plan is past the device's limits, `OutOfMemory` if
    /// it doesn't fit, and `BackendFailed` if the driver refuses it.
    pub async fn backend(&self, plan: Arc<Plan>) -> Result<GpuBackend> {
        self.compiled(self.early(plan).await?).await
    }

    /// As [`Self::backend`], once the plan's kernels have given the reference's results on small
    /// inputs. If they don't, the error is `BackendFailed`.
    pub async fn checked(&self, plan: Arc<Plan>) -> Result<GpuBackend> {
        let backend = self.backend(Arc::clone(&plan)).await?;
        self.prove(&plan).await.map(|()| backend)
    }

    /// A back end that takes weights while its kernels compile. It can run a step only once the
    /// future has succeeded.
    pub async fn early(&self, plan: Arc<Plan>) -> Result<(GpuBackend, Pending<()>)> {
        self.allocate(plan, self.tuning()).await
    }

    #[cfg(test)]
    pub(crate) async fn tuned(&self, plan: Arc<Plan>, tuning: Tuning) -> Result<GpuBackend> {
        self.compiled(self.allocate(plan, tuning).await?).await
    }

    /// Compiles a plan's kernels, and runs the self-check on them.
    pub(crate) async fn prove(&self, plan: &Arc<Plan>) -> Result<()> {
        // All at once, where the self-check would take them in turn. If the plan is past the device's
        // limits, a part of it may not be.
        if let Ok(program) = Program::fetching(plan, self.tuning()).await {
            let compiled = self.compile(&program).await;
            self.device.check().and(compiled)?;
        }
        let create = async |plan| Ok(Box::new(self.backend(plan).await?) as Box<dyn Backend>);
        tokenrail_conformance::check_quickly(plan, create).await
    }

    async fn allocate(&self, plan: Arc<Plan>, tuning: Tuning) -> Result<(GpuBackend, Pending<()>)> {
        let executor = async |program: &Program| GpuExecutor::new(self, program).await;
        let backend = Runner::fitting(plan, tuning, executor).await?;
        // A wait for weights runs this one, so it goes first.
        let stamp = [Kernel::Control(Control::Stamp)];
        let stamp = self.pipelines.compile(&self.device, &mut stamp.iter());
        let compiled = self.compile(backend.program());
        stamp.await.map(|()| (backend, compiled))
    }

    pub(crate) fn compile(&self, program: &Program) -> Pending<()> {
        let mut kernels = program.dispatches.iter().map(|dispatch| &dispatch.kernel);
        self.pipelines.compile(&self.device, &mut kernels)
    }

    async fn compiled(&self, early: (GpuBackend, Pending<()>)) -> Result<GpuBackend> {
        let (mut backend, compiled) = early;
        let compiled = compiled.await;
        self.device.check().and(compiled)?;
        backend.executor().bind();
        Ok(backend)
    }
}
