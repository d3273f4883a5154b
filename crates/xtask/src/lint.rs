//! `cargo xtask lint`: every formatter, linter and type checker, the quick ones first.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::setup::{self, node_tool};
use crate::shell::{Run, command, files, root, step};
use crate::toolchain::Toolchain;
use crate::wasm::WASM;

pub(crate) fn run() -> Result<()> {
    let python = setup::python()?;
    let scripts = files(&root().join("tests"), ".py")?;
    let python_tool = |args: &str| {
        let mut tool = command(&python, args);
        tool.args(&scripts);
        tool
    };
    let deny_warnings = |mut clippy: Command| {
        clippy.args(["--", "-D", "warnings"]);
        clippy
    };
    let native = command("cargo", "clippy --workspace --all-targets");
    let toolchain = Toolchain::find(WASM)?;
    let wasm = toolchain.cargo("clippy --package tokenrail-web --package tokenrail-web-cpu")?;
    let relaxed = toolchain.cargo("clippy --package tokenrail-web-cpu --features relaxed-simd")?;
    let web_files = "web www tests/browser tests/bench eslint.config.js package.json tsconfig.json";
    let checks = [
        ("rustfmt", command("cargo", "fmt --all --check")),
        (
            "Prettier",
            node_tool("prettier", &format!("--check {web_files}"))?,
        ),
        ("tsc", node_tool("tsc", "")?),
        ("ESLint", node_tool("eslint", "--max-warnings 0")?),
        ("ruff format", python_tool("-m ruff format --check")),
        ("ruff", python_tool("-m ruff check")),
        ("mypy", python_tool("-m mypy --strict")),
        ("clippy", deny_warnings(native)),
        ("clippy for wasm", deny_warnings(wasm)),
        ("clippy for relaxed SIMD", deny_warnings(relaxed)),
    ];

    let mut failed = Vec::new();
    for (name, mut check) in checks {
        step(name);
        if let Err(error) = check.run() {
            eprintln!("{error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}
