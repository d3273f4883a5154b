//! `tokenrail completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::output::{self, CommandResult};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell to write them for
    shell: Shell,
}

pub(crate) fn execute(args: &Args) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut crate::Cli::command(),
        "tokenrail",
        &mut script,
    );
    output::print(&String::from_utf8_lossy(&script))
}
