//! Builds the wasm modules: the engine, the CPU back end, and the masks and dialects on their own.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wasm_bindgen_cli_support::Bindgen;

use crate::reorder;
use crate::shell::{Run, command, copy, once, read, step, target};
use crate::toolchain::{Cross, Toolchain};

const TRIPLE: &str = "wasm32-unknown-unknown";
pub(crate) const WASM: Cross = Cross {
    triple: TRIPLE,
    folder: "wasm",
    conda_packages: "rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 binaryen",
    conda_folder: "rust",
};

pub(crate) const RELAXED: &str = "--features tokenrail-web-cpu/relaxed-simd";

/// Old releases predate the wasm features that Rust now uses. It saves only about 1% gzipped, which
/// is worth neither a risk nor an install.
const OLDEST_WASM_OPT: u32 = 120;

/// Each module that has JavaScript bindings: its crate, and the name of its script.
const BOUND: [(&str, &str); 3] = [
    ("tokenrail_web", "bindings"),
    ("tokenrail_web_dialects", "dialects-bindings"),
    ("tokenrail_web_masks", "masks-bindings"),
];

pub(crate) const BOUND_PACKAGES: &str =
    "--package tokenrail-web --package tokenrail-web-dialects --package tokenrail-web-masks";
pub(crate) const CPU_PACKAGE: &str = "--package tokenrail-web-cpu";

fn built(name: &str) -> PathBuf {
    target("wasm").join(format!("{TRIPLE}/wasm/{name}.wasm"))
}

/// Puts each module and its script in `dist`.
pub(crate) fn build(dist: &Path) -> Result<()> {
    let toolchain = Toolchain::find(WASM)?;
    step("building the wasm modules");
    let build = format!("build {BOUND_PACKAGES} --profile wasm");
    toolchain.cargo(&build)?.run()?;
    for (set, features) in [("simd128", ""), ("relaxed-simd", RELAXED)] {
        step(&format!("building the CPU module for {set}"));
        let build = format!("build {CPU_PACKAGE} --profile wasm {features}");
        toolchain.cargo(&build)?.run()?;
        write_cpu(set, &dist.join("cpu"))?;
    }
    for (name, script) in BOUND {
        let bindings = bind(&built(name), script, &toolchain)?;
        for file in [format!("{script}.js"), format!("{script}_bg.wasm")] {
            copy(&bindings.join(&file), &dist.join(file))?;
        }
    }
    Ok(())
}

/// Gives a folder that holds `SCRIPT.js` and `SCRIPT_bg.wasm`.
fn bind(built: &Path, script: &str, toolchain: &Toolchain) -> Result<PathBuf> {
    let optimizer = toolchain.program("wasm-opt");
    let inputs = format!("{:?} {optimizer:?}", fs::metadata(built)?.modified()?);
    let out = target(script);
    once(&out, inputs.as_bytes(), || {
        step(&format!("generating {script}"));
        Bindgen::new()
            .input_path(built)
            .out_name(script)
            .web(true)?
            .typescript(false)
            .omit_default_module_path(false)
            .remove_producers_section(true)
            .generate(&out)?;
        let module = out.join(format!("{script}_bg.wasm"));
        if let Err(error) = optimize(optimizer.as_deref(), &module) {
            eprintln!("note: the module works, but could be slightly smaller: {error:#}");
        }
        Ok(fs::write(&module, reorder::by_name(&read(&module)?)?)?)
    })?;
    Ok(out)
}

/// Writes the CPU module that was just built, with memory that is shared and with memory that isn't.
fn write_cpu(set: &str, out: &Path) -> Result<()> {
    fs::create_dir_all(out)?;
    let mut config = walrus::ModuleConfig::new();
    config.generate_producers_section(false);
    let mut module = config.parse(&read(&built("tokenrail_web_cpu"))?)?;
    // A module takes only the kind of memory that it declares. Its code suits both.
    for (suffix, is_shared) in [("-shared", true), ("", false)] {
        (module.memories.iter_mut()).for_each(|memory| memory.shared = is_shared);
        let ordered = reorder::by_name(&module.emit_wasm())?;
        fs::write(out.join(format!("{set}{suffix}.wasm")), ordered)?;
    }
    Ok(())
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
