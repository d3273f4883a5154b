//! One repository in the cache that Hugging Face's own client uses.
//!
//! ```text
//! models--OWNER--NAME/
//!   blobs/ETAG              a file's bytes
//!   snapshots/COMMIT/NAME   a link to its blob
//!   .no_exist/COMMIT/NAME   marks a file that the commit lacks
//!   refs/REVISION           the commit that a branch was last seen at
//! ```
//!
//! Each entry appears atomically, so several processes can share the cache without a lock.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tokenrail_engine::Result;
use tokenrail_hub::{Commit, Repo};

use super::etag::Etag;
use super::resumable::Resumable;
use crate::output::io_error;
use crate::staged::StagedFile;

pub(super) struct RepoCache {
    folder: PathBuf,
    revision: String,
}

impl RepoCache {
    pub(super) fn new(cache_folder: &Path, repo: &Repo) -> Self {
        Self {
            folder: cache_folder.join(format!("models--{}", repo.id.replace('/', "--"))),
            revision: repo.revision.clone(),
        }
    }

    /// The commit that the revision last stood for.
    pub(super) fn last_commit(&self) -> Option<Commit> {
        let saved = || Commit::parse(fs::read_to_string(self.reference()).ok()?.trim());
        Commit::parse(&self.revision).or_else(saved)
    }

    pub(super) fn set_last_commit(&self, commit: &Commit) -> Result<()> {
        if self.last_commit().as_ref() == Some(commit) {
            return Ok(());
        }
        let path = self.reference();
        let mut staged = stage(&path)?;
        let written = staged.file().write_all(commit.as_str().as_bytes());
        written.map_err(|error| io_error(path.display(), "write", &error))?;
        staged.commit()
    }

    pub(super) fn snapshot(&self, commit: &Commit) -> PathBuf {
        self.folder.join("snapshots").join(commit.as_str())
    }

    /// The paths of the files that the last commit has in the cache, in order.
    pub(super) fn last_files(&self) -> Vec<String> {
        let Some(snapshot) = self.last_commit().map(|commit| self.snapshot(&commit)) else {
            return Vec::new();
        };
        let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(snapshot.join(&folder))
                .into_iter()
                .flatten()
                .flatten()
            {
                let path = format!("{folder}{}", entry.file_name().to_string_lossy());
                // This follows no link, so it can't go round in circles.
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path + "/");
                } else if entry.path().is_file() {
                    files.push(path);
                }
            }
        }
        files.sort();
        files
    }

    pub(super) fn is_known_missing(&self, commit: &Commit, name: &str) -> bool {
        self.missing_mark(commit, name).is_file()
    }

    /// The mark only saves a request, so a cache that can't be written is no failure.
    pub(super) fn mark_missing(&self, commit: &Commit, name: &str) {
        let _ = stage(&self.missing_mark(commit, name)).and_then(StagedFile::commit);
    }

    pub(super) fn unmark_missing(&self, commit: &Commit, name: &str) {
        let _ = fs::remove_file(self.missing_mark(commit, name));
    }

    pub(super) fn has_blob(&self, etag: &Etag, size: u64) -> bool {
        let metadata = self.blob(etag).metadata();
        metadata.is_ok_and(|metadata| metadata.len() == size)
    }

    /// The tag of the blob that a snapshot's file links to.
    pub(super) fn etag_of(&self, commit: &Commit, name: &str) -> Option<Etag> {
        let blob = self.snapshot(commit).join(name).read_link().ok()?;
        Etag::parse(blob.file_name()?.to_str()?)
    }

    pub(super) fn stage_blob(&self, etag: &Etag) -> Result<StagedFile> {
        stage(&self.blob(etag))
    }

    /// Only a blob with a SHA-256 is resumed, since nothing else would vouch for its start.
    pub(super) fn resume_blob(&self, etag: &Etag, size: u64) -> Option<Resumable> {
        let path = etag.sha256().map(|_| self.blob(etag))?;
        create_parent(&path).ok()?;
        Resumable::open(&path, size)
    }

    pub(super) fn remove_useless_downloads(&self) {
        Resumable::remove_useless(&self.folder.join("blobs"));
    }

    /// Gives a blob its name in a snapshot.
    pub(super) fn link(&self, commit: &Commit, name: &str, etag: &Etag) -> Result<()> {
        let link = self.snapshot(commit).join(name);
        create_parent(&link)?;
        let climb = "../".repeat(2 + name.matches('/').count());
        let linked = symlink(&format!("{climb}blobs/{}", etag.as_str()), &link);
        // Windows and some file systems allow no symbolic links.
        let linked = linked.or_else(|_| fs::hard_link(self.blob(etag), &link));
        if linked.is_ok() || link.is_file() {
            return Ok(());
        }
        let moved = fs::rename(self.blob(etag), &link);
        moved.map_err(|error| io_error(link.display(), "create", &error))
    }

    fn reference(&self) -> PathBuf {
        self.folder.join("refs").join(&self.revision)
    }

    pub(super) fn blob(&self, etag: &Etag) -> PathBuf {
        self.folder.join("blobs").join(etag.as_str())
    }

    fn missing_mark(&self, commit: &Commit, name: &str) -> PathBuf {
        self.folder
            .join(".no_exist")
            .join(commit.as_str())
            .join(name)
    }
}

fn stage(path: &Path) -> Result<StagedFile> {
    create_parent(path)?;
    StagedFile::create(path)
}

fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(|error| io_error(folder.display(), "create", &error))
}

#[cfg(unix)]
fn symlink(target: &str, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_target: &str, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
