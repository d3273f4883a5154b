//! The part that each weight plays, and what each kind of file calls it.

/// Whose tensor names a file uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    Transformers,
    Gguf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Embedding,
    OutputNorm,
    Output,
    Layer(usize, Part),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    MixerNorm,
    Query,
    Key,
    Value,
    MixerOutput,
    FeedForwardNorm,
    Gate,
    Up,
    Down,
}

impl Role {
    pub(crate) fn is_norm(self) -> bool {
        use Part::{FeedForwardNorm, MixerNorm};
        matches!(
            self,
            Self::OutputNorm | Self::Layer(_, MixerNorm | FeedForwardNorm)
        )
    }

    pub(crate) fn name(self, naming: Naming) -> String {
        let pick = |[transformers, gguf]: [&'static str; 2]| match naming {
            Naming::Transformers => transformers,
            Naming::Gguf => gguf,
        };
        let stem = match self {
            Self::Embedding => pick(["model.embed_tokens", "token_embd"]),
            Self::OutputNorm => pick(["model.norm", "output_norm"]),
            Self::Output => pick(["lm_head", "output"]),
            Self::Layer(index, part) => {
                let (layers, part) = (pick(["model.layers", "blk"]), pick(part.names()));
                return format!("{layers}.{index}.{part}.weight");
            }
        };
        format!("{stem}.weight")
    }
}

impl Part {
    fn names(self) -> [&'static str; 2] {
        match self {
            Self::MixerNorm => ["input_layernorm", "attn_norm"],
            Self::Query => ["self_attn.q_proj", "attn_q"],
            Self::Key => ["self_attn.k_proj", "attn_k"],
            Self::Value => ["self_attn.v_proj", "attn_v"],
            Self::MixerOutput => ["self_attn.o_proj", "attn_output"],
            Self::FeedForwardNorm => ["post_attention_layernorm", "ffn_norm"],
            Self::Gate => ["mlp.gate_proj", "ffn_gate"],
            Self::Up => ["mlp.up_proj", "ffn_up"],
            Self::Down => ["mlp.down_proj", "ffn_down"],
        }
    }
}
