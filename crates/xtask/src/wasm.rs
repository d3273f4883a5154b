//! Builds the wasm modules: the engine with its JavaScript bindings, and the CPU back end.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wasm_bindgen_cli_support::Bindgen;

use crate::reorder;
use crate::shell::{Run, command, once, read, step, target};
use crate::toolchain::{Cross, Toolchain};

const TRIPLE: &str = "wasm32-unknown-unknown";
pub(crate) const WASM: Cross = Cross {
    triple: TRIPLE,
    folder: "wasm",
    conda_packages: "rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 binaryen",
    conda_folder: "rust",
};

pub(crate) const INSTRUCTION_SETS: [&str; 2] = ["simd128", "relaxed-simd"];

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
            .remove_producers_section(true)
            .generate(&out)?;
        let module = out.join("bindings_bg.wasm");
        if let Err(error) = optimize(optimizer.as_deref(), &module) {
            eprintln!("note: the module works, but could be slightly smaller: {error:#}");
        }
        Ok(fs::write(&module, reorder::by_name(&read(&module)?)?)?)
    })?;
    Ok(out)
}

/// Gives a folder that holds the CPU module for one instruction set, with memory that is shared
/// and with memory that isn't.
pub(crate) fn build_cpu(set: &str) -> Result<PathBuf> {
    step(&format!("building the CPU module for {set}"));
    let mut cargo =
        Toolchain::find(WASM)?.cargo("build --package tokenrail-web-cpu --profile wasm")?;
    if set != "simd128" {
        cargo.args(["--features", set]);
    }
    cargo.run()?;
    let built = read(
        &target("wasm")
            .join(TRIPLE)
            .join("wasm/tokenrail_web_cpu.wasm"),
    )?;
    let out = target("cpu").join(set);
    once(&out, &built, || {
        fs::create_dir_all(&out)?;
        let mut config = walrus::ModuleConfig::new();
        config
            .generate_name_section(false)
            .generate_producers_section(false);
        let mut module = config.parse(&built)?;
        module.emit_wasm_file(out.join(format!("{set}-shared.wasm")))?;
        // A module takes only the kind of memory that it declares. Its code suits both.
        module
            .memories
            .iter_mut()
            .for_each(|memory| memory.shared = false);
        module.emit_wasm_file(out.join(format!("{set}.wasm")))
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
    command(optimizer, "-O1 --debuginfo")
        .arg(module)
        .arg("-o")
        .arg(&smaller)
        .read()?;
    Ok(fs::rename(smaller, module)?)
}
