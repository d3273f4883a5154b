//! Compiles each kernel once for a device.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokenrail_plan::Pending;
use tokenrail_shaders::Kernel;

use crate::api::{Compiling, Device, Pipeline};
#[cfg(any(test, feature = "sabotage"))]
use crate::sabotage::Edits;

/// A pipeline depends on its kernel alone and points at no buffer, so back ends can share it.
/// Compiling is most of the time that it takes to make a small one.
#[derive(Debug, Default)]
pub(crate) struct Pipelines {
    /// Each is there once somebody has waited for it.
    started: Mutex<HashMap<Kernel, (Compiling, Option<Pipeline>)>>,
    #[cfg(any(test, feature = "sabotage"))]
    edits: Option<Edits>,
}

impl Pipelines {
    #[cfg(any(test, feature = "sabotage"))]
    pub(crate) fn edited(edits: Edits) -> Self {
        let (started, edits) = (Mutex::default(), Some(edits));
        Self { started, edits }
    }

    pub(crate) fn source(&self, kernel: &Kernel) -> String {
        #[cfg(any(test, feature = "sabotage"))]
        if let Some(edits) = &self.edits {
            return (edits.applied(kernel)).unwrap_or_else(|| edits.original.source(kernel));
        }
        kernel.source()
    }

    /// Asks for a kernel's pipeline, unless that has been done. It is there too if it is ready.
    fn start(&self, device: &Device, kernel: &Kernel) -> (Compiling, Option<Pipeline>) {
        let compile = |kernel: &Kernel| {
            #[cfg(any(test, feature = "sabotage"))]
            if let Some(edits) = self
                .edits
                .as_ref()
                .filter(|it| it.applied(kernel).is_none())
            {
                return edits.original.start(device, kernel);
            }
            (
                device.compile(&format!("{kernel:?}"), &self.source(kernel)),
                None,
            )
        };
        let mut started = self.started();
        started
            .entry(kernel.clone())
            .or_insert_with_key(compile)
            .clone()
    }

    /// Starts on all of these at once. The future ends when they are [ready](Self::ready).
    pub(crate) fn compile(
        self: &Arc<Self>,
        device: &Device,
        kernels: &mut dyn Iterator<Item = &Kernel>,
    ) -> Pending<()> {
        let mut awaited: Vec<(Kernel, Compiling)> = Vec::new();
        for kernel in kernels {
            if let (compiling, None) = self.start(device, kernel)
                && awaited.iter().all(|(other, _)| other != kernel)
            {
                awaited.push((kernel.clone(), compiling));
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
