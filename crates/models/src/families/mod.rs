//! The model families. To add one, write its module and list it in [`FAMILIES`].
//!
//! `config` and `gguf` read what nearly all families state alike, so a family only adds what is its
//! own.

mod bert;
mod config;
pub(crate) mod embedders;
mod gemma;
mod gemma4;
pub(crate) mod gguf;
mod gpt_oss;
mod granite;
mod lfm2;
pub(crate) mod llama;
mod mistral4;
mod phi;
mod qwen;
mod qwen35;

use std::num::NonZeroU32;

use tokenrail_error::{Code, Error, Result};
use tokenrail_parts::RETRIEVAL;
use tokenrail_plan::{Growth, Pairing};
use tokenrail_weights::gguf::Metadata;

use crate::architecture::Architecture;
use crate::json::Json;
use crate::roles::{Names, Part};
use gguf::Header;

const FAMILIES: &[Family] = &[
    llama::LLAMA,
    llama::MISTRAL,
    llama::MIXTRAL,
    llama::MISTRAL3,
    llama::MINISTRAL3,
    mistral4::MISTRAL4,
    llama::SMOLLM3,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen35::QWEN35,
    qwen35::QWEN35_MOE,
    gemma::GEMMA2,
    gemma::GEMMA3,
    embedders::EMBEDDING_GEMMA,
    gemma4::GEMMA4,
    gemma4::GEMMA4_UNIFIED,
    gemma4::ASSISTANT,
    gemma4::UNIFIED_ASSISTANT,
    phi::PHI3,
    granite::GRANITE,
    granite::GRANITE4,
    granite::GRANITE4_HYBRID,
    lfm2::LFM2,
    lfm2::LFM2_MOE,
    gpt_oss::GPT_OSS,
    bert::BERT,
    bert::ROBERTA,
    bert::XLM_ROBERTA,
    bert::MPNET,
];

static IN_FOLDERS: [Family; FAMILIES.len()] = with_one_reader(false);
static IN_GGUFS: [Family; FAMILIES.len()] = with_one_reader(true);

/// A page downloads the code for only one kind of file, so that must not lead to the other's.
const fn with_one_reader(is_gguf: bool) -> [Family; FAMILIES.len()] {
    fn other_kind() -> Result<Architecture> {
        Err(Code::Internal.error("the family was found in another kind of file"))
    }
    let (mut all, mut index) = ([FAMILIES[0]; _], 0);
    while index < FAMILIES.len() {
        all[index] = FAMILIES[index];
        match is_gguf {
            true => {
                all[index].from_config = |_| other_kind();
                (all[index].defaults, all[index].names) = ("", Names::LLAMA);
            }
            false => all[index].from_gguf = |_| other_kind(),
        }
        index += 1;
    }
    all
}

/// Beside the families' own, the models of images or sound that leave their text model as it is.
const WRAPPERS: [&str; 7] = [
    "idefics3",
    "smolvlm",
    "llava",
    "vipllava",
    "internvl",
    "qwen2_audio",
    "voxtral",
];

pub(crate) const ARCHITECTURE_KEY: &str = "general.architecture";
const TYPE_KEY: &str = "general.type";

/// Where a family has layers that were trained to guess its next tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mtp {
    Nowhere,
    OwnLayer,
    HasAssistant,
    /// It is nothing but those of another.
    IsAssistant,
}

/// How one family describes itself in each kind of file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    /// `model_type` in `config.json`, less any `_text` at its end.
    model_type: &'static str,
    /// `general.architecture` in GGUF. Of the families that share one, the first reads the file.
    pub(crate) gguf_name: &'static str,
    /// Safetensors always pair halves, but llama.cpp reorders some families' query and key rows.
    pub(crate) gguf_pairing: Pairing,
    pub(crate) names: Names,
    /// The part whose names the norm before the feed-forward block has.
    pub(crate) feed_forward_norm: Part,
    /// Likewise for the norm after the last layer.
    pub(crate) output_norm: Part,
    /// Whether the matrices that share an input lie in one tensor.
    pub(crate) is_stacked: bool,
    /// Whether its safetensors hold each gain less one.
    pub(crate) gains_lack_one: bool,
    pub(crate) mtp: Mtp,
    /// What transformers takes for the keys that `config.json` leaves out, as a JSON object.
    defaults: &'static str,
    from_config: fn(&Json) -> Result<Architecture>,
    from_gguf: fn(&Header<'_>) -> Result<Architecture>,
}

