//! From a `MODEL` argument to a back end that holds its weights.

use std::sync::Arc;

use clap::Args;
use tokenrail_engine::{
    CacheFormat, Engine, Format, LoadOptions, Model, Plan, Result, Text, conversion_type,
};
use tokenrail_models::{Shape, write_random_weights};

use crate::device::{Created, Device, DeviceArgs};
use crate::files::ModelFiles;
use crate::{output, progress};

/// The help for every `MODEL` argument.
pub(crate) const MODEL_HELP: &str = "A GGUF file, a folder with config.json and safetensors, the \
    URL of either, or a Hugging Face id (owner/repo or owner/repo/file.gguf)";

/// The arguments of every command that runs a model.
#[derive(Args)]
pub(crate) struct LoadArgs {
    #[arg(help = MODEL_HELP)]
    model: String,
    /// Convert float weights to this type as they load, such as Q8_0 or Q4_K_M
    #[arg(long, value_name = "TYPE", value_parser = conversion_type)]
    quantize: Option<Format>,
    /// Keep keys and values in 16 bits, or with Q8 in about half the memory
    #[arg(long, value_name = "TYPE", default_value = "Q16")]
    kv_cache: CacheFormat,
    #[command(flatten)]
    device: DeviceArgs,
}

impl LoadArgs {
    /// The model's name, without the folders or the query that may lead to it.
    pub(crate) fn name(&self) -> String {
        let path = self.model.split('?').next().unwrap_or_default();
        let name = path.rsplit(['/', '\\']).find(|part| !part.is_empty());
        name.unwrap_or(path).trim_end_matches(".gguf").to_owned()
    }

    /// Loads the model with room for `context` tokens, or else the default.
    pub(crate) async fn load(&self, context: Option<usize>) -> Result<(Model, Created)> {
        let (model, created, _) = self.load_with_files(context, 1).await?;
        Ok((model, created))
    }

    /// The same, as an engine that can explain its failures.
    pub(crate) async fn engine(&self, context: Option<usize>) -> Result<Engine> {
        self.engine_for(context, 1).await
    }

    /// An engine whose cache holds so many conversations.
    pub(crate) async fn engine_for(
        &self,
        context: Option<usize>,
        sequences: usize,
    ) -> Result<Engine> {
        let (model, created, files) = self.load_with_files(context, sequences).await?;
        Ok(Engine::new(model, created.backend)?.with_files(files))
    }

    async fn load_with_files(
        &self,
        context: Option<usize>,
        sequences: usize,
    ) -> Result<(Model, Created, ModelFiles)> {
        // First, so that a missing device doesn't cost a download.
        let device = self.device.open().await?;
        let options = LoadOptions {
            quantize: self.quantize,
            cache: self.kv_cache,
            context,
            sequences,
            ..LoadOptions::default()
        };
        let mut files = ModelFiles::locate(&self.model)?;
        let mut model = read_headers(&mut files, &options).await?;
        device.prepare_during(model.plan(), || files.download_weights())?;
        let attempt = async |device: &Device| upload(&model, &mut files, device).await;
        let created = self.device.settle_on(device, attempt, output::note).await?;
        model.set_batch(created.plan.limits.batch);
        Ok((model, created, files))
    }

    /// Instead of the model, makes one of this shape with random weights.
    pub(crate) async fn synthesise(&self, shape: Shape, context: usize) -> Result<Created> {
        let plan = shape.plan(self.quantize, self.kv_cache, context)?;
        synthesise(&plan, &self.device.open().await?).await
    }
}

/// A back end that holds random weights.
pub(crate) async fn synthesise(plan: &Arc<Plan>, device: &Device) -> Result<Created> {
    let mut created = device.create(Arc::clone(plan)).await?;
    write_random_weights(plan, created.backend.as_mut(), progress::bar("Making")).await?;
    Ok(created)
}

/// Checks a model, and only then downloads its weights.
pub(crate) async fn open_model(files: &mut ModelFiles, options: &LoadOptions) -> Result<Model> {
    let model = read_headers(files, options).await?;
    files.download_weights()?;
    Ok(model)
}

async fn read_headers(files: &mut ModelFiles, options: &LoadOptions) -> Result<Model> {
    let source = files.source();
    match Model::open(files, &source, options).await {
        Ok(model) => Ok(model),
        Err(error) => Err(files.explain(error).await),
    }
}

/// Opens the tokenizer of a model, which needs no weights.
pub(crate) async fn open_text(model: &str) -> Result<Text> {
    let mut files = ModelFiles::locate(model)?;
    let source = files.source();
    Text::open(&mut files, &source).await
}

async fn upload(model: &Model, files: &mut ModelFiles, device: &Device) -> Result<Created> {
    let mut created = device.create(Arc::clone(model.plan())).await?;
    let bar = progress::bar("Loading");
    let backend = created.backend.as_mut();
    match model.write_weights(files, backend, bar).await {
        Ok(()) => Ok(created),
        Err(error) => Err(files.explain(error).await),
    }
}
