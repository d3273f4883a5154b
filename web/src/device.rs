//! What a model can run on in a browser.

use std::sync::Arc;

use serde::Serialize;
use tokenrail_engine::{Backend, Code, Error, Model, Plan, Result, gpu_batch};
use tokenrail_gpu::Gpu;
use tokenrail_remote::Client;
use wasm_bindgen::JsValue;

use crate::cpu::Cpu;

/// No allocation in wasm can reach 2 GiB, and padding adds a little to a weight.
const LARGEST_CPU_WEIGHT: u64 = 2_100_000_000;

pub(crate) enum Device {
    Gpu(Box<Gpu>),
    Cpu(Cpu),
}

async fn open_gpu() -> Result<Gpu> {
    // Outside a browser wgpu would panic.
    let get = |from: &JsValue, key: &str| js_sys::Reflect::get(from, &key.into());
    let gpu = get(&js_sys::global(), "navigator").and_then(|navigator| get(&navigator, "gpu"));
    if !gpu.is_ok_and(|gpu| gpu.is_object()) {
        return Err(
            Code::BackendUnavailable.error("there is no WebGPU adapter here; use the cpu back end")
        );
    }
    Gpu::open().await
}

/// The GPU that a `backend` setting asks for, if any.
pub(crate) async fn gpu_named(name: &str) -> Result<Option<Device>> {
    let found = |gpu| Ok(Some(Device::Gpu(Box::new(gpu))));
    match name {
        "cpu" => Ok(None),
        "webgpu" => found(open_gpu().await?),
        "auto" => match open_gpu().await? {
            gpu if gpu.is_software() => Err(Code::BackendUnavailable.error(format!(
                "the only WebGPU adapter ({}) is emulated in software, and slower than the CPU",
                gpu.name()
            ))),
            gpu => found(gpu),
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
    fallback_reason: Option<String>,
}

impl DeviceInfo {
    /// `fallback` is why a GPU was passed over.
    pub(crate) fn new(device: &Device, fallback: Option<Error>) -> Self {
        let (backend, device, threads) = match device {
            Device::Gpu(gpu) => ("webgpu", gpu.name().to_string(), 1),
            Device::Cpu(cpu) => ("cpu", cpu.instruction_set(), cpu.threads()),
        };
        Self {
            backend,
            device,
            threads,
            // The advice in the GPU's error has just been taken.
            fallback_reason: fallback.map(|e| e.to_string().replace("; use the cpu back end", "")),
        }
    }
}

impl Device {
    /// The most rows in a step that suits it.
    pub(crate) fn batch_for(&self, plan: &Plan) -> usize {
        match self {
            Self::Gpu(gpu) if !gpu.is_software() => gpu_batch(plan),
            _ => plan.limits.batch,
        }
    }

    /// A back end for a model. A GPU has to pass its self-check first.
    pub(crate) async fn for_model(&self, model: &Model) -> Result<Box<dyn Backend>> {
        let plan = Arc::clone(model.plan());
        let Self::Gpu(gpu) = self else {
            return self.unchecked(plan).await;
        };
        let on_gpu = async |plan| Ok(Box::new(gpu.checked(plan).await?) as _);
        // They can be half of a model, and a token reads one row of them.
        if (model.layer_embedding_bytes()).is_none_or(|bytes| bytes > LARGEST_CPU_WEIGHT) {
            return on_gpu(plan).await;
        }
        let cpu = Cpu::start(Some(1.0), 0).await?;
        let on_cpu = |plan| Ok(Box::new(Client::new(cpu, plan)?) as _);
        let all = Some(plan.layer_starts.len());
        Ok(tokenrail_split::place(plan, all, on_cpu, on_gpu)
            .await?
            .backend)
    }

    /// A back end whose results the caller will check itself.
    pub(crate) async fn unchecked(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Gpu(gpu) => Box::new(gpu.backend(plan).await?),
            Self::Cpu(cpu) => Box::new(Client::new(cpu.clone(), plan)?),
        })
    }
}
