//! Which requests have their call [tested](Warrant), and against what.

use tokenrail_parts::ANSWERS;

use super::Starter;
use crate::decode::warrant::{Grounds, Warrant};
use crate::prompt::message::{self, Message, Role};
use crate::request::Request;
use crate::tools::{Calls, Offer};

/// The test has the model read the user's message twice, which a longer one is not worth.
const MAX_MESSAGE_BYTES: usize = 2000;
const OFFLINE: &str = "answers.wasm did not load, so the model may call a tool that doesn't fit";

impl Starter {
    /// `calls` are those that free text may lead to.
    pub(super) fn warrant(
        &self,
        request: &Request,
        offer: Option<&Offer>,
        calls: Option<&Calls>,
        warnings: &mut Vec<String>,
    ) -> Option<Warrant> {
        let (calls, chat) = (calls?, self.chat.as_ref().ok()?);
        // A model that its own template tells of tools, or that reasons first, judges better alone.
        let is_judge = chat.describes_tools(calls.syntax) || chat.reasoning.is_some();
        if is_judge || calls.required || !request.logit_bias.is_empty() {
            return None;
        }
        let Ok(part) = ANSWERS.here() else {
            warnings.push(OFFLINE.to_owned());
            return None;
        };
        part.enter(|| {
            let messages = message::parse_all(request.messages.clone()).ok()?;
            let grounds = match messages.last()?.role {
                Role::Tool if request.loop_limit != Some(0) => {
                    let asking = messages.into_iter().rfind(|it| it.role != Role::Tool)?;
                    let answered = asking.calls.into_iter();
                    Grounds::Results(answered.map(|it| (it.name, it.arguments)).collect())
                }
                Role::User => {
                    let mut empty = without_question(request, &messages)?;
                    let prompt = self.prompt(&mut empty, (offer, None), self.context);
                    Grounds::Question(prompt.ok()?.tokens)
                }
                _ => return None,
            };
            Some(Warrant {
                part,
                trigger: calls.syntax.trigger.as_bytes(),
                grounds,
            })
        })
    }
}

/// `None` unless the user's one message is all that was said. Else an earlier one may be the reason
/// for a call.
fn without_question(request: &Request, messages: &[Message]) -> Option<Request> {
    let (last, earlier) = messages.split_last()?;
    let is_short = (1..=MAX_MESSAGE_BYTES).contains(&last.content.len());
    if !is_short
        || !last.images.is_empty()
        || earlier.iter().any(|message| message.role != Role::System)
    {
        return None;
    }
    let mut empty = request.clone();
    let question = empty.messages.last_mut()?.as_object_mut()?;
    question.insert("content".into(), "".into());
    Some(empty)
}
