//! Each weight format's perplexity and speed beside llama.cpp's, in runs that are short enough for
//! a dozen files.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::Contest;
use super::perplexity::{self, CONTEXT};
use super::speed::{self, Lengths};
use crate::shell::{Run, command, target};

const LENGTHS: Lengths = Lengths {
    depth: 0,
    prompt: 32,
    generate: 24,
};
/// The difference in perplexity, in percent, from which it is asked who strays.
const SUSPECT: f64 = 1.0;

pub(super) fn compare(contest: &Contest, text: &Path, chunks: u32, rounds: u32) -> Result<()> {
    if contest.subjects.iter().any(|subject| subject.is_trained) {
        compare_perplexities(contest, text, chunks)?;
    }
    compare_speeds(contest, rounds)
}

fn compare_perplexities(contest: &Contest, text: &Path, chunks: u32) -> Result<()> {
    println!("\nPerplexity over up to {chunks} chunks of {CONTEXT} tokens");
    println!(
        "{:<26}{:>11}{:>11}  difference",
        "file", "tokenrail", "llama.cpp"
    );
    for subject in contest.subjects.iter().filter(|subject| subject.is_trained) {
        let ours = perplexity::ours(contest, &subject.file, text, chunks)?;
        let difference = |theirs: f64| 100.0 * (ours / theirs - 1.0);
        let row = |name: &str, theirs: f64| {
            println!(
                "{name:<26}{ours:>11.4}{theirs:>11.4}{:>+11.2}%",
                difference(theirs)
            );
        };
        let theirs = perplexity::theirs(contest, &subject.file, text, chunks)?;
        row(&subject.name, theirs);
        if difference(theirs).abs() >= SUSPECT {
            row(
                "  theirs widened to F16",
                widened(contest, &subject.file, text, chunks)?,
            );
        }
    }
    Ok(())
}

fn compare_speeds(contest: &Contest, rounds: u32) -> Result<()> {
    println!("\n{} threads, median of {rounds} rounds", contest.threads);
    println!(
        "{:<26}{:<12}tokenrail  llama.cpp  ratio (least to most)",
        "file", "tokens/s"
    );
    for subject in &contest.subjects {
        let turns = (0..rounds).map(|_| speed::round(contest, &subject.file, LENGTHS));
        let turns = turns.collect::<Result<Vec<_>>>()?;
        let phases = [("prefill", LENGTHS.prompt), ("decode", LENGTHS.generate)];
        for (index, (phase, tokens)) in phases.into_iter().enumerate() {
            let pairs = turns
                .iter()
                .map(|pair| pair.each_ref().map(|turn| turn.figures[index]));
            let (label, summary) = (
                format!("{phase} {tokens}"),
                speed::summary(&Vec::from_iter(pairs)),
            );
            println!("{:<26}{label:<12}{summary}", subject.name);
        }
    }
    Ok(())
}

/// llama.cpp's perplexity for the same weights as floats, before which it rounds no activation to
/// eight bits.
fn widened(contest: &Contest, file: &Path, text: &Path, chunks: u32) -> Result<f64> {
    fs::create_dir_all(target("bench"))?;
    let wide = target("bench/widened.gguf");
    let mut quantize = command(
        contest.llama.join("llama-quantize"),
        "--allow-requantize --pure",
    );
    quantize.args([file, &wide]).arg("F16").read()?;
    let figure = perplexity::theirs(contest, &wide, text, chunks);
    fs::remove_file(&wide)?;
    figure
}
