//! Showing a reply to a person, as opposed to `--json`.

use serde::Serialize;
use serde_json::json;
use tokenrail_engine::{Engine, Event, FinishReason, Generation, Outcome, ToolCall};

use crate::output::{self, CommandResult};

/// Prints text to stdout and reasoning to stderr, as they come.
pub(super) async fn stream(engine: &mut Engine, generation: Generation) -> CommandResult<Outcome> {
    let mut stream = Stream::default();
    let outcome = super::generate(engine, generation, |event| stream.show(event)).await;
    // Also before an error, which would otherwise start in the middle of a line.
    let ended = stream.end_lines();
    outcome.and_then(|outcome| ended.map(|()| outcome))
}

#[derive(Default)]
struct Stream {
    text_line_is_open: bool,
    reasoning_line_is_open: bool,
}

impl Stream {
    fn show(&mut self, event: &Event) -> CommandResult {
        match event {
            Event::Reasoning { text } if !text.is_empty() => {
                self.reasoning_line_is_open = !text.ends_with('\n');
                output::aside(text);
                Ok(())
            }
            Event::Text { text } if !text.is_empty() => {
                self.end_reasoning_line();
                self.text_line_is_open = !text.ends_with('\n');
                output::print(text)
            }
            _ => Ok(()),
        }
    }

    fn end_lines(mut self) -> CommandResult {
        self.end_reasoning_line();
        output::print(if self.text_line_is_open { "\n" } else { "" })
    }

    fn end_reasoning_line(&mut self) {
        if std::mem::take(&mut self.reasoning_line_is_open) {
            output::aside("\n");
        }
    }
}

/// A call carries its own forced values, since a script that runs it may never see stderr.
#[derive(Serialize)]
struct CallLine<'a> {
    #[serde(flatten)]
    call: &'a ToolCall,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    forced: Vec<&'a str>,
}

pub(super) fn print_calls(outcome: &Outcome) -> CommandResult {
    for (index, call) in outcome.tool_calls.iter().enumerate() {
        let forced = outcome.forced_in(index);
        output::print_json(&CallLine { call, forced })?;
    }
    Ok(())
}

pub(super) fn warn_if_cut_short(outcome: &Outcome) {
    let tokens = outcome.usage.completion_tokens;
    match outcome.finish_reason {
        FinishReason::Length => output::note(format_args!(
            "warning: the reply ended at the token limit, after {tokens} tokens; \
             raise --max-tokens or --context"
        )),
        FinishReason::Loop => {
            output::note(
                "warning: the model was repeating itself, and was stopped; see --loop-limit",
            );
        }
        _ => {}
    }
    for call in &outcome.forced_calls {
        output::note(format_args!(
            "warning: a call of {} was left out, as the model did not finish it or one before it",
            json!(call.name)
        ));
    }
    if outcome.forced.iter().any(|pointer| !pointer.is_empty()) {
        let places = json!(outcome.forced);
        output::note(format_args!(
            "warning: these values were cut short or filled in: {places}"
        ));
    }
}
