//! OpenAI's gpt-oss: attention with sinks and a window in every other layer, and experts with biases
//! and a clamped gate.

use tokenrail_error::Result;
use tokenrail_parts::HYBRIDS;
use tokenrail_plan::Pairing;

use super::gguf::{Header, key};
use super::llama::LLAMA;
use super::{Family, config, is_within_run};
use crate::architecture::{Architecture, Beside, ExpertKind, Experts};
use crate::json::Json;
use crate::roles::{Names, Part};

pub(super) const GPT_OSS: Family = Family {
    model_type: "gpt_oss",
    gguf_name: "gpt-oss",
    gguf_pairing: Pairing::Halves,
    names: Names {
        parts: &[
            (Part::AfterMixerNorm, "post_attention_layernorm"),
            (Part::Router, "mlp.router"),
        ],
        ..Names::LLAMA
    },
    feed_forward_norm: Part::AfterMixerNorm,
    defaults: "{}",
    from_config: |config| HYBRIDS.call(|| from_config(config)),
    from_gguf: |header| HYBRIDS.call(|| from_gguf(header)),
    ..LLAMA
};

const DEFAULTS: &str = r#"{
    "max_position_embeddings": 131072, "num_key_value_heads": 8, "head_dim": 64,
    "attention_bias": true, "sliding_window": 128, "rope_theta": 150000, "rms_norm_eps": 1e-5,
    "num_local_experts": 128, "num_experts_per_tok": 4
}"#;
/// For a configuration that says nothing of its scaling.
const SCALING: &str = r#"{
    "rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false
}"#;

/// The published models' gate, which a GGUF has no keys for.
const SLOPE: f32 = 1.702;
const LIMIT: f32 = 7.0;

fn from_config(config: &Json) -> Result<Architecture> {
    let config = config.with_defaults(DEFAULTS);
    let mut rope = config::rope_settings(&config)?;
    let stated = config.only(&["rope_scaling", "rope_parameters"]);
    if stated.without_nulls().keys().next().is_none() {
        rope = rope.with_defaults(SCALING);
    }
    let mut model = config::decoder_with(&config, &rope, 1.0)?;
    config::set_windows(&mut model, &config, is_within_run(2))?;
    let experts = Experts {
        among_picks: true,
        scale: 1.0,
        ..config::experts(&config, Beside::Nothing)?
    };
    config::set_experts(&mut model, (experts, 0), |_| true);
    let kind = ExpertKind::Clamped {
        slope: config.get("swiglu_alpha")?.unwrap_or(SLOPE),
        limit: config.get("swiglu_limit")?.unwrap_or(LIMIT),
    };
    Ok(with_sinks(model, kind))
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    // Most published files are older than this key.
    header.assume(key::YARN_TRUNCATES, false);
    let (slope, limit) = (SLOPE, LIMIT);
    let kind = ExpertKind::Clamped { slope, limit };
    Ok(with_sinks(header.decoder(2)?, kind))
}

/// And with this kind of experts.
fn with_sinks(mut model: Architecture, kind: ExpertKind) -> Architecture {
    model.attentions().for_each(|(_, a)| a.sinks = true);
    let layers = model.layers.iter_mut();
    for experts in layers.flat_map(|layer| &mut layer.feed_forward.experts) {
        experts.kind = kind;
    }
    model
}
