//! Executes a program through wgpu.

use std::cell::RefCell;
use std::rc::Rc;

use futures_channel::oneshot;
use tokenrail_dispatch::{Executor, Fetch, Launch, Memory, Program, Region};
use tokenrail_error::{Code, Error, Result};
use wgpu::BufferUsages;

use crate::Gpu;
use crate::faults::Scopes;
use crate::resources::Resources;

/// A program's buffers and dispatches on a [`Gpu`].
pub struct WgpuExecutor {
    gpu: Gpu,
    upload_scopes: Scopes,
    /// A fault in an upload spoils every later step, so it is never forgiven.
    upload_fault: Rc<RefCell<Option<Error>>>,
    step_scopes: Scopes,
    /// Staging buffers that no fetch is using.
    spare: Rc<RefCell<Vec<wgpu::Buffer>>>,
    /// The launches of each submission so far.
    #[cfg(test)]
    pub(crate) submitted: Vec<usize>,
    pub(crate) resources: Resources,
}

impl WgpuExecutor {
    pub(crate) async fn new(gpu: &Gpu, program: &Program) -> Result<Self> {
        let mut scopes = Scopes::default();
        let settle = async |scopes: &mut Scopes| {
            let made = scopes.settle().await;
            // A native device reports its loss only when it is polled.
            gpu.drive();
            gpu.health.check().and(made)
        };
        // Running out of memory for anything but a buffer would lose the device.
        let mut resources = scopes.guard(&gpu.device, || Resources::of(gpu, program));
        settle(&mut scopes).await?;
        scopes.guard(&gpu.device, || {
            (program.dispatches.iter()).for_each(|dispatch| resources.bind(dispatch));
            gpu.queue.submit([]);
        });
        settle(&mut scopes).await?;
        Ok(Self {
            gpu: gpu.clone(),
            upload_scopes: Scopes::default(),
            upload_fault: Rc::default(),
            step_scopes: Scopes::default(),
            spare: Rc::default(),
            #[cfg(test)]
            submitted: Vec::new(),
            resources,
        })
    }
}

fn staging(gpu: &Gpu, spare: &mut Vec<wgpu::Buffer>, bytes: u64) -> wgpu::Buffer {
    let size = bytes.next_power_of_two().max(1024);
    match spare.iter().position(|buffer| buffer.size() == size) {
        Some(index) => spare.swap_remove(index),
        None => gpu.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("the output"),
            size,
            usage: BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        }),
    }
}

impl Executor for WgpuExecutor {
    fn depth(&self) -> usize {
        4
    }

    fn write(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        self.gpu.health.check()?;
        let write = || (self.gpu.queue).write_buffer(&self.resources[memory], offset, bytes);
        self.step_scopes.guard(&self.gpu.device, write);
        Ok(())
    }

    fn upload(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        self.gpu.health.check()?;
        self.upload_scopes.guard(&self.gpu.device, || {
            (self.gpu.queue).write_buffer(&self.resources[memory], offset, bytes);
            // The copy starts now, and runs while the caller reads the next piece.
            self.gpu.queue.submit([]);
        });
        Ok(())
    }

    fn run(&mut self, launches: &[Launch]) -> Result<()> {
        self.gpu.health.check()?;
        #[cfg(test)]
        self.submitted.push(launches.len());
        let submit = || (self.gpu.queue).submit([self.resources.record(launches).finish()]);
        self.step_scopes.guard(&self.gpu.device, submit);
        Ok(())
    }

    fn run_and_fetch(&mut self, launches: &[Launch], regions: &[Region]) -> Result<Fetch> {
        let gpu = self.gpu.clone();
        gpu.health.check()?;
        #[cfg(test)]
        self.submitted.push(launches.len());
        let size = |region: &Region| region.bytes.end - region.bytes.start;
        let (total, (sender, mapped)) = (regions.iter().map(size).sum(), oneshot::channel());
        let staging = self.step_scopes.guard(&gpu.device, || {
            let staging = staging(&gpu, &mut self.spare.borrow_mut(), total);
            let (mut encoder, mut end) = (self.resources.record(launches), 0);
            for region in regions {
                let (source, start) = (&self.resources[region.memory], region.bytes.start);
                encoder.copy_buffer_to_buffer(source, start, &staging, end, size(region));
                end += size(region);
            }
            gpu.queue.submit([encoder.finish()]);
            let answer = |result: std::result::Result<_, _>| _ = sender.send(result.is_ok());
            staging.map_async(wgpu::MapMode::Read, ..total, answer);
            staging
        });
        let [mut uploads, mut steps] =
            [&mut self.upload_scopes, &mut self.step_scopes].map(std::mem::take);
        let (upload_fault, spare) = (Rc::clone(&self.upload_fault), Rc::clone(&self.spare));
        Ok(Box::pin(async move {
            gpu.drive();
            // A native device that is lost never answers.
            gpu.health.check()?;
            let is_mapped = mapped.await == Ok(true);
            if let Err(error) = uploads.settle().await {
                upload_fault.borrow_mut().get_or_insert(error);
            }
            let ran = steps.settle().await;
            let uploaded = upload_fault.borrow().clone().map_or(Ok(()), Err);
            gpu.health.check().and(uploaded).and(ran)?;
            let view = is_mapped.then(|| staging.get_mapped_range(..total).ok());
            let Some(bytes) = view.flatten().map(|view| view.to_vec()) else {
                // A browser may refuse the mapping before it reports the loss.
                let message = "the GPU was lost (its output can't be read); load the model again";
                return Err(Code::DeviceLost.error(message));
            };
            staging.unmap();
            spare.borrow_mut().push(staging);
            Ok(bytes)
        }))
    }
}
