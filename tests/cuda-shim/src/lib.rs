//! For tests: a `libcuda.so` and a `libnvrtc.so` that run CUDA kernels on the CPU.
//!
//! They lie underneath cudarc, so a back end runs on them unchanged. The compiler is g++, and a
//! thread is a fiber. The driver defers work until it is waited for, and fails a kernel that:
//!
//! - reaches outside an allocation or an array, or uses a misaligned pointer;
//! - reads memory that nothing wrote;
//! - races with another thread, in shared or in global memory, or with the kernel before it;
//! - touches the target of an asynchronous copy before the thread that began it has waited;
//! - splits a warp at a shuffle or a matrix instruction, or a block at a barrier;
//! - is past CUDA's limits on grids, blocks or shared memory.
//!
//! A process plays another machine with `SHIM_DRIVER` (12040), `SHIM_NVRTC` (12), `SHIM_DEVICES` (1),
//! `SHIM_ARCHITECTURE` (75), `SHIM_MEBIBYTES` (8192), `SHIM_GRAPHS` (1), `SHIM_BROKEN` (0) and
//! `SHIM_NAME`.
//!
//! The source is in `cpp/`. It needs Linux on x86-64.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use libloading::Library;
use tokenrail_test_support::skip;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../cpp/", $name)))),*] };
}

const SOURCES: [(&str, &str); 7] = sources!(
    "driver.cpp",
    "memory.cpp",
    "nvrtc.cpp",
    "prelude.h",
    "shim.h",
    "threads.cpp",
    "warp.h"
);

/// The two libraries, built.
#[derive(Debug)]
pub struct Shim {
    folder: PathBuf,
    tally: extern "C" fn() -> Tally,
}

/// What a thread has asked of the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Tally {
    /// Launched one by one.
    pub kernels: i64,
    /// Graphs captured.
    pub captures: i64,
    /// Graphs launched.
    pub replays: i64,
    /// Allocations, less those that it has freed.
    pub allocations: i64,
    /// Copied from the device.
    pub bytes_read: i64,
    /// Waits for all of a stream's work.
    pub full_waits: i64,
}

impl Shim {
    /// Builds them under a test's `CARGO_TARGET_TMPDIR` unless they are there, and loads them, so
    /// that cudarc finds them by name. Where that can't be done, the test is [skipped](skip).
    pub fn load(scratch: &str) -> Option<&'static Self> {
        static SHIM: OnceLock<io::Result<Shim>> = OnceLock::new();
        let shim = SHIM.get_or_init(|| {
            let folder = build(Path::new(scratch))?;
            let driver = preload(&folder.join("libcuda.so"))?;
            preload(&folder.join("libnvrtc.so"))?;
            // SAFETY: that is its type in `driver.cpp`.
            let tally = *unsafe { driver.get("shim_tally") }.map_err(io::Error::other)?;
            Ok(Self { folder, tally })
        });
        let explain = |error: &&io::Error| skip(format!("no CUDA shim: {error}"));
        shim.as_ref().inspect_err(explain).ok()
    }

    /// What another process needs in `LD_LIBRARY_PATH`. It changes with the shim's source, so kernels
    /// may be cached in it.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Of the calling thread.
    pub fn tally(&self) -> Tally {
        (self.tally)()
    }
}

/// Loads a library for good. The loader then gives it to whoever asks for its name.
pub fn preload(path: &Path) -> io::Result<&'static Library> {
    // SAFETY: the shim and NVRTC have initialisers that ask nothing of a program.
    let library = unsafe { Library::new(path) };
    let library = library.map_err(|error| io::Error::other(format!("{error:?}")))?;
    Ok(Box::leak(Box::new(library)))
}

fn build(scratch: &Path) -> io::Result<PathBuf> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        return Err(io::Error::other("it needs Linux on x86-64"));
    }
    let mut hash = DefaultHasher::new();
    SOURCES.hash(&mut hash);
    let folder = scratch.join(format!("cuda-shim-{:016x}", hash.finish()));
    fs::create_dir_all(&folder)?;
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;
    if folder.join("built").exists() {
        return Ok(folder);
    }
    for (name, text) in SOURCES {
        fs::write(folder.join(name), text)?;
    }
    let libraries = [
        ("libcuda.so", "-O2 driver.cpp memory.cpp threads.cpp"),
        ("libnvrtc.so", "nvrtc.cpp"),
    ];
    for (name, inputs) in libraries {
        let flags = format!("-std=c++17 -shared -fPIC -Wall -Wl,-soname,{name} -o {name} {inputs}");
        let mut compiler = Command::new("g++");
        compiler.args(flags.split(' ')).current_dir(&folder);
        let missing = |error| io::Error::other(format!("g++ did not run: {error}"));
        let output = compiler.output().map_err(missing)?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        }
    }
    fs::write(folder.join("built"), "")?;
    Ok(folder)
}
