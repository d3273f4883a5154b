//! Liquid AI's LFM2 and LFM2.5: a short convolution in most layers, and attention in the rest. The
//! larger ones have experts.

use serde_json::{Map, Value, json};
use tokenrail_error::Result;
use tokenrail_parts::HYBRIDS;
use tokenrail_plan::Pairing;

use super::gguf::{Header, key};
use super::llama::LLAMA;
use super::qwen::with_normed_heads;
use super::{Family, config, unsupported};
use crate::architecture::{Architecture, Beside, ExpertKind, Mixer, check_size};
use crate::json::Json;
use crate::roles::{Names, Part};

pub(super) const LFM2: Family = Family {
    model_type: "lfm2",
    gguf_name: "lfm2",
    gguf_pairing: Pairing::Halves,
    names: Names {
        parts: &[
            (Part::EmbeddingNorm, "model.embedding_norm"),
            (Part::MixerNorm, "operator_norm"),
            (Part::QueryNorm, "self_attn.q_layernorm"),
            (Part::KeyNorm, "self_attn.k_layernorm"),
            (Part::MixerOutput, "self_attn.out_proj"),
            (Part::FeedForwardNorm, "ffn_norm"),
            (Part::Gate, "feed_forward.w1"),
            (Part::Up, "feed_forward.w3"),
            (Part::Down, "feed_forward.w2"),
            (Part::Router, "feed_forward.gate"),
            (Part::ExpertGates, "feed_forward.experts.w1"),
            (Part::ExpertUps, "feed_forward.experts.w3"),
            (Part::ExpertGateUps, "feed_forward.experts.gate_up_proj"),
            (Part::ExpertDowns, "feed_forward.experts.w2"),
        ],
        ..Names::LLAMA
    },
    output_norm: Part::EmbeddingNorm,
    defaults: "{}",
    from_config: |config| HYBRIDS.call(|| dense_from_config(config)),
    from_gguf: |header| HYBRIDS.call(|| from_gguf(header)),
    ..LLAMA
};

pub(super) const LFM2_MOE: Family = Family {
    model_type: "lfm2_moe",
    gguf_name: "lfm2moe",
    from_config: |config| HYBRIDS.call(|| moe_from_config(config)),
    from_gguf: |header| HYBRIDS.call(|| moe_from_gguf(header)),
    ..LFM2
};

const DEFAULTS: &str = r#"{
    "max_position_embeddings": 128000, "num_key_value_heads": 8, "rope_theta": 1e6,
    "norm_eps": 1e-5, "tie_word_embeddings": true, "conv_L_cache": 3
}"#;

fn dense_from_config(config: &Json) -> Result<Architecture> {
    let own = r#"{
        "intermediate_size": 12288, "block_auto_adjust_ff_dim": true,
        "block_ffn_dim_multiplier": 1, "block_multiple_of": 256
    }"#;
    let config = config.with_defaults(own);
    let stated = config.get("block_ff_dim")?;
    let mut width: usize = stated.map_or_else(|| config.require("intermediate_size"), Ok)?;
    if config.require("block_auto_adjust_ff_dim")? {
        width = width.saturating_mul(2) / 3;
        if let Some(multiplier) = config.get::<f64>("block_ffn_dim_multiplier")? {
            let multiple = config.require("block_multiple_of")?;
            check_size("`block_multiple_of`", multiple)?;
            let multiples = ((multiplier * width as f64) as usize).div_ceil(multiple);
            width = multiples.saturating_mul(multiple);
        }
    }
    from_config(&config, width)
}

fn moe_from_config(config: &Json) -> Result<Architecture> {
    let own = r#"{
        "intermediate_size": 7168, "moe_intermediate_size": 1792, "num_dense_layers": 2,
        "num_experts": 32, "num_experts_per_tok": 4, "use_expert_bias": true
    }"#;
    let config = config.with_defaults(own);
    let mut model = from_config(&config, config.require("intermediate_size")?)?;
    let mut experts = config::experts(&config, Beside::Nothing)?;
    experts.kind = ExpertKind::Sigmoid {
        biased: config.require("use_expert_bias")?,
    };
    let dense: usize = config.require("num_dense_layers")?;
    config::set_experts(&mut model, (experts, 0), |index| index >= dense);
    Ok(model)
}

/// With feed-forward blocks of this width.
fn from_config(config: &Json, width: usize) -> Result<Architecture> {
    let config = config.with_defaults(DEFAULTS);
    if config.get("conv_bias")? == Some(true) {
        return Err(unsupported("conv_bias", true));
    }
    let tied = config.get::<bool>("tie_embedding")?;
    let usual: [(&str, Value); 4] = [
        ("intermediate_size", json!(width)),
        ("hidden_act", Value::Null),
        ("rms_norm_eps", config.require("norm_eps")?),
        (
            "tie_word_embeddings",
            json!(tied.or(config.get("tie_word_embeddings")?)),
        ),
    ];
    let usual = Map::from_iter(usual.map(|(key, value)| (key.to_owned(), value)));
    let mut model = config::decoder(&Json::from(usual).over(&config))?;

    let convolves = match config::recurrent_layers(&model, &config, &["conv"])? {
        Some(flags) => flags,
        None => {
            let attending: Option<Vec<usize>> = config.get("full_attn_idxs")?;
            let is_left_out = |index| attending.as_ref().is_some_and(|all| !all.contains(&index));
            (0..model.layers.len()).map(is_left_out).collect()
        }
    };
    let taps = config.require("conv_L_cache")?;
    model.set_mixers(&Mixer::Convolution { taps }, &convolves)?;
    Ok(with_normed_heads(model))
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    let mut model = header.decoder(0)?;
    let taps = header.size(key::SHORT_TAPS)?;
    let convolves = model.layers_without_heads();
    model.set_mixers(&Mixer::Convolution { taps }, &convolves)?;
    Ok(with_normed_heads(model))
}

fn moe_from_gguf(header: &Header<'_>) -> Result<Architecture> {
    header.assume(key::GATING, key::SIGMOID);
    let gating: u32 = header.require(key::GATING)?;
    if gating != key::SIGMOID {
        return Err(header.unsupported(key::GATING, gating));
    }
    let mut model = from_gguf(header)?;
    for (index, layer) in model.layers.iter_mut().enumerate() {
        if let Some(experts) = &mut layer.feed_forward.experts {
            let biased = header.find(Part::PickBiases.of_layer(index)).is_some();
            experts.kind = ExpertKind::Sigmoid { biased };
        }
    }
    Ok(model)
}
