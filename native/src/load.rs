//! From a `MODEL` argument to a back end that holds its weights.

use std::hash::Hasher;
use std::sync::Arc;

use clap::Args;
use tokenrail_engine::{
    Adapter, Assistant, CacheFormat, Code, Engine, Files, Format, LoadOptions, Model, Plan, Result,
    Shelf, Source, Text, conversion_type,
};
use tokenrail_hub::is_mmproj;
use tokenrail_models::{Shape, write_random_weights};
use twox_hash::XxHash64;

use crate::adapter::AdapterArg;
use crate::device::{Created, Device, DeviceArgs};
use crate::drafter::{DraftArgs, Loaded};
use crate::files::{ModelFiles, Purpose};
use crate::shelf::Prefixes;
use crate::vision::{EncoderFiles, EncoderLoader, VisionArgs};
use crate::{memory, output, progress};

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
    pub(crate) fn name(&self) -> String {
        short_name(&self.model)
    }

    /// Loads the model with room for `context` tokens, or else the default.
    pub(crate) async fn load(&self, context: Option<usize>) -> Result<(Model, Created)> {
        let (model, created, _) = self
            .load_with_files(&self.options(context), (&[], None), None)
            .await?;
        Ok((model, created))
    }

    /// An engine that can explain its failures. By default its context is as long as fits. It sees
    /// no image until the loader has been run.
    pub(crate) async fn engine(
        &self,
        context: Option<usize>,
        vision: &VisionArgs,
    ) -> Result<(Engine, EncoderLoader)> {
        self.engine_for(context, vision, (&[], &DraftArgs::default()), 1, 0)
            .await
    }

    /// An engine whose cache holds so many conversations, and that stores so many bytes of prefixes.
    pub(crate) async fn engine_for(
        &self,
        context: Option<usize>,
        vision: &VisionArgs,
        (adapters, drafting): (&[AdapterArg], &DraftArgs),
        sequences: usize,
        stored_bytes: u64,
    ) -> Result<(Engine, EncoderLoader)> {
        let named = EncoderFiles::named(vision.mmproj.as_deref(), Purpose::Load)?;
        let options = LoadOptions {
            grows: true,
            sequences,
            mtp: drafting.mtp,
            image_tokens: vision.image_tokens.map(|tokens| tokens as usize),
            ..self.options(context)
        };
        let found = drafting.find(&options).await?;
        let added = (
            adapters,
            found.as_ref().and_then(|it| it.assistant.as_ref()),
        );
        let hasher = (stored_bytes > 0).then(XxHash64::default);
        let (mut model, mut created, mut files) =
            self.load_with_files(&options, added, hasher).await?;
        let place = (&self.device, created.name);
        let drafter = match found {
            Some(found) => Some(found.load((&model, &options), place).await?),
            None => None,
        };
        memory::fit(
            &mut model,
            &mut created,
            drafter.as_ref().map_or(0, Loaded::bytes),
        )
        .await?;
        if context.is_none()
            && model.pooling().is_none()
            && model.context() < model.trained_context()
        {
            let (taken, own) = (model.context(), model.trained_context());
            output::note(format_args!(
                "note: the context is {taken} tokens, as memory allows; the model's own is {own}"
            ));
        }
        let mut engine = Engine::new(model, created.backend)?;
        engine.give_back_room().await?;
        drafting.give(drafter, &mut engine).await?;
        if let Some(read) = files.hasher.take() {
            // An MTP layer has a cache of its own.
            let mtp = if drafting.mtp { " with MTP" } else { "" };
            let device = format!("{} on {}{mtp}", created.name, created.hardware);
            match self.shelf(&files, read.finish(), &device) {
                Ok((shelf, identity)) => engine.set_shelf(shelf, identity, stored_bytes),
                Err(error) => output::note(format_args!("warning: no prefix is stored: {error}")),
            }
        }
        let encoder = EncoderLoader {
            files: named.unwrap_or_else(|| EncoderFiles::Of(files.origin().clone())),
            options,
            device: self.device.clone(),
            backend: created.name,
        };
        Ok((engine.with_files(files), encoder))
    }

    /// The shelf for a model whose bytes have this sum, and all that decides what its cache holds.
    fn shelf(
        &self,
        files: &ModelFiles,
        sum: u64,
        device: &str,
    ) -> Result<(Box<dyn Shelf>, String)> {
        let program = std::env::current_exe().and_then(std::fs::read);
        let program = program.map_err(|error| output::io_error("this program", "read", &error))?;
        let (build, model) = (XxHash64::oneshot(0, &program), files.whereabouts());
        let (quantize, cache) = (self.quantize, self.kv_cache);
        let identity = format!("{build} {model} {sum} {quantize:?} {cache:?} {device}");
        let prefixes = Prefixes::of_user()?;
        prefixes.by_model()?;
        Ok((prefixes.shelf_of(model), identity))
    }

    fn options(&self, context: Option<usize>) -> LoadOptions {
        LoadOptions {
            quantize: self.quantize,
            cache: self.kv_cache,
            context,
            ..LoadOptions::default()
        }
    }

    async fn load_with_files(
        &self,
        options: &LoadOptions,
        (adapters, assistant): (&[AdapterArg], Option<&Assistant>),
        hasher: Option<XxHash64>,
    ) -> Result<(Model, Created, ModelFiles)> {
        // First, so that a missing device doesn't cost a download.
        let device = self.device.open().await?;
        let mut files = ModelFiles::locate(&self.model)?;
        files.hasher = hasher;
        let mut read = Vec::new();
        for adapter in adapters {
            read.push(adapter.read().await?);
        }
        let mut model = read_headers(&mut files, options, read, assistant).await?;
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

/// A model's name, without the folders or the query that may lead to it.
pub(crate) fn short_name(model: &str) -> String {
    let path = model.split('?').next().unwrap_or_default();
    let name = path.rsplit(['/', '\\']).find(|part| !part.is_empty());
    name.unwrap_or(path).trim_end_matches(".gguf").to_owned()
}

/// A back end that holds random weights.
pub(crate) async fn synthesise(plan: &Arc<Plan>, device: &Device) -> Result<Created> {
    let mut created = device.create(Arc::clone(plan)).await?;
    write_random_weights(plan, created.backend.as_mut(), progress::bar("Making")).await?;
    Ok(created)
}

/// Checks a model, and only then downloads its weights.
pub(crate) async fn open_model(files: &mut ModelFiles, options: &LoadOptions) -> Result<Model> {
    let model = read_headers(files, options, Vec::new(), None).await?;
    files.download_weights()?;
    Ok(model)
}

pub(crate) async fn read_headers(
    files: &mut ModelFiles,
    options: &LoadOptions,
    adapters: Vec<Adapter>,
    assistant: Option<&Assistant>,
) -> Result<Model> {
    let source = files.source();
    match (
        Model::open_with(files, &source, options, &adapters, assistant).await,
        &source,
    ) {
        (Ok(model), _) => Ok(model),
        (Err(error), Source::Gguf(name))
            if error.code() == Code::ModelUnsupported && is_mmproj(name) =>
        {
            let message = "this is an image encoder, and no model. Give the model's own GGUF, which \
                finds this file beside it or by --mmproj";
            Err(Code::ModelUnsupported
                .error(message)
                .at(files.describe(name)))
        }
        (Err(error), _) => Err(files.explain(error).await),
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
