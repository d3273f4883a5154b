//! What a request's images need before it can start: the encoder, and any that are only URLs.

mod fetch;
mod hosts;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokenrail_engine::{Code, ImageUrl, Request, image_url};

use super::body::Allowance;
use super::{Failure, Server};
use fetch::Fetcher;
use hosts::Hosts;

/// The most that are fetched for one request.
const MAX_URLS: usize = 32;
/// For a turn to fetch them.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Each part of a message, with its place.
fn parts(request: &mut Request) -> impl Iterator<Item = ([usize; 2], &mut Value)> {
    let messages = request.messages.iter_mut().enumerate();
    messages.flat_map(|(message, fields)| {
        let parts = fields.get_mut("content").and_then(Value::as_array_mut);
        let parts = parts.into_iter().flatten().enumerate();
        parts.map(move |(index, part)| ([message, index], part))
    })
}

fn place([message, part]: [usize; 2]) -> String {
    format!("messages[{message}].content[{part}]")
}

/// How much of a request's body its images were.
pub(super) fn inline_bytes(request: &mut Request) -> usize {
    let bytes = |(_, part): (_, &mut Value)| match image_url(part) {
        Some(ImageUrl::Inline(url)) => url.len(),
        _ => 0,
    };
    parts(request).map(bytes).sum()
}

/// A URL that is forbidden costs no download of the encoder, and a model that can't see fetches none.
pub(super) async fn make_ready(
    server: &Server,
    request: &mut Request,
    allowance: &mut Allowance,
) -> Result<(), Failure> {
    if !request.has_images() {
        return Ok(());
    }
    let hosts = Hosts(server.settings.allow_image_host.clone());
    let (mut remote, mut urls) = (Vec::new(), Vec::new());
    let first_index = request.images.len();
    for (at, part) in parts(request) {
        let Some(ImageUrl::Remote(url)) = image_url(part) else {
            continue;
        };
        let url = fetch::check(url, &hosts).map_err(|error| error.at(place(at)))?;
        let known = urls.iter().position(|(_, known)| *known == url);
        remote.push((part, first_index + known.unwrap_or(urls.len())));
        urls.extend(known.is_none().then_some((at, url)));
        if urls.len() > MAX_URLS {
            let message = format!("at most {MAX_URLS} images are fetched for one request");
            return Err(Code::InvalidRequest.error(message).at(place(at)).into());
        }
    }
    server.queue.load_encoder().await?;
    if urls.is_empty() {
        return Ok(());
    }

    let turn = tokio::time::timeout(LONGEST_WAIT, allowance.enlarge(server));
    turn.await.map_err(|_| Allowance::busy())?;
    // The fetch can't be stopped, so it keeps the allowance even if the client leaves.
    let (kept, most_bytes) = (allowance.clone(), server.settings.max_body());
    let fetching = tokio::task::spawn_blocking(move || {
        let (_kept, mut fetcher) = (kept, Fetcher::new(hosts, most_bytes));
        let fetch = |(at, url)| fetcher.fetch(url).map_err(|error| error.at(place(at)));
        urls.into_iter().map(fetch).collect::<Result<Vec<_>, _>>()
    });
    let files = fetching
        .await
        .map_err(|_| Code::Internal.error("fetching an image panicked"))??;
    for (part, index) in remote {
        let detail = part["image_url"]
            .get("detail")
            .or(part.get("detail"))
            .cloned();
        *part =
            json!({ "type": "image", "index": index, "detail": detail.unwrap_or(json!("auto")) });
    }
    (request.images).extend(files.into_iter().map(|file| Arc::new(file) as _));
    Ok(())
}
