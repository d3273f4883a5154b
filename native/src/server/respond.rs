//! Sends a reply's frames: as server-sent events, or as one whole body.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use tokenrail_api::{Frame, Writer};
use tokenrail_engine::Event;

use super::Failure;
use super::queue::{Start, Update, Updates};

/// A long prompt is a long silence, which proxies take for a dead connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) async fn respond(
    mut writer: Writer,
    start: Start,
    mut updates: Updates,
) -> Result<Response, Failure> {
    let first = writer.start(start.usage, start.warnings);
    if writer.streams() {
        return Ok(streamed(writer, &first, updates));
    }
    loop {
        let frames = match updates.next().await {
            Update::Event(event) => writer.event(*event),
            Update::Failed(error) => return Err(error.into()),
        };
        if let Some(body) = frames.into_iter().next() {
            return Ok(([("content-type", "application/json")], body.data).into_response());
        }
    }
}

fn streamed(writer: Writer, first: &[Frame], updates: Updates) -> Response {
    let rest = stream::unfold(Some((writer, updates)), |state| async {
        let (mut writer, mut updates) = state?;
        let awaited = tokio::time::timeout(KEEP_ALIVE, next(&mut writer, &mut updates));
        let (text, goes_on) = match awaited.await {
            Ok((frames, goes_on)) => (spelled(&frames), goes_on),
            Err(_) => (": working\n\n".to_owned(), true),
        };
        Some((text, goes_on.then_some((writer, updates))))
    });
    let texts = stream::iter([spelled(first)]).chain(rest);
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        // Tells nginx not to hold the events back.
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(texts.map(Ok::<_, Infallible>))).into_response()
}

/// The next frames, and whether more follow. Dropping the future loses none.
async fn next(writer: &mut Writer, updates: &mut Updates) -> (Vec<Frame>, bool) {
    loop {
        match updates.next().await {
            Update::Event(event) => {
                let goes_on = !matches!(*event, Event::Result { .. });
                let frames = writer.event(*event);
                if !frames.is_empty() {
                    return (frames, goes_on);
                }
            }
            Update::Failed(error) => return (vec![writer.fail(&error)], false),
        }
    }
}

fn spelled(frames: &[Frame]) -> String {
    frames.iter().map(Frame::to_string).collect()
}
