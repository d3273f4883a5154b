//! A small model that drafts for the one that was asked for.

use std::time::Instant;

use tokenrail_engine::{Backend, Drafter, Engine, LoadOptions, Model, Result};

use crate::device::DeviceArgs;
use crate::files::ModelFiles;
use crate::load::read_headers;
use crate::progress;

/// The help for every `--draft-model`.
pub(crate) const DRAFT_HELP: &str = "A small model of the same family, given as MODEL is, whose \
    guesses make the same replies come faster";

/// A draft model on its back end.
pub(crate) struct Loaded(Model, Box<dyn Backend>);

/// Loads it on the `backend` that the model is on, or on the CPU if `auto` finds no room there.
pub(crate) async fn load(
    mut files: ModelFiles,
    (model, options): (&Model, &LoadOptions),
    (device, backend): (&DeviceArgs, &str),
) -> Result<Loaded> {
    let options = options.of_drafter(&files.source());
    let small = read_headers(&mut files, &options, Vec::new()).await?;
    Drafter::check(model, &small).map_err(|error| error.at("--draft-model"))?;
    files.download_weights()?;
    let write = async |backend: &mut dyn Backend| {
        let bar = progress::bar("Loading the draft model");
        match small.write_weights(&mut files, backend, bar).await {
            Ok(()) => Ok(()),
            Err(error) => Err(files.explain(error).await),
        }
    };
    let backend = device
        .fill_beside(backend, "the draft model", small.plan(), write)
        .await?;
    Ok(Loaded(small, backend))
}

impl Loaded {
    pub(crate) fn give_to(self, engine: &mut Engine) -> Result<()> {
        let start = Instant::now();
        let clock = move || start.elapsed().as_secs_f64();
        engine.set_drafter(self.0, self.1, Box::new(clock))
    }
}
