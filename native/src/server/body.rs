//! Reads a request's body, within limits.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokenrail_engine::{Code, decode_text};
use tokio::sync::OwnedSemaphorePermit;

use super::{Failure, Server};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Any request may have so many.
const ORDINARY_BYTES: usize = 8 << 20;
/// So many are parsed in a few milliseconds.
const QUICK_BYTES: usize = 1 << 20;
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

/// Leave to hold more than [`ORDINARY_BYTES`] of a request, which few have at once.
#[derive(Clone, Default)]
pub(super) struct Allowance(Option<Arc<OwnedSemaphorePermit>>);

impl Allowance {
    /// For a request that has waited for one in vain.
    pub(super) fn busy() -> Failure {
        let message = "the server is busy with other images: try again shortly";
        Failure::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    pub(super) async fn enlarge(&mut self, server: &Server) {
        if self.0.is_none() {
            let permit = Arc::clone(&server.large_bodies).acquire_owned().await;
            self.0 = permit.ok().map(Arc::new);
        }
    }
}

/// A body in any encoding that a file may have. Its stated type is ignored, since curl's is wrong.
pub(super) struct Body {
    bytes: Vec<u8>,
    allowance: Allowance,
    /// It counts as being read until it is parsed.
    turn: Option<OwnedSemaphorePermit>,
}

fn too_large(message: String) -> Failure {
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

impl FromRequest<Arc<Server>> for Body {
    type Rejection = Failure;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Failure> {
        let limit = server.settings.max_body();
        let (mut bytes, mut allowance) = (Vec::new(), Allowance::default());
        let mut chunks = request.into_body().into_data_stream();
        let reading = async {
            let turn = Arc::clone(&server.readers).acquire_owned().await.ok();
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| Code::InvalidRequest.error("the body broke off"))?;
                bytes.extend_from_slice(&chunk);
                if bytes.len() > limit {
                    return Err(too_large(format!(
                        "the body is over {limit} bytes, the server's --max-body"
                    )));
                }
                if bytes.len() > ORDINARY_BYTES {
                    allowance.enlarge(server).await;
                }
            }
            Ok(turn)
        };
        let read = tokio::time::timeout(BODY_TIMEOUT, reading).await;
        let late = |_| match bytes.len() > ORDINARY_BYTES && allowance.0.is_none() {
            true => Allowance::busy(),
            false => Failure::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"),
        };
        let turn = read.map_err(late)??;
        Ok(Self {
            bytes,
            allowance,
            turn,
        })
    }
}

impl Body {
    /// `read` gives what the text says, and how many of its bytes were images. A photo takes long
    /// enough to hold up every stream, so a large body is read on another thread.
    pub(super) async fn parse<T: Send + 'static>(
        self,
        server: &Arc<Server>,
        read: impl FnOnce(&str, &Server) -> tokenrail_engine::Result<(T, usize)> + Send + 'static,
    ) -> Result<(T, Allowance), Failure> {
        let (shared, is_quick) = (Arc::clone(server), self.bytes.len() < QUICK_BYTES);
        let parse = move || {
            let Self {
                bytes,
                allowance,
                turn: _turn,
            } = self;
            let text = decode_text(&bytes).map_err(|error| error.at("the body"))?;
            drop(bytes);
            if has_too_many_values(&text) {
                return Err(too_large(format!(
                    "the body has over {MAX_VALUES} JSON values"
                )));
            }
            let (parsed, image_bytes) = read(&text, &shared)?;
            let limit = shared.settings.max_text();
            if text.len().saturating_sub(image_bytes) > limit {
                return Err(too_large(format!(
                    "the body has over {limit} bytes that are not images; see the server's --max-body"
                )));
            }
            Ok((parsed, allowance))
        };
        if is_quick {
            return parse();
        }
        let turn = Arc::clone(&server.parsers).acquire_owned().await;
        let parsed = tokio::task::spawn_blocking(move || (parse(), turn).0).await;
        parsed.map_err(|_| Code::Internal.error("reading the body panicked"))?
    }
}
