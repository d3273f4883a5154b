//! `tokenrail serve`

use std::net::TcpListener;

use tokenrail_engine::Code;
use tracing::level_filters::LevelFilter;

use crate::adapter::AdapterArg;
use crate::drafter::DraftArgs;
use crate::load::LoadArgs;
use crate::output::{self, CommandResult};
use crate::server::{self, Settings};
use crate::vision::VisionArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    load: LoadArgs,
    /// A LoRA adapter, which a request picks by giving NAME as its model; may be repeated
    #[arg(long, value_name = "NAME=SOURCE", help_heading = None)]
    adapter: Vec<AdapterArg>,
    #[command(flatten)]
    drafting: DraftArgs,
    /// The address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", help_heading = None)]
    host: String,
    /// The port; 0 takes any free one
    #[arg(long, value_name = "N", default_value_t = 8080, help_heading = None)]
    port: u16,
    /// Tokens of room for each prompt and its reply [default: the model's own, as far as memory allows]
    #[arg(long, value_name = "N", help_heading = None)]
    context: Option<usize>,
    /// Disk space for the caches of long system prompts, which then outlive a restart; 0 stores none
    #[arg(long, value_name = "MB", default_value_t = 4000, help_heading = None)]
    prefix_cache: u32,
    /// How much goes to the log on stderr: off, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info", help_heading = None)]
    log_level: LevelFilter,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    vision: VisionArgs,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let (host, port, settings) = (args.host.trim_matches(['[', ']']), args.port, args.settings);
    let name = args.load.name();
    if args.adapter.iter().any(|adapter| adapter.name == name) {
        let message = format!("`{name}` is the model's own name; give another, as NAME=SOURCE");
        return Err(Code::InvalidRequest.error(message).at("--adapter").into());
    }
    // Before the model, so that a port in use doesn't cost a load.
    let bound = TcpListener::bind((host, port)).and_then(|l| Ok((l.local_addr()?, l)));
    let (address, listener) = bound.map_err(|error| {
        let message = format!("can't listen there: {error}; choose another --host or --port");
        Code::Io.error(message).at(format_args!("{host}:{port}"))
    })?;
    let log = tracing_subscriber::fmt().with_max_level(args.log_level);
    // Reporting a log that can't be written would panic, on that same stderr.
    let log = log.with_target(false).log_internal_errors(false);
    log.with_writer(std::io::stderr).init();
    if !address.ip().is_loopback() && settings.api_key.is_none() {
        tracing::warn!("anyone who can reach this machine can use the model; see --api-key");
    }
    let (sequences, stored) = (
        settings.parallel.into(),
        u64::from(args.prefix_cache) * 1_000_000,
    );
    let extras = (&args.adapter[..], &args.drafting);
    let (engine, encoder) = args
        .load
        .engine_for(args.context, &args.vision, extras, sequences, stored)
        .await?;
    tracing::info!(
        context = engine.context(),
        all_conversations = engine.capacity().slots,
        conversations = engine.capacity().sequences,
        "tokens of room"
    );
    let ready = move || drop(output::print(&format!("listening on http://{address}\n")));
    Ok(server::run(
        engine, encoder, listener, name, settings, ready,
    )?)
}
