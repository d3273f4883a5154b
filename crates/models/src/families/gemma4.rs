//! Gemma 4. Layers with a window have heads of their own size. The small models give each layer an
//! embedding, and their last layers read earlier ones' caches. One has experts beside each dense
//! block.

use std::collections::BTreeMap;

use tokenrail_error::Result;
use tokenrail_parts::{DRAFTER, HYBRIDS};
use tokenrail_plan::{Activation, Reach};

use super::gemma::{GEMMA2, gemma};
use super::gguf::{Header, key};
use super::qwen::with_normed_heads;
use super::{Family, Mtp, config, is_within_run, unsupported};
use crate::architecture::{Architecture, Beside, Ending, Values};
use crate::json::Json;
use crate::roles::{Names, Part};
use crate::rotation::{Rotation, Stretch};

macro_rules! defaults {
    ($own:literal) => {
        concat!(
            r#"{
            "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
            "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
            "rope_parameters": {
                "sliding_attention": {"rope_theta": 1e4},
                "full_attention": {
                    "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6
                }
            },"#,
            $own,
            "}"
        )
    };
}

pub(super) const GEMMA4: Family = Family {
    model_type: "gemma4",
    gguf_name: "gemma4",
    names: Names {
        parts: &[
            (Part::AfterMixerNorm, "post_attention_layernorm"),
            (Part::FeedForwardNorm, "pre_feedforward_layernorm"),
            (Part::AfterFeedForwardNorm, "post_feedforward_layernorm"),
            (Part::Router, "router.proj"),
            (Part::ExpertGateUps, "experts.gate_up_proj"),
            (Part::ExpertDowns, "experts.down_proj"),
        ],
        ..Names::LLAMA
    },
    gains_lack_one: false,
    mtp: Mtp::HasAssistant,
    defaults: defaults!(
        r#""max_position_embeddings": 131072, "sliding_window": 512,
        "hidden_size_per_layer_input": 256"#
    ),
    from_config: |config| HYBRIDS.call(|| from_config(config)),
    from_gguf: |header| HYBRIDS.call(|| from_gguf(header)),
    ..GEMMA2
};

