//! A repository on the Hugging Face Hub, read through the local cache.
//!
//! The first request pins the revision to a commit, so all files are of one version, and a model
//! that is wholly cached needs no other. Without the Hub, the last commit seen is used.
//!
//! Other programs share the cache and trust it, so only what the Hub vouches for goes in: bytes that
//! have the hash in their tag, and a mark for a file that the Hub itself says a commit lacks.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use tokenrail_engine::{Code, Error, Result};
use tokenrail_hub::{CONFIG, Commit, Repo, encode_path, pinned_url};

use super::disk::Disk;
use super::etag::Etag;
use super::http::{Client, Response, display_url, failed, header_number, header_text, refused};
use super::hub_cache::RepoCache;
use super::hub_listing::list;
use super::hub_settings::Settings;
use super::web::Web;
use super::{Purpose, Store};
use crate::output::{self, io_error};
use crate::progress;

const CHUNK_BYTES: u64 = 1 << 20;

pub(super) struct Hub {
    id: String,
    commit: Commit,
    cache: RepoCache,
    snapshot: Disk,
    /// `None` when offline.
    server: Option<Server>,
    /// Files that exist on the Hub and not yet in the snapshot.
    pending: BTreeMap<String, Blob>,
    /// Files that neither has.
    missing: BTreeSet<String>,
    purpose: Purpose,
    /// The files whose copies in the snapshot have had all the checks that the purpose calls for.
    checked: BTreeSet<String>,
    /// The wrong copies that an inspection has found.
    faults: Vec<Error>,
}

struct Server {
    client: Client,
    /// The URL of the commit's files.
    folder: String,
    files: Web,
    repo: Repo,
    settings: Settings,
    /// The repository's files, or none if the server gives no list.
    listed: OnceCell<Vec<String>>,
}

#[derive(Clone)]
struct Blob {
    etag: Etag,
    size: u64,
}

impl Hub {
    pub(super) fn open(
        repo: Repo,
        first_file: &str,
        settings: &Settings,
        purpose: Purpose,
    ) -> Result<Self> {
        let cache = RepoCache::new(&settings.cache_folder()?, &repo);
        let has_model = |commit: &Commit| cache.snapshot(commit).join(first_file).is_file();
        let cached = cache.last_commit().filter(has_model);
        let online = connect(&repo, first_file, settings);
        let (commit, server) = match (online, cached) {
            (Ok((commit, server)), _) => (commit, Some(server)),
            (Err(error), None) => return Err(error),
            (Err(_), Some(commit)) => {
                if !settings.offline {
                    output::note(format_args!(
                        "warning: using the cached {}, which the Hub did not confirm is current",
                        repo.id
                    ));
                }
                (commit, None)
            }
        };
        Ok(Self {
            id: repo.id,
            snapshot: Disk::new(cache.snapshot(&commit)),
            commit,
            cache,
            server,
            pending: BTreeMap::new(),
            missing: BTreeSet::new(),
            purpose,
            checked: BTreeSet::new(),
            faults: Vec::new(),
        })
    }

    pub(super) fn commit(&self) -> &Commit {
        &self.commit
    }

    /// Asks the Hub about a file.
    fn look_up(&self, name: &str) -> Result<Option<Blob>> {
        let Some(server) = &self.server else {
            return Ok(None);
        };
        if self.purpose == Purpose::Load && self.cache.is_known_missing(&self.commit, name) {
            return Ok(None);
        }
        let response = head(&server.client, &server.folder, name)?;
        if response.status() == 404 {
            // Any proxy can answer 404, and a model without one of its lesser files runs wrongly.
            if is_hubs_own(&response, &self.commit) {
                self.cache.mark_missing(&self.commit, name);
            } else if server.lists(name) {
                let fault = "the server answered 404, though it lists this file; try again";
                return Err(failed(fault));
            }
            return Ok(None);
        }
        if !has_file(&response) {
            return Err(refused(&response));
        }
        self.cache.unmark_missing(&self.commit, name);
        let etag = header_text(&response, "x-linked-etag").or(header_text(&response, "etag"));
        let size = header_number(&response, "x-linked-size");
        match (
            etag.and_then(Etag::parse),
            size.or(header_number(&response, "content-length")),
        ) {
            (Some(etag), Some(size)) => Ok(Some(Blob { etag, size })),
            _ => Err(not_a_hub("a usable ETag and size")),
        }
    }

    /// Whether a cached file is hashed. Weights take long, and an inspection hashes them as it reads.
    fn hashes(&self, name: &str) -> bool {
        !is_weights(name) || self.purpose == Purpose::Mend
    }

