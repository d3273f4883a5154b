//! `cargo xtask test --only arm`: the CPU back end's tests for 64-bit Arm, emulated on Linux.

use anyhow::{Context, Result};

use crate::setup::apt;
use crate::shell::{Run, step, which};
use crate::toolchain::{Cross, Toolchain};

pub(crate) const ARM: Cross = Cross {
    triple: "aarch64-unknown-linux-gnu",
    folder: "arm",
    conda_packages: "rust=1.96.0 rust-std-aarch64-unknown-linux-gnu=1.96.0",
    conda_folder: "rust-arm",
};
const LINKER: &str = "aarch64-linux-gnu-gcc";
const EMULATOR: &str = "qemu-aarch64";
const DEBIAN_PACKAGES: &str = "gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user";

pub(crate) fn test() -> Result<()> {
    if which(LINKER).is_none() || which(EMULATOR).is_none() {
        apt(DEBIAN_PACKAGES).with_context(|| format!("install {DEBIAN_PACKAGES}"))?;
    }
    let toolchain = Toolchain::find(ARM)?;
    step("running the CPU back end's tests under qemu");
    // This CPU has i8mm, so the tests meet `neon-i8mm`, `neon-dot` and `portable`.
    let runner = format!("{EMULATOR} -cpu max,pauth=off,sve=off -L /usr/aarch64-linux-gnu");
    toolchain
        .cargo("test --release --tests -p tokenrail-cpu -p tokenrail-cpu-kernels")?
        .args(["--", "--show-output"])
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", LINKER)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", runner)
        .run()
}
