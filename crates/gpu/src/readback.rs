//! Brings a step's output to the host. All state is kept here and none in a future, so a wait can
//! be abandoned at any point.

use futures_channel::oneshot;
use tokenrail_error::{Code, Result};
use tokenrail_plan::Plan;
use wgpu::BufferUsages;

use crate::Gpu;
use crate::resources::Resources;

pub(crate) struct Readback {
    source: wgpu::Buffer,
    staging: wgpu::Buffer,
    row_bytes: u64,
    /// Bytes of the last step that are still to be fetched.
    due: u64,
    /// Says whether `staging` could be mapped, once that has been asked for.
    mapping: Option<oneshot::Receiver<bool>>,
    values: Vec<f32>,
}

impl Readback {
    pub(crate) fn new(plan: &Plan, source: wgpu::Buffer, gpu: &mut Resources) -> Result<Self> {
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        Ok(Self {
            staging: gpu.buffer("the output", source.size(), usage)?,
            source,
            row_bytes: 4 * plan[plan.output].width as u64,
            due: 0,
            mapping: None,
            values: Vec::new(),
        })
    }

    /// Forgets the last step, and gets ready for one with so many output rows.
    pub(crate) fn expect_rows(&mut self, rows: usize) {
        if self.mapping.take().is_some() {
            self.staging.unmap();
        }
        self.values.clear();
        self.due = rows as u64 * self.row_bytes;
    }

    pub(crate) fn record_copy(&self, encoder: &mut wgpu::CommandEncoder) {
        if self.due > 0 {
            encoder.copy_buffer_to_buffer(&self.source, 0, &self.staging, 0, self.due);
        }
    }

    /// Waits for all that was submitted, and fetches the output if there is one.
    pub(crate) async fn wait(&mut self, gpu: &Gpu) -> Result<()> {
        if self.due == 0 {
            let (sender, done) = oneshot::channel();
            gpu.queue.on_submitted_work_done(|| _ = sender.send(()));
            gpu.drive();
            gpu.health.check()?;
            // The callback is dropped only with a device that has reported its loss.
            _ = done.await;
            return Ok(());
        }
        let mapping = self.mapping.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            let answer = |result: std::result::Result<_, _>| _ = sender.send(result.is_ok());
            self.staging
                .map_async(wgpu::MapMode::Read, ..self.due, answer);
            receiver
        });
        gpu.drive();
        // A native device that is lost never answers.
        gpu.health.check()?;
        let mapped = mapping.await == Ok(true);
        let view = mapped.then(|| self.staging.get_mapped_range(..self.due).ok());
        let Some(view) = view.flatten() else {
            let message = "the output could not be read from the GPU; load the model again";
            return Err(Code::BackendFailed.error(message));
        };
        let values = view.as_chunks().0.iter().copied().map(f32::from_le_bytes);
        self.values.extend(values);
        drop(view);
        self.staging.unmap();
        (self.mapping, self.due) = (None, 0);
        Ok(())
    }

    pub(crate) fn values(&self) -> &[f32] {
        &self.values
    }
}
