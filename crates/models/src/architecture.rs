//! What a model is, apart from its weights.

use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Activation, DeltaHeads, Growth, Pairing, Reach, Routing, Scoring, TAPS};

use crate::pooling::Pooling;
use crate::roles::Part;
use crate::rotation::Rotation;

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
    pub(crate) embedding_scale: f32,
    pub(crate) scales: Option<Scales>,
    /// The width of the embedding that each layer gets of a token, or 0.
    pub(crate) layer_embedding: usize,
    pub(crate) norms: Norms,
    pub(crate) norm_epsilon: f32,
    pub(crate) layers: Vec<Layer>,
    pub(crate) ending: Ending,
}

/// What Granite scales beside its embeddings and scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scales {
    /// Of each block's result, as it is added to the stream.
    pub(crate) blocks: f32,
    pub(crate) logit_divisor: f32,
}

/// Where the norms of each residual block stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Norms {
    /// `x += block(rms(x))`.
    Before,
    /// `x += rms(block(rms(x)))`.
    Around,
    /// `x = layer_norm(x + block(x))`, after embeddings of the position and any type of token.
    After {
        token_types: Option<usize>,
        /// Whether attention adds a bias for the distance between two tokens.
        weighs_distances: bool,
    },
}

/// What is made of the last layer's result.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    Logits {
        /// Whether the embedding table is also the output matrix.
        tied: bool,
        cap: Option<f32>,
    },
    /// Or a classifier's logits.
    Embedding(Arc<Pooling>),
}

/// Two residual blocks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layer {
    pub(crate) mixer: Mixer,
    pub(crate) feed_forward: FeedForward,
}

/// How a token learns of the others.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mixer {
    Attention(Attention),
    /// Gated delta-net, after a convolution over so many tokens.
    Delta {
        heads: DeltaHeads,
        taps: usize,
    },
    /// A gated convolution over so many tokens, and nothing more.
    Convolution {
        taps: usize,
    },
    Mamba(Mamba),
}

/// Mamba-2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mamba {
    /// Its groups are the key heads, and the size of its state is that of a key.
    pub(crate) heads: DeltaHeads,
    /// The tokens in its convolution.
    pub(crate) taps: usize,
    /// Whether that has a bias.
    pub(crate) biased: bool,
    /// The least and the most time that a token may stand for.
    pub(crate) step_limits: [f32; 2],
}

impl Mamba {
    pub(crate) const NO_LIMITS: [f32; 2] = [0.0, f32::INFINITY];

    /// For a vector that GGUF gives a second dimension.
    pub(crate) fn shape_in_gguf(&self, part: Part) -> Option<[usize; 2]> {
        let heads = self.heads;
        match part {
            Part::Rates | Part::Skips => Some([heads.values, 1]),
            Part::DeltaNorm => Some([heads.keys, heads.output_width() / heads.keys]),
            _ => None,
        }
    }
}

/// Grouped-query attention.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attention {
    pub(crate) heads: usize,
    pub(crate) cached_heads: usize,
    pub(crate) head_size: usize,
    pub(crate) rotation: Option<Arc<Rotation>>,
    /// The pairs that turn by an image's frame, by its row and by its column. They take turns.
    pub(crate) sections: Option<[u32; 3]>,
    /// Of the queries.
    pub(crate) growth: Option<Growth>,
    pub(crate) scoring: Scoring,
    /// Whether each head's query and key pass through an RMS norm.
    pub(crate) normed_heads: bool,
    /// Whether the query, key and value products have biases.
    pub(crate) input_biases: bool,
    pub(crate) output_bias: bool,
    /// Whether each query comes with a gate for its head's result.
    pub(crate) gated: bool,
    /// Whether each head has a score for attending to nothing.
    pub(crate) sinks: bool,
    pub(crate) values: Values,
}

/// Where attention gets its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Values {
    Plain,
    /// Through an RMS norm without gains, from their own product or from that of the keys.
    Normed {
        are_keys: bool,
    },
    /// With its keys, from the last earlier layer that has the same reach.
    Shared,
    /// With its keys, from one short vector that all heads share.
    Latent(Latent),
}

/// The heads' keys are `head_size` long, and end with the part that is rotated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Latent {
    pub(crate) rank: usize,
    /// Of the vector that queries are made from, or 0 if they are made directly.
    pub(crate) query_rank: usize,
    pub(crate) value_size: usize,
    pub(crate) pairing: Pairing,
    /// How much of YaRN's magnitude is in the scale of scores.
    pub(crate) yarn_weight: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FeedForward {
    /// Of the block that every token passes through. With experts it may be 0.
    pub(crate) width: usize,
    /// Without a gate, it is two products with biases and GELU between them.
    pub(crate) gate: Option<Activation>,
    pub(crate) experts: Option<Experts>,
}

