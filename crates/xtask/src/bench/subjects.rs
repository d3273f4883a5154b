//! The files that both sides run, which llama.cpp quantises.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::options::Options;
use crate::shell::{Run, command, once, step, target};

const DEFAULTS: [(&str, &str); 2] = [
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0,Q4_0"),
    ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q4_K_M"),
];

pub(super) struct Subject {
    pub(super) name: String,
    pub(super) file: PathBuf,
}

pub(super) fn prepare(options: &Options, binary: &Path, llama: &Path) -> Result<Vec<Subject>> {
    let models = match (options.get("--model"), options.get("--types")) {
        (Some(file), None) if file.ends_with(".gguf") => {
            ensure!(Path::new(file).is_file(), "there is no {file}");
            let (name, file) = (short_name(file).to_owned(), std::path::absolute(file)?);
            return Ok(vec![Subject { name, file }]);
        }
        (Some(model), types) => vec![(model, types.unwrap_or("Q8_0,Q4_0,Q4_K_M"))],
        (None, types) => Vec::from(DEFAULTS.map(|(model, own)| (model, types.unwrap_or(own)))),
    };
    let mut subjects = Vec::new();
    for (model, types) in models {
        for kind in types.split(',') {
            subjects.push(quantised(model, kind, binary, llama)?);
        }
    }
    Ok(subjects)
}

fn short_name(model: &str) -> &str {
    let mut parts = model.rsplit(['/', '\\']);
    let name = parts.find(|part| !part.is_empty()).unwrap_or(model);
    name.trim_end_matches(".gguf").trim_end_matches("-Instruct")
}

fn quantised(model: &str, kind: &str, binary: &Path, llama: &Path) -> Result<Subject> {
    // It becomes part of the name of a folder that is emptied.
    let plain = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(plain, "`--types` takes names such as Q8_0, not `{kind}`");
    let name = format!("{} {kind}", short_name(model));
    let dir = target("bench").join(name.replace(' ', "-"));
    let (float, file) = (dir.join("F16.gguf"), dir.join("model.gguf"));
    // Commands run in the checkout, which need not be where a relative path starts.
    let source = fs::canonicalize(model).unwrap_or_else(|_| model.into());
    once(&dir, source.as_os_str().as_encoded_bytes(), || {
        step(&format!("making {name}"));
        fs::create_dir_all(&dir)?;
        command(binary, "convert --type F16")
            .args([&source, &float])
            .run()?;
        let mut quantize = command(llama.join("llama-quantize"), "");
        quantize.args([&float, &file]).arg(kind).read()?;
        Ok(fs::remove_file(&float)?)
    })?;
    Ok(Subject { name, file })
}
