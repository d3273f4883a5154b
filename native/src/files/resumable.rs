//! A download that outlives the program, so that the next run can go on with it.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::staged::remove_abandoned;

/// Hugging Face's client has `.incomplete` to itself, under a lock of another kind.
const EXTENSION: &str = "tokenrail.incomplete";
/// A download that has stood still for longer is likely of a version that the Hub no longer offers.
const PATIENCE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A locked file beside its target.
pub(super) struct Resumable {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Resumable {
    /// `None` if another process is at work on it, or the file system has no locks.
    pub(super) fn open(target: &Path, size: u64) -> Option<Self> {
        let path = target.with_extension(EXTENSION);
        let mut options = File::options();
        let file = options
            .read(true)
            .write(true)
            .create(true)
            .open(&path)
            .ok()?;
        file.try_lock().ok()?;
        // Its last holder may have moved it into place since it was opened here.
        if !path.exists() {
            return None;
        }
        if file.metadata().ok()?.len() > size {
            file.set_len(0).ok()?;
        }
        let target = target.to_owned();
        Some(Self { file, path, target })
    }

    /// Removes a folder's downloads that were finished in another way, or given up long ago.
    pub(super) fn remove_useless(folder: &Path) {
        remove_abandoned(folder, |name, metadata| {
            let age = metadata.modified().ok().and_then(|at| at.elapsed().ok());
            name.split_once('.').is_some_and(|(target, extension)| {
                extension == EXTENSION && (age > Some(PATIENCE) || folder.join(target).exists())
            })
        });
    }

    pub(super) fn file(&mut self) -> &mut File {
        &mut self.file
    }

    pub(super) fn discard(self) {
        let _ = fs::remove_file(&self.path);
    }

    /// Moves the file into place, once its bytes would survive a power cut.
    pub(super) fn commit(mut self) -> io::Result<()> {
        self.file.sync_all()?;
        if self.path.metadata()?.len() != self.file.stream_position()? {
            return Err(io::Error::other("another program has changed it"));
        }
        fs::rename(&self.path, &self.target)
    }
}
