//! Finds or installs what the tasks need. Each function is quick once its work is done, and
//! when it can't do it, says what to install.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{Run, command, files, once, read, root, step, target, which};

const NODE: (u32, u32) = (20, 19);
const TEST_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const TEST_MODEL_FILES: [&str; 6] = [
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
];
const TEST_ENCODER: &str = "sentence-transformers/all-MiniLM-L6-v2";
const TEST_ENCODER_FILES: [&str; 8] = [
    "1_Pooling/config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
];

/// `npm`, found the way a shell would find it on any system.
pub(crate) fn npm(args: &str) -> Result<Command> {
    let npm = which("npm").context("npm is not on PATH: install Node.js, which brings it")?;
    Ok(command(npm, args))
}

/// Installs the root `package.json`'s tools.
pub(crate) fn node_modules() -> Result<()> {
    let advice = format!("install Node.js {}.{} or later", NODE.0, NODE.1);
    let version = command("node", "--version")
        .read()
        .context(advice.clone())?;
    let mut parts = version.split(['v', '.']).filter_map(|n| n.parse().ok());
    let found = (parts.next().unwrap_or(0), parts.next().unwrap_or(0));
    ensure!(found >= NODE, "Node.js {version} is too old: {advice}");

    let lock = read(&root().join("package-lock.json"))?;
    once(&root().join("node_modules"), &lock, || {
        step("installing the npm tools");
        npm("ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error")?.run()
    })
}

/// One of those tools.
pub(crate) fn node_tool(name: &str, args: &str) -> Result<Command> {
    node_modules()?;
    npm(&format!("exec --no -- {name} {args}"))
}

fn system_python() -> Result<PathBuf> {
    let python = which("python3").or_else(|| which("python"));
    python.context("Python is not on PATH: install Python 3.11 or later")
}

/// The Python of a virtual environment with the tests' references and the linters.
pub(crate) fn python() -> Result<PathBuf> {
    let lists = ["tests/requirements.txt", "crates/xtask/requirements.txt"];
    python_with("venv", &lists)
}

/// That of one with the frameworks that call the server.
pub(crate) fn frameworks() -> Result<PathBuf> {
    python_with("frameworks", &["tests/clients/requirements.txt"])
}

/// A folder whose `node_modules` has the coding agents.
pub(crate) fn agents() -> Result<PathBuf> {
    let (dir, manifest) = (
        target("tools/agents"),
        read(&root().join("tests/clients/package.json"))?,
    );
    once(&dir, &manifest, || {
        step("installing the coding agents");
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("package.json"), &manifest)?;
        npm("install --no-audit --no-fund --loglevel=error")?
            .current_dir(&dir)
            .run()
    })?;
    Ok(dir)
}

