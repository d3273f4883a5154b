//! Free text from the largest file, with the first as its draft model and without.

use anyhow::{Result, bail};

use super::images::Place;
use super::{Contest, spread};
use crate::shell::{Run, command};
use crate::{package, setup};

pub(super) fn compare(contest: &Contest, only: Option<Place>) -> Result<()> {
    let [small, .., large] = &contest.subjects[..] else {
        bail!("drafts need two files, of which the first drafts for the last");
    };
    package::build()?;
    println!(
        "\n{} drafting for {}, in tokens a second",
        small.name, large.name
    );
    println!("place    without    with  ratio of all (least, median and most of a prompt)");
    for (place, name, program) in [
        (Place::Native, "native", &contest.binary),
        (Place::Browser, "browser", &setup::browser()?),
    ] {
        if only.is_some_and(|only| only != place) {
            continue;
        }
        let mut node = command("node", "target/js/tests/bench/drafts.js");
        node.arg(name).args([program, &large.file, &small.file]);
        let printed = node.arg(contest.threads.to_string()).read()?;
        let rows = printed.lines().map(serde_json::from_str);
        let rows: Vec<[f64; 3]> = rows.collect::<Result<_, _>>()?;
        let [tokens, plain, drafted] = [0, 1, 2].map(|i| rows.iter().map(|it| it[i]).sum::<f64>());
        let [least, median, most] = spread(rows.iter().map(|row| row[1] / row[2]));
        let (without, with, ratio) = (tokens / plain, tokens / drafted, plain / drafted);
        println!(
            "{name:<9}{without:>7.1}{with:>8.1}  {ratio:.2} ({least:.2}, {median:.2}, {most:.2})"
        );
    }
    Ok(())
}
