//! What answering HTTP requests takes beyond reading and writing bodies.

use std::sync::Arc;

use serde_json::{Value, json};
use tokenrail_api::openai::{self, ItemStore};
use tokenrail_api::{Context, Route, anthropic, error_body, status_of};
use tokenrail_engine::{Code, Error};
use wasm_bindgen::prelude::*;

use crate::exchange::Exchange;
use crate::{MODEL, context, refused};

thread_local! {
    static ITEMS: Arc<ItemStore> = Arc::default();
}

/// What a request may fail with. Any other code counts as `internal`.
const CODES: [Code; 17] = [
    Code::ModelUnsupported,
    Code::DownloadFailed,
    Code::ConstraintInvalid,
    Code::ConstraintUnsupported,
    Code::ConstraintUnsatisfiable,
    Code::ConstraintTooLarge,
    Code::InvalidRequest,
    Code::TemplateFailed,
    Code::ContextExceeded,
    Code::LimitTooLow,
    Code::LimitReached,
    Code::NonFiniteLogits,
    Code::BackendUnavailable,
    Code::BackendFailed,
    Code::DeviceLost,
    Code::OutOfMemory,
    Code::ModelNotFound,
];

fn find(path: &str) -> Option<Route> {
    let found = Route::all().find(|(own, route)| match route {
        Route::Model => path.starts_with(own) && path != own,
        _ => path == own,
    });
    found.map(|(_, route)| route)
}

/// The kind of route that a path has, if any.
#[wasm_bindgen(js_name = routeOf)]
pub fn route_of(path: &str) -> Option<String> {
    let kind = match find(path)? {
        Route::Generate(_) => "generate",
        Route::Count => "count",
        Route::Embeddings => "embeddings",
        Route::Rerank => "rerank",
        Route::Models => "models",
        Route::Model => "model",
        Route::Health => "health",
    };
    Some(kind.to_owned())
}

/// Reads the body of a `generate` or `count` route, at a time in seconds since 1970.
#[wasm_bindgen(js_name = readExchange)]
pub fn read_exchange(path: &str, body: &str, entropy: f64, now: f64) -> Result<Exchange, String> {
    let items = ITEMS.with(Arc::clone);
    let context = Context {
        refuses_unknown: false,
        items: Some(&items),
        ..context(entropy, now)
    };
    let exchange = match find(path) {
        Some(Route::Generate(read)) => read(body, &context),
        _ => anthropic::messages(body, &context),
    };
    let exchange = exchange.map_err(refused)?;
    if exchange.prompt_tokens.is_some() {
        let error = Code::InvalidRequest.error("only the server takes token ids: give a text");
        return Err(refused(error.at("prompt")));
    }
    Ok(exchange.into())
}

/// The body of a route that has only a count to tell: a prompt's tokens, or the context's.
#[wasm_bindgen(js_name = plainBody)]
pub fn plain_body(path: &str, tokens: usize) -> String {
    let body = match find(path) {
        Some(Route::Count) => anthropic::count_body(tokens),
        Some(Route::Models) => openai::models(MODEL, &[], tokens),
        Some(Route::Model) => openai::model(MODEL, tokens),
        _ => json!({ "status": "ok" }),
    };
    body.to_string()
}

/// The engine's error for a `code`, `message`, `place`, and two counts as `overflow`.
fn error_of(failure: &str) -> Error {
    let failure: Value = serde_json::from_str(failure).unwrap_or_default();
    let code = CODES.into_iter().find(|it| failure["code"] == it.as_str());
    let code = code.unwrap_or(Code::Internal);
    let message = failure["message"].as_str().unwrap_or_default();
    let placed = failure["place"].as_str().and_then(|place| {
        let cause = message.strip_prefix(place)?.strip_prefix(": ")?;
        Some(code.error(cause).at(place))
    });
    let error = placed.unwrap_or_else(|| code.error(message));
    match [0, 1].map(|index| failure["overflow"][index].as_u64()) {
        [Some(tokens), Some(most)] => error.overflowing(tokens as usize, most as usize),
        _ => error,
    }
}

/// The HTTP status of a failure.
#[wasm_bindgen(js_name = statusOf)]
pub fn status(failure: &str) -> u16 {
    status_of(&error_of(failure))
}

/// The body of a refusal.
#[wasm_bindgen(js_name = errorBody)]
pub fn refusal(path: &str, status: u16, failure: &str) -> String {
    error_body(path, status, &error_of(failure)).to_string()
}

/// The events that end a stream that has failed.
#[wasm_bindgen(js_name = failStream)]
pub fn fail_stream(exchange: &mut Exchange, failure: &str) -> Vec<String> {
    let frames = exchange.writer.fail(&error_of(failure));
    exchange.chunks(frames)
}
