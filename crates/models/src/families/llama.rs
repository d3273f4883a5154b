//! Llama and the models that share its shape, such as SmolLM2. Defaults are those of transformers.

use tokenrail_error::Result;
use tokenrail_plan::{Activation, Pairing};
use tokenrail_weights::Tensor;
use tokenrail_weights::gguf::Metadata;

use super::{Family, unsupported};
use crate::architecture::{Architecture, Attention, FeedForward, Layer, Mixer};
use crate::json::Json;
use crate::roles::{Naming, Role};

pub(crate) const FAMILY: Family = Family {
    model_type: "llama",
    gguf_name: "llama",
    gguf_pairing: Pairing::Adjacent,
    from_config,
    from_gguf,
    to_gguf,
};

const DEFAULT_ROPE_BASE: f32 = 10_000.0;

fn layer(attention: Attention, width: usize) -> Layer {
    Layer {
        mixer: Mixer::Attention(attention),
        feed_forward: FeedForward::Gated {
            width,
            activation: Activation::Silu,
        },
    }
}

fn from_config(config: &Json) -> Result<Architecture> {
    let activation: Option<String> = config.get("hidden_act")?;
    if let Some(name) = activation.filter(|name| name != "silu" && name != "swish") {
        return Err(unsupported("hidden_act", name));
    }
    for key in ["attention_bias", "mlp_bias"] {
        if config.get(key)? == Some(true) {
            return Err(unsupported(key, true));
        }
    }
    let width: usize = config.require("hidden_size")?;
    let heads: usize = config.require("num_attention_heads")?;
    let attention = Attention {
        heads,
        cached_heads: config.get("num_key_value_heads")?.unwrap_or(heads),
        head_size: config.get("head_dim")?.unwrap_or(width / heads.max(1)),
        rope_base: rope_base(config)?,
    };
    let layer = layer(attention, config.require("intermediate_size")?);
    Ok(Architecture {
        vocabulary: config.require("vocab_size")?,
        width,
        context: config.get("max_position_embeddings")?.unwrap_or(2048),
        norm_epsilon: config.get("rms_norm_eps")?.unwrap_or(1e-6),
        tied: config.get("tie_word_embeddings")?.unwrap_or(false),
        layers: layer.repeat(config.require("num_hidden_layers")?)?,
    })
}

/// transformers 5 gathers in `rope_parameters` what 4 kept at the top and in `rope_scaling`.
fn rope_base(config: &Json) -> Result<f32> {
    let mut base = config.get("rope_theta")?;
    for key in ["rope_scaling", "rope_parameters"] {
        let rope = config.object(key)?;
        let kind: Option<String> = rope.get("rope_type")?.or(rope.get("type")?);
        if let Some(kind) = kind.filter(|kind| kind != "default") {
            return Err(unsupported(key, format!("of type `{kind}`")));
        }
        base = rope.get("rope_theta")?.or(base);
    }
    Ok(base.unwrap_or(DEFAULT_ROPE_BASE))
}

fn from_gguf(metadata: &Metadata, tensors: &[Tensor]) -> Result<Architecture> {
    let optional = |key| Ok(metadata.get::<u32>(key)?.map(|n| n as usize));
    let required = |key| Ok(metadata.require::<u32>(key)? as usize);
    let (width, heads) = (required(key::WIDTH)?, required(key::HEADS)?);
    let head_size = optional(key::KEY_SIZE)?.unwrap_or(width / heads.max(1));
    let fixed = [
        (key::VALUE_SIZE, head_size),
        (key::ROPE_SIZE, head_size),
        ("llama.expert_count", 0),
    ];
    for (key, supported) in fixed {
        if let Some(value) = optional(key)?.filter(|&value| value != supported) {
            return Err(unsupported(key, value));
        }
    }
    let scaling: Option<String> = metadata.get(key::ROPE_SCALING)?;
    if let Some(kind) = scaling.filter(|kind| kind != "none") {
        return Err(unsupported(key::ROPE_SCALING, kind));
    }
    for key in ["llama.rope.scaling.factor", "llama.rope.scale_linear"] {
        if let Some(factor) = metadata.get::<f32>(key)?.filter(|&f| f != 0.0 && f != 1.0) {
            return Err(unsupported(key, factor));
        }
    }

    let attention = Attention {
        heads,
        cached_heads: optional(key::CACHED_HEADS)?.unwrap_or(heads),
        head_size,
        rope_base: metadata.get(key::ROPE_BASE)?.unwrap_or(DEFAULT_ROPE_BASE),
    };
    let find = |role: Role| {
        let name = role.name(Naming::Gguf);
        tensors.iter().find(|tensor| tensor.name == name)
    };
    // Older files don't state the vocabulary's size.
    let vocabulary = match find(Role::Embedding).and_then(|table| table.shape.first()) {
        Some(&rows) => rows,
        None => required(key::VOCABULARY)?,
    };
    Ok(Architecture {
        vocabulary,
        width,
        context: required(key::CONTEXT)?,
        norm_epsilon: metadata.require(key::EPSILON)?,
        tied: find(Role::Output).is_none(),
        layers: layer(attention, required(key::FEED_FORWARD)?).repeat(required(key::LAYERS)?)?,
    })
}

fn to_gguf(model: &Architecture, metadata: &mut Metadata) {
    let Some(layer) = model.layers.first() else {
        return;
    };
    let Mixer::Attention(attention) = layer.mixer;
    let FeedForward::Gated { width, .. } = layer.feed_forward;
    let sizes = [
        (key::VOCABULARY, model.vocabulary),
        (key::WIDTH, model.width),
        (key::CONTEXT, model.context),
        (key::LAYERS, model.layers.len()),
        (key::FEED_FORWARD, width),
        (key::HEADS, attention.heads),
        (key::CACHED_HEADS, attention.cached_heads),
        (key::KEY_SIZE, attention.head_size),
        (key::VALUE_SIZE, attention.head_size),
        (key::ROPE_SIZE, attention.head_size),
    ];
    for (key, size) in sizes {
        metadata.set(key, u32::try_from(size).unwrap_or(u32::MAX));
    }
    metadata.set(key::ROPE_BASE, attention.rope_base);
    metadata.set(key::EPSILON, model.norm_epsilon);
}

mod key {
    pub(super) const VOCABULARY: &str = "llama.vocab_size";
    pub(super) const WIDTH: &str = "llama.embedding_length";
    pub(super) const CONTEXT: &str = "llama.context_length";
    pub(super) const LAYERS: &str = "llama.block_count";
    pub(super) const FEED_FORWARD: &str = "llama.feed_forward_length";
    pub(super) const HEADS: &str = "llama.attention.head_count";
    pub(super) const CACHED_HEADS: &str = "llama.attention.head_count_kv";
    pub(super) const KEY_SIZE: &str = "llama.attention.key_length";
    pub(super) const VALUE_SIZE: &str = "llama.attention.value_length";
    pub(super) const EPSILON: &str = "llama.attention.layer_norm_rms_epsilon";
    pub(super) const ROPE_SIZE: &str = "llama.rope.dimension_count";
    pub(super) const ROPE_BASE: &str = "llama.rope.freq_base";
    pub(super) const ROPE_SCALING: &str = "llama.rope.scaling.type";
}
