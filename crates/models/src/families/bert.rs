//! BERT and its descendants, as the encoders of embedders and classifiers. RoBERTa differs in where
//! its positions start, and MPNet also in a bias on scores that depends on distance.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_parts::RETRIEVAL;
use tokenrail_plan::{Pairing, Reach};

use super::gguf::{Header, key};
use super::llama::LLAMA;
use super::{Family, unsupported};
use crate::architecture::{Architecture, Attention, Ending, FeedForward, Layer, Mixer, Norms};
use crate::json::Json;
use crate::lower::DISTANCE_BUCKETS;
use crate::roles::{Names, Part};

/// With these for the parts that the families name differently.
macro_rules! names {
    ($($part:ident: $name:literal),*) => {
        Names {
            layers: "encoder.layer",
            parts: &[
                $((Part::$part, $name),)*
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
        }
    };
}

pub(super) const BERT: Family = Family {
    model_type: "bert",
    gguf_name: "bert",
    gguf_pairing: Pairing::Halves,
    names: names!(Pooler: "pooler.dense", Labels: "classifier"),
    defaults: r#"{"max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12}"#,
    from_config: |config| RETRIEVAL.call(|| from_config(config, 0)),
    from_gguf: |header| RETRIEVAL.call(|| from_gguf(header)),
    ..LLAMA
};

/// In a GGUF it is a BERT.
pub(super) const ROBERTA: Family = Family {
    model_type: "roberta",
    names: names!(),
    from_config: |config| {
        RETRIEVAL.call(|| {
            let padding: u16 = config.get("pad_token_id")?.unwrap_or(1);
            from_config(config, usize::from(padding) + 1)
        })
    },
    ..BERT
};

pub(super) const XLM_ROBERTA: Family = Family {
    model_type: "xlm-roberta",
    ..ROBERTA
};

/// No GGUF can describe it.
pub(super) const MPNET: Family = Family {
    model_type: "mpnet",
    names: names!(
        Query: "attention.attn.q",
        Key: "attention.attn.k",
        Value: "attention.attn.v",
        MixerOutput: "attention.attn.o",
        MixerSumNorm: "attention.LayerNorm"
    ),
    from_config: |config| RETRIEVAL.call(|| mpnet_from_config(config)),
    ..BERT
};

fn mpnet_from_config(config: &Json) -> Result<Architecture> {
    let key = "relative_attention_num_buckets";
    if let Some(other) = config
        .get(key)?
        .filter(|&it: &usize| it != DISTANCE_BUCKETS)
    {
        return Err(unsupported(key, other));
    }
    let mut model = from_config(config, 2)?;
    model.norms = Norms::After {
        token_types: None,
        weighs_distances: true,
    };
    Ok(model)
}

fn from_config(config: &Json, first_position: usize) -> Result<Architecture> {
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
    let positions: usize = config.require("max_position_embeddings")?;
    let attention = Attention::plain([heads, heads, width / heads.max(1)]);
    let layer = layer(attention, config.require("intermediate_size")?);
    Ok(encoder(
        [
            config.require("vocab_size")?,
            width,
            positions.saturating_sub(first_position),
            config.require("type_vocab_size")?,
        ],
        config.require("layer_norm_eps")?,
        layer.repeat(config.require("num_hidden_layers")?)?,
    ))
}

fn from_gguf(header: &Header<'_>) -> Result<Architecture> {
    if header.get(key::CAUSAL)? == Some(true) {
        return Err(header.unsupported(key::CAUSAL, true));
    }
    let layer = layer(header.attention(0)?, header.size(key::FEED_FORWARD)?);
    Ok(encoder(
        [
            header.vocabulary()?,
            header.size(key::WIDTH)?,
            header.size(key::CONTEXT)?,
            header.metadata.require::<u32>(key::TOKEN_TYPES)? as usize,
        ],
        header.require(key::LAYER_NORM_EPSILON)?,
        layer.repeat(header.size(key::LAYERS)?)?,
    ))
}

fn encoder(
    [vocabulary, width, context, token_types]: [usize; 4],
    norm_epsilon: f32,
    layers: Vec<Layer>,
) -> Architecture {
    Architecture {
        vocabulary,
        width,
        context,
        embedding_scale: 1.0,
        scales: None,
        layer_embedding: 0,
        norms: Norms::After {
            token_types: Some(token_types),
            weighs_distances: false,
        },
        norm_epsilon,
        layers,
        // What the rest of the files say replaces it.
        ending: Ending::Embedding(Arc::default()),
    }
}

fn layer(mut attention: Attention, width: usize) -> Layer {
    (attention.input_biases, attention.output_bias) = (true, true);
    attention.scoring.reach = Reach::Whole;
    Layer {
        mixer: Mixer::Attention(attention),
        feed_forward: FeedForward::dense(width, None),
    }
}
