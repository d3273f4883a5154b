//! Anthropic's Messages API.

mod reply;
mod request;

use serde_json::{Value, json};
use tokenrail_engine::{Code, Error, Result};

use crate::fields::Fields;
use crate::{Context, Exchange, Writer};

/// `/v1/messages`
pub fn messages(body: &str, context: &Context) -> Result<Exchange> {
    let mut fields = Fields::parse(body)?;
    let request = request::read(&mut fields, context)?;
    let style = reply::Blocks::new(context.entropy, fields.take_model(context)?);
    let streams = fields.take("stream")?.unwrap_or(false);
    let writer = Writer::for_vendor(style, &request, streams);
    Ok(Exchange { request, writer })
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
    let message = match error.code() {
        // Agents shorten their conversation when they see these words.
        Code::ContextExceeded => format!("prompt is too long: {error}"),
        _ => error.to_string(),
    };
    json!({ "type": "error", "error": { "type": kind, "message": message } })
}
