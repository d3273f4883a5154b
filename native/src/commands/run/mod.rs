//! `tokenrail run`

pub(crate) mod chat;
mod constraint;
mod display;
mod guards;
mod sampling;
pub(crate) mod trace;

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use tokenrail_engine::{
    Engine, Event, FinishReason, Generation, Outcome, Picture, Request, Result,
};

use crate::adapter::{ADAPTER_HELP, AdapterArg};
use crate::drafter::DraftArgs;
use crate::load::LoadArgs;
use crate::output::{self, CommandResult, Failure};
use crate::vision::VisionArgs;
use crate::{input, interrupt};
pub(crate) use guards::LimitAction;
pub(crate) use sampling::random_seed;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    load: LoadArgs,
    /// The user's message, or - to read it from stdin
    #[arg(help_heading = None)]
    prompt: String,
    /// Show the model this JPEG, PNG, WebP or GIF, before PROMPT; may be repeated
    #[arg(long, value_name = "FILE", help_heading = None)]
    image: Vec<PathBuf>,
    #[arg(long, value_name = "SOURCE", help = ADAPTER_HELP, help_heading = None)]
    adapter: Option<AdapterArg>,
    #[command(flatten)]
    drafting: DraftArgs,
    /// A system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = None)]
    system: Option<String>,
    /// The start of the reply, which the model continues
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = None)]
    prefill: Option<String>,
    /// Continue PROMPT as it is, with no chat template
    #[arg(long, conflicts_with_all = ["system", "prefill", "tools", "image"], help_heading = None)]
    raw: bool,
    /// Tokens of room for the prompt and the reply [default: the model's own, as far as memory allows]
    #[arg(long, value_name = "N", help_heading = None)]
    context: Option<usize>,
    /// Print the whole result as one line of JSON
    #[arg(long, help_heading = None)]
    pub(crate) json: bool,
    #[command(flatten)]
    constraint: constraint::Args,
    #[command(flatten)]
    sampling: sampling::Args,
    #[command(flatten)]
    guards: guards::Args,
    #[command(flatten)]
    vision: VisionArgs,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let (mut engine, request) = args.prepare().await?;
    let generation = engine.start(request);
    let generation = generation.map_err(|error| args.constraint.name_file(error))?;
    for warning in generation.warnings() {
        output::note(format_args!("warning: {warning}"));
    }

    interrupt::on_first(|| {})?;
    let outcome = if args.json {
        let outcome = generate(&mut engine, generation, |_| Ok(())).await?;
        output::print_json(&outcome)?;
        outcome
    } else {
        let outcome = display::stream(&mut engine, generation).await?;
        display::print_calls(&outcome)?;
        outcome
    };
    display::warn_if_cut_short(&outcome);
    match outcome.finish_reason {
        FinishReason::Abort => Err(Failure::Interrupted),
        _ => Ok(()),
    }
}

impl Args {
    /// The request, and an engine that is ready for it.
    async fn prepare(&self) -> Result<(Engine, Request)> {
        let request = self.request()?;
        let extras = (self.adapter.as_slice(), &self.drafting);
        let loading = (self.load).engine_for(self.context, &self.vision, extras, 1, 0);
        let (mut engine, encoder) = loading.await?;
        if request.has_images() {
            encoder.load_into(&mut engine).await?;
        }
        Ok((engine, request))
    }

    fn request(&self) -> Result<Request> {
        let mut request = Request::default();
        self.constraint.apply(&mut request)?;
        self.sampling.apply(&mut request)?;
        self.guards.apply(&mut request);
        request.adapter = self.adapter.as_ref().map(|it| it.name.clone());
        let prompt = match self.prompt.as_str() {
            "-" => input::unix_lines(&input::read_stdin()?),
            prompt => prompt.to_owned(),
        };
        if self.raw {
            request.prompt = Some(prompt);
        } else {
            let images = self.image.iter().map(|path| input::read_image(path));
            let images = images.collect::<Result<Vec<_>>>()?;
            add_message(&mut request, "system", self.system.as_deref());
            add_question(&mut request, &images, &prompt);
            add_message(&mut request, "assistant", self.prefill.as_deref());
        }
        Ok(request)
    }
}

fn add_message(request: &mut Request, role: &str, text: Option<&str>) {
    let message = text.map(|text| json!({ "role": role, "content": text }));
    request.messages.extend(message);
}

/// Adds a message of the user's. Its images come first, which is how models are trained.
fn add_question(request: &mut Request, images: &[Arc<dyn Picture>], text: &str) {
    let indices = (request.images.len()..).take(images.len());
    let parts = indices.map(|index| json!({ "type": "image", "index": index }));
    let content = Vec::from_iter(parts.chain([json!({ "type": "text", "text": text })]));
    (request.messages).push(json!({ "role": "user", "content": content }));
    request.images.extend_from_slice(images);
}

async fn generate(
    engine: &mut Engine,
    mut generation: Generation,
    mut show: impl FnMut(&Event) -> CommandResult,
) -> CommandResult<Outcome> {
    while !interrupt::take() {
        for event in engine.advance(&mut generation).await? {
            match event {
                Event::Result { result } => return Ok(result),
                event => show(&event)?,
            }
        }
    }
    Ok(generation.abort())
}