    /// Holds the snapshot's copy of a file to its hash. A wrong one is removed, to be fetched again.
    fn check_copy(&mut self, name: &str) -> Result<()> {
        let path = self.cache.snapshot(&self.commit).join(name);
        if !(self.checked.insert(name.to_owned()) && self.hashes(name) && path.is_file()) {
            return Ok(());
        }
        // The link names the hash, unless it is a plain copy or leads to another version's blob.
        let linked = self.cache.etag_of(&self.commit, name);
        let stated = match self.purpose {
            Purpose::Load => None,
            Purpose::Inspect | Purpose::Mend => self.look_up(name)?,
        };
        let Some(etag) = stated.map(|blob| blob.etag).or(linked.clone()) else {
            return Ok(());
        };
        if fits(&etag, &path, name)? {
            return Ok(());
        }
        let (place, fault) = (
            self.describe(name),
            "the cached copy does not match the hub's hash",
        );
        let error = failed(format!(
            "{fault}; `tokenrail pull` fetches it again, when online"
        ));
        if self.purpose == Purpose::Inspect {
            self.faults.push(error.at(place));
            return Ok(());
        }
        if self.server.is_none() {
            return Err(error);
        }
        let mut warning = format!("warning: {place}: {fault}, so it is fetched again");
        // A small file may differ because its owner has edited it.
        if !is_weights(name) {
            let kept = self.cache.blob(&etag).with_extension("tokenrail.replaced");
            fs::copy(&path, &kept).map_err(|error| io_error(kept.display(), "write", &error))?;
            warning += &format!("; the old one is now {}", kept.display());
        }
        output::note(warning);
        // Another version's blob is not at fault. Its own is, and other snapshots may link to it.
        if linked.as_ref() == Some(&etag) {
            let _ = fs::remove_file(self.cache.blob(&etag));
        }
        fs::remove_file(&path).map_err(|error| io_error(path.display(), "remove", &error))
    }

    /// Puts a file in the snapshot.
    fn fetch(&mut self, name: &str, blob: &Blob) -> Result<()> {
        let is_cached = self.cache.has_blob(&blob.etag, blob.size)
            && (!self.hashes(name) || fits(&blob.etag, &self.cache.blob(&blob.etag), name)?);
        if !is_cached {
            self.download(name, blob)?;
        }
        self.cache.link(&self.commit, name, &blob.etag)?;
        // An older commit stays the one to use offline until this one has its weights.
        if self.cache.last_commit().is_none() {
            self.cache.set_last_commit(&self.commit)?;
        }
        Ok(())
    }

    fn download(&mut self, name: &str, blob: &Blob) -> Result<()> {
        let place = self.describe(name);
        if self.remote_files()?.size(name)? != Some(blob.size) {
            return Err(damaged("size").at(place));
        }
        let Some(mut partial) = self.cache.resume_blob(&blob.etag, blob.size) else {
            let mut staged = self.cache.stage_blob(&blob.etag)?;
            return match self.complete(name, blob, staged.file())? {
                true => staged.commit(),
                false => Err(damaged("hash").at(place)),
            };
        };
        if !self.complete(name, blob, partial.file())? {
            partial.discard();
            return Err(damaged("SHA-256").at(place));
        }
        let committed = partial.commit();
        committed.map_err(|error| io_error(place, "cache", &error))
    }

    /// Adds what a file lacks of a blob, and says whether the whole has the right hash.
    fn complete(&mut self, name: &str, blob: &Blob, file: &mut File) -> Result<bool> {
        let place = self.describe(name);
        let unusable = |error| io_error(&place, "cache", &error);
        let held = file.metadata().map_err(unusable)?.len();
        let (files, mut bar) = (self.remote_files()?, progress::bar(name));
        let mut hashing = blob.etag.hashing(blob.size);
        let (mut done, mut chunk) = (0, Vec::new());
        while done < blob.size {
            let end = if done < held { held } else { blob.size };
            chunk.resize(CHUNK_BYTES.min(end - done) as usize, 0);
            if done < held {
                file.read_exact(&mut chunk).map_err(unusable)?;
            } else {
                files.read(name, done, &mut chunk)?;
                file.write_all(&chunk).map_err(unusable)?;
            }
            hashing.add(&chunk);
            done += chunk.len() as u64;
            bar(done, blob.size);
        }
        Ok(hashing.fits())
    }

    fn remote_files(&mut self) -> Result<&mut Web> {
        let files = self.server.as_mut().map(|server| &mut server.files);
        files.ok_or_else(|| Code::Internal.error("a download was started offline"))
    }
}

impl Store for Hub {
    fn describe(&self, name: &str) -> String {
        let path = [&self.id, name].join("/");
        let path = path.trim_end_matches('/');
        match self.server {
            Some(_) => path.to_owned(),
            None => format!("{path} (offline, in the cache)"),
        }
    }

