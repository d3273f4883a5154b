//! `cargo xtask lint`: every formatter, linter and type checker.

use std::process::Command;
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use crate::setup::{self, node_tool};
use crate::shell::{Run, command, files, root, step};
use crate::toolchain::{Cross, Toolchain};
use crate::wasm::{BOUND_PACKAGES, CPU_PACKAGE, RELAXED, WASM};

const MACOS: Cross = Cross {
    triple: "aarch64-apple-darwin",
    folder: "macos",
    conda_packages: "rust=1.96.0 rust-std-aarch64-apple-darwin=1.96.0",
    conda_folder: "rust-macos",
};

type Checks = Vec<(&'static str, Command)>;

pub(crate) fn run() -> Result<()> {
    // The scripts' tools are slow to install, and each uses one core.
    let (rust, scripts) = thread::scope(|scope| {
        let scripts = scope.spawn(|| script_checks().map(failures));
        (rust_failures(), scripts.join())
    });
    let scripts = scripts.map_err(|_| anyhow!("checking the scripts panicked"))?;
    let failed = [rust?, scripts?].concat();
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

/// Runs them all, and names those that failed.
fn failures(checks: Checks) -> Vec<&'static str> {
    let mut failed = Vec::new();
    for (name, mut check) in checks {
        step(name);
        if let Err(error) = check.run() {
            eprintln!("{error:#}");
            failed.push(name);
        }
    }
    failed
}

fn rust_failures() -> Result<Vec<&'static str>> {
    let mut failed = failures(rust_checks()?);
    step("clippy");
    if let Err(error) = native_clippy() {
        eprintln!("{error:#}");
        failed.push("clippy");
    }
    Ok(failed)
}

/// Where clippy is the compiler, as in CI, building the tests lints all the code on the way.
fn native_clippy() -> Result<()> {
    let wrapper = env::var_os("RUSTC_WORKSPACE_WRAPPER");
    if wrapper.is_none_or(|wrapper| wrapper != "clippy-driver") {
        return command("cargo", "clippy --workspace --all-targets -- -D warnings").run();
    }
    command("cargo", "test --workspace --no-run").run()?;
    // Cargo repeats the warnings of what is already built.
    let lines = command("cargo", "test --workspace --no-run --message-format json").read()?;
    for line in lines.lines() {
        let line: Value = serde_json::from_str(line)?;
        ensure!(line["reason"] != "compiler-message", "there are warnings");
    }
    Ok(())
}

fn rust_checks() -> Result<Checks> {
    let deny_warnings = |mut clippy: Command| {
        clippy.args(["--", "-D", "warnings"]);
        clippy
    };
    let toolchain = Toolchain::find(WASM)?;
    // These share the macros that they build, with each other and with the modules' own build.
    let web = format!("clippy {BOUND_PACKAGES} {CPU_PACKAGE} --profile wasm");
    let wasm = toolchain.cargo(&web)?;
    let relaxed = toolchain.cargo(&format!("{web} {RELAXED}"))?;
    // These hold all the code that is only for macOS. The binary would need Apple's C headers.
    let macos = Toolchain::find(MACOS)?
        .cargo("clippy --package tokenrail-metal --package tokenrail-cpu")?;
    Ok(vec![
        ("rustfmt", command("cargo", "fmt --all --check")),
        ("clippy for wasm", deny_warnings(wasm)),
        ("clippy for relaxed SIMD", deny_warnings(relaxed)),
        ("clippy for macOS", deny_warnings(macos)),
    ])
}

fn script_checks() -> Result<Checks> {
    let python = setup::python()?;
    let scripts = files(&root().join("tests"), ".py")?;
    let python_tool = |args: &str| {
        let mut tool = command(&python, args);
        tool.args(&scripts);
        tool
    };
    let web_files = "web www examples tests/apps tests/browser tests/bench tests/clients tests/reference eslint.config.js package.json tsconfig.json";
    Ok(vec![
        (
            "Prettier",
            node_tool("prettier", &format!("--check {web_files}"))?,
        ),
        ("tsc", node_tool("tsc", "")?),
        ("ESLint", node_tool("eslint", "--max-warnings 0")?),
        ("ruff format", python_tool("-m ruff format --check")),
        ("ruff", python_tool("-m ruff check")),
        ("mypy", python_tool("-m mypy --strict")),
    ])
}
