//! A second back end beside the model's, for its image encoder or its draft model.

use std::sync::Arc;

use tokenrail_engine::{Backend, Plan, Result};
use tokenrail_parts::WEBGPU;
use tokenrail_wasm_bridge::Client;
use tokenrail_webgpu::{Gpu, Tuner};

use crate::device::Device;
use crate::settings::Settings;
use crate::store::Notes;

/// Makes one on the model's device, and has `write` fill it. Under `auto` the CPU takes over from a
/// GPU that fails.
pub(crate) async fn filled(
    device: &Device,
    settings: &Settings,
    plan: &Arc<Plan>,
    mut write: impl AsyncFnMut(&mut dyn Backend) -> Result<()>,
) -> Result<Box<dyn Backend>> {
    let mut gpu = match device {
        Device::Gpu(gpu) => Some(&**gpu),
        Device::Cpu(_) => None,
    };
    loop {
        let fill = async {
            let mut backend = backend(gpu, settings, Arc::clone(plan)).await?;
            write(backend.as_mut()).await.map(|()| backend)
        };
        match fill.await {
            Err(error) if gpu.is_some() && settings.is_auto() && error.code().blames_device() => {
                gpu = None;
            }
            backend => return backend,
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
