//! One item of a response, and the events that stream it.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::tools::{INPUT, Kind, Tool};

/// Starts an `encrypted_content` of ours, which hides nothing: the client has the thought anyway.
pub(super) const COPY_PREFIX: &str = "plain:";

/// How a client wants reasoning.
#[derive(Clone, Copy)]
pub(super) struct Thoughts {
    /// As the item's `summary`, which is all that some clients show, in place of its `content`.
    pub(super) as_summary: bool,
    /// In `encrypted_content` too, which is all that some clients send back.
    pub(super) with_copy: bool,
}

pub(super) enum Body {
    Thought(Thoughts),
    /// With its tokens' log-probabilities.
    Text(Vec<Value>),
    /// With the id that its result will have.
    Call(Tool, String),
}

pub(super) struct Item {
    pub(super) id: String,
    index: usize,
    pub(super) body: Body,
    /// A call's is the JSON of its arguments.
    text: String,
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

impl Item {
    /// Item number `index` of the response `response`.
    pub(super) fn new(response: u64, index: usize, body: Body) -> Self {
        let prefix = match &body {
            Body::Thought(_) => "rs",
            Body::Text(_) => "msg",
            Body::Call(tool, _) => match tool.kind {
                Kind::Function => "fc",
                Kind::Custom => "ctc",
                Kind::Search => "tsc",
            },
        };
        Self {
            id: format!("{prefix}_{response:016x}{index:04x}"),
            index,
            body,
            text: String::new(),
        }
    }

    /// Whether nothing of it is sent until it is whole, since its arguments have to be read first.
    pub(super) fn is_held(&self) -> bool {
        matches!(&self.body, Body::Call(tool, _) if tool.kind != Kind::Function)
    }

    /// Whether it is a call with only the start of its arguments.
    pub(super) fn is_cut(&self) -> bool {
        let is_call = matches!(self.body, Body::Call(..));
        is_call && serde_json::from_str::<IgnoredAny>(&self.text).is_err()
    }

    /// The text, as the client sees it.
    fn shown(&self) -> Value {
        let arguments = || serde_json::from_str::<Value>(&self.text).unwrap_or_default();
        match &self.body {
            Body::Call(tool, _) if tool.kind == Kind::Custom => arguments()[INPUT].clone(),
            Body::Call(tool, _) if tool.kind == Kind::Search => arguments(),
            _ => self.text.as_str().into(),
        }
    }

    /// The one part that holds the text, unless it is a call.
    fn part(&self) -> Option<Value> {
        let text = &self.text;
        Some(match &self.body {
            Body::Thought(it) if it.as_summary => json!({ "type": "summary_text", "text": text }),
            Body::Thought(_) => json!({ "type": "reasoning_text", "text": text }),
            Body::Text(logprobs) => {
                json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": logprobs })
            }
            Body::Call(..) => return None,
        })
    }

    pub(super) fn to_json(&self, status: &str) -> Value {
        self.holding(self.part(), self.shown(), status)
    }

    fn holding(&self, part: Option<Value>, text: Value, status: &str) -> Value {
        let parts = Vec::from_iter(part);
        let own = match &self.body {
            Body::Thought(thoughts) => {
                let mut own = json!({ "type": "reasoning", "summary": [] });
                own[if thoughts.as_summary {
                    "summary"
                } else {
                    "content"
                }] = parts.into();
                if thoughts.with_copy {
                    own["encrypted_content"] = format!("{COPY_PREFIX}{}", self.text).into();
                }
                own
            }
            Body::Text(_) => json!({ "type": "message", "role": "assistant", "content": parts }),
            Body::Call(
                Tool {
                    kind,
                    name,
                    namespace,
                },
                call_id,
            ) => {
                let mut own = match kind {
                    Kind::Function => {
                        json!({ "type": "function_call", "name": name, "arguments": text })
                    }
                    Kind::Custom => {
                        json!({ "type": "custom_tool_call", "name": name, "input": text })
                    }
                    Kind::Search => {
                        json!({ "type": "tool_search_call", "execution": "client", "arguments": text })
                    }
                };
                own["call_id"] = json!(call_id);
                if let Some(namespace) = namespace {
                    own["namespace"] = json!(namespace);
                }
                own
            }
        };
        merged(json!({ "id": self.id, "status": status }), own)
    }

    /// What the events about its text are called, and the field that has all of it in the last.
    fn stream(&self) -> Option<(&'static str, &'static str)> {
        Some(match &self.body {
            Body::Thought(it) if it.as_summary => ("reasoning_summary_text", "text"),
            Body::Thought(_) => ("reasoning_text", "text"),
            Body::Text(_) => ("output_text", "text"),
            Body::Call(tool, _) => match tool.kind {
                Kind::Function => ("function_call_arguments", "arguments"),
                Kind::Custom => ("custom_tool_call_input", "input"),
                Kind::Search => return None,
            },
        })
    }

    fn event(&self, name: &str, step: &str, own: Value) -> Value {
        let kind = format!("response.{name}.{step}");
        let mut event = json!({ "type": kind, "item_id": self.id, "output_index": self.index });
        match self.body {
            Body::Thought(it) if it.as_summary => event["summary_index"] = 0.into(),
            Body::Thought(_) | Body::Text(_) => event["content_index"] = 0.into(),
            Body::Call(..) => {}
        }
        merged(event, own)
    }

    fn text_event(&self, step: &str, text: Value, logprobs: &[Value]) -> Option<Value> {
        let (name, whole) = self.stream()?;
        let mut own = json!({ (if step == "done" { whole } else { step }): text });
        match &self.body {
            Body::Text(_) => own["logprobs"] = logprobs.into(),
            Body::Call(tool, _) if step == "done" => own["name"] = json!(tool.name),
            _ => {}
        }
        Some(self.event(name, step, own))
    }

    fn part_event(&self, step: &str) -> Option<Value> {
        let name = match self.body {
            Body::Thought(it) if it.as_summary => "reasoning_summary_part",
            _ => "content_part",
        };
        Some(self.event(name, step, json!({ "part": self.part()? })))
    }

    fn item_event(&self, step: &str, item: Value) -> Value {
        let kind = format!("response.output_item.{step}");
        json!({ "type": kind, "output_index": self.index, "item": item })
    }

    fn announce(&self, events: &mut Vec<Value>) {
        events.push(self.item_event("added", self.holding(None, "".into(), "in_progress")));
        events.extend(self.part_event("added"));
    }

    pub(super) fn open(&self, events: &mut Vec<Value>) {
        if !self.is_held() {
            self.announce(events);
        }
    }

    pub(super) fn push(&mut self, text: &str, logprobs: &[Value], events: &mut Vec<Value>) {
        self.text += text;
        if let Body::Text(all) = &mut self.body {
            all.extend_from_slice(logprobs);
        }
        if !self.is_held() {
            events.extend(self.text_event("delta", text.into(), logprobs));
        }
    }

    /// Gives the finished item.
    pub(super) fn close(&self, status: &str, events: &mut Vec<Value>) -> Value {
        if self.is_held() {
            self.announce(events);
            events.extend(self.text_event("delta", self.shown(), &[]));
        }
        let logprobs = match &self.body {
            Body::Text(all) => &all[..],
            _ => &[],
        };
        let item = self.to_json(status);
        events.extend(self.text_event("done", self.shown(), logprobs));
        events.extend(self.part_event("done"));
        events.push(self.item_event("done", item.clone()));
        item
    }
}
