//! Takes back a reply that only makes the calls which have just been answered.
//!
//! How likely a call is doesn't tell a repeat from the next step of a task. So the reply is held back
//! until it shows which it is. As with a stray tag, its tokens stay spent.

use serde_json::Value;
use tokenrail_error::Result;
use tokenrail_grammar::Snapshot;
use tokenrail_parts::Answers;

use crate::decode::escape::Escape;
use crate::decode::generation::Generation;
use crate::reply::Reply;
use crate::reply::outcome::{Event, FinishReason, ToolCall};

/// The name and the arguments of each call.
pub(crate) type Answered = Vec<(String, Value)>;

/// A reply that is held back, and how things stood before it.
pub(crate) struct Probation {
    pub(crate) part: Answers,
    answered: Answered,
    reply: Reply,
    matcher: Option<Snapshot>,
    held: Vec<Event>,
}

impl Probation {
    fn was_answered(&self, call: &ToolCall) -> bool {
        let arguments: Value = serde_json::from_str(call.arguments.get()).unwrap_or_default();
        let mut answered = self.answered.iter();
        answered.any(|(name, own)| *name == call.name && *own == arguments)
    }
}

impl Generation {
    /// The reply must not have begun.
    pub(crate) fn begin_probation(&mut self, part: Answers, answered: Answered) {
        self.probation = Some(Probation {
            part,
            answered,
            reply: self.reply.clone(),
            matcher: self.compiled.as_ref().map(|it| it.matcher.snapshot()),
            held: Vec::new(),
        });
    }

    /// Takes a step's events, and leaves those that may be given out.
    pub(crate) fn review(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let Some(mut probation) = self.probation.take() else {
            return Ok(());
        };
        probation.held.append(events);
        if self.reply.is_blank() && self.ended.is_none() {
            self.probation = Some(probation);
            return Ok(());
        }
        let calls = self.reply.whole_calls();
        let is_repeat = !calls.is_empty() && calls.iter().all(|it| probation.was_answered(it));
        if !(is_repeat && self.ended == Some(FinishReason::Stop) && self.tokens_left() > 0) {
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
        (self.reply, self.draft, self.ended) = (probation.reply, None, None);
        self.withdraw_to = Some(self.usage.prompt_tokens);
        Ok(())
    }
}
