//! `cargo xtask test`: the Rust tests, and the packed package in a browser.
//!
//! Tests find what was set up for them through `TOKENRAIL_TEST_*` variables.

use std::path::PathBuf;
use std::thread::{self, ScopedJoinHandle};
use std::{env, fs};

use anyhow::{Result, anyhow, ensure};

use crate::shell::{Run, command, files, remove, step, target};
use crate::{arm, package, setup};

type Variables = Vec<(&'static str, PathBuf)>;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Half of the tests, or a slow one that is otherwise left out
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
    /// Also run the checks that read the data sets in DIR
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Rust,
    Browser,
    /// Slow: real coding agents and Python's frameworks, against the server
    Agents,
    /// Slow: the demo's agent with its real model, and the package in frameworks
    Apps,
    /// Slow: the CPU's NEON kernels, under qemu
    Arm,
    /// Slow: a conversation of 70,000 tokens, and a stored prefix on WebGPU
    Long,
    /// Slow: SmolVLM with its real weights
    Images,
    /// Slow: a model of over 4 GB
    Large,
    /// Slow: an install from a git URL
    Git,
    /// Slow: Granite 4 and SmolLM3 with their real weights
    Models,
    /// Slow: two embedders and a reranker with their real weights
    Retrieval,
    /// Slow: all variants of the GPU's kernels
    Variants,
    /// Slow: more families and bundlers on WebGPU
    Webgpu,
}

pub(crate) fn run(&Options { only, ref data }: &Options) -> Result<()> {
    if only == Some(Part::Arm) {
        return arm::test();
    }
    if only == Some(Part::Models) {
        let tests = "--test cli -- --ignored trained::";
        return rust(&vec![setup::granite()?, setup::smollm3()?], tests);
    }
    let mut variables = Variables::new();
    if let Some(data) = data {
        ensure!(
            data.is_dir(),
            "`--data`: {} is not a folder",
            data.display()
        );
        variables.push(("TOKENRAIL_TEST_DATA", std::path::absolute(data)?));
    }
    variables.push(("TOKENRAIL_TEST_MODEL", setup::test_model()?));
    variables.push(("TOKENRAIL_TEST_ENCODER", setup::test_encoder()?));
    match only {
        Some(Part::Large) => return browser(variables, packed()?, "large.slow.js"),
        Some(Part::Long) => {
            variables.push(("TOKENRAIL_TEST_BINARY", build_binary()?));
            return browser(variables, packed()?, "long.slow.js");
        }
        Some(Part::Images) => {
            variables.push(("TOKENRAIL_TEST_VISION", setup::test_vision()?));
            variables.push(("TOKENRAIL_TEST_BINARY", build_binary()?));
            let tests = "--test cli -- --ignored --nocapture vision::";
            rust(&with_oracles(variables.clone())?, tests)?;
            return browser(variables, packed()?, "images.slow.js");
        }
        Some(Part::Retrieval) => {
            variables.extend(setup::retrieval_models()?);
            rust(
                &variables,
                "--test cli -- --ignored --nocapture retrieval::",
            )?;
            return browser(variables, packed()?, "retrieval.slow.js");
        }
        Some(Part::Apps) => {
            variables.extend([
                setup::granite()?,
                ("TOKENRAIL_TEST_BINARY", build_binary()?),
            ]);
            return browser(variables, packed()?, ".apps.slow.js");
        }
        Some(Part::Webgpu) => {
            variables.push(("TOKENRAIL_TEST_BINARY", build_binary()?));
            variables.push(("TOKENRAIL_TEST_SLOW", "1".into()));
            let packed = packed()?;
            let run = |file| browser(variables.clone(), packed.clone(), file);
            return ["/families.test.js", "/bundlers.test.js"]
                .into_iter()
                .try_for_each(run);
        }
        Some(Part::Git) => return browser(variables, packed()?, "git.slow.js"),
        Some(Part::Agents) => return browser(variables, for_agents()?, "agents.slow.js"),
        _ => {}
    }
    if only == Some(Part::Variants) {
        let variables = for_variants(with_oracles(variables)?)?;
        let native = "test --workspace --lib --test cli -- --ignored --skip trained:: --skip vision:: \
                      --skip retrieval::";
        command("cargo", native).envs(variables.clone()).run()?;
        return browser(variables, packed()?, "variants.slow.js");
    }
    let transcripts = target("transcripts");
    remove(&transcripts)?;
    fs::create_dir_all(&transcripts)?;
    variables.push(("TOKENRAIL_TEST_TRANSCRIPTS", transcripts));
    thread::scope(|scope| {
        // Installs mostly wait for the network. They come before packing, since apt can't run twice
        // at once.
        let wants_rust = only != Some(Part::Browser);
        let installing = scope.spawn(move || match wants_rust {
            true => with_oracles(Variables::new()),
            false => Ok(Variables::new()),
        });
        step("building the Rust tests");
        command("cargo", "test --workspace --no-run").run()?;
        // The binary that cargo builds for the tests serves, since its kernels are optimised.
        variables.push(("TOKENRAIL_TEST_BINARY", setup::built("debug")?));
        let for_rust = [variables.clone(), joined(installing)?].concat();
        if only == Some(Part::Rust) {
            return rust(&for_rust, "");
        }

        let packing = scope.spawn(packed);
        // These record the requests that the browser replays.
        let recorded = rust(&for_rust, "--test engine endings::");
        // Each half often leaves a core idle, so they run side by side.
        let rest = wants_rust.then(|| scope.spawn(move || rust(&for_rust, "-- --skip endings::")));
        let in_browser = joined(packing).and_then(|packed| browser(variables, packed, ".test.js"));
        recorded.and(rest.map_or(Ok(()), joined)).and(in_browser)
    })
}

