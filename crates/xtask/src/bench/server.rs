//! The parts of `cargo xtask bench` that go through HTTP: accuracy, and load.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Contest;
use super::Options;
use crate::setup::{self, node_tool};
use crate::shell::{Run, command, once, step, target};

/// Only its checker is used, which needs none of its dependencies.
const BFCL: &str = "bfcl-eval==2026.3.23";
/// Those that fit in a page, each with its type.
const REAL_MODELS: [(&str, &str); 3] = [
    ("ibm-granite/granite-4.0-350m", "Q8_0"),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", "Q8_0"),
    ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q4_K_M"),
];
const LOAD_SECONDS: u32 = 300;

/// Scores the server at `--url`, or else our own with the contest's last file.
pub(super) fn bfcl(
    options: &Options,
    data: &Path,
    contest: impl FnOnce() -> Result<Contest>,
) -> Result<()> {
    fs::create_dir_all(target("bench"))?;
    let results = options
        .results
        .as_deref()
        .map(std::path::absolute)
        .transpose()?;
    let mut score = scorer("tests/bench/bfcl.py")?;
    score.arg(std::path::absolute(data)?.join("bfcl.jsonl"));
    score.arg(results.unwrap_or_else(|| target("bench/bfcl.jsonl")));
    score.args(["--cases", &options.cases.to_string()]);
    let mut score = |url: &str, model: &str, modes: &str| {
        let modes = options.modes.as_deref().unwrap_or(modes);
        score
            .args(["--url", url, "--model", model, "--modes", modes])
            .run()
    };
    if let Some((url, model)) = other_server(options)? {
        return score(url, model, "constrained");
    }

    let contest = contest()?;
    let subject = contest.subjects.last().context("there is no model")?;
    step(&format!("scoring {} on BFCL", subject.name));
    let mut serve = command(&contest.binary, "serve --prefix-cache 0");
    serve.arg(&subject.file);
    serving(serve, contest.threads, |url| {
        score(url, &subject.name, "constrained,any-order,unconstrained")
    })
}

/// Scores the server at `--url`, or else our own with each model.
pub(super) fn accuracy(options: &Options, data: &Path) -> Result<()> {
    let score = |url: &str, model: &str| {
        let mut score = scorer("tests/bench/accuracy.py")?;
        score.arg(std::path::absolute(data)?);
        score.args(["--url", url, "--model", model, "--half", &options.half]);
        score.args(options.tasks.iter().flat_map(|tasks| ["--tasks", tasks]));
        score.run()
    };
    if let Some((url, model)) = other_server(options)? {
        return score(url, model);
    }
    let (binary, given) = (setup::binary()?, options.model.as_deref());
    let models = given.map_or(REAL_MODELS.to_vec(), |model| vec![(model, "Q8_0")]);
    for (model, kind) in models {
        let kind = options.types.as_deref().unwrap_or(kind);
        step(&format!("scoring {model}"));
        // Commands run in the checkout, which need not be where a relative path starts.
        let mut serve = command(&binary, "serve --prefix-cache 0");
        serve.arg(fs::canonicalize(model).unwrap_or_else(|_| model.into()));
        if !model.ends_with(".gguf") {
            serve.args(["--quantize", kind]);
        }
        serving(serve, options.threads.get(), |url| score(url, model))?;
    }
    Ok(())
}

/// A script that may import BFCL's checker.
fn scorer(script: &str) -> Result<Command> {
    let (python, checker) = (setup::python()?, target("tools/bfcl"));
    once(&checker, BFCL.as_bytes(), || {
        let install = format!("-m pip install --quiet --no-deps {BFCL} --target");
        command(&python, &install).arg(&checker).run()
    })?;
    let mut score = command(&python, script);
    score.env("PYTHONPATH", &checker);
    Ok(score)
}

fn other_server(options: &Options) -> Result<Option<(&str, &str)>> {
    let Some(url) = options.url.as_deref() else {
        return Ok(None);
    };
    let model = options.model.as_deref();
    let model = model.context("`--url` needs the server's name for its `--model`")?;
    Ok(Some((url, model)))
}

/// Runs a `tokenrail serve` for as long as `work` takes, which is given its URL.
fn serving(mut serve: Command, threads: u32, work: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let flags = format!("--backend cpu --port 0 --log-level off --threads {threads}");
    let mut server = serve
        .args(flags.split(' '))
        .stdout(Stdio::piped())
        .spawn()?;
    let printed = server
        .stdout
        .take()
        .and_then(|out| BufReader::new(out).lines().next()?.ok());
    let url = printed.and_then(|line| Some(format!("{}/v1", line.rsplit(' ').next()?)));
    let done = url.context("the server did not start");
    let done = done.and_then(|url| work(&url));
    server.kill()?;
    server.wait()?;
    done
}

/// Runs on the first of the contest's files, which by default is the smallest.
pub(super) fn load(contest: &Contest) -> Result<()> {
    let subject = contest.subjects.first().context("there is no model")?;
    node_tool("tsc", "--noEmit false")?.run()?;
    step(&format!("loading a server of {}", subject.name));
    let mut node = command("node", "target/js/tests/bench/load.js");
    node.args([&contest.binary, &subject.file]);
    node.args([contest.threads, LOAD_SECONDS].map(|n| n.to_string()))
        .run()
}
