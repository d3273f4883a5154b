//! The machine code of our CUDA kernels beside llama.cpp's. It needs no GPU.

use std::fs;

use anyhow::{Result, ensure};

use super::peer;
use crate::setup;
use crate::shell::{Run, command, remove, step, target};

/// One release gives both sides the same compiler. llama.cpp's headers need cuBLAS's.
const TOOLKIT: &str =
    "cuda-version=12.9 cuda-nvcc-impl cuda-nvdisasm cuda-nvrtc cuda-cudart-dev libcublas-dev";
const MODULES: &str =
    "Matrix(Q4_0) Matrix(Q8_0) Matrix(Q4_K) Matrix(Q6_K) Attention(Q16) Prefill(Q16,";

pub(super) fn compare() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "`sass` needs Linux");
    let (tools, llama) = (setup::conda("cuda", TOOLKIT)?, peer::source()?);
    for architecture in ["75", "86"] {
        let folder = format!("sass/sm_{architecture}");
        step(&format!("compiling the hot kernels into target/{folder}"));
        let folder = target(&folder);
        remove(&folder)?;
        fs::create_dir_all(&folder)?;
        let ours = "run --quiet --package tokenrail-cuda --example machine_code";
        (command("cargo", ours).arg(&folder).arg(architecture))
            .args(MODULES.split(' '))
            .env("LD_LIBRARY_PATH", tools.join("lib"))
            .run()?;
        command(setup::python()?, "tests/bench/isa/cuda.py")
            .args([&folder, &llama, &tools])
            .run()?;
    }
    Ok(())
}
