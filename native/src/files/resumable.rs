//! A download that outlives the program, so that the next run can go on with it.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

/// A locked file beside its target.
pub(super) struct Resumable {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Resumable {
    /// `None` if another process is at work on it, or the file system has no locks.
    pub(super) fn open(target: &Path, size: u64) -> Option<Self> {
        // Hugging Face's client has `.incomplete` to itself, under a lock of another kind.
        let path = target.with_extension("tokenrail.incomplete");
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
