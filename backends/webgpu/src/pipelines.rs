//! Compiles each kernel once for a device.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokenrail_plan::Pending;
use tokenrail_shaders::Kernel;

use crate::api::{Compiling, Device, Pipeline};

/// A pipeline depends on its kernel alone and points at no buffer, so back ends can share it.
/// Compiling is most of the time that it takes to make a small one.
#[derive(Debug, Default)]
pub(crate) struct Pipelines {
    /// Each is there once somebody has waited for it.
    started: Mutex<HashMap<Kernel, (Compiling, Option<Pipeline>)>>,
    /// Texts to replace in the kernels' source. Only tests have any.
    edits: Vec<(String, String)>,
}

impl Pipelines {
    #[cfg(any(test, feature = "sabotage"))]
    pub(crate) fn edited(edits: Vec<(String, String)>) -> Self {
        let started = Mutex::default();
        Self { started, edits }
    }

    pub(crate) fn source(&self, kernel: &Kernel) -> String {
        let edit = |source: String, (old, new): &(String, String)| source.replace(old, new);
        self.edits.iter().fold(kernel.source(), edit)
    }

    /// Starts on all of these at once. The future ends when they are [ready](Self::ready).
    pub(crate) fn compile(
        self: &Arc<Self>,
        device: &Device,
        kernels: &mut dyn Iterator<Item = &Kernel>,
    ) -> Pending<()> {
        let mut awaited: Vec<(Kernel, Compiling)> = Vec::new();
        for kernel in kernels {
            let start = |kernel: &Kernel| {
                let compiling = device.compile(&format!("{kernel:?}"), &self.source(kernel));
                (compiling, None)
            };
            let mut started = self.started();
            if let (compiling, None) = started.entry(kernel.clone()).or_insert_with_key(start)
                && awaited.iter().all(|(other, _)| other != kernel)
            {
                awaited.push((kernel.clone(), compiling.clone()));
            }
        }
        let this = Arc::clone(self);
        Box::pin(async move {
            for (kernel, compiling) in awaited {
                let pipeline = compiling.clone().get().await?;
                this.started().insert(kernel, (compiling, Some(pipeline)));
            }
            Ok(())
        })
    }

    pub(crate) fn ready(&self, kernel: &Kernel) -> Option<Pipeline> {
        self.started().get(kernel)?.1.clone()
    }

    pub(crate) fn started(&self) -> MutexGuard<'_, HashMap<Kernel, (Compiling, Option<Pipeline>)>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