fn joined<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a task panicked"))?
}

/// What only some tests need: without it they say that they are skipped, but CI must run them all.
fn optional<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if env::var_os("CI").is_none() => {
            eprintln!("warning: some tests will be skipped: {error:#}");
            Ok(None)
        }
        found => found.map(Some),
    }
}

fn with_oracles(mut variables: Variables) -> Result<Variables> {
    variables.push(("TOKENRAIL_TEST_PYTHON", setup::python()?));
    let node = setup::node_modules().map(|()| PathBuf::from("node"));
    variables.extend(optional(node)?.map(|node| ("TOKENRAIL_TEST_NODE", node)));
    variables.extend(optional(setup::llama())?.map(|dir| ("TOKENRAIL_TEST_LLAMA", dir)));
    variables.extend(optional(setup::nvrtc())?.map(|file| ("TOKENRAIL_TEST_NVRTC", file)));
    let driver = optional(setup::vulkan())?.flatten();
    variables.extend(driver.map(|file| ("VK_DRIVER_FILES", file)));
    Ok(variables)
}

/// Only a recent lavapipe has subgroup matrices and a memory budget.
fn for_variants(mut variables: Variables) -> Result<Variables> {
    let manifests = setup::conda("lavapipe", "mesa-lavapipe")?.join("share/vulkan/icd.d");
    let driver = files(&manifests, ".json")?.pop();
    let driver = driver.ok_or_else(|| anyhow!("lavapipe has no manifest"))?;
    variables.push(("TOKENRAIL_TEST_LAVAPIPE", driver.clone()));
    variables.push(("VK_DRIVER_FILES", driver));
    command("cargo", "test --workspace --no-run").run()?;
    variables.push(("TOKENRAIL_TEST_BINARY", setup::built("debug")?));
    Ok(variables)
}

/// They need only the server, so nothing is packed and the project is empty.
fn for_agents() -> Result<Variables> {
    let (agents, python) = (setup::agents()?, setup::frameworks()?);
    package::compile()?;
    let project = target("empty-project");
    fs::create_dir_all(&project)?;
    Ok(vec![
        ("TOKENRAIL_TEST_AGENTS", agents),
        ("TOKENRAIL_TEST_PYTHON", python),
        ("TOKENRAIL_TEST_PROJECT", project),
        ("TOKENRAIL_TEST_BINARY", build_binary()?),
    ])
}

fn build_binary() -> Result<PathBuf> {
    step("building the tokenrail binary");
    command("cargo", "test --workspace --test cli --no-run").run()?;
    setup::built("debug")
}

fn rust(variables: &Variables, filter: &str) -> Result<()> {
    let args = format!("test --workspace --no-fail-fast {filter}");
    step(&format!("running cargo {args}"));
    command("cargo", &args).envs(variables.clone()).run()
}

/// What the browser tests need beyond the others.
fn packed() -> Result<Variables> {
    let mut variables = vec![("TOKENRAIL_TEST_BROWSER", setup::browser()?)];
    variables.push(("TOKENRAIL_TEST_PYTHON", setup::python()?));
    variables.extend(optional(setup::firefox())?.map(|path| ("TOKENRAIL_TEST_FIREFOX", path)));
    // Each file of tests takes a copy of this, which is quicker than an install of its own.
    let (tarball, project) = (package::pack()?, target("project"));
    remove(&project)?;
    fs::create_dir_all(&project)?;
    let manifest = r#"{ "private": true, "type": "module" }"#;
    fs::write(project.join("package.json"), manifest)?;
    let mut install = setup::npm("install --offline --no-audit --no-fund")?;
    install.arg(tarball).current_dir(&project).read()?;
    variables.push(("TOKENRAIL_TEST_PROJECT", project));
    Ok(variables)
}

fn browser(variables: Variables, packed: Variables, suffix: &str) -> Result<()> {
    step("running the browser tests");
    // Two files at a time: one alone often waits, and each has a browser and its models in memory.
    command("node", "--test --test-concurrency=2 --test-reporter=spec")
        .args(files(&target("js/tests/browser"), suffix)?)
        .envs(variables)
        .envs(packed)
        .run()
}
