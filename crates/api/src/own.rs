//! The engine's own request, events and result, which the npm package's `connect` speaks.

use serde_json::{Value, json};
use tokenrail_engine::{BatchRequest, Error, Event, Outcome, Request, Result, Usage};

use crate::writer::{Frame, Gathered, Style, Writer};
use crate::{Context, Exchange, check_batch};

/// `/tokenrail/v1/generate`
pub fn generate(body: &str, context: &Context) -> Result<Exchange> {
    let mut request = Request::from_json(body)?;
    request.entropy = context.entropy;
    let writer = Writer::live(Events);
    Ok(Exchange::new(request, writer))
}

/// `/tokenrail/v1/batch`
pub fn batch(body: &str) -> Result<BatchRequest> {
    let request = BatchRequest::from_json(body)?;
    check_batch(&request.texts, 0, "texts")?;
    Ok(request)
}

/// The body of a refusal.
pub fn error_body(error: &Error) -> Value {
    json!({ "type": "error", "error": error })
}

struct Events;

impl Style for Events {
    fn start(&mut self, usage: Usage, warnings: &[String], out: &mut Vec<Frame>) {
        let warning = |message| Frame::json(&json!({ "type": "warning", "message": message }));
        out.push(Frame::json(&json!({ "type": "start", "usage": usage })));
        out.extend(warnings.iter().map(warning));
    }

    fn event(&mut self, event: Event, out: &mut Vec<Frame>) {
        out.push(Frame::json(&event));
    }

    fn end(&mut self, result: Outcome, _: &Gathered, out: &mut Vec<Frame>) {
        self.event(Event::Result { result }, out);
    }

    fn whole(&mut self, result: Outcome, _: &Gathered) -> Option<Frame> {
        Some(Frame::json(&result))
    }

    fn keep_alive(&mut self, _: &mut Vec<Frame>) {}

    fn fail(&mut self, error: &Error, out: &mut Vec<Frame>) {
        out.push(Frame::json(&error_body(error)));
    }
}
