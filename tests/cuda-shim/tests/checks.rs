//! The shim notices each kind of fault that it says it does.

use std::ffi::CString;

use cudarc::driver::{DriverError, result as driver, sys};
use cudarc::nvrtc::result as nvrtc;
use tokenrail_cuda_shim::Shim;

/// Runs two blocks of a kernel, and gives its words.
fn run(module: sys::CUmodule, name: &str, threads: u32) -> Result<[u32; 64], DriverError> {
    // SAFETY: the shim checks every call, and the host's arrays outlive the wait.
    unsafe {
        let kernel = driver::module::get_function(module, CString::new(name).unwrap_or_default())?;
        let stream = driver::stream::create(driver::stream::StreamKind::NonBlocking)?;
        let (mut address, mut words) = (driver::malloc_sync(4 * 64)?, [0u32; 64]);
        driver::memcpy_htod_async(address, &[0u32; 63], stream)?;
        let parameters = &mut [(&raw mut address).cast()];
        let config = sys::CUlaunchConfig {
            gridDimX: 2,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            hStream: stream,
            ..std::mem::zeroed()
        };
        sys::cuLaunchKernelEx(
            &config,
            kernel,
            parameters.as_mut_ptr(),
            std::ptr::null_mut(),
        )
        .result()?;
        driver::memcpy_dtoh_async(&mut words, address, stream)?;
        driver::stream::synchronize(stream).map(|()| words)
    }
}

#[test]
fn a_sound_kernel_runs_and_each_faulty_one_is_stopped() {
    if Shim::load(env!("CARGO_TARGET_TMPDIR")).is_none() {
        return;
    }
    let source = CString::new(include_str!("faulty.cu")).unwrap();
    driver::init().unwrap();
    // SAFETY: the image is whole, and the shim checks the rest.
    let module = unsafe {
        driver::ctx::set_current(driver::primary_ctx::retain(0).unwrap()).unwrap();
        let program = nvrtc::create_program(&source, None).unwrap();
        nvrtc::compile_program(program, &["--gpu-architecture=sm_75"]).unwrap();
        driver::module::load_data(nvrtc::get_ptx(program).unwrap().as_ptr().cast()).unwrap()
    };
    let expected = std::array::from_fn(|thread| 63 - (thread as u32 ^ 1));
    assert_eq!(run(module, "sound", 64), Ok(expected));
    // In the PTX manual's figure, a matrix's 32 words go to the lanes in order.
    let word =
        |thread: usize, square: u8| thread as u8 / 32 * 128 + 32 * square + thread as u8 % 32;
    let expected = std::array::from_fn(|at| u32::from_le_bytes([0, 1, 2, 3].map(|s| word(at, s))));
    assert_eq!(run(module, "squares", 64), Ok(expected));
    for (name, threads, cause) in [
        ("sound", 128, "most_threads"),
        ("past_the_end", 64, "outside any allocation, in thread 63"),
        ("wild", 64, "outside the device's memory"),
        ("misaligned", 64, "misaligned"),
        ("unwritten", 64, "read of memory that nothing wrote"),
        ("blocks_race", 64, "race in global memory"),
        ("hasty", 64, "race with an earlier kernel"),
        ("prefetches_too_far", 64, "prefetch outside any allocation"),
        ("past_an_array", 64, "outside its array"),
        ("stale_shared", 64, "shared memory that nothing wrote"),
        ("reads_early", 64, "race in shared memory, in thread 1 "),
        ("writes_early", 64, "race in shared memory, in thread 63"),
        ("never_waits", 64, "a copy that was not waited for"),
        ("waits_alone", 64, "race in shared memory, in thread 0 "),
        ("crooked_copy", 64, "misaligned operand"),
        ("global_squares", 64, "operand outside shared memory"),
        ("counts_early", 64, "race in shared memory, in thread 0 "),
        ("greedy", 64, "too much shared memory"),
        ("split_warp", 64, "lanes parted ways"),
        ("split_block", 64, "missed a barrier"),
    ] {
        let error = run(module, name, threads).expect_err(name).to_string();
        assert!(error.replace('\\', "").contains(cause), "{name}: {error}");
    }
}
