//! OpenAI's routes, with llama.cpp's extra fields.

mod embeddings;
mod reply;
mod request;
mod responses;

use serde_json::{Value, json};
use tokenrail_engine::{Code, Error, Request, Result};

use crate::fields::{Fields, invalid};
use crate::{Context, Exchange, Writer};
pub use embeddings::Embeddings;
use reply::{Completion, Kind, Sum};
pub use responses::{ItemStore, responses};

/// As OpenAI's own limit.
const MAX_CHOICES: usize = 128;

/// `/v1/chat/completions`
pub fn chat(body: &str, context: &Context) -> Result<Exchange> {
    let mut fields = Fields::parse(body)?;
    let request = request::chat(&mut fields, context)?;
    exchange(Kind::Chat, request, fields, context)
}

/// `/v1/completions`
pub fn completion(body: &str, context: &Context) -> Result<Exchange> {
    let mut fields = Fields::parse(body)?;
    let (request, prompt_tokens) = request::completion(&mut fields, context)?;
    let exchange = exchange(Kind::Text, request, fields, context)?;
    Ok(Exchange {
        prompt_tokens,
        ..exchange
    })
}

fn exchange(
    kind: Kind,
    request: Request,
    mut fields: Fields,
    context: &Context,
) -> Result<Exchange> {
    let model = fields.take_model(context)?;
    let choices = fields.take("n")?.unwrap_or(1);
    if !(1..=MAX_CHOICES).contains(&choices) {
        return Err(invalid(format!("this is 1 to {MAX_CHOICES}")).at("n"));
    }
    fields.refuse(&["best_of"], &json!(choices), "ask for them all with `n`")?;
    let streams = fields.take("stream")?.unwrap_or(false);
    let mut options: Fields = fields.take("stream_options")?.unwrap_or_default();
    let style = Completion {
        kind,
        id: context.entropy,
        created: context.now,
        model,
        streams_usage: options.take("include_usage")?.unwrap_or(false),
        has_logprobs: request.top_tokens.is_some(),
        offset: 0,
        choices,
        sum: Sum::default(),
    };
    fields.finish(context)?;
    let writer = Writer::for_vendor(style, &request, streams);
    let mut exchange = Exchange::new(request, writer);
    exchange.requests.left = choices;
    Ok(exchange)
}

/// `/v1/models/NAME`, for a model with a context of so many tokens. It has both vendors' fields.
pub fn model(name: &str, context_length: usize) -> Value {
    json!({
        "id": name, "object": "model", "created": 0, "owned_by": "tokenrail",
        "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
        "context_length": context_length,
    })
}

/// `/v1/models`, with that model and then its adapters.
pub fn models(name: &str, adapters: &[String], context_length: usize) -> Value {
    let mut data = vec![model(name, context_length)];
    for adapter in adapters {
        let mut entry = model(adapter, context_length);
        entry["parent"] = name.into();
        data.push(entry);
    }
    let last = adapters.last().map_or(name, String::as_str);
    json!({ "object": "list", "data": data, "has_more": false, "first_id": name, "last_id": last })
}

/// The body of a refusal with this HTTP status.
pub fn error_body(status: u16, error: &Error) -> Value {
    let (kind, code) = match (status, error.code()) {
        (401, _) => ("invalid_request_error", "invalid_api_key"),
        (429, _) => ("rate_limit_error", "rate_limit_exceeded"),
        (500.., code) => ("server_error", code.as_str()),
        (_, Code::ContextExceeded) => ("invalid_request_error", "context_length_exceeded"),
        (_, code) => ("invalid_request_error", code.as_str()),
    };
    let message = match error.overflow() {
        // Some clients know the failure only by these words.
        Some([tokens, most]) => format!(
            "This model's maximum context length is {most} tokens. However, your messages resulted \
             in {tokens} tokens. Please reduce the length of the messages."
        ),
        None => error.to_string(),
    };
    let param = error.place();
    json!({ "error": { "message": message, "type": kind, "param": param, "code": code } })
}
