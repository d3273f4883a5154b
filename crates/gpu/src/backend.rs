//! The [`Backend`] itself.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_plan::{Backend, LocalFuture, Plan, Step, WeightId};
use tokenrail_shaders::Reduction;

use crate::Gpu;
use crate::faults::Scopes;
use crate::lower::lower;
use crate::program::{Program, Tally};
use crate::readback::Readback;
use crate::resources::Resources;
use crate::step::StepBuffer;
use crate::weights::{self, Stored};

/// The choices that depend on the device. Tests narrow them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) reduction: Reduction,
    /// The most bytes in a shard of a weight, if the device allows as many.
    pub(crate) max_shard: u64,
    /// See [`Program::budget`].
    pub(crate) budget: u64,
}

impl Tuning {
    pub(crate) fn of(gpu: &Gpu) -> Self {
        let subgroups = gpu.device.features().contains(wgpu::Features::SUBGROUP);
        Self {
            reduction: match subgroups {
                true => Reduction::Subgroup,
                false => Reduction::Portable,
            },
            max_shard: u64::MAX,
            // Windows resets a GPU after two seconds. The first is a third of a second at 100
            // GFLOP/s, which is slow for an integrated GPU.
            budget: if gpu.is_software() { 1 << 28 } else { 1 << 34 },
        }
    }
}

/// Runs a plan on a [`Gpu`]. Dropping it frees its device memory.
pub struct GpuBackend {
    gpu: Gpu,
    plan: Arc<Plan>,
    weights: Vec<Stored>,
    step: StepBuffer,
    program: Program,
    readback: Readback,
    /// A fault in an upload spoils every later step, so it is never forgiven.
    upload_scopes: Scopes,
    step_scopes: Scopes,
    /// Of the last step.
    pub(crate) tally: Tally,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is kept for its `Drop`"))]
    pub(crate) resources: Resources,
}

impl GpuBackend {
    /// Allocates all the device memory that the plan needs, and compiles its kernels.
    ///
    /// The error is `BackendUnavailable` if the plan is past the device's limits, `OutOfMemory` if
    /// it doesn't fit, and `BackendFailed` if the driver refuses it.
    pub async fn new(gpu: &Gpu, plan: Arc<Plan>) -> Result<Self> {
        Self::tuned(gpu, plan, Tuning::of(gpu)).await
    }

    pub(crate) async fn tuned(gpu: &Gpu, plan: Arc<Plan>, tuning: Tuning) -> Result<Self> {
        let mut scopes = Scopes::default();
        let backend = scopes.guard(&gpu.device, || Self::build(gpu, plan, tuning))?;
        let made = scopes.settle().await;
        gpu.health.check().and(made).map(|()| backend)
    }

    fn build(gpu: &Gpu, plan: Arc<Plan>, tuning: Tuning) -> Result<Self> {
        let mut resources = Resources::new(gpu);
        let max_shard = tuning.max_shard.min(resources.max_binding());
        let weights = weights::allocate(&plan, max_shard, &mut resources)?;
        let step = StepBuffer::new(&plan, &mut resources)?;
        let (dispatches, output) = lower(&plan, &weights, &step, tuning.reduction, &mut resources)?;
        gpu.queue.submit([]);
        Ok(Self {
            gpu: gpu.clone(),
            weights,
            step,
            program: Program {
                dispatches,
                budget: tuning.budget,
            },
            readback: Readback::new(&plan, output, &mut resources)?,
            upload_scopes: Scopes::default(),
            step_scopes: Scopes::default(),
            tally: Tally::default(),
            resources,
            plan,
        })
    }
}

impl Backend for GpuBackend {
    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.plan.check_rows(weight, first_row, bytes)?;
        self.gpu.health.check()?;
        self.upload_scopes.guard(&self.gpu.device, || {
            let queue = &self.gpu.queue;
            self.weights[weight.0].write(queue, &self.plan[weight], first_row, bytes)?;
            // The copy starts now, and runs while the caller reads the next piece.
            queue.submit([]);
            Ok(())
        })
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        self.plan.check_step(step)?;
        self.gpu.health.check()?;
        self.tally = self.step_scopes.guard(&self.gpu.device, || {
            self.readback.expect_rows(step.outputs.len());
            let extent = self.step.write(&self.gpu.queue, &self.plan, step);
            let copy = |encoder: &mut _| self.readback.record_copy(encoder);
            self.program.run(&self.gpu, extent, copy)
        });
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            // The scopes come last so that the wait starts at once, but their faults explain more.
            let waited = self.readback.wait(&self.gpu).await;
            let uploaded = self.upload_scopes.settle().await;
            let ran = self.step_scopes.settle().await;
            self.step_scopes.forgive();
            let outcome = self.gpu.health.check().and(uploaded).and(ran).and(waited);
            if outcome.is_err() {
                self.readback.expect_rows(0);
            }
            outcome.map(|()| self.readback.values())
        })
    }
}
