//! The keys of a GGUF that describe its architecture, less the family's name at their start.

pub(crate) const VOCABULARY: &str = "vocab_size";
pub(crate) const WIDTH: &str = "embedding_length";
pub(crate) const CONTEXT: &str = "context_length";
pub(crate) const LAYERS: &str = "block_count";
pub(crate) const FEED_FORWARD: &str = "feed_forward_length";
pub(crate) const HEADS: &str = "attention.head_count";
pub(crate) const CACHED_HEADS: &str = "attention.head_count_kv";
pub(crate) const KEY_SIZE: &str = "attention.key_length";
pub(crate) const VALUE_SIZE: &str = "attention.value_length";
pub(crate) const RMS_EPSILON: &str = "attention.layer_norm_rms_epsilon";
pub(crate) const LAYER_NORM_EPSILON: &str = "attention.layer_norm_epsilon";
pub(crate) const CAUSAL: &str = "attention.causal";
pub(crate) const SCALE: &str = "attention.scale";
pub(crate) const WINDOW: &str = "attention.sliding_window";
pub(crate) const WINDOW_PATTERN: &str = "attention.sliding_window_pattern";
pub(crate) const ROPE_PATTERN: &str = "attention.rope_pattern";
pub(crate) const SCORE_CAP: &str = "attn_logit_softcapping";
pub(crate) const LOGIT_CAP: &str = "final_logit_softcapping";
pub(crate) const EMBEDDING_SCALE: &str = "embedding_scale";
pub(crate) const BLOCK_SCALE: &str = "residual_scale";
pub(crate) const LOGIT_DIVISOR: &str = "logit_scale";
pub(crate) const GRANITE_ROTATES: &str = "rope.scaling.finetuned";
pub(crate) const POOLING: &str = "pooling_type";
pub(crate) const ROPE_SIZE: &str = "rope.dimension_count";
pub(crate) const ROPE_BASE: &str = "rope.freq_base";
pub(crate) const WINDOW_ROPE_BASE: &str = "rope.freq_base_swa";
pub(crate) const STRETCH: &str = "rope.scaling.type";
pub(crate) const FACTOR: &str = "rope.scaling.factor";
pub(crate) const ORIGINAL: &str = "rope.scaling.original_context_length";
pub(crate) const MAGNITUDE: &str = "rope.scaling.attn_factor";
pub(crate) const YARN_MAGNITUDE: &str = "rope.scaling.yarn_attn_factor";
pub(crate) const YARN_TURNS: [&str; 2] =
    ["rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow"];
pub(crate) const YARN_TRUNCATES: &str = "rope.scaling.yarn_truncate";
pub(crate) const SPARE_LAYERS: &str = "nextn_predict_layers";
pub(crate) const YARN_WEIGHT: &str = "rope.scaling.yarn_log_multiplier";
pub(crate) const ROPE_SECTIONS: &str = "rope.dimension_sections";
pub(crate) const WINDOW_ROPE_SIZE: &str = "rope.dimension_count_swa";
pub(crate) const WINDOW_KEY_SIZE: &str = "attention.key_length_swa";
pub(crate) const WINDOW_VALUE_SIZE: &str = "attention.value_length_swa";
pub(crate) const SHARED_LAYERS: &str = "attention.shared_kv_layers";
pub(crate) const LAYER_EMBEDDING: &str = "embedding_length_per_layer_input";

pub(crate) const EXPERTS: &str = "expert_count";
pub(crate) const PICKS: &str = "expert_used_count";
pub(crate) const EXPERT_WIDTH: &str = "expert_feed_forward_length";
pub(crate) const SHARED_WIDTH: &str = "expert_shared_feed_forward_length";
pub(crate) const SHARED_EXPERTS: &str = "expert_shared_count";
pub(crate) const AMONG_PICKS: &str = "expert_weights_norm";
pub(crate) const EXPERT_SCALE: &str = "expert_weights_scale";
pub(crate) const GATING: &str = "expert_gating_func";
/// Its values.
pub(crate) const SOFTMAX: u32 = 1;
pub(crate) const SIGMOID: u32 = 2;
pub(crate) const GROUPS: &str = "expert_group_count";
pub(crate) const PICKED_GROUPS: &str = "expert_group_used_count";
pub(crate) const DENSE_LAYERS: &str = "leading_dense_block_count";

pub(crate) const RECURRENT_LAYERS: &str = "attention.recurrent_layers";
pub(crate) const ATTENTION_PERIOD: &str = "full_attention_interval";
pub(crate) const TAPS: &str = "ssm.conv_kernel";
pub(crate) const SHORT_TAPS: &str = "shortconv.l_cache";
pub(crate) const DELTA_KEY_HEADS: &str = "ssm.group_count";
pub(crate) const DELTA_VALUE_HEADS: &str = "ssm.time_step_rank";
pub(crate) const DELTA_KEY_SIZE: &str = "ssm.state_size";
pub(crate) const DELTA_WIDTH: &str = "ssm.inner_size";

pub(crate) const LATENT_RANK: &str = "attention.kv_lora_rank";
pub(crate) const QUERY_RANK: &str = "attention.q_lora_rank";
pub(crate) const LATENT_KEY_SIZE: &str = "attention.key_length_mla";
pub(crate) const LATENT_VALUE_SIZE: &str = "attention.value_length_mla";
pub(crate) const GROWTH_RATE: &str = "attention.temperature_scale";
pub(crate) const GROWTH_PERIOD: &str = "attention.temperature_length";

/// What Ollama's first files of Gemma 3 call [`ROPE_BASE`].
pub(crate) const GLOBAL_ROPE_BASE: &str = "rope.global.freq_base";
/// Keys, and the names that llama.cpp's oldest files and Ollama's have for them.
pub(crate) const OTHER_NAMES: [(&str, &str); 6] = [
    (AMONG_PICKS, "norm_top_k_prob"),
    (FACTOR, "rope.scale_linear"),
    (ROPE_BASE, GLOBAL_ROPE_BASE),
    (WINDOW_ROPE_BASE, "rope.local.freq_base"),
    (YARN_TURNS[0], "rope.scaling.beta_fast"),
    (YARN_TURNS[1], "rope.scaling.beta_slow"),
];

/// These two don't start with the family's name, and the second is our own.
pub(crate) const TOKEN_TYPES: &str = "tokenizer.ggml.token_type_count";
pub(crate) const POOLED_LENGTH: &str = "tokenrail.pooled_length";
