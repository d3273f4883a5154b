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
mod writer;

use tokenrail_engine::{Code, Error, OnLimit, Request};

pub use writer::{Frame, Writer};

/// What only the front end knows.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The name to answer under, if the request has none.
    pub model: &'a str,
    /// The default for `on_limit`.
    pub on_limit: Option<OnLimit>,
    /// Whether a field that OpenAI's routes don't know is refused. A server's clients send many, but
    /// in a call to a library it is most likely a misspelt constraint.
    pub refuses_unknown: bool,
    /// A new random number for each request.
    pub entropy: u64,
    /// The time, in seconds since 1970.
    pub now: u64,
}

/// A request that has been read, and the way to answer it.
pub struct Exchange {
    /// What the engine is to do.
    pub request: Request,
    /// What makes the reply.
    pub writer: Writer,
}

/// The HTTP status for an error.
pub fn status_of(error: &Error) -> u16 {
    match error.code() {
        Code::ConstraintInvalid
        | Code::ConstraintUnsupported
        | Code::ConstraintUnsatisfiable
        | Code::ConstraintTooLarge
        | Code::InvalidRequest
        | Code::TemplateFailed
        | Code::ContextExceeded
        | Code::LimitTooLow
        | Code::LimitReached => 400,
        Code::DeviceLost => 503,
        _ => 500,
    }
}
