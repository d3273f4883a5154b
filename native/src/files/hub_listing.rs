//! Finds the GGUF that a repository's name means, from the Hub's list of its files or the cache's.

use std::io::Read;

use tokenrail_engine::{Code, Result};
use tokenrail_hub::{Page, Repo, gguf_tags, listing_url, pick_gguf};

use super::http::{Client, failed, header_text, parse_url, refused};
use super::hub_cache::RepoCache;
use super::hub_settings::Settings;

/// The file that the repository's tag means, or its default one.
pub(super) fn find_gguf(repo: &Repo, settings: &Settings) -> Result<Option<String>> {
    let cached = RepoCache::new(&settings.cache_folder()?, repo).last_files();
    let tag = repo.tag.as_deref();
    if tag.is_none() && cached.iter().any(|path| path.ends_with(".safetensors")) {
        return Ok(None);
    }
    let pick = |paths: &[String]| Ok(pick_gguf(paths, tag)?.map(str::to_owned));
    match list(repo, settings) {
        Ok(paths) => pick(&paths),
        // A mirror need not offer a list, and the request for `config.json` explains other faults.
        Err(error) => pick(&cached).map_err(|_| match gguf_tags(&cached) {
            Some(tags) => error.followed_by(format_args!("The cache has {tags}")),
            None => error,
        }),
    }
}

/// The paths of the repository's files, in the Hub's order.
pub(super) fn list(repo: &Repo, settings: &Settings) -> Result<Vec<String>> {
    settings.require_online()?;
    let (endpoint, client) = (&settings.endpoint, settings.client());
    let listing = listing_url(&repo.url(endpoint), endpoint).unwrap_or_default();
    let first = parse_url(&format!("{listing}?recursive=true"))?;
    let (mut url, mut paths, mut number) = (first.clone(), Vec::new(), 1);
    loop {
        let page = read_page(&client, url.as_str(), number)?;
        paths.extend(page.files.into_iter().map(|file| file.path));
        let Some(next) = page.next else {
            return Ok(paths);
        };
        (url, number) = (url.join(&next).map_err(unlisted)?, number + 1);
        if url.origin() != first.origin() {
            return Err(unlisted("it goes on at another server"));
        }
    }
}

fn read_page(client: &Client, url: &str, number: usize) -> Result<Page> {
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
    let link = header_text(&response, "link")
        .unwrap_or_default()
        .to_owned();
    let (mut body, reader) = (String::new(), response.into_body().into_reader());
    let read = reader
        .take(Page::MAX_BYTES.into())
        .read_to_string(&mut body);
    read.map_err(unlisted)?;
    Page::read(&body, &link, number).map_err(unlisted)
}

fn unlisted(cause: impl std::fmt::Display) -> tokenrail_engine::Error {
    failed(format!(
        "the Hub gave no list of the repository's files ({cause}). Try again, or name the file as \
         owner/repo/file.gguf"
    ))
}
