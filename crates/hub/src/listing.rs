//! A hub's list of files, which comes in pages.

use serde::Serialize;
use serde_json::Value;
use tokenrail_error::{Code, Result};

/// A page has 1,000 files, in some 400 kB.
const MAX_PAGES: usize = 32;
/// The Hub's limit on a path is lower.
const MAX_PATH_BYTES: usize = 1024;

/// A file, as its hub lists it.
#[derive(Debug, Serialize)]
pub struct Listed {
    /// From the repository's root.
    pub path: String,
    /// A small file's name in Git, which is a SHA-1.
    pub sha1: Option<String>,
    /// A large file's hash.
    pub sha256: Option<String>,
}

/// One page of a listing.
#[derive(Debug, Serialize)]
pub struct Page {
    /// In the hub's order.
    pub files: Vec<Listed>,
    /// The next page's URL, which may be relative. A token must not follow it to another server.
    pub next: Option<String>,
}

impl Page {
    /// The most that a page's body may have.
    pub const MAX_BYTES: u32 = 16 << 20;

    /// Reads a body and its `Link` header. Pages are counted from 1.
    pub fn read(body: &str, link: &str, number: usize) -> Result<Self> {
        let entries: Value = serde_json::from_str(body).unwrap_or_default();
        let entries = entries.as_array();
        let entries = entries.ok_or_else(|| Code::DownloadFailed.error("it is no JSON list"))?;
        let next = link.split('<').find(|link| link.contains("rel=\"next\""));
        let next = next.and_then(|link| Some(link.split_once('>')?.0.to_owned()));
        if next.is_some() && number >= MAX_PAGES {
            return Err(Code::DownloadFailed.error(format!("it has over {MAX_PAGES} pages")));
        }
        let files = entries.iter().filter_map(listed).collect();
        Ok(Self { files, next })
    }
}

fn listed(entry: &Value) -> Option<Listed> {
    let hash = |value: &Value, digits: usize| {
        let is_hash = |text: &&str| crate::urls::is_hex(text, digits);
        value.as_str().filter(is_hash).map(str::to_owned)
    };
    let path = entry["path"].as_str();
    Some(Listed {
        path: path.filter(|path| path.len() <= MAX_PATH_BYTES)?.to_owned(),
        // That of a large file is its pointer's.
        sha1: hash(&entry["oid"], 40).filter(|_| entry["lfs"].is_null()),
        sha256: hash(&entry["lfs"]["oid"], 64),
    })
}
