//! Keeps a reply's calls from a client until its result says which may be run.
//!
//! Half a call is not safe to send. Anthropic's clients read unfinished JSON as the members that it
//! has so far, and LangChain closes its last string.

use std::collections::VecDeque;

use tokenrail_engine::{Event, ToolCall};

use super::queue::Update;

#[derive(Default)]
pub(super) struct HeldCalls {
    /// Each call's id, and the pieces of its arguments.
    calls: Vec<(String, Vec<String>)>,
    ready: VecDeque<Update>,
}

impl HeldCalls {
    pub(super) fn take(&mut self, update: Update) {
        match update {
            Update::Event(Event::ToolCall { id, arguments, .. }) => {
                self.calls.extend(id.map(|id| (id, Vec::new())));
                if let Some((_, pieces)) = self.calls.last_mut() {
                    pieces.push(arguments);
                }
            }
            Update::Ended(outcome) => {
                self.let_go(&outcome.tool_calls);
                self.ready.push_back(Update::Ended(outcome));
            }
            update => self.ready.push_back(update),
        }
    }

    pub(super) fn release(&mut self) -> Option<Update> {
        self.ready.pop_front()
    }

    fn let_go(&mut self, runnable: &[ToolCall]) {
        let mut held = std::mem::take(&mut self.calls).into_iter();
        for (index, call) in runnable.iter().enumerate() {
            let (_, pieces) = held.find(|(id, _)| *id == call.id).unwrap_or_default();
            for (at, arguments) in pieces.into_iter().enumerate() {
                self.ready.push_back(Update::Event(Event::ToolCall {
                    index,
                    id: (at == 0).then(|| call.id.clone()),
                    name: (at == 0).then(|| call.name.clone()),
                    arguments,
                }));
            }
        }
    }
}
