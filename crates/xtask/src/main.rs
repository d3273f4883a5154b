//! The project's tasks. Each one sets up what it needs, under `target/` wherever it can, so a
//! machine with cargo, Node and Python is ready for any of them.

mod arm;
mod bench;
mod demo;
mod lint;
mod options;
mod package;
mod reorder;
mod setup;
mod shell;
mod test;
mod toolchain;
mod wasm;

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::options::Options;

const USAGE: &str = "\
usage: cargo xtask TASK

  demo    build the page, fetch a model and serve both on 127.0.0.1
            --port N       the port (default 8080; 0 takes any free one)
            --model MODEL  a Hugging Face id, a GGUF file or a safetensors folder
  test    run every test, native and in a browser
            --only PART    `rust` or `browser`; or a slow one that is otherwise left out:
                           `arm` under qemu, a `large` model, an install from `git`, or
                           all `variants` of the GPU's kernels
            --data DIR     also run the checks that read the data sets in DIR
  pack    write the npm package to dist/tokenrail-VERSION.tgz
  dist    build the package in place, as npm does to install it from a git URL
  lint    check formatting, lints and types in every language
  bench   measure tokenrail beside llama.cpp, wllama and llguidance
            --only A,B     of speed, depth, perplexity, browser, calls, guards, masks, load, bfcl,
                           growth (of a request's time with its size), waits (for a GPU that
                           answers late) and isa (its kernels' instructions)
            --against DIR  for waits, another build of the package, unpacked
            --data DIR     a folder with bfcl.jsonl and schemas.jsonl, for calls, masks and bfcl
            --model MODEL  as for `demo` (default SmolLM2 135M and 1.7B)
            --types A,B    what to quantise it to (default Q8_0, Q4_0 and Q4_K_M; a GGUF as it is)
            --threads N    for both (default 2)
            --rounds N     turns that each gets (default 7, and 3 at depth and in the browser)
            --depth N      tokens in the cache before the deep turns (default 4096)
            --url URL      for bfcl, any OpenAI-compatible server; --model is then its name there
            --cases N      for bfcl (default 120)
            --modes A,B    for bfcl, of constrained, any-order and unconstrained
            --results FILE where bfcl keeps replies, and resumes from (default target/bench/bfcl.jsonl)
            --text FILE    for perplexity (default Python's language reference)
            --chunks N     of 512 tokens of that text (default 16)";

fn run(args: &[String]) -> Result<()> {
    let wants_help = args.iter().any(|arg| arg == "--help" || arg == "-h");
    let (task, rest) = match args.split_first() {
        Some((task, rest)) if !wants_help => (task.as_str(), rest),
        _ => ("help", args),
    };
    match task {
        "demo" => demo::run(&Options::parse(rest, &["--port", "--model"])?),
        "test" => test::run(&Options::parse(rest, &["--only", "--data"])?),
        "pack" => Options::parse(rest, &[]).and_then(|_| package::pack().map(drop)),
        "dist" => Options::parse(rest, &[]).and_then(|_| package::dist()),
        "lint" => Options::parse(rest, &[]).and_then(|_| lint::run()),
        "bench" => bench::run(&Options::parse(rest, bench::OPTIONS)?),
        "help" => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("there is no task `{task}`\n\n{USAGE}"),
    }
}

fn main() -> ExitCode {
    let args = std::env::args_os().skip(1);
    let args: Vec<_> = args.map(|arg| arg.to_string_lossy().into_owned()).collect();
    match run(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
