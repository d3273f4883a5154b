//! Runs a program's submissions on a device.

use std::ops::Range;

use tokenrail_dispatch::{Allocation, Dispatch, Executor, Fetch, Launch, Memory, Program, Region};
use tokenrail_error::Result;
use tokenrail_plan::Pending;

use crate::Gpu;
use crate::api::{self, Answer, Encoder, QuerySet};
use crate::faults::{Lasting, first_fault};
use crate::resources::Resources;
use crate::staging::{Pool, Reading};

/// Steps in flight. A browser's wait crosses to another process and back, and may end only on a timer.
pub(crate) const DEPTH: usize = 4;

/// The device memory of one program, and the way to run its dispatches.
pub struct GpuExecutor {
    pub(crate) staging: Pool,
    /// The answers for the work since the last fetch.
    recent: Vec<Answer>,
    lasting: Lasting,
    gpu: Gpu,
    /// The launches of each submission so far.
    #[cfg(test)]
    pub(crate) submitted: Vec<usize>,
    // Last, since dropping it frees the staging buffers' memory too.
    pub(crate) resources: Resources,
}

impl GpuExecutor {
    /// Allocates all of a program's memory. A dispatch can run once its kernel is compiled.
    pub(crate) async fn new(gpu: &Gpu, program: &Program) -> Result<Self> {
        Self::of_parts(gpu, &program.allocations, &program.dispatches).await
    }

    pub(crate) async fn of_parts(
        gpu: &Gpu,
        allocations: &[Allocation],
        dispatches: &[Dispatch],
    ) -> Result<Self> {
        let device = &gpu.device;
        let (resources, answer) = device.guard(|| Resources::new(gpu, allocations, dispatches));
        let made = answer.get().await;
        device.settle();
        device.check().and(made)?;
        Ok(Self {
            staging: Pool::default(),
            recent: Vec::new(),
            lasting: Lasting::default(),
            gpu: gpu.clone(),
            #[cfg(test)]
            submitted: Vec::new(),
            resources,
        })
    }

    /// Whether [`Self::time`] reads the device's own clock.
    pub(crate) fn has_timestamps(&self) -> bool {
        self.gpu.clock.is_some()
    }

    /// Starts one submission, and gives the seconds that it takes. Without timestamps, those include
    /// earlier work that is unfinished and the wait itself, and last until the future is awaited.
    pub(crate) fn time(&mut self, launches: &[Launch]) -> Result<Pending<f64>> {
        let Some((queries, times)) = self.gpu.clock.clone() else {
            let (start, fetch) = (api::now(), self.run_and_fetch(launches, &[])?);
            return Ok(Box::pin(
                async move { fetch.await.map(|_| api::now() - start) },
            ));
        };
        let reading = self.guarded(|this| {
            let mut encoder = this.record(launches, Some(&queries))?;
            encoder.resolve(&queries, &times);
            let sources = [(&times, 0..16)];
            Ok(this.staging.submit(&this.gpu.device, encoder, &sources))
        })?;
        let (fetch, tick) = (self.fetch(reading), self.gpu.device.tick());
        Ok(Box::pin(async move {
            let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(&fetch.await?);
            Ok(end.saturating_sub(start) as f64 * tick)
        }))
    }

    /// Makes the bind groups of the kernels that have been compiled since the last call.
    pub(crate) fn bind(&mut self) {
        if !self.resources.is_bound() {
            let ((), answer) = self.gpu.device.guard(|| self.resources.bind());
            self.lasting.push(answer);
        }
    }

    /// Does some work for a step, whose faults the next fetch gives.
    fn guarded<T>(&mut self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.gpu.device.check()?;
        self.bind();
        let (result, answer) = self.gpu.device.guard(|| work(self));
        self.recent.push(answer);
        result
    }

    fn record(&self, launches: &[Launch], timestamps: Option<&QuerySet>) -> Result<Encoder> {
        let calls = self.resources.calls(launches)?;
        let mut encoder = self.gpu.device.encoder();
        if !calls.is_empty() || timestamps.is_some() {
            encoder.pass(&calls, timestamps);
        }
        Ok(encoder)
    }

    fn fetch(&mut self, reading: Reading) -> Fetch {
        let (device, recent) = (self.gpu.device.clone(), std::mem::take(&mut self.recent));
        let lasting = self.lasting.first_fault();
        Box::pin(async move {
            let bytes = reading.wait(&device).await;
            // The guards were asked first, so they add no wait. Their faults explain more.
            let (lasting, recent) = (lasting.await, first_fault(recent).await);
            device.check().and(lasting).and(recent).and(bytes)
        })
    }
}

impl Executor for GpuExecutor {
    fn depth(&self) -> usize {
        DEPTH
    }

    fn write(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        self.guarded(|this| {
            this.gpu
                .device
                .write(&this.resources[memory], offset, bytes);
            Ok(())
        })
    }

    fn upload(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        self.gpu.device.check()?;
        let ((), answer) = self.gpu.device.guard(|| {
            self.gpu
                .device
                .write(&self.resources[memory], offset, bytes);
            // The copy starts now, and runs while the caller reads the next piece.
            self.gpu.device.flush();
        });
        self.lasting.push(answer);
        Ok(())
    }

    fn free_bytes(&self) -> Option<u64> {
        None
    }

    fn replace(
        &mut self,
        memory: Memory,
        new: &Allocation,
        kept: &[(Range<u64>, u64)],
    ) -> Result<()> {
        // A bind group that was made of a refused buffer would spoil every later step.
        self.bind();
        // Apart, so that a lack of memory is told before what follows from it.
        let (old, answer) = self
            .gpu
            .device
            .guard(|| self.resources.replace(memory, new));
        self.recent.push(answer);
        self.guarded(|this| {
            let mut encoder = this.gpu.device.encoder();
            for (bytes, offset) in kept {
                encoder.copy(&old.0, bytes.clone(), &this.resources[memory], *offset);
            }
            this.gpu.device.submit(encoder);
            Ok(())
        })
    }

    fn rebind(&mut self, _: &Program) -> Result<()> {
        self.resources.unbind();
        Ok(())
    }

    fn run(&mut self, launches: &[Launch]) -> Result<()> {
        #[cfg(test)]
        self.submitted.push(launches.len());
        self.guarded(|this| {
            this.gpu.device.submit(this.record(launches, None)?);
            Ok(())
        })
    }

    fn run_and_fetch(&mut self, launches: &[Launch], regions: &[Region]) -> Result<Fetch> {
        #[cfg(test)]
        self.submitted.push(launches.len());
        let is_empty = regions.iter().all(|region| region.bytes.is_empty());
        let reading = self.guarded(|this| {
            let source = |region: &Region| (&this.resources[region.memory], region.bytes.clone());
            let sources = match is_empty {
                // A mapping waits only for work that writes to its buffer.
                true => vec![(&this.resources[Program::STEP], 0..4)],
                false => regions.iter().map(source).collect(),
            };
            let encoder = this.record(launches, None)?;
            Ok(this.staging.submit(&this.gpu.device, encoder, &sources))
        })?;
        let fetch = self.fetch(reading);
        Ok(match is_empty {
            true => Box::pin(async { fetch.await.map(|_| Vec::new()) }),
            false => fetch,
        })
    }
}
