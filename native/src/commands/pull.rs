//! `tokenrail pull`

use tokenrail_engine::{Code, LoadOptions};

use crate::files::{ModelFiles, Purpose};
use crate::load::open_model;
use crate::output::{self, CommandResult};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A Hugging Face id (owner/repo or owner/repo/file.gguf), or a link to one
    model: String,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let mut files = ModelFiles::locate_for(&args.model, Purpose::Mend)?;
    let Some(path) = files.local_entry() else {
        let message = "only Hugging Face models are cached; download this one and give its path";
        return Err(Code::InvalidRequest.error(message).into());
    };
    open_model(&mut files, &LoadOptions::default()).await?;
    output::print(&format!("{}\n", path.display()))
}
