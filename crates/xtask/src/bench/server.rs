//! The parts of `cargo xtask bench` that go through HTTP: accuracy on BFCL, and load.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};

use super::Contest;
use super::Options;
use crate::setup::{self, node_tool};
use crate::shell::{Run, command, once, step, target};

/// Only its checker is used, which needs none of its dependencies.
const BFCL: &str = "bfcl-eval==2026.3.23";
const LOAD_SECONDS: u32 = 300;

/// Scores the server at `--url`, or else our own with the contest's last file.
pub(super) fn bfcl(
    options: &Options,
    data: &Path,
    contest: impl FnOnce() -> Result<Contest>,
) -> Result<()> {
    let (python, checker) = (setup::python()?, target("tools/bfcl"));
    once(&checker, BFCL.as_bytes(), || {
        let install = format!("-m pip install --quiet --no-deps {BFCL} --target");
        command(&python, &install).arg(&checker).run()
    })?;
    fs::create_dir_all(target("bench"))?;
    let results = options
        .results
        .as_deref()
        .map(std::path::absolute)
        .transpose()?;
    let mut score = command(&python, "tests/bench/bfcl.py");
    score
        .env("PYTHONPATH", &checker)
        .arg(std::path::absolute(data)?.join("bfcl.jsonl"));
    score.arg(results.unwrap_or_else(|| target("bench/bfcl.jsonl")));
    score.args(["--cases", &options.cases.to_string()]);
    let mut score = |url: &str, model: &str, modes: &str| {
        let modes = options.modes.as_deref().unwrap_or(modes);
        score
            .args(["--url", url, "--model", model, "--modes", modes])
            .run()
    };
    if let Some(url) = options.url.as_deref() {
        let model = options
            .model
            .as_deref()
            .context("`--url` needs the server's name for its `--model`")?;
        return score(url, model, "constrained");
    }

    let contest = contest()?;
    let subject = contest.subjects.last().context("there is no model")?;
    step(&format!("scoring {} on BFCL", subject.name));
    let args = format!(
        "serve --backend cpu --port 0 --log-level off --threads {}",
        contest.threads
    );
    let mut serve = command(&contest.binary, &args);
    let mut server = serve.arg(&subject.file).stdout(Stdio::piped()).spawn()?;
    let printed = server
        .stdout
        .take()
        .and_then(|out| BufReader::new(out).lines().next()?.ok());
    let url = printed.and_then(|line| Some(format!("{}/v1", line.rsplit(' ').next()?)));
    let scored = url.context("the server did not start");
    let scored =
        scored.and_then(|url| score(&url, &subject.name, "constrained,any-order,unconstrained"));
    server.kill()?;
    server.wait()?;
    scored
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
