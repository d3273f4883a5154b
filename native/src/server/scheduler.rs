//! Runs the engine: takes requests in order, and has those that run share each forward pass.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use tokenrail_engine::{Code, Engine, Event, FinishReason, Generation, Outcome, Result};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;
use tracing::{info, warn};

use super::Settings;
use super::encoder::EncoderLoad;
use super::metrics::Metrics;
use super::queue::{Job, Update, Work};
use crate::vision::EncoderLoader;

const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// A request that holds up a pass for longer than this by itself, as a very ambiguous grammar can,
/// leaves the others several times as long before its next.
const SLOW_STEP: Duration = Duration::from_millis(20);
const REST_PER_SLOW_STEP: u32 = 4;
const LONGEST_STEP: Duration = Duration::from_secs(5);

struct Client {
    number: u64,
    updates: UnboundedSender<Update>,
    place: OwnedSemaphorePermit,
}

struct Running {
    client: Client,
    generation: Generation,
    rests_until: Instant,
    started: Instant,
    /// When the reply's first tokens came.
    writing_since: Option<Instant>,
    logged: Instant,
}

pub(super) struct Scheduler {
    engine: Engine,
    encoder: EncoderLoad,
    parallel: usize,
    log_text: bool,
    metrics: Arc<Metrics>,
    waiting: VecDeque<(Generation, Client)>,
    running: Vec<Running>,
    requests: u64,
}

/// The engine is written not to panic. If it does, that is the end of one pass, not of the server:
/// it keeps its cache consistent at every point, since a caller may drop its future at any.
pub(super) fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let panicked =
        |_| Err(Code::Internal.error("the engine panicked; the server's log says where"));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)
}

impl Client {
    /// A client that has gone is noticed before the next pass.
    fn tell(&self, update: Update) {
        let _ = self.updates.send(update);
    }

    /// Its place is free before it hears, in case it asks again at once.
    fn tell_last(self, update: Update) {
        drop(self.place);
        let _ = self.updates.send(update);
    }
}