/// That of one under `target/tools` with the packages of these lists.
pub(crate) fn python_with(name: &str, lists: &[&str]) -> Result<PathBuf> {
    let venv = target("tools").join(name);
    let python = venv.join(if cfg!(windows) {
        "Scripts/python.exe"
    } else {
        "bin/python"
    });
    let inputs = lists.iter().map(|list| read(&root().join(list)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?.concat();
    once(&venv, &inputs, || {
        step("making a Python environment");
        let created = command(system_python()?, "-m venv").arg(&venv).run();
        created.context("install Python's venv module (python3-venv on Debian and Ubuntu)")?;
        let lists = lists.iter().flat_map(|list| ["-r", list]);
        command(&python, "-m pip install --quiet").args(lists).run()
    })?;
    Ok(python)
}

/// A folder under `target/tools` with conda-forge's `packages`.
pub(crate) fn conda(name: &str, packages: &str) -> Result<PathBuf> {
    let prefix = target("tools").join(name);
    once(&prefix, packages.as_bytes(), || {
        let installer = ["micromamba", "mamba", "conda"].into_iter().find_map(which);
        let installer = installer.context("micromamba is not on PATH")?;
        step(&format!("installing {packages} from conda-forge"));
        let args = format!("create --yes --quiet --override-channels -c conda-forge {packages}");
        command(installer, &args).arg("--prefix").arg(&prefix).run()
    })?;
    Ok(prefix)
}

/// Installs Debian packages, but only as root: a task never asks for a password.
pub(crate) fn apt(packages: &str) -> Result<()> {
    let is_root = command("id", "-u").read().is_ok_and(|id| id == "0");
    ensure!(is_root && which("apt-get").is_some(), "apt-get needs root");
    step(&format!("installing {packages} with apt"));
    command("apt-get", "update -qq").run()?;
    let install = format!("install -y -qq --no-install-recommends {packages}");
    let mut install = command("apt-get", &install);
    install
        .env("DEBIAN_FRONTEND", "noninteractive")
        .read()
        .map(drop)
}

/// Chromium or Chrome.
pub(crate) fn browser() -> Result<PathBuf> {
    const SETTING: &str = "TOKENRAIL_TEST_BROWSER";
    if let Some(path) = env::var_os(SETTING).map(PathBuf::from) {
        ensure!(path.is_file(), "{SETTING}: there is no {}", path.display());
        return Ok(std::path::absolute(path)?);
    }
    let installed = || {
        let names = [
            "chromium",
            "google-chrome",
            "google-chrome-stable",
            "chromium-browser",
        ];
        let mac = Path::new("/Applications/Google Chrome.app/Contents/MacOS/Google Chrome");
        let on_path = names.into_iter().find_map(which);
        on_path.or_else(|| mac.is_file().then(|| mac.to_owned()))
    };
    if let Some(path) = installed().or_else(|| apt("chromium").ok().and_then(|()| installed())) {
        return Ok(path);
    }
    step("installing Playwright's Chromium");
    let fetched = node_tool("playwright-core", "install --no-shell chromium")?.run();
    fetched.with_context(|| format!("install Chromium or Chrome, or set {SETTING} to its path"))?;
    let script = "require('playwright-core').chromium.executablePath()";
    Ok(command("node", "-p").arg(script).read()?.into())
}

pub(crate) fn firefox() -> Result<PathBuf> {
    let installed = || ["firefox-esr", "firefox"].into_iter().find_map(which);
    let given = env::var_os("TOKENRAIL_TEST_FIREFOX").map(PathBuf::from);
    let found = given.or_else(installed);
    let found = found.or_else(|| apt("firefox-esr").ok().and_then(|()| installed()));
    found.context("Firefox is not on PATH: install it, or set TOKENRAIL_TEST_FIREFOX")
}

/// Makes sure that wgpu has an adapter, if only a software one. Gives the driver to name in
/// `VK_DRIVER_FILES` when it is not where Vulkan looks.
pub(crate) fn vulkan() -> Result<Option<PathBuf>> {
    let driver_in = |dir: &Path| files(&dir.join("vulkan/icd.d"), ".json").ok()?.pop();
    let chosen = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(env::var_os);
    let system = ["/usr/share", "/usr/local/share", "/etc"].map(|dir| driver_in(Path::new(dir)));
    let present = chosen.iter().any(Option::is_some) || system.iter().any(Option::is_some);
    if !cfg!(target_os = "linux") || present || apt("mesa-vulkan-drivers libvulkan1").is_ok() {
        return Ok(None);
    }
    match conda("lavapipe", "mesa-lavapipe") {
        Ok(prefix) => Ok(driver_in(&prefix.join("share"))),
        Err(error) => bail!("no Vulkan driver: install mesa-vulkan-drivers ({error:#})"),
    }
}

/// The folder of llama.cpp's programs.
pub(crate) fn llama() -> Result<PathBuf> {
    let on_path = which("llama-quantize").and_then(|path| Some(path.parent()?.to_owned()));
    match env::var_os("TOKENRAIL_TEST_LLAMA")
        .map(PathBuf::from)
        .or(on_path)
    {
        Some(dir) => Ok(std::path::absolute(dir)?),
        None => conda("llama", "llama.cpp=*=cpu*")
            .map(|prefix| prefix.join("bin"))
            .context("llama.cpp is not on PATH: install it, or install micromamba"),
    }
}

/// NVIDIA's run-time compiler, which needs no GPU. It is the oldest that the back end takes.
pub(crate) fn nvrtc() -> Result<PathBuf> {
    const SETTING: &str = "TOKENRAIL_TEST_NVRTC";
    if let Some(library) = env::var_os(SETTING) {
        return Ok(std::path::absolute(library)?);
    }
    let advice = || format!("install micromamba, or set {SETTING} to NVRTC's library");
    ensure!(
        cfg!(target_os = "linux"),
        "set {SETTING} to NVRTC's library"
    );
    let prefix = conda("nvrtc", "cuda-nvrtc=12.0").with_context(advice)?;
    Ok(prefix.join("lib/libnvrtc.so.12"))
}

/// The folder of the real model that the tests run.
pub(crate) fn test_model() -> Result<PathBuf> {
    hub_folder("TOKENRAIL_TEST_MODEL", TEST_MODEL, &TEST_MODEL_FILES)
}

/// That of the real embedding model.
pub(crate) fn test_encoder() -> Result<PathBuf> {
    hub_folder("TOKENRAIL_TEST_ENCODER", TEST_ENCODER, &TEST_ENCODER_FILES)
}

/// That of the real model that reads images.
pub(crate) fn test_vision() -> Result<PathBuf> {
    let processor = [
        "added_tokens.json",
        "chat_template.json",
        "preprocessor_config.json",
        "processor_config.json",
    ];
    let names = [&TEST_MODEL_FILES[..], &processor].concat();
    let model = "HuggingFaceTB/SmolVLM-256M-Instruct";
    hub_folder("TOKENRAIL_TEST_VISION", model, &names)
}

/// That of the demo's model, with its variable.
pub(crate) fn granite() -> Result<(&'static str, PathBuf)> {
    let [.., whole] = TEST_MODEL_FILES;
    trained(
        "TOKENRAIL_TEST_GRANITE",
        "ibm-granite/granite-4.0-350m",
        &[whole],
    )
}

/// The same for a model that reasons.
pub(crate) fn smollm3() -> Result<(&'static str, PathBuf)> {
    let shards = [
        "model.safetensors.index.json",
        "model-00001-of-00002.safetensors",
        "model-00002-of-00002.safetensors",
    ];
    trained(
        "TOKENRAIL_TEST_SMOLLM3",
        "HuggingFaceTB/SmolLM3-3B",
        &shards,
    )
}

fn trained<'a>(variable: &'a str, model: &str, weights: &[&str]) -> Result<(&'a str, PathBuf)> {
    let [texts @ .., _] = TEST_MODEL_FILES;
    let names = [&texts[..], &["chat_template.jinja"], weights].concat();
    Ok((variable, hub_folder(variable, model, &names)?))
}

/// Those of the real embedders and the real reranker that only a slow test runs.
pub(crate) fn retrieval_models() -> Result<Vec<(&'static str, PathBuf)>> {
    let [_, _, _, _, without_modules @ ..] = TEST_ENCODER_FILES;
    let models = [
        (
            "TOKENRAIL_TEST_MULTILINGUAL",
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            &TEST_ENCODER_FILES[..],
        ),
        (
            "TOKENRAIL_TEST_MPNET",
            "sentence-transformers/all-mpnet-base-v2",
            &TEST_ENCODER_FILES,
        ),
        (
            "TOKENRAIL_TEST_RERANKER",
            "cross-encoder/ms-marco-MiniLM-L6-v2",
            &without_modules,
        ),
    ];
    let fetch = |(variable, model, names)| Ok((variable, hub_folder(variable, model, names)?));
    models.into_iter().map(fetch).collect()
}

/// The folder that a variable names, or else one with these files of a model.
pub(crate) fn hub_folder(variable: &str, model: &str, names: &[&str]) -> Result<PathBuf> {
    if let Some(dir) = env::var_os(variable) {
        return Ok(std::path::absolute(dir)?);
    }
    let hub = env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty());
    let hub = hub.as_deref().unwrap_or("https://huggingface.co");
    let dir = target("models").join(model);
    for name in names {
        let url = format!("{}/{model}/resolve/main/{name}", hub.trim_end_matches('/'));
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&dir))?;
        download(&url, &path).context(
            "could not fetch the test model: check the network, or set HF_ENDPOINT to a mirror",
        )?;
    }
    Ok(dir)
}

