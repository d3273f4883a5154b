//! The files with which sentence-transformers describes what a model does beside its layers.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tokenrail_error::{Code, Error, Result};
use tokenrail_weights::{Files, Tensor, safetensors};

use super::{Classifier, DENSE_PARTS, Pooled, Pooling, Product, Prompts, Scale, USUAL_LENGTH};
use crate::architecture::{Architecture, Ending, check_size};
use crate::checkpoint::CONFIG;
use crate::families::{embedders, unsupported};
use crate::json::{Json, read_text};
use crate::roles::{Naming, Part, bare_name};

const MODULES: &str = "modules.json";
const SETTINGS: &str = "sentence_bert_config.json";
const TOKENIZER_SETTINGS: &str = "tokenizer_config.json";
const PROMPTS: &str = "config_sentence_transformers.json";

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    kind: String,
}

/// The folders of the modules that have files.
#[derive(Default)]
struct Modules {
    pooling: Option<String>,
    dense: Vec<String>,
}

/// Gives a model the ending that its folder describes, and leaves `tensors` as a GGUF would have
/// them. A decoder whose folder has no pooling stays one that writes text.
pub(crate) async fn complete(
    files: &mut impl Files,
    config: &Json,
    model: &mut Architecture,
    tensors: &mut Vec<Tensor>,
) -> Result<()> {
    let text = read_text(files, MODULES).await?;
    let is_described = text.is_some();
    let modules = Modules::parse(text.as_deref().unwrap_or("[]")).map_err(at(files, MODULES))?;
    let mut pooling = Pooling::plain();
    if let Some(folder) = &modules.pooling {
        embedders::ready_for_texts(model).map_err(at(files, MODULES))?;
        read_length(files, &mut pooling).await?;
        let (settings, prompts) = read_prompts(files).await?;
        pooling.dimensions = settings.get("truncate_dim").map_err(at(files, PROMPTS))?;
        let (name, config) = module_config(files, folder).await?;
        pooling.over = pooled(&config, &prompts).map_err(at(files, &name))?;
        pooling.prompts = Some(prompts);
    } else if model.pooling().is_none() {
        return Ok(());
    } else {
        read_length(files, &mut pooling).await?;
        if let Some(mut classifier) = classifier(config).map_err(at(files, CONFIG))? {
            if is_described {
                let (settings, prompts) = read_prompts(files).await?;
                let stated = newer_scale(&settings, &prompts).map_err(at(files, PROMPTS))?;
                classifier.of_pair = stated.unwrap_or(classifier.of_pair);
            }
            pooling.classify(model, classifier);
        }
    }
    // Training left the head that predicts tokens.
    tensors.retain(|tensor| !bare_name(&tensor.name).starts_with("lm_head"));
    for (folder, part) in modules.dense.iter().zip(DENSE_PARTS) {
        let (name, config) = module_config(files, folder).await?;
        let product = dense(&config, part, pooling.over).map_err(at(files, &name))?;
        pooling.products.push(product);
        let name = format!("{folder}/model.safetensors");
        if files.size(&name).await?.is_none() {
            return Err(unlisted().at(files.describe(&name)));
        }
        let own = part.role().name(Naming::Gguf);
        for mut tensor in safetensors::open(files, &name).await?.tensors()? {
            tensor.name = (tensor.name).replace("linear", own.trim_end_matches(".weight"));
            tensors.push(tensor);
        }
    }
    let positions = config.get("max_position_embeddings");
    let positions = positions.map_err(at(files, CONFIG))?.unwrap_or(0);
    drop_unused_positions(tensors, positions, model.context);
    model.ending = Ending::Embedding(Arc::new(pooling));
    Ok(())
}

fn at(files: &impl Files, name: &str) -> impl FnOnce(Error) -> Error {
    let place = files.describe(name);
    |error| error.at(place)
}

fn unlisted() -> Error {
    let message = format!("this file is missing, though {MODULES} lists its folder");
    Code::ModelNotFound.error(message)
}

