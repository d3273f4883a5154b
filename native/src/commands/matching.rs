//! `tokenrail match`

use tokenrail_engine::Checker;

use crate::output::{self, CommandResult};
use crate::{input, load};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The model whose tokens to use [default: each byte is a token]
    #[arg(long)]
    model: Option<String>,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let text = match &args.model {
        Some(model) => Some(load::open_text(model).await?),
        None => None,
    };
    let checker = Checker::new(text)?;
    input::for_each_stdin_line(|line| match line {
        Ok(line) if line.trim().is_empty() => Ok(()),
        Ok(line) => output::print(&(checker.check_line(line) + "\n")),
        Err(error) => output::print_json(&output::error_body(&error)),
    })
}
