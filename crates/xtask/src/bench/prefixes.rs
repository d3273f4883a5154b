//! The wait for a first token behind a long system prompt, from cold and with its cache stored.

use anyhow::Result;

use super::{Contest, spread};
use crate::shell::{Run, command};
use crate::{package, setup};

pub(super) fn measure(contest: &Contest, rounds: u32) -> Result<()> {
    package::build()?;
    let browser = setup::browser()?;
    println!("\nSeconds to the first token, median of {rounds} rounds");
    println!(
        "{:<22}after    tokens    cold  stored  ratio (least to most)",
        "file"
    );
    for subject in &contest.subjects {
        let mut node = command("node", "target/js/tests/bench/prefixes.js");
        node.args([&contest.binary, &browser, &subject.file]);
        let printed = node
            .args([contest.threads, rounds].map(|it| it.to_string()))
            .read()?;
        let turns = printed.lines().map(serde_json::from_str);
        let turns: Vec<[[f64; 3]; 2]> = turns.collect::<Result<_, _>>()?;
        for (side, after) in ["restart", "reload"].into_iter().enumerate() {
            let [tokens, cold, stored] =
                [0, 1, 2].map(|i| spread(turns.iter().map(|t| t[side][i]))[1]);
            let [least, ratio, most] = spread(turns.iter().map(|t| t[side][1] / t[side][2]));
            let (name, ratio) = (
                &subject.name,
                format!("{ratio:.1} ({least:.1} to {most:.1})"),
            );
            println!("{name:<22}{after:<9}{tokens:>6}{cold:>8.2}{stored:>8.2}  {ratio}");
        }
    }
    Ok(())
}
