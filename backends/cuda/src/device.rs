//! An open device, and the kernels that are loaded on it.

use std::collections::HashMap;
use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokenrail_error::Result;

use crate::driver::{Context, Function, Module};
use crate::kernels::{Compiler, Family, Store};
use crate::lower::STEADY_ROWS;

/// How a device is used.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether small steps replay a graph. Otherwise every kernel is launched by itself.
    pub graphs: bool,
    /// The folder under which compiled kernels are kept, if any.
    pub cache: Option<PathBuf>,
}

/// An NVIDIA GPU. Clones share it, and its kernels.
#[derive(Clone)]
pub struct Cuda {
    pub(crate) context: Arc<Context>,
    pub(crate) graphs: bool,
    /// The most rows whose products are matvecs.
    pub(crate) most_matvec_rows: usize,
    kernels: Arc<Kernels>,
}

struct Kernels {
    compiler: Compiler,
    store: Store,
    loaded: Mutex<HashMap<Family, Arc<Module>>>,
}

impl Cuda {
    /// Whether an NVIDIA driver is installed at all.
    pub fn has_driver() -> bool {
        Context::has_driver()
    }

    /// Opens the first device that `CUDA_VISIBLE_DEVICES` leaves. Without a driver, a device that is
    /// new enough or NVRTC, the error is `BackendUnavailable` and says which.
    pub fn open(options: &Options) -> Result<Self> {
        let context = Context::open()?;
        let compiler = Compiler::open(context.architecture, context.driver_version / 1000)?;
        Ok(Self {
            context: Arc::new(context),
            graphs: options.graphs,
            most_matvec_rows: STEADY_ROWS,
            kernels: Arc::new(Kernels {
                compiler,
                store: Store::new(options.cache.as_deref()),
                loaded: Mutex::default(),
            }),
        })
    }

    /// The same device, for back ends that launch every kernel by itself.
    pub fn without_graphs(&self) -> Self {
        Self {
            graphs: false,
            ..self.clone()
        }
    }

    /// The self-check has only a few sizes of step. With tiles from fewer rows on, they reach them all.
    pub(crate) fn for_the_self_check(&self) -> Self {
        Self {
            most_matvec_rows: STEADY_ROWS / 2,
            ..self.clone()
        }
    }

    /// The device, its architecture, and the versions of the driver's CUDA and of NVRTC.
    pub fn name(&self) -> String {
        let (context, [major, minor]) = (&self.context, self.kernels.compiler.version);
        let driver = context.driver_version;
        let driver = format!("{}.{}", driver / 1000, driver % 1000 / 10);
        let (name, architecture) = (&context.name, context.architecture);
        format!("{name} (sm_{architecture}, CUDA {driver}, NVRTC {major}.{minor})")
    }

    /// Some Turing cards have none, and run the matrix instructions slowly. Only their names tell.
    pub fn has_tensor_cores(&self) -> bool {
        let name = &self.context.name;
        let is_small_quadro = |word: &str| {
            let number = word.strip_prefix('T').and_then(|it| it.parse::<u32>().ok());
            number.is_some_and(|number| number >= 400)
        };
        let is_cut_down =
            name.contains("GTX 16") || name.contains(" MX") || name.split(' ').any(is_small_quadro);
        self.context.architecture != 75 || !is_cut_down
    }

    /// Bytes of the device's memory that no process is using.
    pub fn free_memory(&self) -> Result<u64> {
        self.context.free_memory()
    }

    /// The first use of a family compiles it, or reads it from the disk.
    pub(crate) fn kernel(&self, family: Family, name: &CStr) -> Result<Function> {
        let kernels = &self.kernels;
        let mut loaded = (kernels.loaded.lock()).unwrap_or_else(PoisonError::into_inner);
        if let Some(module) = loaded.get(&family) {
            return module.function(name);
        }
        let image = kernels.store.image(&kernels.compiler, &family.source())?;
        // SAFETY: the store gives only whole images.
        let module = unsafe { Module::load(&self.context, &image) }?;
        loaded.entry(family).or_insert(module).function(name)
    }
}
