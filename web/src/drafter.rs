//! Loads a draft model.

use js_sys::Function;
use tokenrail_engine::{Assistant, Backend, Clock, Drafter, Engine, Model, Result, Starter};
use wasm_bindgen::prelude::*;

use crate::beside;
use crate::device::Device;
use crate::files::JsFiles;
use crate::session::reporter;
use crate::settings::Settings;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = performance)]
    fn now() -> f64;
}

pub(crate) fn clock() -> Clock {
    Box::new(|| now() / 1000.0)
}

pub(crate) async fn load(
    engine: &mut Engine,
    device: &Device,
    settings: &Settings,
    mut files: JsFiles,
    progress: &Function,
) -> Result<()> {
    let source = files.source();
    let options = settings.options()?.of_drafter(&source);
    if !engine.model().plan().draft.is_empty() {
        // The cache keeps only the files that are read as it fills, and a later load needs these.
        Assistant::open(&mut files, &source, &options).await?;
        engine
            .write_assistant(&mut files, reporter(progress))
            .await?;
        return engine.use_mtp(clock());
    }
    let small = Model::open(&mut files, &source, &options).await?;
    Drafter::check(engine.model(), &small).map_err(|error| error.at("draftModel"))?;
    let write = async |backend: &mut dyn Backend| {
        (small.write_weights(&mut files, backend, reporter(progress))).await
    };
    let backend = beside::filled(device, settings, small.plan(), write).await?;
    Starter::fetch_parts(small.text()).await?;
    engine.set_drafter(small, backend, clock())
}
