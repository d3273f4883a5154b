//! Writes OpenAI's replies.

use serde_json::{Map, Value, json};
use tokenrail_engine::{Candidate, Error, Event, FinishReason, Outcome, TokenNote, Usage};

use super::error_body;
use crate::status_of;
use crate::writer::{Frame, Gathered, Style, with_extras};

/// OpenAI's figure for a token too unlikely to be ranked. A guard's token gets it.
const UNRANKED: f32 = -9999.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Chat,
    Text,
}

pub(super) struct Completion {
    pub(super) kind: Kind,
    pub(super) id: u64,
    pub(super) created: u64,
    pub(super) model: String,
    pub(super) streams_usage: bool,
    pub(super) has_logprobs: bool,
    /// The characters of the tokens whose log-probabilities have been written.
    pub(super) offset: usize,
    /// How many there will be.
    pub(super) choices: usize,
    pub(super) sum: Sum,
}

/// The choices that are finished.
#[derive(Default)]
pub(super) struct Sum {
    finished: usize,
    usage: Option<Usage>,
    /// Unless they have been streamed.
    choices: Vec<Value>,
}

fn finish_reason(outcome: &Outcome) -> &'static str {
    match outcome.finish_reason {
        FinishReason::Stop => "stop",
        // Under any other reason the AI SDK leaves them unanswered, and then fails.
        _ if outcome.awaits_results() => "tool_calls",
        _ => "length",
    }
}

impl Sum {
    /// The prompt counts once, as the first choice found it.
    fn add(&mut self, usage: Usage) {
        match &mut self.usage {
            Some(sum) => sum.completion_tokens += usage.completion_tokens,
            None => self.usage = Some(usage),
        }
        self.finished += 1;
    }

    fn usage(&self) -> Value {
        let usage = self.usage.unwrap_or_default();
        json!({
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": { "cached_tokens": usage.cached_tokens },
        })
    }
}

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

fn spelling(token: &Candidate) -> String {
    String::from_utf8_lossy(&token.bytes).into_owned()
}

fn logprob(token: &Candidate) -> Value {
    token.logprob.unwrap_or(UNRANKED).into()
}

/// A token's entry on the routes that take messages.
pub(super) fn token_logprobs(note: &TokenNote) -> Value {
    let entry =
        |t: &Candidate| json!({ "token": spelling(t), "logprob": logprob(t), "bytes": t.bytes });
    let mut own = entry(&note.token);
    own["top_logprobs"] = note.top.iter().map(entry).collect();
    own
}

impl Completion {
    /// Goes on to the next choice, and says whether there is one.
    fn next_choice(&mut self, outcome: &Outcome) -> bool {
        self.sum.add(outcome.usage);
        self.offset = 0;
        self.sum.finished < self.choices
    }

    fn envelope(&self, chat_object: &str, choices: &[Value]) -> Value {
        let (prefix, object) = match self.kind {
            Kind::Chat => ("chatcmpl", chat_object),
            Kind::Text => ("cmpl", "text_completion"),
        };
        let (id, created, model) = (
            format!("{prefix}-{:016x}", self.id),
            self.created,
            &self.model,
        );
        json!({ "id": id, "object": object, "created": created, "model": model, "choices": choices })
    }

    fn logprobs(&mut self, notes: &[TokenNote]) -> Value {
        // An end token has no text.
        let notes: Vec<_> = notes.iter().filter(|n| !n.token.bytes.is_empty()).collect();
        let each =
            |field: &dyn Fn(&TokenNote) -> Value| notes.iter().map(|n| field(n)).collect::<Value>();
        if self.kind == Kind::Chat {
            return json!({ "content": each(&token_logprobs), "refusal": null });
        }
        let mut offsets = Vec::new();
        for note in &notes {
            offsets.push(self.offset);
            self.offset += spelling(&note.token).chars().count();
        }
        json!({
            "tokens": each(&|note| spelling(&note.token).into()),
            "token_logprobs": each(&|note| logprob(&note.token)),
            "top_logprobs": each(&|note| note.top.iter().map(|t| (spelling(t), logprob(t))).collect()),
            "text_offset": offsets,
        })
    }

