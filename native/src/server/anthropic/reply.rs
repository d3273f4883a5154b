//! Writes Anthropic's replies.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokenrail_engine::{Event, FinishReason, Outcome, Usage};

use crate::commands::random_seed;
use crate::server::Failure;
use crate::server::queue::Start;
use crate::server::respond::{Frames, Streamer, Whole, extras, with};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Thinking {
        thinking: &'a str,
        signature: &'a str,
    },
    Text {
        text: &'a str,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: Input<'a>,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Input<'a> {
    /// The model's own text, so that no digit is lost.
    Whole(&'a RawValue),
    Unfinished {},
}

#[derive(Serialize)]
struct Message<'a> {
    #[serde(flatten)]
    head: Value,
    content: Vec<Block<'a>>,
}

pub(super) struct Writer {
    id: String,
    model: String,
    warnings: Vec<String>,
    /// How many blocks have been started.
    blocks: usize,
    /// The type of the deltas of the block that is open.
    open: Option<&'static str>,
}

fn usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    })
}

fn ending(outcome: &Outcome) -> Value {
    let reason = match outcome.finish_reason {
        FinishReason::Stop if outcome.stop.is_some() => "stop_sequence",
        FinishReason::Stop => "end_turn",
        _ if outcome.awaits_results() => "tool_use",
        _ => "max_tokens",
    };
    json!({ "stop_reason": reason, "stop_sequence": outcome.stop })
}

impl Writer {
    pub(super) fn new(model: String) -> Self {
        Self {
            id: format!("msg_{:016x}", random_seed()),
            model,
            warnings: Vec::new(),
            blocks: 0,
            open: None,
        }
    }

    fn head(&self, mut ending: Value, tokens: Usage) -> Value {
        (ending["id"], ending["model"]) = (json!(self.id), json!(self.model));
        (ending["type"], ending["role"]) = (json!("message"), json!("assistant"));
        ending["usage"] = usage(tokens);
        ending
    }

    pub(super) fn whole(self, whole: &Whole, warnings: &[String]) -> Response {
        let (outcome, mut content) = (&whole.outcome, Vec::new());
        let (thinking, text, signature) = (&*outcome.reasoning, &*outcome.text, "");
        content.extend((!thinking.is_empty()).then_some(Block::Thinking {
            thinking,
            signature,
        }));
        content.extend((!text.is_empty()).then_some(Block::Text { text }));
        content.extend(outcome.tool_calls.iter().map(|call| Block::ToolUse {
            id: &call.id,
            name: &call.name,
            input: Input::Whole(&call.arguments),
        }));
        let head = with(
            self.head(ending(outcome), outcome.usage),
            extras(outcome, warnings),
        );
        Json(Message { head, content }).into_response()
    }

    fn open_block(&mut self, deltas: &'static str, block: &Block<'_>, out: &mut Frames) {
        self.close_block(out);
        out.named(
            &json!({ "type": "content_block_start", "index": self.blocks, "content_block": block }),
        );
        (self.blocks, self.open) = (self.blocks + 1, Some(deltas));
    }

    fn close_block(&mut self, out: &mut Frames) {
        if self.open.take().is_some() {
            out.named(&json!({ "type": "content_block_stop", "index": self.blocks - 1 }));
        }
    }
}

impl Streamer for Writer {
    fn start(&mut self, start: Start, out: &mut Frames) {
        self.warnings = start.warnings;
        let unfinished = json!({ "stop_reason": null, "stop_sequence": null, "content": [] });
        out.named(
            &json!({ "type": "message_start", "message": self.head(unfinished, start.usage) }),
        );
    }

    fn event(&mut self, event: Event, out: &mut Frames) {
        let (kind, field, piece) = match event {
            Event::Reasoning { text } => {
                if self.open != Some("thinking_delta") {
                    self.open_block(
                        "thinking_delta",
                        &Block::Thinking {
                            thinking: "",
                            signature: "",
                        },
                        out,
                    );
                }
                ("thinking_delta", "thinking", text)
            }
            Event::Text { text } => {
                if self.open != Some("text_delta") {
                    self.open_block("text_delta", &Block::Text { text: "" }, out);
                }
                ("text_delta", "text", text)
            }
            Event::ToolCall {
                id,
                name,
                arguments,
                ..
            } => {
                if let (Some(id), Some(name)) = (&id, &name) {
                    let input = Input::Unfinished {};
                    self.open_block("input_json_delta", &Block::ToolUse { id, name, input }, out);
                }
                ("input_json_delta", "partial_json", arguments)
            }
            Event::Token(_) | Event::Result { .. } => return,
        };
        let (index, delta) = (
            self.blocks.saturating_sub(1),
            json!({ "type": kind, field: piece }),
        );
        out.named(&json!({ "type": "content_block_delta", "index": index, "delta": delta }));
    }

    fn end(&mut self, outcome: Outcome, out: &mut Frames) {
        self.close_block(out);
        let last = json!({ "type": "message_delta", "delta": ending(&outcome), "usage": usage(outcome.usage) });
        out.named(&with(last, extras(&outcome, &self.warnings)));
        out.named(&json!({ "type": "message_stop" }));
    }

    fn fail(&mut self, failure: Failure, out: &mut Frames) {
        out.named(&failure.for_anthropic());
    }
}