/// Fetches a file that isn't there yet. It gets its name only once it is whole.
fn download(url: &str, path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    step(&format!("fetching {url}"));
    let partial = path.with_extension(format!("{}.part", std::process::id()));
    let mut fetch = if which("curl").is_some() {
        let mut curl = command("curl", "-fsSL --retry 3 --speed-limit 1 --speed-time 300");
        curl.args([url, "--output"]);
        curl
    } else {
        let script = "import sys, urllib.request as web; web.urlretrieve(*sys.argv[1:])";
        let mut python = command(system_python()?, "-c");
        python.args([script, url]);
        python
    };
    let fetched = fetch.arg(&partial).run();
    if fetched.is_err() && partial.exists() {
        fs::remove_file(&partial)?;
    }
    fetched?;
    Ok(fs::rename(partial, path)?)
}

/// Builds the release `tokenrail`, and gives its path.
pub(crate) fn binary() -> Result<PathBuf> {
    step("building the tokenrail binary");
    command("cargo", "build --release --package tokenrail").run()?;
    built("release")
}

/// Where cargo puts `tokenrail` in the folder of a profile.
pub(crate) fn built(profile: &str) -> Result<PathBuf> {
    // This program is in the same target folder, wherever cargo has been told to put that.
    let xtask = env::current_exe()?;
    let folder = xtask.ancestors().nth(2).context("no target folder")?;
    Ok(folder.join(format!("{profile}/tokenrail{}", env::consts::EXE_SUFFIX)))
}
