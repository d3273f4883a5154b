//! `cargo xtask bench`: tokenrail and its peers in turn, on the same inputs and threads.
//!
//! Machines are noisy, so the figure that counts is the median of each round's ratio.

mod browser;
mod ceiling;
mod drafts;
mod embeddings;
mod formats;
mod growth;
mod images;
mod isa;
mod masks;
mod neon;
mod peer;
mod perplexity;
mod prefixes;
mod replies;
mod sass;
mod server;
mod speed;
mod subjects;
mod waits;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::setup;
use crate::shell::step;
use subjects::{Recipe, Subject};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure [default: all that it has the data for]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    only: Vec<Part>,
    /// A folder with the data sets, for calls, masks, bfcl and accuracy
    #[arg(long, value_name = "DIR")]
    data: Option<String>,
    /// As for `demo` [default: SmolLM2 135M and 1.7B]
    #[arg(long)]
    model: Option<String>,
    /// What to quantise it to [default: Q8_0, Q4_0 and Q4_K_M; a GGUF as it is]
    #[arg(long, value_name = "A,B")]
    types: Option<String>,
    /// For tokenrail and its peer
    #[arg(long, value_name = "N", default_value = "2")]
    threads: NonZeroU32,
    /// Turns that each gets [default: 7, 3 at depth and in the browser, and 1 for images]
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroU32>,
    /// Tokens in the cache before the deep turns
    #[arg(long, value_name = "N", default_value = "4096")]
    depth: NonZeroU32,
    /// For perplexity and embeddings [default: Python's language reference]
    #[arg(long, value_name = "FILE")]
    text: Option<String>,
    /// Of 512 tokens of that text [default: 16, and 4 for formats]
    #[arg(long, value_name = "N")]
    chunks: Option<NonZeroU32>,
    /// For bfcl and accuracy, any OpenAI-compatible server; --model is then its name there
    #[arg(long)]
    url: Option<String>,
    /// For bfcl
    #[arg(long, value_name = "N", default_value = "120")]
    cases: NonZeroU32,
    /// For bfcl, of constrained, any-order and unconstrained
    #[arg(long, value_name = "A,B")]
    modes: Option<String>,
    /// Where bfcl keeps replies, and resumes from [default: target/bench/bfcl.jsonl]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// For accuracy, of extraction, quoted, required, writing, calls and loops
    #[arg(long, value_name = "A,B")]
    tasks: Option<String>,
    /// For accuracy, the cases that defaults are chosen on, or the others
    #[arg(long, default_value = "report", value_parser = ["tuning", "report"])]
    half: String,
    /// For images and drafts, only one of the two comparisons
    #[arg(long)]
    place: Option<images::Place>,
    /// For waits, another build of the package, unpacked
    #[arg(long, value_name = "DIR")]
    against: Option<String>,
}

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

/// `docs/performance.md` describes each.
#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Speed,
    Depth,
    Perplexity,
    Formats,
    Shapes,
    Neon,
    Browser,
    Ceiling,
    Prefixes,
    Images,
    Embeddings,
    Drafts,
    Calls,
    Guards,
    Growth,
    Masks,
    Load,
    Bfcl,
    Accuracy,
    Isa,
    Sass,
    Waits,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let data = options.data.as_deref();
    let can_run = |part: &Part| {
        data.is_some()
            || !matches!(
                part,
                Part::Calls | Part::Masks | Part::Bfcl | Part::Accuracy
            )
    };
    let mut parts = options.only.clone();
    ensure!(
        parts.iter().all(can_run),
        "calls, masks, bfcl and accuracy need `--data`"
    );
    if parts.is_empty() {
        parts.extend(Part::value_variants().iter().copied().filter(can_run));
        if data.is_none() {
            step("skipping calls, masks, bfcl and accuracy, which need `--data`");
        }
    }
    let count = |given: Option<NonZeroU32>, default| given.map_or(default, NonZeroU32::get);
    // A deep round starts with thousands of tokens of prefill, and wllama takes its time.
    let (rounds, slow_rounds) = (count(options.rounds, 7), count(options.rounds, 3));
    let (threads, data) = (options.threads.get(), data.unwrap_or_default());
    let contest = |recipe| Contest::new(options, threads, recipe);
    let (usual, text) = (
        || contest(Recipe::Usual),
        || perplexity::text(options.text.as_deref()),
    );
    for part in parts {
        match part {
            Part::Speed => speed::compare(&usual()?, 0, rounds),
            Part::Depth => speed::compare(&usual()?, options.depth.get(), slow_rounds),
            Part::Perplexity => {
                let text = text()?;
                perplexity::compare(&usual()?, &text, count(options.chunks, 16))
            }
            Part::Formats => {
                let (text, chunks) = (text()?, count(options.chunks, 4));
                formats::compare(&contest(Recipe::Pure)?, &text, chunks, slow_rounds)
            }
            Part::Shapes => speed::compare(&contest(Recipe::Random)?, 0, slow_rounds),
            Part::Neon => neon::measure(),
            Part::Browser => browser::compare(&usual()?, slow_rounds),
            Part::Ceiling => ceiling::compare(&usual()?, rounds),
            Part::Prefixes => prefixes::measure(&usual()?, slow_rounds),
            Part::Images => images::compare(options, count(options.rounds, 1)),
            Part::Embeddings => embeddings::compare(options, &text()?, slow_rounds),
            Part::Drafts => drafts::compare(&usual()?, options.place),
            Part::Calls => replies::calls(&usual()?, Path::new(data)),
            Part::Guards => replies::guards(threads),
            Part::Growth => growth::measure(),
            Part::Masks => masks::compare(data),
            Part::Load => server::load(&usual()?),
            Part::Bfcl => server::bfcl(options, Path::new(data), usual),
            Part::Accuracy => server::accuracy(options, Path::new(data)),
            Part::Isa => isa::compare(),
            Part::Sass => sass::compare(),
            Part::Waits => waits::compare(options.against.as_deref(), slow_rounds),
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
