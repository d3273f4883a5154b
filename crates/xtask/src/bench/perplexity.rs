//! Our perplexity beside llama.cpp's.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Contest;
use crate::setup;
use crate::shell::{Run, command, target};

const CONTEXT: u32 = 512;
/// Python's language reference: English prose that every Python has.
const DEFAULT_TEXT: &str = "from pydoc_data.topics import topics; print(*topics.values())";

/// The file that was asked for, or else the default one.
pub(super) fn text(given: Option<&str>) -> Result<PathBuf> {
    if let Some(file) = given {
        ensure!(Path::new(file).is_file(), "`--text`: there is no {file}");
        return Ok(std::path::absolute(file)?);
    }
    let text = command(setup::python()?, "-X utf8 -c")
        .arg(DEFAULT_TEXT)
        .read()?;
    fs::create_dir_all(target("bench"))?;
    fs::write(target("bench/text.txt"), text.replace('\r', ""))?;
    Ok(target("bench/text.txt"))
}

pub(super) fn compare(contest: &Contest, text: &Path, chunks: u32) -> Result<()> {
    println!("\nPerplexity over up to {chunks} chunks of {CONTEXT} tokens");
    println!("{:<22}tokenrail  llama.cpp  difference", "file");
    let shared = format!("--threads {} --chunks {chunks}", contest.threads);
    for subject in &contest.subjects {
        let args = format!("perplexity --json --backend cpu --context {CONTEXT} {shared}");
        let report = command(&contest.binary, &args)
            .args([&subject.file, text])
            .read()?;
        let ours = serde_json::from_str::<Value>(&report)?["perplexity"].as_f64();
        let ours = ours.context("the report has no perplexity")?;

        let args = format!("-ngl 0 -c {CONTEXT} -b {CONTEXT} {shared} -m");
        let mut llama = command(contest.llama.join("llama-perplexity"), &args);
        let printed = llama.arg(&subject.file).arg("-f").arg(text).read()?;
        let theirs = last_estimate(&printed).context("llama-perplexity gave no figure")?;
        let difference = 100.0 * (ours / theirs - 1.0);
        println!(
            "{:<22}{ours:>9.4}{theirs:>11.4}{difference:>+11.2}%",
            subject.name
        );
    }
    Ok(())
}

/// llama-perplexity prints its running figure after each chunk, as in `[1]9.1250,[2]8.9375,`.
fn last_estimate(printed: &str) -> Option<f64> {
    printed.rsplit_once(']')?.1.split(',').next()?.parse().ok()
}
