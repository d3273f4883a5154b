//! BERT, as the encoder of an embedding model.

use tokenrail_error::Result;
use tokenrail_plan::{Pairing, Reach};

use super::gguf::{Header, key};
use super::llama::LLAMA;
use super::{Family, unsupported};
use crate::architecture::{Architecture, Attention, Ending, FeedForward, Layer, Mixer, Norms};
use crate::json::Json;
use crate::pooling::{Pooled, Pooling};
use crate::roles::{Names, Part};

pub(super) const BERT: Family = Family {
    model_type: "bert",
    gguf_name: "bert",
    gguf_pairing: Pairing::Halves,
    names: Names {
        layers: "encoder.layer",
        parts: &[
            (Part::Embedding, "embeddings.word_embeddings"),
            (Part::Positions, "embeddings.position_embeddings"),
            (Part::TokenTypes, "embeddings.token_type_embeddings"),
            (Part::EmbeddingNorm, "embeddings.LayerNorm"),
            (Part::Query, "attention.self.query"),
            (Part::Key, "attention.self.key"),
            (Part::Value, "attention.self.value"),
            (Part::MixerOutput, "attention.output.dense"),
            (Part::MixerSumNorm, "attention.output.LayerNorm"),
            (Part::Up, "intermediate.dense"),
            (Part::Down, "output.dense"),
            (Part::FeedForwardSumNorm, "output.LayerNorm"),
        ],
    },
    defaults: r#"{"max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12}"#,
    from_config,
    from_gguf,
    ..LLAMA
};

/// The values of GGUF's `pooling_type`.
pub(super) const POOLING_TYPES: [(u32, Pooled); 3] =
    [(1, Pooled::All), (2, Pooled::First), (3, Pooled::Last)];

fn from_config(config: &Json) -> Result<Architecture> {
    for (key, supported) in [
        ("hidden_act", "gelu"),
        ("position_embedding_type", "absolute"),
    ] {
        if let Some(other) = config
            .get::<String>(key)?
            .filter(|value| value != supported)
        {
            return Err(unsupported(key, other));
        }
    }
    if config.get("is_decoder")? == Some(true) {
        return Err(unsupported("is_decoder", true));
    }
    let width: usize = config.require("hidden_size")?;
    let heads: usize = config.require("num_attention_heads")?;
    let attention = Attention::plain([heads, heads, width / heads.max(1)]);
    let layer = layer(attention, config.require("intermediate_size")?);
    Ok(Architecture {
        vocabulary: config.require("vocab_size")?,
        width,
        context: config.require("max_position_embeddings")?,
        embedding_scale: 1.0,
        scales: None,
        layer_embedding: 0,
        norms: Norms::After {
            token_types: config.require("type_vocab_size")?,
        },
        norm_epsilon: config.require("layer_norm_eps")?,
        layers: layer.repeat(config.require("num_hidden_layers")?)?,
        // Other files of the folder may say otherwise.
        ending: Ending::Embedding(Pooling::default()),
    })
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    if header.get(key::CAUSAL)? == Some(true) {
        return Err(header.unsupported(key::CAUSAL, true));
    }
    let kind = header
        .get(key::POOLING)?
        .filter(|&kind| kind != 0)
        .unwrap_or(1);
    let over = POOLING_TYPES.iter().find(|(number, _)| *number == kind);
    let length: Option<u32> = header.metadata.get(key::POOLED_LENGTH)?;
    let layer = layer(header.attention(0)?, header.size(key::FEED_FORWARD)?);
    Ok(Architecture {
        vocabulary: header.vocabulary()?,
        width: header.size(key::WIDTH)?,
        context: header.size(key::CONTEXT)?,
        embedding_scale: 1.0,
        scales: None,
        layer_embedding: 0,
        norms: Norms::After {
            token_types: header.metadata.require::<u32>(key::TOKEN_TYPES)? as usize,
        },
        norm_epsilon: header.require(key::LAYER_NORM_EPSILON)?,
        layers: layer.repeat(header.size(key::LAYERS)?)?,
        ending: Ending::Embedding(Pooling {
            over: over
                .ok_or_else(|| header.unsupported(key::POOLING, kind))?
                .1,
            length: length.map(|length| length as usize),
        }),
    })
}

fn layer(mut attention: Attention, width: usize) -> Layer {
    (attention.input_biases, attention.output_bias) = (true, true);
    attention.scoring.reach = Reach::Whole;
    Layer {
        mixer: Mixer::Attention(attention),
        feed_forward: FeedForward::dense(width, None),
    }
}
