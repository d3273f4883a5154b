//! Our masks beside llguidance's.

use anyhow::{Result, ensure};

use crate::setup;
use crate::shell::{Run, command, once, step, target};

/// It ships Llama 3's vocabulary.
const VOCABULARY_SOURCE: &str = "llama-models==0.3.0";

pub(super) fn compare(data: &str) -> Result<()> {
    let schemas = std::path::absolute(data)?.join("schemas.jsonl");
    ensure!(schemas.is_file(), "there is no {}", schemas.display());
    let package = target("tools/llama-vocabulary");
    once(&package, VOCABULARY_SOURCE.as_bytes(), || {
        let install = format!("-m pip install --quiet --no-deps {VOCABULARY_SOURCE} --target");
        command(setup::python()?, &install).arg(&package).run()
    })?;
    step("timing masks beside llguidance");
    let args = "run --release --quiet --manifest-path crates/grammar/bench/Cargo.toml";
    let vocabulary = package.join("llama_models/llama3/tokenizer.model");
    command("cargo", args).arg(vocabulary).arg(schemas).run()
}
