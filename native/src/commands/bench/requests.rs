//! `tokenrail bench --requests`: times whole requests, one after another on one engine.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use serde::Serialize;
use tokenrail_engine::{Engine, Event, Outcome, Request, Result};

use super::metered::{Metered, Work};
use crate::input;
use crate::load::LoadArgs;
use crate::output::{self, CommandResult};

#[derive(Default, Serialize)]
struct Phase {
    seconds: f64,
    #[serde(flatten)]
    work: Work,
}

#[derive(Serialize)]
struct Report {
    /// Up to the first tokens of the reply.
    prefill: Phase,
    decode: Phase,
    result: Outcome,
}

pub(super) async fn execute(load: &LoadArgs, path: &Path) -> CommandResult {
    let text = input::read_file(path)?;
    let place = |number: usize| format!("{}:{number}", path.display());
    let lines = (1..).zip(text.lines());
    let lines = lines.filter(|(_, line)| !line.trim().is_empty());
    let parse = |(number, line)| match Request::from_json(line) {
        Ok(request) => Ok((number, request)),
        Err(error) => Err(error.at(place(number))),
    };
    let requests = lines.map(parse).collect::<Result<Vec<_>>>()?;

    let (model, created) = load.load(None).await?;
    let work = Rc::default();
    let backend = Metered::new(created.backend, &work);
    let mut engine = Engine::new(model, Box::new(backend))?;
    for (number, request) in requests {
        let report = measure(&mut engine, request, &work).await;
        output::print_json(&report.map_err(|error| error.at(place(number)))?)?;
    }
    Ok(())
}

async fn measure(engine: &mut Engine, request: Request, work: &Cell<Work>) -> Result<Report> {
    let mut start = Instant::now();
    let mut end_phase = || Phase {
        seconds: std::mem::replace(&mut start, Instant::now())
            .elapsed()
            .as_secs_f64(),
        work: work.take(),
    };
    let mut generation = engine.start(request)?;
    let mut prefill = None;
    loop {
        let last = engine.advance(&mut generation).await?.pop();
        if prefill.is_none() && generation.usage().completion_tokens > 0 {
            prefill = Some(end_phase());
        }
        if let Some(Event::Result { result }) = last {
            return Ok(Report {
                prefill: prefill.unwrap_or_default(),
                decode: end_phase(),
                result,
            });
        }
    }
}
