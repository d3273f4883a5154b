//! `tokenrail inspect`

mod display;

use tokenrail_engine::{
    CacheFormat, Format, Inspection, Inspector, LoadOptions, Result, conversion_type,
};

use crate::files::{ModelFiles, Purpose};
use crate::load::MODEL_HELP;
use crate::output::{self, CommandResult, Failure};
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(help = MODEL_HELP)]
    model: String,
    /// Give the memory for this many tokens [default: the model's own context, up to 8192]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Give the memory for weights converted to this type as they load
    #[arg(long, value_name = "TYPE", value_parser = conversion_type)]
    quantize: Option<Format>,
    /// Give the memory for a cache of this type: Q16 or Q8
    #[arg(long, value_name = "TYPE", default_value = "Q16")]
    kv_cache: CacheFormat,
    /// Don't download or check the weights' values
    #[arg(long)]
    headers_only: bool,
    /// List every tensor
    #[arg(long)]
    tensors: bool,
    /// Print the whole report, with every tensor, as one line of JSON
    #[arg(long)]
    pub(crate) json: bool,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let inspection = inspect(&args).await?;
    if args.json {
        output::print_json(&inspection)?;
    } else {
        output::print(&display::describe(&inspection, args.tensors))?;
    }
    match inspection.report.problems.into_iter().next() {
        Some(problem) => Err(Failure::Reported(problem)),
        None => Ok(()),
    }
}

async fn inspect(args: &Args) -> Result<Inspection> {
    let options = LoadOptions {
        quantize: args.quantize,
        cache: args.kv_cache,
        context: args.context,
        ..LoadOptions::default()
    };
    let mut files = ModelFiles::locate_for(&args.model, Purpose::Inspect)?;
    let source = files.source();
    let mut inspector = Inspector::open(&mut files, &source, &options).await?;
    for fault in files.faults() {
        inspector.add_damage(fault.clone());
    }
    if !args.headers_only {
        // A model that can't run would only take up room in the cache.
        if inspector.report().problems.is_empty() {
            files.download_weights()?;
        }
        files.distrust_cache();
        let bar = progress::bar("Checking");
        inspector.check_values(&mut files, bar).await?;
    }
    Ok(Inspection::of(&inspector))
}
