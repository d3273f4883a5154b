//! What goes wrong with a device, as errors.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Mutex, OnceLock, PoisonError};

use tokenrail_error::{Code, Error, Result, USE_THE_CPU};

use crate::api::Answer;

/// What has gone wrong with a device outside any guard.
#[derive(Debug, Default)]
pub(crate) struct Health {
    lost: OnceLock<Error>,
    uncaptured: Mutex<Option<Error>>,
}

impl Health {
    pub(crate) fn lose(&self, cause: &str) {
        self.lost.get_or_init(|| lost(cause));
    }

    pub(crate) fn report(&self, fault: Error) {
        let slot = self.uncaptured.lock();
        (slot.unwrap_or_else(PoisonError::into_inner)).get_or_insert(fault);
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    /// A lost device is reported for ever, and any other fault once.
    pub(crate) fn check(&self) -> Result<()> {
        let slot = self.uncaptured.lock();
        let uncaptured = slot.unwrap_or_else(PoisonError::into_inner).take();
        self.lost.get().cloned().or(uncaptured).map_or(Ok(()), Err)
    }
}

/// The answers for calls whose failure spoils every later step, and so is never forgiven.
#[derive(Clone, Default)]
pub(crate) struct Lasting(Rc<RefCell<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// How many answers have been found good, and dropped from the front of the rest.
    good: usize,
    rest: Vec<Answer>,
}

impl Lasting {
    pub(crate) fn push(&self, answer: Answer) {
        self.0.borrow_mut().rest.push(answer);
    }

    /// The first fault among the answers so far. Dropping the future loses none.
    pub(crate) fn first_fault(&self) -> impl Future<Output = Result<()>> + use<> {
        let (shared, ledger) = (Rc::clone(&self.0), self.0.borrow());
        let (end, answers) = (ledger.good + ledger.rest.len(), ledger.rest.clone());
        async move {
            first_fault(answers).await?;
            let mut ledger = shared.borrow_mut();
            let newly_good = end.saturating_sub(ledger.good);
            ledger.rest.drain(..newly_good);
            ledger.good += newly_good;
            Ok(())
        }
    }
}

pub(crate) async fn first_fault(answers: Vec<Answer>) -> Result<()> {
    for answer in answers {
        answer.get().await?;
    }
    Ok(())
}

pub(crate) fn lost(cause: &str) -> Error {
    let cause = match cause.trim() {
        "" => "no cause was given",
        cause => cause,
    };
    Code::DeviceLost.error(format!("the GPU was lost ({cause}); load the model again"))
}

pub(crate) fn out_of_memory() -> Error {
    Code::OutOfMemory.error(
        "the GPU ran out of memory; use a smaller or more quantised model, a shorter context, or \
         the cpu back end",
    )
}

pub(crate) fn failed(cause: &str) -> Error {
    let message = format!("the GPU failed ({})", cause.trim());
    Code::BackendFailed.error(message).advising(USE_THE_CPU)
}

pub(crate) fn unopened(cause: &str) -> Error {
    let message = format!("the GPU could not be opened ({cause})");
    Code::BackendFailed.error(message).advising(USE_THE_CPU)
}
