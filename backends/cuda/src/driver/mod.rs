//! The driver's objects as owned values. Each holds whatever it needs to stay valid.
//!
//! This is cudarc's thin layer. Its safe one allocates in stream order, and lets a graph outlive the
//! memory that it points at.

mod launch;
mod memory;
mod pinned;
mod staging;
mod stream;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};
use tokenrail_error::{Code, Error, Result, USE_THE_CPU};

pub(crate) use launch::{ARGUMENT_BYTES, Arguments, Function, Launch, Module, THREADS};
pub(crate) use memory::Span;
pub(crate) use pinned::Pinned;
pub(crate) use stream::{Graph, Stream};

/// As the driver counts: CUDA 12.0.
const OLDEST_DRIVER: i32 = 12_000;
/// Turing, whose tensor cores were the first to multiply bytes.
const OLDEST_ARCHITECTURE: i32 = 75;

/// The primary context of the first visible device.
pub(crate) struct Context {
    device: sys::CUdevice,
    handle: sys::CUcontext,
    pub(crate) name: String,
    /// 75 for compute capability 7.5.
    pub(crate) architecture: i32,
    is_integrated: bool,
    pub(crate) multiprocessors: usize,
    /// The newest CUDA that the driver runs: 12,040 for 12.4.
    pub(crate) driver_version: i32,
}

// SAFETY: a context may be current on any number of threads, and `bind` precedes each use.
unsafe impl Send for Context {}
// SAFETY: as above, and the driver locks it.
unsafe impl Sync for Context {}

impl Context {
    pub(crate) fn has_driver() -> bool {
        // SAFETY: it loads the driver's library, whose initialisers ask nothing of a program.
        unsafe { sys::is_culib_present() }
    }

    pub(crate) fn open() -> Result<Self> {
        let unavailable = |cause: String| Code::BackendUnavailable.error(cause);
        // Without the library, or a function of it, cudarc would panic.
        if !Self::has_driver() {
            return Err(unavailable("there is no NVIDIA driver".into()));
        }
        let unusable = |error| unavailable(format!("CUDA can't start: {}", describe(error)));
        let mut driver_version = 0;
        // SAFETY: it writes one integer.
        let asked = unsafe { sys::cuDriverGetVersion(&mut driver_version) };
        asked.result().map_err(unusable)?;
        if driver_version < OLDEST_DRIVER {
            let cause = "the NVIDIA driver is older than CUDA 12; update it";
            return Err(unavailable(cause.into()));
        }
        result::init().map_err(unusable)?;
        let device = result::device::get(0).map_err(unusable)?;
        let name = result::device::get_name(device).map_err(unusable)?;
        // SAFETY: the driver gave this device.
        let ask = |what| unsafe { result::device::get_attribute(device, what) }.map_err(unusable);
        let major = ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let architecture = 10 * major + minor;
        if architecture < OLDEST_ARCHITECTURE {
            return Err(unavailable(format!(
                "{name} has compute capability {major}.{minor}, and the CUDA kernels need 7.5"
            )));
        }
        Ok(Self {
            device,
            is_integrated: ask(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
            multiprocessors: ask(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            // SAFETY: the driver gave this device.
            handle: unsafe { result::primary_ctx::retain(device) }.map_err(unusable)?,
            name,
            architecture,
            driver_version,
        })
    }

    /// Whether a kernel may start while those before it run. Only kernels that are compiled for
    /// Hopper or later know to wait, and only since CUDA 12.3 can a graph record it.
    fn overlaps_kernels(&self) -> bool {
        self.architecture >= 90 && self.driver_version >= 12_030
    }

    /// Makes calls with this as the thread's context. `doing` says what they are for, in an error.
    fn bind<T>(
        &self,
        doing: &str,
        calls: impl FnOnce() -> std::result::Result<T, DriverError>,
    ) -> Result<T> {
        // SAFETY: the context is retained until this is dropped.
        let bound = unsafe { result::ctx::set_current(self.handle) };
        let outcome = bound.and_then(|()| calls());
        outcome.map_err(|error| failure(doing, error))
    }

    pub(crate) fn free_memory(&self) -> Result<u64> {
        let (free, _) = self.bind("measuring memory", result::mem_get_info)?;
        // Beside a CPU's memory, what is free leaves out the page cache, which would make way.
        Ok(if self.is_integrated {
            u64::MAX
        } else {
            free as u64
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained, and whatever was made in it has held on to it.
        _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

fn describe(error: DriverError) -> String {
    match error.error_string() {
        Ok(text) => format!("{} ({:?})", text.to_string_lossy(), error.0),
        Err(_) => format!("{:?}", error.0),
    }
}

fn failure(doing: &str, error: DriverError) -> Error {
    use CUresult::*;
    let cause = format!("CUDA failed while {doing}: {}", describe(error));
    let (code, remedy) = match error.0 {
        CUDA_ERROR_OUT_OF_MEMORY => (
            Code::OutOfMemory,
            "use a shorter context or a smaller model",
        ),
        // The driver refuses all of a process's work after one of these.
        CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_LAUNCH_FAILED => (Code::DeviceLost, "start the program again"),
        _ => return Code::BackendFailed.error(cause).advising(USE_THE_CPU),
    };
    code.error(format!("{cause}; {remedy}"))
}