/// Gated blocks of which each token picks a few.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Experts {
    pub(crate) count: usize,
    pub(crate) picks: usize,
    pub(crate) width: usize,
    /// Whether the shares of the picked ones add up to one.
    pub(crate) among_picks: bool,
    pub(crate) scale: f32,
    pub(crate) beside: Beside,
    pub(crate) kind: ExpertKind,
}

/// How experts differ from plain gated blocks that are weighed by a softmax.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ExpertKind {
    Plain,
    /// They are weighed by sigmoids, and picked by those plus any biases.
    Sigmoid {
        biased: bool,
    },
    /// Every product has a bias, and they have a gate of their own.
    Clamped {
        slope: f32,
        limit: f32,
    },
}

/// What stands beside a layer's experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Beside {
    Nothing,
    /// One more that every token gets, in full or as much as a gate says.
    Shared {
        gated: bool,
    },
    /// The dense block. Each has norms of its own, as has the router.
    Dense,
}

impl FeedForward {
    pub(crate) fn dense(width: usize, gate: Option<Activation>) -> Self {
        Self {
            width,
            gate,
            experts: None,
        }
    }

    fn check(&self) -> Result<()> {
        if self
            .experts
            .is_none_or(|experts| experts.beside != Beside::Nothing)
        {
            check_size("the feed-forward width", self.width)?;
        }
        let Some(experts) = self.experts else {
            return Ok(());
        };
        check_supported("the number of experts", experts.count, Routing::MAX_EXPERTS)?;
        let picks = "the number of experts for a token";
        check_up_to(picks, experts.picks, experts.count)?;
        check_supported(picks, experts.picks, Routing::MAX_PICKS)?;
        check_size(
            "the experts' width",
            experts.width.saturating_mul(experts.picks),
        )?;
        if let ExpertKind::Clamped { slope, limit } = experts.kind {
            check_positive("the slope of the experts' gate", slope)?;
            check_positive("the limit of the experts' gate", limit)?;
        }
        check_positive("the experts' scale", experts.scale)
    }
}

impl Attention {
    /// Causal attention with the usual scale, and nothing more.
    pub(crate) fn plain([heads, cached_heads, head_size]: [usize; 3]) -> Self {
        Self {
            heads,
            cached_heads,
            head_size,
            rotation: None,
            sections: None,
            growth: None,
            scoring: Scoring::causal(scale_for(head_size as f32)),
            normed_heads: false,
            input_biases: false,
            output_bias: false,
            gated: false,
            sinks: false,
            values: Values::Plain,
        }
    }

    /// The values of a head that turn.
    pub(crate) fn rotated(&self) -> usize {
        self.rotation.as_ref().map_or(0, |rotation| rotation.size)
    }

    fn check(&self) -> Result<()> {
        let (heads, cached) = (self.heads, self.cached_heads);
        check_size("the number of heads", heads)?;
        check_size("the heads' width", heads.saturating_mul(self.head_size))?;
        if !heads.is_multiple_of(cached) {
            let message = format!("{heads} heads can't share {cached} key-value heads");
            return Err(Code::ModelInvalid.error(message));
        }
        if let Values::Latent(latent) = self.values {
            check_supported("the number of heads", heads, Routing::MAX_EXPERTS)?;
            check_size("the latent heads' width", heads.saturating_mul(latent.rank))?;
            check_size("the values' width", heads.saturating_mul(latent.value_size))?;
            check_size("the queries' rank", latent.query_rank.max(1))?;
            check_up_to("a head's rotated part", self.rotated(), self.head_size - 1)?;
        }
        check_positive(
            "the queries' growth",
            self.growth.map_or(1.0, |growth| growth.rate),
        )?;
        check_positive("the scale of scores", self.scoring.scale)?;
        check_positive("the cap on scores", self.scoring.cap.unwrap_or(1.0))
    }
}

/// The scale of scores for heads of this size.
pub(crate) fn scale_for(head_size: f32) -> f32 {
    head_size.sqrt().recip()
}

impl Layer {
    pub(crate) fn attention(&self) -> Option<&Attention> {
        match &self.mixer {
            Mixer::Attention(attention) => Some(attention),
            _ => None,
        }
    }

