//! Where a model's bytes come from: the disk, a web server or the Hugging Face Hub.
//!
//! [`Address`] says which a `MODEL` argument means. Each is a [`Store`] of files under one folder,
//! and [`ModelFiles`] presents any of them to the engine.

mod address;
mod background;
mod disk;
mod etag;
mod folders;
mod http;
mod hub;
mod hub_cache;
mod hub_listing;
mod hub_settings;
mod origin;
mod remote;
mod resumable;
mod web;

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::path::{Path, PathBuf};

use tokenrail_engine::{Code, Error, Files, Result, Source};
use tokenrail_hub::{ADAPTER_CONFIG, CONFIG, Entry};
use tokenrail_weights::{KeptFile, Verifying};
use twox_hash::XxHash64;

use address::Address;
pub(crate) use background::Background;
pub(crate) use folders::user_caches;
pub(crate) use http::{agent_config, redirect};
use hub_settings::Settings;
pub(crate) use origin::Origin;

/// What a model is opened for, which decides how far a hub's cache is trusted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Small files are hashed, and fetched again if they are wrong.
    Load,
    /// The hub is asked about every file, and wrong copies are [reported](ModelFiles::faults).
    Inspect,
    /// The hub is asked about every file, all are hashed, and wrong ones are fetched again.
    Mend,
}

/// The files under one folder. Names are relative to it, and stay inside it.
trait Store: Send {
    fn describe(&self, name: &str) -> String;

    /// `None` if there is no such file.
    fn size(&mut self, name: &str) -> Result<Option<u64>>;

    fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()>;

    /// Where the file is on this machine, if it is.
    fn local_path(&self, _name: &str) -> Option<PathBuf> {
        None
    }

    /// The SHA-256 that a hub states for the file.
    fn checksum(&self, _name: &str) -> Option<String> {
        None
    }

    /// Caches the weight files whose headers were read, if this store has a cache.
    fn download_weights(&mut self) -> Result<()> {
        Ok(())
    }

    fn faults(&self) -> &[Error] {
        &[]
    }
}

/// The files of the model that a `MODEL` argument names.
pub(crate) struct ModelFiles {
    store: Box<dyn Store>,
    origin: Origin,
    asked_for: BTreeSet<String>,
    /// Downloads are hashed before they enter the cache, so loading need not hash them again.
    trusts_cache: bool,
    /// If it is set, it is given all that is read.
    pub(crate) hasher: Option<XxHash64>,
}

impl ModelFiles {
    pub(crate) fn locate(model: &str) -> Result<Self> {
        Self::locate_for(model, Purpose::Load)
    }

    pub(crate) fn locate_for(model: &str, purpose: Purpose) -> Result<Self> {
        Self::open(Self::find(model, purpose)?)
    }

    pub(crate) fn locate_adapter(adapter: &str) -> Result<Self> {
        Self::open_by(Self::find(adapter, Purpose::Load)?, ADAPTER_CONFIG)
    }

    fn find(model: &str, purpose: Purpose) -> Result<Origin> {
        let settings = Settings::from_environment();
        let (address, mut entry) = Address::parse(model, &settings.endpoint)?;
        if let (Address::Hub(repo), Entry::Folder) = (&address, &entry) {
            let gguf = hub_listing::find_gguf(repo, &settings).map_err(|error| error.at(model))?;
            entry = gguf.map_or(entry, Entry::Gguf);
        }
        let name = model.to_owned();
        Ok(Origin {
            address,
            entry,
            purpose,
            name,
        })
    }

    pub(crate) fn open(origin: Origin) -> Result<Self> {
        Self::open_by(origin, CONFIG)
    }

