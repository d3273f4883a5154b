//! `tokenrail pull`

use tokenrail_engine::{Code, LoadOptions};

use crate::files::{ModelFiles, Purpose};
use crate::load::open_model;
use crate::output::{self, CommandResult};
use crate::vision::{EncoderFiles, MMPROJ_HELP};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A Hugging Face id (owner/repo or owner/repo/file.gguf), or a link to one
    model: String,
    /// Download what the model needs to see images too, which otherwise waits for the first one
    #[arg(long)]
    images: bool,
    #[arg(long, value_name = "FILE", help = MMPROJ_HELP)]
    mmproj: Option<String>,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let named = EncoderFiles::named(args.mmproj.as_deref(), Purpose::Mend)?;
    let mut files = ModelFiles::locate_for(&args.model, Purpose::Mend)?;
    let Some(path) = files.local_entry() else {
        let message = "only Hugging Face models are cached; download this one and give its path";
        return Err(Code::InvalidRequest.error(message).into());
    };
    let options = LoadOptions::default();
    let model = open_model(&mut files, &options).await?;
    let own = || {
        args.images
            .then(|| EncoderFiles::Of(files.origin().clone()))
    };
    if let Some(encoder) = named.or_else(own) {
        encoder.open(&model, &options).await?;
    }
    output::print(&format!("{}\n", path.display()))
}
