//! Embedding many passages on a browser's CPU, beside Transformers.js.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::peer::{python_with_torch, transformers_js};
use super::{Options, spread};
use crate::shell::{Run, command, once, read, root, step, target};
use crate::{package, setup};

const PASSAGES: u32 = 1000;
/// The texts that Transformers.js gets at once. Of 1, 8 and 32, it is fastest with this.
const PEER_BATCH: u32 = 8;
const PEER_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
const PEER_FILES: [&str; 4] = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "onnx/model_quantized.onnx",
];

pub(super) fn compare(options: &Options, text: &Path, rounds: u32) -> Result<()> {
    let model = setup::test_encoder()?;
    let (passages, browser) = (passages(&model, text)?, setup::browser()?);
    let side = |name: &str, folder: &Path| {
        let mut node = command("node", "target/js/tests/bench/embeddings.js");
        node.arg(name).arg(&browser);
        node.arg(options.threads.to_string());
        node.arg(&passages).arg(folder);
        node
    };
    package::build()?;
    let onnx = setup::hub_folder("TOKENRAIL_BENCH_ONNX", PEER_MODEL, &PEER_FILES)?;
    let mut peer = side("transformers", &onnx);
    peer.arg(transformers_js()?).arg(PEER_BATCH.to_string());
    let mut sides = vec![
        ("Transformers.js".to_owned(), peer),
        ("tokenrail".to_owned(), side("package", &model)),
    ];
    for kind in options.types.iter().flat_map(|types| types.split(',')) {
        let mut ours = side("package", &model);
        ours.arg(kind);
        sides.push((format!("tokenrail {kind}"), ours));
    }

    let round = |_| sides.iter_mut().map(|(_, side)| Turn::take(side)).collect();
    let turns: Vec<Vec<Turn>> = (0..rounds).map(round).collect::<Result<_>>()?;
    let tokens = turns[0][0].tokens;
    println!("\nEmbedding {PASSAGES} passages of {tokens} tokens, median of {rounds} rounds");
    println!("{:<18}seconds  mean cosine    least  times as fast", "side");
    for (side, (name, _)) in sides.iter().enumerate() {
        let [_, seconds, _] = spread(turns.iter().map(|turn| turn[side].seconds));
        let [low, ratio, high] = spread(turns.iter().map(|t| t[0].seconds / t[side].seconds));
        let Turn { mean, least, .. } = turns[0][side];
        println!(
            "{name:<18}{seconds:>7.2}{mean:>13.5}{least:>9.5}  {ratio:.2} ({low:.2} to {high:.2})"
        );
    }
    Ok(())
}

struct Turn {
    seconds: f64,
    tokens: f64,
    /// Of the cosines with sentence-transformers' vectors.
    mean: f64,
    least: f64,
}

impl Turn {
    fn take(side: &mut Command) -> Result<Self> {
        let printed: Value = serde_json::from_str(&side.read()?)?;
        let number = |name: &str| {
            let missing = || format!("a side gave no vectors: {printed}");
            printed[name].as_f64().with_context(missing)
        };
        Ok(Self {
            seconds: number("seconds")?,
            tokens: number("tokens")?,
            mean: number("mean")?,
            least: number("least")?,
        })
    }
}

/// The file of passages, with sentence-transformers' vectors.
fn passages(model: &Path, text: &Path) -> Result<PathBuf> {
    let (script, dir) = (
        root().join("tests/bench/passages.py"),
        target("bench/passages"),
    );
    let file = dir.join("passages.json");
    once(&dir, &[read(&script)?, read(text)?].concat(), || {
        let mut record = command(python_with_torch()?, "");
        step("embedding the passages with sentence-transformers");
        fs::create_dir_all(&dir)?;
        record
            .args([&script, model, text])
            .arg(PASSAGES.to_string());
        record.arg(&file).read().map(drop)
    })?;
    Ok(file)
}
