//! Loads a model's image encoder.

use js_sys::Function;
use tokenrail_engine::{Backend, Engine, Result, Vision};

use crate::beside;
use crate::device::Device;
use crate::files::JsFiles;
use crate::session::reporter;
use crate::settings::Settings;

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
    let write = async |backend: &mut dyn Backend| {
        (vision.write_weights(&mut files, backend, reporter(progress))).await
    };
    let backend = beside::filled(device, settings, vision.plan(), write).await?;
    engine.set_vision(vision, backend, files);
    Ok(())
}
