//! The subcommands. Each module has its `Args` and an `execute` that takes them.

mod bandwidth;
mod bench;
mod completions;
mod convert;
mod embed;
mod inspect;
mod matching;
mod perplexity;
mod prefixes;
mod pull;
mod report;
mod run;
mod selftest;
mod serve;
mod tokenize;

use clap::Subcommand;

use crate::output::CommandResult;
pub(crate) use run::{LimitAction, random_seed};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Generate one reply, free or constrained
    Run(Box<run::Args>),
    /// Talk with a model in the terminal
    Chat(Box<run::chat::Args>),
    /// Print the embedding of each text, as a JSON array to a line
    Embed(embed::Embed),
    /// Print texts by how well they answer a query, as a JSON object to a line
    Rerank(embed::Rerank),
    /// Print the scores of a classifier's labels for each text, as a JSON array to a line
    Classify(embed::Classify),
    /// Serve a model over HTTP, to OpenAI's and Anthropic's clients
    ///
    /// Give an OpenAI client the base URL http://127.0.0.1:8080/v1, and an Anthropic client
    /// http://127.0.0.1:8080. Any model name will do.
    Serve(Box<serve::Args>),
    /// Download a model into the Hugging Face cache, and print its path
    ///
    /// A download that was stopped goes on from there.
    Pull(pull::Args),
    /// List or delete the caches of system prompts that `serve` has stored
    Prefixes(prefixes::Args),
    /// Test texts against constraints, without generating
    ///
    /// Each line of stdin is {"kind": "json_schema"|"regex"|"lark"|"gbnf", "source": ..., "texts":
    /// [...]}, and gets one line on stdout: {"matches": [...]} or {"error": {"code", "message"}}.
    Match(matching::Args),
    /// Print the token ids of stdin as a JSON array
    Tokenize(tokenize::Args),
    /// Describe a model: its architecture, tensors, memory, tool syntax and weight health
    ///
    /// A damaged or unsupported model is described too, and the exit status is then 1.
    Inspect(inspect::Args),
    /// Write a model as a GGUF file, which llama.cpp also runs
    Convert(convert::Args),
    /// Check a back end against the scalar reference, with no model
    Selftest(selftest::Args),
    /// Test and time each GPU back end that this machine has, and print a report to paste
    ///
    /// It runs `selftest` and `bench --synthetic`, and needs no model. With no GPU it uses the CPU.
    Report(report::Args),
    /// Run a prompt an op at a time, with statistics and the reference's verdict on each op
    ///
    /// It takes the arguments of `run`. Without --max-tokens it generates only two tokens.
    Trace(Box<run::Args>),
    /// Measure prefill speed, decode speed and memory
    Bench(bench::Args),
    /// Measure how fast the CPU reads memory, which bounds its decode speed
    Bandwidth(bandwidth::Args),
    /// Measure how well a model predicts a text
    Perplexity(perplexity::Args),
    /// Print a shell's completions
    ///
    /// For bash, put this in ~/.bashrc: source <(tokenrail completions bash)
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn execute(self) -> CommandResult {
        match self {
            Self::Run(args) => run::execute(*args).await,
            Self::Chat(args) => run::chat::execute(*args).await,
            Self::Embed(args) => embed::embed(args).await,
            Self::Rerank(args) => embed::rerank(args).await,
            Self::Classify(args) => embed::classify(args).await,
            Self::Serve(args) => serve::execute(*args).await,
            Self::Pull(args) => pull::execute(args).await,
            Self::Prefixes(args) => prefixes::execute(&args),
            Self::Completions(args) => completions::execute(&args),
            Self::Match(args) => matching::execute(args).await,
            Self::Tokenize(args) => tokenize::execute(args).await,
            Self::Inspect(args) => inspect::execute(args).await,
            Self::Convert(args) => convert::execute(args).await,
            Self::Selftest(args) => selftest::execute(args).await,
            Self::Report(args) => report::execute(args).await,
            Self::Trace(args) => run::trace::execute(*args).await,
            Self::Bench(args) => bench::execute(args).await,
            Self::Bandwidth(args) => bandwidth::execute(&args),
            Self::Perplexity(args) => perplexity::execute(args).await,
        }
    }

    /// Whether a failure goes to stdout as JSON too.
    pub(crate) fn prints_json(&self) -> bool {
        match self {
            Self::Inspect(args) => args.json,
            Self::Run(args) | Self::Trace(args) => args.json,
            Self::Bench(args) => args.json,
            Self::Bandwidth(args) => args.json,
            Self::Perplexity(args) => args.json,
            _ => false,
        }
    }
}
