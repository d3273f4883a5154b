//! The wait for a first token behind one image, beside llama.cpp's and Transformers.js's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use serde_json::Value;

use super::peer::{self, python_with_torch, transformers_js};
use super::{Options, spread};
use crate::shell::{Run, command, once, read, root, step, target};
use crate::{package, setup};

/// Each type of GGUF, and the nearest that Transformers.js runs in wasm. The first is its default.
const TYPES: [(&str, &str); 2] = [("Q8_0", "q8"), ("F16", "fp32")];

/// Where the two sides run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Place {
    Native,
    Browser,
}

pub(super) fn compare(options: &Options, rounds: u32) -> Result<()> {
    let model = setup::test_vision()?;
    let wanted = |place| options.place.is_none_or(|only| only == place);
    let side = |name: &str, program: &Path, files: &[PathBuf; 2]| {
        let mut node = command("node", "target/js/tests/bench/images.js");
        node.arg(name).arg(program);
        node.arg(options.threads.to_string()).args(files);
        node
    };
    for kind in options.types.as_deref().unwrap_or("Q8_0").split(',') {
        let Some((_, dtype)) = TYPES.into_iter().find(|(known, _)| *known == kind) else {
            bail!("for images, `--types` takes Q8_0 and F16, not `{kind}`");
        };
        let files = converted(&model, kind)?;
        if wanted(Place::Native) {
            setup::node_tool("tsc", "--noEmit false")?.run()?;
            let llama = peer::llama()?.join("llama-server");
            let ours = side("serve", &setup::binary()?, &files);
            let theirs = side("llama-server", &llama, &files);
            race(kind, &format!("llama.cpp {kind}"), [ours, theirs], rounds)?;
        }
        if wanted(Place::Browser) {
            package::build()?;
            let (browser, peer) = (setup::browser()?, [exported(&model)?, transformers_js()?]);
            let ours = side("package", &browser, &files);
            let mut theirs = side("transformers", &browser, &peer);
            theirs.arg(dtype);
            let name = format!("Transformers.js {dtype}");
            race(kind, &name, [ours, theirs], rounds)?;
        }
    }
    Ok(())
}

/// Runs our side and theirs in turn. The tokens and replies show that both did the same work.
fn race(kind: &str, peer: &str, mut sides: [Command; 2], rounds: u32) -> Result<()> {
    println!("\nSeconds to the first token behind one image, median of {rounds} rounds");
    let mut turns = Vec::new();
    for _ in 0..rounds {
        let [ours, theirs] = &mut sides;
        turns.push([Turn::take(ours)?, Turn::take(theirs)?]);
    }
    println!("{:<22}seconds  tokens  reply", "side");
    for (side, name) in [&format!("tokenrail {kind}"), peer].into_iter().enumerate() {
        let [_, seconds, _] = spread(turns.iter().map(|turn| turn[side].seconds));
        let Turn { tokens, reply, .. } = &turns[0][side];
        println!("{name:<22}{seconds:>7.2}{tokens:>8}  {reply:?}");
    }
    let [least, ratio, most] = spread(turns.iter().map(|t| t[0].seconds / t[1].seconds));
    println!("{:<22}{ratio:>7.2}  ({least:.2} to {most:.2})", "ratio");
    Ok(())
}

struct Turn {
    seconds: f64,
    /// Of the prompt.
    tokens: u64,
    reply: String,
}

impl Turn {
    fn take(side: &mut Command) -> Result<Self> {
        let printed: Value = serde_json::from_str(&side.read()?)?;
        let parsed = || {
            Some(Self {
                seconds: printed["seconds"].as_f64().filter(|time| *time > 0.0)?,
                tokens: printed["promptTokens"].as_u64()?,
                reply: printed["reply"].as_str()?.trim().to_owned(),
            })
        };
        parsed().with_context(|| format!("a side wrote no reply: {printed}"))
    }
}

/// The model and its encoder, from llama.cpp's converter.
fn converted(model: &Path, kind: &str) -> Result<[PathBuf; 2]> {
    let dir = target("bench").join(format!("SmolVLM-{kind}"));
    let files = ["model.gguf", "mmproj.gguf"].map(|name| dir.join(name));
    once(&dir, model.as_os_str().as_encoded_bytes(), || {
        let (python, source) = (python_with_torch()?, peer::source()?);
        step(&format!("converting SmolVLM to {kind}"));
        fs::create_dir_all(&dir)?;
        for (file, flag) in files.iter().zip([None, Some("--mmproj")]) {
            let mut convert = command(&python, "");
            convert.arg(source.join("convert_hf_to_gguf.py")).arg(model);
            convert.args(["--outtype", &kind.to_lowercase()]).args(flag);
            convert.arg("--outfile").arg(file).read()?;
        }
        Ok(())
    })?;
    Ok(files)
}

/// The folder of the model as Transformers.js loads it.
fn exported(model: &Path) -> Result<PathBuf> {
    let script = root().join("tests/bench/export_onnx.py");
    let dir = target("bench/SmolVLM-onnx");
    once(&dir, &read(&script)?, || {
        let mut export = command(python_with_torch()?, "");
        step("exporting SmolVLM to ONNX");
        export.args([&script, model, &dir]).read().map(drop)
    })?;
    Ok(dir)
}
