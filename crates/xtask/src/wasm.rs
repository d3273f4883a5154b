//! Builds the wasm module and its JavaScript bindings.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use wasm_bindgen_cli_support::Bindgen;

use crate::setup::conda;
use crate::shell::{Run, command, once, step, target, which};

const TRIPLE: &str = "wasm32-unknown-unknown";
/// For machines whose own Rust can't get the target.
const CONDA_TOOLCHAIN: &str = "rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 binaryen";

/// Old releases predate the wasm features that Rust now uses. It saves only about 1% gzipped, which
/// is worth neither a risk nor an install.
const OLDEST_WASM_OPT: u32 = 120;

/// A Rust that has the wasm target.
pub(crate) struct Toolchain {
    /// Where its programs are, if it is not the machine's own.
    bin: Option<PathBuf>,
}

impl Toolchain {
    /// The machine's own Rust if it has the target or rustup can add it, or else conda-forge's.
    pub(crate) fn find() -> Result<Self> {
        let libraries = command("rustc", "--print target-libdir --target")
            .arg(TRIPLE)
            .read()?;
        let add_target = || command("rustup", "target add").arg(TRIPLE).read().is_ok();
        if Path::new(&libraries).is_dir() || (!target("tools/rust").exists() && add_target()) {
            return Ok(Self { bin: None });
        }
        let prefix = conda("rust", CONDA_TOOLCHAIN).with_context(|| {
            format!("Rust lacks the wasm target: run `rustup target add {TRIPLE}`")
        })?;
        Ok(Self {
            bin: Some(prefix.join("bin")),
        })
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        self.bin
            .as_ref()
            .map_or_else(|| which(name), |bin| Some(bin.join(name)))
    }

    /// A cargo command for the wasm target. It has a target folder of its own, since two
    /// toolchains in one would rebuild each other's work.
    pub(crate) fn cargo(&self, args: &str) -> Result<Command> {
        let mut cargo = command(self.program("cargo").context("cargo is not on PATH")?, args);
        cargo
            .args(["--target", TRIPLE, "--target-dir"])
            .arg(target("wasm"));
        // These would replace the flags in .cargo/config.toml, and turn SIMD off.
        cargo
            .env_remove("RUSTFLAGS")
            .env_remove("CARGO_ENCODED_RUSTFLAGS");
        if let Some(bin) = &self.bin {
            let path = env::var_os("PATH").unwrap_or_default();
            let path = [bin.clone()].into_iter().chain(env::split_paths(&path));
            cargo
                .env("PATH", env::join_paths(path)?)
                .env_remove("CARGO");
        }
        Ok(cargo)
    }
}

/// Gives a folder that holds `bindings.js` and `bindings_bg.wasm`.
pub(crate) fn build() -> Result<PathBuf> {
    let toolchain = Toolchain::find()?;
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
