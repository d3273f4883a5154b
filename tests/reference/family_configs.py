"""The tiny model of each family: its `config.json`, spelled as the real models' are.

Windows and scaling thresholds are far below the length of the recorded text.
"""

from dataclasses import dataclass, field
from typing import Any

ORIGINAL_CONTEXT = 48


@dataclass(frozen=True)
class Tiny:
    """One model to make."""

    architecture: str
    # "spm", "gemma", "wordpiece", or the name of a byte-level pre-tokenizer in llama.cpp.
    tokenizer: str
    config: dict[str, Any]
    # Settings that llama.cpp's converter leaves out, as a GGUF then stands for them.
    lost_in_gguf: dict[str, Any] = field(default_factory=dict)
    # Whether each layer's experts are saved in two tensors, and not in three each.
    stacks_experts: bool = False
    # Whether they are saved as MXFP4 blocks and scales.
    packs_experts: bool = False


SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
}
YARN = {
    "type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 128,
}
GEMMA = SIZES | {
    "hidden_activation": "gelu_pytorch_tanh",
    "head_dim": 16,
    "query_pre_attn_scalar": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "sliding_window": 20,
}
GRANITE = SIZES | {
    "attention_multiplier": 0.25,
    "embedding_multiplier": 0.3,
    "residual_multiplier": 0.4,
    "logits_scaling": 0.8,
    "rope_theta": 5000.0,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 12}
QWEN35 = SIZES | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "mtp_num_hidden_layers": 0,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
SLIDING, FULL = "sliding_attention", "full_attention"
LFM2 = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "norm_eps": 1e-3,
    "conv_L_cache": 3,
    "conv_bias": False,
    "rope_theta": 1000.0,
}
GRANITE4_HYBRID = GRANITE | {
    "model_type": "granitemoehybrid",
    "position_embedding_type": "nope",
    "embedding_multiplier": 0.5,
    "tie_word_embeddings": True,
    "mamba_conv_bias": True,
    "mamba_d_conv": 4,
    "mamba_d_head": 16,
    "mamba_d_state": 8,
    "mamba_expand": 2,
    "mamba_n_groups": 1,
    "mamba_n_heads": 4,
    "mamba_proj_bias": False,
}
GPT_OSS = SIZES | {
    "model_type": "gpt_oss",
    "attention_bias": True,
    "head_dim": 16,
    "layer_types": [SLIDING, FULL],
    "sliding_window": 20,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "swiglu_limit": 7.0,
    "rope_theta": 150.0,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 128,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "truncate": False,
    },
}
GEMMA4 = SIZES | {
    "model_type": "gemma4_text",
    "hidden_activation": "gelu_pytorch_tanh",
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 20,
    "final_logit_softcapping": 6.0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        FULL: {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.25,
            "rope_theta": 1e3,
        },
    },
}


def phi(pairs: int, **settings: Any) -> dict[str, Any]:
    """A Phi whose rotation has so many pairs."""
    scaling = {
        "type": "longrope",
        "short_factor": [1 + 0.25 * pair for pair in range(pairs)],
        "long_factor": [1.5 + 2 * pair for pair in range(pairs)],
    }
    return SIZES | {
        "model_type": "phi3",
        "num_attention_heads": 2,
        "rope_theta": 10000.0,
        "rope_scaling": scaling,
        "original_max_position_embeddings": ORIGINAL_CONTEXT,
        "pad_token_id": 0,
        **settings,
    }


