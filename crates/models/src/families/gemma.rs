//! Gemma 2 and 3: norms on both sides of each block, and windows in most layers. The second caps its
//! scores and logits, and the third normalises its heads and rotates windows in their own way.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_plan::{Activation, Pairing, Reach};

use super::gguf::{Header, key};
use super::llama::LLAMA;
use super::qwen::with_normed_heads;
use super::{Family, config, is_within_run};
use crate::architecture::{Architecture, Ending, Norms, scale_for};
use crate::json::Json;
use crate::roles::{Names, Part};
use crate::rotation::{Rotation, Stretch};

pub(super) const GEMMA2: Family = Family {
    model_type: "gemma2",
    gguf_name: "gemma2",
    gguf_pairing: Pairing::Halves,
    names: Names {
        parts: &[
            (Part::AfterMixerNorm, "post_attention_layernorm"),
            (Part::FeedForwardNorm, "pre_feedforward_layernorm"),
            (Part::AfterFeedForwardNorm, "post_feedforward_layernorm"),
        ],
        ..Names::LLAMA
    },
    gains_lack_one: true,
    defaults: r#"{
        "max_position_embeddings": 8192, "num_key_value_heads": 4, "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
        "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "attn_logit_softcapping": 50, "final_logit_softcapping": 30
    }"#,
    from_config: |config| {
        let model = config::decoder(config)?;
        from_config(model, config, 2, config.get("attn_logit_softcapping")?)
    },
    from_gguf: |header| {
        let mut model = from_gguf(header, 2, 46, [50.0, 30.0])?;
        // The first files left it out.
        if header.get::<u32>(key::WINDOW)?.is_none() {
            model.set_windows(Some(4096), is_within_run(2));
        }
        Ok(model)
    },
    ..LLAMA
};

/// The files of the models that also read images leave out every key that has its default.
pub(super) const GEMMA3: Family = Family {
    model_type: "gemma3",
    gguf_name: "gemma3",
    defaults: r#"{
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "max_position_embeddings": 131072, "rope_theta": 1e6,
        "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6
    }"#,
    from_config: gemma3_from_config,
    from_gguf: gemma3_from_gguf,
    ..GEMMA2
};

const WINDOW_BASE: f32 = 10_000.0;

fn head_size(model: &Architecture) -> usize {
    model.layers[0]
        .attention()
        .map_or(0, |first| first.head_size)
}

fn gemma3_from_config(config: &Json) -> Result<Architecture> {
    let by_type = config.object("rope_parameters")?;
    let full = by_type.object("full_attention")?;
    let full = (config.object("rope_scaling")?.over(&full)).over(&config.only(&["rope_theta"]));
    let model = config::decoder_with(config, &full, 1.0)?;
    let model = from_config(
        model,
        config,
        config.require("sliding_window_pattern")?,
        None,
    )?;

    let base = config.get("rope_local_base_freq")?.unwrap_or(WINDOW_BASE);
    let base = Json::literal(&format!(r#"{{"rope_theta": {base}}}"#));
    let sliding = by_type.object("sliding_attention")?.over(&base);
    let rotation = config::rotation(&sliding, head_size(&model), model.context)?;
    Ok(gemma3(model, &rotation))
}

fn gemma3_from_gguf(header: &Header<'_>) -> Result<Architecture> {
    // Ollama's files leave out what all sizes share, and those that read images their scaling too.
    header.assume(key::RMS_EPSILON, 1e-6_f32);
    header.assume(key::ROPE_BASE, 1e6_f32);
    if header.has("vision.block_count") {
        header.assume(key::FACTOR, 8.0_f32);
    }
    header.pass_over("vision.");
    header.pass_over("mm.");
    let mut model = from_gguf(header, 6, 62, [0.0; 2])?;
    // Its first converter wrote Gemma 2's cap into every file, and Ollama itself ignores that.
    if let Ending::Logits { cap, .. } = &mut model.ending {
        cap.take_if(|_| header.has(key::GLOBAL_ROPE_BASE));
    }
    let base = header.get(key::WINDOW_ROPE_BASE)?.unwrap_or(WINDOW_BASE);
    let rotation = Rotation::plain(base, head_size(&model))?;
    Ok(gemma3(model, &rotation.stretched(Stretch::None)?))
}

/// Every layer has a window but each `period`th.
fn from_config(
    mut model: Architecture,
    config: &Json,
    period: usize,
    score_cap: Option<f32>,
) -> Result<Architecture> {
    config::set_windows(&mut model, config, is_within_run(period))?;
    let scale = scale_for(config.require("query_pre_attn_scalar")?);
    let caps = [score_cap, config.get("final_logit_softcapping")?];
    Ok(gemma(model, scale, caps))
}

fn from_gguf(
    header: &Header<'_>,
    period: usize,
    layers_of_27b: usize,
    [score_cap, logit_cap]: [f32; 2],
) -> Result<Architecture> {
    let mut model = header.decoder(period)?;
    for layer in &mut model.layers {
        layer.feed_forward.gate = Some(Activation::GeluTanh);
    }
    // Files don't state the scale, and only the 27B models have an unusual one.
    let scale = match header.nonzero(key::SCALE)? {
        Some(scale) => scale,
        None if model.layers.len() == layers_of_27b => {
            scale_for((model.width / header.size(key::HEADS)?.max(1)) as f32)
        }
        None => scale_for(head_size(&model) as f32),
    };
    let caps = [
        header.get(key::SCORE_CAP)?.unwrap_or(score_cap),
        header.get(key::LOGIT_CAP)?.unwrap_or(logit_cap),
    ];
    Ok(gemma(
        model,
        scale,
        caps.map(|cap| (cap != 0.0).then_some(cap)),
    ))
}

pub(super) fn gemma(
    mut model: Architecture,
    scale: f32,
    [score_cap, logit_cap]: [Option<f32>; 2],
) -> Architecture {
    (model.norms, model.embedding_scale) = (Norms::Around, (model.width as f32).sqrt());
    for (_, attention) in model.attentions() {
        (attention.scoring.scale, attention.scoring.cap) = (scale, score_cap);
    }
    if let Ending::Logits { cap, .. } = &mut model.ending {
        *cap = logit_cap;
    }
    model
}

fn gemma3(mut model: Architecture, window_rotation: &Arc<Rotation>) -> Architecture {
    for (_, attention) in model.attentions() {
        attention.scoring.sees_ahead = true;
        if attention.scoring.reach != Reach::Causal {
            attention.rotation = Some(Arc::clone(window_rotation));
        }
    }
    with_normed_heads(model)
}
