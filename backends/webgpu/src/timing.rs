//! Times work on a device, whether its clock is blurred or its answers are slow.

use std::cell::RefCell;
use std::rc::Rc;

use bytemuck::cast_slice;
use tokenrail_dispatch::{Executor, Program, Submission};
use tokenrail_error::Result;
use tokenrail_plan::Pending;

use crate::GpuExecutor;
use crate::api::now;

/// The first round only warms up. Each later one runs for as long as those before say it can.
pub(crate) const ROUNDS: usize = 5;
/// A submission stays far below a watchdog's limit, even if the last estimate was mostly a wait.
const MOST_GROWTH: f64 = 8.0;
const MOST_LAUNCHES: usize = 4096;
/// A browser rounds timestamps to a tenth of a millisecond, so a shorter run says little.
const LEAST_SECONDS: f64 = 5e-4;

/// Some work to be timed. Several may share an executor.
pub(crate) struct Trial {
    executor: Rc<RefCell<GpuExecutor>>,
    work: Vec<Submission>,
    repeats: usize,
    /// The least that the work has taken so far. It is infinite until a time can be believed.
    pub(crate) seconds: Result<f64>,
}

impl Trial {
    pub(crate) fn new(executor: Rc<RefCell<GpuExecutor>>, work: Vec<Submission>) -> Self {
        Self {
            executor,
            work,
            repeats: 1,
            seconds: Ok(f64::INFINITY),
        }
    }

    pub(crate) fn launches(&self) -> usize {
        self.work.iter().map(|part| part.launches.len()).sum()
    }

    /// The seconds that it takes to hear back from an idle device. The first wait is left out, as it
    /// may start anywhere between two beats of a timer.
    pub(crate) async fn wait(&self) -> Result<f64> {
        let ask = || self.executor.borrow_mut().run_and_fetch(&[], &[]);
        ask()?.await?;
        let mut least = f64::INFINITY;
        for _ in 0..2 {
            let start = now();
            ask()?.await?;
            least = least.min(now() - start);
        }
        Ok(least)
    }

    /// Starts one round, and gives the times of its submissions. Without timestamps, each has ended.
    async fn start(&self) -> Result<Vec<Pending<f64>>> {
        let mut times = Vec::new();
        for Submission {
            words, launches, ..
        } in &self.work
        {
            if !words.is_empty() {
                (self.executor.borrow_mut()).write(Program::STEP, 0, cast_slice(words))?;
            }
            if launches.is_empty() {
                continue;
            }
            let time = (self.executor.borrow_mut()).time(&launches.repeat(self.repeats))?;
            times.push(match self.has_timestamps() {
                true => time,
                false => Box::pin(std::future::ready(time.await)),
            });
        }
        Ok(times)
    }

    fn has_timestamps(&self) -> bool {
        self.executor.borrow().has_timestamps()
    }

    /// Takes a round's time, and sets the repeats that would fill `share` seconds.
    async fn finish(&mut self, times: Result<Vec<Pending<f64>>>, share: f64) -> Result<f64> {
        let (mut least, mut taken) = (self.seconds.clone()?, 0.0);
        for time in times? {
            taken += time.await?;
        }
        let most = (MOST_LAUNCHES / self.launches().max(1)).max(1);
        let repeats = self.repeats as f64;
        if taken >= LEAST_SECONDS || self.repeats == most && taken > 0.0 {
            least = least.min(taken / repeats);
        }
        let wanted = if least.is_finite() {
            share / least
        } else {
            least
        };
        self.repeats = (wanted.min(repeats * MOST_GROWTH) as usize).clamp(1, most);
        Ok(least)
    }
}

/// Times the trials in turns, so that all meet the same clock speeds, for about `budget` seconds. With
/// timestamps a round has one wait. Without, each time includes a `wait`, which repeats dilute.
pub(crate) async fn run(trials: &mut [&mut Trial], budget: f64, wait: f64) {
    let mut share = budget / (ROUNDS * trials.len().max(1)) as f64;
    if !trials.iter().all(|trial| trial.has_timestamps()) {
        share = share.max(MOST_GROWTH * wait);
    }
    let mut start = now();
    for round in 0..ROUNDS {
        let mut started = Vec::new();
        for trial in trials.iter_mut().filter(|trial| trial.seconds.is_ok()) {
            started.push((trial.start().await, trial));
        }
        for (times, trial) in started {
            trial.seconds = trial.finish(times, share).await;
        }
        match round {
            // A driver may finish compiling a kernel only when it first runs.
            0 => start = now(),
            _ if now() - start > budget => break,
            _ => {}
        }
    }
}
