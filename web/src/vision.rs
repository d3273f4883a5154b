//! Loads a model's image encoder on a second back end.

use std::sync::Arc;

use js_sys::Function;
use tokenrail_engine::{Backend, Engine, Plan, Result, Vision};
use tokenrail_parts::WEBGPU;
use tokenrail_wasm_bridge::Client;
use tokenrail_webgpu::{Gpu, Tuner};

use crate::device::Device;
use crate::files::JsFiles;
use crate::session::reporter;
use crate::settings::Settings;
use crate::store::Notes;

/// The engine is changed only if all goes well.
pub(crate) async fn load(
    engine: &mut Engine,
    device: &Device,
    settings: &Settings,
    mut files: JsFiles,
    progress: &Function,
) -> Result<()> {
    let (source, options) = (files.source(), settings.options()?);
    let vision = Vision::open(&mut files, &source, engine.model(), &options).await?;
    let mut gpu = match device {
        Device::Gpu(gpu) => Some(&**gpu),
        Device::Cpu(_) => None,
    };
    loop {
        let fill = async {
            let mut backend = backend(gpu, settings, Arc::clone(vision.plan())).await?;
            let written = vision.write_weights(&mut files, backend.as_mut(), reporter(progress));
            written.await.map(|()| backend)
        };
        match fill.await {
            Err(error) if gpu.is_some() && settings.is_auto() && error.code().blames_device() => {
                gpu = None;
            }
            backend => {
                engine.set_vision(vision, backend?, files);
                return Ok(());
            }
        }
    }
}

async fn backend(
    gpu: Option<&Gpu>,
    settings: &Settings,
    plan: Arc<Plan>,
) -> Result<Box<dyn Backend>> {
    let Some(gpu) = gpu else {
        let cpu = settings.cpu(plan.weight_bytes()).await?;
        return Ok(Box::new(Client::new(cpu, plan)?));
    };
    let proven = async || {
        let mut tuner = Tuner::new(gpu, Arc::clone(&plan), Notes).await?;
        tuner.prove().await?;
        Ok(Box::new(tuner.gpu().backend(plan).await?) as _)
    };
    WEBGPU.run(proven).await
}
