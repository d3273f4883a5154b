//! What a `MODEL` argument means.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tokenrail_engine::{Code, Result};
use tokenrail_hub::{DEFAULT_ENDPOINT, Entry, Link, Repo};
use url::{Position, Url};

use crate::output::io_error;

/// The folder that holds a model's files.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Address {
    Disk(PathBuf),
    /// `folder` has no final slash, and `query` is empty or starts with `?`.
    Web {
        folder: String,
        query: String,
    },
    Hub(Repo),
}

impl Address {
    /// Whatever exists on the disk comes first. A name is looked up on the Hub only if it can't
    /// well be a mistyped path.
    pub(super) fn parse(model: &str, hub_endpoint: &str) -> Result<(Self, Entry)> {
        if model.contains("://") {
            return parse_url(model, hub_endpoint);
        }
        let path = Path::new(model);
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Ok((Self::Disk(path.to_owned()), Entry::Folder)),
            Ok(_) => {
                let entry = Entry::of_file(&path.file_name().unwrap_or_default().to_string_lossy());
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
    let owner = model.split('/').next().unwrap_or(model);
    let hint = match Repo::parse(model) {
        Some((repo, entry)) if !Path::new(owner).is_dir() => {
            return Ok((Address::Hub(repo), entry));
        }
        Some(_) => {
            format!("for the Hugging Face model of this name, use {DEFAULT_ENDPOINT}/{model}")
        }
        None => "a model is a GGUF file, a folder, a URL or a Hugging Face id such as owner/repo"
            .to_owned(),
    };
    let message = format!("there is no such file or folder; {hint}");
    Err(Code::ModelNotFound.error(message).at(format!("`{model}`")))
}

fn parse_url(model: &str, hub_endpoint: &str) -> Result<(Address, Entry)> {
    let invalid = |cause: String| Code::InvalidRequest.error(cause);
    let url =
        Url::parse(model).map_err(|e| invalid(format!("the model's URL is malformed: {e}")))?;
    if !["http", "https"].contains(&url.scheme()) {
        return Err(invalid(format!(
            "only http and https URLs are supported, not {}",
            url.scheme()
        )));
    }
    Ok(
        match Link::parse(&url[..Position::AfterPath], hub_endpoint) {
            Link::Hub(repo, entry) => (Address::Hub(repo), entry),
            Link::Web(folder, entry) => {
                let query = url[Position::AfterPath..Position::AfterQuery].to_owned();
                let folder = folder.to_owned();
                (Address::Web { folder, query }, entry)
            }
        },
    )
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
        for url in [
            "https://huggingface.co.test/o/r",
            "https://huggingface.co/datasets/o/r/resolve/main/m.gguf",
            "http://mirror.test/models/small/",
        ] {
            assert!(
                matches!(parse(url).unwrap().0, Address::Web { .. }),
                "{url}"
            );
        }
        let climbing = parse("https://a.test/m/..%2Fx.safetensors").unwrap();
        assert_eq!(climbing.1, Entry::Folder);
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
