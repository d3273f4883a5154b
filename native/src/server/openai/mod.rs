//! OpenAI's routes, with llama.cpp's extra fields.

mod embeddings;
mod reply;
mod request;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokenrail_engine::Request;

use super::fields::Fields;
use super::respond::{gather, streamed};
use super::{Failure, Server, Shared};
pub(super) use embeddings::embeddings;
use reply::{Kind, Writer};

pub(super) async fn chat(State(server): Shared, mut fields: Fields) -> Result<Response, Failure> {
    let request = request::chat(&mut fields, &server.settings)?;
    answer(&server, fields, request, Kind::Chat).await
}

pub(super) async fn complete(
    State(server): Shared,
    mut fields: Fields,
) -> Result<Response, Failure> {
    let request = request::completion(&mut fields, &server.settings)?;
    answer(&server, fields, request, Kind::Text).await
}

async fn answer(
    server: &Server,
    mut fields: Fields,
    request: Request,
    kind: Kind,
) -> Result<Response, Failure> {
    let model = server.model_named(&mut fields)?;
    let streams = fields.take("stream")?.unwrap_or(false);
    let mut options: Fields = fields.take("stream_options")?.unwrap_or_default();
    let streams_usage = options.take("include_usage")?.unwrap_or(false);
    let has_logprobs = request.top_tokens.is_some();
    let writer = Writer::new(kind, model, streams_usage, has_logprobs);
    let (start, updates) = server.queue.start_for_vendor(request).await?;
    Ok(match streams {
        true => streamed(writer, start, updates),
        false => Json(writer.whole(&gather(updates).await?, &start.warnings)).into_response(),
    })
}

/// llama.cpp's route: the prompt that a chat request would be given.
pub(super) async fn apply_template(
    State(server): Shared,
    mut fields: Fields,
) -> Result<Json<Value>, Failure> {
    let request = request::chat(&mut fields, &server.settings)?;
    let prompt = server.queue.render(request).await?;
    Ok(Json(json!({ "prompt": prompt.text })))
}

/// The one model, whatever name is asked for. It has both vendors' fields.
pub(super) async fn model(State(server): Shared) -> Json<Value> {
    Json(json!({
        "id": server.model, "object": "model", "created": 0, "owned_by": "tokenrail",
        "type": "model", "display_name": server.model, "created_at": "1970-01-01T00:00:00Z",
        "context_length": server.context,
    }))
}

pub(super) async fn models(server: Shared) -> Json<Value> {
    let Json(model) = model(server).await;
    let id = &model["id"];
    Json(
        json!({ "object": "list", "data": [model], "has_more": false, "first_id": id, "last_id": id }),
    )
}
