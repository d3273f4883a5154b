//! `tokenrail chat`

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use clap::ValueEnum;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tokenrail_engine::{Code, Engine, Error, Generation, OnOverflow, Picture, Request, Result};

use super::{add_message, add_question, display, guards, sampling};
use crate::adapter::{ADAPTER_HELP, AdapterArg};
use crate::drafter::DraftArgs;
use crate::load::LoadArgs;
use crate::output::{self, CommandResult};
use crate::vision::{EncoderLoader, VisionArgs};
use crate::{input, interrupt};

const HELP: &str = "/image FILE adds an image to your next message, /clear starts afresh, /undo takes back \
    the last turn, and /exit or Ctrl-D leaves. Ctrl-C stops a reply.";

#[derive(Clone, Copy, ValueEnum)]
enum OverflowAction {
    /// Leave the oldest turns out, and say so
    Drop,
    /// Refuse the message
    Error,
}

impl From<OverflowAction> for OnOverflow {
    fn from(action: OverflowAction) -> Self {
        match action {
            OverflowAction::Drop => Self::Drop,
            OverflowAction::Error => Self::Error,
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    load: LoadArgs,
    #[arg(long, value_name = "SOURCE", help = ADAPTER_HELP, help_heading = None)]
    adapter: Option<AdapterArg>,
    #[command(flatten)]
    drafting: DraftArgs,
    /// A system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = None)]
    system: Option<String>,
    /// Tokens of room for the conversation [default: the model's own, as far as memory allows]
    #[arg(long, value_name = "N", help_heading = None)]
    context: Option<usize>,
    /// What happens when the conversation outgrows the context
    #[arg(long, value_enum, value_name = "ACTION", default_value = "drop", help_heading = None)]
    on_overflow: OverflowAction,
    #[command(flatten)]
    sampling: sampling::Args,
    #[command(flatten)]
    guards: guards::Args,
    #[command(flatten)]
    vision: VisionArgs,
}

/// A user's message with its reply.
struct Turn {
    images: Vec<Arc<dyn Picture>>,
    asked: String,
    answered: String,
}

struct Chat {
    args: Args,
    engine: Engine,
    encoder: EncoderLoader,
    turns: Vec<Turn>,
    /// Those that wait for the next message.
    images: Vec<Arc<dyn Picture>>,
    /// How many messages the last reply was made without.
    dropped: usize,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let extras = (args.adapter.as_slice(), &args.drafting);
    let loading = (args.load).engine_for(args.context, &args.vision, extras, 1, 0);
    let (engine, encoder) = loading.await?;
    let mut chat = Chat {
        args,
        engine,
        encoder,
        turns: Vec::new(),
        images: Vec::new(),
        dropped: 0,
    };
    if !io::stdin().is_terminal() {
        for line in input::unix_lines(&input::read_stdin()?).lines() {
            if !chat.hear(line).await? {
                break;
            }
        }
        return Ok(());
    }

    let unreadable = |error| Code::Io.error(format!("can't read the terminal: {error}"));
    let mut editor = DefaultEditor::new().map_err(unreadable)?;
    interrupt::on_first(|| {})?;
    output::note(HELP);
    loop {
        let line = match editor.readline("> ") {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(unreadable(error).into()),
        };
        // One that came between replies is not meant for the next.
        interrupt::take();
        editor.add_history_entry(&line).map_err(unreadable)?;
        if !chat.hear(&line).await? {
            return Ok(());
        }
    }
}

impl Chat {
    /// Acts on a line, and says whether to go on.
    async fn hear(&mut self, line: &str) -> CommandResult<bool> {
        match line.trim() {
            "" => {}
            "/exit" | "/quit" => return Ok(false),
            "/clear" => (self.turns, self.images) = (Vec::new(), Vec::new()),
            "/undo" if !self.images.is_empty() => drop(self.images.pop()),
            "/undo" => drop(self.turns.pop()),
            "/help" | "/image" => output::note(HELP),
            text => match text.strip_prefix("/image ") {
                Some(path) => self.attach(path).await.or_else(forgive)?,
                None => self.answer(text).await?,
            },
        }
        Ok(true)
    }

    async fn attach(&mut self, path: &str) -> Result<()> {
        // A terminal quotes the path of a file that is dropped on it.
        let image = input::read_image(Path::new(path.trim().trim_matches(['\'', '"'])))?;
        self.encoder.load_into(&mut self.engine).await?;
        self.images.push(image);
        Ok(())
    }

    async fn answer(&mut self, asked: &str) -> CommandResult {
        let images = std::mem::take(&mut self.images);
        let generation = match self.start(&images, asked) {
            // One message that is too long need not end the conversation.
            Err(error) if error.code() == Code::ContextExceeded => {
                output::note_error(&error);
                return Ok(());
            }
            Err(error) if !images.is_empty() => return Ok(forgive(error)?),
            generation => generation?,
        };
        let outcome = display::stream(&mut self.engine, generation).await?;
        display::warn_if_cut_short(&outcome);
        let dropped = outcome.dropped.len();
        if dropped > std::mem::replace(&mut self.dropped, dropped) {
            output::note(format_args!(
                "warning: the context is full, so the oldest turns are forgotten: {} so far",
                dropped / 2
            ));
        }
        let (asked, answered) = (asked.to_owned(), outcome.text);
        self.turns.push(Turn {
            images,
            asked,
            answered,
        });
        Ok(())
    }

    fn start(&self, images: &[Arc<dyn Picture>], asked: &str) -> Result<Generation> {
        let mut request = Request::default();
        self.args.sampling.apply(&mut request)?;
        self.args.guards.apply(&mut request);
        request.adapter = self.args.adapter.as_ref().map(|it| it.name.clone());
        request.on_overflow = Some(self.args.on_overflow.into());
        add_message(&mut request, "system", self.args.system.as_deref());
        for turn in &self.turns {
            add_question(&mut request, &turn.images, &turn.asked);
            add_message(&mut request, "assistant", Some(&turn.answered));
        }
        add_question(&mut request, images, asked);
        self.engine.start(request)
    }
}

/// A person can try another image. A script would go on to ask about one that is not there.
fn forgive(error: Error) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(error);
    }
    output::note_error(&error);
    Ok(())
}
