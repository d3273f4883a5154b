//! Ctrl-C, for the commands that have something to finish.

use std::sync::atomic::{AtomicBool, Ordering};

use tokenrail_engine::{Code, Result};

/// What a shell reports for a program that SIGINT ended.
pub(crate) const INTERRUPTED: u8 = 130;

static IS_PENDING: AtomicBool = AtomicBool::new(false);

/// From now on a signal calls `first`, and is pending until it is taken. One that comes while
/// another is pending ends the program.
pub(crate) fn on_first(first: impl Fn() + Send + 'static) -> Result<()> {
    let set = ctrlc::set_handler(move || raise(&first));
    set.map_err(|error| Code::Io.error(format!("can't listen for Ctrl-C: {error}")))
}

/// Does what Ctrl-C does, for a signal of another kind.
pub(crate) fn raise(first: &impl Fn()) {
    match IS_PENDING.swap(true, Ordering::Relaxed) {
        true => std::process::exit(INTERRUPTED.into()),
        false => first(),
    }
}

/// Whether a signal has come since the last time.
pub(crate) fn take() -> bool {
    IS_PENDING.swap(false, Ordering::Relaxed)
}
