//! A request's body, and the fields of its JSON objects.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokenrail_engine::{Code, Error, Result, decode_text, keep_long_integers};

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

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Code::InvalidRequest.error(message)
}

/// A body in any encoding that a file may have. Its stated type is ignored, since curl's is wrong.
pub(super) struct Text(pub(super) String);

impl FromRequest<Arc<Server>> for Text {
    type Rejection = Failure;

    async fn from_request(
        request: Request,
        server: &Arc<Server>,
    ) -> std::result::Result<Self, Failure> {
        let (limit, mut bytes) = (server.settings.max_body, Vec::new());
        let mut chunks = request.into_body().into_data_stream();
        let reading = async {
            let _turn = server.readers.acquire().await;
            while let Some(chunk) = chunks.next().await {
                bytes.extend(chunk.map_err(|_| invalid("the body broke off"))?);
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
        let text = decode_text(&bytes).map_err(|error| invalid(error.to_string()).at("the body"));
        let text = text?;
        if has_too_many_values(&text) {
            let message = format!("the body has over {MAX_VALUES} JSON values");
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(Self(text))
    }
}

/// An object whose fields are taken one by one, so that an error can name its own. Those that are
/// never taken are ignored.
#[derive(Default, serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    /// A field that is null counts as left out.
    pub(super) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.0.swap_remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| invalid(error.to_string()).at(name))
    }

    pub(super) fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let value = self.take(name)?;
        value.ok_or_else(|| invalid("this field is required").at(name))
    }

    /// The first of these names that is given.
    pub(super) fn take_any<T: DeserializeOwned>(&mut self, names: &[&str]) -> Result<Option<T>> {
        let values = names.iter().map(|name| self.take(name));
        values.filter_map(Result::transpose).next().transpose()
    }

    /// Refuses fields that would change the reply, unless they have their harmless value.
    pub(super) fn refuse(&self, names: &[&str], harmless: &Value, advice: &str) -> Result<()> {
        let matters = |value: &Value| !value.is_null() && value != harmless;
        match names.iter().find(|n| self.0.get(**n).is_some_and(matters)) {
            Some(name) => Err(invalid(format!("this is not supported: {advice}")).at(name)),
            None => Ok(()),
        }
    }
}

impl FromRequest<Arc<Server>> for Fields {
    type Rejection = Failure;

    async fn from_request(
        request: Request,
        server: &Arc<Server>,
    ) -> std::result::Result<Self, Failure> {
        let Text(text) = Text::from_request(request, server).await?;
        let fields = serde_json::from_str(&keep_long_integers(&text)?);
        Ok(fields.map_err(|error| invalid(format!("the body is not a JSON object: {error}")))?)
    }
}
