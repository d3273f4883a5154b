//! What a `MODEL` argument means.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tokenrail_engine::{Code, Result};

use super::hub_settings::DEFAULT_ENDPOINT;
use super::{CONFIG, SHARD_INDEX};
use crate::output::io_error;

/// The folder that holds a model's files.
#[derive(Debug, PartialEq)]
pub(super) enum Address {
    Disk(PathBuf),
    /// `folder` has no final slash, and `query` is empty or starts with `?`.
    Web {
        folder: String,
        query: String,
    },
    Hub(Repo),
}

/// A repository on the Hub. Its fields are safe in paths and URLs.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Repo {
    pub(super) id: String,
    pub(super) revision: String,
    /// Which of its GGUFs is meant, as in `owner/repo:Q4_K_M`.
    pub(super) tag: Option<String>,
}

/// Which model in the folder.
#[derive(Debug, PartialEq)]
pub(super) enum Entry {
    Folder,
    Gguf(String),
    /// The folder's configuration, with these weights.
    Safetensors(String),
}

impl Entry {
    /// The entry that a file stands for, if its name tells.
    fn of(name: &str) -> Option<Self> {
        let lower = name.to_ascii_lowercase();
        let is_safetensors = lower.ends_with(".safetensors");
        if lower.ends_with(".gguf") {
            Some(Self::Gguf(name.to_owned()))
        } else if name == CONFIG || name == SHARD_INDEX || is_safetensors && is_shard(name) {
            Some(Self::Folder)
        } else {
            is_safetensors.then(|| Self::Safetensors(name.to_owned()))
        }
    }

    /// The file without which there is no model.
    pub(super) fn first_file(&self) -> &str {
        match self {
            Self::Gguf(name) => name,
            Self::Folder | Self::Safetensors(_) => CONFIG,
        }
    }
}

fn is_shard(name: &str) -> bool {
    name.starts_with("model-") && name.contains("-of-")
}

impl Address {
    /// Whatever exists on the disk comes first. A name is looked up on the Hub only if it can't
    /// well be a mistyped path.
    pub(super) fn parse(model: &str, hub_endpoint: &str) -> Result<(Self, Entry)> {
        if let Some((scheme, _)) = model.split_once("://") {
            if ["http", "https"].contains(&scheme.to_ascii_lowercase().as_str()) {
                return Ok(parse_url(model, hub_endpoint));
            }
            let error = Code::InvalidRequest.error("only http and https URLs are supported");
            return Err(error.at(model));
        }
        let path = Path::new(model);
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Ok((Self::Disk(path.to_owned()), Entry::Folder)),
            Ok(_) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let entry = Entry::of(&name).unwrap_or_else(|| Entry::Gguf(name.into_owned()));
                Ok((Self::Disk(path.parent().unwrap_or(path).to_owned()), entry))
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(io_error(model, "open", &error))
            }
            Err(_) => parse_id(model),
        }
    }
}

fn parse_id(model: &str) -> Result<(Address, Entry)> {
    let parts: Vec<&str> = model.split('/').collect();
    let hub = match parts[..] {
        [owner, name] if Entry::of(name).is_none() => whole_repo(owner, name),
        [owner, name, ref file @ ..] if !file.concat().is_empty() => {
            in_hub(owner, name, "main", file)
        }
        _ => None,
    };
    let hint = match hub {
        Some(hub) if !Path::new(parts[0]).is_dir() => return Ok(hub),
        Some(_) => {
            format!("for the Hugging Face model of this name, use {DEFAULT_ENDPOINT}/{model}")
        }
        None => "a model is a GGUF file, a folder, a URL or a Hugging Face id such as owner/repo"
            .to_owned(),
    };
    let message = format!("there is no such file or folder; {hint}");
    Err(Code::ModelNotFound.error(message).at(format!("`{model}`")))
}

/// A repository without a file. Its name may end in a tag.
fn whole_repo(owner: &str, name: &str) -> Option<(Address, Entry)> {
    let Some((name, tag)) = name.split_once(':') else {
        return in_hub(owner, name, "main", &[]);
    };
    match in_hub(owner, name, "main", &[])? {
        (Address::Hub(repo), entry) if is_word(tag) => {
            let tag = Some(tag.to_owned());
            Some((Address::Hub(Repo { tag, ..repo }), entry))
        }
        _ => None,
    }
}

fn is_word(word: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let starts_well = word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    // The cache joins owner and name with "--", and the Hub forbids it for that reason.
    starts_well && word.chars().all(is_allowed) && !word.contains("--")
}

