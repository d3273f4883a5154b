//! Which path means what, for the server and for the npm package's `fetch`.

use serde_json::Value;
use tokenrail_engine::{Error, Result};

use crate::{Context, Exchange, anthropic, openai, own};

/// Reads the body of a request for a reply.
pub type Read = fn(&str, &Context) -> Result<Exchange>;

/// One of the vendors' routes.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// It writes a reply.
    Generate(Read),
    /// It reads as [`anthropic::messages`] does, and answers with [`anthropic::count_body`].
    Count,
    /// See [`openai::Embeddings`].
    Embeddings,
    /// See [`Ranking`](crate::Ranking).
    Rerank,
    /// See [`openai::models`].
    Models,
    /// See [`openai::model`]. The model's name follows the path.
    Model,
    /// Whether the model can answer.
    Health,
}

/// These are served with `/v1` before them and without.
const OPENAI: [(&str, Route); 9] = [
    ("/chat/completions", Route::Generate(openai::chat)),
    ("/completions", Route::Generate(openai::completion)),
    ("/responses", Route::Generate(openai::responses)),
    ("/embeddings", Route::Embeddings),
    ("/rerank", Route::Rerank),
    ("/reranking", Route::Rerank),
    ("/models", Route::Models),
    ("/models/", Route::Model),
    ("/health", Route::Health),
];

const OTHERS: [(&str, Route); 3] = [
    ("/v1/messages", Route::Generate(anthropic::messages)),
    ("/v1/messages/count_tokens", Route::Count),
    ("/v2/rerank", Route::Rerank),
];

impl Route {
    /// Each path, with its route.
    pub fn all() -> impl Iterator<Item = (String, Self)> {
        let versioned = OPENAI.map(|(path, route)| (format!("/v1{path}"), route));
        let plain = OPENAI.into_iter().chain(OTHERS);
        (plain.map(|(path, route)| (path.to_owned(), route))).chain(versioned)
    }
}

/// The body of a refusal with this HTTP status, in the shape that the path's clients expect.
pub fn error_body(path: &str, status: u16, error: &Error) -> Value {
    match path {
        _ if path.starts_with("/v1/messages") => anthropic::error_body(status, error),
        _ if path.starts_with("/tokenrail/") => own::error_body(error),
        _ => openai::error_body(status, error),
    }
}
