//! Holds back a reply that may turn out to be a call without grounds, and then takes it back.
//!
//! No mask can do that: a call's first token, such as `<`, starts fair text too, and only its
//! arguments tell a repeat from the next step of a task. As with a stray tag, the tokens stay spent.

use serde_json::Value;
use tokenrail_error::Result;
use tokenrail_grammar::Snapshot;
use tokenrail_parts::Answers;

use crate::decode::escape::Escape;
use crate::decode::generation::Generation;
use crate::reply::outcome::{Event, FinishReason, ToolCall};
use crate::reply::{Phase, Reply};

/// The name and the arguments of each call.
pub(crate) type Answered = Vec<(String, Value)>;

/// Which calls are taken back.
pub(crate) enum Unwanted {
    Any,
    /// A reply that makes only these.
    Repeats(Answered),
}

/// A reply that is held back, and how things stood before it.
pub(crate) struct Probation {
    pub(crate) part: Answers,
    unwanted: Unwanted,
    reply: Reply,
    matcher: Option<Snapshot>,
    held: Vec<Event>,
}

fn is_among(call: &ToolCall, answered: &Answered) -> bool {
    let arguments: Value = serde_json::from_str(call.arguments.get()).unwrap_or_default();
    (answered.iter()).any(|(name, own)| *name == call.name && *own == arguments)
}

impl Generation {
    /// The reply must not have begun.
    pub(crate) fn begin_probation(&mut self, part: Answers, unwanted: Unwanted) {
        self.probation = Some(Probation {
            part,
            unwanted,
            reply: self.reply.clone(),
            matcher: self.compiled.as_ref().map(|it| it.matcher.snapshot()),
            held: Vec::new(),
        });
    }

    fn has_written(&self, unwanted: &Unwanted) -> bool {
        match (unwanted, self.ended) {
            (Unwanted::Any, _) => self.reply.phase == Phase::Calls,
            (Unwanted::Repeats(answered), Some(FinishReason::Stop | FinishReason::Loop)) => {
                let calls = self.reply.whole_calls();
                !calls.is_empty() && calls.iter().all(|call| is_among(call, answered))
            }
            (Unwanted::Repeats(_), _) => false,
        }
    }

    /// Takes a step's events, and leaves those that may be given out.
    pub(crate) fn review(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let Some(mut probation) = self.probation.take() else {
            return Ok(());
        };
        probation.held.append(events);
        let is_blank = self.reply.is_blank();
        let is_unwanted = is_blank && self.has_written(&probation.unwanted);
        if is_blank && !is_unwanted && self.ended.is_none() {
            self.probation = Some(probation);
            return Ok(());
        }
        // A valid call is worth more than an answer that is cut off.
        if !is_unwanted || self.tokens_left() < self.usage.completion_tokens {
            *events = probation.held;
            return Ok(());
        }

        if let Some((compiled, start)) = self.compiled.as_mut().zip(probation.matcher) {
            compiled.matcher.rollback(&start)?;
        }
        probation.reply.remarks = self.reply.remarks.take();
        // So it has to go on with a word.
        probation.reply.strayed = Some(0);
        (self.guards.escape, self.guards.has_text) = (Escape::Text(Vec::new()), false);
        self.guards.loops_met = 0;
        (self.reply, self.draft, self.ended) = (probation.reply, None, None);
        self.withdraw_to = Some(self.usage.prompt_tokens);
        Ok(())
    }
}
