//! The HTTP server.
//!
//! The engine stays on the thread that loaded it, where the [`scheduler`] runs it. HTTP has a thread
//! of its own. There each vendor's module reads a body into the engine's request, the [`queue`]
//! carries that over, and [`respond`] has the same module write the reply.

mod anthropic;
mod failure;
mod fields;
mod gate;
mod held;
mod listen;
mod metrics;
mod openai;
mod options;
mod own;
mod queue;
mod respond;
mod scheduler;
mod settings;

use std::net::TcpListener;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine, Result};
use tokio::sync::Semaphore;

use failure::Failure;
use fields::Fields;
use metrics::Metrics;
use queue::Queue;
pub(crate) use settings::Settings;

/// Bodies that are read at once, which bounds the memory of those that have no place in the queue.
const READERS: usize = 128;

/// As much as a main thread has, where the other commands compile their constraints.
const PREPARING_STACK: usize = 8 << 20;

struct Server {
    settings: Settings,
    model: String,
    context: usize,
    output_width: usize,
    readers: Semaphore,
    queue: Queue,
    metrics: Arc<Metrics>,
}

impl Server {
    /// The name to answer under: the one that was asked for, if any was.
    fn model_named(&self, fields: &mut Fields) -> Result<String> {
        Ok(fields.take("model")?.unwrap_or_else(|| self.model.clone()))
    }
}

type Shared = State<Arc<Server>>;

/// Serves until a signal comes. `ready` is called once a signal would be handled.
pub(crate) fn run(
    engine: Engine,
    listener: TcpListener,
    model: String,
    settings: Settings,
    ready: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let metrics = Arc::new(Metrics::default());
    let (queue, jobs) = Queue::new(engine.starter(), &settings);
    let (context, output_width) = (engine.context(), engine.output_width());
    let scheduler = scheduler::Scheduler::new(engine, &settings, Arc::clone(&metrics));
    let server = Server {
        settings,
        model,
        context,
        output_width,
        readers: Semaphore::new(READERS),
        queue,
        metrics,
    };
    let http = std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime
            .thread_stack_size(PREPARING_STACK)
            .enable_all()
            .build()?;
        let served = runtime.block_on(listen::listen(listener, routes(Arc::new(server)), ready));
        // A request that is still being prepared has no client left.
        runtime.shutdown_background();
        served
    });
    scheduler.run(&jobs);
    let served = http.join();
    let served = served.map_err(|_| Code::Internal.error("the HTTP thread panicked"))?;
    served.map_err(|error| Code::Io.error(format!("serving failed: {error}")))
}

fn routes(server: Arc<Server>) -> Router {
    let openai = Router::new()
        .route("/chat/completions", post(openai::chat))
        .route("/completions", post(openai::complete))
        .route("/embeddings", post(openai::embeddings))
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
