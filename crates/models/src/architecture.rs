//! What a model is, apart from its weights.

use tokenrail_error::{Code, Result};
use tokenrail_plan::Activation;

/// Real models have at most about 130.
const MAX_LAYERS: usize = 1024;
/// Real widths are below 2¹⁷ and vocabularies below 2¹⁹. Products of two sizes are checked too.
const MAX_SIZE: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Architecture {
    pub(crate) vocabulary: usize,
    /// Of the residual stream.
    pub(crate) width: usize,
    /// The longest sequence that it was trained for.
    pub(crate) context: usize,
    pub(crate) norm_epsilon: f32,
    /// Whether the embedding table is also the output matrix.
    pub(crate) tied: bool,
    pub(crate) layers: Vec<Layer>,
}

/// Two residual blocks, each behind an RMS norm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layer {
    pub(crate) mixer: Mixer,
    pub(crate) feed_forward: FeedForward,
}

/// The block that moves information between positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mixer {
    Attention(Attention),
}

/// Causal grouped-query attention with rotary positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attention {
    pub(crate) heads: usize,
    pub(crate) cached_heads: usize,
    pub(crate) head_size: usize,
    pub(crate) rope_base: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FeedForward {
    Gated {
        width: usize,
        activation: Activation,
    },
}

impl Layer {
    /// `count` copies of the layer.
    pub(crate) fn repeat(self, count: usize) -> Result<Vec<Self>> {
        if !(1..=MAX_LAYERS).contains(&count) {
            let message = format!("it has {count} layers, and the limit is 1 to {MAX_LAYERS}");
            return Err(Code::ModelInvalid.error(message));
        }
        Ok(vec![self; count])
    }
}

impl Architecture {
    /// Refuses numbers that no model has, before anything is computed from them.
    pub(crate) fn checked(self) -> Result<Self> {
        check_size("the vocabulary size", self.vocabulary)?;
        check_size("the width", self.width)?;
        check_size("the context length", self.context.min(MAX_SIZE))?;
        check_positive("the norm's epsilon", self.norm_epsilon)?;
        for layer in &self.layers {
            let Mixer::Attention(attention) = layer.mixer;
            let (heads, cached) = (attention.heads, attention.cached_heads);
            check_size("the number of heads", heads)?;
            check_size(
                "the heads' width",
                heads.saturating_mul(attention.head_size),
            )?;
            check_positive("the RoPE base", attention.rope_base)?;
            if !heads.is_multiple_of(cached) {
                let message = format!("{heads} heads can't share {cached} key-value heads");
                return Err(Code::ModelInvalid.error(message));
            }
            let FeedForward::Gated { width, .. } = layer.feed_forward;
            check_size("the feed-forward width", width)?;
        }
        Ok(self)
    }
}

fn check_size(what: &str, size: usize) -> Result<()> {
    if (1..=MAX_SIZE).contains(&size) {
        return Ok(());
    }
    Err(Code::ModelInvalid.error(format!("{what} is {size}, outside 1 to {MAX_SIZE}")))
}

fn check_positive(what: &str, value: f32) -> Result<()> {
    if value.is_finite() && value > 0.0 {
        return Ok(());
    }
    Err(Code::ModelInvalid.error(format!("{what} is {value}, not a positive number")))
}
