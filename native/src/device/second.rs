//! A second back end beside the model's, for its image encoder or its draft model.

use std::sync::Arc;

use clap::ValueEnum;
use tokenrail_cpu::CpuBackend;
use tokenrail_engine::{Backend, Plan, Result};

use super::gpu::Gpu;
use super::{Choice, Device, DeviceArgs, fallback_warning};
use crate::output;

impl DeviceArgs {
    /// Opens the kind of device that the model ended on, by its [name](super::Created::name).
    pub(crate) async fn open_again(&self, name: &str) -> Result<Device> {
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
    pub(crate) async fn create_whole(&self, plan: Arc<Plan>) -> Result<Box<dyn Backend>> {
        let Some(gpu) = &self.gpu else {
            return Ok(Box::new(CpuBackend::new(plan, self.threads)?));
        };
        match self.tuned(&plan).await? {
            Some(tuned) => tuned.backend(plan, false).await,
            None => gpu.backend(plan, true).await,
        }
    }
}
