//! What the `config.json` of nearly every decoder says.

use std::sync::Arc;

use serde_json::Value;
use tokenrail_error::{Code, Result};
use tokenrail_plan::{Activation, Growth};

use super::unsupported;
use crate::architecture::{
    Architecture, Attention, Beside, Ending, ExpertKind, Experts, FeedForward, Layer, Mixer, Norms,
};
use crate::json::Json;
use crate::rotation::{Rotation, Stretch, Yarn};

/// A Llama, with the heads, rotation and biases that the keys state.
pub(super) fn decoder(config: &Json) -> Result<Architecture> {
    decoder_with(config, &rope_settings(config)?, 1.0)
}

/// The same, with these settings for the rotation, which turns this `share` of each head.
pub(super) fn decoder_with(config: &Json, rope: &Json, share: f64) -> Result<Architecture> {
    for key in ["mlp_bias", "use_bidirectional_attention"] {
        // Only the tokens of images see ahead under "vision".
        if let Some(value) = config
            .get::<Value>(key)?
            .filter(|v| *v != false && v != "vision")
        {
            return Err(unsupported(key, value));
        }
    }
    if config.get("is_causal")? == Some(false) {
        return Err(unsupported("is_causal", false));
    }
    check_share(share)?;
    let width: usize = config.require("hidden_size")?;
    let heads: usize = config.require("num_attention_heads")?;
    let cached_heads = config.get("num_key_value_heads")?.unwrap_or(heads);
    let head_size = config.get("head_dim")?.unwrap_or(width / heads.max(1));
    let context: usize = config.require("max_position_embeddings")?;
    let rotation = rotation(rope, (head_size as f64 * share) as usize, context)?;
    let has_biases = config.get("attention_bias")?.unwrap_or(false);
    let layer = Layer {
        mixer: Mixer::Attention(Attention {
            rotation: Some(Arc::clone(&rotation)),
            input_biases: has_biases,
            output_bias: has_biases,
            ..Attention::plain([heads, cached_heads, head_size])
        }),
        feed_forward: FeedForward::dense(
            config.require("intermediate_size")?,
            Some(activation(config)?),
        ),
    };
    Ok(Architecture {
        vocabulary: config.require("vocab_size")?,
        width,
        context: context.max(rotation.context().unwrap_or(0)),
        embedding_scale: 1.0,
        scales: None,
        layer_embedding: 0,
        norms: Norms::Before,
        norm_epsilon: config.get("rms_norm_eps")?.unwrap_or(1e-6),
        layers: layer.repeat(config.require("num_hidden_layers")?)?,
        ending: Ending::Logits {
            tied: config.get("tie_word_embeddings")?.unwrap_or(false),
            cap: None,
        },
    })
}

fn check_share(share: f64) -> Result<()> {
    match (0.0..=1.0).contains(&share) {
        true => Ok(()),
        false => Err(Code::ModelInvalid.error(format!(
            "`partial_rotary_factor` is {share}, outside 0 to 1"
        ))),
    }
}

fn activation(config: &Json) -> Result<Activation> {
    // Gemma's files have both keys, and only this one counts.
    let key = match config.get::<String>("hidden_activation")? {
        Some(_) => "hidden_activation",
        None => "hidden_act",
    };
    match config.get::<String>(key)?.as_deref() {
        None | Some("silu" | "swish") => Ok(Activation::Silu),
        Some("gelu_pytorch_tanh" | "gelu_new") => Ok(Activation::GeluTanh),
        Some(other) => Err(unsupported(key, other)),
    }
}

/// A layer's experts, by whichever keys the family has for them.
pub(super) fn experts(config: &Json, beside: Beside) -> Result<Experts> {
    let first_of = |keys: &[&str]| {
        let mut stated = keys.iter().filter_map(|key| config.get(key).transpose());
        stated.next().unwrap_or_else(|| config.require(keys[0]))
    };
    Ok(Experts {
        count: first_of(&["num_experts", "num_local_experts", "n_routed_experts"])?,
        picks: first_of(&["top_k_experts", "num_experts_per_tok"])?,
        width: first_of(&[
            "moe_intermediate_size",
            "expert_intermediate_size",
            "intermediate_size",
        ])?,
        among_picks: config.get("norm_topk_prob")?.unwrap_or(true),
        scale: config.get("routed_scaling_factor")?.unwrap_or(1.0),
        beside,
        kind: ExpertKind::Plain,
    })
}

/// Gives the layers that `picks` experts, beside a dense block of this width.
pub(super) fn set_experts(
    model: &mut Architecture,
    (experts, width): (Experts, usize),
    picks: impl Fn(usize) -> bool,
) {
    for (_, layer) in model
        .layers
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| picks(*index))
    {
        (layer.feed_forward.experts, layer.feed_forward.width) = (Some(experts), width);
    }
}

