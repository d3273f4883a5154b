//! Writes Anthropic's replies.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokenrail_engine::{Error, Event, FinishReason, Outcome, Usage};

use super::error_body;
use crate::status_of;
use crate::writer::{Frame, Gathered, Style, with_extras};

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

pub(super) struct Blocks {
    id: String,
    model: String,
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

impl Blocks {
    pub(super) fn new(id: u64, model: String) -> Self {
        Self {
            id: format!("msg_{id:016x}"),
            model,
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

    fn open_block(&mut self, deltas: &'static str, block: &Block<'_>, out: &mut Vec<Frame>) {
        self.close_block(out);
        out.push(Frame::named(
            &json!({ "type": "content_block_start", "index": self.blocks, "content_block": block }),
        ));
        (self.blocks, self.open) = (self.blocks + 1, Some(deltas));
    }

    fn close_block(&mut self, out: &mut Vec<Frame>) {
        if self.open.take().is_some() {
            out.push(Frame::named(
                &json!({ "type": "content_block_stop", "index": self.blocks - 1 }),
            ));
        }
    }
}

impl Style for Blocks {
    fn start(&mut self, tokens: Usage, _: &[String], out: &mut Vec<Frame>) {
        let unfinished = json!({ "stop_reason": null, "stop_sequence": null, "content": [] });
        out.push(Frame::named(
            &json!({ "type": "message_start", "message": self.head(unfinished, tokens) }),
        ));
    }

    fn event(&mut self, event: Event, out: &mut Vec<Frame>) {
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
        out.push(Frame::named(
            &json!({ "type": "content_block_delta", "index": index, "delta": delta }),
        ));
    }

    fn end(&mut self, outcome: Outcome, gathered: &Gathered, out: &mut Vec<Frame>) {
        self.close_block(out);
        let last = json!({ "type": "message_delta", "delta": ending(&outcome), "usage": usage(outcome.usage) });
        out.push(Frame::named(&with_extras(
            last,
            &outcome,
            &gathered.warnings,
        )));
        out.push(Frame::named(&json!({ "type": "message_stop" })));
    }

    fn whole(&mut self, outcome: Outcome, gathered: &Gathered) -> Option<Frame> {
        let (outcome, mut content) = (&outcome, Vec::new());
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
        let head = self.head(ending(outcome), outcome.usage);
        let head = with_extras(head, outcome, &gathered.warnings);
        Some(Frame::json(&Message { head, content }))
    }

    fn keep_alive(&mut self, out: &mut Vec<Frame>) {
        out.push(Frame::named(&json!({ "type": "ping" })));
    }

    fn fail(&mut self, error: &Error, out: &mut Vec<Frame>) {
        out.push(Frame::named(&error_body(status_of(error), error)));
    }
}
