//! Times a sample's products.

use bytemuck::cast_slice;
use tokenrail_dispatch::{Executor, Launch, Program, Submission, Tuning};
use tokenrail_error::Result;
use tokenrail_plan::{Backend, Step, WeightId};
use tokenrail_shaders::{Kernel, Variants};

use super::sample::Sample;
use crate::api::now;
use crate::{Gpu, GpuExecutor};

/// The first round only warms up. Each later one runs for as long as those before say it can.
const ROUNDS: usize = 5;
/// A submission stays far below a watchdog's limit, even if the last estimate was mostly a wait.
const MOST_GROWTH: f64 = 8.0;
const MOST_LAUNCHES: usize = 4096;

/// A sample, lowered for some variants.
pub(super) struct Entry {
    program: Program,
    products: Submission,
}

impl Entry {
    pub(super) fn new(gpu: &Gpu, sample: &Sample, variants: Variants) -> Result<Self> {
        let tuning = Tuning {
            variants,
            budget: u64::MAX,
            ..gpu.tuning()
        };
        let program = Program::new(sample.plan.clone(), tuning)?;
        let mut submissions = program.schedule(Step::new(&sample.rows(), &[]), sample.ops.clone());
        let products = submissions.pop().unwrap_or_default();
        Ok(Self { program, products })
    }

    /// Each kernel that is launched, with the words of its shape.
    pub(super) fn shapes(&self) -> impl Iterator<Item = (&Kernel, &[u32])> {
        let dispatch = |launch: &Launch| &self.program.dispatches[launch.dispatch];
        let dispatches = self.products.launches.iter().map(dispatch);
        dispatches.map(|dispatch| (&dispatch.kernel, &dispatch.shape[..]))
    }

    /// Its weights stay zeros, which take a GPU just as long.
    pub(super) async fn start(&self, gpu: &Gpu) -> Result<Trial> {
        let mut kernels = self.shapes().map(|(kernel, _)| kernel);
        let compiled = gpu.pipelines.compile(&gpu.device, &mut kernels);
        let mut executor = GpuExecutor::new(gpu, &self.program).await?;
        compiled.await?;
        executor.write(Program::STEP, 0, cast_slice(&self.products.words))?;
        Ok(Trial {
            executor,
            launches: self.products.launches.clone(),
            repeats: 1,
            seconds: Ok(f64::INFINITY),
        })
    }
}

pub(super) struct Trial {
    executor: GpuExecutor,
    launches: Vec<Launch>,
    repeats: usize,
    /// The least that the products have taken so far.
    pub(super) seconds: Result<f64>,
}

impl Trial {
    /// The seconds that it takes to hear back from an idle device. The first wait is left out, as it
    /// may start anywhere between two beats of a timer.
    pub(super) async fn wait(&mut self) -> Result<f64> {
        self.executor.run_and_fetch(&[], &[])?.await?;
        let mut least = f64::INFINITY;
        for _ in 0..2 {
            let start = now();
            self.executor.run_and_fetch(&[], &[])?.await?;
            least = least.min(now() - start);
        }
        Ok(least)
    }

    /// Takes a time, and sets the repeats that would fill `share` seconds.
    fn record(&mut self, taken: Result<f64>, share: f64) {
        let repeats = self.repeats as f64;
        self.seconds = match (&self.seconds, taken) {
            (Err(_), _) => return,
            (_, Err(error)) => Err(error),
            // A browser blurs timestamps, so a short run can seem to take no time.
            (&Ok(least), Ok(taken)) if taken < 5e-4 && self.can_grow() => Ok(least),
            (Ok(least), Ok(taken)) => Ok(least.min(taken / repeats)),
        };
        let known = self.seconds.as_ref().ok().filter(|it| it.is_finite());
        let wanted = known.map_or(f64::INFINITY, |seconds| share / seconds);
        let most = MOST_LAUNCHES / self.launches.len().max(1);
        self.repeats = (wanted.min(repeats * MOST_GROWTH) as usize)
            .min(most)
            .max(1);
    }

    fn can_grow(&self) -> bool {
        2 * self.repeats * self.launches.len() <= MOST_LAUNCHES
    }
}

/// Times the trials in turns, so that all meet the same clock speeds, for about `budget` seconds. With
/// timestamps a round has one wait. Without, each trial's time includes a `wait`, which repeats dilute.
pub(super) async fn run(trials: &mut [&mut Trial], budget: f64, wait: f64) {
    let share = budget / (ROUNDS * trials.len().max(1)) as f64;
    let mut start = now();
    for round in 0..ROUNDS {
        let mut pending = Vec::new();
        for trial in trials.iter_mut().filter(|trial| trial.seconds.is_ok()) {
            match trial.executor.time(&trial.launches.repeat(trial.repeats)) {
                Ok(time) if trial.executor.has_timestamps() => pending.push((trial, time)),
                Ok(time) => trial.record(time.await, share.max(MOST_GROWTH * wait)),
                Err(error) => trial.seconds = Err(error),
            }
        }
        for (trial, time) in pending {
            trial.record(time.await, share);
        }
        match round {
            // A driver may finish compiling a kernel only when it first runs.
            0 => start = now(),
            _ if now() - start > budget => break,
            _ => {}
        }
    }
}

/// The least seconds that a step of the sample takes a back end that has no latency to hide.
pub(super) async fn on_cpu(sample: &Sample, cpu: &mut dyn Backend, budget: f64) -> Result<f64> {
    // Memory that was never written would all be one page, and so always in the cache.
    for (id, weight) in sample.plan.weights.iter().enumerate() {
        let piece = vec![0; 64 * weight.row_bytes()];
        for row in (0..weight.rows).step_by(64) {
            let bytes = (weight.rows - row).min(64) * weight.row_bytes();
            cpu.write_weight(WeightId(id), row, &piece[..bytes])?;
        }
    }
    let (rows, mut least) = (sample.rows(), f64::INFINITY);
    for _ in 0..ROUNDS {
        // A browser's clock may count whole milliseconds, so each round has many.
        let (start, mut steps) = (now(), 0.0);
        while now() - start < budget / ROUNDS as f64 {
            cpu.submit(Step::new(&rows, &[0]))?;
            cpu.finish().await?;
            steps += 1.0;
        }
        least = least.min((now() - start) / steps);
    }
    Ok(least)
}
