//! Writes a response. One that is not streamed is what its stream would have ended with.

use std::sync::Arc;

use serde_json::{Value, json};
use tokenrail_engine::{Error, Event, FinishReason, Outcome, Usage};

use super::item::{Body, Item, Thoughts};
use super::store::ItemStore;
use super::tools::Tools;
use crate::openai::error_body;
use crate::openai::reply::token_logprobs;
use crate::status_of;
use crate::writer::{Frame, Gathered, Style, with_extras};

pub(super) struct Response {
    id: u64,
    /// All but its status and output.
    head: Value,
    tools: Tools,
    thoughts: Thoughts,
    store: Option<Arc<ItemStore>>,
    finished: Vec<Value>,
    open: Option<Item>,
    /// Those that have yet to be sent,
    events: Vec<Value>,
    /// and how many have been.
    sent: usize,
}

impl Response {
    pub(super) fn new(
        id: u64,
        head: Value,
        tools: Tools,
        thoughts: Thoughts,
        store: Option<Arc<ItemStore>>,
    ) -> Self {
        Self {
            id,
            head,
            tools,
            thoughts,
            store,
            finished: Vec::new(),
            open: None,
            events: Vec::new(),
            sent: 0,
        }
    }

    fn so_far(&self, status: &str) -> Value {
        let open = self.open.iter().filter(|item| !item.is_held());
        let open = open.map(|item| item.to_json("in_progress"));
        let mut response = self.head.clone();
        response["status"] = status.into();
        response["output"] = self.finished.iter().cloned().chain(open).collect();
        response
    }

    fn send(&mut self, out: &mut Vec<Frame>) {
        for mut event in self.events.drain(..) {
            event["sequence_number"] = self.sent.into();
            self.sent += 1;
            out.push(Frame::named(&event));
        }
    }

    fn report(&mut self, step: &str, response: Value, out: &mut Vec<Frame>) {
        let kind = format!("response.{step}");
        self.events
            .push(json!({ "type": kind, "response": response }));
        self.send(out);
    }

    fn open_item(&mut self, body: Body) {
        self.close_item(true);
        let item = Item::new(self.id, self.finished.len(), body);
        item.open(&mut self.events);
        self.open = Some(item);
    }

    fn close_item(&mut self, is_whole: bool) {
        let Some(item) = self.open.take().filter(|it| !(it.is_held() && it.is_cut())) else {
            return;
        };
        let is_whole = match item.body {
            Body::Call(..) => !item.is_cut(),
            _ => is_whole,
        };
        let status = if is_whole { "completed" } else { "incomplete" };
        let json = item.close(status, &mut self.events);
        if let Some(store) = &self.store {
            store.keep(&item.id, json.to_string());
        }
        self.finished.push(json);
    }

    fn add(&mut self, event: Event) {
        let open = self.open.as_ref().map(|item| &item.body);
        let is_text = matches!(open, Some(Body::Text(_)));
        let (text, logprobs) = match event {
            Event::Reasoning { text } => {
                if !matches!(open, Some(Body::Thought(_))) {
                    self.open_item(Body::Thought(self.thoughts));
                }
                (text, None)
            }
            Event::Text { text } => {
                if !is_text {
                    self.open_item(Body::Text(Vec::new()));
                }
                (text, None)
            }
            Event::ToolCall {
                id,
                name,
                arguments,
                ..
            } => {
                if let Some((id, name)) = id.zip(name) {
                    self.open_item(Body::Call(self.tools.named(&name), id));
                }
                (arguments, None)
            }
            // An end token has no text.
            Event::Token(note) if is_text && !note.token.bytes.is_empty() => {
                (String::new(), Some(token_logprobs(&note)))
            }
            Event::Token(_) | Event::Result { .. } => return,
        };
        if let Some(item) = &mut self.open {
            item.push(&text, logprobs.as_slice(), &mut self.events);
        }
    }

    /// Gives its status too.
    fn finish(&mut self, outcome: &Outcome, gathered: &Gathered) -> (&'static str, Value) {
        let is_whole = outcome.finish_reason == FinishReason::Stop || outcome.awaits_results();
        let is_answered = matches!(&self.open, Some(it) if !matches!(it.body, Body::Thought(_)));
        if is_whole && !is_answered {
            self.open_item(Body::Text(Vec::new()));
        }
        self.close_item(is_whole);
        let status = if is_whole { "completed" } else { "incomplete" };
        let (mut response, usage) = (self.so_far(status), outcome.usage);
        if !is_whole {
            response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
        }
        response["usage"] = json!({
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": { "cached_tokens": usage.cached_tokens, "cache_write_tokens": 0 },
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": { "reasoning_tokens": gathered.reasoning_tokens },
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        });
        (status, with_extras(response, outcome, &gathered.warnings))
    }
}

impl Style for Response {
    fn start(&mut self, _: Usage, _: &[String], out: &mut Vec<Frame>) {
        self.report("created", self.so_far("in_progress"), out);
        self.keep_alive(out);
    }

    /// Codex's time limit is on events, so a comment would not do.
    fn keep_alive(&mut self, out: &mut Vec<Frame>) {
        self.report("in_progress", self.so_far("in_progress"), out);
    }

    fn event(&mut self, event: Event, out: &mut Vec<Frame>) {
        self.add(event);
        self.send(out);
    }

    fn end(&mut self, outcome: Outcome, gathered: &Gathered, out: &mut Vec<Frame>) {
        let (status, response) = self.finish(&outcome, gathered);
        self.report(status, response, out);
    }

    fn whole(&mut self, outcome: Outcome, gathered: &Gathered) -> Option<Frame> {
        let some = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let thought = some(&outcome.reasoning).map(|text| Event::Reasoning { text });
        let text = some(&outcome.text).map(|text| Event::Text { text });
        let tokens = gathered
            .tokens
            .iter()
            .skip(gathered.tokens_before_text.unwrap_or(0));
        let tokens = tokens.cloned().map(Event::Token);
        let calls = gathered
            .calls
            .iter()
            .enumerate()
            .map(|(index, call)| call.event(index));
        for event in thought.into_iter().chain(text).chain(tokens).chain(calls) {
            self.add(event);
            self.events.clear();
        }
        Some(Frame::json(&self.finish(&outcome, gathered).1))
    }

    /// Some clients read the first of these events, in either of its shapes, and some the second.
    fn fail(&mut self, error: &Error, out: &mut Vec<Frame>) {
        let error = error_body(status_of(error), error)["error"].take();
        let (mut event, mut response) = (error.clone(), self.so_far("failed"));
        (event["type"], event["error"], response["error"]) = (json!("error"), error.clone(), error);
        self.events.push(event);
        self.report("failed", response, out);
    }
}
