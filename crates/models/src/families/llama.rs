//! Llama, and the families that differ from it only in which positions a layer sees, or in having
//! experts.

use tokenrail_error::Result;
use tokenrail_plan::{Growth, Pairing};

use super::gguf::key;
use super::{Family, Mtp, config, is_within_run};
use crate::architecture::{Architecture, Beside};
use crate::json::Json;
use crate::roles::{Names, Part};

pub(crate) const LLAMA: Family = Family {
    model_type: "llama",
    gguf_name: "llama",
    gguf_pairing: Pairing::Adjacent,
    names: Names::LLAMA,
    feed_forward_norm: Part::FeedForwardNorm,
    output_norm: Part::OutputNorm,
    is_stacked: false,
    gains_lack_one: false,
    mtp: Mtp::Nowhere,
    defaults: r#"{"max_position_embeddings": 2048}"#,
    from_config: config::decoder,
    from_gguf: |header| header.decoder(0),
};

/// Every layer may have a window.
pub(super) const MISTRAL: Family = Family {
    model_type: "mistral",
    defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}"#,
    from_config: |config| {
        let mut model = config::decoder(config)?;
        config::set_windows(&mut model, config, |_| true)?;
        Ok(model)
    },
    ..LLAMA
};

/// What llama.cpp calls Ministral 3, and Mistral Small 3.1 and 3.2, whose text model is a Mistral.
pub(super) const MISTRAL3: Family = Family {
    model_type: "mistral3",
    gguf_name: "mistral3",
    from_gguf: |header| Ok(with_growth(header.decoder(0)?, header.growth(0.0)?)),
    ..MISTRAL
};

/// Its queries grow with their position.
pub(super) const MINISTRAL3: Family = Family {
    model_type: "ministral3",
    defaults: r#"{
        "max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1
        }
    }"#,
    from_config: |config| {
        let growth = config::growth(&config::rope_settings(config)?)?;
        Ok(with_growth((MISTRAL.from_config)(config)?, growth))
    },
    ..MISTRAL3
};

pub(super) const MIXTRAL: Family = Family {
    model_type: "mixtral",
    defaults: r#"{
        "max_position_embeddings": 131072, "num_key_value_heads": 8, "rope_theta": 1e6,
        "rms_norm_eps": 1e-5, "num_local_experts": 8, "num_experts_per_tok": 2
    }"#,
    from_config: |config| {
        let mut model = (MISTRAL.from_config)(config)?;
        config::set_experts(
            &mut model,
            (config::experts(config, Beside::Nothing)?, 0),
            |_| true,
        );
        Ok(model)
    },
    ..LLAMA
};

/// Every fourth layer has no rotation.
pub(super) const SMOLLM3: Family = Family {
    model_type: "smollm3",
    gguf_name: "smollm3",
    defaults: r#"{
        "max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6,
        "no_rope_layer_interval": 4, "use_sliding_window": false, "tie_word_embeddings": true
    }"#,
    from_config: smollm3_from_config,
    from_gguf: |header| {
        header.assume(key::ROPE_PATTERN, 4_u32);
        header.decoder(1)
    },
    ..LLAMA
};

fn smollm3_from_config(config: &Json) -> Result<Architecture> {
    let mut model = config::decoder(config)?;
    // For all its name, the list has 1 for a layer with a rotation.
    let listed: Option<Vec<u8>> = config::per_layer(&model, config, "no_rope_layers")?;
    let by_period = is_within_run(config.require("no_rope_layer_interval")?);
    let rotates = |index: usize| listed.as_ref().map_or(by_period(index), |l| l[index] != 0);
    config::set_windows(&mut model, config, |index| !rotates(index))?;
    model.rotate_only(rotates);
    Ok(model)
}

pub(super) fn with_growth(mut model: Architecture, growth: Option<Growth>) -> Architecture {
    model.attentions().for_each(|(_, a)| a.growth = growth);
    model
}
