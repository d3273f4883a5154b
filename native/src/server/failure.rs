//! Why a request was not answered, in the shape that its client expects.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokenrail_engine::{Code, Error};

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) status: StatusCode,
    pub(super) error: Error,
}

impl Failure {
    /// A refusal that has no code of its own.
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let error = Code::InvalidRequest.error(message);
        Self { status, error }
    }

    pub(super) fn for_openai(&self) -> Value {
        let (kind, code) = match (self.status.as_u16(), self.error.code()) {
            (401, _) => ("invalid_request_error", "invalid_api_key"),
            (429, _) => ("rate_limit_error", "rate_limit_exceeded"),
            (500.., code) => ("server_error", code.as_str()),
            (_, Code::ContextExceeded) => ("invalid_request_error", "context_length_exceeded"),
            (_, code) => ("invalid_request_error", code.as_str()),
        };
        let (message, param) = (self.error.to_string(), self.error.place());
        json!({ "error": { "message": message, "type": kind, "param": param, "code": code } })
    }

    pub(super) fn for_anthropic(&self) -> Value {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let message = match self.error.code() {
            // Agents shorten their conversation when they see these words.
            Code::ContextExceeded => format!("prompt is too long: {}", self.error),
            _ => self.error.to_string(),
        };
        json!({ "type": "error", "error": { "type": kind, "message": message } })
    }

    pub(super) fn for_tokenrail(&self) -> Value {
        json!({ "type": "error", "error": self.error })
    }

    /// The response to a request for this path.
    pub(super) fn response(&self, path: &str) -> Response {
        let body = match path {
            _ if path.starts_with("/v1/messages") => self.for_anthropic(),
            _ if path.starts_with("/tokenrail/") => self.for_tokenrail(),
            _ => self.for_openai(),
        };
        let mut response = (self.status, Json(body)).into_response();
        let (name, value) = match self.status {
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
        response
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            Code::ConstraintInvalid
            | Code::ConstraintUnsupported
            | Code::ConstraintUnsatisfiable
            | Code::ConstraintTooLarge
            | Code::InvalidRequest
            | Code::TemplateFailed
            | Code::ContextExceeded
            | Code::LimitTooLow
            | Code::LimitReached => StatusCode::BAD_REQUEST,
            Code::DeviceLost => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

/// The gate, which knows the path, turns this into the real response.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}
