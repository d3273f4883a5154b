//! Our speed in Chromium beside wllama's.

use anyhow::Result;

use super::{Contest, spread};
use crate::shell::{Run, command};
use crate::{package, setup};

/// wllama would take minutes a round on a larger file.
const MOST_BYTES: u64 = 500_000_000;

/// With one thread, and with the contest's.
pub(super) fn compare(contest: &Contest, rounds: u32) -> Result<()> {
    package::build()?;
    let browser = setup::browser()?;
    let mut counts = vec![1, contest.threads];
    counts.dedup();
    println!("\nChromium, median of {rounds} rounds, tokens/s");
    println!(
        "{:<22}threads  phase    tokenrail  wllama  ratio (least to most)",
        "file"
    );
    for subject in &contest.subjects {
        let name = &subject.name;
        if contest.subjects.len() > 1 && subject.file.metadata()?.len() > MOST_BYTES {
            println!("{name:<22}skipped for its size: name it with `--model`");
            continue;
        }
        for threads in &counts {
            let mut node = command("node", "target/js/tests/bench/browser.js");
            node.args([&browser, &subject.file]);
            let printed = node.args([threads, &rounds].map(u32::to_string)).read()?;
            let turns = printed.lines().map(serde_json::from_str);
            let turns: Vec<[Vec<f64>; 2]> = turns.collect::<Result<_, _>>()?;
            for (index, phase) in ["prefill", "decode"].into_iter().enumerate() {
                let [ours, theirs] =
                    [0, 1].map(|side| spread(turns.iter().map(|t| t[side][index]))[1]);
                let [least, ratio, most] = spread(turns.iter().map(|t| t[0][index] / t[1][index]));
                let ratio = format!("{ratio:.2} ({least:.2} to {most:.2})");
                println!("{name:<22}{threads:<9}{phase:<9}{ours:>9.1}{theirs:>8.1}  {ratio}");
            }
            let [.., wait] = spread(turns.iter().map(|turn| turn[0][2]));
            println!("{name:<22}{threads:<9}an abort during prefill took {wait:.0} ms at most");
        }
    }
    Ok(())
}
