//! A second back end beside the model's, for its image encoder or its draft model.

use std::sync::Arc;

use clap::ValueEnum;
use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Backend, Plan, Result};

use super::gpu::Gpu;
use super::{Choice, Device, DeviceArgs, fallback_warning};
use crate::output;

impl DeviceArgs {
    /// Makes a back end for a plan where the model ended, by its [name](super::Created::name), and has
    /// `write` fill it. Under `auto` the CPU takes over from a GPU that fails, with a warning that
    /// says `what` it is for.
    pub(crate) async fn fill_beside(
        &self,
        name: &str,
        what: &str,
        plan: &Arc<Plan>,
        mut write: impl AsyncFnMut(&mut dyn Backend) -> Result<()>,
    ) -> Result<Box<dyn Backend>> {
        let attempt = async |device: &Device| {
            let mut backend = device.create_whole(Arc::clone(plan)).await?;
            write(backend.as_mut()).await.map(|()| backend)
        };
        let warn = |warning| output::note(format_args!("{warning} (for {what})"));
        let device = self.open_again(name).await?;
        self.settle_on(device, attempt, warn).await
    }

    async fn open_again(&self, name: &str) -> Result<Device> {
        let gpu = match Choice::from_str(name, false) {
            Ok(Choice::Cpu) | Err(_) => None,
            Ok(choice) => match Gpu::open(choice).await {
                Err(error) if self.backend == Choice::Auto => {
                    output::note(fallback_warning(&error));
                    None
                }
                opened => Some(opened?),
            },
        };
        self.device(gpu)
    }
}

impl Device {
    /// A back end for a plan that can't be split or given larger steps. A GPU has to pass its
    /// self-check first.
    pub(super) async fn create_whole(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        let Some(gpu) = &self.gpu else {
            return Ok(Box::new(CpuBackend::new(plan, self.threads)?));
        };
        match self.tuned(&plan).await? {
            Some(tuned) => tuned.backend(plan, false).await,
            None => gpu.backend(plan, true).await,
        }
    }
}
