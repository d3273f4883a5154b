//! Builds the wasm module and its JavaScript bindings.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wasm_bindgen_cli_support::Bindgen;

use crate::shell::{Run, command, once, step, target};
use crate::toolchain::{Cross, Toolchain};

const TRIPLE: &str = "wasm32-unknown-unknown";
pub(crate) const WASM: Cross = Cross {
    triple: TRIPLE,
    folder: "wasm",
    conda_packages: "rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 binaryen",
    conda_folder: "rust",
};

/// Old releases predate the wasm features that Rust now uses. It saves only about 1% gzipped, which
/// is worth neither a risk nor an install.
const OLDEST_WASM_OPT: u32 = 120;

/// Gives a folder that holds `bindings.js` and `bindings_bg.wasm`.
pub(crate) fn build() -> Result<PathBuf> {
    let toolchain = Toolchain::find(WASM)?;
    step("building the wasm module");
    toolchain
        .cargo("build --package tokenrail-web --profile wasm")?
        .run()?;
    let built = target("wasm").join(TRIPLE).join("wasm/tokenrail_web.wasm");
    let optimizer = toolchain.program("wasm-opt");
    let inputs = format!("{:?} {optimizer:?}", fs::metadata(&built)?.modified()?);

    let out = target("bindings");
    once(&out, inputs.as_bytes(), || {
        step("generating its bindings");
        Bindgen::new()
            .input_path(&built)
            .out_name("bindings")
            .web(true)?
            .typescript(false)
            .omit_default_module_path(false)
            .remove_name_section(true)
            .remove_producers_section(true)
            .generate(&out)?;
        if let Err(error) = optimize(optimizer.as_deref(), &out.join("bindings_bg.wasm")) {
            eprintln!("note: the module works, but could be slightly smaller: {error:#}");
        }
        Ok(())
    })?;
    Ok(out)
}

fn optimize(optimizer: Option<&Path>, module: &Path) -> Result<()> {
    let optimizer = optimizer.context("binaryen's wasm-opt is not on PATH")?;
    let version = command(optimizer, "--version").read()?;
    let version = version.split(' ').find_map(|word| word.parse::<u32>().ok());
    ensure!(
        version >= Some(OLDEST_WASM_OPT),
        "wasm-opt is older than version {OLDEST_WASM_OPT}"
    );
    step("running wasm-opt");
    let smaller = module.with_extension("opt");
    command(optimizer, "-O1")
        .arg(module)
        .arg("-o")
        .arg(&smaller)
        .read()?;
    Ok(fs::rename(smaller, module)?)
}