impl Scheduler {
    pub(super) fn new(
        engine: Engine,
        encoder: EncoderLoader,
        settings: &Settings,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            engine,
            encoder: EncoderLoad::new(encoder),
            parallel: settings.parallel.into(),
            log_text: settings.log_text,
            metrics,
            waiting: VecDeque::new(),
            running: Vec::new(),
            requests: 0,
        }
    }

    /// Returns when the HTTP thread has ended.
    pub(super) fn run(mut self, jobs: &Receiver<Job>) {
        loop {
            self.metrics
                .set_load(self.running.len(), self.waiting.len());
            let is_idle = self.running.is_empty() && self.waiting.is_empty();
            self.encoder.advance(&mut self.engine, is_idle);
            if self.engine.has_more_to_store() {
                self.store_more();
            } else if is_idle {
                let job = match self.encoder.is_under_way() {
                    true => jobs.try_recv(),
                    false => jobs.recv().map_err(TryRecvError::from),
                };
                match job {
                    Ok(job) => self.accept(job),
                    Err(TryRecvError::Empty) => {}
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            // Collected first, so that a stream of quick jobs can't hold up the replies.
            for job in jobs.try_iter().collect::<Vec<_>>() {
                self.accept(job);
            }
            self.drop_the_departed();
            while self.running.len() < self.parallel
                && let Some((generation, client)) = self.waiting.pop_front()
            {
                self.start(generation, client);
            }
            self.metrics
                .set_load(self.running.len(), self.waiting.len());
            self.pass();
        }
    }

    /// A little for each pass, so that no reply waits long for the disk.
    fn store_more(&mut self) {
        if let Err(error) = contained(|| pollster::block_on(self.engine.store_more())) {
            warn!(%error, "a prefix was not stored");
        }
    }

    fn accept(&mut self, job: Job) {
        match job {
            Job::Work(work, place) => self.take_on(work, place),
            Job::LoadEncoder(answer) => self.encoder.ask(&self.engine, answer),
        }
    }

    fn take_on(&mut self, work: Work, place: OwnedSemaphorePermit) {
        match work {
            // An encoder has no replies under way for this to hold up.
            Work::Batch(request, answer) => {
                let started = Instant::now();
                let outcome = contained(|| {
                    let mut batch = self.engine.start_batch(&request)?;
                    while !batch.is_done() && !answer.is_closed() {
                        pollster::block_on(self.engine.advance_batch(&mut batch))?;
                    }
                    Ok(batch)
                });
                self.metrics.count_work(&self.engine, started.elapsed());
                match &outcome {
                    Ok(done) => info!(texts = request.texts.len(), tokens = done.tokens, "encoded"),
                    Err(error) => self.metrics.count_failure(error.code()),
                }
                drop(place);
                let _ = answer.send(outcome);
            }
            Work::Generate(generation, updates) => {
                self.requests += 1;
                let client = Client {
                    number: self.requests,
                    updates,
                    place,
                };
                self.waiting.push_back((*generation, client));
            }
        }
    }

    fn drop_the_departed(&mut self) {
        let is_there = |client: &Client| {
            let has_left = client.updates.is_closed();
            if has_left {
                info!(request = client.number, "cancelled, as the client has gone");
                self.metrics.count_ending("cancelled");
            }
            !has_left
        };
        self.waiting.retain(|(_, client)| is_there(client));
        self.running.retain(|running| is_there(&running.client));
    }

    fn start(&mut self, generation: Generation, client: Client) {
        let (request, started) = (client.number, Instant::now());
        if self.log_text {
            info!(request, text = generation.prompt_text(), "prompt");
        }
        let prompt_tokens = generation.usage().prompt_tokens;
        info!(request, prompt_tokens, "started");
        self.running.push(Running {
            client,
            generation,
            rests_until: started,
            started,
            writing_since: None,
            logged: started,
        });
    }

    fn pass(&mut self) {
        if self.running.is_empty() {
            return;
        }
        let soonest = self.running.iter().map(|r| r.rests_until).min();
        let started = Instant::now();
        let mut running = std::mem::take(&mut self.running);
        for it in &mut running {
            let rests = it.rests_until > soonest.unwrap_or(started).max(started);
            it.generation.set_resting(rests);
        }
        running.sort_by_key(|r| r.client.number);
        let mut generations: Vec<_> = running.iter_mut().map(|r| &mut r.generation).collect();
        let advancing = self.engine.advance_together(&mut generations);
        let results = contained(|| Ok(pollster::block_on(advancing)));
        let results = results.unwrap_or_else(|error| vec![Err(error); running.len()]);
        self.metrics.count_work(&self.engine, started.elapsed());
        for (mut running, mut result) in running.into_iter().zip(results) {
            let own_time = running.generation.take_own_time();
            if own_time > LONGEST_STEP {
                let message = format!(
                    "one step under this constraint took over {LONGEST_STEP:?}, which holds up \
                     other clients. Make the grammar less ambiguous"
                );
                result = Err(Code::ConstraintTooLarge.error(message));
            } else if own_time > SLOW_STEP {
                running.rests_until = Instant::now() + REST_PER_SLOW_STEP * own_time;
            }
            match result {
                Ok(events) => self.deliver(running, events),
                Err(error) => {
                    let text = self.log_text || error.code() != Code::LimitReached;
                    let (code, text) = (error.code(), text.then(|| error.to_string()));
                    warn!(
                        request = running.client.number,
                        code = code.as_str(),
                        text,
                        "failed"
                    );
                    self.metrics.count_failure(code);
                    running.client.tell_last(Update::Failed(error));
                }
            }
        }
    }

    fn deliver(&mut self, mut running: Running, events: Vec<Event>) {
        let tokens = running.generation.usage().completion_tokens;
        if !events.is_empty() {
            running.writing_since.get_or_insert_with(Instant::now);
        }
        for event in events {
            match event {
                Event::Result { result } => return self.end(running, result),
                event => running.client.tell(Update::Event(Box::new(event))),
            }
        }
        if running.logged.elapsed() > PROGRESS_EVERY {
            running.logged = Instant::now();
            let (request, seconds) = (running.client.number, running.started.elapsed().as_secs());
            info!(request, seconds, completion_tokens = tokens, "running");
        }
        self.running.push(running);
    }

    fn end(&self, running: Running, outcome: Outcome) {
        let request = running.client.number;
        let ending = match outcome.finish_reason {
            FinishReason::Stop => "stop",
            FinishReason::ToolCalls => "tool_calls",
            FinishReason::Loop => "loop",
            _ => "length",
        };
        if ending == "loop" || !outcome.forced.is_empty() {
            warn!(
                request,
                ending,
                forced_values = outcome.forced.len(),
                "a guard fired"
            );
        }
        if self.log_text {
            let reply = serde_json::to_string(&outcome).unwrap_or_default();
            info!(request, text = reply, "reply");
        }
        let (usage, writing_since) = (outcome.usage, running.writing_since);
        let reading = writing_since.unwrap_or_else(Instant::now) - running.started;
        let speed = |tokens: usize, time: Duration| {
            let is_timed = tokens > 1 && time > Duration::from_millis(1);
            is_timed.then(|| (10.0 * tokens as f64 / time.as_secs_f64()).round() / 10.0)
        };
        let writing = running.started.elapsed().saturating_sub(reading);
        info!(
            request,
            ending,
            cached_tokens = usage.cached_tokens,
            completion_tokens = usage.completion_tokens,
            read_per_second = speed(usage.prompt_tokens - usage.cached_tokens, reading),
            written_per_second = speed(usage.completion_tokens, writing),
            "finished"
        );
        self.metrics.count_reply(ending, usage);
        let last = Box::new(Event::Result { result: outcome });
        running.client.tell_last(Update::Event(last));
    }
}
