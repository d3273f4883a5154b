//! `cargo xtask demo`: the page, with a model beside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{Run, command, step, target};
use crate::{package, setup};

const DEFAULT_MODEL: &str = "ibm-granite/granite-4.0-350m";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// 0 takes any free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// A Hugging Face id, a GGUF file or a safetensors folder
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: String,
}

pub(crate) fn run(Options { port, model }: &Options) -> Result<()> {
    let model = gguf(model)?;
    package::build()?;

    let mut server = command("node", "target/js/www/server/main.js target/site");
    server.arg(&model).arg(port.to_string());
    hand_over(server.args(mmproj(&model)))
}

/// The image encoder that lies beside a GGUF, if one does.
fn mmproj(model: &Path) -> Option<PathBuf> {
    let files = fs::read_dir(model.parent()?).ok()?.flatten();
    let names = Vec::from_iter(files.filter_map(|file| file.file_name().into_string().ok()));
    let name = tokenrail_hub::pick_mmproj(&names, model.file_name()?.to_str()?).ok()?;
    Some(model.with_file_name(name))
}

/// A GGUF file as it is, or anything else quantised to Q8_0.
fn gguf(model: &str) -> Result<PathBuf> {
    let local = Path::new(model)
        .exists()
        .then(|| std::path::absolute(model));
    let local = local.transpose()?;
    if let Some(file) = local.as_ref().filter(|path| path.is_file()) {
        return Ok(file.clone());
    }
    let source = local.as_deref().unwrap_or(Path::new(model));
    let name = source.file_name().context("`--model` names no model")?;
    // The whole id is in the path, so that two owners' models of one name are kept apart.
    let folder = model.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let folder = target("models/quantized").join(folder);
    let out = folder.join(format!("{}-Q8_0.gguf", name.display()));
    // A local folder may have changed since the last run.
    if local.is_some() || !out.exists() {
        let mut convert = command(setup::binary()?, "convert --type Q8_0");
        step(&format!("fetching and quantising {model}"));
        fs::create_dir_all(&folder)?;
        let partial = folder.join("partial.gguf");
        convert.arg(source).arg(&partial).run()?;
        fs::rename(partial, &out)?;
    }
    Ok(out)
}

/// Becomes the server where the system can, so that ending the task ends the server.
fn hand_over(server: &mut Command) -> Result<()> {
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(server)).context("could not start node");
    #[cfg(not(unix))]
    server.run()
}
