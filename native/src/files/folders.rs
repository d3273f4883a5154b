//! The folders that the environment names.

use std::env;
use std::path::PathBuf;

/// The folder in which the user's programs keep their caches.
pub(crate) fn user_caches() -> Option<PathBuf> {
    path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))
}

/// A path whose leading `~` is expanded, as no shell does for settings in a file.
pub(super) fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}
