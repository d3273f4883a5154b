//! `tokenrail_hub`'s rules, for `web/ts/files`, which does the fetching.

use serde::Serialize;
use tokenrail_hub::{Commit, Entry, Link, Page, Repo, encode_path, listing_url, pinned_url};
use tokenrail_parts::VISION;
use wasm_bindgen::prelude::*;

use crate::{Failure, to_js};

/// `Located` of `web/ts/bindings.d.ts`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Located<'a> {
    url: String,
    gguf: Option<&'a str>,
    stand_ins: Vec<(&'a str, Option<&'a str>)>,
    listing: Option<String>,
    is_repository: bool,
    quant: Option<&'a str>,
}

/// `file` is the URL of the GGUF, if the entry is one.
fn located(folder: &str, file: &str, entry: &Entry, hub: &str, repo: Option<&Repo>) -> JsValue {
    let gguf = file
        .rsplit_once('/')
        .filter(|_| matches!(entry, Entry::Gguf(_)));
    to_js(&Located {
        url: gguf.map_or_else(|| format!("{folder}/"), |_| file.to_owned()),
        gguf: gguf.map(|(_, name)| name),
        stand_ins: entry.stand_ins(),
        listing: listing_url(gguf.map_or(folder, |(folder, _)| folder), hub),
        is_repository: repo.is_some() && *entry == Entry::Folder,
        quant: repo.and_then(|repo| repo.tag.as_deref()),
    })
}

fn in_repository(repo: &Repo, entry: &Entry, hub: &str) -> JsValue {
    let folder = repo.url(hub);
    let file = format!("{folder}/{}", encode_path(entry.first_file()));
    located(&folder, &file, entry, hub, Some(repo))
}

/// Where a Hugging Face id leads, if the text is one.
#[wasm_bindgen(js_name = locateId)]
pub fn locate_id(text: &str, hub: &str, revision: Option<String>) -> JsValue {
    let Some((mut repo, entry)) = Repo::parse(text) else {
        return JsValue::UNDEFINED;
    };
    repo.revision = revision.unwrap_or(repo.revision);
    in_repository(&repo, &entry, hub)
}

/// Where a URL leads. Only one that `may_be_page` can stand for a repository.
#[wasm_bindgen(js_name = locateUrl)]
pub fn locate_url(url: &str, hub: &str, may_be_page: bool) -> JsValue {
    // A file's own URL stays as it was spelt, since the cache is keyed by that.
    let is_file = [hub, tokenrail_hub::DEFAULT_ENDPOINT].map(|hub| listing_url(url, hub).is_some());
    match Link::parse(url, hub) {
        Link::Hub(repo, entry) if may_be_page && is_file == [false; 2] => {
            in_repository(&repo, &entry, hub)
        }
        _ => {
            let (folder, entry) = Link::in_folder(url);
            located(folder, url, &entry, hub, None)
        }
    }
}

/// Which model a file on the disk stands for. Its `url` means nothing.
#[wasm_bindgen(js_name = locateFile)]
pub fn locate_file(name: &str) -> JsValue {
    located("", &format!("/{name}"), &Entry::of_file(name), "/", None)
}

/// See [`tokenrail_hub::first_part`].
#[wasm_bindgen(js_name = firstPart)]
pub fn first_part(name: &str) -> String {
    tokenrail_hub::first_part(name)
}

/// See [`tokenrail_hub::pick_gguf`].
#[wasm_bindgen(js_name = pickGguf)]
pub fn pick_gguf(paths: Vec<String>, tag: Option<String>) -> Result<Option<String>, Failure> {
    Ok(tokenrail_hub::pick_gguf(&paths, tag.as_deref())?.map(str::to_owned))
}

/// See [`tokenrail_hub::pick_mmproj`].
#[wasm_bindgen(js_name = pickMmproj)]
pub fn pick_mmproj(paths: Vec<String>, model: &str) -> Result<String, Failure> {
    Ok(VISION.call(|| {
        let picked = tokenrail_hub::pick_mmproj(&paths, model).map(str::to_owned);
        picked.map_err(|error| error.followed_by("Name one with `load`'s option `mmproj`"))
    })?)
}

/// See [`Page::read`].
#[wasm_bindgen(js_name = readListing)]
pub fn read_listing(body: &str, link: &str, number: usize) -> Result<JsValue, Failure> {
    Ok(to_js(&Page::read(body, link, number)?))
}

/// See [`Page::MAX_BYTES`].
#[wasm_bindgen(js_name = maxListingBytes)]
pub fn max_listing_bytes() -> u32 {
    Page::MAX_BYTES
}

/// A URL and its listing's in the commit that a response's header names, if it is on the hub.
#[wasm_bindgen]
pub fn pin(url: &str, hub: &str, commit: &str) -> Option<Vec<String>> {
    let pinned = pinned_url(url, hub, &Commit::parse(commit)?)?;
    let listing = listing_url(pinned.rsplit_once('/')?.0, hub)?;
    Some(vec![pinned, listing])
}

/// In milliseconds. See [`tokenrail_hub::pause_before_retry`].
#[wasm_bindgen(js_name = pauseBeforeRetry)]
pub fn pause_before_retry(status: u16, retry_after: Option<String>, retries: usize) -> Option<u32> {
    let pause = tokenrail_hub::pause_before_retry(status, retry_after.as_deref(), retries)?;
    Some(pause.as_millis() as u32)
}
