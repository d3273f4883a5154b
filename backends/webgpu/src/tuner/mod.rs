//! Lets a device pick its own kernels.
//!
//! No rule says which variant is fastest: a packed dot product is one instruction on some GPUs and a
//! dozen on others. So a [`Tuner`] times each on a sample of the model's own matrices, and remembers
//! the order. The first that passes the self-check is used.

mod sample;
mod standings;
mod trial;

use std::sync::Arc;

use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use tokenrail_error::{Code, Result};
use tokenrail_order::Order;
use tokenrail_plan::{Backend, Plan};
use tokenrail_shaders::{Matmul, Matvec, Variants};

use crate::Gpu;
use crate::executor::DEPTH;
use crate::timing::{self, Trial};
use sample::Sample;
pub(crate) use sample::Workload;
use standings::Standings;
pub use standings::{STORE_FOLDER, Store};
use trial::Entry;

/// Seconds for timing all the variants, and for each side of the race with the CPU.
const BUDGETS: [f64; 2] = [0.8, 0.1];
/// With fewer multiplications in a token, starting the kernels takes longer than running any variant.
const LEAST_WORTH_TIMING: u64 = 1 << 22;
/// The rows of a step that times a matmul. A step of 16 or fewer takes the matvec.
const MATMUL_ROWS: std::ops::RangeInclusive<usize> = 17..=128;
/// Each variant has to beat the one before it by this much, so that noise picks no rounding.
const HANDICAP: f64 = 1.03;
/// Seconds of waiting that would hide the differences between variants, where there are no timestamps.
const BLINDING_WAIT: f64 = 0.01;
/// Seconds for a token that are too few to be worth a race.
const FAST_ENOUGH: f64 = 0.005;
/// How many times as fast the CPU has to decode, since it is nearly always slower at prompts.
const CPU_LEAD: f64 = 1.5;

/// The choice of kernels for one plan on one device.
pub struct Tuner<S> {
    gpu: Gpu,
    plan: Arc<Plan>,
    workload: Workload,
    standings: Standings,
    store: S,
    /// In the store. A plan too small to be timed has none.
    name: Option<String>,
}

impl<S: Store> Tuner<S> {
    /// Times the variants that the device offers, unless the store has their order.
    pub async fn new(gpu: &Gpu, plan: Arc<Plan>, store: S) -> Result<Self> {
        let workload = Workload::of(&plan, &mut plan.ops());
        let mut tuner = Self {
            gpu: gpu.clone(),
            workload,
            plan,
            standings: Standings::untimed(gpu.features()),
            store,
            name: None,
        };
        if tuner.workload.multiplications() >= LEAST_WORTH_TIMING {
            tuner.rank().await?;
        }
        Ok(tuner)
    }

    /// The device, with the fastest variants that have not failed.
    pub fn gpu(&self) -> Gpu {
        self.gpu.using(self.standings.best())
    }

    /// Compiles the plan's kernels and runs the self-check. A variant that fails gives way to the
    /// next, and a sentence says so. If even the plain kernels fail, the error is `BackendFailed`.
    pub async fn prove(&mut self) -> Result<Vec<String>> {
        let (best, plain) = (self.standings.best(), Variants::default());
        match self.gpu().prove(&self.plan).await {
            Err(error) if error.code() == Code::BackendFailed && best != plain => {}
            outcome => return outcome.map(|()| Vec::new()),
        }
        self.gpu.using(plain).prove(&self.plan).await?;
        let mut notes = Vec::new();
        while let matvec = self.standings.best().matvec
            && matvec != plain.matvec
            && let Some(fault) = self.fault(Variants { matvec, ..plain }).await?
        {
            notes.push(format!(
                "the matvec `{}` is not used: {fault}",
                matvec.name()
            ));
            self.standings.matvecs.remove(0);
        }
        while let variants @ Variants { matmul, .. } = self.standings.best()
            && matmul != plain.matmul
            && let Some(fault) = self.fault(variants).await?
        {
            notes.push(format!(
                "the matmul `{}` is not used: {fault}",
                matmul.name()
            ));
            self.standings.matmuls.remove(0);
        }
        self.standings.has_beaten_cpu = false;
        self.save().await;
        Ok(notes)
    }

