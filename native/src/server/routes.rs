//! Each route has `tokenrail_api` read its body, and the queue do the work.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokenrail_api::openai::Embeddings;
use tokenrail_api::{Context, Exchange, anthropic, openai, own};
use tokenrail_engine::{Code, OnLimit, RenderedPrompt};

use super::body::Text;
use super::respond::respond;
use super::{Failure, Server, Shared, metrics};
use crate::commands::random_seed;

type Read = fn(&str, &Context) -> tokenrail_engine::Result<Exchange>;

pub(super) fn all() -> Router<Arc<Server>> {
    let models = async |State(it): Shared| Json(openai::models(&it.model, it.context));
    let model = async |State(it): Shared| Json(openai::model(&it.model, it.context));
    let openai = Router::new()
        .route("/chat/completions", generating(openai::chat))
        .route("/completions", generating(openai::completion))
        .route("/responses", generating(openai::responses))
        .route("/embeddings", post(embeddings))
        .route("/models", get(models))
        .route("/models/{*name}", get(model))
        .route("/health", get(health));
    let prompt = rendering(openai::chat, |it| json!({ "prompt": it.text }));
    let count = rendering(
        anthropic::messages,
        |it| json!({ "input_tokens": it.tokens }),
    );
    let own_count = rendering(own::generate, |it| json!({ "tokens": it.tokens }));
    Router::new()
        .nest("/v1", openai.clone())
        .merge(openai)
        .route("/apply-template", prompt)
        .route("/v1/messages", generating(anthropic::messages))
        .route("/v1/messages/count_tokens", count)
        .route("/tokenrail/v1/generate", generating(own::generate))
        .route("/tokenrail/v1/count", own_count)
        .route("/metrics", get(metrics::report))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            let message = "this route takes another method";
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, message)
        })
}

fn context(server: &Server) -> Context<'_> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    Context {
        model: &server.model,
        on_limit: server.settings.on_limit.map(OnLimit::from),
        refuses_unknown: false,
        items: Some(&server.items),
        entropy: random_seed(),
        now: now.unwrap_or_default().as_secs(),
    }
}

fn generating(read: Read) -> MethodRouter<Arc<Server>> {
    post(move |State(server): Shared, Text(body): Text| async move {
        let exchange = read(&body, &context(&server))?;
        drop(body);
        respond(server, exchange).await
    })
}

fn rendering(read: Read, write: fn(RenderedPrompt) -> Value) -> MethodRouter<Arc<Server>> {
    post(move |State(server): Shared, Text(body): Text| async move {
        let request = read(&body, &context(&server))?.requests.into_first();
        let prompt = server.queue.render(request).await;
        prompt.map(|prompt| Json(write(prompt)))
    })
}

async fn embeddings(State(server): Shared, Text(body): Text) -> Result<Json<Value>, Failure> {
    let mut request = Embeddings::read(&body, server.output_width, &context(&server))?;
    let texts = std::mem::take(&mut request.texts);
    let embedding = server.queue.embed(texts, request.truncate).await?;
    Ok(Json(request.reply(&embedding)))
}

async fn health(State(server): Shared) -> Result<Json<Value>, Failure> {
    match server.metrics.is_device_lost() {
        true => Err(Code::DeviceLost.error("the GPU was lost: restart the server"))?,
        false => Ok(Json(json!({ "status": "ok" }))),
    }
}
