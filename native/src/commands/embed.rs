//! `tokenrail embed`

use crate::input;
use crate::load::LoadArgs;
use crate::output::{self, CommandResult};
use crate::vision::VisionArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    load: LoadArgs,
    /// The texts [default: each line of stdin]
    #[arg(value_name = "TEXT", help_heading = None)]
    texts: Vec<String>,
    /// Leave out the end of a text that is too long, instead of failing
    #[arg(long, help_heading = None)]
    truncate: bool,
    /// The most tokens of a text [default: as many as the model was tuned for]
    #[arg(long, value_name = "N", help_heading = None)]
    context: Option<usize>,
}

pub(crate) async fn execute(mut args: Args) -> CommandResult {
    let (mut engine, _) = args
        .load
        .engine(args.context, &VisionArgs::default())
        .await?;
    if args.texts.is_empty() {
        args.texts = input::read_stdin()?.lines().map(str::to_owned).collect();
    }
    let mut embedding = engine.start_embedding(&args.texts, args.truncate)?;
    while !embedding.is_done() {
        engine.advance_embedding(&mut embedding).await?;
        for vector in embedding.vectors.drain(..) {
            output::print_json(&vector)?;
        }
    }
    Ok(())
}
