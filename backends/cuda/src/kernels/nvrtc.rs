//! NVIDIA's run-time compiler.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use cudarc::nvrtc::result::NvrtcError;
use cudarc::nvrtc::sys::nvrtcProgram;
use tokenrail_error::{Code, Error, Result};

use super::library::{Library, NAMES, Product};

const OLDEST_VERSION: i32 = 12;

/// NVRTC, set up for one architecture.
#[derive(Debug)]
pub(crate) struct Compiler {
    library: Library,
    /// Major and minor.
    pub(crate) version: [i32; 2],
    /// What it compiles for.
    architecture: i32,
    /// For a device newer than NVRTC it gives PTX, which the driver finishes.
    gives_ptx: bool,
}

struct Program<'a>(nvrtcProgram, &'a Library);

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: it was created, and nothing uses it after this.
        _ = unsafe { (self.1.destroy)(&mut self.0) };
    }
}

impl Program<'_> {
    fn fetch(&self, (size, bytes): Product) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: it writes one integer.
        unsafe { size(self.0, &mut len) }
            .result()
            .map_err(failure)?;
        let mut product = vec![0u8; len];
        // SAFETY: it writes as many bytes as it said.
        let fetched = unsafe { bytes(self.0, product.as_mut_ptr().cast()) };
        fetched.result().map(|()| product).map_err(failure)
    }
}

fn unavailable(cause: &str) -> Error {
    let advice = "put the NVRTC of CUDA 12 or 13 on the library path";
    Code::BackendUnavailable.error(format!("{cause}; {advice}"))
}

impl Compiler {
    /// The first NVRTC that suits a device, and a driver for this major version of CUDA. If none
    /// does, the error is about the first that was found.
    pub(crate) fn open(device: i32, driver: i32) -> Result<Self> {
        let mut first_fault = None;
        for library in NAMES.iter().filter_map(|name| Library::open(name)) {
            match Self::new(library, device, driver) {
                Ok(compiler) => return Ok(compiler),
                Err(fault) => _ = first_fault.get_or_insert(fault),
            }
        }
        Err(first_fault.unwrap_or_else(|| unavailable("CUDA's compiler, NVRTC, is missing")))
    }

    fn new(library: Library, device: i32, driver: i32) -> Result<Self> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: it writes two integers.
        let asked = unsafe { (library.version)(&mut major, &mut minor) };
        asked.result().map_err(failure)?;
        if major < OLDEST_VERSION {
            return Err(unavailable(&format!("NVRTC {major}.{minor} is too old")));
        }
        if major > driver {
            return Err(Code::BackendUnavailable.error(format!(
                "NVRTC is of CUDA {major}, and the NVIDIA driver runs CUDA {driver}; update the driver"
            )));
        }
        // SAFETY: it writes one integer.
        let asked = unsafe { (library.count_architectures)(&mut count) };
        asked.result().map_err(failure)?;
        let mut known = vec![0; count as usize];
        // SAFETY: it writes as many as it said.
        let asked = unsafe { (library.architectures)(known.as_mut_ptr()) };
        asked.result().map_err(failure)?;
        let nearest = known.into_iter().filter(|&known| known <= device).max();
        let too_new = || unavailable(&format!("NVRTC {major}.{minor} has dropped sm_{device}"));
        let architecture = nearest.ok_or_else(too_new)?;
        Ok(Self {
            library,
            version: [major, minor],
            architecture,
            gives_ptx: architecture != device,
        })
    }

    /// No fast maths: the kernels rely on NaN and infinity.
    fn options(&self) -> [String; 2] {
        let kind = if self.gives_ptx { "compute" } else { "sm" };
        let target = format!("--gpu-architecture={kind}_{}", self.architecture);
        [target, "--std=c++17".into()]
    }

    /// All that decides an image, but its source.
    pub(crate) fn identity(&self) -> String {
        format!("{:?} {:?}", self.version, self.options())
    }

    /// The image, and the log.
    pub(crate) fn compile(&self, source: &str, more: &[&str]) -> Result<(Vec<u8>, String)> {
        let for_c =
            |text: &str| CString::new(text).map_err(|e| Code::Internal.error(e.to_string()));
        let (library, source, mut handle) = (&self.library, for_c(source)?, null_mut());
        // SAFETY: the source ends with a zero, and a program needs no name and no headers.
        let created =
            unsafe { (library.create)(&mut handle, source.as_ptr(), null(), 0, null(), null()) };
        created.result().map_err(failure)?;
        let program = Program(handle, library);
        let own = self.options();
        let options = own.iter().map(String::as_str).chain(more.iter().copied());
        let options = options.map(for_c).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the program lives until it is dropped, and there are so many options.
        let compiled = unsafe { (library.compile)(handle, pointers.len() as _, pointers.as_ptr()) };
        let log = String::from_utf8_lossy(&program.fetch(library.log)?).replace('\0', "");
        (compiled.result()).map_err(|error| failure(error).followed_by(log.trim()))?;
        let image = program.fetch(match self.gives_ptx {
            true => library.ptx,
            false => library.cubin,
        })?;
        Ok((image, log))
    }
}

fn failure(error: NvrtcError) -> Error {
    Code::BackendFailed.error(format!("CUDA's compiler failed with {:?}", error.0))
}
