//! How near a model's steps come to what the device can do, and where their time goes.

mod gauges;
mod text;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use tokenrail_dispatch::{Launch, Program, Submission};
use tokenrail_error::Result;
use tokenrail_plan::{Plan, Row, Step};

use crate::timing::{self, Trial};
use crate::tuner::Workload;
use crate::{Gpu, GpuExecutor, faults};

/// Seconds for timing a step and its kernels.
const BUDGET: f64 = 3.0;

/// What [`Gpu::profile`] measured. It displays as a table.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    /// The adapter.
    pub device: String,
    /// The variants.
    pub kernels: String,
    /// Whether times are by the device's clock. The host's includes some waiting.
    pub timestamps: bool,
    /// That an idle device takes to answer.
    pub wait_seconds: f64,
    /// What a kernel reads that does nothing else.
    pub bytes_per_second: f64,
    /// The `f32` multiply-adds of a kernel that does nothing else.
    pub multiply_adds_per_second: f64,
    /// One token at the end of the context. Its share is of the bandwidth.
    pub decode: Phase,
    /// A prompt's first step. Its share is of the arithmetic rate, which narrower types can pass.
    pub prefill: Option<Phase>,
}

/// One step.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Phase {
    /// Its rows.
    pub tokens: usize,
    /// Of work on the device.
    pub seconds: f64,
    /// Of what the device can do, where 1 is all.
    pub share: f64,
    /// In the order that they first run.
    pub kernels: Vec<KernelTime>,
}

/// All of a step's launches of one kind of kernel.
#[derive(Clone, Debug, Serialize)]
pub struct KernelTime {
    /// Its job and formats.
    pub name: String,
    /// How many there are.
    pub launches: usize,
    /// Of them all, timed apart from the other kernels.
    pub seconds: f64,
}

impl Gpu {
    /// Times a plan whose weights are zeros: a decoding step, and a step of up to `prompt` tokens.
    pub async fn profile(&self, plan: &Arc<Plan>, prompt: usize) -> Result<Profile> {
        let gauged = gauges::measure(self).await?;
        let program = Program::fetching(plan, self.tuning()).await?;
        let executor = Rc::new(RefCell::new(GpuExecutor::new(self, &program).await?));
        self.compile(&program).await?;
        let stage = |ops: &[_]| Workload::of(plan, &mut ops.iter());
        let (body, head) = (stage(&plan.body), stage(&plan.head));

        let last = Row::new(0, plan.limits.slots as u32 - 1, 0);
        let bytes = body.bytes() + head.bytes() + plan.cache_bytes();
        let least = bytes as f64 / gauged.bytes_per_second;
        let decode = phase(&program, &executor, &[last], least, gauged.wait).await?;

        let tokens = prompt.min(plan.limits.batch).min(plan.limits.slots);
        let rows: Vec<_> = (0..tokens as u32).map(|at| Row::new(0, at, 0)).collect();
        let products = tokens as u64 * body.multiplications() + head.multiplications();
        let least = products as f64 / gauged.multiply_adds_per_second;
        let prefill = match tokens {
            0 => None,
            _ => Some(phase(&program, &executor, &rows, least, gauged.wait).await?),
        };
        Ok(Profile {
            device: self.name(),
            kernels: self.variants().to_string(),
            timestamps: self.clock.is_some(),
            wait_seconds: gauged.wait,
            bytes_per_second: gauged.bytes_per_second,
            multiply_adds_per_second: gauged.multiply_adds_per_second,
            decode,
            prefill,
        })
    }
}

/// A step of these rows, which would take `least` seconds at the device's limit.
async fn phase(
    program: &Program,
    executor: &Rc<RefCell<GpuExecutor>>,
    rows: &[Row],
    least: f64,
    wait: f64,
) -> Result<Phase> {
    let outputs = [rows.len() as u32 - 1];
    let step = program.schedule(Step::new(rows, &outputs), 0..program.plan.ops().count());
    let label = |launch: &Launch| program.dispatches[launch.dispatch].kernel.label();
    let mut names = Vec::new();
    for name in step.iter().flat_map(|part| &part.launches).map(label) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let alone = |name: &String| {
        let mut work: Vec<Submission> = step.clone();
        (work.iter_mut()).for_each(|part| part.launches.retain(|launch| label(launch) == *name));
        Trial::new(Rc::clone(executor), work)
    };
    let mut parts: Vec<_> = names.iter().map(alone).collect();
    let mut whole = Trial::new(Rc::clone(executor), step);
    let mut trials: Vec<_> = parts.iter_mut().chain([&mut whole]).collect();
    timing::run(&mut trials, BUDGET, wait).await;

    let kernel = |(name, trial): (String, Trial)| {
        let launches = trial.launches();
        // One may stay too quick for the clock.
        let seconds = Some(trial.seconds?).filter(|it| it.is_finite());
        Ok(KernelTime {
            name,
            launches,
            seconds: seconds.unwrap_or(0.0),
        })
    };
    let (seconds, kernels) = (seconds_of(whole)?, names.into_iter().zip(parts).map(kernel));
    Ok(Phase {
        tokens: rows.len(),
        seconds,
        share: least / seconds,
        kernels: kernels.collect::<Result<_>>()?,
    })
}

fn seconds_of(trial: Trial) -> Result<f64> {
    let seconds = Some(trial.seconds?).filter(|it| it.is_finite());
    seconds.ok_or_else(|| faults::failed("its timestamps stand still"))
}