fn in_hub(owner: &str, name: &str, revision: &str, file: &[&str]) -> Option<(Address, Entry)> {
    let file = file.join("/");
    let entry = match file.as_str() {
        "" => Entry::Folder,
        file => Entry::of(file).filter(|_| is_safe_name(file))?,
    };
    // Safetensors in a subfolder would be paired with the wrong config.json.
    let is_misplaced = file.contains('/') && !matches!(entry, Entry::Gguf(_));
    let repo = Repo {
        id: format!("{owner}/{name}"),
        revision: revision.to_owned(),
        tag: None,
    };
    let is_valid = [owner, name, revision].into_iter().all(is_word) && !is_misplaced;
    is_valid.then_some((Address::Hub(repo), entry))
}

/// Whether a relative name stays inside its folder on every system.
pub(super) fn is_safe_name(name: &str) -> bool {
    let is_special = |c: char| c.is_control() || c == '\\' || c == ':';
    let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(is_special);
    name.split('/').all(is_plain)
}

fn parse_url(url: &str, hub_endpoint: &str) -> (Address, Entry) {
    let url = url.split('#').next().unwrap_or(url);
    let (url, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let url = url.trim_end_matches('/');
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();

    let mut endpoints = [hub_endpoint, DEFAULT_ENDPOINT].into_iter();
    let hub_path = endpoints.find_map(|endpoint| url.strip_prefix(endpoint)?.strip_prefix('/'));
    if let Some(hub) = hub_path.and_then(|path| parse_hub_path(&decode(path))) {
        return hub;
    }
    let file = url.rsplit_once('/');
    let file = file.and_then(|(folder, name)| Some((folder, Entry::of(&decode(name))?)));
    let (folder, entry) = file.unwrap_or((url, Entry::Folder));
    let (folder, query) = (folder.replace(' ', "%20"), query.to_owned());
    (Address::Web { folder, query }, entry)
}

/// The address of a page or a download on the Hub, as copied from a browser.
fn parse_hub_path(path: &str) -> Option<(Address, Entry)> {
    match path.split('/').collect::<Vec<_>>()[..] {
        [
            owner,
            name,
            "resolve" | "blob" | "tree",
            revision,
            ref file @ ..,
        ] => in_hub(owner, name, revision, file),
        [owner, name] if Entry::of(name).is_none() => whole_repo(owner, name),
        [owner, name, ref file @ ..] if Entry::of(name).is_none() => {
            in_hub(owner, name, "main", file)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(model: &str) -> Result<(Address, Entry)> {
        Address::parse(model, "http://mirror.test")
    }

    fn gguf(name: &str) -> Entry {
        Entry::Gguf(name.to_owned())
    }

    #[test]
    fn ids_and_links_to_the_hub_name_a_repository() {
        for (model, revision, entry) in [
            ("o/r-1.5", "main", Entry::Folder),
            ("o/r-1.5/q4/m.GGUF", "main", gguf("q4/m.GGUF")),
            ("https://huggingface.co/o/r-1.5/", "main", Entry::Folder),
            ("http://mirror.test/o/r-1.5/tree/v2", "v2", Entry::Folder),
            (
                "https://huggingface.co/o/r-1.5/blob/main/a%20b.gguf?download=true",
                "main",
                gguf("a b.gguf"),
            ),
        ] {
            let (id, revision) = ("o/r-1.5".to_owned(), revision.to_owned());
            let expected = (
                Address::Hub(Repo {
                    id,
                    revision,
                    tag: None,
                }),
                entry,
            );
            assert_eq!(parse(model).unwrap(), expected, "{model}");
        }
    }

    #[test]
    fn other_urls_name_a_folder_and_keep_their_query() {
        for (model, query, entry) in [
            ("https://a.test/m/", "", Entry::Folder),
            ("https://a.test/m/config.json#top", "", Entry::Folder),
            (
                "https://a.test/m/x%2By.gguf?k=a/b",
                "?k=a/b",
                gguf("x+y.gguf"),
            ),
        ] {
            let (folder, query) = ("https://a.test/m".to_owned(), query.to_owned());
            let expected = (Address::Web { folder, query }, entry);
            assert_eq!(parse(model).unwrap(), expected, "{model}");
        }
        let lookalike = parse("https://huggingface.co.test/o/r").unwrap();
        assert!(matches!(lookalike.0, Address::Web { .. }));
    }

    #[test]
    fn what_looks_like_a_path_is_never_sent_to_the_hub() {
        // Tests run in the package's folder, so `src` exists.
        let paths = [
            "", "m", "./a/b", "../a", "/a/b", "~/a", "a/b.gguf", "a/b/c", "a/b/",
        ];
        let others = [
            "src/model",
            r"C:\a/b",
            "a/b/../c.gguf",
            "a--b/c",
            "a/b:",
            "a/b:c:d",
            "a/b:c/d",
        ];
        for model in paths.into_iter().chain(others) {
            let code = parse(model).map_err(|error| error.code());
            assert_eq!(code, Err(Code::ModelNotFound), "{model}");
        }
    }
}
