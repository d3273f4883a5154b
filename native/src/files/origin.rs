//! Where a model came from, so that its image encoder can be found later.

use std::fs;
use std::path::Path;

use tokenrail_engine::{Code, Error, Result};
use tokenrail_hub::{Entry, Repo, pick_mmproj};

use super::address::Address;
use super::hub_cache::RepoCache;
use super::hub_listing::list;
use super::hub_settings::Settings;
use super::{ModelFiles, Purpose};
use crate::output::io_error;

/// Files that are not open. That of a hub's model names its commit, so its encoder is of the same
/// version however long it has been running.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(super) address: Address,
    pub(super) entry: Entry,
    pub(super) purpose: Purpose,
    /// What errors call it.
    pub(super) name: String,
}

impl Origin {
    /// Reads the value of `--mmproj`, and asks no server.
    pub(crate) fn of_mmproj(name: &str, purpose: Purpose) -> Result<Self> {
        let parsed = Address::parse(name, &Settings::from_environment().endpoint);
        let (address, entry) = parsed.map_err(|error| error.at("--mmproj"))?;
        if !matches!(entry, Entry::Gguf(_)) {
            let message =
                "this names a GGUF file: by its path, its URL, or as owner/repo/file.gguf";
            return Err(Code::InvalidRequest.error(message).at("--mmproj"));
        }
        let name = "--mmproj".to_owned();
        Ok(Self {
            address,
            entry,
            purpose,
            name,
        })
    }

    /// The files that hold the encoder: these same safetensors, or the GGUF's `mmproj`.
    pub(crate) fn open_encoder(mut self) -> Result<ModelFiles> {
        if let Entry::Gguf(model) = &self.entry {
            let mmproj = match &self.address {
                Address::Disk(folder) => on_disk(folder, model),
                Address::Hub(repo) => on_hub(repo, model),
                Address::Web { .. } => Err(Code::ModelUnsupported.error(
                    "a GGUF needs an mmproj file to see images, and a plain server lists no files. \
                     Give that file's URL with --mmproj",
                )),
            };
            let mmproj = mmproj?;
            self.name = format!("the image encoder {mmproj}");
            self.entry = Entry::Gguf(mmproj);
        }
        ModelFiles::open(self)
    }
}

fn on_disk(folder: &Path, model: &str) -> Result<String> {
    let entries = fs::read_dir(Path::new(".").join(folder));
    let entries = entries.map_err(|error| io_error(folder.display(), "list", &error))?;
    let files = entries.flatten().filter(|entry| entry.path().is_file());
    let mut names = Vec::from_iter(files.filter_map(|it| it.file_name().into_string().ok()));
    names.sort();
    let picked = pick_mmproj(&names, model).map(str::to_owned);
    picked.map_err(|error| error.followed_by("Give its path with --mmproj").at(model))
}

fn on_hub(repo: &Repo, model: &str) -> Result<String> {
    let (settings, id) = (Settings::from_environment(), &repo.id);
    let pick = |paths: &[String]| pick_mmproj(paths, model).map(str::to_owned);
    let advise =
        |error: Error| error.followed_by(format_args!("Name it with --mmproj {id}/FILE.gguf"));
    let picked = match list(repo, &settings) {
        Ok(paths) => pick(&paths).map_err(advise),
        Err(unlisted) => {
            let cached = RepoCache::new(&settings.cache_folder()?, repo).last_files();
            pick(&cached).map_err(|error| match settings.offline {
                true => error.followed_by(
                    "Only the cache was searched: unset HF_HUB_OFFLINE, or give a path with --mmproj",
                ),
                false => unlisted.followed_by("It is the mmproj file for images, which --mmproj names"),
            })
        }
    };
    picked.map_err(|error| error.at(format_args!("{id}/{model}")))
}