MODELS = {
    "llama2": Tiny(
        "LlamaForCausalLM",
        "spm",
        SIZES
        | {
            "model_type": "llama",
            "attention_bias": True,
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
    ),
    "llama3": Tiny(
        "LlamaForCausalLM",
        "llama-bpe",
        SIZES
        | {
            "model_type": "llama",
            "head_dim": 16,
            "tie_word_embeddings": True,
            "rope_theta": 500.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": ORIGINAL_CONTEXT,
            },
        },
    ),
    "mistral": Tiny(
        "MistralForCausalLM",
        "spm",
        SIZES | {"model_type": "mistral", "sliding_window": 20},
        lost_in_gguf={"sliding_window": None},
    ),
    "ministral3": Tiny(
        "Ministral3ForCausalLM",
        "tekken",
        SIZES
        | {
            "model_type": "ministral3",
            "head_dim": 8,
            "tie_word_embeddings": True,
            "max_position_embeddings": 768,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1000.0,
                "factor": 16.0,
                "original_max_position_embeddings": ORIGINAL_CONTEXT,
                "beta_fast": 4.0,
                "beta_slow": 1.0,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.1,
            },
        },
    ),
    "qwen2": Tiny(
        "Qwen2ForCausalLM",
        "qwen2",
        SIZES
        | {
            "model_type": "qwen2",
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rope_theta": 1000.0,
            "rope_scaling": YARN,
            "use_sliding_window": True,
            "sliding_window": 20,
            "max_window_layers": 1,
        },
        lost_in_gguf={"use_sliding_window": False},
    ),
    "qwen3": Tiny(
        "Qwen3ForCausalLM",
        "qwen2",
        SIZES
        | {
            "model_type": "qwen3",
            "head_dim": 16,
            "tie_word_embeddings": True,
            "rope_theta": 1000.0,
            "rope_scaling": YARN | {"beta_fast": 8.0, "attention_factor": 1.25},
            "use_sliding_window": False,
            "sliding_window": 20,
        },
    ),
    "smollm3": Tiny(
        "SmolLM3ForCausalLM",
        "smaug-bpe",
        SIZES
        | {
            "model_type": "smollm3",
            "num_hidden_layers": 4,
            "no_rope_layers": [1, 1, 1, 0],
            "rope_theta": 5000.0,
            "pad_token_id": 0,
        },
    ),
    "granite3": Tiny("GraniteForCausalLM", "dbrx", GRANITE | {"model_type": "granite"}),
    "granite4": Tiny(
        "GraniteMoeHybridForCausalLM",
        "dbrx",
        GRANITE
        | {
            "model_type": "granitemoehybrid",
            "layer_types": ["attention", "attention"],
            "position_embedding_type": "rope",
            "shared_intermediate_size": 64,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "tie_word_embeddings": True,
            "mamba_d_conv": 4,
            "mamba_d_head": 16,
            "mamba_d_state": 8,
            "mamba_expand": 2,
            "mamba_n_groups": 1,
            "mamba_n_heads": 4,
        },
    ),
    "granite4_hybrid": Tiny(
        "GraniteMoeHybridForCausalLM",
        "dbrx",
        GRANITE4_HYBRID
        | {
            "num_hidden_layers": 3,
            "layer_types": ["mamba", "attention", "mamba"],
            "intermediate_size": 32,
            "shared_intermediate_size": 32,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
        },
    ),
    "granite4_hybrid_moe": Tiny(
        "GraniteMoeHybridForCausalLM",
        "dbrx",
        GRANITE4_HYBRID
        | {
            "layer_types": ["mamba", "attention"],
            "intermediate_size": 12,
            "shared_intermediate_size": 20,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
            "mamba_d_head": 8,
            "mamba_d_state": 16,
            "mamba_n_groups": 2,
            "mamba_n_heads": 8,
        },
    ),
    # As the first models are, which list their attention layers and state a width to derive from.
    "lfm2": Tiny(
        "Lfm2ForCausalLM",
        "lfm2",
        LFM2
        | {
            "model_type": "lfm2",
            "full_attn_idxs": [1],
            "block_ff_dim": 50,
            "block_auto_adjust_ff_dim": True,
            "block_ffn_dim_multiplier": 1.3,
            "block_multiple_of": 16,
        },
    ),
    "lfm2_moe": Tiny(
        "Lfm2MoeForCausalLM",
        "lfm2",
        LFM2
        | EXPERTS
        | {
            "model_type": "lfm2_moe",
            "layer_types": ["conv", FULL, "conv"],
            "intermediate_size": 32,
            "num_dense_layers": 1,
            "num_experts": 6,
            "norm_topk_prob": True,
            "routed_scaling_factor": 1.0,
            "use_expert_bias": True,
        },
    ),
    "gpt_oss": Tiny("GptOssForCausalLM", "gpt-4o", GPT_OSS | {"intermediate_size": 12}),
    "gpt_oss_mxfp4": Tiny("GptOssForCausalLM", "gpt-4o", GPT_OSS, packs_experts=True),
    "gemma2": Tiny(
        "Gemma2ForCausalLM",
        "gemma",
        GEMMA
        | {
            "model_type": "gemma2",
            "hidden_act": "gelu",
            "query_pre_attn_scalar": 24,
            "attn_logit_softcapping": 3.0,
            "final_logit_softcapping": 4.0,
        },
        lost_in_gguf={"query_pre_attn_scalar": 16},
    ),
    # As the models that also read images are saved.
    "gemma3": Tiny(
        "Gemma3ForConditionalGeneration",
        "gemma",
        {
            "model_type": "gemma3",
            "text_config": GEMMA
            | {
                "model_type": "gemma3_text",
                "num_hidden_layers": 6,
                "intermediate_size": 32,
                "rope_local_base_freq": 100.0,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            },
            "mm_tokens_per_image": 1,
            "vision_config": {
                "model_type": "siglip_vision_model",
                "hidden_size": 4,
                "intermediate_size": 4,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "image_size": 2,
                "patch_size": 2,
                "vision_use_head": False,
            },
        },
    ),
    "phi3": Tiny("Phi3ForCausalLM", "spm", phi(8, sliding_window=20)),
    "phi4_mini": Tiny(
        "Phi3ForCausalLM",
        "gpt-4o",
        phi(
            6,
            partial_rotary_factor=0.75,
            num_key_value_heads=1,
            tie_word_embeddings=True,
            sliding_window=262144,
        ),
    ),
    "mixtral": Tiny(
        "MixtralForCausalLM",
        "spm",
        SIZES
        | {
            "model_type": "mixtral",
            "intermediate_size": 16,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "rope_theta": 1000.0,
        },
    ),
    "qwen3_moe": Tiny(
        "Qwen3MoeForCausalLM",
        "qwen2",
        SIZES
        | EXPERTS
        | {
            "model_type": "qwen3_moe",
            "head_dim": 8,
            "num_experts": 11,
            "norm_topk_prob": False,
            "rope_theta": 1000.0,
        },
        lost_in_gguf={"norm_topk_prob": True},
    ),
    "qwen35": Tiny(
        "Qwen3_5ForConditionalGeneration",
        "qwen35",
        {
            "model_type": "qwen3_5",
            "tie_word_embeddings": True,
            "text_config": QWEN35
            | {"model_type": "qwen3_5_text", "tie_word_embeddings": True},
            "vision_config": {
                "depth": 1,
                "hidden_size": 8,
                "intermediate_size": 4,
                "num_heads": 1,
                "out_hidden_size": 32,
                "patch_size": 2,
                "num_position_embeddings": 4,
            },
        },
    ),
    "qwen35_moe": Tiny(
        "Qwen3_5MoeForCausalLM",
        "qwen35",
        QWEN35
        | EXPERTS
        | {
            "model_type": "qwen3_5_moe_text",
            "num_hidden_layers": 2,
            "layer_types": ["linear_attention", "full_attention"],
            "linear_conv_kernel_dim": 3,
            "linear_num_value_heads": 4,
            "num_experts": 6,
            "shared_expert_intermediate_size": 20,
        },
        stacks_experts=True,
    ),
    # As the small models are.
    "gemma4": Tiny(
        "Gemma4ForConditionalGeneration",
        "gemma",
        {
            "model_type": "gemma4",
            "text_config": GEMMA4
            | {
                "num_hidden_layers": 5,
                "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
                "num_key_value_heads": 1,
                "num_kv_shared_layers": 2,
                "use_double_wide_mlp": True,
                "hidden_size_per_layer_input": 4,
            },
        },
    ),
    # As the large ones are.
    "gemma4_moe": Tiny(
        "Gemma4ForCausalLM",
        "gemma",
        GEMMA4
        | {
            "layer_types": [SLIDING, FULL],
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
            "num_kv_shared_layers": 0,
            "hidden_size_per_layer_input": 0,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 2,
            "moe_intermediate_size": 12,
        },
        stacks_experts=True,
    ),
    "mistral4": Tiny(
        "Mistral3ForConditionalGeneration",
        "tekken",
        {
            "model_type": "mistral3",
            "tie_word_embeddings": False,
            "text_config": SIZES
            | EXPERTS
            | {
                "model_type": "mistral4",
                "num_hidden_layers": 3,
                "first_k_dense_replace": 1,
                "num_key_value_heads": 4,
                "n_routed_experts": 6,
                "n_shared_experts": 1,
                "norm_topk_prob": True,
                "routed_scaling_factor": 1.5,
                "q_lora_rank": 20,
                "kv_lora_rank": 16,
                "qk_rope_head_dim": 8,
                "qk_nope_head_dim": 4,
                "v_head_dim": 12,
                "max_position_embeddings": 768,
                "rope_parameters": {
                    "rope_type": "yarn",
                    "rope_theta": 1000.0,
                    "factor": 16.0,
                    "original_max_position_embeddings": ORIGINAL_CONTEXT,
                    "beta_fast": 4.0,
                    "beta_slow": 1.0,
                    "mscale": 1.0,
                    "mscale_all_dim": 0.7,
                    "llama_4_scaling_beta": 0.1,
                },
            },
            "vision_config": {
                "model_type": "pixtral",
                "hidden_size": 4,
                "intermediate_size": 4,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "image_size": 2,
                "patch_size": 2,
            },
        },
        stacks_experts=True,
    ),
    "bert": Tiny(
        "BertModel",
        "wordpiece",
        {
            "model_type": "bert",
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "max_position_embeddings": 320,
            "layer_norm_eps": 1e-2,
            "type_vocab_size": 2,
        },
    ),
}