    fn size(&mut self, name: &str) -> Result<Option<u64>> {
        let checked = self.check_copy(name);
        checked.map_err(|error| error.at(self.describe(name)))?;
        let pending = self.pending.get(name).map(|blob| blob.size);
        let size = self.snapshot.size(name)?.or(pending);
        if size.is_some() || self.missing.contains(name) {
            return Ok(size);
        }
        let found = self.look_up(name);
        let Some(blob) = found.map_err(|error| error.at(self.describe(name)))? else {
            self.missing.insert(name.to_owned());
            return Ok(None);
        };
        let size = blob.size;
        self.pending.insert(name.to_owned(), blob);
        Ok(Some(size))
    }

    fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        self.size(name)?;
        if let Some(blob) = self.pending.get(name).cloned() {
            if is_weights(name) && !self.cache.has_blob(&blob.etag, blob.size) {
                return self.remote_files()?.read(name, offset, into);
            }
            self.fetch(name, &blob)?;
            self.pending.remove(name);
        }
        self.snapshot.read(name, offset, into)
    }

    fn local_path(&self, name: &str) -> Option<PathBuf> {
        self.snapshot.local_path(name)
    }

    fn checksum(&self, name: &str) -> Option<String> {
        let pending = self.pending.get(name).map(|blob| blob.etag.clone());
        let etag = pending.or_else(|| self.cache.etag_of(&self.commit, name))?;
        etag.sha256().map(str::to_owned)
    }

    fn download_weights(&mut self) -> Result<()> {
        while let Some((name, blob)) = self.pending.pop_first() {
            self.fetch(&name, &blob)?;
        }
        self.cache.remove_useless_downloads();
        self.cache.set_last_commit(&self.commit)
    }

    fn faults(&self) -> &[Error] {
        &self.faults
    }
}

impl Server {
    fn lists(&self, name: &str) -> bool {
        let fetch = || list(&self.repo, &self.settings).unwrap_or_default();
        self.listed
            .get_or_init(fetch)
            .iter()
            .any(|path| path == name)
    }
}

/// Finds the commit that the revision stands for now.
fn connect(repo: &Repo, first_file: &str, settings: &Settings) -> Result<(Commit, Server)> {
    settings.require_online()?;
    let (endpoint, client) = (&settings.endpoint, settings.client());
    let (folder, shown) = (repo.url(endpoint), display_url(endpoint));
    let unreachable = |error: Error| {
        failed(format!(
            "it is not a local path, and asking {shown} for it failed: {error}"
        ))
    };
    let response = head(&client, &folder, first_file).map_err(unreachable)?;
    if matches!(response.status().as_u16(), 401 | 403 | 404) {
        let (status, id) = (response.status(), &repo.id);
        let mut message = format!(
            "it is not a local path, and {shown} answered {status} for its {first_file}. \
             Check the name; a private or gated model needs HF_TOKEN"
        );
        if first_file == CONFIG {
            message += &format!(", and a GGUF is named as {id}:Q4_K_M or {id}/FILE.gguf");
        }
        return Err(Code::ModelNotFound.error(message));
    }
    if !has_file(&response) {
        return Err(unreachable(refused(&response)));
    }
    let commit = header_text(&response, Commit::HEADER).and_then(Commit::parse);
    let pinned = commit.and_then(|commit| Some((pinned_url(&folder, endpoint, &commit)?, commit)));
    let (folder, commit) = pinned.ok_or_else(|| not_a_hub("a commit hash"))?;
    let files = Web::with_client(client.clone(), folder.clone(), String::new());
    Ok((
        commit,
        Server {
            client,
            folder,
            files,
            repo: repo.clone(),
            settings: settings.clone(),
            listed: OnceCell::new(),
        },
    ))
}

fn head(client: &Client, folder: &str, name: &str) -> Result<Response> {
    client.head(&format!("{folder}/{}", encode_path(name)), has_file)
}

/// For a large file, the facts are on the redirect to its storage.
fn has_file(response: &Response) -> bool {
    let status = response.status();
    status.is_success()
        || status.is_redirection() && response.headers().contains_key("x-linked-size")
}

/// Whether a 404 is the Hub's word that the commit lacks the file, as its own client wants it.
fn is_hubs_own(response: &Response, commit: &Commit) -> bool {
    header_text(response, "x-error-code") == Some("EntryNotFound")
        && header_text(response, Commit::HEADER) == Some(commit.as_str())
}

fn is_weights(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    lower.ends_with(".gguf") || lower.ends_with(".safetensors")
}

fn fits(etag: &Etag, path: &Path, name: &str) -> Result<bool> {
    let fits = etag.fits(path, progress::bar(name));
    fits.map_err(|error| io_error(path.display(), "read", &error))
}

fn damaged(what: &str) -> Error {
    failed(format!("the download has the wrong {what}; try again"))
}

fn not_a_hub(missing: &str) -> Error {
    failed(format!(
        "the server's answer lacks {missing}; check that HF_ENDPOINT is a Hugging Face Hub"
    ))
}