    /// Times decoding here and on a CPU back end that `cpu` makes, if there is any doubt. Where the
    /// CPU is clearly faster, the error is `BackendUnavailable` and has both speeds. A plan that
    /// `is_split` with the CPU has one step in flight.
    pub async fn race(
        &mut self,
        is_split: bool,
        cpu: impl AsyncFnOnce(Arc<Plan>) -> Result<Box<dyn Backend>>,
    ) -> Result<()> {
        let decodes = self.plan[self.plan.output].width == self.plan.tokens;
        if self.standings.has_beaten_cpu || !decodes {
            return Ok(());
        }
        let sample = self.matvec_sample()?;
        let scale = self.workload.multiplications() as f64 / sample.multiplications as f64;
        let entry = Entry::new(&self.gpu, &sample, self.standings.best())?;
        // The self-check will find what is wrong, and perhaps a way round it.
        let timed = self.time_alone(&entry).await.ok();
        let Some((work, wait)) = timed.filter(|(work, _)| work.is_normal()) else {
            return Ok(());
        };
        let on_gpu = seconds_per_token(scale * work, wait, if is_split { 1 } else { DEPTH });
        let on_cpu = async {
            let mut cpu = cpu(Arc::clone(&sample.plan)).await?;
            trial::on_cpu(&sample, cpu.as_mut(), BUDGETS[1]).await
        };
        if on_gpu > FAST_ENOUGH
            && let Ok(on_cpu) = on_cpu.await.map(|seconds| scale * seconds)
            && on_cpu * CPU_LEAD < on_gpu
        {
            let [on_cpu, on_gpu, wait] =
                [1.0 / on_cpu, 1.0 / on_gpu, 1e3 * wait].map(|it| it.ceil() as u64);
            return Err(Code::BackendUnavailable.error(format!(
                "the CPU is faster: a short timing gave it {on_cpu} tokens a second, and {on_gpu} to \
                 {}, which takes {wait} ms to answer",
                self.gpu.name()
            )));
        }
        self.standings.has_beaten_cpu = true;
        self.save().await;
        Ok(())
    }

    /// The seconds of an entry's products, and of a wait.
    async fn time_alone(&self, entry: &Entry) -> Result<(f64, f64)> {
        let mut alone = entry.start(&self.gpu).await?;
        let wait = alone.wait().await?;
        timing::run(&mut [&mut alone], BUDGETS[1] + 5.0 * wait, wait).await;
        Ok((alone.seconds?, wait))
    }

    /// On hardware, more than most GPUs' caches hold.
    fn matvec_sample(&self) -> Result<Sample> {
        self.workload.sample(self.gpu.tuning().budget >> 8, 1)
    }

    async fn rank(&mut self) -> Result<()> {
        let (gpu, plain) = (&self.gpu, Variants::default());
        let matvecs = Matvec::offered(gpu.features());
        let mut matmuls = Matmul::offered(gpu.features());
        let batch = self.plan.limits.batch.min(*MATMUL_ROWS.end());
        matmuls.retain(|_| MATMUL_ROWS.contains(&batch));
        let few = self.matvec_sample()?;
        let many = self.workload.sample(gpu.tuning().budget >> 11, batch)?;
        let few =
            (matvecs.iter()).map(|&matvec| Entry::new(gpu, &few, Variants { matvec, ..plain }));
        let many =
            (matmuls.iter()).map(|&matmul| Entry::new(gpu, &many, Variants { matmul, ..plain }));
        let entries = few.chain(many).collect::<Result<Vec<_>>>()?;

        let name = self.name.insert(name_for(gpu, &entries));
        let stored = self.store.read(name).await;
        if let Some(standings) = stored.and_then(|text| Standings::parse(&text, gpu.features())) {
            self.standings = standings;
            return Ok(());
        }
        if let Some(seconds) = time(gpu, &entries).await {
            let (few, many) = seconds.split_at(matvecs.len());
            self.standings.matvecs = in_order(&matvecs, few);
            self.standings.matmuls = in_order(&matmuls, many);
            self.save().await;
        }
        Ok(())
    }

