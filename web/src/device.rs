//! What a model can run on in a browser.

use std::sync::Arc;

use serde::Serialize;
use tokenrail_engine::{Backend, Code, Error, Plan, Result};
use tokenrail_wasm_bridge::Client;
use tokenrail_webgpu::Gpu;

use crate::cpu::Cpu;

pub(crate) enum Device {
    Gpu(Box<Gpu>),
    Cpu(Cpu),
}

/// The GPU that a `backend` setting asks for, if any.
pub(crate) async fn gpu_named(name: &str) -> Result<Option<Gpu>> {
    match name {
        "cpu" => Ok(None),
        "webgpu" => Gpu::open().await.map(Some),
        "auto" => match Gpu::open().await? {
            gpu if gpu.is_software() => Err(Code::BackendUnavailable.error(format!(
                "the only WebGPU adapter ({}) is emulated in software, and slower than the CPU",
                gpu.name()
            ))),
            gpu => Ok(Some(gpu)),
        },
        _ => Err(Code::InvalidRequest.error(format!(
            "`backend` is \"auto\", \"webgpu\" or \"cpu\", not {name:?}"
        ))),
    }
}

/// `DeviceInfo` of `web/ts/types.ts`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeviceInfo {
    backend: &'static str,
    device: String,
    threads: usize,
    kernels: Option<String>,
    fallback_reason: Option<String>,
}

impl DeviceInfo {
    /// `fallback` is why a GPU was passed over.
    pub(crate) fn new(device: &Device, fallback: Option<Error>) -> Self {
        let (backend, device, threads, variants) = match device {
            Device::Gpu(gpu) => ("webgpu", gpu.name(), 1, Some(gpu.variants())),
            Device::Cpu(cpu) => ("cpu", cpu.instruction_set(), cpu.threads(), None),
        };
        Self {
            backend,
            device,
            threads,
            kernels: variants.map(|variants| variants.to_string()),
            // The advice in the GPU's error has just been taken.
            fallback_reason: fallback.map(|error| error.without_advice().to_string()),
        }
    }
}

impl Device {
    /// A back end whose results the caller will check itself.
    pub(crate) async fn unchecked(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Gpu(gpu) => Box::new(gpu.backend(plan).await?),
            Self::Cpu(cpu) => Box::new(Client::new(cpu.clone(), plan)?),
        })
    }
}
