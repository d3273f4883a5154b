//! An open device.

use std::sync::Arc;

use tokenrail_dispatch::Tuning;
use tokenrail_error::Result;
use tokenrail_shaders::{Features, Matvec, Variants};

use crate::api::{Adapter, Buffer, Device, QuerySet, Usage};
use crate::pipelines::Pipelines;

/// An open device, which any number of back ends may share. Once it is lost, open another.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub(crate) device: Device,
    pub(crate) adapter: Arc<Adapter>,
    pub(crate) pipelines: Arc<Pipelines>,
    /// Two timestamps, and the buffer that they are read from. Metal allows few such sets.
    pub(crate) clock: Option<(QuerySet, Buffer)>,
    pub(crate) variants: Variants,
}

impl Gpu {
    /// Opens the most powerful adapter. With none, the error is `BackendUnavailable`.
    pub async fn open() -> Result<Self> {
        Ok(Self::new(Device::open().await?))
    }

    pub(crate) fn new((device, adapter): (Device, Adapter)) -> Self {
        let clock = || {
            let times = device.buffer("two times", 16, Usage::Timestamps);
            (device.timestamps(), times)
        };
        Self {
            clock: adapter.has_timestamps.then(clock),
            variants: usual(adapter.features),
            pipelines: Arc::default(),
            adapter: Arc::new(adapter),
            device,
        }
    }

    /// What the adapter calls itself.
    pub fn name(&self) -> String {
        self.adapter.name.clone()
    }

    /// Whether the adapter is emulated on the CPU, and so far slower than the CPU back end.
    pub fn is_software(&self) -> bool {
        self.adapter.is_software
    }

    /// What it offers beyond plain WGSL.
    pub fn features(&self) -> Features {
        self.adapter.features
    }

    /// The kernels that its back ends get. Until others are [chosen](Self::using), they round nothing.
    pub fn variants(&self) -> Variants {
        self.variants
    }

    /// The same device, for back ends with these kernels.
    #[must_use]
    pub fn using(&self, variants: Variants) -> Self {
        Self {
            variants,
            ..self.clone()
        }
    }

    /// How plans are lowered for it.
    pub(crate) fn tuning(&self) -> Tuning {
        Tuning {
            variants: self.variants,
            max_binding: self.adapter.max_binding,
            max_shard: u64::MAX,
            max_groups: self.adapter.max_groups,
            // Windows resets a GPU after two seconds. The first is a third of a second at 100
            // GFLOP/s, which is slow for an integrated GPU.
            budget: if self.is_software() { 1 << 28 } else { 1 << 34 },
            memory_is_short: false,
        }
    }
}

/// The choice where nothing has been timed.
pub(crate) fn usual(features: Features) -> Variants {
    let matvec = Matvec {
        subgroups: features.subgroups,
        ..Matvec::default()
    };
    Variants {
        matvec,
        ..Variants::default()
    }
}
