//! The kinds of image encoder. To add one, write its module and list it in [`FAMILIES`].

mod gemma4;
mod pixtral;
mod qwen35;
mod settings;
mod siglip;

use tokenrail_error::{Code, Result};

use super::encoder::{Encoder, LayerNames};
pub(super) use settings::Settings;

const FAMILIES: [Family; 6] = [
    siglip::SMOLVLM,
    siglip::GEMMA3,
    gemma4::GEMMA4,
    gemma4::UNIFIED,
    qwen35::QWEN35,
    pixtral::PIXTRAL,
];

/// What llama.cpp calls the tensors of a layer.
const IN_GGUF: LayerNames = LayerNames {
    layers: "v.blk",
    norms: ["ln1", "attn_post_norm", "ln2", "ffn_post_norm"],
    inputs: &["attn_q", "attn_k", "attn_v"],
    head_norms: ["attn_q_norm", "attn_k_norm"],
    output: "attn_out",
    feed_forward: ["ffn_gate", "ffn_up", "ffn_down"],
};

/// How one kind describes itself in each kind of file.
struct Family {
    /// `model_type` in `config.json`.
    model_types: &'static [&'static str],
    /// The type of projector in an mmproj file.
    projector: &'static str,
    /// What transformers takes for the keys that `vision_config` or the processor's file leave out. For
    /// an mmproj file they are what the published models have.
    defaults: &'static str,
    read: fn(&Settings) -> Result<Encoder>,
}

/// The encoder that the files describe.
pub(super) fn read(settings: Settings) -> Result<Encoder> {
    let (kind, is_gguf) = (settings.kind()?, settings.is_gguf());
    let is_it = |family: &&Family| match is_gguf {
        true => family.projector == kind,
        false => family.model_types.contains(&kind.as_str()),
    };
    let Some(family) = FAMILIES.iter().find(is_it) else {
        return Err(Code::ModelUnsupported.error(format!(
            "the image encoder of `{kind}` is not supported. Those of SmolVLM, Qwen3.5, Gemma 3 and \
             4, and Mistral 3 and 4 are"
        )));
    };
    let encoder = (family.read)(&settings.with_defaults(family.defaults))?;
    encoder.check()?;
    Ok(encoder)
}
