//! Files that appear whole or not at all.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tokenrail_engine::Result;

use crate::interrupt;
use crate::output::io_error;

const PREFIX: &str = ".tokenrail-";
const SUFFIX: &str = ".incomplete";

/// A temporary file beside its target. Dropping it uncommitted removes it, and so does Ctrl-C. One
/// that a killed program left goes when the next is made in its folder.
pub(crate) struct StagedFile {
    temporary: NamedTempFile,
    target: PathBuf,
}

impl StagedFile {
    /// It gets the permissions of any file that it is to replace.
    pub(crate) fn create(target: &Path) -> Result<Self> {
        let (folder, older) = (folder_of(target), target.metadata().ok());
        // An empty one may be so new that it is not locked yet.
        remove_abandoned(folder, |name, metadata| {
            name.starts_with(PREFIX) && name.ends_with(SUFFIX) && metadata.len() > 0
        });
        // Not `tempfile_in`, whose files only their owner can read.
        let create = |path: &Path| create_like(path, older.as_ref());
        let temporary = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(SUFFIX)
            .make_in(folder, create)
            .map_err(|error| io_error(target.display(), "create", &error))?;
        // Where there are no locks, nothing is taken for abandoned either.
        let _ = temporary.as_file().lock();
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

/// Removes the files that are `wanted` by their name and metadata, and that no program has locked.
pub(crate) fn remove_abandoned(folder: &Path, wanted: impl Fn(&str, &Metadata) -> bool) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_wanted = |own: Metadata| own.is_file() && wanted(&name.to_string_lossy(), &own);
        if entry.metadata().is_ok_and(is_wanted)
            && let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// A new file that is at no time open to more people than the older one.
#[cfg(unix)]
fn create_like(path: &Path, older: Option<&Metadata>) -> io::Result<File> {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};

    let Some(older) = older else {
        return interrupt::create_temporary(path, &File::options());
    };
    let file = interrupt::create_temporary(path, File::options().mode(0o600))?;
    // Only root may give a file away, and what the older one's group may do is not for another group.
    let _ = fchown(&file, Some(older.uid()), None);
    let kept = fchown(&file, None, Some(older.gid())).map_or(0o707, |()| 0o777);
    // Some file systems have no permissions to set.
    let _ = file.set_permissions(fs::Permissions::from_mode(older.mode() & kept));
    Ok(file)
}

#[cfg(not(unix))]
fn create_like(path: &Path, _older: Option<&Metadata>) -> io::Result<File> {
    interrupt::create_temporary(path, &File::options())
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}
