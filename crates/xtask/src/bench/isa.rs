//! The machine code of our WGSL kernels beside llama.cpp's. It needs no GPU.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::peer;
use crate::setup;
use crate::shell::{Run, command, files, remove, step, target};

pub(super) fn compare() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "`isa` needs Linux, for RADV");
    let (radv, llama) = (radv()?, peer::source()?);
    let tools = setup::conda("isa", "mesa-lavapipe spirv-tools")?;
    setup::node_modules()?;

    step("compiling the hot kernels for RDNA2, into target/isa");
    let (dir, listing) = (target("isa"), target("isa/kernels.txt"));
    remove(&dir)?;
    fs::create_dir_all(dir)?;
    let list = "run --quiet --package tokenrail-shaders --example hot_kernels";
    command("cargo", list)
        .stdout(fs::File::create(&listing)?)
        .run()?;
    command(setup::python()?, "tests/bench/isa/main.py")
        .args([listing, llama, tools, radv])
        .run()
}

/// The manifest of Mesa's driver for AMD's GPUs.
fn radv() -> Result<PathBuf> {
    let installed = || {
        let manifests = files(Path::new("/usr/share/vulkan/icd.d"), ".json").ok()?;
        let is_radv = |path: &PathBuf| path.to_string_lossy().contains("radeon");
        manifests.into_iter().rfind(is_radv)
    };
    let install = || setup::apt("mesa-vulkan-drivers libvulkan1").ok();
    let found = installed().or_else(|| install().and_then(|()| installed()));
    found.context("RADV is missing: install Mesa's Vulkan drivers")
}