    fn check(&self) -> Result<()> {
        match &self.mixer {
            Mixer::Attention(attention) => attention.check()?,
            Mixer::Convolution { taps } => {
                check_supported("the convolution's length", *taps, TAPS)?;
            }
            Mixer::Delta { heads, taps } | Mixer::Mamba(Mamba { heads, taps, .. }) => {
                check_size(
                    "the linear keys' width",
                    heads.keys.saturating_mul(heads.key_size),
                )?;
                let values = heads.values.saturating_mul(heads.value_size);
                check_size("the linear values' width", values)?;
                check_supported("the convolution's length", *taps, TAPS)?;
            }
        }
        self.feed_forward.check()
    }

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
    /// The attention of each layer that has it, to be changed, with the layer's index.
    pub(crate) fn attentions(&mut self) -> impl Iterator<Item = (usize, &mut Attention)> {
        let layers = self.layers.iter_mut().enumerate();
        layers.filter_map(|(index, layer)| match &mut layer.mixer {
            Mixer::Attention(attention) => Some((index, attention)),
            _ => None,
        })
    }

    /// Puts a mixer in the place of the attention of each layer whose flag is set.
    pub(crate) fn set_mixers(&mut self, mixer: &Mixer, flags: &[bool]) -> Result<()> {
        for (layer, _) in self.layers.iter_mut().zip(flags).filter(|(_, flag)| **flag) {
            layer.mixer = mixer.clone();
        }
        let fault = "a model without any layer of attention is not supported";
        match self.attentions().next() {
            Some(_) => Ok(()),
            None => Err(Code::ModelUnsupported.error(fault)),
        }
    }

    /// Whether each layer lacks key-value heads, which is how GGUF marks a recurrent one.
    pub(crate) fn layers_without_heads(&self) -> Vec<bool> {
        let lacks = |layer: &Layer| layer.attention().is_none_or(|a| a.cached_heads == 0);
        self.layers.iter().map(lacks).collect()
    }

    /// Gives a window of this size, if there is one, to the layers that `slides` picks.
    pub(crate) fn set_windows(&mut self, size: Option<u32>, slides: impl Fn(usize) -> bool) {
        for (index, attention) in self.attentions() {
            let window = size.filter(|&size| size > 0 && slides(index));
            attention.scoring.reach = window.map_or(Reach::Causal, Reach::Window);
        }
    }

    /// Takes the rotation from the layers that `rotates` doesn't pick.
    pub(crate) fn rotate_only(&mut self, rotates: impl Fn(usize) -> bool) {
        for (index, attention) in self.attentions() {
            attention.rotation.take_if(|_| !rotates(index));
        }
    }

    /// How it makes one result of a text, if it writes none.
    pub(crate) fn pooling(&self) -> Option<&Arc<Pooling>> {
        match &self.ending {
            Ending::Embedding(pooling) => Some(pooling),
            Ending::Logits { .. } => None,
        }
    }

    pub(crate) fn is_tied(&self) -> bool {
        matches!(self.ending, Ending::Logits { tied: true, .. })
    }

    /// Refuses numbers that no model has, before anything is computed from them.
    pub(crate) fn checked(self) -> Result<Self> {
        check_size("the vocabulary size", self.vocabulary)?;
        check_size("the width", self.width)?;
        check_size("the context length", self.context.min(MAX_SIZE))?;
        check_positive("the norm's epsilon", self.norm_epsilon)?;
        check_positive("the scale of embeddings", self.embedding_scale)?;
        if let Some(scales) = self.scales {
            check_positive("the scale of blocks", scales.blocks)?;
            check_positive("the divisor of logits", scales.logit_divisor)?;
        }
        if let Ending::Logits { cap: Some(cap), .. } = self.ending {
            check_positive("the cap on logits", cap)?;
        }
        if let Norms::After { token_types, .. } = self.norms {
            check_size("the number of token types", token_types.unwrap_or(1))?;
        }
        let embeddings = self.layer_embedding.saturating_mul(self.layers.len());
        check_size("the width of the layers' embeddings", embeddings.max(1))?;
        self.layers.iter().try_for_each(Layer::check)?;
        Ok(self)
    }
}

pub(crate) fn check_size(what: &str, size: usize) -> Result<()> {
    check_up_to(what, size, MAX_SIZE)
}

/// For a limit that a sound model may pass.
pub(crate) fn check_supported(what: &str, size: usize, most: usize) -> Result<()> {
    check_size(what, size)?;
    if size <= most {
        return Ok(());
    }
    Err(Code::ModelUnsupported.error(format!(
        "{what} is {size}, and over {most} is not supported"
    )))
}

fn check_up_to(what: &str, size: usize, most: usize) -> Result<()> {
    if (1..=most).contains(&size) {
        return Ok(());
    }
    Err(Code::ModelInvalid.error(format!("{what} is {size}, outside 1 to {most}")))
}

pub(crate) fn check_positive(what: &str, value: f32) -> Result<()> {
    if value.is_finite() && value > 0.0 {
        return Ok(());
    }
    Err(Code::ModelInvalid.error(format!("{what} is {value}, not a positive number")))
}
