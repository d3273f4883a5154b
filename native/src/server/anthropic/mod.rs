//! Anthropic's Messages API.

mod reply;
mod request;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde_json::{Value, json};

use super::fields::Fields;
use super::respond::{gather, streamed};
use super::{Failure, Shared};

pub(super) async fn messages(
    State(server): Shared,
    mut fields: Fields,
) -> Result<Response, Failure> {
    let request = request::read(&mut fields, &server.settings)?;
    let model = server.model_named(&mut fields)?;
    let streams = fields.take("stream")?.unwrap_or(false);
    let writer = reply::Writer::new(model);
    let (start, updates) = server.queue.start_for_vendor(request).await?;
    Ok(match streams {
        true => streamed(writer, start, updates),
        false => writer.whole(&gather(updates).await?, &start.warnings),
    })
}

pub(super) async fn count_tokens(
    State(server): Shared,
    mut fields: Fields,
) -> Result<Json<Value>, Failure> {
    let request = request::read(&mut fields, &server.settings)?;
    let prompt = server.queue.render(request).await?;
    Ok(Json(json!({ "input_tokens": prompt.tokens })))
}
