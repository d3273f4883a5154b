//! Ctrl-C, for the commands that have something to finish or to clear away.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{fs, io, process};

use tokenrail_engine::{Code, Result};

/// What a shell reports for a program that SIGINT ended.
pub(crate) const INTERRUPTED: u8 = 130;

static IS_PENDING: AtomicBool = AtomicBool::new(false);
static FIRST: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();
/// The files to remove if a signal ends the program.
static TEMPORARY: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// From now on a signal calls `first`, and is pending until it is taken. One that comes while
/// another is pending ends the program.
pub(crate) fn on_first(first: impl Fn() + Send + Sync + 'static) -> Result<()> {
    FIRST.get_or_init(|| Box::new(first));
    listen()
}

/// Does what Ctrl-C does, for a signal of another kind.
pub(crate) fn raise() {
    match FIRST.get() {
        Some(first) if !IS_PENDING.swap(true, Ordering::Relaxed) => first(),
        _ => {
            // The lock is held to the end, so that no further file is made.
            let temporary = temporary();
            temporary.iter().for_each(|path| _ = fs::remove_file(path));
            process::exit(INTERRUPTED.into())
        }
    }
}

/// Whether a signal has come since the last time.
pub(crate) fn take() -> bool {
    IS_PENDING.swap(false, Ordering::Relaxed)
}

/// Makes a new file, which is removed if a signal ends the program while it has this name.
pub(crate) fn create_temporary(path: &Path, options: &fs::OpenOptions) -> io::Result<fs::File> {
    listen().map_err(io::Error::other)?;
    let mut temporary = temporary();
    let file = options.clone().write(true).create_new(true).open(path)?;
    temporary.push(path.to_owned());
    Ok(file)
}

fn temporary() -> MutexGuard<'static, Vec<PathBuf>> {
    TEMPORARY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn listen() -> Result<()> {
    static LISTENING: OnceLock<Result<()>> = OnceLock::new();
    let failed = |error| Code::Io.error(format!("can't listen for Ctrl-C: {error}"));
    let start = || ctrlc::set_handler(raise).map_err(failed);
    LISTENING.get_or_init(start).clone()
}
