//! `cargo xtask bench`: tokenrail and its peers in turn, on the same inputs and threads.
//!
//! Machines are noisy, so the figure that counts is the median of each round's ratio.

mod browser;
mod formats;
mod growth;
mod isa;
mod masks;
mod peer;
mod perplexity;
mod replies;
mod server;
mod speed;
mod subjects;
mod waits;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::options::Options;
use crate::setup;
use crate::shell::step;
use subjects::{Recipe, Subject};

pub(crate) const OPTIONS: &[&str] = &[
    "--only",
    "--data",
    "--model",
    "--types",
    "--threads",
    "--rounds",
    "--depth",
    "--text",
    "--chunks",
    "--url",
    "--cases",
    "--modes",
    "--results",
    "--against",
];

/// What the comparisons with llama.cpp share.
struct Contest {
    binary: PathBuf,
    /// The folder of llama.cpp's programs.
    llama: PathBuf,
    subjects: Vec<Subject>,
    threads: u32,
}

impl Contest {
    fn new(options: &Options, threads: u32, recipe: Recipe) -> Result<Self> {
        let (binary, llama) = (setup::binary()?, peer::llama()?);
        Ok(Self {
            subjects: subjects::prepare(options, recipe, &binary, &llama)?,
            binary,
            llama,
            threads,
        })
    }
}

const PARTS: [&str; 14] = [
    "speed",
    "depth",
    "perplexity",
    "formats",
    "shapes",
    "browser",
    "calls",
    "guards",
    "growth",
    "masks",
    "load",
    "bfcl",
    "isa",
    "waits",
];
const NEED_DATA: [&str; 3] = ["calls", "masks", "bfcl"];

pub(crate) fn run(options: &Options) -> Result<()> {
    let data = options.get("--data");
    let mut parts = Vec::from(PARTS);
    if let Some(only) = options.get("--only") {
        parts = only.split(',').collect();
        for part in &parts {
            let known = PARTS.join(", ");
            ensure!(PARTS.contains(part), "`--only` takes {known}, not `{part}`");
            ensure!(
                data.is_some() || !NEED_DATA.contains(part),
                "`{part}` needs `--data`"
            );
        }
    } else if data.is_none() {
        step("skipping calls, masks and bfcl, which need `--data`");
        parts.retain(|part| !NEED_DATA.contains(part));
    }
    let count = |name, default: u32| {
        let count = options.get(name).map_or(Ok(default), str::parse).ok();
        let count = count.filter(|&count| count > 0);
        count.with_context(|| format!("`{name}` takes a positive number"))
    };
    let (threads, depth) = (count("--threads", 2)?, count("--depth", 4096)?);
    // A deep round starts with thousands of tokens of prefill, and wllama takes its time.
    let (rounds, slow_rounds) = (count("--rounds", 7)?, count("--rounds", 3)?);
    let (chunks, data) = (count("--chunks", 16)?, data.unwrap_or_default());
    let contest = || Contest::new(options, threads, Recipe::Usual);
    for part in parts {
        match part {
            "speed" => speed::compare(&contest()?, 0, rounds),
            "depth" => speed::compare(&contest()?, depth, slow_rounds),
            "perplexity" => {
                let text = perplexity::text(options.get("--text"))?;
                perplexity::compare(&contest()?, &text, chunks)
            }
            "formats" => {
                let text = perplexity::text(options.get("--text"))?;
                let contest = Contest::new(options, threads, Recipe::Pure)?;
                formats::compare(&contest, &text, count("--chunks", 4)?, slow_rounds)
            }
            "shapes" => speed::compare(
                &Contest::new(options, threads, Recipe::Random)?,
                0,
                slow_rounds,
            ),
            "browser" => browser::compare(&contest()?, slow_rounds),
            "calls" => replies::calls(&contest()?, Path::new(data)),
            "guards" => replies::guards(threads),
            "growth" => growth::measure(),
            "load" => server::load(&contest()?),
            "bfcl" => server::bfcl(options, Path::new(data), contest),
            "waits" => waits::compare(options.get("--against"), slow_rounds),
            "isa" => isa::compare(),
            _ => masks::compare(data),
        }?;
    }
    Ok(())
}

/// The least, the median and the most.
pub(crate) fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    let median = f64::midpoint(values[last / 2], values[last.div_ceil(2)]);
    [values[0], median, values[last]]
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(
            super::spread([4.0, 1.0, 9.0, 2.0].into_iter()),
            [1.0, 3.0, 9.0]
        );
        assert_eq!(super::spread([5.0].into_iter()), [5.0; 3]);
    }
}
