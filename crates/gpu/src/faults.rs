//! Turns what wgpu reports through scopes and callbacks into errors. Left alone, it would panic.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tokenrail_error::{Code, Error, Result};
use tokenrail_plan::LocalFuture;

/// What has gone wrong with a device outside any scope.
#[derive(Debug, Default)]
pub(crate) struct Health {
    lost: OnceLock<Error>,
    uncaptured: Mutex<Option<Error>>,
}

impl Health {
    pub(crate) fn watch(device: &wgpu::Device) -> Arc<Self> {
        let health = Arc::new(Self::default());
        let watcher = Arc::clone(&health);
        device.set_device_lost_callback(move |_, cause| watcher.lose(&cause));
        let watcher = Arc::clone(&health);
        device.on_uncaptured_error(Arc::new(move |error| {
            let slot = watcher.uncaptured.lock();
            let mut slot = slot.unwrap_or_else(PoisonError::into_inner);
            slot.get_or_insert_with(|| translate(&error));
        }));
        health
    }

    pub(crate) fn lose(&self, cause: &str) {
        let cause = match cause.trim() {
            "" => "no cause was given",
            cause => cause,
        };
        let message = format!("the GPU was lost ({cause}); load the model again");
        self.lost.get_or_init(|| Code::DeviceLost.error(message));
    }

    /// A lost device is reported for ever, and any other fault once.
    pub(crate) fn check(&self) -> Result<()> {
        let slot = self.uncaptured.lock();
        let uncaptured = slot.unwrap_or_else(PoisonError::into_inner).take();
        self.lost.get().cloned().or(uncaptured).map_or(Ok(()), Err)
    }
}

/// Error scopes that have been closed, and whose answers are still to come. Scopes tie a fault to
/// the back end that caused it, when several share a device.
#[derive(Default)]
pub(crate) struct Scopes {
    pending: VecDeque<LocalFuture<'static, Option<wgpu::Error>>>,
    fault: Option<Error>,
}

impl Scopes {
    /// Catches every fault of `work`.
    pub(crate) fn guard<T>(&mut self, device: &wgpu::Device, work: impl FnOnce() -> T) -> T {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|kind| device.push_error_scope(kind));
        let result = work();
        // Out of memory comes first, as each use of a buffer that wasn't made is a further fault.
        for scope in scopes.into_iter().rev() {
            self.pending.push_back(Box::pin(scope.pop()));
        }
        result
    }

    /// Awaits the answers, and gives the first fault so far. Dropping the future loses none.
    pub(crate) async fn settle(&mut self) -> Result<()> {
        while let Some(answer) = self.pending.front_mut() {
            if let Some(error) = answer.await {
                self.fault.get_or_insert_with(|| translate(&error));
            }
            self.pending.pop_front();
        }
        self.fault.clone().map_or(Ok(()), Err)
    }
}

fn translate(error: &wgpu::Error) -> Error {
    match error {
        wgpu::Error::OutOfMemory { .. } => Code::OutOfMemory.error(
            "the GPU ran out of memory; use a smaller or more quantised model, a shorter context, \
             or the cpu back end",
        ),
        wgpu::Error::Validation { description, .. } | wgpu::Error::Internal { description, .. } => {
            let cause = description.trim();
            Code::BackendFailed.error(format!("the GPU failed ({cause}); use the cpu back end"))
        }
    }
}