impl Modules {
    fn parse(text: &str) -> Result<Self> {
        let listed: Vec<Module> = serde_json::from_str(text)
            .map_err(|error| Code::ModelInvalid.error(format!("it lists no modules: {error}")))?;
        let (mut this, count) = (Self::default(), listed.len());
        for (index, Module { path, kind }) in listed.into_iter().enumerate() {
            // A downloaded list must not be able to point outside its folder.
            let is_plain =
                !path.is_empty() && path.chars().all(|c| c.is_alphanumeric() || c == '_');
            let takes_dense = this.pooling.is_some() && this.dense.len() < DENSE_PARTS.len();
            match kind.rsplit('.').next() {
                Some("Transformer") if path.is_empty() => {}
                Some("Normalize") if index + 1 == count => {}
                Some("Pooling") if is_plain && this.pooling.is_none() => this.pooling = Some(path),
                Some("Dense") if is_plain && takes_dense => this.dense.push(path),
                _ => {
                    return Err(Code::ModelUnsupported.error(format!(
                        "the module {kind:?} in {path:?} is not supported. These are, in this \
                         order: Transformer, Pooling, up to two Dense, Normalize"
                    )));
                }
            }
        }
        Ok(this)
    }
}

/// With its name.
async fn module_config(files: &mut impl Files, folder: &str) -> Result<(String, Json)> {
    let name = format!("{folder}/{CONFIG}");
    match Json::open(files, &name).await? {
        Some(config) => Ok((name, config)),
        None => Err(unlisted().at(files.describe(&name))),
    }
}

async fn read_length(files: &mut impl Files, pooling: &mut Pooling) -> Result<()> {
    let settings = Json::open(files, SETTINGS).await?.unwrap_or_default();
    check_settings(&settings).map_err(at(files, SETTINGS))?;
    pooling.length = (settings.get("max_seq_length")).map_err(at(files, SETTINGS))?;
    pooling.lowercases =
        (settings.get("do_lower_case")).map_err(at(files, SETTINGS))? == Some(true);
    if pooling.length.is_none() {
        // Newer folders state it there. Where there is no limit, that has a huge number.
        let settings = Json::open(files, TOKENIZER_SETTINGS).await?;
        let most = settings.unwrap_or_default().get::<f64>("model_max_length");
        let most = most.map_err(at(files, TOKENIZER_SETTINGS))?;
        pooling.length = most
            .map(|most| most as usize)
            .filter(|&it| it < USUAL_LENGTH);
    }
    Ok(())
}

/// Refuses what has a text read in another way, such as through the chat template.
fn check_settings(settings: &Json) -> Result<()> {
    let modalities = "modality_config";
    if settings
        .object(modalities)?
        .keys()
        .any(|it| it == "message")
    {
        return Err(unsupported(modalities, "set to read texts as messages"));
    }
    for (key, usual) in [
        (
            "transformer_task",
            ["feature-extraction", "sequence-classification"],
        ),
        ("module_output_name", ["token_embeddings", "scores"]),
    ] {
        if let Some(other) = (settings.get::<String>(key)?).filter(|it| !usual.contains(&&**it)) {
            return Err(unsupported(key, other));
        }
    }
    for key in [
        "processing_kwargs",
        "query_length",
        "document_length",
        "query_expansion",
    ] {
        match settings.get(key)? {
            None | Some(Value::Bool(false)) => {}
            Some(Value::Object(members)) if members.is_empty() => {}
            Some(_) => return Err(unsupported(key, "set")),
        }
    }
    Ok(())
}

/// With the rest of their file.
async fn read_prompts(files: &mut impl Files) -> Result<(Json, Prompts)> {
    let settings = Json::open(files, PROMPTS).await?.unwrap_or_default();
    let read = || {
        let all: BTreeMap<String, Option<String>> = settings.get("prompts")?.unwrap_or_default();
        let default = match settings.get::<String>("default_prompt_name")? {
            Some(name) => all.get(&name).cloned().ok_or_else(|| {
                Code::ModelInvalid.error(format!("the default prompt {name:?} is not in `prompts`"))
            })?,
            None => None,
        };
        let named = all.into_iter();
        let named = named.map(|(name, text)| (name, text.unwrap_or_default()));
        Ok(Prompts {
            named: named.collect(),
            default: default.unwrap_or_default(),
        })
    };
    let prompts = read().map_err(at(files, PROMPTS))?;
    Ok((settings, prompts))
}

