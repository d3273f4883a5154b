//! The part that each weight plays, and what each kind of file calls it.

/// Whose tensor names a file uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    /// With the names in which a family differs from Llama.
    Transformers(&'static Names),
    Gguf,
}

/// What a family's safetensors call its layers, and any parts that Llama's call something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Names {
    pub(crate) layers: &'static str,
    pub(crate) parts: &'static [(Part, &'static str)],
}

impl Naming {
    /// Whether it has a name of its own for a part.
    pub(crate) fn renames(self, part: Part) -> bool {
        matches!(self, Self::Transformers(names) if names.parts.iter().any(|(own, _)| *own == part))
    }
}

impl Names {
    pub(crate) const LLAMA: Self = Self {
        layers: "model.layers",
        parts: &[],
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Role {
    pub(crate) part: Part,
    pub(crate) layer: Option<usize>,
    /// For a tensor that holds just one expert's matrix.
    pub(crate) expert: Option<usize>,
    pub(crate) is_bias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Embedding,
    Positions,
    TokenTypes,
    EmbeddingNorm,
    OutputNorm,
    Output,
    MixerNorm,
    Query,
    Key,
    Value,
    /// Those three, one above the other.
    QueryKeyValue,
    QueryNorm,
    KeyNorm,
    MixerOutput,
    Sinks,
    AfterMixerNorm,
    FeedForwardNorm,
    Gate,
    Up,
    /// Those two, one above the other.
    GateUp,
    Down,
    AfterFeedForwardNorm,
    /// The layer norms of an encoder, which follow each sum.
    MixerSumNorm,
    FeedForwardSumNorm,
    LayerScale,
    /// The biases on an encoder's scores.
    Distances,
    /// A classifier's two products.
    Pooler,
    Labels,
    /// Those after an embedding's pooling.
    FirstDense,
    SecondDense,

    /// The table of every layer's embeddings, and what else goes into those.
    LayerEmbeddings,
    LayerEmbeddingsInput,
    LayerEmbeddingsNorm,
    /// How one layer uses its own.
    EmbeddingGate,
    EmbeddingOutput,
    AfterEmbeddingNorm,

    Router,
    RouterGains,
    /// What is added to the experts' weights to pick them.
    PickBiases,
    ExpertScales,
    ExpertGates,
    ExpertUps,
    /// Each expert's two, one above the other.
    ExpertGateUps,
    ExpertDowns,
    SharedGate,
    SharedUp,
    SharedDown,
    /// The gate on the shared expert's whole result.
    SharedShare,
    ExpertsNorm,
    AfterDenseNorm,
    AfterExpertsNorm,

    /// A delta-net's queries, keys and values.
    DeltaInput,
    DeltaGate,
    /// Those two, one above the other.
    DeltaInputGate,
    Strengths,
    Decays,
    /// Those two, likewise.
    StrengthsDecays,
    Taps,
    Rates,
    Shifts,
    DeltaNorm,
    DeltaOutput,
    /// Mamba's gates, values and steps. Its other parts are named as a delta-net's are.
    MambaInput,
    Skips,
    /// The gates before and after a short convolution, and its values.
    ConvolutionInput,
    ConvolutionTaps,
    ConvolutionOutput,

    QueryDown,
    QueryLatentNorm,
    QueryUp,
    /// The latent vector, and the rotated part of the keys.
    LatentDown,
    LatentNorm,
    /// For each head, the matrix of its keys and that of its values.
    KeyValueUps,
    /// The former, transposed.
    KeyUps,
    ValueUps,

    /// What stands round Qwen3.5's MTP layer.
    DraftEmbeddingNorm,
    DraftResultNorm,
    DraftInput,
    DraftOutputNorm,
    /// And round the layers of Gemma 4's assistant.
    AssistantInput,
    AssistantOutput,
    Centroids,
}

impl Part {
    /// Its role, outside the layers.
    pub(crate) fn role(self) -> Role {
        Role {
            part: self,
            layer: None,
            expert: None,
            is_bias: false,
        }
    }

    pub(crate) fn of_layer(self, index: usize) -> Role {
        Role {
            layer: Some(index),
            ..self.role()
        }
    }

    /// In most safetensors, and in GGUF. A name that ends with `!` gets no `.weight`.
    fn names(self) -> [&'static str; 2] {
        match self {
            Self::Embedding => ["model.embed_tokens", "token_embd"],
            Self::Positions => ["", "position_embd"],
            Self::TokenTypes => ["", "token_types"],
            Self::EmbeddingNorm => ["", "token_embd_norm"],
            Self::OutputNorm => ["model.norm", "output_norm"],
            Self::Output => ["lm_head", "output"],
            Self::MixerNorm => ["input_layernorm", "attn_norm"],
            Self::Query => ["self_attn.q_proj", "attn_q"],
            Self::Key => ["self_attn.k_proj", "attn_k"],
            Self::Value => ["self_attn.v_proj", "attn_v"],
            Self::QueryKeyValue => ["self_attn.qkv_proj", "attn_qkv"],
            Self::QueryNorm => ["self_attn.q_norm", "attn_q_norm"],
            Self::KeyNorm => ["self_attn.k_norm", "attn_k_norm"],
            Self::MixerOutput => ["self_attn.o_proj", "attn_output"],
            Self::Sinks => ["self_attn.sinks!", "attn_sinks"],
            Self::AfterMixerNorm => ["", "post_attention_norm"],
            Self::FeedForwardNorm => ["post_attention_layernorm", "ffn_norm"],
            Self::Gate => ["mlp.gate_proj", "ffn_gate"],
            Self::Up => ["mlp.up_proj", "ffn_up"],
            Self::GateUp => ["mlp.gate_up_proj", "ffn_up"],
            Self::Down => ["mlp.down_proj", "ffn_down"],
            Self::AfterFeedForwardNorm => ["", "post_ffw_norm"],
            Self::MixerSumNorm => ["", "attn_output_norm"],
            Self::FeedForwardSumNorm => ["", "layer_output_norm"],
            Self::LayerScale => ["layer_scalar!", "layer_output_scale"],
            Self::Distances => ["encoder.relative_attention_bias", "attn_rel_b"],
            Self::Pooler => ["classifier.dense", "cls"],
            Self::Labels => ["classifier.out_proj", "cls.output"],
            Self::FirstDense => ["dense_2"; 2],
            Self::SecondDense => ["dense_3"; 2],
            Self::LayerEmbeddings => ["model.embed_tokens_per_layer", "per_layer_token_embd"],
            Self::LayerEmbeddingsInput => {
                ["model.per_layer_model_projection", "per_layer_model_proj"]
            }
            Self::LayerEmbeddingsNorm => ["model.per_layer_projection_norm", "per_layer_proj_norm"],
            Self::EmbeddingGate => ["per_layer_input_gate", "inp_gate"],
            Self::EmbeddingOutput => ["per_layer_projection", "proj"],
            Self::AfterEmbeddingNorm => ["post_per_layer_input_norm", "post_norm"],
            Self::Router => ["mlp.gate", "ffn_gate_inp"],
            Self::RouterGains => ["router.scale!", "ffn_gate_inp.scale!"],
            Self::PickBiases => ["feed_forward.expert_bias!", "exp_probs_b.bias!"],
            Self::ExpertScales => ["router.per_expert_scale!", "ffn_down_exps.scale!"],
            Self::ExpertGates => ["mlp.experts.gate_proj", "ffn_gate_exps"],
            Self::ExpertUps => ["mlp.experts.up_proj", "ffn_up_exps"],
            Self::ExpertGateUps => ["mlp.experts.gate_up_proj", "ffn_gate_up_exps"],
            Self::ExpertDowns => ["mlp.experts.down_proj", "ffn_down_exps"],
            Self::SharedGate => ["mlp.shared_expert.gate_proj", "ffn_gate_shexp"],
            Self::SharedUp => ["mlp.shared_expert.up_proj", "ffn_up_shexp"],
            Self::SharedDown => ["mlp.shared_expert.down_proj", "ffn_down_shexp"],
            Self::SharedShare => ["mlp.shared_expert_gate", "ffn_gate_inp_shexp"],
            Self::ExpertsNorm => ["pre_feedforward_layernorm_2", "pre_ffw_norm_2"],
            Self::AfterDenseNorm => ["post_feedforward_layernorm_1", "post_ffw_norm_1"],
            Self::AfterExpertsNorm => ["post_feedforward_layernorm_2", "post_ffw_norm_2"],
            Self::DeltaInput => ["linear_attn.in_proj_qkv", "attn_qkv"],
            Self::DeltaGate => ["linear_attn.in_proj_z", "attn_gate"],
            Self::DeltaInputGate => ["", "attn_qkv_gate"],
            Self::Strengths => ["linear_attn.in_proj_b", "ssm_beta"],
            Self::Decays => ["linear_attn.in_proj_a", "ssm_alpha"],
            Self::StrengthsDecays => ["", "ssm_beta_alpha"],
            Self::Taps => ["linear_attn.conv1d", "ssm_conv1d"],
            Self::Rates => ["linear_attn.A_log!", "ssm_a!"],
            Self::Shifts => ["linear_attn.dt_bias!", "ssm_dt.bias!"],
            Self::DeltaNorm => ["linear_attn.norm", "ssm_norm"],
            Self::DeltaOutput => ["linear_attn.out_proj", "ssm_out"],
            Self::MambaInput => ["mamba.in_proj", "ssm_in"],
            Self::Skips => ["mamba.D!", "ssm_d!"],
            Self::ConvolutionInput => ["conv.in_proj", "shortconv.in_proj"],
            Self::ConvolutionTaps => ["conv.conv", "shortconv.conv"],
            Self::ConvolutionOutput => ["conv.out_proj", "shortconv.out_proj"],
            Self::QueryDown => ["self_attn.q_a_proj", "attn_q_a"],
            Self::QueryLatentNorm => ["self_attn.q_a_layernorm", "attn_q_a_norm"],
            Self::QueryUp => ["self_attn.q_b_proj", "attn_q_b"],
            Self::LatentDown => ["self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"],
            Self::LatentNorm => ["self_attn.kv_a_layernorm", "attn_kv_a_norm"],
            Self::KeyValueUps => ["self_attn.kv_b_proj", "attn_kv_b"],
            Self::KeyUps => ["", "attn_k_b"],
            Self::ValueUps => ["", "attn_v_b"],
            Self::DraftEmbeddingNorm => ["mtp.pre_fc_norm_embedding", "nextn.enorm"],
            Self::DraftResultNorm => ["mtp.pre_fc_norm_hidden", "nextn.hnorm"],
            Self::DraftInput => ["mtp.fc", "nextn.eh_proj"],
            Self::DraftOutputNorm => ["mtp.norm", "nextn.shared_head_norm"],
            Self::AssistantInput => ["pre_projection", "nextn.pre_projection"],
            Self::AssistantOutput => ["post_projection", "nextn.post_projection"],
            Self::Centroids => ["masked_embedding.centroids", "masked_embd_centroids"],
        }
    }
}

impl Role {
    pub(crate) fn bias(self) -> Self {
        Self {
            is_bias: true,
            ..self
        }
    }

    /// Whether it is a norm's gains.
    pub(crate) fn is_norm(self) -> bool {
        !self.is_bias && self.part.names()[1].contains("norm")
    }

    pub(crate) fn name(self, naming: Naming) -> String {
        let [llama, gguf] = self.part.names();
        let (layers, stem) = match naming {
            Naming::Gguf => ("blk", gguf),
            Naming::Transformers(names) => {
                let own = names.parts.iter().find(|(part, _)| *part == self.part);
                (names.layers, own.map_or(llama, |(_, name)| name))
            }
        };
        let stem = match (self.expert, stem.rsplit_once('.')) {
            (None, _) => stem.to_owned(),
            (Some(index), Some((start, end))) => format!("{start}.{index}.{end}"),
            // As in the first files of Mixtral.
            (Some(index), None) => format!("{}.{index}", stem.trim_end_matches("_exps")),
        };
        let name = match stem.strip_suffix('!') {
            Some(whole) => whole.to_owned(),
            None => stem + if self.is_bias { ".bias" } else { ".weight" },
        };
        match self.layer {
            Some(index) => format!("{layers}.{index}.{name}"),
            None => name,
        }
    }
}

/// A tensor's name without what depends on the class that saved it, or on its age.
pub(crate) fn bare_name(mut name: &str) -> String {
    let wrappers = [
        "model.",
        "language_model.",
        "text_model.",
        "bert.",
        "roberta.",
        "mpnet.",
    ];
    while let Some(inner) = wrappers.iter().find_map(|w| name.strip_prefix(w)) {
        name = inner;
    }
    let spellings = [
        (".gamma", ""),
        (".weight", ""),
        (".beta", ".bias"),
        ("_proj_bias", "_proj.bias"),
        (".w1", ".gate_proj"),
        (".w2", ".down_proj"),
        (".w3", ".up_proj"),
    ];
    let mut name = name.replace(".block_sparse_moe.", ".mlp.");
    for (old, new) in spellings {
        if let Some(stem) = name.strip_suffix(old) {
            name = [stem, new].concat();
        }
    }
    name.replace(".shared_experts.", ".shared_expert.")
}

/// Whether the tensor of this bare name has no bearing on what a model makes of text: it follows
/// from the configuration, reads images or sound, drafts tokens, or served in training.
pub(crate) fn is_bystander(name: &str) -> bool {
    let starts = [
        "rope_freqs",
        "rope_factors_",
        "audio_tower.",
        "embed_audio.",
        "mtp.",
        "masked_embd_ordering",
        "pooler.",
        "cls.predictions.",
        "cls.seq_relationship.",
    ];
    name.ends_with("rotary_emb.inv_freq")
        || name.ends_with(".position_ids")
        || starts.iter().any(|start| name.starts_with(start))
        || is_of_encoder(name)
}

/// Whether the tensor of this bare name is an image encoder's.
pub(crate) fn is_of_encoder(name: &str) -> bool {
    let starts = [
        "vision_tower.",
        "vision_model.",
        "multi_modal_projector.",
        "connector.",
        "visual.",
        "vision_embedder.",
        "embed_vision.",
        "v.",
        "mm.",
    ];
    starts.iter().any(|start| name.starts_with(start))
}
