//! Turns a reply's updates into a response: server-sent events, or one whole body.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokenrail_engine::{Event, Outcome, TokenNote, ToolCall};

use super::Failure;
use super::queue::{Start, Update, Updates};
use crate::output::json_line;

/// A long prompt is a long silence, which proxies take for a dead connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Server-sent events, as their text.
#[derive(Default)]
pub(super) struct Frames(String);

impl Frames {
    pub(super) fn data(&mut self, data: &impl Serialize) {
        self.text(&json_line(data).unwrap_or_default());
    }

    /// An event that is named for its data's `type`.
    pub(super) fn named(&mut self, data: &Value) {
        self.0 += &format!("event: {}\n", data["type"].as_str().unwrap_or_default());
        self.data(data);
    }

    pub(super) fn text(&mut self, line: &str) {
        self.0 += &format!("data: {line}\n\n");
    }
}

/// One vendor's way to stream a reply.
pub(super) trait Streamer: Send + 'static {
    fn start(&mut self, start: Start, out: &mut Frames);
    fn event(&mut self, event: Event, out: &mut Frames);
    fn end(&mut self, outcome: Outcome, out: &mut Frames);
    fn fail(&mut self, failure: Failure, out: &mut Frames);
}

pub(super) fn streamed(mut streamer: impl Streamer, start: Start, updates: Updates) -> Response {
    let mut first = Frames::default();
    streamer.start(start, &mut first);
    let rest = stream::unfold(Some((streamer, updates)), |state| async {
        let (mut streamer, mut updates) = state?;
        let mut out = Frames::default();
        let update = tokio::time::timeout(KEEP_ALIVE, updates.next()).await;
        let goes_on = !matches!(update, Ok(Update::Ended(_) | Update::Failed(_)));
        match update {
            Err(_) | Ok(Update::Started(_)) => out.0 += ": working\n\n",
            Ok(Update::Event(event)) => streamer.event(event, &mut out),
            Ok(Update::Ended(outcome)) => streamer.end(*outcome, &mut out),
            Ok(Update::Failed(error)) => streamer.fail(error.into(), &mut out),
        }
        Some((out, goes_on.then_some((streamer, updates))))
    });
    let frames = stream::iter([first]).chain(rest);
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        // Tells nginx not to hold the events back.
        ("x-accel-buffering", "no"),
    ];
    let body = Body::from_stream(frames.map(|frames| Ok::<_, Infallible>(frames.0)));
    (headers, body).into_response()
}

/// A call as far as the client may see it, which is not always whole.
pub(super) struct Call {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: String,
}

pub(super) struct Whole {
    pub(super) outcome: Outcome,
    pub(super) calls: Vec<Call>,
    pub(super) tokens: Vec<TokenNote>,
}

pub(super) async fn gather(mut updates: Updates) -> Result<Whole, Failure> {
    let (mut calls, mut tokens) = (Vec::new(), Vec::new());
    loop {
        match updates.next().await {
            Update::Event(Event::ToolCall {
                id,
                name,
                arguments,
                ..
            }) => match id.zip(name) {
                Some((id, name)) => calls.push(Call {
                    id,
                    name,
                    arguments,
                }),
                None => {
                    if let Some(call) = calls.last_mut() {
                        call.arguments += &arguments;
                    }
                }
            },
            Update::Event(Event::Token(note)) => tokens.push(note),
            Update::Started(_) | Update::Event(_) => {}
            Update::Ended(outcome) => {
                return Ok(Whole {
                    outcome: *outcome,
                    calls,
                    tokens,
                });
            }
            Update::Failed(error) => return Err(error.into()),
        }
    }
}

/// What no vendor has a field for. Each is left out when it is empty.
pub(super) fn extras(outcome: &Outcome, warnings: &[String]) -> Map<String, Value> {
    let call = |c: &ToolCall| json!({ "id": c.id, "name": c.name, "arguments": c.arguments.get() });
    let lists = [
        ("forced", json!(outcome.forced)),
        (
            "forced_calls",
            outcome.forced_calls.iter().map(call).collect(),
        ),
        ("warnings", json!(warnings)),
    ];
    let lists = lists.into_iter().filter(|(_, list)| *list != json!([]));
    lists.map(|(name, list)| (name.to_owned(), list)).collect()
}

/// An object with more fields.
pub(super) fn with(mut object: Value, fields: Map<String, Value>) -> Value {
    if let Some(object) = object.as_object_mut() {
        object.extend(fields);
    }
    object
}
