//! Mistral Small 4: latent attention whose queries grow with their position, and experts of which
//! one is shared.

use tokenrail_error::Result;
use tokenrail_parts::HYBRIDS;
use tokenrail_plan::Pairing;

use super::gguf::{Header, key};
use super::llama::{LLAMA, with_growth};
use super::{Family, config, unsupported};
use crate::architecture::{Architecture, Beside, Latent, Values, scale_for};
use crate::json::Json;
use crate::rotation::{Stretch, Yarn};

pub(super) const MISTRAL4: Family = Family {
    model_type: "mistral4",
    gguf_name: "mistral4",
    defaults: r#"{
        "max_position_embeddings": 1048576, "intermediate_size": 12288,
        "kv_lora_rank": 256, "q_lora_rank": 1024,
        "qk_rope_head_dim": 64, "qk_nope_head_dim": 64, "v_head_dim": 128,
        "n_routed_experts": 128, "num_experts_per_tok": 4, "n_shared_experts": 1,
        "moe_intermediate_size": 2048, "rope_interleave": true,
        "rope_parameters": {
            "type": "yarn", "factor": 128, "original_max_position_embeddings": 8192,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1
        }
    }"#,
    from_config: |config| HYBRIDS.call(|| from_config(config)),
    from_gguf: |header| HYBRIDS.call(|| from_gguf(header)),
    ..LLAMA
};

/// The real model's. llama.cpp's converter leaves it out.
const GROWTH_RATE: f32 = 0.1;

fn from_config(config: &Json) -> Result<Architecture> {
    let [groups, used] = ["n_group", "topk_group"].map(|key| config.get::<usize>(key));
    let groups = groups?.unwrap_or(1);
    if groups > used?.unwrap_or(1) {
        return Err(unsupported("n_group", groups));
    }
    let (rope, rotated) = (
        config::rope_settings(config)?,
        config.require("qk_rope_head_dim")?,
    );
    let size = usize::saturating_add(rotated, config.require("qk_nope_head_dim")?);
    let only_rotated = Json::literal(&format!(r#"{{"head_dim": {rotated}}}"#)).over(config);
    let mut model = config::decoder_with(&only_rotated, &rope, 1.0)?;

    let experts = config::experts(config, Beside::Shared { gated: false })?;
    let shared = experts
        .width
        .saturating_mul(config.require("n_shared_experts")?);
    let dense: usize = config.get("first_k_dense_replace")?.unwrap_or(0);
    config::set_experts(&mut model, (experts, shared), |index| index >= dense);
    let latent = Latent {
        rank: config.require("kv_lora_rank")?,
        query_rank: config.get("q_lora_rank")?.unwrap_or(0),
        value_size: config.require("v_head_dim")?,
        pairing: match config.get("rope_interleave")? {
            Some(true) => Pairing::Adjacent,
            _ => Pairing::Halves,
        },
        yarn_weight: rope.get("mscale_all_dim")?.unwrap_or(0.0),
    };
    Ok(with_growth(
        with_latent(model, size, latent),
        config::growth(&rope)?,
    ))
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    let mut model = header.decoder(1)?;
    // Unlike other families' files, these leave the key out to mean no.
    let among_picks = header.get(key::AMONG_PICKS)?.unwrap_or(false);
    for experts in model
        .layers
        .iter_mut()
        .flat_map(|layer| &mut layer.feed_forward.experts)
    {
        experts.among_picks = among_picks;
    }
    let latent = Latent {
        rank: header.size(key::LATENT_RANK)?,
        query_rank: header.size_or(key::QUERY_RANK, 0)?,
        value_size: header.size(key::LATENT_VALUE_SIZE)?,
        pairing: Pairing::Adjacent,
        yarn_weight: header.yarn_weight()?,
    };
    let model = with_latent(model, header.size(key::LATENT_KEY_SIZE)?, latent);
    Ok(with_growth(model, header.growth(GROWTH_RATE)?))
}

fn with_latent(mut model: Architecture, head_size: usize, latent: Latent) -> Architecture {
    for (_, attention) in model.attentions() {
        let magnitude = match attention
            .rotation
            .as_ref()
            .map(|rotation| &rotation.stretch)
        {
            Some(Stretch::Yarn(yarn)) => Yarn::magnitude_for(yarn.factor, latent.yarn_weight),
            _ => 1.0,
        };
        attention.scoring.scale = scale_for(head_size as f32) * magnitude * magnitude;
        (attention.cached_heads, attention.head_size) = (1, head_size);
        attention.values = Values::Latent(latent);
    }
    model
}
