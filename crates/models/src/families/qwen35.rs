//! Qwen3.5: gated delta-net in most layers, and gated attention in the rest.

use tokenrail_error::Result;
use tokenrail_parts::HYBRIDS;
use tokenrail_plan::DeltaHeads;

use super::gguf::{Header, key};
use super::qwen::{QWEN3, with_normed_heads};
use super::{Family, Mtp, config, is_within_run, unsupported};
use crate::architecture::{Architecture, Beside, Mixer};
use crate::json::Json;
use crate::roles::{Names, Part};

macro_rules! defaults {
    ($own:literal) => {
        concat!(
            r#"{
            "max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,
            "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
            "linear_key_head_dim": 128, "linear_value_head_dim": 128,
            "linear_num_key_heads": 16, "linear_num_value_heads": 32,"#,
            $own,
            "}"
        )
    };
}

/// The published models' sections of the rotation.
const SECTIONS: [u32; 3] = [11, 11, 10];

pub(super) const QWEN35: Family = Family {
    model_type: "qwen3_5",
    gguf_name: "qwen35",
    names: Names {
        parts: &[(Part::AfterMixerNorm, "post_attention_layernorm")],
        ..Names::LLAMA
    },
    feed_forward_norm: Part::AfterMixerNorm,
    gains_lack_one: true,
    mtp: Mtp::OwnLayer,
    defaults: defaults!(r#""num_key_value_heads": 4"#),
    from_config: |config| HYBRIDS.call(|| from_config(config)),
    from_gguf: |header| HYBRIDS.call(|| from_gguf(header)),
    ..QWEN3
};

pub(super) const QWEN35_MOE: Family = Family {
    model_type: "qwen3_5_moe",
    gguf_name: "qwen35moe",
    defaults: defaults!(
        r#""num_key_value_heads": 2, "intermediate_size": 0, "num_experts": 256,
        "num_experts_per_tok": 8, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512"#
    ),
    from_config: |config| HYBRIDS.call(|| moe_from_config(config)),
    ..QWEN35
};

fn moe_from_config(config: &Json) -> Result<Architecture> {
    let mut model = from_config(config)?;
    let mut experts = config::experts(config, Beside::Shared { gated: true })?;
    experts.among_picks = true;
    let width = config.require("shared_expert_intermediate_size")?;
    config::set_experts(&mut model, (experts, width), |_| true);
    Ok(model)
}

fn from_config(config: &Json) -> Result<Architecture> {
    // The convolution has the same activation as the feed-forward block.
    if let Some(other) = config
        .get::<String>("hidden_act")?
        .filter(|name| name != "silu")
    {
        return Err(unsupported("hidden_act", other));
    }
    let rope = config::rope_settings(config)?;
    let model = config::decoder_with(config, &rope, rope.require("partial_rotary_factor")?)?;
    let linear = match config::recurrent_layers(&model, config, &["linear_attention"])? {
        Some(flags) => flags,
        None => {
            let period = config.require("full_attention_interval")?;
            (0..model.layers.len()).map(is_within_run(period)).collect()
        }
    };
    let heads = DeltaHeads {
        keys: config.require("linear_num_key_heads")?,
        values: config.require("linear_num_value_heads")?,
        key_size: config.require("linear_key_head_dim")?,
        value_size: config.require("linear_value_head_dim")?,
        alternate: false,
    };
    let taps = config.require("linear_conv_kernel_dim")?;
    Ok(hybrid(
        model,
        linear,
        (heads, taps),
        rope.get("mrope_section")?,
    ))
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    let model = header.decoder(1)?;
    let period = header.size_or(key::ATTENTION_PERIOD, 4)?;
    let linear = header.pattern(key::RECURRENT_LAYERS, period, &model)?;
    let values = header.size(key::DELTA_VALUE_HEADS)?;
    let heads = DeltaHeads {
        keys: header.size(key::DELTA_KEY_HEADS)?,
        values,
        key_size: header.size(key::DELTA_KEY_SIZE)?,
        value_size: header.size(key::DELTA_WIDTH)? / values.max(1),
        alternate: false,
    };
    let taps = header.size(key::TAPS)?;
    Ok(hybrid(
        model,
        linear,
        (heads, taps),
        header.get(key::ROPE_SECTIONS)?,
    ))
}

fn hybrid(
    mut model: Architecture,
    linear: Vec<bool>,
    (heads, taps): (DeltaHeads, usize),
    sections: Option<Vec<u32>>,
) -> Architecture {
    let sections = sections.and_then(|all| all.first_chunk().copied());
    for (layer, is_linear) in model.layers.iter_mut().zip(linear) {
        match &mut layer.mixer {
            Mixer::Attention(attention) if !is_linear => {
                (attention.gated, attention.sections) = (true, sections.or(Some(SECTIONS)));
            }
            mixer => *mixer = Mixer::Delta { heads, taps },
        }
    }
    with_normed_heads(model)
}
