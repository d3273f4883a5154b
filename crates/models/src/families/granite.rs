//! IBM's Granite 3, and those of Granite 4 that have neither Mamba layers nor experts: a Llama with
//! four scales of its own.

use tokenrail_error::Result;

use super::gguf::{Header, key};
use super::llama::LLAMA;
use super::{Family, config, unsupported};
use crate::architecture::{Architecture, Scales};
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
        ],
        ..Names::LLAMA
    },
    defaults: r#"{
        "max_position_embeddings": 2048, "num_local_experts": 8, "shared_intermediate_size": 1024
    }"#,
    from_config: granite4_from_config,
    ..GRANITE
};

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
    let mut model = from_config(config)?;
    let types: Option<Vec<String>> = config::per_layer(&model, config, "layer_types")?;
    let attends = |name: &String| ["attention", "full_attention"].contains(&name.as_str());
    if !types.is_some_and(|types| types.iter().all(attends)) {
        return Err(unsupported("layer_types", "partly `mamba`"));
    }
    if let experts @ 1.. = config.require::<usize>("num_local_experts")? {
        return Err(unsupported("num_local_experts", experts));
    }
    let width = config.require("shared_intermediate_size")?;
    (model.layers.iter_mut()).for_each(|layer| layer.feed_forward.width = width);
    let positions: Option<String> = config.get("position_embedding_type")?;
    model.rotate_only(|_| positions.as_deref() == Some("rope"));
    Ok(model)
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    // The converter describes Mamba layers even where there are none.
    header.pass_over("ssm.");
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
