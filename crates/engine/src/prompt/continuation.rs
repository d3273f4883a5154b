//! A last message of the assistant's, which is the start of the reply.

use tokenrail_error::{Code, Result};

use crate::constraint::Compiled;
use crate::prompt::message::{Message, Role};
use crate::reply::outcome::Continued;
use crate::reply::reasoning::Tags;
use crate::reply::{Phase, Reply};
use crate::request::invalid;
use crate::tools::Calls;

pub(crate) struct Prefill {
    pub(crate) given: Continued,
    /// Whether the model goes on in its reasoning, or else in its answer.
    pub(crate) is_thinking: bool,
}

impl Prefill {
    /// Leaves an unfinished thought in the message's `reasoning`, and removes a message that is empty.
    pub(crate) fn of(messages: &mut Vec<Message>, tags: Option<&Tags>) -> Result<Option<Self>> {
        let Some(last) = messages.last_mut().filter(|m| m.role == Role::Assistant) else {
            return Ok(None);
        };
        if !last.calls.is_empty() {
            let message = "the last message has calls, so it can't be continued. Add their results";
            return Err(invalid(message).at("messages"));
        }
        let block = tags.and_then(|tags| {
            let block = last.content.trim_start().strip_prefix(tags.open)?;
            Some((block.strip_prefix(tags.label)?, tags.close))
        });
        let (thought, text, is_thinking) = match block {
            Some((block, close)) => match block.split_once(close) {
                Some((thought, answer)) => (thought.trim(), answer.trim_start(), false),
                None => (block.trim_start(), "", true),
            },
            None if !last.content.is_empty() => ("", last.content.as_str(), false),
            None if tags.is_some() && !last.reasoning.is_empty() => ("", "", true),
            None => {
                messages.pop();
                return Ok(None);
            }
        };
        let given = Continued {
            text: text.to_owned(),
            reasoning: last.reasoning.clone() + thought,
        };
        if is_thinking {
            last.reasoning.clone_from(&given.reasoning);
            last.content.clear();
        }
        Ok(Some(Self { given, is_thinking }))
    }

    /// Moves a constraint on the answer past the text that is given. Calls come after that text.
    pub(crate) fn resume(
        &self,
        calls: Option<&Calls>,
        reply: &mut Reply,
        compiled: Option<&mut Compiled>,
    ) -> Result<()> {
        let text = &self.given.text;
        if text.is_empty() {
            return Ok(());
        }
        if let Some(calls) = calls {
            let trigger = calls.syntax.trigger;
            let ends_in_trigger = (2..trigger.len()).any(|len| text.ends_with(&trigger[..len]));
            if text.contains(trigger) || trigger.starts_with(text) || ends_in_trigger {
                let message = "the last message starts a call, which can't be continued. Leave that \
                               out, and name the tool in the tool choice";
                return Err(invalid(message).at("messages"));
            }
            if calls.syntax.bare && calls.required {
                let message = "this model's call is its whole reply, so it can't follow the last \
                               message's text. Leave that out";
                return Err(invalid(message).at("messages"));
            }
        }
        if let Some(compiled) = compiled.filter(|_| reply.phase == Phase::Answer) {
            if !compiled.matcher.advance_bytes(text.as_bytes()) {
                let message = "the last message is the assistant's, and so the start of the reply, \
                               but the constraint allows no reply that starts so";
                return Err(Code::ConstraintUnsatisfiable.error(message).at("messages"));
            }
            reply.prefill(text);
        }
        Ok(())
    }
}