/// Gives the layers that `layer_types` says slide a window, or else those that `slides` picks.
pub(super) fn set_windows(
    model: &mut Architecture,
    config: &Json,
    slides: impl Fn(usize) -> bool,
) -> Result<()> {
    let types: Option<Vec<String>> = per_layer(model, config, "layer_types")?;
    let is_known =
        |name: &&String| ["sliding_attention", "full_attention"].contains(&name.as_str());
    if let Some(other) = types.iter().flatten().find(|name| !is_known(name)) {
        return Err(unsupported("layer_types", format!("partly `{other}`")));
    }
    let is_used = config.get("use_sliding_window")?.unwrap_or(true);
    let size = config.get("sliding_window")?.filter(|_| is_used);
    model.set_windows(size, |index| match &types {
        Some(types) => types[index] == "sliding_attention",
        None => slides(index),
    });
    Ok(())
}

/// Whether `layer_types` gives each layer one of these names. The others must be of attention.
pub(super) fn recurrent_layers(
    model: &Architecture,
    config: &Json,
    names: &[&str],
) -> Result<Option<Vec<bool>>> {
    let is_recurrent = |name: &String| match name.as_str() {
        "attention" | "full_attention" => Ok(false),
        name if names.contains(&name) => Ok(true),
        _ => Err(unsupported("layer_types", format!("partly `{name}`"))),
    };
    let types: Option<Vec<String>> = per_layer(model, config, "layer_types")?;
    let flags = types.map(|all| all[..model.layers.len()].iter().map(is_recurrent).collect());
    flags.transpose()
}

/// A list with an entry for each layer.
pub(super) fn per_layer<T: serde::de::DeserializeOwned>(
    model: &Architecture,
    config: &Json,
    key: &str,
) -> Result<Option<Vec<T>>> {
    let (list, layers) = (config.get::<Vec<T>>(key)?, model.layers.len());
    match list.as_ref().map(Vec::len).filter(|&len| len < layers) {
        Some(len) => Err(Code::ModelInvalid.error(format!("`{key}` has {len} of {layers} layers"))),
        None => Ok(list),
    }
}

/// transformers 5 gathers in `rope_parameters` what 4 kept in `rope_scaling` and at the top.
pub(super) fn rope_settings(config: &Json) -> Result<Json> {
    let [old, new] = ["rope_scaling", "rope_parameters"].map(|key| config.object(key));
    let top = [
        "rope_theta",
        "partial_rotary_factor",
        "original_max_position_embeddings",
    ];
    Ok(old?.over(&new?).over(&config.only(&top)))
}

/// How the queries grow with their position.
pub(super) fn growth(rope: &Json) -> Result<Option<Growth>> {
    let period = rope.get("original_max_position_embeddings")?;
    Ok(super::growth(rope.get("llama_4_scaling_beta")?, period))
}

/// The rotation of `size` values, in a model whose context is stated to be `context`.
pub(super) fn rotation(rope: &Json, size: usize, context: usize) -> Result<Arc<Rotation>> {
    let rotation = Rotation::plain(rope.get("rope_theta")?.unwrap_or(10_000.0), size)?;
    let kind: Option<String> = rope.get("type")?.or(rope.get("rope_type")?);
    let original = rope.get("original_max_position_embeddings")?;
    let original: u32 = original.unwrap_or(context.try_into().unwrap_or(u32::MAX));
    let factor = rope
        .get("factor")?
        .unwrap_or(context as f32 / original as f32);
    let magnitude: Option<f32> = rope.get("attention_factor")?;
    let stretch = match kind.as_deref() {
        // `dynamic` changes nothing until a sequence is past the context.
        None | Some("default" | "dynamic") => Stretch::None,
        Some("linear") => Stretch::Linear(rope.require("factor")?),
        Some("llama3") => {
            let edges = [
                rope.require("low_freq_factor")?,
                rope.require("high_freq_factor")?,
            ];
            rotation.llama3(rope.require("factor")?, edges, original)
        }
        Some("proportional") => {
            let share = rope.get("partial_rotary_factor")?.unwrap_or(1.0);
            check_share(share)?;
            rotation.proportional(share, rope.get("factor")?.unwrap_or(1.0))
        }
        // Phi's first files gave their scaling other names.
        Some("longrope" | "su" | "yarn") if rope.keys().any(|key| key == "long_factor") => {
            let growth = libm::logf(factor.max(1.0)) / libm::logf(original as f32);
            Stretch::Long {
                short: rope.require("short_factor")?,
                long: rope.require("long_factor")?,
                original,
                magnitude: magnitude.unwrap_or((1.0 + growth).sqrt()),
            }
        }
        Some("yarn") => {
            let stated =
                |key| Ok::<_, tokenrail_error::Error>(rope.get::<f32>(key)?.filter(|&x| x != 0.0));
            let for_weight = |weight| Yarn::magnitude_for(factor, weight);
            let usual = match (stated("mscale")?, stated("mscale_all_dim")?) {
                (Some(rotated), Some(all)) => for_weight(rotated) / for_weight(all),
                _ => for_weight(1.0),
            };
            Stretch::Yarn(Yarn {
                factor,
                original,
                turns: [
                    stated("beta_fast")?.unwrap_or(Yarn::TURNS[0]),
                    stated("beta_slow")?.unwrap_or(Yarn::TURNS[1]),
                ],
                truncates: rope.get("truncate")?.unwrap_or(true),
                magnitude: magnitude.unwrap_or(usual),
            })
        }
        Some(other) => return Err(unsupported("rope_scaling", format!("of type `{other}`"))),
    };
    rotation.stretched(stretch)
}
