//! The files that both sides run, which llama.cpp quantises.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Options, peer};
use crate::setup;
use crate::shell::{Run, command, once, read, root, step, target};

const SMALL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// The smallest SmolLM2 whose rows are all a multiple of 256, as the K formats need.
const LARGE: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";

/// The smallest of their families, each with the name of its vocabulary in llama.cpp's source.
const SHAPES: [(&str, &str); 2] = [("Qwen3.5-0.8B", "qwen35"), ("Gemma-4-E2B", "gemma-4")];

/// llama.cpp makes most of these only with an importance matrix, and in many minutes. Speed does not
/// depend on the values, so they are random blocks in the shape of [`LARGE`].
const GRIDS: [&str; 7] = [
    "IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S", "IQ1_M",
];

/// How each tensor gets its type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recipe {
    /// By llama.cpp's own mixture of that name.
    Usual,
    /// Every matrix whose rows allow it has the type that is named.
    Pure,
    /// As in a Q4_K_M file, with random weights in the shapes of [`SHAPES`].
    Random,
}

impl Recipe {
    /// Each model, and its types.
    fn defaults(self) -> [(&'static str, &'static str); 2] {
        match self {
            Self::Usual | Self::Random => [(SMALL, "Q8_0,Q4_0"), (LARGE, "Q4_K_M")],
            Self::Pure => [
                (SMALL, "BF16,Q4_1,Q5_0,Q5_1,IQ4_NL,MXFP4"),
                (LARGE, "Q2_K,Q3_K,Q4_K,Q5_K,Q6_K,IQ4_XS"),
            ],
        }
    }
}

pub(super) struct Subject {
    pub(super) name: String,
    pub(super) file: PathBuf,
    /// Whether its weights are a real model's, so that it has a perplexity.
    pub(super) is_trained: bool,
}

pub(super) fn prepare(
    options: &Options,
    recipe: Recipe,
    binary: &Path,
    llama: &Path,
) -> Result<Vec<Subject>> {
    if recipe == Recipe::Random {
        return SHAPES
            .iter()
            .map(|&(name, vocabulary)| random(name, vocabulary, None))
            .collect();
    }
    let defaults = recipe.defaults();
    let models = match (options.model.as_deref(), options.types.as_deref()) {
        (Some(file), None) if file.ends_with(".gguf") => {
            ensure!(Path::new(file).is_file(), "there is no {file}");
            let (name, file) = (short_name(file).to_owned(), std::path::absolute(file)?);
            return Ok(vec![Subject::trained(name, file)]);
        }
        (Some(model), Some(types)) => vec![(model, types)],
        (Some(model), None) => Vec::from(defaults.map(|(_, own)| (model, own))),
        (None, types) => Vec::from(defaults.map(|(model, own)| (model, types.unwrap_or(own)))),
    };
    let mut subjects = Vec::new();
    let is_usual_list = recipe == Recipe::Pure && options.model.is_none();
    for (model, types) in models {
        // A format that one of the two models has by default is for that model alone.
        let is_for_other = |kind: &str| {
            let has = |types: &str| types.split(',').any(|own| own == kind);
            (defaults.iter()).any(|&(other, types)| other != model && has(types))
        };
        for kind in types.split(',') {
            if !(is_usual_list && (is_for_other(kind) || GRIDS.contains(&kind))) {
                subjects.push(quantised(model, kind, recipe, binary, llama)?);
            }
        }
    }
    let is_asked = |grid: &&str| {
        let types = options.types.as_deref();
        is_usual_list && types.is_none_or(|types| types.split(',').any(|kind| kind == *grid))
    };
    for grid in GRIDS.into_iter().filter(is_asked) {
        subjects.push(random(short_name(LARGE), "llama-spm", Some(grid))?);
    }
    Ok(subjects)
}

impl Subject {
    fn trained(name: String, file: PathBuf) -> Self {
        Self {
            name,
            file,
            is_trained: true,
        }
    }
}

fn random(shape: &str, vocabulary: &str, grid: Option<&str>) -> Result<Subject> {
    let name = grid.map_or(shape.to_owned(), |grid| format!("{shape} {grid}"));
    let script = root().join("tests/bench/make_shapes.py");
    let dir = target("bench").join(name.replace(' ', "-"));
    let file = dir.join("model.gguf");
    once(&dir, &read(&script)?, || {
        let vocabulary = peer::source()?.join(format!("models/ggml-vocab-{vocabulary}.gguf"));
        step(&format!("making {name}"));
        fs::create_dir_all(&dir)?;
        let mut python = command(setup::python()?, "");
        python.arg(&script).arg(shape).args([&vocabulary, &file]);
        python.args(grid).run()
    })?;
    Ok(Subject {
        name,
        file,
        is_trained: false,
    })
}

fn short_name(model: &str) -> &str {
    let mut parts = model.rsplit(['/', '\\']);
    let name = parts.find(|part| !part.is_empty()).unwrap_or(model);
    name.trim_end_matches(".gguf").trim_end_matches("-Instruct")
}

fn quantised(
    model: &str,
    kind: &str,
    recipe: Recipe,
    binary: &Path,
    llama: &Path,
) -> Result<Subject> {
    // It becomes part of the name of a folder that is emptied.
    let plain = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(plain, "`--types` takes names such as Q8_0, not `{kind}`");
    let (label, flag) = match recipe {
        Recipe::Usual | Recipe::Random => ("", ""),
        Recipe::Pure => ("pure ", "--pure"),
    };
    let name = format!("{} {label}{kind}", short_name(model));
    // The only mixture that has this type is named after the models that it is meant for.
    let kind = if (kind, recipe) == ("MXFP4", Recipe::Pure) {
        "MXFP4_MOE"
    } else {
        kind
    };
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
        let mut quantize = command(llama.join("llama-quantize"), flag);
        quantize.args([&float, &file]).arg(kind).read()?;
        Ok(fs::remove_file(&float)?)
    })?;
    Ok(Subject::trained(name, file))
}
