//! Reads a request's body, within limits.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokenrail_engine::{Code, decode_text};

use super::{Failure, Server};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A parsed value takes about a hundred bytes, however few spell it.
const MAX_VALUES: usize = 250_000;

/// Whether JSON text has too many values, as told by its punctuation outside strings.
fn has_too_many_values(json: &str) -> bool {
    let (mut count, mut in_string, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count > MAX_VALUES
}

/// A body in any encoding that a file may have. Its stated type is ignored, since curl's is wrong.
pub(super) struct Text(pub(super) String);

impl FromRequest<Arc<Server>> for Text {
    type Rejection = Failure;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Failure> {
        let (limit, mut bytes) = (server.settings.max_body, Vec::new());
        let mut chunks = request.into_body().into_data_stream();
        let reading = async {
            let _turn = server.readers.acquire().await;
            while let Some(chunk) = chunks.next().await {
                bytes.extend(chunk.map_err(|_| Code::InvalidRequest.error("the body broke off"))?);
                if bytes.len() > limit {
                    let message =
                        format!("the body is over {limit} bytes, the server's --max-body");
                    return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
                }
            }
            Ok(())
        };
        let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly");
        let read = tokio::time::timeout(BODY_TIMEOUT, reading).await;
        read.map_err(late)??;
        let text = decode_text(&bytes).map_err(|error| error.at("the body"))?;
        if has_too_many_values(&text) {
            let message = format!("the body has over {MAX_VALUES} JSON values");
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(Self(text))
    }
}
