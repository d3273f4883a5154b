//! The HTTP server.
//!
//! The engine stays on the thread that loaded it, where the [`scheduler`] runs it. HTTP has a thread
//! of its own. There one of the [`routes`] reads a body into the engine's request, the [`queue`]
//! carries that over, and [`respond`] sends the reply.

mod body;
mod encoder;
mod failure;
mod gate;
mod images;
mod listen;
mod metrics;
mod queue;
mod respond;
mod routes;
mod scheduler;
mod settings;

use std::net::TcpListener;
use std::sync::Arc;

use axum::extract::State;
use axum::middleware;
use tokenrail_api::openai::ItemStore;
use tokenrail_engine::{Code, Engine, Result};
use tokio::sync::Semaphore;

use crate::vision::EncoderLoader;
use failure::Failure;
use metrics::Metrics;
use queue::Queue;
pub(crate) use settings::Settings;

/// Bodies that are read at once, which bounds the memory of those that have no place in the queue.
const READERS: usize = 128;
/// Requests that may be as large as photos make them, until the model has read their images.
const LARGE_BODIES: usize = 8;
/// Large bodies that are parsed at once, which takes several times their size.
const PARSERS: usize = 2;

/// As much as a main thread has, where the other commands compile their constraints.
const PREPARING_STACK: usize = 8 << 20;

struct Server {
    settings: Settings,
    model: String,
    adapters: Vec<String>,
    context: usize,
    readers: Arc<Semaphore>,
    large_bodies: Arc<Semaphore>,
    parsers: Arc<Semaphore>,
    queue: Queue,
    items: Arc<ItemStore>,
    metrics: Arc<Metrics>,
}

type Shared = State<Arc<Server>>;

/// Serves until a signal comes. `ready` is called once a signal would be handled.
pub(crate) fn run(
    engine: Engine,
    encoder: EncoderLoader,
    listener: TcpListener,
    model: String,
    settings: Settings,
    ready: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let metrics = Arc::new(Metrics::default());
    let (queue, jobs) = Queue::new(engine.starter(), &settings);
    let context = engine.context();
    let adapters = engine.model().adapters().names().to_vec();
    let scheduler = scheduler::Scheduler::new(engine, encoder, &settings, Arc::clone(&metrics));
    let server = Arc::new(Server {
        settings,
        model,
        adapters,
        context,
        readers: Arc::new(Semaphore::new(READERS)),
        large_bodies: Arc::new(Semaphore::new(LARGE_BODIES)),
        parsers: Arc::new(Semaphore::new(PARSERS)),
        queue,
        items: Arc::default(),
        metrics,
    });
    let gate = middleware::from_fn_with_state(Arc::clone(&server), gate::guard);
    let routes = routes::all().layer(gate).with_state(server);
    let http = std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime
            .thread_stack_size(PREPARING_STACK)
            .enable_all()
            .build()?;
        let served = runtime.block_on(listen::listen(listener, routes, ready));
        // A request that is still being prepared has no client left.
        runtime.shutdown_background();
        served
    });
    scheduler.run(&jobs);
    let served = http.join();
    let served = served.map_err(|_| Code::Internal.error("the HTTP thread panicked"))?;
    served.map_err(|error| Code::Io.error(format!("serving failed: {error}")))
}
