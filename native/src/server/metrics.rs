//! Counters, and their text for Prometheus.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use tokenrail_engine::{Code, Engine, Usage};

use super::Shared;

#[derive(Default)]
struct Counts {
    responses: BTreeMap<u16, u64>,
    endings: BTreeMap<&'static str, u64>,
    prompt_tokens: usize,
    cached_tokens: usize,
    completion_tokens: usize,
    passes: u64,
    encodings: u64,
    busy: Duration,
    running: usize,
    waiting: usize,
    is_device_lost: bool,
}

#[derive(Default)]
pub(super) struct Metrics(Mutex<Counts>);

impl Metrics {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn count_response(&self, status: StatusCode) {
        *self.counts().responses.entry(status.as_u16()).or_default() += 1;
    }

    pub(super) fn count_ending(&self, ending: &'static str) {
        *self.counts().endings.entry(ending).or_default() += 1;
    }

    pub(super) fn count_failure(&self, code: Code) {
        self.count_ending("error");
        self.counts().is_device_lost |= code == Code::DeviceLost;
    }

    pub(super) fn count_reply(&self, ending: &'static str, usage: Usage) {
        self.count_ending(ending);
        let mut counts = self.counts();
        counts.prompt_tokens += usage.prompt_tokens;
        counts.cached_tokens += usage.cached_tokens;
        counts.completion_tokens += usage.completion_tokens;
    }

    pub(super) fn count_work(&self, engine: &Engine, time: Duration) {
        let mut counts = self.counts();
        (counts.passes, counts.encodings) = (engine.passes(), engine.encodings());
        counts.busy += time;
    }

    pub(super) fn set_load(&self, running: usize, waiting: usize) {
        let mut counts = self.counts();
        (counts.running, counts.waiting) = (running, waiting);
    }

    pub(super) fn is_device_lost(&self) -> bool {
        self.counts().is_device_lost
    }
}

fn labelled(label: &str, counts: &BTreeMap<impl Display, u64>) -> Vec<String> {
    let sample = |(value, count)| format!("{{{label}=\"{value}\"}} {count}");
    counts.iter().map(sample).collect()
}

pub(super) async fn report(State(server): Shared) -> impl IntoResponse {
    let counts = server.metrics.counts();
    let one = |value: &dyn Display| vec![format!(" {value}")];
    let families = [
        (
            "responses_total",
            "HTTP responses",
            labelled("status", &counts.responses),
        ),
        (
            "replies_total",
            "Replies, by how they ended",
            labelled("ending", &counts.endings),
        ),
        (
            "prompt_tokens_total",
            "Prompt tokens of finished replies",
            one(&counts.prompt_tokens),
        ),
        (
            "cached_tokens_total",
            "Those that were cached",
            one(&counts.cached_tokens),
        ),
        (
            "completion_tokens_total",
            "Tokens of finished replies",
            one(&counts.completion_tokens),
        ),
        ("passes_total", "Forward passes", one(&counts.passes)),
        (
            "image_passes_total",
            "Passes of the image encoder",
            one(&counts.encodings),
        ),
        (
            "busy_seconds_total",
            "Time in forward passes",
            one(&counts.busy.as_secs_f64()),
        ),
        (
            "requests_running",
            "Requests that are running",
            one(&counts.running),
        ),
        (
            "requests_waiting",
            "Requests in the queue",
            one(&counts.waiting),
        ),
    ];
    let mut text = String::new();
    for (name, help, samples) in families {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            text,
            "# HELP tokenrail_{name} {help}.\n# TYPE tokenrail_{name} {kind}"
        );
        for sample in samples {
            let _ = writeln!(text, "tokenrail_{name}{sample}");
        }
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
