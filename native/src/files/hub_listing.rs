//! Finds the GGUF that a repository's name means, from the Hub's list of its files or the cache's.

use std::io::Read;

use serde_json::Value;
use tokenrail_engine::{Code, Result};

use super::address::Repo;
use super::http::{Client, failed, header_text, refused};
use super::hub_cache::RepoCache;
use super::hub_choice::{LATEST, choose};
use super::hub_settings::Settings;

/// A page has 1,000 files, in some 400 kB.
const MAX_PAGES: usize = 32;
const MAX_PAGE_BYTES: u64 = 16 << 20;
/// The Hub's limit on a path is lower.
const MAX_PATH_BYTES: usize = 1024;

/// The file that the repository's tag means. Without a tag, the default one if there are GGUFs and
/// no safetensors: many such repositories have a `config.json` too.
pub(super) fn find_gguf(repo: &Repo, settings: &Settings) -> Result<Option<String>> {
    let cached = RepoCache::new(&settings.cache_folder()?, repo).last_files();
    let has_safetensors = |paths: &[String]| paths.iter().any(|p| p.ends_with(".safetensors"));
    let Some(tag) = &repo.tag else {
        if has_safetensors(&cached) {
            return Ok(None);
        }
        // A mirror need not offer a list, and the request for `config.json` explains other faults.
        let paths = list(repo, settings).unwrap_or(cached);
        let found = choose(&paths, LATEST)
            .ok()
            .filter(|_| !has_safetensors(&paths));
        return Ok(found.map(str::to_owned));
    };
    let found = match list(repo, settings) {
        Ok(paths) => choose(&paths, tag).map(str::to_owned).map_err(|tags| {
            let tags = if tags.is_empty() {
                "no GGUF".to_owned()
            } else {
                tags.join(", ")
            };
            Code::ModelNotFound.error(format!("there is no {tag} file; the repository has {tags}"))
        }),
        Err(error) => choose(&cached, tag)
            .map(str::to_owned)
            .map_err(|tags| match tags[..] {
                [] => error,
                _ => error.followed_by(format_args!("The cache has {}", tags.join(", "))),
            }),
    };
    found.map(Some)
}

/// The paths of the repository's files, in the Hub's order.
pub(super) fn list(repo: &Repo, settings: &Settings) -> Result<Vec<String>> {
    settings.require_online()?;
    let (endpoint, Repo { id, revision, .. }) = (&settings.endpoint, repo);
    let client = settings.client();
    let mut url = format!("{endpoint}/api/models/{id}/tree/{revision}?recursive=true");
    let mut paths = Vec::new();
    for _ in 0..MAX_PAGES {
        let Some(next) = read_page(&client, &url, &mut paths)? else {
            return Ok(paths);
        };
        if !next.starts_with(&format!("{endpoint}/")) {
            return Err(unlisted("it goes on at another server"));
        }
        url = next;
    }
    Err(unlisted(format!("it has over {MAX_PAGES} pages")))
}

/// Adds a page's paths, and gives the next page's URL.
fn read_page(client: &Client, url: &str, paths: &mut Vec<String>) -> Result<Option<String>> {
    let response = client.get_whole(url).map_err(unlisted)?;
    let status = response.status();
    if matches!(status.as_u16(), 401 | 403 | 404) {
        return Err(Code::ModelNotFound.error(format!(
            "it is not a local path, and the Hub answered {status} for the list of its files. \
             Check the name; a private or gated model needs HF_TOKEN"
        )));
    }
    if !status.is_success() {
        return Err(unlisted(refused(&response)));
    }
    let mut links = header_text(&response, "link")
        .unwrap_or_default()
        .split('<');
    let next = links.find(|link| link.contains("rel=\"next\""));
    let next = next.and_then(|link| Some(link.split_once('>')?.0.to_owned()));
    let mut body = Vec::new();
    let mut reader = response.into_body().into_reader().take(MAX_PAGE_BYTES);
    reader.read_to_end(&mut body).map_err(unlisted)?;
    let entries: Vec<Value> = serde_json::from_slice(&body).map_err(unlisted)?;
    let listed = entries.iter().filter_map(|entry| entry["path"].as_str());
    paths.extend(
        listed
            .filter(|path| path.len() <= MAX_PATH_BYTES)
            .map(str::to_owned),
    );
    Ok(next)
}

fn unlisted(cause: impl std::fmt::Display) -> tokenrail_engine::Error {
    failed(format!(
        "the Hub gave no list of the repository's files ({cause}). Try again, or name the file as \
         owner/repo/file.gguf"
    ))
}
