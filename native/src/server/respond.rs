//! Runs a reply's requests, and sends its frames: as server-sent events, or as one whole body.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, Stream, StreamExt};
use tokenrail_api::{Exchange, Frame, Requests, Writer};
use tokenrail_engine::{Code, Event, Result};
use tokio::sync::OwnedSemaphorePermit;

use super::body::Allowance;
use super::queue::{Start, Update, Updates};
use super::{Failure, Server};

/// A queue or a long prompt is a long silence, which clients and proxies take for a dead connection.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// A request that is ready to start.
pub(super) struct Admitted {
    pub(super) exchange: Exchange,
    pub(super) place: OwnedSemaphorePermit,
    pub(super) allowance: Allowance,
}

enum Step {
    Started(Start),
    Event(Box<Event>),
}

/// Dropping it cancels the work, but dropping the future of its next step loses none.
type Steps = Pin<Box<dyn Stream<Item = Result<Step>> + Send>>;

/// The requests of a reply, which run one after another.
struct Run {
    server: Arc<Server>,
    requests: Requests,
    prompt_tokens: Option<Vec<u32>>,
    running: Option<Updates>,
    /// It is kept until the model has read the last request's images.
    allowance: Option<Allowance>,
}

impl Run {
    async fn step(&mut self) -> Result<Option<Step>> {
        let Some(updates) = &mut self.running else {
            let (Some(request), queue) = (self.requests.next(), &self.server.queue) else {
                return Ok(None);
            };
            let (tokens, place) = (self.prompt_tokens.clone(), queue.next_place().await?);
            let (start, updates) = queue.start(request, tokens, place).await?;
            self.running = Some(updates);
            return Ok(Some(Step::Started(start)));
        };
        let event = match updates.next().await {
            Update::Event(event) => event,
            Update::Failed(error) => return Err(error),
        };
        self.allowance
            .take_if(|_| self.requests.pattern().is_none());
        self.running
            .take_if(|_| matches!(*event, Event::Result { .. }));
        Ok(Some(Step::Event(event)))
    }
}

pub(super) async fn respond(
    server: Arc<Server>,
    admitted: Admitted,
) -> std::result::Result<Response, Failure> {
    let Exchange {
        mut requests,
        prompt_tokens,
        mut writer,
    } = admitted.exchange;
    let (request, queue) = (requests.next().unwrap_or_default(), &server.queue);
    let (start, updates) = queue
        .start(request, prompt_tokens.clone(), admitted.place)
        .await?;
    let first = writer.start(start.usage, start.warnings);
    let run = Run {
        server,
        requests,
        prompt_tokens,
        running: Some(updates),
        allowance: Some(admitted.allowance),
    };
    let mut steps: Steps = Box::pin(stream::try_unfold(run, |mut run| async {
        Ok(run.step().await?.map(|step| (step, run)))
    }));
    if writer.streams() {
        return Ok(streamed(writer, &first, steps));
    }
    let body = next(&mut writer, &mut steps).await?.pop();
    let body = body.ok_or_else(|| Code::Internal.error("the reply has no body"))?;
    Ok(([("content-type", "application/json")], body.data).into_response())
}

fn streamed(writer: Writer, first: &[Frame], steps: Steps) -> Response {
    let rest = stream::unfold(Some((writer, steps)), |state| async {
        let (mut writer, mut steps) = state?;
        let text = match tokio::time::timeout(KEEP_ALIVE, next(&mut writer, &mut steps)).await {
            Ok(Ok(frames)) if frames.is_empty() => return None,
            Ok(Ok(frames)) => spelled(&frames),
            Ok(Err(error)) => return Some((spelled(&writer.fail(&error)), None)),
            Err(_) => match &writer.keep_alive()[..] {
                [] => ": working\n\n".to_owned(),
                frames => spelled(frames),
            },
        };
        Some((text, Some((writer, steps))))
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

/// The next frames, which are none at the end. Dropping the future loses none.
async fn next(writer: &mut Writer, steps: &mut Steps) -> Result<Vec<Frame>> {
    while let Some(step) = steps.next().await {
        let frames = match step? {
            Step::Started(start) => writer.start(start.usage, start.warnings),
            Step::Event(event) => writer.event(*event),
        };
        if !frames.is_empty() {
            return Ok(frames);
        }
    }
    Ok(Vec::new())
}

fn spelled(frames: &[Frame]) -> String {
    frames.iter().map(Frame::to_string).collect()
}
