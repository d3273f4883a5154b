//! Replays steps an op at a time: on demand, and to explain logits that are not finite.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_conformance::{Scrutiny, Trace, Tracer};
use tokenrail_error::{Code, Error, Result};
use tokenrail_models::{Adapters, Model, Weights};
use tokenrail_parts::{TRACE, fetching};
use tokenrail_plan::{Backend, CacheId, LocalFuture, Probe, Row, Slot, Step, WeightId, WeightRows};
use tokenrail_weights::Files;

use crate::cache::history::History;
use crate::cache::lanes::Lane;
use crate::engine::Engine;
use crate::images::encode::Eyes;
use crate::request::Request;

/// The second token of a reply is the first that takes a decode step.
const TRACED_TOKENS: usize = 2;
/// Slots of a cache to read back at a time.
const SLOTS_AT_ONCE: usize = 1024;

/// [`Files`] of any type, in the one use that the engine has for them.
pub(crate) trait KeptFiles {
    fn read_rows<'a>(
        &'a mut self,
        weights: Weights<'a>,
        weight: WeightId,
        rows: Range<usize>,
        take: &'a mut dyn FnMut(&[u8]),
    ) -> LocalFuture<'a, Result<()>>;
}

impl<F: Files> KeptFiles for F {
    fn read_rows<'a>(
        &'a mut self,
        weights: Weights<'a>,
        weight: WeightId,
        rows: Range<usize>,
        take: &'a mut dyn FnMut(&[u8]),
    ) -> LocalFuture<'a, Result<()>> {
        Box::pin(weights.read_rows(self, weight, rows, take))
    }
}

struct Reread<'a> {
    weights: Weights<'a>,
    adapters: Option<&'a Adapters>,
    files: &'a mut Option<Box<dyn KeptFiles>>,
}

impl<'a> Reread<'a> {
    fn of(model: &'a Model, files: &'a mut Option<Box<dyn KeptFiles>>) -> Self {
        Self {
            weights: model.weights(),
            adapters: Some(model.adapters()),
            files,
        }
    }
}

impl WeightRows for Reread<'_> {
    fn read<'a>(
        &'a mut self,
        weight: WeightId,
        rows: Range<usize>,
        take: &'a mut dyn FnMut(&[u8]),
    ) -> LocalFuture<'a, Result<()>> {
        if let Some(bytes) = self.adapters.and_then(|it| it.bytes_of(weight)) {
            let row_bytes = self.weights.plan[weight].row_bytes();
            take(&bytes[rows.start * row_bytes..rows.end * row_bytes]);
            return Box::pin(async { Ok(()) });
        }
        match self.files {
            Some(files) => files.read_rows(self.weights, weight, rows, take),
            None => Box::pin(async { Err(Code::Io.error("the engine was given no files")) }),
        }
    }
}

impl Engine {
    /// Keeps the model's files, from which a trace reads weights again for the reference. Without
    /// them it can say where values stopped being finite, but not whose fault that is.
    #[must_use]
    pub fn with_files(mut self, files: impl Files + 'static) -> Self {
        self.files = Some(Box::new(files));
        self
    }

    /// Runs a request from an empty cache, and replays its steps with every op examined. Unless the
    /// request has a token limit, only the start of its reply is generated. The encoder's ops for the
    /// first image come before the model's.
    pub async fn trace(&mut self, request: Request) -> Result<Trace> {
        let wanted = request.max_tokens.map_or(TRACED_TOKENS, |_| usize::MAX);
        let mut generation = fetching(|| self.start(request.clone())).await?;
        generation.lasting = None;
        let mut of_image = None;
        if let Some((unseen, eyes)) = generation.unseen.as_ref().zip(self.eyes.as_mut()) {
            let traced = async || {
                let patches = unseen.first_step(&eyes.vision).await?;
                TRACE
                    .run(|| eyes.trace(patches.step(), Scrutiny::Every))
                    .await
            };
            match unseen.part.run(traced).await? {
                trace if trace.fault.is_some() => return Ok(trace),
                trace => of_image = Some(trace),
            }
        }
        for lane in &mut self.lanes.all {
            lane.cached.clear();
            // A reply that is forced from end to end takes no step to replace the old ones.
            lane.history = History::default();
        }
        while generation.ended.is_none() && generation.usage.completion_tokens < wanted {
            match self.advance(&mut generation).await {
                Err(error) if error.code() == Code::NonFiniteLogits => break,
                outcome => drop(outcome?),
            }
        }
        // A replay that stops half-way leaves the cache with some layers of a step.
        let lane = &mut self.lanes.all[generation.standing.map_or(0, |s| s.lane)];
        lane.cached.clear();
        let weights = Reread::of(&self.model, &mut self.files);
        let (backend, steps) = (self.backend.as_mut(), lane.history.steps());
        let replayed = async || {
            let trace = replay(backend, steps, weights, Scrutiny::Every).await?;
            Ok(of_image.into_iter().fold(trace, Trace::after))
        };
        TRACE.run(replayed).await
    }

