//! `tokenrail_api` for `web/ts/openai.ts`, in a module that only its users download. With the
//! feature `routes` it is the larger module of `web/ts/routes.ts`.
//!
//! Everything crosses as JSON text, errors too.

#![cfg(target_arch = "wasm32")]

#[cfg(feature = "routes")]
mod batch;
mod exchange;
#[cfg(feature = "routes")]
mod routes;

use serde_json::json;
use tokenrail_api::Context;
use tokenrail_engine::Error;

/// The name of the model, where a request gives none.
const MODEL: &str = "tokenrail";

/// That of a call to a library, at a time in seconds since 1970.
fn context(entropy: f64, now: f64) -> Context<'static> {
    Context {
        model: MODEL,
        adapters: &[],
        on_limit: None,
        refuses_unknown: true,
        items: None,
        entropy: entropy as u64,
        now: now as u64,
    }
}

fn refused(error: Error) -> String {
    json!(error).to_string()
}

fn fault(error: serde_json::Error) -> String {
    json!({ "code": "internal", "message": error.to_string() }).to_string()
}
