//! Anthropic's Messages API.

mod reply;
mod request;
mod tools;

use serde_json::{Value, json};
use tokenrail_engine::{Error, Result};

use crate::fields::Fields;
use crate::{Context, Exchange, Writer};

/// `/v1/messages`
pub fn messages(body: &str, context: &Context) -> Result<Exchange> {
    let mut fields = Fields::parse(body)?;
    let request = request::read(&mut fields, context)?;
    let style = reply::Blocks::new(context.entropy, fields.take_model(context)?);
    let streams = fields.take("stream")?.unwrap_or(false);
    let writer = Writer::for_vendor(style, &request, streams);
    Ok(Exchange::new(request, writer))
}

/// The reply of `/v1/messages/count_tokens`.
pub fn count_body(tokens: usize) -> Value {
    json!({ "input_tokens": tokens })
}

/// The body of a refusal with this HTTP status.
pub fn error_body(status: u16, error: &Error) -> Value {
    let kind = match status {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    let message = match error.overflow() {
        // Agents read these words and numbers to see how far to shorten their conversation.
        Some([tokens, most]) => format!("prompt is too long: {tokens} tokens > {most} maximum"),
        None => error.to_string(),
    };
    json!({ "type": "error", "error": { "type": kind, "message": message } })
}
