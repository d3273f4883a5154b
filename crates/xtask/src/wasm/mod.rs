//! Builds the wasm modules: the engine and its parts, the CPU back end, and the masks, dialects
//! and routes on their own.

mod links;
mod memory;
mod module;
mod order;
mod split;
mod uniform;
mod write;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use wasm_bindgen_cli_support::Bindgen;

use crate::shell::{Run, copy_all, once, read, step, target};
use crate::toolchain::{Cross, Toolchain};
use links::Links;
use memory::Image;
use module::Module;
use split::Split;
use write::Writer;

const TRIPLE: &str = "wasm32-unknown-unknown";
pub(crate) const WASM: Cross = Cross {
    triple: TRIPLE,
    folder: "wasm",
    conda_packages: "rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0",
    conda_folder: "rust",
};

pub(crate) const RELAXED: &str = "--features tokenrail-web-cpu/relaxed-simd";

/// Each module that has JavaScript bindings: its crate, the name of its script, and whether it is
/// split. Those that are not have callers that can't wait for a part.
const BOUND: [(&str, &str, bool); 4] = [
    ("tokenrail_web", "bindings", true),
    ("tokenrail_web_dialects", "dialects-bindings", false),
    ("tokenrail_web_masks", "masks-bindings", false),
    ("tokenrail_web_routes", "routes-bindings", false),
];

pub(crate) const BOUND_PACKAGES: &str = "--package tokenrail-web --package tokenrail-web-dialects \
                                         --package tokenrail-web-masks --package tokenrail-web-routes";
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
    // A stored prefix is good for one build's stamp, and the CPU module decides its bytes too.
    let cpu = read(&built("tokenrail_web_cpu"))?;
    for (name, script, has_parts) in BOUND {
        let linked = read(&built(name))?;
        let mut stamp = DefaultHasher::new();
        (
            &linked,
            &cpu,
            fs::metadata(env::current_exe()?)?.modified()?,
        )
            .hash(&mut stamp);
        let out = target(script);
        once(&out, &stamp.finish().to_le_bytes(), || {
            step(&format!("generating {script}"));
            bind(name, script, &out)?;
            finish([&linked, &cpu], &out, script, has_parts)
        })?;
        for suffix in [".js", ".wasm"] {
            copy_all(&out, suffix, dist)?;
        }
    }
    Ok(())
}

/// Writes `SCRIPT.js` and `SCRIPT_bg.wasm`.
fn bind(name: &str, script: &str, out: &Path) -> Result<()> {
    Bindgen::new()
        .input_path(built(name))
        .out_name(script)
        .web(true)?
        .typescript(false)
        .omit_default_module_path(false)
        // `links` knows functions by the linker's names.
        .demangle(false)
        .generate(out)
}

/// Makes the module that was bound as small as it can be, and puts its parts beside it.
fn finish([linked, cpu]: [&[u8]; 2], out: &Path, script: &str, has_parts: bool) -> Result<()> {
    let path = &out.join(format!("{script}_bg.wasm"));
    let (links, bound) = (Links::read(linked)?, read(path)?);
    let module = Module::parse(&bound)?;
    let split = Split::new(&module, &links, has_parts)?;
    let mut stamp = DefaultHasher::new();
    (&bound, &split, cpu).hash(&mut stamp);
    let stamp = format!("memory of build {:016x}", stamp.finish());
    let (writer, image) = (
        Writer::new(&module, &split, &stamp)?,
        Image::new(&module, &links)?,
    );
    write_ordered(path, &writer.main(&image.of_main(&split)?)?)?;
    let script = out.join(format!("{script}.js"));
    fs::write(&script, writer.script(fs::read_to_string(&script)?)?)?;
    for (name, part) in tokenrail_parts::NAMES.iter().zip(&split.parts) {
        let path = path.with_file_name(format!("parts/{name}.wasm"));
        write_ordered(&path, &writer.part(part, &image.of_part(part)?)?)?;
    }
    Ok(())
}

fn write_ordered(path: &Path, module: &[u8]) -> Result<()> {
    let ordered = order::by_likeness(module)?;
    wasmparser::validate(&ordered).with_context(|| format!("{} is invalid", path.display()))?;
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, ordered)?)
}

/// Writes the CPU module that was just built, with memory that is shared and with memory that isn't.
fn write_cpu(set: &str, out: &Path) -> Result<()> {
    let mut module = walrus::Module::from_buffer(&read(&built("tokenrail_web_cpu"))?)?;
    // A module takes only the kind of memory that it declares. Its code suits both.
    for (suffix, is_shared) in [("-shared", true), ("", false)] {
        (module.memories.iter_mut()).for_each(|memory| memory.shared = is_shared);
        write_ordered(
            &out.join(format!("{set}{suffix}.wasm")),
            &module.emit_wasm(),
        )?;
    }
    Ok(())
}
