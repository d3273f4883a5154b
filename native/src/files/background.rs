//! Files that are read on other threads, so that whoever waits for them can do something else.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use pollster::block_on;
use tokenrail_engine::{Code, Error, Files, Result};
use tokio::sync::oneshot;

use super::ModelFiles;

pub(crate) struct Background(Arc<Mutex<ModelFiles>>);

fn lock(files: &Mutex<ModelFiles>) -> MutexGuard<'_, ModelFiles> {
    files.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Weights are read megabytes at a time, so a thread for each read costs little.
async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    let started = thread::Builder::new().spawn(move || drop(sender.send(work())));
    started.map_err(|error| Code::Io.error(format!("can't start a thread: {error}")))?;
    let ended = |_| Code::Internal.error("a thread that read the model's files panicked");
    receiver.await.map_err(ended)?
}

impl Background {
    pub(crate) async fn open(
        open: impl FnOnce() -> Result<ModelFiles> + Send + 'static,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(on_thread(open).await?))))
    }

    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut ModelFiles) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let files = Arc::clone(&self.0);
        on_thread(move || work(&mut lock(&files))).await
    }

    /// See [`ModelFiles::explain`].
    pub(crate) async fn explain<T>(&self, result: Result<T>) -> Result<T> {
        let explain = |error: Error| self.with(|files| Ok(block_on(files.explain(error))));
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(explain(error).await?),
        }
    }
}

impl Files for Background {
    fn describe(&self, name: &str) -> String {
        lock(&self.0).describe(name)
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        let name = name.to_owned();
        self.with(move |files| block_on(files.size(&name))).await
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        let (name, mut bytes) = (name.to_owned(), vec![0; into.len()]);
        let read =
            self.with(move |files| block_on(files.read(&name, offset, &mut bytes)).map(|()| bytes));
        into.copy_from_slice(&read.await?);
        Ok(())
    }

    async fn checksum(&mut self, name: &str) -> Result<Option<String>> {
        let name = name.to_owned();
        self.with(move |files| block_on(files.checksum(&name)))
            .await
    }
}
