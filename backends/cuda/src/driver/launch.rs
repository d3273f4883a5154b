//! A kernel with its grid and its arguments.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::{DriverError, result, sys};
use tokenrail_error::{Code, Result};

use super::{Context, Span};

/// In every block.
pub(crate) const THREADS: usize = 128;
/// No kernel's arguments are larger, which the kernels assert.
pub(crate) const ARGUMENT_BYTES: usize = 256;
const LARGEST_GRID: [usize; 3] = [i32::MAX as usize, 65_535, 65_535];

/// Loaded kernels.
pub(crate) struct Module {
    context: Arc<Context>,
    handle: sys::CUmodule,
}

// SAFETY: a module belongs to a context and not to a thread, and never changes.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    /// # Safety
    ///
    /// The image must be whole, as NVRTC gave it: the driver is not told its length.
    pub(crate) unsafe fn load(context: &Arc<Context>, image: &[u8]) -> Result<Arc<Self>> {
        // An ELF header has fields of eight bytes.
        let mut aligned = vec![0u64; image.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut aligned)[..image.len()].copy_from_slice(image);
        // SAFETY: the caller vouches for the image.
        let load = || unsafe { result::module::load_data(aligned.as_ptr().cast()) };
        Ok(Arc::new(Self {
            handle: context.bind("loading kernels", load)?,
            context: Arc::clone(context),
        }))
    }

    pub(crate) fn function(self: &Arc<Self>, name: &CStr) -> Result<Function> {
        // SAFETY: the module is loaded until this is dropped.
        let find = || unsafe { result::module::get_function(self.handle, name.to_owned()) };
        Ok(Function {
            handle: self.context.bind("finding a kernel", find)?,
            _module: Arc::clone(self),
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no function of it is left, and so no launch.
        let unload = || unsafe { result::module::unload(self.handle) };
        _ = self.context.bind("unloading kernels", unload);
    }
}

/// A kernel, which keeps its module loaded.
pub(crate) struct Function {
    handle: sys::CUfunction,
    _module: Arc<Module>,
}

/// The struct that a kernel takes, field by field. It keeps the memory that it points at.
#[derive(Clone, Default)]
pub(crate) struct Arguments {
    words: Vec<u32>,
    spans: Vec<Span>,
    overflowed: bool,
}

impl Arguments {
    /// `None` is a null pointer.
    pub(crate) fn pointer<'a>(mut self, span: impl Into<Option<&'a Span>>) -> Self {
        let span = span.into();
        self.spans.extend(span.cloned());
        self.long(span.map_or(0, Span::address))
    }

    pub(crate) fn long(self, value: u64) -> Self {
        let mut aligned = self.end_struct();
        aligned.words.extend([value as u32, (value >> 32) as u32]);
        aligned
    }

    pub(crate) fn integers(mut self, values: &[usize]) -> Self {
        self.overflowed |= values.iter().any(|&value| u32::try_from(value).is_err());
        self.words.extend(values.iter().map(|&value| value as u32));
        self
    }

    pub(crate) fn float(mut self, value: f32) -> Self {
        self.words.push(value.to_bits());
        self
    }

    /// Pads an inner struct that holds a pointer, as C does. A pointer that follows does so too.
    pub(crate) fn end_struct(mut self) -> Self {
        self.words.resize(self.words.len().next_multiple_of(2), 0);
        self
    }
}

/// All that one launch needs, owned. It can't be changed.
pub(crate) struct Launch {
    function: Function,
    grid: [u32; 3],
    arguments: Arguments,
}

impl Launch {
    pub(crate) fn new(function: Function, grid: [usize; 3], arguments: Arguments) -> Result<Self> {
        let fits = |axis: usize| (1..=LARGEST_GRID[axis]).contains(&grid[axis]);
        if !(0..3).all(fits) || arguments.overflowed || 4 * arguments.words.len() > ARGUMENT_BYTES {
            return Err(Code::BackendUnavailable.error(format!(
                "a launch of {grid:?} blocks is past CUDA's limits; use a shorter context"
            )));
        }
        Ok(Self {
            function,
            grid: grid.map(|blocks| blocks as u32),
            arguments,
        })
    }

    /// If it is `eager`, it may start while the kernels before it run.
    ///
    /// # Safety
    ///
    /// The stream must be of the thread's context, and `self` must outlive the kernel's run.
    pub(super) unsafe fn queue(
        &self,
        stream: sys::CUstream,
        eager: bool,
    ) -> std::result::Result<(), DriverError> {
        // The driver copies as many bytes as the kernel takes, before it returns.
        let (mut bytes, words) = ([0u64; ARGUMENT_BYTES / 8], &self.arguments.words);
        bytemuck::cast_slice_mut(&mut bytes)[..words.len()].copy_from_slice(words);
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue {
                programmaticStreamSerializationAllowed: 1,
            },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: THREADS as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream,
            attrs: &raw mut overlap,
            numAttrs: eager.into(),
        };
        let (kernel, parameters) = (self.function.handle, &mut [bytes.as_mut_ptr().cast()]);
        // SAFETY: the kernel's one parameter fits in `bytes`, and its pointers are to our spans.
        unsafe { sys::cuLaunchKernelEx(&config, kernel, parameters.as_mut_ptr(), null_mut()) }
            .result()
    }
}
