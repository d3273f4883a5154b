//! Each route has `tokenrail_api` read its body, and the queue do the work.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokenrail_api::openai::Embeddings;
use tokenrail_api::{Context, Ranking, Read, Route, anthropic, openai, own};
use tokenrail_engine::{Code, OnLimit, RenderedPrompt, Results};

use super::body::Body;
use super::respond::{Admitted, respond};
use super::{Failure, Server, Shared, images, metrics};
use crate::commands::random_seed;

pub(super) fn all() -> Router<Arc<Server>> {
    let models =
        async |State(it): Shared| Json(openai::models(&it.model, &it.adapters, it.context));
    let model = async |State(it): Shared, name: Result<Path<String>, PathRejection>| {
        let asked = name.as_deref().ok();
        let adapter = it.adapters.iter().find(|&own| Some(own) == asked);
        Json(openai::model(adapter.unwrap_or(&it.model), it.context))
    };
    let vendors = Route::all().fold(Router::new(), |router, (path, route)| match route {
        Route::Generate(read) => router.route(&path, generating(read)),
        Route::Count => {
            let count = rendering(anthropic::messages, |it| anthropic::count_body(it.tokens));
            router.route(&path, count)
        }
        Route::Embeddings => router.route(&path, post(embeddings)),
        Route::Rerank => router.route(&path, post(rerank)),
        Route::Models => router.route(&path, get(models)),
        Route::Model => router.route(&format!("{path}{{*name}}"), get(model)),
        Route::Health => router.route(&path, get(health)),
    });
    let prompt = rendering(openai::chat, |it| json!({ "prompt": it.text }));
    let own_count = rendering(own::generate, |it| json!({ "tokens": it.tokens }));
    vendors
        .route("/apply-template", prompt)
        .route("/tokenrail/v1/generate", generating(own::generate))
        .route("/tokenrail/v1/count", own_count)
        .route("/tokenrail/v1/batch", post(own_batch))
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
        adapters: &server.adapters,
        on_limit: server.settings.on_limit.map(OnLimit::from),
        refuses_unknown: false,
        items: Some(&server.items),
        entropy: random_seed(),
        now: now.unwrap_or_default().as_secs(),
    }
}

/// Reads a body, takes a place in the queue for it, and makes its images ready.
async fn admit(server: &Arc<Server>, body: Body, read: Read) -> Result<Admitted, Failure> {
    let parsing = body.parse(server, move |text, server| {
        let mut exchange = read(text, &context(server))?;
        let image_bytes = exchange.requests.pattern().map_or(0, images::inline_bytes);
        Ok((exchange, image_bytes))
    });
    let (mut exchange, mut allowance) = parsing.await?;
    let place = server.queue.place()?;
    if let Some(request) = exchange.requests.pattern() {
        images::make_ready(server, request, &mut allowance).await?;
    }
    Ok(Admitted {
        exchange,
        place,
        allowance,
    })
}

fn generating(read: Read) -> MethodRouter<Arc<Server>> {
    post(move |State(server): Shared, body: Body| async move {
        let admitted = admit(&server, body, read).await?;
        respond(server, admitted).await
    })
}

fn rendering(read: Read, write: fn(RenderedPrompt) -> Value) -> MethodRouter<Arc<Server>> {
    post(move |State(server): Shared, body: Body| async move {
        let admitted = admit(&server, body, read).await?;
        let prompt = server
            .queue
            .render(admitted.exchange.requests.into_first())
            .await?;
        Ok::<_, Failure>(Json(write(prompt)))
    })
}

async fn embeddings(State(server): Shared, body: Body) -> Result<Json<Value>, Failure> {
    let read = |text: &str, it: &Server| Ok((Embeddings::read(text, &context(it))?, 0));
    let ((request, form), _) = body.parse(&server, read).await?;
    let batch = server.queue.batch(request).await?;
    Ok(Json(form.reply(&batch.results, batch.tokens)?))
}

async fn rerank(State(server): Shared, body: Body) -> Result<Json<Value>, Failure> {
    let read = |text: &str, it: &Server| Ok((Ranking::read(text, &context(it))?, 0));
    let ((request, form), _) = body.parse(&server, read).await?;
    let batch = server.queue.batch(request).await?;
    Ok(Json(form.reply(&batch.results, batch.tokens)?))
}

async fn own_batch(State(server): Shared, body: Body) -> Result<Json<Results>, Failure> {
    let read = |text: &str, _: &Server| Ok((own::batch(text)?, 0));
    let (request, _) = body.parse(&server, read).await?;
    Ok(Json(server.queue.batch(request).await?.results))
}

async fn health(State(server): Shared) -> Result<Json<Value>, Failure> {
    match server.metrics.is_device_lost() {
        true => Err(Code::DeviceLost.error("the GPU was lost: restart the server"))?,
        false => Ok(Json(json!({ "status": "ok" }))),
    }
}