    /// Replaces an error of non-finite logits by one that says where they came from. The lane must
    /// be as the failed step left it, and is of no use afterwards.
    pub(crate) async fn explain(&mut self, error: Error, lane: usize) -> Error {
        let code = error.code();
        if code != Code::NonFiniteLogits || self.backend.probe().is_none() {
            return error;
        }
        let replayed = TRACE.run(|| self.replay_failure(lane)).await;
        match replayed.map(|trace| trace.fault) {
            Ok(Some(fault)) => {
                let message = format!("the logits are not finite, and {}", fault.message);
                code.error(message).at(fault.place)
            }
            Ok(None) => code.error(
                "the logits are not finite, but a replay of the step was. A fault that comes and \
                 goes is the device's or its driver's, not the model's. Use another back end",
            ),
            Err(cause) if cause.code() == Code::DeviceLost => cause,
            Err(cause) => code.error(format!("{error} (a replay failed too: {cause})")),
        }
    }

    async fn replay_failure(&mut self, lane: usize) -> Result<Trace> {
        let rewind = self.backend.traits().rewind.unwrap_or(usize::MAX);
        let probe = probe_of(self.backend.as_mut())?;
        let lane = &self.lanes.all[lane];
        let history = &lane.history;
        let written = history.slots();
        let slots = written
            .end
            .saturating_sub(rewind)
            .max(written.start + lane.floor)..written.end;
        // A step of the prompt has no logits to give it away, but whatever goes wrong with a token
        // and matters to later ones shows in its slot of the last layer.
        let spoilt = match self.model.plan().caches.len().checked_sub(1) {
            Some(last) => first_spoilt_slot(probe, CacheId(last), slots.clone()).await?,
            None => None,
        };
        let step = history.writer_of(spoilt.unwrap_or(slots.end));
        let mut rows = step.map_or(Vec::new(), |step| step.rows.to_vec());
        if slots != written && rows.first().is_some_and(|row| row.slot() <= slots.start) {
            return Err(Code::BackendUnavailable.error(
                "the fault is further back than the cache remembers; use a shorter context",
            ));
        }
        if let Some(first) = rows.first_mut().filter(|_| self.model.plan().cells > 0) {
            restore_states(self.backend.as_mut(), lane, first).await?;
        }
        let step = step.map(|step| Step {
            rows: &rows,
            ..step
        });
        let weights = Reread::of(&self.model, &mut self.files);
        replay(
            self.backend.as_mut(),
            step.into_iter(),
            weights,
            Scrutiny::Suspects,
        )
        .await
    }
}

impl Eyes {
    /// Runs one step of the encoder an op at a time.
    pub(crate) async fn trace(&mut self, step: Step<'_>, scrutiny: Scrutiny) -> Result<Trace> {
        self.begun = None;
        let mut tracer = Tracer::new(Arc::clone(self.vision.plan()), self.backend.traits());
        let probe = probe_of(self.backend.as_mut())?;
        tracer.run(probe, step).await?;
        let weights = &mut Reread {
            weights: self.vision.weights(),
            adapters: None,
            files: &mut self.files,
        };
        let mut trace = (tracer.finish_again(probe, weights, scrutiny, Some(step))).await?;
        if let Some(fault) = &mut trace.fault {
            fault.place = format!("the image encoder, {}", fault.place);
        }
        Ok(trace)
    }
}

/// Runs again from the last snapshot before a row, and points the row at the states that gives.
async fn restore_states(backend: &mut dyn Backend, lane: &Lane, row: &mut Row) -> Result<()> {
    let snapshot = lane.snapshots.latest(row.position as usize);
    let (start, mut cell) = snapshot.unwrap_or((0, row.after));
    for mut step in lane.history.rows_within(start as u32..row.position) {
        for earlier in &mut step.rows {
            (earlier.before, earlier.after) = (cell, row.after);
            cell = row.after;
        }
        backend.submit(step.step())?;
        backend.finish().await?;
    }
    row.before = cell;
    Ok(())
}

fn probe_of(backend: &mut dyn Backend) -> Result<&mut dyn Probe> {
    let missing = || Code::BackendUnavailable.error("this back end can't be traced");
    backend.probe().ok_or_else(missing)
}

async fn first_spoilt_slot(
    probe: &mut dyn Probe,
    cache: CacheId,
    slots: Range<usize>,
) -> Result<Option<usize>> {
    let is_spoilt = |slot: &Slot| slot.key.iter().chain(&slot.value).any(|x| !x.is_finite());
    for start in slots.clone().step_by(SLOTS_AT_ONCE) {
        let read = probe.read_cache(cache, start..slots.end.min(start + SLOTS_AT_ONCE));
        if let Some(index) = read.await?.iter().position(is_spoilt) {
            return Ok(Some(start + index));
        }
    }
    Ok(None)
}

async fn replay(
    backend: &mut dyn Backend,
    steps: impl Iterator<Item = Step<'_>>,
    mut weights: Reread<'_>,
    scrutiny: Scrutiny,
) -> Result<Trace> {
    let mut tracer = Tracer::new(Arc::clone(weights.weights.plan), backend.traits());
    let probe = probe_of(backend)?;
    for step in steps {
        if !tracer.run(probe, step).await? {
            break;
        }
    }
    tracer.finish(probe, &mut weights, scrutiny).await
}
