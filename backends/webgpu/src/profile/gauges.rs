//! The most that a device can read and multiply.

use std::cell::RefCell;
use std::rc::Rc;

use tokenrail_dispatch::{Allocation, Launch, Memory, Submission};
use tokenrail_error::Result;
use tokenrail_shaders::Gauge;

use super::seconds_of;
use crate::timing::{self, Trial};
use crate::{Gpu, GpuExecutor};

/// On hardware each has the 128 MiB that any device can bind, and together they overflow any cache.
const BUFFERS: usize = 4;
const BUDGET: f64 = 1.0;

pub(super) struct Gauged {
    pub(super) bytes_per_second: f64,
    pub(super) multiply_adds_per_second: f64,
    pub(super) wait: f64,
}

pub(super) async fn measure(gpu: &Gpu) -> Result<Gauged> {
    let (bytes, products) = (gpu.tuning().budget >> 7, gpu.tuning().budget >> 2);
    let allocation = |bytes| Allocation {
        label: "a gauge".to_owned(),
        bytes,
    };
    let allocations = Vec::from_iter([16].into_iter().chain([bytes; BUFFERS]).map(allocation));
    let executor = GpuExecutor::of_parts(gpu, &allocations, &[]).await?;
    let executor = Rc::new(RefCell::new(executor));
    let trial = async |gauge: Gauge, work: u64, inputs: usize| {
        let pipeline = gpu.device.compile("a gauge", gauge.source).get().await?;
        let resources = &mut executor.borrow_mut().resources;
        let launch = |input| Launch {
            dispatch: resources.add(&pipeline, &[Memory(input), Memory(0)]),
            groups: [(work / gauge.work) as u32, 1, 1],
        };
        let work = Submission {
            launches: (1..=inputs).map(launch).collect(),
            ..Submission::default()
        };
        Result::Ok(Trial::new(Rc::clone(&executor), vec![work]))
    };
    let mut reading = trial(Gauge::BANDWIDTH, bytes, BUFFERS).await?;
    let mut multiplying = trial(Gauge::ARITHMETIC, products, 1).await?;
    let wait = reading.wait().await?;
    timing::run(&mut [&mut reading, &mut multiplying], BUDGET, wait).await;
    Ok(Gauged {
        bytes_per_second: (BUFFERS as u64 * bytes) as f64 / seconds_of(reading)?,
        multiply_adds_per_second: products as f64 / seconds_of(multiplying)?,
        wait,
    })
}
