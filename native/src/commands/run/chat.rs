//! `tokenrail chat`

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine, Generation, OnOverflow, Request, Result};

use super::{display, guards, sampling};
use crate::load::LoadArgs;
use crate::output::{self, CommandResult};
use crate::{input, interrupt};

const HELP: &str = "/clear starts afresh, /undo takes back the last turn, and /exit or Ctrl-D leaves. \
    Ctrl-C stops a reply.";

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
}

struct Chat {
    args: Args,
    engine: Engine,
    /// Each user's message with its reply.
    turns: Vec<[Value; 2]>,
    /// How many messages the last reply was made without.
    dropped: usize,
}

pub(crate) async fn execute(args: Args) -> CommandResult {
    let engine = args.load.engine(args.context).await?;
    let turns = Vec::new();
    let mut chat = Chat {
        args,
        engine,
        turns,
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
            "/clear" => self.turns.clear(),
            "/undo" => drop(self.turns.pop()),
            "/help" => output::note(HELP),
            text => {
                self.answer(json!({ "role": "user", "content": text }))
                    .await?
            }
        }
        Ok(true)
    }

    async fn answer(&mut self, asked: Value) -> CommandResult {
        let generation = match self.start(&asked) {
            // One message that is too long need not end the conversation.
            Err(error) if error.code() == Code::ContextExceeded => {
                output::note(format_args!("error[{}]: {error}", error.code().as_str()));
                return Ok(());
            }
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
        let answered = json!({ "role": "assistant", "content": outcome.text });
        self.turns.push([asked, answered]);
        Ok(())
    }

    fn start(&self, asked: &Value) -> Result<Generation> {
        let mut request = Request::default();
        self.args.sampling.apply(&mut request)?;
        self.args.guards.apply(&mut request);
        request.on_overflow = Some(self.args.on_overflow.into());
        let system = self.args.system.iter();
        let system = system.map(|text| json!({ "role": "system", "content": text }));
        let said = self.turns.iter().flatten().chain([asked]).cloned();
        request.messages = system.chain(said).collect();
        self.engine.start(request)
    }
}
