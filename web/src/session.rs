//! A loaded model, and the request that it is working on.

use std::sync::Arc;

use js_sys::Function;
use serde::{Deserialize, Serialize};
use tokenrail_engine::{
    Backend, Code, Engine, Error, Event, Format, Generation, LoadOptions, Model, Request,
};
use wasm_bindgen::prelude::*;

use crate::device::Device;
use crate::files::JsFiles;
use crate::{Failure, to_js};

/// Half the native default: the cache is allocated up front, and a tab has less memory to spare.
const DEFAULT_CONTEXT: usize = 4096;

#[derive(Deserialize)]
pub(crate) struct Settings {
    backend: Option<String>,
    quantize: Option<String>,
    context: Option<f64>,
}

impl Settings {
    pub(crate) fn parse(settings: JsValue) -> Result<Self, Error> {
        serde_wasm_bindgen::from_value(settings).map_err(|_| {
            Code::InvalidRequest.error("`backend` and `quantize` are strings, `context` a number")
        })
    }

    pub(crate) fn options(&self) -> Result<LoadOptions, Error> {
        let format = |name: &String| {
            let problem = format!("`quantize` is \"Q8_0\" or \"Q4_0\", not {name:?}");
            let format = Format::from_name(name).filter(|f| Format::TARGETS.contains(f));
            format.ok_or_else(|| Code::InvalidRequest.error(problem))
        };
        if self.context.is_some_and(|n| n < 0.0 || n.fract() != 0.0) {
            return Err(Code::InvalidRequest.error("`context` must be a whole number of tokens"));
        }
        Ok(LoadOptions {
            quantize: self.quantize.as_ref().map(format).transpose()?,
            context: self.context.map(|tokens| tokens as usize),
            default_context: DEFAULT_CONTEXT,
        })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    backend: &'static str,
    fallback_reason: Option<String>,
    context: usize,
}

/// A model on a back end.
#[wasm_bindgen]
pub struct Session {
    engine: Engine,
    generation: Option<Generation>,
    info: Info,
}

#[wasm_bindgen]
impl Session {
    /// Opens a model and streams its weights to the back end that `settings` choose.
    pub async fn load(
        mut files: JsFiles,
        settings: JsValue,
        progress: Function,
    ) -> Result<Session, Failure> {
        let settings = Settings::parse(settings)?;
        let options = settings.options()?;
        // Before anything is downloaded, so that a missing adapter is told at once.
        let (mut device, auto, mut fallback) = match settings.backend.as_deref() {
            None | Some("auto") => match Device::hardware().await {
                Ok(device) => (device, true, None),
                Err(error) => (Device::Cpu, false, Some(error)),
            },
            Some(name) => (Device::named(name).await?, false, None),
        };
        let source = files.source();
        let model = Model::open(&mut files, &source, &options).await?;
        let backend = match fill(&device, &model, &mut files, &progress).await {
            Err(error) if auto && error.code().blames_device() => {
                (device, fallback) = (Device::Cpu, Some(error));
                fill(&device, &model, &mut files, &progress).await?
            }
            filled => filled?,
        };
        let info = Info {
            backend: device.name(),
            // The advice in the GPU's error has just been taken.
            fallback_reason: fallback.map(|e| e.to_string().replace("; use the cpu back end", "")),
            context: model.plan().limits.slots,
        };
        Ok(Self {
            engine: Engine::new(model, backend)?.with_files(files),
            generation: None,
            info,
        })
    }

    /// The back end, why it is not the GPU, and the context.
    pub fn info(&self) -> JsValue {
        to_js(&self.info)
    }

    /// Starts a request in place of any other, and gives its warnings.
    pub fn start(&mut self, request: &str) -> Result<Vec<String>, Failure> {
        self.generation = None;
        let generation = self.engine.start(Request::from_json(request)?)?;
        Ok(self.generation.insert(generation).warnings().to_vec())
    }

    /// Takes one step, and gives its events. An error ends the request.
    pub async fn advance(&mut self) -> Result<String, Failure> {
        let mut generation = self.take()?;
        let events = self.engine.advance(&mut generation).await?;
        if !matches!(events.last(), Some(Event::Result { .. })) {
            self.generation = Some(generation);
        }
        to_json(&events)
    }

    /// Ends the request, and gives its last event.
    pub fn abort(&mut self) -> Result<String, Failure> {
        let result = self.take()?.abort();
        to_json(&[Event::Result { result }])
    }

    /// Traces a request in place of any other.
    pub async fn trace(&mut self, request: &str) -> Result<String, Failure> {
        self.generation = None;
        to_json(&self.engine.trace(Request::from_json(request)?).await?)
    }

    /// Whether the request has yet to give its result.
    #[wasm_bindgen(js_name = isRunning)]
    pub fn is_running(&self) -> bool {
        self.generation.is_some()
    }

    fn take(&mut self) -> Result<Generation, Error> {
        let generation = self.generation.take();
        generation.ok_or_else(|| Code::Internal.error("no request is running"))
    }
}

/// A back end on `device`, with the model's weights in it.
async fn fill(
    device: &Device,
    model: &Model,
    files: &mut JsFiles,
    progress: &Function,
) -> Result<Box<dyn Backend>, Error> {
    let mut backend = device.backend(Arc::clone(model.plan())).await?;
    let written = model.write_weights(files, backend.as_mut(), reporter(progress));
    written.await?;
    Ok(backend)
}

/// Tells a JavaScript function the bytes done and in all.
pub(crate) fn reporter(progress: &Function) -> impl Fn(u64, u64) {
    |done, total| {
        // It only posts a message, and loading is no worse for a lost one.
        drop(progress.call2(
            &JsValue::NULL,
            &(done as f64).into(),
            &(total as f64).into(),
        ));
    }
}

fn to_json(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value).map_err(|error| Code::Internal.error(error.to_string()).into())
}
