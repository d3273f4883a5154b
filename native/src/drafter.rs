//! What drafts for the model that was asked for: a small model, or MTP layers.

use std::time::Instant;

use clap::Args;
use tokenrail_engine::{Assistant, Backend, Clock, Drafter, Engine, LoadOptions, Model, Result};

use crate::device::DeviceArgs;
use crate::files::ModelFiles;
use crate::load::read_headers;
use crate::progress;

const LOADING: &str = "Loading the draft model";

/// The arguments of every command that drafts.
#[derive(Args, Default)]
pub(crate) struct DraftArgs {
    /// A small model of the same family, or Gemma 4's assistant, given as MODEL is, whose guesses make
    /// the same replies come faster
    #[arg(long, value_name = "MODEL", help_heading = None)]
    draft_model: Option<String>,
    /// Have Qwen3.5's own multi-token prediction layer make those guesses
    #[arg(long, conflicts_with = "draft_model", help_heading = None)]
    pub(crate) mtp: bool,
}

/// What is known of a draft model before the model loads.
pub(crate) struct Found {
    files: ModelFiles,
    /// The model has to be opened with it.
    pub(crate) assistant: Option<Assistant>,
}

/// A draft model that an engine can be given.
pub(crate) enum Loaded {
    Small(Box<Model>, Box<dyn Backend>),
    /// It goes to the model's own back end.
    Assistant(Box<ModelFiles>),
}

impl DraftArgs {
    pub(crate) async fn find(&self, options: &LoadOptions) -> Result<Option<Found>> {
        let Some(model) = &self.draft_model else {
            return Ok(None);
        };
        let mut files = ModelFiles::locate(model)?;
        let source = files.source();
        match Assistant::open(&mut files, &source, &options.of_drafter(&source)).await {
            Ok(assistant) => Ok(Some(Found { files, assistant })),
            Err(error) => Err(files.explain(error).await),
        }
    }

    /// Has an engine draft as was asked.
    pub(crate) async fn give(&self, loaded: Option<Loaded>, engine: &mut Engine) -> Result<()> {
        let start = Instant::now();
        let clock: Clock = Box::new(move || start.elapsed().as_secs_f64());
        match loaded {
            Some(Loaded::Small(small, backend)) => engine.set_drafter(*small, backend, clock),
            Some(Loaded::Assistant(mut files)) => {
                match engine
                    .write_assistant(&mut *files, progress::bar(LOADING))
                    .await
                {
                    Ok(()) => engine.use_mtp(clock),
                    Err(error) => Err(files.explain(error).await),
                }
            }
            None if self.mtp => engine.use_mtp(clock),
            None => Ok(()),
        }
    }
}

impl Found {
    /// Loads it on the `backend` that the model is on, or on the CPU if `auto` finds no room there.
    pub(crate) async fn load(
        self,
        (model, options): (&Model, &LoadOptions),
        (device, backend): (&DeviceArgs, &str),
    ) -> Result<Loaded> {
        let mut files = self.files;
        if self.assistant.is_some() {
            files.download_weights()?;
            return Ok(Loaded::Assistant(Box::new(files)));
        }
        let options = options.of_drafter(&files.source());
        let small = read_headers(&mut files, &options, Vec::new(), None).await?;
        Drafter::check(model, &small).map_err(|error| error.at("--draft-model"))?;
        files.download_weights()?;
        let write = async |backend: &mut dyn Backend| match (small.write_weights(
            &mut files,
            backend,
            progress::bar(LOADING),
        ))
        .await
        {
            Ok(()) => Ok(()),
            Err(error) => Err(files.explain(error).await),
        };
        let backend = device
            .fill_beside(backend, "the draft model", small.plan(), write)
            .await?;
        Ok(Loaded::Small(Box::new(small), backend))
    }
}

impl Loaded {
    /// The memory that it takes beside the model's plan, once its cache is full.
    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::Small(small, _) => small.plan().weight_bytes() + small.plan().cache_bytes(),
            Self::Assistant(_) => 0,
        }
    }
}
