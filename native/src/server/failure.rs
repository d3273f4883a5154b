//! Why a request was not answered, in the shape that its client expects.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokenrail_api::{error_body, status_of};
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

    /// The response to a request for this path.
    pub(super) fn response(&self, path: &str) -> Response {
        let body = error_body(path, self.status.as_u16(), &self.error);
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
        let status = StatusCode::from_u16(status_of(&error));
        let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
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
