//! Finds or installs a Rust that can build for another target.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::setup::conda;
use crate::shell::{Run, command, target, which};

/// A target other than the machine's own.
#[derive(Clone, Copy)]
pub(crate) struct Cross {
    pub(crate) triple: &'static str,
    /// Under `target/`, for what is built.
    pub(crate) folder: &'static str,
    /// For machines whose own Rust can't get the target.
    pub(crate) conda_packages: &'static str,
    /// Under `target/tools/`, for those.
    pub(crate) conda_folder: &'static str,
}

/// A Rust that has some other target.
pub(crate) struct Toolchain {
    /// Where its programs are, if it is not the machine's own.
    bin: Option<PathBuf>,
    cross: Cross,
}

impl Toolchain {
    /// The machine's own Rust if it has the target or rustup can add it, or else conda-forge's.
    pub(crate) fn find(cross: Cross) -> Result<Self> {
        let Cross {
            triple,
            conda_folder,
            ..
        } = cross;
        let libraries = command("rustc", "--print target-libdir --target")
            .arg(triple)
            .read()?;
        let add_target = || command("rustup", "target add").arg(triple).read().is_ok();
        if Path::new(&libraries).is_dir()
            || (!target("tools").join(conda_folder).exists() && add_target())
        {
            return Ok(Self { bin: None, cross });
        }
        let prefix = conda(conda_folder, cross.conda_packages)
            .with_context(|| format!("Rust lacks a target: run `rustup target add {triple}`"))?;
        Ok(Self {
            bin: Some(prefix.join("bin")),
            cross,
        })
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        self.bin
            .as_ref()
            .map_or_else(|| which(name), |bin| Some(bin.join(name)))
    }

    /// A cargo command for the target. It has a target folder of its own, since two
    /// toolchains in one would rebuild each other's work.
    pub(crate) fn cargo(&self, args: &str) -> Result<Command> {
        let mut cargo = command(self.program("cargo").context("cargo is not on PATH")?, args);
        cargo
            .args(["--target", self.cross.triple, "--target-dir"])
            .arg(target(self.cross.folder));
        // These would replace the flags in .cargo/config.toml, and turn SIMD off.
        cargo
            .env_remove("RUSTFLAGS")
            .env_remove("CARGO_ENCODED_RUSTFLAGS");
        // What ships is not compiled by clippy, which leaves out some optimisation.
        cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
        // A panic names its file, which must not give away the builder's home folder.
        if let Some(home) = env::var_os("CARGO_HOME") {
            let sources = Path::new(&home).join("registry/src");
            for registry in fs::read_dir(sources).into_iter().flatten() {
                let flag = format!("--remap-path-prefix={}=", registry?.path().display());
                let (triple, flag) = (self.cross.triple, Value::from(flag));
                cargo.arg(format!("--config=target.{triple}.rustflags=[{flag}]"));
            }
        }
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