    /// `config` is the file that a folder must have.
    fn open_by(mut origin: Origin, config: &str) -> Result<Self> {
        let store: Box<dyn Store> = match &mut origin.address {
            Address::Disk(folder) => Box::new(disk::Disk::new(folder.clone())),
            Address::Web { folder, query } => {
                Box::new(web::Web::new(folder.clone(), query.clone()))
            }
            Address::Hub(repo) => {
                let first = match &origin.entry {
                    Entry::Gguf(name) => name,
                    Entry::Folder | Entry::Safetensors(_) => config,
                };
                let settings = Settings::from_environment();
                let hub = hub::Hub::open(repo.clone(), first, &settings, origin.purpose);
                let hub = hub.map_err(|error| error.at(&origin.name))?;
                repo.revision = hub.commit().as_str().to_owned();
                Box::new(hub)
            }
        };
        Ok(Self {
            store,
            origin,
            asked_for: BTreeSet::new(),
            trusts_cache: true,
            hasher: None,
        })
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    pub(crate) fn source(&self) -> Source {
        match &self.origin.entry {
            Entry::Gguf(name) => Source::Gguf(name.clone()),
            Entry::Folder | Entry::Safetensors(_) => Source::Folder,
        }
    }

    /// The GGUF or the folder on this machine, where it is or will be cached.
    pub(crate) fn local_entry(&self) -> Option<PathBuf> {
        let first = self.store.local_path(self.origin.entry.first_file())?;
        match self.origin.entry {
            Entry::Gguf(_) => Some(first),
            Entry::Folder | Entry::Safetensors(_) => first.parent().map(Path::to_owned),
        }
    }

    /// The model's whole path on this machine, or else its URL.
    pub(crate) fn whereabouts(&self) -> String {
        let path = self
            .local_entry()
            .and_then(|it| std::path::absolute(it).ok());
        let url = || self.store.describe(self.origin.entry.first_file());
        path.map_or_else(url, |path| path.display().to_string())
    }

    /// Brings the weights of an opened model into the cache. Until then only their headers are
    /// fetched, so a model that can't run costs no large download.
    pub(crate) fn download_weights(&mut self) -> Result<()> {
        self.store.download_weights()
    }

    /// The cached files that an inspection has found to differ from the hub's.
    pub(crate) fn faults(&self) -> &[Error] {
        self.store.faults()
    }

    /// Has files held to the hub's checksums from now on, though they are in the cache.
    pub(crate) fn distrust_cache(&mut self) {
        self.trusts_cache = false;
    }

    /// If a hub's model is damaged, tells a spoilt copy in the cache from a bad original.
    pub(crate) async fn explain(&mut self, error: Error) -> Error {
        let is_damage = matches!(error.code(), Code::ModelInvalid | Code::ModelTruncated);
        let is_to_blame = |name: &&String| {
            let is_named = |place: &str| place.starts_with(&self.store.describe(name));
            let is_cached = self
                .store
                .local_path(name)
                .is_some_and(|path| path.exists());
            is_damage && is_cached && error.place().is_some_and(is_named)
        };
        let Some(name) = self.asked_for.iter().rfind(is_to_blame).cloned() else {
            return error;
        };
        self.distrust_cache();
        let mut files = Verifying::new(self);
        let compared = async { files.begin(&name).await.and(files.compare().await) }.await;
        let path = self.store.local_path(&name);
        let path = path.and_then(|path| path.canonicalize().ok());
        match (compared, path) {
            (Ok(Some(Ok(()))), _) => error.followed_by(
                "This copy matches the hub's SHA-256, though, so the file was published like this",
            ),
            (Ok(Some(Err(_))), Some(path)) => error.followed_by(format_args!(
                "This copy does not match the hub's SHA-256: run `tokenrail pull`, or delete {}, \
                 and it will be fetched again",
                path.display()
            )),
            _ => error,
        }
    }

    /// Whether `path` is, or links to, one of the files that opening the model used.
    pub(crate) fn includes(&self, path: &Path) -> bool {
        let names = self.asked_for.iter();
        let mut paths = names.filter_map(|name| self.store.local_path(name)?.canonicalize().ok());
        path.canonicalize()
            .is_ok_and(|path| paths.any(|used| used == path))
    }

    /// The name in the store, unless the entry hides the file.
    fn stand_in<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let mut stand_ins = self.origin.entry.stand_ins().into_iter();
        stand_ins
            .find(|it| it.0 == name)
            .map_or(Some(name), |it| it.1)
    }

    fn stored_name(&self, name: &str) -> String {
        self.stand_in(name).unwrap_or(name).to_owned()
    }
}

impl Files for ModelFiles {
    fn describe(&self, name: &str) -> String {
        self.store.describe(&self.stored_name(name))
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        let Some(name) = self.stand_in(name).map(str::to_owned) else {
            return Ok(None);
        };
        let size = self.store.size(&name);
        self.asked_for.insert(name);
        size
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        self.store.read(&self.stored_name(name), offset, into)?;
        self.hasher.iter_mut().for_each(|hasher| hasher.write(into));
        Ok(())
    }

    fn keep(&mut self, name: &str) -> Option<KeptFile> {
        disk::keep(&self.store.local_path(&self.stored_name(name))?)
    }

    async fn checksum(&mut self, name: &str) -> Result<Option<String>> {
        let checksum = || self.store.checksum(&self.stored_name(name));
        Ok((!self.trusts_cache).then(checksum).flatten())
    }
}
