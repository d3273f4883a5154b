//! A loaded model, and the request that it is working on.

use std::sync::Arc;

use js_sys::{Array, Float32Array, Function};
use serde::Serialize;
use tokenrail_engine::{
    Batch, BatchRequest, Code, Engine, Error, Event, Generation, LoadOptions, Model, Picture,
    Request, Results,
};
use tokenrail_parts::{DRAFTER, PREFIXES, RETRIEVAL, VISION, WEBGPU, fetching};
use wasm_bindgen::prelude::*;

use crate::adapters::AdapterList;
use crate::device::{Device, DeviceInfo};
use crate::files::JsFiles;
use crate::fill::Load;
use crate::settings::Settings;
use crate::shelf::JsShelf;
use crate::{Failure, cpu, drafter, picture, to_js, vision};

/// So many keep their caches.
const CONVERSATIONS: usize = 4;
/// With fewer in a step of a prompt, a CPU waits for the weights. Such a step pauses as it goes.
const LEAST_ROWS: usize = 64;
/// The most that one model's stored prefixes take.
const STORED_BYTES: u64 = 1_000_000_000;

#[wasm_bindgen(raw_module = "./page-memory.js")]
extern "C" {
    #[wasm_bindgen(js_name = pageMemory)]
    fn page_memory(is_cpu: bool) -> f64;
}

/// A model on a back end.
#[wasm_bindgen]
pub struct Session {
    engine: Engine,
    generation: Option<Generation>,
    /// Those of the request that comes next.
    images: Vec<Arc<dyn Picture>>,
    settings: Settings,
    device: Device,
    info: DeviceInfo,
    /// As of the request's last step.
    progress: [usize; 2],
}

/// Texts on their way to results. Several batches may take turns.
#[wasm_bindgen]
pub struct Texts(Batch);

#[wasm_bindgen]
impl Texts {
    /// How many have no result yet.
    pub fn left(&self) -> usize {
        self.0.left()
    }

    /// The tokens of them all.
    pub fn tokens(&self) -> usize {
        self.0.tokens
    }
}

#[wasm_bindgen]
impl Session {
    /// Opens a model and streams its weights to the back end that `settings` choose.
    pub async fn load(
        mut files: JsFiles,
        settings: JsValue,
        adapters: &AdapterList,
        progress: Function,
    ) -> Result<Session, Failure> {
        let settings = Settings::parse(settings)?;
        let mut options = LoadOptions {
            grows: true,
            sequences: CONVERSATIONS,
            take_turns: true,
            ..settings.options()?
        };
        // Before anything is downloaded, so that a missing adapter is told at once.
        let (gpu, mut fallback) = settings.gpu().await?;
        options.rounds_encoders = gpu.is_none();
        let source = files.source();
        let AdapterList(adapters, assistant) = adapters;
        let assistant = assistant.as_ref();
        let mut model =
            Model::open_with(&mut files, &source, &options, adapters, assistant).await?;
        let mut load = Load {
            settings: &settings,
            model: &mut model,
            files: &mut files,
            progress: &progress,
        };
        let mut filled = None;
        if let Some(gpu) = gpu {
            match WEBGPU.run(|| load.on_gpu(&gpu)).await {
                Err(error) if settings.is_auto() && error.code().blames_device() => {
                    fallback = Some(error);
                }
                outcome => filled = Some(outcome?),
            }
        }
        let (mut backend, device) = match filled {
            Some(filled) => filled,
            None => load.on_cpu().await?,
        };
        let (plan, memory) = (model.plan(), page_memory(matches!(device, Device::Cpu(_))));
        if !plan.states.is_empty() || backend.traits().rewind.is_some() {
            // Only it can share a prefix between such conversations. Without it they are read again.
            drop(PREFIXES.fetch().await);
        }
        let spare_bytes = (memory as u64).saturating_sub(plan.weight_bytes()) / 2;
        model.fit(model.capacity_of(backend.as_mut(), spare_bytes));
        tokenrail_engine::Starter::fetch_parts(model.text()).await?;
        let mut engine = Engine::new(model, backend)?.with_files(files);
        engine.give_back_room().await?;
        if options.mtp {
            DRAFTER.call(|| engine.use_mtp(drafter::clock()))?;
        }
        Ok(Self {
            engine,
            generation: None,
            progress: [0; 2],
            info: DeviceInfo::new(&device, fallback),
            images: Vec::new(),
            settings,
            device,
        })
    }

    /// What runs the model.
    pub fn info(&self) -> JsValue {
        to_js(&self.info)
    }

    /// Tokens of prompt and reply together.
    pub fn context(&self) -> usize {
        self.engine.context()
    }

    /// Has long prefixes stored, under all that decides what the cache holds.
    #[wasm_bindgen(js_name = setShelf)]
    pub fn set_shelf(&mut self, shelf: JsShelf, identity: String) {
        (self.engine).set_shelf(Box::new(shelf), identity, STORED_BYTES);
    }

