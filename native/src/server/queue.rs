//! How work gets from the HTTP thread to the engine's, and back. On the way a request is compiled
//! and tokenised on a third, so that a large one holds up nobody's reply.

use std::sync::{Arc, mpsc};

use axum::http::StatusCode;
use tokenrail_engine::{
    Batch, BatchRequest, Code, Error, Event, Generation, RenderedPrompt, Request, Result, Starter,
    Usage,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::{Failure, Settings};

/// What a client is told: events up to the result, or a failure.
pub(super) enum Update {
    Event(Box<Event>),
    Failed(Error),
}

pub(super) struct Start {
    pub(super) usage: Usage,
    pub(super) warnings: Vec<String>,
}

pub(super) enum Work {
    /// Its updates need no bound of their own, since the context bounds them.
    Generate(Box<Generation>, UnboundedSender<Update>),
    Batch(BatchRequest, oneshot::Sender<Result<Batch>>),
}

pub(super) enum Job {
    /// With its place in the queue.
    Work(Work, OwnedSemaphorePermit),
    LoadEncoder(oneshot::Sender<Result<()>>),
}

/// A reply under way. Dropping it cancels the work.
pub(super) struct Updates(UnboundedReceiver<Update>);

impl Updates {
    pub(super) async fn next(&mut self) -> Update {
        let update = self.0.recv().await;
        update.unwrap_or_else(|| Update::Failed(engine_gone()))
    }
}

pub(super) struct Queue {
    jobs: mpsc::Sender<Job>,
    places: Arc<Semaphore>,
    starter: Arc<Starter>,
    /// Bounds the threads, and so the memory, of the requests that are being prepared.
    preparers: Arc<Semaphore>,
}

fn engine_gone() -> Error {
    Code::Internal.error("the engine dropped the request")
}

impl Queue {
    pub(super) fn new(starter: Arc<Starter>, settings: &Settings) -> (Self, mpsc::Receiver<Job>) {
        let (jobs, receiver) = mpsc::channel();
        let parallel = usize::from(settings.parallel);
        let queue = Self {
            jobs,
            places: Arc::new(Semaphore::new(parallel + usize::from(settings.queue))),
            starter,
            preparers: Arc::new(Semaphore::new(parallel)),
        };
        (queue, receiver)
    }

    pub(super) fn place(&self) -> std::result::Result<OwnedSemaphorePermit, Failure> {
        let full = "the server's queue is full: try again shortly";
        let place = Arc::clone(&self.places).try_acquire_owned();
        place.map_err(|_| Failure::new(StatusCode::TOO_MANY_REQUESTS, full))
    }

    /// For a reply that has begun, which is too late to turn away.
    pub(super) async fn next_place(&self) -> Result<OwnedSemaphorePermit> {
        let place = Arc::clone(&self.places).acquire_owned().await;
        place.map_err(|_| engine_gone())
    }

    fn send(&self, work: Work, place: OwnedSemaphorePermit) -> Result<()> {
        let sent = self.jobs.send(Job::Work(work, place));
        sent.map_err(|_| engine_gone())
    }

    /// Waits until the engine can see. Other requests are answered meanwhile.
    pub(super) async fn load_encoder(&self) -> Result<()> {
        if self.starter.sees() {
            return Ok(());
        }
        let (sender, receiver) = oneshot::channel();
        let sent = self.jobs.send(Job::LoadEncoder(sender));
        sent.map_err(|_| engine_gone())?;
        receiver.await.map_err(|_| engine_gone())?
    }

    async fn prepare<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Starter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.preparers).acquire_owned().await;
        let starter = Arc::clone(&self.starter);
        // The work can't be stopped, so it keeps its turn even if the client leaves.
        let prepared = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&starter)
        });
        prepared.await.map_err(|_| engine_gone())?
    }

    /// Waits until the request has been checked, so that a refusal can still have its status, but
    /// not for its turn. `tokens` are those of its prompt, if that is how it was given.
    pub(super) async fn start(
        &self,
        request: Request,
        tokens: Option<Vec<u32>>,
        place: OwnedSemaphorePermit,
    ) -> Result<(Start, Updates)> {
        let generation = self.prepare(|starter| match tokens {
            Some(tokens) => starter.start_from_tokens(request, tokens),
            None => starter.start(request),
        });
        let generation = generation.await?;
        let (usage, warnings) = (generation.usage(), generation.warnings().to_vec());
        let (sender, receiver) = unbounded_channel();
        self.send(Work::Generate(Box::new(generation), sender), place)?;
        Ok((Start { usage, warnings }, Updates(receiver)))
    }

    pub(super) async fn batch(&self, request: BatchRequest) -> std::result::Result<Batch, Failure> {
        let (sender, receiver) = oneshot::channel();
        self.send(Work::Batch(request, sender), self.place()?)?;
        Ok(receiver.await.map_err(|_| engine_gone())??)
    }

    pub(super) async fn render(&self, request: Request) -> Result<RenderedPrompt> {
        self.prepare(|starter| starter.render(request)).await
    }
}
