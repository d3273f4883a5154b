//! `tokenrail tokenize`

use crate::input;
use crate::load::{self, MODEL_HELP};
use crate::output::{self, CommandResult};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(help = MODEL_HELP)]
    model: String,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let text = load::open_text(&args.model).await?;
    output::print_json(&text.tokenizer.encode(&input::read_stdin()?)?)
}