/// The 12B model, whose text model is the same.
pub(super) const GEMMA4_UNIFIED: Family = Family {
    model_type: "gemma4_unified",
    defaults: defaults!(r#""max_position_embeddings": 262144, "sliding_window": 1024"#),
    ..GEMMA4
};

/// A few narrow layers that draft for one of those, from its caches.
pub(super) const ASSISTANT: Family = Family {
    model_type: "gemma4_assistant",
    gguf_name: "gemma4-assistant",
    mtp: Mtp::IsAssistant,
    from_config: |config| DRAFTER.call(|| (GEMMA4.from_config)(config).map(assistant)),
    from_gguf: |header| DRAFTER.call(|| assistant_from_gguf(header)),
    ..GEMMA4
};

pub(super) const UNIFIED_ASSISTANT: Family = Family {
    model_type: "gemma4_unified_assistant",
    defaults: GEMMA4_UNIFIED.defaults,
    ..ASSISTANT
};

fn assistant_from_gguf(header: &Header<'_>) -> Result<Architecture> {
    // All its layers are for drafting, and a tensor's shape gives the width of its model.
    header.pass_over(key::SPARE_LAYERS);
    header.pass_over("embedding_length_out");
    (GEMMA4.from_gguf)(header).map(assistant)
}

fn assistant(mut model: Architecture) -> Architecture {
    for (_, attention) in model.attentions() {
        (attention.values, attention.scoring.sees_ahead) = (Values::Shared, false);
    }
    model.layer_embedding = 0;
    if let Ending::Logits { cap, .. } = &mut model.ending {
        *cap = None;
    }
    model
}

/// What `per_layer_config` may say of a layer.
const OWN_KEYS: [&str; 2] = ["head_dim", "num_key_value_heads"];

fn from_config(config: &Json) -> Result<Architecture> {
    let ropes = config.object("rope_parameters")?;
    let (sliding, full) = (
        ropes.object("sliding_attention")?,
        ropes.object("full_attention")?,
    );
    let mut model = config::decoder_with(config, &sliding, 1.0)?;
    config::set_windows(&mut model, config, is_within_run(6))?;
    let (layers, context) = (model.layers.len(), model.context);
    let are_keys = config.get("attention_k_eq_v")?.unwrap_or(false);
    let own = own_settings(config)?;
    for (index, attention) in model.attentions() {
        // transformers makes the last layer see everything, whatever it is told.
        let is_full = attention.scoring.reach == Reach::Causal || index + 1 == layers;
        let [size, heads] = match &own {
            Some(own) => own.get(&index).copied().unwrap_or_default(),
            None if is_full => {
                let heads = config.get("num_global_key_value_heads")?;
                [config.get("global_head_dim")?, heads.filter(|_| are_keys)]
            }
            None => [None; 2],
        };
        attention.head_size = size.unwrap_or(attention.head_size);
        attention.cached_heads = heads.unwrap_or(attention.cached_heads);
        let rope = if is_full { &full } else { &sliding };
        attention.rotation = Some(config::rotation(rope, attention.head_size, context)?);
        attention.values = Values::Normed {
            are_keys: are_keys && is_full,
        };
        if is_full {
            attention.scoring.reach = Reach::Causal;
        }
    }

    let first_shared = layers.saturating_sub(config.get("num_kv_shared_layers")?.unwrap_or(0));
    let is_doubled = config.get("use_double_wide_mlp")?.unwrap_or(false);
    let has_experts = config.get("enable_moe_block")?.unwrap_or(false);
    let experts = has_experts
        .then(|| config::experts(config, Beside::Dense))
        .transpose()?;
    for (index, layer) in model.layers.iter_mut().enumerate() {
        let block = &mut layer.feed_forward;
        block.experts = experts;
        if is_doubled && index >= first_shared {
            block.width = block.width.saturating_mul(2);
        }
    }
    model.layer_embedding = config.get("hidden_size_per_layer_input")?.unwrap_or(0);
    Ok(gemma4(
        model,
        first_shared,
        config.get("final_logit_softcapping")?,
    ))
}

/// The values of [`OWN_KEYS`] for each layer that has any, if the file lists them by layer.
fn own_settings(config: &Json) -> Result<Option<BTreeMap<usize, [Option<usize>; 2]>>> {
    const KEY: &str = "per_layer_config";
    let read = |(layer, mut own): (String, BTreeMap<String, usize>)| {
        let values = OWN_KEYS.map(|key| own.remove(key));
        match (layer.parse(), own.keys().next()) {
            (Ok(layer), None) => Ok((layer, values)),
            (_, other) => Err(unsupported(
                KEY,
                format!("partly `{}`", other.unwrap_or(&layer)),
            )),
        }
    };
    let layers: Option<BTreeMap<_, _>> = config.get(KEY)?;
    layers
        .map(|layers| layers.into_iter().map(read).collect())
        .transpose()
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    let mut model = header.decoder(6)?;
    let size = header.size(key::WINDOW_KEY_SIZE)?;
    let base = header.get(key::WINDOW_ROPE_BASE)?.unwrap_or(10_000.0);
    let rotation = Rotation::plain(base, header.size_or(key::WINDOW_ROPE_SIZE, size)?)?;
    let rotation = rotation.stretched(Stretch::None)?;
    for (index, attention) in model.attentions() {
        let has = |part: Part| header.find(part.of_layer(index)).is_some();
        attention.values = Values::Normed {
            are_keys: !has(Part::Value) && !has(Part::QueryKeyValue),
        };
        if attention.scoring.reach != Reach::Causal {
            (attention.head_size, attention.rotation) = (size, Some(rotation.clone()));
        }
    }
    for layer in &mut model.layers {
        layer.feed_forward.gate = Some(Activation::GeluTanh);
    }
    model.layer_embedding = header.size_or(key::LAYER_EMBEDDING, 0)?;
    let first_shared = (model.layers.len()).saturating_sub(header.size_or(key::SHARED_LAYERS, 0)?);
    Ok(gemma4(model, first_shared, header.nonzero(key::LOGIT_CAP)?))
}

fn gemma4(mut model: Architecture, first_shared: usize, logit_cap: Option<f32>) -> Architecture {
    for (_, attention) in model.attentions().skip(first_shared) {
        attention.values = Values::Shared;
    }
    // A GGUF doesn't say, but only the small models read an image as they do text.
    let is_large = model.layer_embedding == 0;
    for (_, attention) in model.attentions() {
        attention.scoring.sees_ahead = is_large && attention.scoring.reach != Reach::Causal;
    }
    with_normed_heads(gemma(model, 1.0, [None, logit_cap]))
}
