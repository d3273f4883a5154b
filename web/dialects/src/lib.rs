//! `tokenrail_api` for `web/ts/openai.ts`, in a module that only its users download.
//!
//! Everything crosses as JSON text, errors too.

#![cfg(target_arch = "wasm32")]

use serde_json::json;
use tokenrail_api::{Context, Frame, Requests, Writer, openai};
use tokenrail_engine::{Event, Usage};
use wasm_bindgen::prelude::*;

/// A request that has been read, and the writer of its reply.
#[wasm_bindgen]
pub struct Exchange {
    requests: Requests,
    writer: Writer,
}

#[wasm_bindgen]
impl Exchange {
    /// Reads the body of the route `chat` or `responses`, at a time in seconds since 1970.
    pub fn read(route: &str, body: &str, entropy: f64, now: f64) -> Result<Exchange, String> {
        let context = Context {
            model: "tokenrail",
            adapters: &[],
            on_limit: None,
            refuses_unknown: true,
            items: None,
            entropy: entropy as u64,
            now: now as u64,
        };
        let exchange = match route {
            "responses" => openai::responses(body, &context),
            _ => openai::chat(body, &context),
        };
        let exchange = exchange.map_err(|error| json!(error).to_string())?;
        Ok(Self {
            requests: exchange.requests,
            writer: exchange.writer,
        })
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
    pub fn start(&mut self, warnings: Vec<String>) -> Vec<String> {
        chunks(self.writer.start(Usage::default(), warnings))
    }

    /// The chunks for one of the engine's events.
    pub fn event(&mut self, event: &str) -> Result<Vec<String>, String> {
        let event = serde_json::from_str(event).map_err(fault)?;
        Ok(chunks(self.writer.event(event)))
    }

    /// The last chunks, or the body, for the engine's result.
    pub fn end(&mut self, result: &str) -> Result<Vec<String>, String> {
        let result = serde_json::from_str(result).map_err(fault)?;
        Ok(chunks(self.writer.event(Event::Result { result })))
    }
}

fn chunks(frames: Vec<Frame>) -> Vec<String> {
    let data = frames.into_iter().map(|frame| frame.data);
    data.filter(|data| data.starts_with('{')).collect()
}

fn fault(error: serde_json::Error) -> String {
    json!({ "code": "internal", "message": error.to_string() }).to_string()
}