    /// Writes a little of a prefix, and says whether there is more.
    #[wasm_bindgen(js_name = storeMore)]
    pub async fn store_more(&mut self) -> Result<bool, Failure> {
        self.engine.store_more().await?;
        Ok(self.engine.has_more_to_store())
    }

    /// Loads the image encoder. After a failure it can be tried again.
    #[wasm_bindgen(js_name = loadEncoder)]
    pub async fn load_encoder(
        &mut self,
        files: JsFiles,
        progress: Function,
    ) -> Result<(), Failure> {
        let (engine, device, settings) = (&mut self.engine, &self.device, &self.settings);
        let load = || vision::load(engine, device, settings, files, &progress);
        Ok(VISION.run(load).await?)
    }

    /// Loads a draft model.
    #[wasm_bindgen(js_name = loadDrafter)]
    pub async fn load_drafter(
        &mut self,
        files: JsFiles,
        progress: Function,
    ) -> Result<(), Failure> {
        let (engine, device, settings) = (&mut self.engine, &self.device, &self.settings);
        let load = || drafter::load(engine, device, settings, files, &progress);
        Ok(DRAFTER.run(load).await?)
    }

    /// Checks the images that requests name from now on.
    #[wasm_bindgen(js_name = setImages)]
    pub async fn set_images(&mut self, images: Array) -> Result<(), Failure> {
        let open = async || {
            self.images.clear();
            for image in images {
                self.images.push(picture::open(image).await?);
            }
            Ok(())
        };
        Ok(VISION.run(open).await?)
    }

    /// Lets go of them.
    #[wasm_bindgen(js_name = dropImages)]
    pub fn drop_images(&mut self) {
        self.images.clear();
    }

    /// Starts a request in place of any other, and gives its warnings.
    pub async fn start(&mut self, request: &str) -> Result<Vec<String>, Failure> {
        self.generation = None;
        let generation = fetching(|| self.engine.start(read(request, &self.images)?)).await?;
        Ok(self.generation.insert(generation).warnings().to_vec())
    }

    /// How many tokens a request's prompt has.
    #[wasm_bindgen(js_name = countTokens)]
    pub async fn count_tokens(&self, request: &str) -> Result<usize, Failure> {
        let prompt = fetching(|| self.engine.render(read(request, &self.images)?)).await?;
        Ok(prompt.tokens)
    }

    /// How many tokens of the prompt had been read after the last step.
    #[wasm_bindgen(js_name = promptRead)]
    pub fn prompt_read(&self) -> usize {
        self.progress[0]
    }

    /// How many it has in all.
    #[wasm_bindgen(js_name = promptTokens)]
    pub fn prompt_tokens(&self) -> usize {
        self.progress[1]
    }

    /// How many tokens the cache holds.
    #[wasm_bindgen(js_name = cachedTokens)]
    pub fn cached_tokens(&self) -> usize {
        self.engine.cached_tokens()
    }

    /// Takes one step, and gives its events. `stride` is as for [`Engine::set_stride`]. An error ends
    /// the request, and so does an abort in the middle of the step.
    pub async fn advance(
        &mut self,
        stride: usize,
        is_aborted: Function,
    ) -> Result<String, Failure> {
        self.engine.set_stride(stride, LEAST_ROWS);
        let mut generation = self.take()?;
        let Some(events) = cpu::unless(&is_aborted, self.engine.advance(&mut generation)).await
        else {
            self.generation = Some(generation);
            return self.abort();
        };
        let events = events?;
        let read = self.engine.prompt_read(&generation);
        self.progress = [read, generation.usage().prompt_tokens];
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
        to_json(&self.engine.trace(read(request, &self.images)?).await?)
    }

    /// Checks and tokenises some texts.
    #[wasm_bindgen(js_name = startBatch)]
    pub fn start_batch(&self, request: &str) -> Result<Texts, Failure> {
        // A model that writes text has not fetched the part.
        self.engine.pooling()?;
        let start = || self.engine.start_batch(&BatchRequest::from_json(request)?);
        Ok(Texts(RETRIEVAL.call(start)?))
    }

    /// Takes one step, and gives an array of the results that are ready.
    #[wasm_bindgen(js_name = advanceBatch)]
    pub async fn advance_batch(&mut self, texts: &mut Texts) -> Result<JsValue, Failure> {
        let advance = async || {
            self.engine.advance_batch(&mut texts.0).await?;
            let is_done = texts.0.is_done();
            Ok(match &mut texts.0.results {
                Results::Vectors(all) => {
                    let vectors = all.drain(..).map(|it| Float32Array::from(it.as_slice()));
                    vectors.collect::<Array>().into()
                }
                results if is_done => to_js(results),
                _ => Array::new().into(),
            })
        };
        Ok(RETRIEVAL.run(advance).await?)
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

fn read(json: &str, images: &[Arc<dyn Picture>]) -> Result<Request, Error> {
    let mut request = Request::from_json(json)?;
    request.images = images.to_vec();
    Ok(request)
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
