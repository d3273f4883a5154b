//! A request for a reply.

use tokenrail_api::{Frame, Requests, Writer};
use tokenrail_engine::{Event, Usage};
use wasm_bindgen::prelude::*;

use crate::fault;

/// A request that has been read, and the writer of its reply.
#[wasm_bindgen]
pub struct Exchange {
    requests: Requests,
    pub(crate) writer: Writer,
}

impl From<tokenrail_api::Exchange> for Exchange {
    fn from(exchange: tokenrail_api::Exchange) -> Self {
        Self {
            requests: exchange.requests,
            writer: exchange.writer,
        }
    }
}

#[wasm_bindgen]
impl Exchange {
    /// Reads the body of the route `chat` or `responses`, at a time in seconds since 1970.
    #[cfg(not(feature = "routes"))]
    pub fn read(route: &str, body: &str, entropy: f64, now: f64) -> Result<Exchange, String> {
        let context = crate::context(entropy, now);
        let exchange = match route {
            "responses" => tokenrail_api::openai::responses(body, &context),
            _ => tokenrail_api::openai::chat(body, &context),
        };
        exchange.map(Self::from).map_err(crate::refused)
    }

    /// The engine's next request, if there is a choice left to write.
    pub fn request(&mut self) -> Result<Option<String>, String> {
        let json = self.requests.next().map(|it| serde_json::to_string(&it));
        json.transpose().map_err(fault)
    }

    /// Whether the reply is a stream, or else one body.
    pub fn streams(&self) -> bool {
        self.writer.streams()
    }

    /// A choice's first chunks.
    pub fn start(&mut self, warnings: Vec<String>, prompt_tokens: usize) -> Vec<String> {
        let mut usage = Usage::default();
        usage.prompt_tokens = prompt_tokens;
        let frames = self.writer.start(usage, warnings);
        self.chunks(frames)
    }

    /// The chunks for one of the engine's events.
    pub fn event(&mut self, event: &str) -> Result<Vec<String>, String> {
        let event = serde_json::from_str(event).map_err(fault)?;
        let frames = self.writer.event(event);
        Ok(self.chunks(frames))
    }

    /// The last chunks, or the body, for the engine's result.
    pub fn end(&mut self, result: &str) -> Result<Vec<String>, String> {
        let result = serde_json::from_str(result).map_err(fault)?;
        let frames = self.writer.event(Event::Result { result });
        Ok(self.chunks(frames))
    }
}

impl Exchange {
    /// Each is JSON, but for a route's stream, where it is a server-sent event.
    pub(crate) fn chunks(&self, frames: Vec<Frame>) -> Vec<String> {
        if cfg!(feature = "routes") && self.streams() {
            return frames.iter().map(Frame::to_string).collect();
        }
        let data = frames.into_iter().map(|frame| frame.data);
        data.filter(|data| data.starts_with('{')).collect()
    }
}
