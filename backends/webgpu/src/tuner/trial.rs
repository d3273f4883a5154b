//! A sample's products, on a GPU and on the CPU.

use std::cell::RefCell;
use std::rc::Rc;

use tokenrail_dispatch::{Launch, Program, Submission, Tuning};
use tokenrail_error::Result;
use tokenrail_plan::{Backend, Step, WeightId};
use tokenrail_shaders::{Kernel, Variants};

use super::sample::Sample;
use crate::api::now;
use crate::timing::{ROUNDS, Trial};
use crate::{Gpu, GpuExecutor};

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
        let executor = Rc::new(RefCell::new(GpuExecutor::new(gpu, &self.program).await?));
        compiled.await?;
        Ok(Trial::new(executor, vec![self.products.clone()]))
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

#[cfg(test)]
mod tests {
    use tokenrail_plan::{Limits, PlanBuilder, Weight};
    use tokenrail_quant::Format;

    use super::*;
    use crate::tests::{prepared, shared};
    use crate::tuner::Workload;

    #[test]
    fn the_dispatch_that_prepares_an_input_is_timed_too() {
        let Some(gpu) = shared() else { return };
        let mut plan = PlanBuilder::new(Limits {
            batch: 1,
            outputs: 1,
            slots: 1,
        });
        let table = plan.weight(Weight {
            name: "tied".to_owned(),
            format: Format::Q8_0,
            rows: 64,
            columns: 64,
        });
        let x = plan.embed(table);
        let x = plan.select(x);
        let [logits] = plan.linear(x, [table]);
        let plan = plan.finish(logits).unwrap();
        let sample = Workload::of(&plan, &mut plan.ops())
            .sample(u64::MAX, 1)
            .unwrap();
        let entry = Entry::new(&gpu, &sample, prepared(&gpu)).unwrap();
        let labels: Vec<_> = entry.shapes().map(|(kernel, _)| kernel.label()).collect();
        assert_eq!(labels, ["prepare", "matvec Q8_0"]);
    }
}
