//! The back end, unchanged, on a driver and an NVRTC that run its kernels on the CPU.

#![cfg(test)]

mod extremes;
mod lifecycle;
mod model;
mod steps;

use std::sync::OnceLock;

use pollster::block_on;
use tokenrail_cuda::{Cuda, CudaBackend, Options};
use tokenrail_cuda_shim::Shim;
use tokenrail_plan::Backend;

fn shim() -> Option<&'static Shim> {
    Shim::load(env!("CARGO_TARGET_TMPDIR"))
}

fn cuda() -> Option<&'static Cuda> {
    static CUDA: OnceLock<Cuda> = OnceLock::new();
    let options = Options {
        graphs: true,
        cache: Some(shim()?.folder().join("tokenrail")),
    };
    Some(CUDA.get_or_init(|| Cuda::open(&options).unwrap()))
}

#[test]
fn the_conformance_suite_passes() {
    let Some(cuda) = cuda() else { return };
    let create = async |plan| Ok(Box::new(CudaBackend::new(cuda, plan)?) as Box<dyn Backend>);
    let verdicts = block_on(tokenrail_conformance::run(create, |_| {}));
    let failures: Vec<_> = verdicts.iter().filter(|v| v.failure.is_some()).collect();
    assert!(verdicts.iter().any(|v| v.name.starts_with("shortlists")));
    assert!(verdicts.len() > 100 && failures.is_empty(), "{failures:#?}");
}
