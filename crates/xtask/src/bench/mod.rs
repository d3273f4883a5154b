//! `cargo xtask bench`: tokenrail and its peers in turn, on the same inputs and threads.
//!
//! Machines are noisy, so the figure that counts is the median of each round's ratio.

mod masks;
mod peer;
mod perplexity;
mod speed;
mod subjects;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::options::Options;
use crate::setup;
use crate::shell::step;
use subjects::Subject;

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
];

/// What the comparisons with llama.cpp share.
struct Contest {
    binary: PathBuf,
    /// The folder of llama.cpp's programs.
    llama: PathBuf,
    subjects: Vec<Subject>,
    threads: u32,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    match (options.get("--only"), options.get("--data")) {
        (None, Some(data)) => models(options).and_then(|()| masks::compare(data)),
        (None, None) => models(options).inspect(|()| step("skipping masks, which need `--data`")),
        (Some("models" | "speed" | "depth" | "perplexity"), _) => models(options),
        (Some("masks"), Some(data)) => masks::compare(data),
        (Some(_), _) => bail!(
            "`--only` takes `speed`, `depth`, `perplexity`, `models` for those three, or `masks` \
             together with `--data`"
        ),
    }
}

fn models(options: &Options) -> Result<()> {
    let count = |name, default: u32| {
        let count = options.get(name).map_or(Ok(default), str::parse).ok();
        let count = count.filter(|&count| count > 0);
        count.with_context(|| format!("`{name}` takes a positive number"))
    };
    let (threads, depth) = (count("--threads", 2)?, count("--depth", 4096)?);
    // A deep round starts with thousands of tokens of prefill.
    let (rounds, deep_rounds) = (count("--rounds", 7)?, count("--rounds", 3)?);
    let (text, chunks) = (
        perplexity::text(options.get("--text"))?,
        count("--chunks", 16)?,
    );
    let (binary, llama) = (setup::binary()?, peer::llama()?);
    let contest = Contest {
        subjects: subjects::prepare(options, &binary, &llama)?,
        binary,
        llama,
        threads,
    };

    let wanted = |part| {
        options
            .get("--only")
            .is_none_or(|only| [part, "models"].contains(&only))
    };
    if wanted("speed") {
        speed::compare(&contest, 0, rounds)?;
    }
    if wanted("depth") {
        speed::compare(&contest, depth, deep_rounds)?;
    }
    if wanted("perplexity") {
        perplexity::compare(&contest, &text, chunks)?;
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
