//! Writes OpenAI's replies.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value, json};
use tokenrail_engine::{Candidate, Event, FinishReason, Outcome, TokenNote};

use crate::commands::random_seed;
use crate::server::Failure;
use crate::server::queue::Start;
use crate::server::respond::{Call, Frames, Streamer, Whole, extras, with};

/// OpenAI's figure for a token too unlikely to be ranked. A guard's token gets it.
const UNRANKED: f32 = -9999.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Chat,
    Text,
}

pub(super) struct Writer {
    kind: Kind,
    id: String,
    created: u64,
    model: String,
    streams_usage: bool,
    has_logprobs: bool,
    warnings: Vec<String>,
    /// The characters of the tokens whose log-probabilities have been written.
    offset: usize,
}

fn finish_reason(outcome: &Outcome) -> &'static str {
    match outcome.finish_reason {
        FinishReason::Stop => "stop",
        // Under any other reason the AI SDK leaves them unanswered, and then fails.
        _ if outcome.awaits_results() => "tool_calls",
        _ => "length",
    }
}

fn usage(Outcome { usage, .. }: &Outcome) -> Value {
    json!({
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": { "cached_tokens": usage.cached_tokens },
    })
}

fn call(
    Call {
        id,
        name,
        arguments,
    }: &Call,
) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

fn spelling(token: &Candidate) -> String {
    String::from_utf8_lossy(&token.bytes).into_owned()
}

fn logprob(token: &Candidate) -> Value {
    token.logprob.unwrap_or(UNRANKED).into()
}

impl Writer {
    pub(super) fn new(kind: Kind, model: String, streams_usage: bool, has_logprobs: bool) -> Self {
        let prefix = if kind == Kind::Chat {
            "chatcmpl"
        } else {
            "cmpl"
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Self {
            kind,
            id: format!("{prefix}-{:016x}", random_seed()),
            created: now.unwrap_or_default().as_secs(),
            model,
            streams_usage,
            has_logprobs,
            warnings: Vec::new(),
            offset: 0,
        }
    }

    fn envelope(&self, chat_object: &str, choices: &[Value]) -> Value {
        let object = if self.kind == Kind::Chat {
            chat_object
        } else {
            "text_completion"
        };
        let Self {
            id, created, model, ..
        } = self;
        json!({ "id": id, "object": object, "created": created, "model": model, "choices": choices })
    }

    fn logprobs(&mut self, notes: &[TokenNote]) -> Value {
        // An end token has no text.
        let notes: Vec<_> = notes.iter().filter(|n| !n.token.bytes.is_empty()).collect();
        let each =
            |field: &dyn Fn(&TokenNote) -> Value| notes.iter().map(|n| field(n)).collect::<Value>();
        if self.kind == Kind::Chat {
            let entry = |t: &Candidate| json!({ "token": spelling(t), "logprob": logprob(t), "bytes": t.bytes });
            let content = each(&|note| {
                let mut own = entry(&note.token);
                own["top_logprobs"] = note.top.iter().map(entry).collect();
                own
            });
            return json!({ "content": content, "refusal": null });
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

    pub(super) fn whole(mut self, whole: &Whole, warnings: &[String]) -> Value {
        let Whole {
            outcome,
            calls,
            tokens,
        } = whole;
        let logprobs = self.has_logprobs.then(|| self.logprobs(tokens));
        let mut choice =
            json!({ "index": 0, "logprobs": logprobs, "finish_reason": finish_reason(outcome) });
        if self.kind == Kind::Text {
            choice["text"] = json!(outcome.text);
        } else {
            let content = Some(&outcome.text).filter(|text| !text.is_empty() || calls.is_empty());
            let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
            if !outcome.reasoning.is_empty() {
                message["reasoning_content"] = json!(outcome.reasoning);
            }
            if !calls.is_empty() {
                message["tool_calls"] = calls.iter().map(call).collect();
            }
            choice["message"] = message;
        }
        let mut body = self.envelope("chat.completion", &[choice]);
        body["usage"] = usage(outcome);
        with(body, extras(outcome, warnings))
    }

    fn chunk(&self, delta: Value, logprobs: Value, finish_reason: Option<&str>) -> Value {
        let mut choice =
            json!({ "index": 0, "logprobs": logprobs, "finish_reason": finish_reason });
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

impl Streamer for Writer {
    fn start(&mut self, start: Start, out: &mut Frames) {
        self.warnings = start.warnings;
        out.data(&self.chunk(
            json!({ "role": "assistant", "content": "" }),
            Value::Null,
            None,
        ));
    }

    fn event(&mut self, event: Event, out: &mut Frames) {
        let mut logprobs = Value::Null;
        let delta = match event {
            Event::Text { text } => json!({ "content": text }),
            Event::Reasoning { text } => json!({ "reasoning_content": text }),
            Event::ToolCall {
                index,
                id,
                name,
                arguments,
                ..
            } => {
                let mut piece = match id.zip(name) {
                    Some((id, name)) => call(&Call {
                        id,
                        name,
                        arguments,
                    }),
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
        out.data(&self.chunk(delta, logprobs, None));
    }

    fn end(&mut self, outcome: Outcome, out: &mut Frames) {
        let last = self.chunk(json!({}), Value::Null, Some(finish_reason(&outcome)));
        out.data(&with(last, extras(&outcome, &self.warnings)));
        if self.streams_usage {
            let mut chunk = self.envelope("chat.completion.chunk", &[]);
            chunk["usage"] = usage(&outcome);
            out.data(&chunk);
        }
        out.text("[DONE]");
    }

    fn fail(&mut self, failure: Failure, out: &mut Frames) {
        out.data(&failure.for_openai());
    }
}
