//! Makes a back end, and streams a model's weights into it.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Arc;

use futures_util::future::try_join;
use js_sys::Function;
use tokenrail_engine::{Backend, Code, Files, Model, Result, gpu_batch};
use tokenrail_parts::SPLIT;
use tokenrail_plan::{LocalFuture, Pending};
use tokenrail_wasm_bridge::Client;
use tokenrail_webgpu::{Gpu, Tuner};

use crate::cpu::Cpu;
use crate::device::Device;
use crate::files::JsFiles;
use crate::session::reporter;
use crate::settings::Settings;
use crate::store::Notes;

/// No allocation in wasm can reach 2 GiB, and padding adds a little to a weight.
const LARGEST_CPU_WEIGHT: u64 = 2_100_000_000;

pub(crate) struct Load<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) model: &'a mut Model,
    pub(crate) files: &'a mut JsFiles,
    pub(crate) progress: &'a Function,
}

impl Load<'_> {
    pub(crate) async fn on_cpu(&mut self) -> Result<(Box<dyn Backend>, Device)> {
        let (model, progress) = (&*self.model, reporter(self.progress));
        let cpu = self.settings.cpu(model.plan().weight_bytes()).await?;
        let mut backend = Box::new(Client::new(cpu.clone(), Arc::clone(model.plan()))?);
        let files = &mut Stoppable(self.files, &Cell::new(false));
        model.write_weights(files, &mut *backend, progress).await?;
        Ok((backend, Device::Cpu(cpu)))
    }

    /// Hardware gets larger steps, if it has the memory. If it fails, the model is left as it was.
    pub(crate) async fn on_gpu(&mut self, gpu: &Gpu) -> Result<(Box<dyn Backend>, Device)> {
        let (usual, plan) = (self.model.plan().limits.batch, self.model.plan());
        let mut batch = if gpu.is_software() {
            usual
        } else {
            gpu_batch(plan)
        };
        loop {
            self.model.set_batch(batch);
            match self.tuned(gpu).await {
                Err(error) if error.code() == Code::OutOfMemory && batch > usual => batch = usual,
                outcome => return outcome.inspect_err(|_| self.model.set_batch(usual)),
            }
        }
    }

    /// Kernels are chosen, and `auto` decides, before any weight is read. Then they compile and take
    /// their self-check while the weights arrive. A failure there stops the weights at once.
    async fn tuned(&mut self, gpu: &Gpu) -> Result<(Box<dyn Backend>, Device)> {
        let (settings, model, plan) = (self.settings, &*self.model, self.model.plan());
        let mut tuner = Tuner::new(gpu, Arc::clone(plan), Notes).await?;
        loop {
            if settings.is_auto() {
                let cpu = settings.cpu(plan.weight_bytes());
                let create = async |plan| Ok(Box::new(Client::new(cpu.await?, plan)?) as _);
                tuner.race(is_split(model), create).await?;
            }
            let gpu = tuner.gpu();
            let (mut backend, compiled) = placed(&gpu, model).await?;
            let (is_moot, mut proof) = (Cell::new(false), Ok(Vec::new()));
            let prove = async {
                proof = tuner.prove().await;
                is_moot.set(proof.is_err() || tuner.gpu().variants() != gpu.variants());
                Ok(())
            };
            let files = &mut Stoppable(self.files, &is_moot);
            let write = model.write_weights(files, backend.as_mut(), reporter(self.progress));
            let written = try_join(prove, write).await;
            proof?;
            if !is_moot.get() {
                written?;
                compiled.await?;
                return Ok((backend, Device::Gpu(Box::new(gpu))));
            }
        }
    }
}

/// Whether the CPU keeps the layers' embeddings. They can be half of a model, and a token reads one row.
fn is_split(model: &Model) -> bool {
    matches!(model.layer_embedding_bytes(), Some(..=LARGEST_CPU_WEIGHT))
}

/// A back end that takes weights, and the wait for its kernels.
async fn placed(gpu: &Gpu, model: &Model) -> Result<(Box<dyn Backend>, Pending<()>)> {
    let plan = Arc::clone(model.plan());
    let compiled: &Cell<Pending<()>> = &Cell::new(Box::pin(async { Ok(()) }));
    let on_gpu = |plan| -> LocalFuture<'_, Result<Box<dyn Backend>>> {
        Box::pin(async move {
            let (backend, wait) = gpu.early(plan).await?;
            compiled.set(wait);
            Ok(Box::new(backend) as _)
        })
    };
    // With its type hidden, the part holds no copy of the GPU's back end.
    let on_gpu = black_box::<&dyn Fn(_) -> _>(&on_gpu);
    let backend = match is_split(model) {
        true => {
            let cpu = Cpu::start(Some(1.0), 0).await?;
            let on_cpu = |plan| Ok(Box::new(Client::new(cpu, plan)?) as _);
            let all = Some(plan.layer_starts.len());
            let place = || tokenrail_split::place(plan, all, on_cpu, async |it| on_gpu(it).await);
            SPLIT.run(place).await?.backend
        }
        false => on_gpu(plan).await?,
    };
    Ok((backend, compiled.replace(Box::pin(async { Ok(()) }))))
}

/// Files whose reads fail once a flag is set. A read that has begun can't be abandoned.
struct Stoppable<'a>(&'a mut JsFiles, &'a Cell<bool>);

impl Files for Stoppable<'_> {
    fn describe(&self, name: &str) -> String {
        self.0.describe(name)
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        self.0.size(name).await
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        if self.1.get() {
            return Err(Code::Internal.error("the weights are no longer wanted"));
        }
        self.0.read(name, offset, into).await
    }

    async fn checksum(&mut self, name: &str) -> Result<Option<String>> {
        self.0.checksum(name).await
    }
}
