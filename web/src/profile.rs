//! The browser's part of `tokenrail report`.

use std::sync::Arc;

use serde::Serialize;
use tokenrail_engine::{CacheFormat, Code, Error, gpu_batch};
use tokenrail_models::Shape;
use tokenrail_parts::CHECKS;
use tokenrail_webgpu::{Gpu, Profile, Tuner};
use wasm_bindgen::prelude::*;

use crate::store::Notes;
use crate::{Failure, to_js};

const CONTEXT: usize = 512;

#[derive(Serialize)]
struct Report {
    profile: Profile,
    text: String,
}

/// Times a made-up model of some shape on the GPU, with the kernels that a real one would get.
#[wasm_bindgen]
pub async fn profile(shape: String, prompt: usize) -> Result<JsValue, Failure> {
    Ok(CHECKS.run(|| measure(shape, prompt)).await?)
}

async fn measure(shape: String, prompt: usize) -> Result<JsValue, Error> {
    let Some(shape) = Shape::ALL.iter().find(|known| known.name == shape) else {
        let names: Vec<_> = Shape::ALL.iter().map(|known| known.name).collect();
        let message = format!("`shape` is one of {}", names.join(", "));
        return Err(Code::InvalidRequest.error(message));
    };
    let (gpu, plan) = (
        Gpu::open().await?,
        shape.plan(None, CacheFormat::default(), CONTEXT)?,
    );
    let plan = Arc::new(plan.with_batch(gpu_batch(&plan)));
    let mut tuner = Tuner::new(&gpu, Arc::clone(&plan), Notes).await?;
    tuner.prove().await?;
    let profile = tuner.gpu().profile(&plan, prompt).await?;
    let (device, name) = (&profile.device, shape.name);
    let text = format!("device        {device}\nmodel         synthetic {name}\n{profile}");
    Ok(to_js(&Report { profile, text }))
}
