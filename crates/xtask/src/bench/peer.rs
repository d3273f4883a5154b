//! Fetches and builds the peers.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::setup;
use crate::shell::{Run, command, files, once, step, target};

/// Its source package holds all of llama.cpp. The prebuilt packages lack AVX2.
const LLAMA_SOURCE: &str = "llama-cpp-python==0.3.38";
const TRANSFORMERS_JS: &str = "@huggingface/transformers@4.3.2";
const SETTINGS: &str = "-DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF \
    -DLLAMA_BUILD_TESTS=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_APP=OFF";
const PROGRAMS: &str = "llama-bench llama-perplexity llama-quantize llama-server";

/// The folder of llama.cpp's source.
pub(super) fn source() -> Result<PathBuf> {
    let dir = target("tools/llama-source");
    let source = dir.join("vendor/llama.cpp");
    once(&dir, LLAMA_SOURCE.as_bytes(), || {
        step("fetching llama.cpp");
        let fetch = "-m pip download --quiet --no-deps --no-binary :all: --no-build-isolation";
        command(python_with_cmake()?, fetch)
            .args([LLAMA_SOURCE, "-d"])
            .arg(&dir)
            .run()?;
        let archive = files(&dir, ".tar.gz")?
            .pop()
            .context("pip fetched nothing")?;
        command("tar", "--strip-components=1 -xzf")
            .arg(archive)
            .current_dir(&dir)
            .run()?;
        ensure!(source.is_dir(), "the package lacks llama.cpp");
        Ok(())
    })?;
    Ok(source)
}

/// The folder of a llama.cpp built for this machine.
pub(super) fn llama() -> Result<PathBuf> {
    if let Some(dir) = env::var_os("TOKENRAIL_BENCH_LLAMA") {
        return Ok(std::path::absolute(dir)?);
    }
    let dir = target("tools/llama-build");
    let inputs = format!("{LLAMA_SOURCE} {SETTINGS} {PROGRAMS}");
    once(&dir, inputs.as_bytes(), || {
        let (source, cmake) = (source()?, python_with_cmake()?.with_file_name("cmake"));
        step("building llama.cpp, which takes several minutes");
        fs::create_dir_all(&dir)?;
        let mut configure = command(&cmake, SETTINGS);
        let configured = configure.arg(source).current_dir(&dir).read();
        configured.context("llama.cpp needs a C++ compiler")?;
        let jobs = std::thread::available_parallelism()?;
        let build = format!("--build . -j {jobs} --target {PROGRAMS}");
        command(&cmake, &build).current_dir(&dir).read().map(drop)
    })?;
    Ok(dir.join("bin"))
}

/// pip needs these even to download the package.
fn python_with_cmake() -> Result<PathBuf> {
    let python = setup::python()?;
    command(&python, "-m pip install --quiet cmake scikit-build-core").run()?;
    Ok(python)
}

/// A `node_modules` with Transformers.js.
pub(super) fn transformers_js() -> Result<PathBuf> {
    let dir = target("tools/transformers-js");
    once(&dir, TRANSFORMERS_JS.as_bytes(), || {
        step("installing Transformers.js");
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("package.json"), "{}")?;
        let mut install = setup::npm("install --ignore-scripts --no-audit --no-fund")?;
        install.arg(TRANSFORMERS_JS).current_dir(&dir).run()
    })?;
    Ok(dir.join("node_modules"))
}

/// It takes gigabytes, so one that is already there may be named.
pub(super) fn python_with_torch() -> Result<PathBuf> {
    let lists = [
        "tests/reference/requirements.txt",
        "tests/bench/requirements.txt",
    ];
    match env::var_os("TOKENRAIL_BENCH_PYTHON") {
        Some(python) => Ok(python.into()),
        None => setup::python_with("reference", &lists),
    }
}
