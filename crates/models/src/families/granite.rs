//! IBM's Granite 3 and 4: a Llama with four scales of its own. Granite 4's hybrids have Mamba-2 in
//! most layers, and may have experts.

use serde_json::Value;
use tokenrail_error::{Code, Result};
use tokenrail_parts::HYBRIDS;
use tokenrail_plan::DeltaHeads;

use super::gguf::{Header, key};
use super::llama::LLAMA;
use super::{Family, config, unsupported};
use crate::architecture::{Architecture, Beside, Experts, Layer, Mamba, Mixer, Scales};
use crate::json::Json;
use crate::roles::{Names, Part};

pub(super) const GRANITE: Family = Family {
    model_type: "granite",
    gguf_name: "granite",
    from_config,
    from_gguf,
    ..LLAMA
};

/// transformers has one class for all of Granite 4, in which the dense block is a shared expert.
pub(super) const GRANITE4: Family = Family {
    model_type: "granitemoehybrid",
    names: Names {
        parts: &[
            (Part::GateUp, "shared_mlp.input_linear"),
            (Part::Down, "shared_mlp.output_linear"),
            (Part::SharedDown, "shared_mlp.output_linear"),
            (Part::Router, "block_sparse_moe.router.layer"),
            (Part::ExpertGateUps, "block_sparse_moe.input_linear"),
            (Part::ExpertDowns, "block_sparse_moe.output_linear"),
            (Part::Taps, "mamba.conv1d"),
            (Part::Rates, "mamba.A_log!"),
            (Part::Shifts, "mamba.dt_bias!"),
            (Part::DeltaNorm, "mamba.norm"),
            (Part::DeltaOutput, "mamba.out_proj"),
        ],
        ..Names::LLAMA
    },
    from_config: |config| HYBRIDS.call(|| granite4_from_config(config)),
    ..GRANITE
};

/// What llama.cpp calls those for which [`is_hybrid`] holds.
pub(super) const GRANITE4_HYBRID: Family = Family {
    gguf_name: "granitehybrid",
    from_gguf: |header| HYBRIDS.call(|| hybrid_from_gguf(header)),
    ..GRANITE4
};

const GRANITE4_DEFAULTS: &str = r#"{
    "num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024,
    "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4,
    "mamba_expand": 2, "mamba_conv_bias": true
}"#;

/// Whether a model is a Granite with Mamba layers or experts.
pub(super) fn is_hybrid(model: &Architecture) -> bool {
    let is_plain =
        |layer: &Layer| layer.attention().is_some() && layer.feed_forward.experts.is_none();
    model.scales.is_some() && !model.layers.iter().all(is_plain)
}

fn from_config(config: &Json) -> Result<Architecture> {
    let scale = |key| config.get(key).map(|scale| scale.unwrap_or(1.0));
    let (mut model, scores) = (config::decoder(config)?, scale("attention_multiplier")?);
    (model.attentions()).for_each(|(_, attention)| attention.scoring.scale = scores);
    model.embedding_scale = scale("embedding_multiplier")?;
    model.scales = Some(Scales {
        blocks: scale("residual_multiplier")?,
        logit_divisor: scale("logits_scaling")?,
    });
    Ok(model)
}

fn granite4_from_config(config: &Json) -> Result<Architecture> {
    let config = &config.with_defaults(GRANITE4_DEFAULTS);
    let mut model = from_config(config)?;
    let positions: Option<String> = config.get("position_embedding_type")?;
    model.rotate_only(|_| positions.as_deref() == Some("rope"));

    let width = config.require("shared_intermediate_size")?;
    (model.layers.iter_mut()).for_each(|layer| layer.feed_forward.width = width);
    if config.require::<usize>("num_local_experts")? > 0 {
        let experts = Experts {
            among_picks: true,
            scale: 1.0,
            ..config::experts(config, Beside::Shared { gated: false })?
        };
        config::set_experts(&mut model, (experts, width), |_| true);
    }

    let scans = config::recurrent_layers(&model, config, &["mamba", "linear_attention"])?;
    let scans = scans.unwrap_or_else(|| vec![true; model.layers.len()]);
    if scans.contains(&true) {
        let mamba = mamba_from_config(config, model.width)?;
        model.set_mixers(&Mixer::Mamba(mamba), &scans)?;
    }
    Ok(model)
}