    /// Why some variants can't be used, if they can't.
    async fn fault(&self, variants: Variants) -> Result<Option<String>> {
        match self.gpu.using(variants).prove(&self.plan).await {
            Err(error) if error.code() == Code::BackendFailed => {
                Ok(Some(error.without_advice().to_string()))
            }
            outcome => outcome.map(|()| None),
        }
    }

    async fn save(&self) {
        if let Some(name) = &self.name {
            self.store.write(name, &self.standings.text()).await;
        }
    }
}

/// With `depth` steps in flight, a wait is shared between them, or hidden behind their work.
fn seconds_per_token(work: f64, wait: f64, depth: usize) -> f64 {
    work.max((work + wait) / depth as f64)
}

/// A digest of all that decides the order: the device, and the kernels with their sizes.
fn name_for(gpu: &Gpu, entries: &[Entry]) -> String {
    let mut digest = Sha256::new_with_prefix(&gpu.adapter.identity);
    for entry in entries {
        for (kernel, shape) in entry.shapes() {
            digest.update(gpu.pipelines.source(kernel));
            digest.update(bytemuck::cast_slice(shape));
        }
    }
    let digest = digest.finalize();
    digest[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// The seconds of each entry that the device can run. There are none if they can't be told apart, or
/// if the device is at fault rather than a variant.
async fn time(gpu: &Gpu, entries: &[Entry]) -> Option<Vec<Option<f64>>> {
    let mut trials = join_all(entries.iter().map(|entry| entry.start(gpu))).await;
    let mut running: Vec<&mut Trial> = trials.iter_mut().flatten().collect();
    let wait = match gpu.clock {
        Some(_) => 0.0,
        None => running.first()?.wait().await.ok()?,
    };
    if wait > BLINDING_WAIT {
        return None;
    }
    timing::run(&mut running, BUDGETS[0], wait).await;
    let seconds = |trial: Result<Trial>| match trial.and_then(|trial| trial.seconds) {
        Ok(seconds) => seconds.is_normal().then_some(Some(seconds)),
        Err(error) => (error.code() == Code::BackendFailed).then_some(None),
    };
    trials.into_iter().map(seconds).collect()
}

/// Those that ran, fastest first. The plain one is kept in any case, so that its fault is reported.
fn in_order<T: Copy + Default + PartialEq>(offered: &[T], seconds: &[Option<f64>]) -> Vec<T> {
    let handicaps = std::iter::successors(Some(1.0), |handicap| Some(handicap * HANDICAP));
    let scores = seconds.iter().zip(handicaps).zip(offered);
    let scores = scores.filter_map(|((seconds, handicap), &it)| Some(((*seconds)? * handicap, it)));
    let mut scores: Vec<_> = scores.collect();
    scores.order_by(|a, b| a.0.total_cmp(&b.0));
    let mut order: Vec<T> = scores.into_iter().map(|(_, it)| it).collect();
    if !order.contains(&T::default()) {
        order.push(T::default());
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_variant_has_to_be_clearly_faster_and_the_plain_one_always_stays() {
        let order = |seconds: [Option<f64>; 3]| in_order(&[0, 1, 2], &seconds);
        assert_eq!(order([Some(1.0), Some(0.99), Some(0.5)]), [2, 0, 1]);
        assert_eq!(order([Some(1.0), None, Some(2.0)]), [0, 2]);
        assert_eq!(order([None, Some(1.0), None]), [1, 0]);
    }

    #[test]
    fn steps_in_flight_share_a_long_wait_and_hide_a_short_one() {
        assert_eq!(seconds_per_token(4.0, 100.0, 4), 26.0);
        assert_eq!(seconds_per_token(4.0, 10.0, 4), 4.0);
    }
}
