//! The [`Backend`] itself.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_plan::{Backend, BufferId, CacheId, LocalFuture, Plan, Probe, Slot, Step, WeightId};
use tokenrail_shaders::Reduction;

use crate::Gpu;
use crate::faults::Scopes;
use crate::lower::{Storage, lower};
use crate::pages::Pages;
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
    storage: Storage,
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

    /// As [`Self::new`], once the plan's kernels have given the reference's results on small inputs.
    /// If they don't, the error is `BackendFailed`.
    pub async fn checked(gpu: &Gpu, plan: Arc<Plan>) -> Result<Self> {
        let backend = Self::new(gpu, Arc::clone(&plan)).await?;
        let create = async |plan| Ok(Box::new(Self::new(gpu, plan).await?) as Box<dyn Backend>);
        tokenrail_conformance::check_quickly(&plan, create).await?;
        Ok(backend)
    }

    pub(crate) async fn tuned(gpu: &Gpu, plan: Arc<Plan>, tuning: Tuning) -> Result<Self> {
        let mut scopes = Scopes::default();
        let backend = scopes.guard(&gpu.device, || Self::build(gpu, plan, tuning))?;
        let made = scopes.settle().await;
        // A native device reports its loss only when it is polled.
        gpu.drive();
        gpu.health.check().and(made).map(|()| backend)
    }

    fn build(gpu: &Gpu, plan: Arc<Plan>, tuning: Tuning) -> Result<Self> {
        let mut resources = Resources::new(gpu);
        let max_shard = tuning.max_shard.min(resources.max_binding());
        let weights = weights::allocate(&plan, max_shard, &mut resources)?;
        let step = StepBuffer::new(&plan, &mut resources)?;
        let (dispatches, storage) =
            lower(&plan, &weights, &step, tuning.reduction, &mut resources)?;
        gpu.queue.submit([]);
        Ok(Self {
            gpu: gpu.clone(),
            weights,
            step,
            program: Program {
                dispatches,
                budget: tuning.budget,
            },
            readback: Readback::new(storage.buffers[plan.output.0].size(), &mut resources)?,
            storage,
            upload_scopes: Scopes::default(),
            step_scopes: Scopes::default(),
            tally: Tally::default(),
            resources,
            plan,
        })
    }

    /// Starts a checked step, or `only` one op of it.
    fn start(&mut self, step: Step<'_>, only: Option<usize>) -> Result<()> {
        self.gpu.health.check()?;
        let (gpu, output) = (&self.gpu, self.plan.output);
        let rows = only.map_or(step.outputs.len(), |_| 0);
        let bytes = 4 * rows as u64 * self.plan[output].width as u64;
        let output = &self.storage.buffers[output.0];
        self.tally = self.step_scopes.guard(&gpu.device, || {
            self.readback.clear();
            let extent = self.step.write(&gpu.queue, &self.plan, step);
            let copy = |encoder: &mut _| self.readback.record_copy(encoder, output, 0..bytes);
            self.program.run(gpu, &self.step, extent, only, copy)
        });
        Ok(())
    }

    /// Adds every fault so far to the outcome of a wait. The scopes come after the wait so that it
    /// starts at once, but their faults explain more.
    async fn settle(&mut self, waited: Result<()>) -> Result<()> {
        let uploaded = self.upload_scopes.settle().await;
        let ran = self.step_scopes.settle().await;
        self.step_scopes.forgive();
        self.gpu.health.check().and(uploaded).and(ran).and(waited)
    }

    /// Waits, and gives these parts of a buffer end to end, through staging memory of their own.
    async fn fetch(&mut self, source: &wgpu::Buffer, parts: &[Range<u64>]) -> Result<Vec<f32>> {
        let gpu = self.gpu.clone();
        let mut resources = Resources::new(&gpu);
        let mut readback = self.step_scopes.guard(&gpu.device, || {
            let bytes = parts.iter().map(|part| part.end - part.start).sum();
            let mut readback = Readback::new(bytes, &mut resources)?;
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            for part in parts {
                readback.record_copy(&mut encoder, source, part.clone());
            }
            gpu.queue.submit([encoder.finish()]);
            Result::Ok(readback)
        })?;
        let waited = readback.wait(&gpu).await;
        self.settle(waited).await?;
        Ok(readback.values().to_vec())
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
        self.start(step, None)
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            let waited = self.readback.wait(&self.gpu).await;
            let outcome = self.settle(waited).await;
            if outcome.is_err() {
                self.readback.clear();
            }
            outcome.map(|()| self.readback.values())
        })
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        Some(self)
    }
}

impl Probe for GpuBackend {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        self.plan.check_op(step, op)?;
        self.start(step, Some(op))
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        let bytes = 0..4 * rows as u64 * self.plan[buffer].width as u64;
        let source = self.storage.buffers[buffer.0].clone();
        Box::pin(async move { self.fetch(&source, &[bytes]).await })
    }

    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        let pages = Pages::holding(slots, self.plan[cache], self.storage.caches.slots);
        let [keys, values] = self.storage.caches.layers[cache.0].clone();
        Box::pin(async move {
            let keys = self.fetch(&keys, &pages.key_bytes()).await?;
            let values = self.fetch(&values, &pages.value_bytes()).await?;
            Ok(pages.decode(&keys, &values))
        })
    }
}