fn pooled(config: &Json, prompts: &Prompts) -> Result<Pooled> {
    // Newer files name the mode, and older ones have a flag for each.
    let mut modes: Vec<String> = config.get("pooling_mode")?.into_iter().collect();
    for key in config.keys() {
        if let Some(mode) = key.strip_prefix("pooling_mode_")
            && config.get(key)? == Some(true)
        {
            modes.push(mode.to_owned());
        }
    }
    let has_prompt = prompts.named.iter().any(|(_, text)| !text.is_empty());
    let skips_prompt = has_prompt && config.get("include_prompt")? == Some(false);
    match modes.join(" and ").as_str() {
        "lasttoken" => Ok(Pooled::Last),
        _ if skips_prompt => Err(unsupported("include_prompt", false)),
        "mean" | "mean_tokens" => Ok(Pooled::All),
        "cls" | "cls_token" => Ok(Pooled::First),
        other => Err(Code::ModelUnsupported.error(format!(
            "the pooling mode {other:?} is not supported. These are: mean, cls, lasttoken"
        ))),
    }
}

/// The last word of the path of a class in Python.
fn class_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

fn dense(config: &Json, part: Part, over: Pooled) -> Result<Product> {
    if config.get("use_residual")? == Some(true) {
        return Err(unsupported("use_residual", true));
    }
    for key in ["module_input_name", "module_output_name"] {
        if let Some(other) = (config.get::<String>(key)?).filter(|it| it != "sentence_embedding") {
            return Err(unsupported(key, other));
        }
    }
    let key = "activation_function";
    let activation = config.get(key)?.unwrap_or("Tanh".to_owned());
    let has_tanh = match class_name(&activation) {
        "Identity" => false,
        "Tanh" if over != Pooled::All => true,
        "Tanh" => return Err(unsupported(key, "Tanh after mean pooling")),
        _ => return Err(unsupported(key, activation)),
    };
    let width = config.require("out_features")?;
    check_size("`out_features`", width)?;
    Ok(Product {
        part,
        width,
        is_biased: config.get("bias")?.unwrap_or(true),
        has_tanh,
    })
}

/// What `config.json` says of the model's labels, if it classifies whole texts.
fn classifier(config: &Json) -> Result<Option<Classifier>> {
    let classes: Vec<String> = config.get("architectures")?.unwrap_or_default();
    if !(classes.iter()).any(|class| class.ends_with("ForSequenceClassification")) {
        return Ok(None);
    }
    let labels = match config.get::<BTreeMap<String, String>>("id2label")? {
        Some(mut names) => (0..names.len())
            .map(|index| {
                let missing = || Code::ModelInvalid.error(format!("`id2label` lacks {index}"));
                names.remove(&index.to_string()).ok_or_else(missing)
            })
            .collect::<Result<_>>()?,
        None => Classifier::numbered(config.get::<u16>("num_labels")?.unwrap_or(2).into()),
    };
    check_size("the number of labels", labels.len())?;
    let mut classifier = Classifier::new(labels);
    match config.get::<String>("problem_type")?.as_deref() {
        Some("regression") => classifier.of_text = Scale::Logits,
        Some("multi_label_classification") => classifier.of_text = Scale::Sigmoid,
        _ => {}
    }
    let stated = scale(&config.object("sentence_transformers")?, "activation_fn")?;
    let stated = stated.or(scale(config, "sbert_ce_default_activation_function")?);
    classifier.of_pair = stated.unwrap_or(classifier.of_pair);
    Ok(Some(classifier))
}

/// What a newer cross-encoder states beside its prompts.
fn newer_scale(settings: &Json, prompts: &Prompts) -> Result<Option<Scale>> {
    match prompts.default.is_empty() {
        true => scale(settings, "activation_fn"),
        false => Err(unsupported("default_prompt_name", "set for a classifier")),
    }
}

fn scale(config: &Json, key: &str) -> Result<Option<Scale>> {
    let stated: Option<String> = config.get(key)?;
    match stated.as_deref().map(class_name) {
        None => Ok(None),
        Some("Identity") => Ok(Some(Scale::Logits)),
        Some("Sigmoid") => Ok(Some(Scale::Sigmoid)),
        Some(other) => Err(unsupported(key, other)),
    }
}

/// RoBERTa and MPNet count positions from after their padding token, so the first rows of their table
/// serve no text.
fn drop_unused_positions(tensors: &mut [Tensor], rows: usize, context: usize) {
    let is_table = |tensor: &&mut Tensor| {
        bare_name(&tensor.name) == "embeddings.position_embeddings"
            && tensor.shape.len() == 2
            && tensor.shape[0] == rows
    };
    if let Some(table) = tensors.iter_mut().find(is_table).filter(|_| rows > context) {
        let unused = table.bytes / rows as u64 * (rows - context) as u64;
        (table.offset, table.bytes) = (table.offset + unused, table.bytes - unused);
        table.shape[0] = context;
    }
}
