//! Files that appear whole or not at all.

use std::fs::File;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tokenrail_engine::Result;

use crate::output::io_error;

/// A temporary file beside its target. Dropping it uncommitted removes it.
pub(crate) struct StagedFile {
    temporary: NamedTempFile,
    target: PathBuf,
}

impl StagedFile {
    pub(crate) fn create(target: &Path) -> Result<Self> {
        // Not `tempfile_in`, whose files only their owner can read.
        let create = |path: &Path| File::create_new(path);
        let temporary = tempfile::Builder::new()
            .suffix(".incomplete")
            .make_in(folder_of(target), create)
            .map_err(|error| io_error(target.display(), "create", &error))?;
        let target = target.to_owned();
        Ok(Self { temporary, target })
    }

    pub(crate) fn file(&mut self) -> &mut File {
        self.temporary.as_file_mut()
    }

    /// Moves the file into place, once its bytes would survive a power cut.
    pub(crate) fn commit(self) -> Result<()> {
        let Self { temporary, target } = self;
        let synced = temporary.as_file().sync_all();
        let moved = synced.and_then(|()| temporary.persist(&target).map_err(|error| error.error));
        match moved {
            Ok(_) => Ok(()),
            Err(error) => Err(io_error(target.display(), "write", &error)),
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}
