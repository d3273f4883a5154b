//! The dialects in which clients ask for a reply: OpenAI's, Anthropic's and the engine's own.
//!
//! Each route reads a body into an [`Exchange`]: the engine's request, and a [`Writer`] that turns
//! the engine's events into that route's reply. Nothing here does I/O, so the server and the npm
//! package both use it.

#![forbid(unsafe_code)]

pub mod anthropic;
mod fields;
pub mod openai;
mod options;
pub mod own;
mod rerank;
mod routes;
mod writer;

use std::sync::Arc;

use serde_json::{Value, json};
use tokenrail_engine::{Code, Error, OnLimit, Request, Result};

pub use rerank::Ranking;
pub use routes::{Read, Route, error_body};
pub use writer::{Frame, Writer};

/// In one request, as OpenAI's own limit for embeddings.
const MAX_TEXTS: usize = 2048;

/// What only the front end knows.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The name to answer under, if the request has none.
    pub model: &'a str,
    /// The names of the model's adapters, which a request's `model` picks.
    pub adapters: &'a [String],
    /// The default for `on_limit`.
    pub on_limit: Option<OnLimit>,
    /// Whether a field that OpenAI's routes don't know is refused. A server's clients send many, but
    /// in a call to a library it is most likely a misspelt constraint.
    pub refuses_unknown: bool,
    /// Where the items of responses are kept, if anywhere.
    pub items: Option<&'a Arc<openai::ItemStore>>,
    /// A new random number for each request.
    pub entropy: u64,
    /// The time, in seconds since 1970.
    pub now: u64,
}

/// A request that has been read, and the way to answer it.
pub struct Exchange {
    /// What the engine is to do.
    pub requests: Requests,
    /// The tokens of a raw prompt, if it was given as those.
    pub prompt_tokens: Option<Vec<u32>>,
    /// What makes the reply.
    pub writer: Writer,
}

impl Exchange {
    fn new(request: Request, writer: Writer) -> Self {
        Self {
            requests: Requests {
                next: request,
                left: 1,
            },
            prompt_tokens: None,
            writer,
        }
    }
}

/// The engine's request for each of a reply's choices, of which most routes have one. They are run
/// in turn, so that all but the first find their prompt in the cache.
pub struct Requests {
    next: Request,
    left: usize,
}

impl Requests {
    /// The first, for a caller that runs none.
    pub fn into_first(self) -> Request {
        self.next
    }

    /// What each of those that are left is made from, unless none is.
    pub fn pattern(&mut self) -> Option<&mut Request> {
        (self.left > 0).then_some(&mut self.next)
    }
}

impl Iterator for Requests {
    type Item = Request;

    fn next(&mut self) -> Option<Request> {
        self.left = self.left.checked_sub(1)?;
        if self.left == 0 {
            return Some(std::mem::take(&mut self.next));
        }
        let request = self.next.clone();
        self.next.seed = request.seed.map(|seed| seed.wrapping_add(1));
        self.next.entropy = request.entropy.wrapping_add(1);
        Some(request)
    }
}

/// A part of a message's content, as the engine takes it.
fn text_part(text: String) -> Value {
    json!({ "type": "text", "text": text })
}

/// The same for an image. The engine reads a `data:` URL, and a front end may fetch others.
fn image_part(url: String, detail: Option<&str>) -> Value {
    let mut part =
        json!({ "type": "image_url", "image_url": { "detail": detail.unwrap_or("auto") } });
    // `json!` would copy it.
    part["image_url"]["url"] = url.into();
    part
}

/// Refuses a list of texts, in the field `name`, that has too few or too many.
fn check_batch(texts: &[String], least: usize, name: &str) -> Result<()> {
    match (least..=MAX_TEXTS).contains(&texts.len()) {
        true => Ok(()),
        false => Err(fields::invalid(format!("give {least} to {MAX_TEXTS} texts")).at(name)),
    }
}

fn batch_usage(tokens: usize) -> Value {
    json!({ "prompt_tokens": tokens, "total_tokens": tokens })
}

/// The HTTP status for an error.
pub fn status_of(error: &Error) -> u16 {
    match error.code() {
        Code::ConstraintInvalid
        | Code::ConstraintUnsupported
        | Code::ConstraintUnsatisfiable
        | Code::ConstraintTooLarge
        | Code::InvalidRequest
        // Such as an image for a model that can't see, which no client should send again.
        | Code::ModelUnsupported
        | Code::TemplateFailed
        | Code::ContextExceeded
        | Code::LimitTooLow
        | Code::LimitReached => 400,
        Code::DeviceLost => 503,
        _ => 500,
    }
}
