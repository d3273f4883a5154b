//! Our speed in Chromium when the GPU answers late, beside that of another build of the package.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::spread;
use crate::shell::{Run, command, target};
use crate::{package, setup};

/// `against` is the folder of an unpacked package.
pub(super) fn compare(against: Option<&str>, rounds: u32) -> Result<()> {
    let theirs = against.map(|folder| Path::new(folder).join("dist"));
    let is_package = |dist: &Path| dist.join("worker.js").is_file();
    ensure!(
        theirs.as_deref().is_none_or(is_package),
        "`--against` takes the folder of an unpacked tokenrail package"
    );
    package::build()?;
    let messages = json!([{ "role": "user", "content": "Tell me of the tides." }]);
    let requests = [
        ("greedy", json!({ "messages": messages, "maxTokens": 64 })),
        (
            "sampled, top-k 40",
            json!({ "messages": messages, "maxTokens": 64, "temperature": 1, "topK": 40, "seed": 1 }),
        ),
    ];
    let mut node = command("node", "target/js/tests/bench/waits.js");
    node.arg(setup::browser()?)
        .arg(json!(requests.each_ref().map(|(_, request)| request)).to_string())
        .arg(rounds.to_string())
        .arg(target("package/dist"));
    let printed = node.args(&theirs).read()?;
    let turns = printed.lines().map(serde_json::from_str);
    let turns: Vec<Vec<Vec<f64>>> = turns.collect::<Result<_, _>>()?;

    println!("\nChromium with each wait 100 ms longer, median of {rounds} rounds, tokens/s");
    for (index, (name, _)) in requests.iter().enumerate() {
        let median = |side: usize| spread(turns.iter().map(|turn| turn[side][index]))[1];
        print!("{name:<20}{:>6.1}", median(0));
        if theirs.is_some() {
            let [least, ratio, most] = spread(turns.iter().map(|t| t[0][index] / t[1][index]));
            print!(
                " against {:.1}: {ratio:.2} ({least:.2} to {most:.2})",
                median(1)
            );
        }
        println!();
    }
    Ok(())
}
