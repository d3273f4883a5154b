//! NVRTC's library. cudarc would load the first that it finds, whatever the driver can run.

use std::ffi::{c_char, c_int};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

/// The names that it may have, best first. One without a version is the user's own choice.
pub(super) const NAMES: &[&str] = match cfg!(windows) {
    true => &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
    false => &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"],
};

type Texts = *const *const c_char;

/// The functions that give one of a program's products: its size, and its bytes.
pub(super) type Product = (
    unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult,
    unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
);

/// The functions of a library that stays loaded.
#[derive(Debug)]
pub(super) struct Library {
    pub(super) version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> nvrtcResult,
    pub(super) count_architectures: unsafe extern "C" fn(*mut c_int) -> nvrtcResult,
    pub(super) architectures: unsafe extern "C" fn(*mut c_int) -> nvrtcResult,
    pub(super) create: unsafe extern "C" fn(
        *mut nvrtcProgram,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> nvrtcResult,
    pub(super) compile: unsafe extern "C" fn(nvrtcProgram, c_int, Texts) -> nvrtcResult,
    pub(super) destroy: unsafe extern "C" fn(*mut nvrtcProgram) -> nvrtcResult,
    pub(super) log: Product,
    pub(super) ptx: Product,
    pub(super) cubin: Product,
}

impl Library {
    pub(super) fn open(name: &str) -> Option<Self> {
        // SAFETY: NVRTC's initialisers ask nothing of a program.
        let library = Box::leak(Box::new(unsafe { libloading::Library::new(name) }.ok()?));
        // SAFETY: each field has the type that `nvrtc.h` gives its function, and the library is
        // never unloaded.
        unsafe {
            let product = |name: &str| {
                let size = *library.get(format!("nvrtcGet{name}Size").as_str()).ok()?;
                Some((size, *library.get(format!("nvrtcGet{name}").as_str()).ok()?))
            };
            Some(Self {
                version: *library.get("nvrtcVersion").ok()?,
                count_architectures: *library.get("nvrtcGetNumSupportedArchs").ok()?,
                architectures: *library.get("nvrtcGetSupportedArchs").ok()?,
                create: *library.get("nvrtcCreateProgram").ok()?,
                compile: *library.get("nvrtcCompileProgram").ok()?,
                destroy: *library.get("nvrtcDestroyProgram").ok()?,
                log: product("ProgramLog")?,
                ptx: product("PTX")?,
                cubin: product("CUBIN")?,
            })
        }
    }
}