    fn chunk(&self, delta: Value, logprobs: Value, finish_reason: Option<&str>) -> Value {
        let mut choice = json!({ "index": self.sum.finished, "logprobs": logprobs, "finish_reason": finish_reason });
        match self.kind {
            Kind::Chat => choice["delta"] = delta,
            Kind::Text => choice["text"] = delta["content"].as_str().unwrap_or_default().into(),
        }
        let mut chunk = self.envelope("chat.completion.chunk", &[choice]);
        if self.streams_usage {
            chunk["usage"] = Value::Null;
        }
        chunk
    }
}

impl Style for Completion {
    fn start(&mut self, _: Usage, _: &[String], out: &mut Vec<Frame>) {
        let delta = json!({ "role": "assistant", "content": "" });
        out.push(Frame::json(&self.chunk(delta, Value::Null, None)));
    }

    fn event(&mut self, event: Event, out: &mut Vec<Frame>) {
        let mut logprobs = Value::Null;
        let delta = match event {
            Event::Text { text } => json!({ "content": text }),
            Event::Reasoning { text } => json!({ "reasoning_content": text }),
            Event::ToolCall {
                index,
                id,
                name,
                arguments,
            } => {
                let mut piece = match id.zip(name) {
                    Some((id, name)) => call(&id, &name, &arguments),
                    None => json!({ "function": { "arguments": arguments } }),
                };
                piece["index"] = index.into();
                json!({ "tool_calls": [piece] })
            }
            Event::Token(note) => {
                logprobs = self.logprobs(&[note]);
                Map::new().into()
            }
            Event::Result { .. } => return,
        };
        out.push(Frame::json(&self.chunk(delta, logprobs, None)));
    }

    fn end(&mut self, outcome: Outcome, gathered: &Gathered, out: &mut Vec<Frame>) {
        let last = self.chunk(json!({}), Value::Null, Some(finish_reason(&outcome)));
        out.push(Frame::json(&with_extras(
            last,
            &outcome,
            &gathered.warnings,
        )));
        if self.next_choice(&outcome) {
            return;
        }
        if self.streams_usage {
            let mut chunk = self.envelope("chat.completion.chunk", &[]);
            chunk["usage"] = self.sum.usage();
            out.push(Frame::json(&chunk));
        }
        out.push(Frame::text("[DONE]".into()));
    }

    fn whole(&mut self, outcome: Outcome, gathered: &Gathered) -> Option<Frame> {
        let (outcome, calls) = (&outcome, &gathered.calls);
        let logprobs = self.has_logprobs.then(|| self.logprobs(&gathered.tokens));
        let mut choice = json!({ "index": self.sum.finished, "logprobs": logprobs, "finish_reason": finish_reason(outcome) });
        if self.kind == Kind::Text {
            choice["text"] = json!(outcome.text);
        } else {
            let content = Some(&outcome.text).filter(|text| !text.is_empty() || calls.is_empty());
            let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
            if !outcome.reasoning.is_empty() {
                message["reasoning_content"] = json!(outcome.reasoning);
            }
            if !calls.is_empty() {
                let calls = calls.iter().map(|it| call(&it.id, &it.name, &it.arguments));
                message["tool_calls"] = calls.collect();
            }
            choice["message"] = message;
        }
        // Among several, each choice has its own.
        let add_extras = |object, wanted| match wanted {
            true => with_extras(object, outcome, &gathered.warnings),
            false => object,
        };
        self.sum.choices.push(add_extras(choice, self.choices > 1));
        if self.next_choice(outcome) {
            return None;
        }
        let mut body = self.envelope("chat.completion", &self.sum.choices);
        body["usage"] = self.sum.usage();
        Some(Frame::json(&add_extras(body, self.choices == 1)))
    }

    fn keep_alive(&mut self, _: &mut Vec<Frame>) {}

    fn fail(&mut self, error: &Error, out: &mut Vec<Frame>) {
        out.push(Frame::json(&error_body(status_of(error), error)));
    }
}
