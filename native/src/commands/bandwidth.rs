//! `tokenrail bandwidth`

use serde_json::json;

use crate::output::{self, CommandResult};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Threads that read [default: chosen for this machine]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Print the figure as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

pub(crate) fn execute(args: &Args) -> CommandResult {
    let speed = tokenrail_cpu::read_bandwidth(args.threads.map_or(0, usize::from))?;
    if args.json {
        output::print_json(&json!({ "bytesPerSecond": speed }))
    } else {
        output::print(&format!("{:.1} GB/s\n", speed / 1e9))
    }
}
