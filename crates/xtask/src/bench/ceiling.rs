//! Prefill in Chromium, as a share of what a bare loop of wasm's dot product does there.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Contest;
use super::speed::summary;
use crate::shell::{Run, command};
use crate::{package, setup};

pub(super) fn compare(contest: &Contest, rounds: u32) -> Result<()> {
    package::build()?;
    let (browser, threads) = (setup::browser()?, contest.threads);
    println!("\nChromium, {threads} threads, median of {rounds} rounds, G multiply-adds a second");
    println!("{:<22}  prefill  bare loop  ratio (least to most)", "file");
    for subject in &contest.subjects {
        let each_token = layers_weights(contest, &subject.file)?;
        let mut node = command("node", "target/js/tests/bench/ceiling.js");
        node.args([&browser, &subject.file]);
        let printed = node.args([threads, rounds].map(|n| n.to_string())).read()?;
        let mut pairs: Vec<[f64; 2]> = serde_json::from_str(&printed)?;
        for [tokens, bare] in &mut pairs {
            (*tokens, *bare) = (*tokens * each_token / 1e9, *bare / 1e9);
        }
        println!("{:<22}{}", subject.name, summary(&pairs));
    }
    Ok(())
}

/// The weights of the layers' matrices. Attention's own products are left uncounted.
fn layers_weights(contest: &Contest, file: &Path) -> Result<f64> {
    let report = command(&contest.binary, "inspect --json")
        .arg(file)
        .read()?;
    let report: Value = serde_json::from_str(&report)?;
    let size = |tensor: &Value| match &tensor["shape"].as_array()?[..] {
        [rows, columns] if tensor["name"].as_str()?.starts_with("blk.") => {
            Some(rows.as_f64()? * columns.as_f64()?)
        }
        _ => None,
    };
    let tensors = report["tensors"].as_array().context("it has no tensors")?;
    let weights: f64 = tensors.iter().filter_map(size).sum();
    ensure!(weights > 0.0, "{} has no layers", file.display());
    Ok(weights)
}
