//! Turns the engine's events into a reply: the frames of a stream, or one whole body.

use std::fmt;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokenrail_engine::{Error, Event, OnLimit, Outcome, Request, TokenNote, ToolCall, Usage};

/// A piece of a stream, or the body of a reply that is not streamed. It displays as a server-sent
/// event.
#[derive(Clone, Debug)]
pub struct Frame {
    name: Option<String>,
    /// One line, which is JSON but for the `[DONE]` that ends OpenAI's streams.
    pub data: String,
}

impl Frame {
    pub(crate) fn text(data: String) -> Self {
        Self { name: None, data }
    }

    pub(crate) fn json(data: &impl Serialize) -> Self {
        let json = serde_json::to_string(data).unwrap_or_default();
        // A value keeps the model's own layout. In JSON a raw line break can only be whitespace.
        Self::text(json.replace(['\n', '\r'], ""))
    }

    /// Named for its data's `type`.
    pub(crate) fn named(data: &Value) -> Self {
        let name = data["type"].as_str().map(str::to_owned);
        Self {
            name,
            ..Self::json(data)
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            writeln!(f, "event: {name}")?;
        }
        write!(f, "data: {}\n\n", self.data)
    }
}

/// A call as the model wrote it, which may be unfinished.
pub(crate) struct Call {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
}

impl Call {
    /// All of it, as call number `index`.
    pub(crate) fn event(&self, index: usize) -> Event {
        Event::ToolCall {
            index,
            id: Some(self.id.clone()),
            name: Some(self.name.clone()),
            arguments: self.arguments.clone(),
        }
    }
}

/// What is known of a reply beside its outcome.
#[derive(Default)]
pub(crate) struct Gathered {
    pub(crate) warnings: Vec<String>,
    /// Those that have not been streamed.
    pub(crate) calls: Vec<Call>,
    pub(crate) tokens: Vec<TokenNote>,
    /// How many of those came before the answer began.
    pub(crate) tokens_before_text: Option<usize>,
    /// The tokens that added to the reasoning, each of which is one event.
    pub(crate) reasoning_tokens: usize,
}

/// One dialect's way to write a reply.
pub(crate) trait Style: Send {
    fn start(&mut self, usage: Usage, warnings: &[String], out: &mut Vec<Frame>);
    fn event(&mut self, event: Event, out: &mut Vec<Frame>);
    fn end(&mut self, outcome: Outcome, gathered: &Gathered, out: &mut Vec<Frame>);
    /// `None` while there are more choices to come.
    fn whole(&mut self, outcome: Outcome, gathered: &Gathered) -> Option<Frame>;
    fn keep_alive(&mut self, out: &mut Vec<Frame>);
    fn fail(&mut self, error: &Error, out: &mut Vec<Frame>);
}

/// Writes one reply. For each of its [requests](crate::Requests) call [`Self::start`], and then
/// [`Self::event`] for each event up to the result.
pub struct Writer {
    style: Box<dyn Style>,
    streams: bool,
    /// Whether calls wait until the result says which may be run. Half a call is not safe to send:
    /// Anthropic's clients read it as the members that it has so far, and LangChain closes its
    /// last string.
    holds_calls: bool,
    /// What the route itself has to say of the request.
    warnings: Vec<String>,
    gathered: Gathered,
}

impl Writer {
    /// For clients that run any call that they can make out.
    pub(crate) fn for_vendor(
        style: impl Style + 'static,
        request: &Request,
        streams: bool,
    ) -> Self {
        Self {
            streams,
            holds_calls: request.on_limit != Some(OnLimit::Truncate),
            ..Self::live(style)
        }
    }

    /// Streams each event as it comes.
    pub(crate) fn live(style: impl Style + 'static) -> Self {
        Self {
            style: Box::new(style),
            streams: true,
            holds_calls: false,
            warnings: Vec::new(),
            gathered: Gathered::default(),
        }
    }

    pub(crate) fn warning(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    /// Whether the client asked for a stream. If not, the only frame is the body, at the last result.
    pub fn streams(&self) -> bool {
        self.streams
    }

    /// Opens the reply, once the engine has taken the request.
    pub fn start(&mut self, usage: Usage, warnings: Vec<String>) -> Vec<Frame> {
        let (mut out, warnings) = (Vec::new(), [self.warnings.clone(), warnings].concat());
        if self.streams {
            self.style.start(usage, &warnings, &mut out);
        }
        self.gathered = Gathered {
            warnings,
            ..Gathered::default()
        };
        out
    }

    /// What the client gets for an event.
    pub fn event(&mut self, event: Event) -> Vec<Frame> {
        let (mut out, gathered) = (Vec::new(), &mut self.gathered);
        match event {
            Event::Reasoning { .. } => gathered.reasoning_tokens += 1,
            Event::Text { .. } => {
                _ = gathered
                    .tokens_before_text
                    .get_or_insert(gathered.tokens.len())
            }
            _ => {}
        }
        let calls = &mut gathered.calls;
        match event {
            Event::Result { result } => self.end(result, &mut out),
            Event::ToolCall {
                id,
                name,
                arguments,
                ..
            } if self.holds_calls || !self.streams => match (id.zip(name), calls.last_mut()) {
                (Some((id, name)), _) => calls.push(Call {
                    id,
                    name,
                    arguments,
                }),
                (None, Some(call)) => call.arguments += &arguments,
                (None, None) => {}
            },
            event if self.streams => self.style.event(event, &mut out),
            Event::Token(note) => self.gathered.tokens.push(note),
            _ => {}
        }
        out
    }

    /// What tells a client that a silent stream is still alive, if the dialect has an event for that.
    pub fn keep_alive(&mut self) -> Vec<Frame> {
        let mut out = Vec::new();
        self.style.keep_alive(&mut out);
        out
    }

    /// What ends a stream that has failed.
    pub fn fail(&mut self, error: &Error) -> Vec<Frame> {
        let mut out = Vec::new();
        self.style.fail(error, &mut out);
        out
    }

    fn end(&mut self, outcome: Outcome, out: &mut Vec<Frame>) {
        let may_run = |call: &Call| outcome.tool_calls.iter().any(|it| it.id == call.id);
        let is_cut = |call: &Call| serde_json::from_str::<IgnoredAny>(&call.arguments).is_err();
        let wants_cut = !self.holds_calls;
        (self.gathered.calls).retain(|call| may_run(call) || wants_cut && is_cut(call));
        if !self.streams {
            return out.extend(self.style.whole(outcome, &self.gathered));
        }
        for (index, call) in self.gathered.calls.drain(..).enumerate() {
            self.style.event(call.event(index), out);
        }
        self.style.end(outcome, &self.gathered, out);
    }
}

/// Adds what no vendor has a field for. Each is left out when it is empty.
pub(crate) fn with_extras(mut object: Value, outcome: &Outcome, warnings: &[String]) -> Value {
    let call = |c: &ToolCall| json!({ "id": c.id, "name": c.name, "arguments": c.arguments.get() });
    let forced_calls = outcome.forced_calls.iter().map(call).collect();
    let lists = [
        ("forced", json!(outcome.forced)),
        ("forced_calls", forced_calls),
        ("doubted", json!(outcome.doubted)),
        ("quotes", json!(outcome.quotes)),
        ("confidence", json!(outcome.confidence)),
        ("probabilities", json!(outcome.probabilities)),
        ("warnings", json!(warnings)),
    ];
    let is_empty = |list: &Value| [Value::Null, json!([]), json!({})].contains(list);
    for (name, list) in lists.into_iter().filter(|(_, list)| !is_empty(list)) {
        object[name] = list;
    }
    object
}
