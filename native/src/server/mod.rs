//! The HTTP server.
//!
//! The engine stays on the thread that loaded it, where the [`scheduler`] runs it. HTTP has a thread
//! of its own. There each vendor's module reads a body into the engine's request, the [`queue`]
//! carries that over, and [`respond`] has the same module write the reply.

mod anthropic;
mod failure;
mod fields;
mod gate;
mod metrics;
mod openai;
mod options;
mod own;
mod queue;
mod respond;
mod scheduler;
mod settings;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine, Result};
use tokio::sync::watch;

use crate::interrupt;
use failure::Failure;
use metrics::Metrics;
use queue::Queue;
pub(crate) use settings::Settings;

/// How long a shutdown waits for the requests that have begun.
const GRACE: Duration = Duration::from_secs(60);

struct Server {
    settings: Settings,
    model: String,
    context: usize,
    queue: Queue,
    metrics: Arc<Metrics>,
}

type Shared = State<Arc<Server>>;

/// Serves until a signal comes. `ready` is called once a signal would be handled.
pub(crate) fn run(
    engine: Engine,
    listener: TcpListener,
    model: String,
    settings: Settings,
    ready: impl FnOnce(),
) -> Result<()> {
    let metrics = Arc::new(Metrics::default());
    let (queue, jobs) = Queue::new(usize::from(settings.parallel) + usize::from(settings.queue));
    let context = engine.context();
    let scheduler = scheduler::Scheduler::new(engine, &settings, Arc::clone(&metrics));
    let server = Server {
        settings,
        model,
        context,
        queue,
        metrics,
    };
    let (stop, stopping) = watch::channel(false);
    interrupt::on_first(move || {
        tracing::info!("finishing the requests that have begun; a second signal ends them");
        stop.send_replace(true);
    })?;
    ready();
    let http = std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        runtime.block_on(listen(listener, Arc::new(server), stopping))
    });
    scheduler.run(&jobs);
    let served = http.join();
    let served = served.map_err(|_| Code::Internal.error("the HTTP thread panicked"))?;
    served.map_err(|error| Code::Io.error(format!("serving failed: {error}")))
}

async fn listen(
    listener: TcpListener,
    server: Arc<Server>,
    stopping: watch::Receiver<bool>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    // A token is a small write, which must not wait for the last one's acknowledgement.
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let stopped = || {
        let mut stopping = stopping.clone();
        async move { drop(stopping.wait_for(|&stop| stop).await) }
    };
    let serving = axum::serve(listener, routes(server)).with_graceful_shutdown(stopped());
    let serving = tokio::spawn(serving.into_future());
    stopped().await;
    match tokio::time::timeout(GRACE, serving).await {
        Ok(served) => served?,
        Err(_) => Ok(()),
    }
}

fn routes(server: Arc<Server>) -> Router {
    let openai = Router::new()
        .route("/chat/completions", post(openai::chat))
        .route("/completions", post(openai::complete))
        .route("/models", get(openai::models))
        .route("/models/{*name}", get(openai::model))
        .route("/health", get(health));
    Router::new()
        .nest("/v1", openai.clone())
        .merge(openai)
        .route("/apply-template", post(openai::apply_template))
        .route("/v1/messages", post(anthropic::messages))
        .route("/v1/messages/count_tokens", post(anthropic::count_tokens))
        .route("/tokenrail/v1/generate", post(own::generate))
        .route("/metrics", get(metrics::report))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            let message = "this route takes another method";
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, message)
        })
        .layer(middleware::from_fn_with_state(server.clone(), gate::guard))
        .with_state(server)
}

async fn health(State(server): Shared) -> std::result::Result<Json<Value>, Failure> {
    match server.metrics.is_device_lost() {
        true => Err(Code::DeviceLost.error("the GPU was lost: restart the server"))?,
        false => Ok(Json(json!({ "status": "ok" }))),
    }
}
