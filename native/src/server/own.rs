//! The route for the npm package: the engine's own request, events and result.

use axum::extract::State;
use axum::response::Response;
use serde_json::json;
use tokenrail_engine::{Event, Outcome, Request};

use super::fields::Text;
use super::queue::Start;
use super::respond::{Frames, Streamer, streamed};
use super::{Failure, Shared};
use crate::commands::random_seed;

pub(super) async fn generate(State(server): Shared, Text(json): Text) -> Result<Response, Failure> {
    let mut request = Request::from_json(&json)?;
    request.entropy = random_seed();
    let (start, updates) = server.queue.start(request).await?;
    Ok(streamed(Events, start, updates))
}

struct Events;

impl Streamer for Events {
    fn start(&mut self, start: Start, out: &mut Frames) {
        out.data(&json!({ "type": "start", "usage": start.usage }));
        for message in start.warnings {
            out.data(&json!({ "type": "warning", "message": message }));
        }
    }

    fn event(&mut self, event: Event, out: &mut Frames) {
        out.data(&event);
    }

    fn end(&mut self, result: Outcome, out: &mut Frames) {
        out.data(&Event::Result { result });
    }

    fn fail(&mut self, failure: Failure, out: &mut Frames) {
        out.data(&failure.for_tokenrail());
    }
}
