//! `tokenrail run`

pub(crate) mod chat;
mod constraint;
mod display;
mod guards;
mod sampling;
pub(crate) mod trace;

use serde_json::json;
use tokenrail_engine::{Engine, Event, FinishReason, Generation, Outcome, Request, Result};

use crate::load::LoadArgs;
use crate::output::{self, CommandResult, Failure};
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
    /// A system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = None)]
    system: Option<String>,
    /// The start of the reply, which the model continues
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = None)]
    prefill: Option<String>,
    /// Continue PROMPT as it is, with no chat template
    #[arg(long, conflicts_with_all = ["system", "prefill", "tools"], help_heading = None)]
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
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let request = args.request()?;
    let mut engine = args.load.engine(args.context).await?;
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
    fn request(&self) -> Result<Request> {
        let mut request = Request::default();
        self.constraint.apply(&mut request)?;
        self.sampling.apply(&mut request)?;
        self.guards.apply(&mut request);
        let prompt = match self.prompt.as_str() {
            "-" => input::unix_lines(&input::read_stdin()?),
            prompt => prompt.to_owned(),
        };
        if self.raw {
            request.prompt = Some(prompt);
        } else {
            let system = self.system.iter().map(|text| ("system", text));
            let prefill = self.prefill.iter().map(|text| ("assistant", text));
            let turns = system.chain([("user", &prompt)]).chain(prefill);
            let message = |(role, content)| json!({ "role": role, "content": content });
            request.messages = turns.map(message).collect();
        }
        Ok(request)
    }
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
