//! Assembles the npm package and the page that uses it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

use crate::setup::{node_tool, npm};
use crate::shell::{Run, command, copy, copy_all, files, read, remove, root, step, target};
use crate::wasm;

/// Compiles all the TypeScript, the tests too, to `target/js`.
pub(crate) fn compile() -> Result<()> {
    let mut compile = node_tool("tsc", "--noEmit false")?;
    step("compiling TypeScript");
    remove(&target("js"))?;
    compile.run()
}

/// Lays out the package in `target/package` and the page in `target/site`, after [`compile`].
pub(crate) fn build() -> Result<()> {
    let (js, package, site) = (target("js"), target("package"), target("site"));
    remove(&package)?;
    remove(&site)?;
    compile()?;

    let dist = package.join("dist");
    copy_all(&js.join("web/ts"), "", &dist)?;
    wasm::build(&dist)?;
    let mut minify = command("node", "target/js/web/build/minify.js");
    minify.args(files(&dist, ".js")?).run()?;
    fs::write(package.join("package.json"), published_manifest()?)?;
    copy(
        &root().join("docs/javascript.md"),
        &package.join("README.md"),
    )?;
    for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&root().join(name), &package.join(name))?;
    }

    copy_all(&root().join("www/public"), "", &site)?;
    copy_all(&js.join("www/src"), ".js", &site)?;
    command("node", "target/js/www/build/libraries.js target/site").run()?;
    for suffix in [".js", ".wasm"] {
        copy_all(&dist, suffix, &site.join("tokenrail"))?;
    }
    remove(&site.join("tokenrail/node"))?;
    let mut release = command("node", "target/js/www/build/release.js");
    release.arg(&site).run()
}

/// The checkout's package.json, without what only building needs.
fn published_manifest() -> Result<String> {
    let mut manifest: Map<String, Value> =
        serde_json::from_slice(&read(&root().join("package.json"))?)?;
    manifest.retain(|key, _| !["scripts", "prettier", "devDependencies"].contains(&key.as_str()));
    Ok(serde_json::to_string_pretty(&manifest)? + "\n")
}

/// Makes the checkout itself the package, as npm has it do when it installs from a git URL.
pub(crate) fn dist() -> Result<()> {
    build()?;
    copy_all(&target("package/dist"), "", &root().join("dist"))
}

/// Builds the package, and gives the path of its tarball.
pub(crate) fn pack() -> Result<PathBuf> {
    build()?;
    let dist = root().join("dist");
    fs::create_dir_all(&dist)?;
    let mut pack = npm("pack --silent --pack-destination")?;
    let name = pack.arg(&dist).current_dir(target("package")).read()?;
    ensure!(
        name == format!("tokenrail-{}.tgz", env!("CARGO_PKG_VERSION")),
        "npm wrote {name}: package.json and Cargo.toml must give the same version"
    );
    println!("dist/{name}");
    Ok(dist.join(name))
}
