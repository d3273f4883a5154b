//! What a model's name means: an id such as `owner/repo:Q4_K_M`, or a URL.

use std::borrow::Cow;

use percent_encoding::{percent_decode_str, utf8_percent_encode};

use crate::entry::Entry;
use crate::urls::COMPONENT;

/// The Hugging Face Hub. Its links count as a mirror's too.
pub const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

const VIEWS: [&str; 3] = ["resolve", "blob", "tree"];

/// A repository on a hub. As parsed, its fields are safe in paths and URLs.
#[derive(Clone, Debug, PartialEq)]
pub struct Repo {
    /// `owner/name`
    pub id: String,
    /// A branch, a tag or a commit.
    pub revision: String,
    /// Which of its GGUFs is meant, as in `owner/repo:Q4_K_M`.
    pub tag: Option<String>,
}

impl Repo {
    /// Reads `owner/repo`, `owner/repo:TAG` or `owner/repo/FILE`. What is more likely a path, such
    /// as `models/small.gguf`, is none.
    pub fn parse(id: &str) -> Option<(Self, Entry)> {
        match id.split('/').collect::<Vec<_>>()[..] {
            [owner, name] if Entry::of(name).is_none() => whole_repo(owner, name),
            [owner, name, ref file @ ..] if !file.concat().is_empty() => {
                in_hub(owner, name, "main", file)
            }
            _ => None,
        }
    }

    /// The URL under which its files are, with no final slash.
    pub fn url(&self, endpoint: &str) -> String {
        let revision = utf8_percent_encode(&self.revision, COMPONENT);
        format!("{endpoint}/{}/resolve/{revision}", self.id)
    }
}

/// What a URL stands for.
#[derive(Debug, PartialEq)]
pub enum Link<'a> {
    /// A page or a download on the hub, as copied from a browser.
    Hub(Repo, Entry),
    /// A folder on any server, with no final slash.
    Web(&'a str, Entry),
}

impl<'a> Link<'a> {
    /// Reads a URL that has no query.
    pub fn parse(url: &'a str, endpoint: &str) -> Self {
        let path = |endpoint| Some(decode(url.strip_prefix(endpoint)?.strip_prefix('/')?));
        let on_hub = path(DEFAULT_ENDPOINT).and_then(|path| in_view(&path).or_else(|| bare(&path)));
        // A mirror may serve plain folders too, so there only a link with a revision counts.
        match on_hub.or_else(|| in_view(&path(endpoint)?)) {
            Some((repo, entry)) => Self::Hub(repo, entry),
            None => {
                let (folder, entry) = Self::in_folder(url);
                Self::Web(folder, entry)
            }
        }
    }

    /// Reads it as one on any other server, where it is a folder unless it names a model's file.
    pub fn in_folder(url: &str) -> (&str, Entry) {
        let file = url.rsplit_once('/');
        let file = file.and_then(|(folder, name)| Some((folder, Entry::of(&decode(name))?)));
        let stays_inside = |(_, entry): &(_, Entry)| match entry {
            Entry::Safetensors(name) => is_safe_name(name),
            Entry::Folder | Entry::Gguf(_) => true,
        };
        let folder = (url.trim_end_matches('/'), Entry::Folder);
        file.filter(stays_inside).unwrap_or(folder)
    }
}

fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// `owner/name/VIEW/REVISION/FILE`
fn in_view(path: &str) -> Option<(Repo, Entry)> {
    match path.trim_end_matches('/').split('/').collect::<Vec<_>>()[..] {
        [owner, name, view, revision, ref file @ ..] if VIEWS.contains(&view) => {
            in_hub(owner, name, revision, file)
        }
        _ => None,
    }
}

/// An id as a path. With a view somewhere else in it, it is rather a data set's or a space's file.
fn bare(path: &str) -> Option<(Repo, Entry)> {
    let has_view = path.split('/').any(|part| VIEWS.contains(&part));
    Repo::parse(path.trim_end_matches('/')).filter(|_| !has_view)
}

/// A repository without a file. Its name may end in a tag.
fn whole_repo(owner: &str, name: &str) -> Option<(Repo, Entry)> {
    let (name, tag) = name
        .split_once(':')
        .map_or((name, None), |(name, tag)| (name, Some(tag)));
    let (mut repo, entry) = in_hub(owner, name, "main", &[])?;
    repo.tag = tag.map(str::to_owned);
    tag.is_none_or(is_word).then_some((repo, entry))
}

fn is_word(word: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let starts_well = word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    // The cache joins owner and name with "--", and the Hub forbids it for that reason.
    starts_well && word.chars().all(is_allowed) && !word.contains("--")
}

fn in_hub(owner: &str, name: &str, revision: &str, file: &[&str]) -> Option<(Repo, Entry)> {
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
    is_valid.then_some((repo, entry))
}

/// Whether a relative name stays inside its folder on every system.
pub(crate) fn is_safe_name(name: &str) -> bool {
    let is_special = |c: char| c.is_control() || c == '\\' || c == ':';
    let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(is_special);
    name.split('/').all(is_plain)
}