impl Family {
    /// The family of a `config.json`, and the architecture of its text model.
    pub(crate) fn read_config(config: &Json) -> Result<(&'static Self, Architecture)> {
        check_unquantised(config)?;
        let outer: String = config
            .get("model_type")?
            .ok_or_else(|| unnamed("model_type"))?;
        if !WRAPPERS.contains(&outer.as_str()) {
            Self::find(&IN_FOLDERS, outer.trim_end_matches("_text"), |f| {
                f.model_type
            })?;
        }
        let inner = config.object("text_config")?;
        // An assistant's text model goes by its Gemma's name.
        let name = inner
            .get("model_type")?
            .filter(|_| !outer.ends_with("_assistant"));
        let name = name.unwrap_or(outer.clone());
        let mut family = Self::find(&IN_FOLDERS, name.trim_end_matches("_text"), |f| {
            f.model_type
        })?;
        if family.model_type == "gemma3" && config.get(embedders::TWO_SIDED) == Ok(Some(true)) {
            let name = embedders::EMBEDDING_GEMMA.gguf_name;
            family = Self::find(&IN_FOLDERS, name, |family| family.gguf_name)?;
        }
        // A wrapper decides for its text model, and Mistral's ties unless it says otherwise.
        let tied = config
            .get("tie_word_embeddings")?
            .unwrap_or(outer == "mistral3");
        let tied = Json::literal(if tied {
            r#"{"tie_word_embeddings": true}"#
        } else {
            "{}"
        });
        let config = tied
            .over(&inner)
            .over(config)
            .over(&Json::literal(family.defaults));
        let model = (family.from_config)(&config)?.checked()?;
        let hybrid = granite::GRANITE4_HYBRID.gguf_name;
        match granite::is_hybrid(&model) {
            true => Ok((Self::find(&IN_FOLDERS, hybrid, |f| f.gguf_name)?, model)),
            false => Ok((family, model)),
        }
    }

    /// What the safetensors of each family that has this architecture in GGUF call their tensors.
    pub(crate) fn names_for(gguf_name: &str) -> impl Iterator<Item = &'static Names> {
        // A list of their own leads to none of the families' code.
        static NAMES: [(&str, Names); FAMILIES.len()] = {
            let (mut all, mut index) = ([("", Names::LLAMA); _], 0);
            while index < FAMILIES.len() {
                all[index] = (FAMILIES[index].gguf_name, FAMILIES[index].names);
                index += 1;
            }
            all
        };
        let own = NAMES.iter().filter(move |(name, _)| *name == gguf_name);
        own.map(|(_, names)| names)
    }

    pub(crate) fn of_gguf(metadata: &Metadata) -> Result<&'static Self> {
        // Such as a LoRA adapter or an importance matrix.
        if let Some(kind) = metadata
            .get::<String>(TYPE_KEY)?
            .filter(|kind| kind != "model")
        {
            return Err(unsupported(TYPE_KEY, kind));
        }
        let name: String = metadata
            .get(ARCHITECTURE_KEY)?
            .ok_or_else(|| unnamed(ARCHITECTURE_KEY))?;
        Self::find(&IN_GGUFS, &name, |family| family.gguf_name)
    }

    pub(crate) fn read_gguf(&self, header: &Header<'_>) -> Result<Architecture> {
        let mut model = (self.from_gguf)(header)?;
        if model.pooling().is_some() || header.get(gguf::key::POOLING)?.unwrap_or(0_u32) != 0 {
            RETRIEVAL.call(|| embedders::read_pooling(header, &mut model))?;
        }
        header.check_unread()?;
        model.checked()
    }

    fn find(
        all: &'static [Self],
        name: &str,
        name_of: fn(&Self) -> &'static str,
    ) -> Result<&'static Self> {
        let family = all.iter().find(|family| name_of(family) == name);
        family.ok_or_else(|| {
            let mut known: Vec<_> = all.iter().map(name_of).collect();
            known.dedup();
            let known = known.join(", ");
            let message = format!("the architecture `{name}` is not supported. These are: {known}");
            Code::ModelUnsupported.error(message)
        })
    }
}

/// Refuses the schemes that keep their own tensors in safetensors, but for the two that are read.
fn check_unquantised(config: &Json) -> Result<()> {
    let described = config.object("quantization_config")?;
    let has = |key| described.keys().any(|own| own == key);
    let method = match described.get::<String>("quant_method")? {
        Some(method) if ["fp8", "mxfp4"].contains(&method.as_str()) => return Ok(()),
        Some(method) => method,
        None if has("load_in_4bit") || has("load_in_8bit") => "bitsandbytes".to_owned(),
        None if config
            .object("quantization")?
            .keys()
            .any(|key| key == "bits") =>
        {
            "MLX".to_owned()
        }
        None => return Ok(()),
    };
    Err(Code::ModelUnsupported.error(format!(
        "`{method}` quantisation is not supported. Use the unquantised model, which can be \
         quantised as it loads, or a GGUF such as its Q4_K_M"
    )))
}

/// The error for a setting that would change the model's results if it were ignored.
pub(crate) fn unsupported(setting: &str, value: impl std::fmt::Display) -> Error {
    Code::ModelUnsupported.error(format!("`{setting}` is {value}, which is not supported"))
}

fn unnamed(key: &str) -> Error {
    Code::ModelUnsupported.error(format!(
        "it has no `{key}`, so it is no supported kind of model"
    ))
}

fn growth(rate: Option<f32>, period: Option<u32>) -> Option<Growth> {
    Some(Growth {
        rate: rate.filter(|&rate| rate != 0.0)?,
        period: NonZeroU32::new(period?)?,
    })
}

/// Whether a layer is other than the last of each run of `period`.
fn is_within_run(period: usize) -> impl Fn(usize) -> bool {
    move |index| !(index + 1).is_multiple_of(period)
}
