//! The options of a load, and the device that they choose.

use std::cell::OnceCell;

use serde::Deserialize;
use tokenrail_engine::{Code, Error, LoadOptions, conversion_type};
use tokenrail_webgpu::Gpu;
use wasm_bindgen::JsValue;

use crate::cpu::Cpu;
use crate::device::gpu_named;

const MAX_THREADS: f64 = 64.0;
/// The context that a model must have memory for. It is half the native one, as a tab has less.
const DEFAULT_CONTEXT: usize = 4096;
/// About a megapixel, with which every buffer of an image encoder fits any GPU.
const DEFAULT_PATCHES: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Settings {
    backend: Option<String>,
    quantize: Option<String>,
    kv_cache: Option<String>,
    context: Option<f64>,
    threads: Option<f64>,
    check_weights: Option<bool>,
    image_tokens: Option<f64>,
    mtp: Option<bool>,
    #[serde(skip)]
    cpu: OnceCell<Cpu>,
}

impl Settings {
    pub(crate) fn parse(settings: JsValue) -> Result<Self, Error> {
        let kinds = "`backend`, `quantize` and `kvCache` are strings, `context`, `threads` and \
                     `imageTokens` numbers, and `checkWeights` is true or false";
        let settings: Self = serde_wasm_bindgen::from_value(settings)
            .map_err(|_| Code::InvalidRequest.error(kinds))?;
        let is_count = |n: f64| (1.0..=MAX_THREADS).contains(&n) && n.fract() == 0.0;
        if !settings.threads.is_none_or(is_count) {
            return Err(Code::InvalidRequest.error("`threads` must be a whole number from 1 to 64"));
        }
        Ok(settings)
    }

    pub(crate) fn options(&self) -> Result<LoadOptions, Error> {
        let quantize = self.quantize.as_deref().map(conversion_type).transpose();
        let cache = self.kv_cache.as_deref().map(str::parse).transpose();
        if self.context.is_some_and(|n| n < 0.0 || n.fract() != 0.0) {
            return Err(Code::InvalidRequest.error("`context` must be a whole number of tokens"));
        }
        if (self.image_tokens).is_some_and(|n| n < 1.0 || n.fract() != 0.0) {
            return Err(Code::InvalidRequest.error("`imageTokens` must be a whole number from 1"));
        }
        Ok(LoadOptions {
            image_tokens: self.image_tokens.map(|tokens| tokens as usize),
            quantize: quantize.map_err(|error| error.at("quantize"))?,
            cache: cache
                .map_err(|e: Error| e.at("kvCache"))?
                .unwrap_or_default(),
            context: self.context.map(|tokens| tokens as usize),
            default_context: DEFAULT_CONTEXT,
            default_patches: DEFAULT_PATCHES,
            check_weights: self.check_weights.unwrap_or(true),
            mtp: self.mtp == Some(true),
            ..LoadOptions::default()
        })
    }

    pub(crate) fn is_auto(&self) -> bool {
        self.backend.as_deref().is_none_or(|name| name == "auto")
    }

    /// The GPU to use, or else why `auto` has none.
    pub(crate) async fn gpu(&self) -> Result<(Option<Gpu>, Option<Error>), Error> {
        match gpu_named(self.backend.as_deref().unwrap_or("auto")).await {
            Err(error) if self.is_auto() => Ok((None, Some(error))),
            gpu => Ok((gpu?, None)),
        }
    }

    /// It is started once, though it may first race a GPU and then take the model.
    pub(crate) async fn cpu(&self, weight_bytes: u64) -> Result<Cpu, Error> {
        if let Some(cpu) = self.cpu.get() {
            return Ok(cpu.clone());
        }
        let started = Cpu::start(self.threads, weight_bytes).await?;
        Ok(self.cpu.get_or_init(|| started).clone())
    }
}
