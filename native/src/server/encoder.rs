//! Loads the image encoder on the engine's thread, a little between each two passes.

use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tokenrail_engine::{Engine, LocalFuture, Result};
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::scheduler::contained;
use crate::vision::{Encoder, EncoderLoader};

/// How long a load may go on before the next pass.
const TURN: Duration = Duration::from_millis(50);
/// How long a read is waited for. A disk answers in this time, and a download is not worth the wait.
const PATIENCE: Duration = Duration::from_millis(10);

pub(super) struct EncoderLoad {
    loader: EncoderLoader,
    attempt: Option<Attempt>,
}

struct Attempt {
    future: LocalFuture<'static, Result<Encoder>>,
    waker: Waker,
    woken: mpsc::Receiver<()>,
    /// The requests that wait for it.
    askers: Vec<oneshot::Sender<Result<()>>>,
}

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

impl EncoderLoad {
    pub(super) fn new(loader: EncoderLoader) -> Self {
        Self {
            loader,
            attempt: None,
        }
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.attempt.is_some()
    }

    /// Answers once the engine sees, or the load has failed. The next to ask then starts another.
    pub(super) fn ask(&mut self, engine: &Engine, answer: oneshot::Sender<Result<()>>) {
        if engine.starter().sees() {
            return drop(answer.send(Ok(())));
        }
        let attempt = self.attempt.get_or_insert_with(|| {
            info!("loading the image encoder");
            let (loader, model) = (self.loader.clone(), engine.model().clone());
            let (bell, woken) = mpsc::channel();
            let waker = Waker::from(Arc::new(Bell(bell)));
            waker.wake_by_ref();
            let future = Box::pin(async move { loader.load(&model).await });
            Attempt {
                future,
                waker,
                woken,
                askers: Vec::new(),
            }
        });
        attempt.askers.retain(|asker| !asker.is_closed());
        attempt.askers.push(answer);
    }

    /// Gives any load its turn. If the engine `is_idle`, this waits a little for something to do.
    pub(super) fn advance(&mut self, engine: &mut Engine, is_idle: bool) {
        let Some(attempt) = &mut self.attempt else {
            return;
        };
        let Some(loaded) = contained(|| attempt.take_turn(is_idle)).transpose() else {
            return;
        };
        let outcome = loaded.map(|encoder| encoder.give_to(engine));
        match &outcome {
            Ok(()) => info!("loaded the image encoder"),
            Err(error) => warn!(%error, "the image encoder was not loaded"),
        }
        for asker in self.attempt.take().into_iter().flat_map(|it| it.askers) {
            let _ = asker.send(outcome.clone());
        }
    }
}

impl Attempt {
    fn take_turn(&mut self, is_idle: bool) -> Result<Option<Encoder>> {
        let (started, mut context) = (Instant::now(), Context::from_waker(&self.waker));
        let mut patience = if is_idle { PATIENCE } else { Duration::ZERO };
        while started.elapsed() < TURN && self.woken.recv_timeout(patience).is_ok() {
            if let Poll::Ready(loaded) = self.future.as_mut().poll(&mut context) {
                return loaded.map(Some);
            }
            patience = PATIENCE;
        }
        Ok(None)
    }
}
