//! An architecture's main numbers, read by the keys that nearly every family shares.

use serde::Serialize;
use tokenrail_weights::gguf::Metadata;

use crate::families::ARCHITECTURE_KEY;
use crate::json::Json;
use crate::model::Model;

/// A model's shape, whether or not it is supported. What its files don't state is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outline {
    /// The family, such as `llama`.
    pub name: Option<String>,
    /// Layers.
    pub layers: Option<usize>,
    /// Values in the residual stream.
    pub width: Option<usize>,
    /// Values in a feed-forward block's hidden layer.
    pub feed_forward: Option<usize>,
    /// Query heads.
    pub heads: Option<usize>,
    /// Key heads, and value heads.
    pub key_value_heads: Option<usize>,
    /// Values in a head.
    pub head_size: Option<usize>,
    /// Tokens in the vocabulary.
    pub vocabulary: Option<usize>,
    /// The longest context that it was trained for.
    pub context: Option<usize>,
}

impl Outline {
    pub(super) fn of_gguf(metadata: &Metadata) -> Self {
        let name: Option<String> = metadata.get(ARCHITECTURE_KEY).ok().flatten();
        let prefix = name.clone().unwrap_or_default();
        Self::read(name, |[_, key]| {
            let number: u32 = metadata.get(&format!("{prefix}.{key}")).ok()??;
            Some(number as usize)
        })
    }

    pub(super) fn of_config(config: &Json) -> Self {
        // Models that also take images keep the language model's numbers apart.
        let inner = config.object("text_config").unwrap_or_default();
        Self::read(config.get("model_type").ok().flatten(), |[key, _]| {
            let mut configs = [config, &inner].into_iter();
            configs.find_map(|config| config.get(key).ok()?)
        })
    }

    /// `number` is given each key as transformers and as GGUF spell it.
    fn read(name: Option<String>, number: impl Fn([&str; 2]) -> Option<usize>) -> Self {
        Self {
            name,
            layers: number(["num_hidden_layers", "block_count"]),
            width: number(["hidden_size", "embedding_length"]),
            feed_forward: number(["intermediate_size", "feed_forward_length"]),
            heads: number(["num_attention_heads", "attention.head_count"]),
            key_value_heads: number(["num_key_value_heads", "attention.head_count_kv"]),
            head_size: number(["head_dim", "attention.key_length"]),
            vocabulary: number(["vocab_size", "vocab_size"]),
            context: number(["max_position_embeddings", "context_length"]),
        }
    }

    /// Adds the numbers that a supported family has defaults for.
    pub(super) fn complete(&mut self, model: &Model) {
        let (plan, cache) = (model.plan(), model.plan().caches.first());
        self.key_value_heads = cache.map(|cache| cache.heads);
        self.head_size = cache.map(|cache| cache.head_size);
        self.vocabulary = Some(plan.tokens);
        self.context = Some(model.trained_context());
    }
}