fn mamba_from_config(config: &Json, width: usize) -> Result<Mamba> {
    if config.get("mamba_proj_bias")? == Some(true) {
        return Err(unsupported("mamba_proj_bias", true));
    }
    // The convolution has the same activation as the feed-forward block.
    let activation = config.get::<String>("hidden_act")?;
    if let Some(other) = activation.filter(|name| name != "silu" && name != "swish") {
        return Err(unsupported("hidden_act", other));
    }
    let sizes = ["mamba_n_groups", "mamba_n_heads", "mamba_d_state"].map(|k| config.require(k));
    let [groups, heads, state] = sizes;
    let inner = width.saturating_mul(config.require("mamba_expand")?);
    // transformers writes infinity, which JSON lacks, as an object.
    let limit = |value: Value| match value.as_f64() {
        Some(number) => Ok(number as f32),
        None if value["__float__"] == "Infinity" => Ok(f32::INFINITY),
        None => {
            Err(Code::ModelInvalid.error(format!("`time_step_limit` has {value} for a number")))
        }
    };
    Ok(Mamba {
        heads: heads_of(inner, [groups?, heads?, state?])?,
        taps: config.require("mamba_d_conv")?,
        biased: config.require("mamba_conv_bias")?,
        step_limits: match config.get::<[Value; 2]>("time_step_limit")? {
            Some([least, most]) => [limit(least)?, limit(most)?],
            None => Mamba::NO_LIMITS,
        },
    })
}

/// The heads that share `inner` values.
fn heads_of(inner: usize, [groups, heads, state]: [usize; 3]) -> Result<DeltaHeads> {
    if heads == 0 || !inner.is_multiple_of(heads) || !heads.is_multiple_of(groups) {
        let message = format!("{inner} values can't make {heads} Mamba heads in {groups} groups");
        return Err(Code::ModelInvalid.error(message));
    }
    Ok(DeltaHeads {
        keys: groups,
        values: heads,
        key_size: state,
        value_size: inner / heads,
        alternate: false,
    })
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    // The converter describes Mamba layers even where there are none.
    header.pass_over("ssm.");
    scaled_from_gguf(header)
}

fn scaled_from_gguf(header: &Header<'_>) -> Result<Architecture> {
    let scale = |key| header.nonzero(key).map(|scale| scale.unwrap_or(1.0));
    let mut model = header.decoder(0)?;
    model.embedding_scale = scale(key::EMBEDDING_SCALE)?;
    model.scales = Some(Scales {
        blocks: scale(key::BLOCK_SCALE)?,
        logit_divisor: scale(key::LOGIT_DIVISOR)?,
    });
    let rotates = header.get(key::GRANITE_ROTATES)?.unwrap_or(true);
    model.rotate_only(|_| rotates);
    Ok(model)
}

fn hybrid_from_gguf(header: &Header<'_>) -> Result<Architecture> {
    let mut model = scaled_from_gguf(header)?;
    let scans = model.layers_without_heads();
    let Some(first) = scans.iter().position(|&scans| scans) else {
        header.pass_over("ssm.");
        return Ok(model);
    };
    let sizes = [
        header.size(key::DELTA_KEY_HEADS)?,
        header.size(key::DELTA_VALUE_HEADS)?,
        header.size(key::DELTA_KEY_SIZE)?,
    ];
    let mamba = Mamba {
        heads: heads_of(header.size(key::DELTA_WIDTH)?, sizes)?,
        taps: header.size(key::TAPS)?,
        biased: header.find(Part::Taps.of_layer(first).bias()).is_some(),
        step_limits: Mamba::NO_LIMITS,
    };
    model.set_mixers(&Mixer::Mamba(mamba), &scans)?;
    Ok(model)
}
