"""The tiny model of each family that reads images: its files, spelled as the real models' are.

A window is longer than one image, and shorter than most of the recorded prompts.
"""

from dataclasses import dataclass, field
from typing import Any

from family_configs import FULL, GEMMA4, MODELS, SIZES, SLIDING, Tiny


@dataclass(frozen=True)
class Seeing:
    """One model to make."""

    tiny: Tiny
    template: str
    # Control tokens. The first ends a turn.
    tokens: list[str]
    # Which of them `config.json` gives by id, and `tokenizer_config.json` by name.
    ids: dict[str, str]
    names: dict[str, str]
    # The processor's files.
    files: dict[str, dict[str, Any]]
    # The starts of tensors' names in transformers, and in the published files.
    renames: dict[str, str] = field(default_factory=dict)
    # The real models' settings of the image processor, where an mmproj file has none.
    lost_in_gguf: dict[str, Any] = field(default_factory=dict)


def content(image: str, text: str = "part.text", parts: str = "turn.content") -> str:
    """The piece of a template that writes one message's content."""
    return (
        "{% if turn.content is string %}{{ turn.content }}{% else %}"
        f"{{% for part in {parts} %}}{{% if part.type == 'image' %}}{image}"
        f"{{% else %}}{{{{ {text} }}}}{{% endif %}}{{% endfor %}}{{% endif %}}"
    )


def gemma_template(start: str, end: str, image: str) -> str:
    """Gemma trims each piece of text, and calls the assistant the model."""
    return (
        "{{ bos_token }}{% for turn in messages %}"
        f"{start}{{{{ turn.role | replace('assistant', 'model') }}}}\n"
        f"{content(image, 'part.text | trim')}{end}\n"
        f"{{% endfor %}}{{% if add_generation_prompt %}}{start}model\n{{% endif %}}"
    )


def pixels(kind: str, resample: int, **settings: Any) -> dict[str, Any]:
    """An image processor's settings."""
    return {
        "image_processor_type": kind,
        "do_convert_rgb": True,
        "do_resize": True,
        "resample": resample,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        **settings,
    }


LANCZOS, BILINEAR, BICUBIC = 1, 2, 3
# Narrower than the text, so that one width can't stand in for the other.
TOWER = {
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
WITHOUT_WRAPPER = {
    "model.language_model.": "language_model.model.",
    "lm_head.": "language_model.lm_head.",
    "model.multi_modal_projector.": "multi_modal_projector.",
}


def text_of(family: str, **settings: Any) -> dict[str, Any]:
    """The text half of a family's model in tests/fixtures/families."""
    return {**MODELS[family].config["text_config"], **settings}


SMOLVLM = Seeing(
    Tiny(
        "Idefics3ForConditionalGeneration",
        "smollm",
        {
            "model_type": "idefics3",
            "scale_factor": 4,
            "tie_word_embeddings": False,
            "text_config": SIZES
            | {
                "model_type": "llama",
                "architectures": ["VLlama3ForCausalLM"],
                "head_dim": 8,
                "max_position_embeddings": 1024,
                "rope_theta": 1000,
            },
            "vision_config": TOWER
            | {
                "model_type": "idefics3",
                "hidden_act": "gelu_pytorch_tanh",
                "layer_norm_eps": 1e-3,
                # As in the 2.2B model, the last pixels make no patch.
                "image_size": 68,
                "patch_size": 8,
                "max_image_size": {"longest_edge": 68},
                "size": {"longest_edge": 204},
            },
        },
    ),
    template="<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
    "{{ ' ' if turn.content is string or turn.content[0].type != 'image' else '' }}"
    + content("<image>")
    + "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}",
    tokens=["<end_of_utterance>", "<global-img>"]
    + [f"<row_{row}_col_{col}>" for row in range(1, 7) for col in range(1, 7)]
    + ["<fake_token_around_image>", "<image>"],
    ids={"image_token_id": "<image>"},
    names={"bos_token": "<|im_start|>", "pad_token": "<|im_end|>"},
    files={
        "preprocessor_config.json": pixels(
            "Idefics3ImageProcessor",
            LANCZOS,
            processor_class="Idefics3Processor",
            do_image_splitting=True,
            do_pad=True,
            max_image_size={"longest_edge": 68},
            size={"longest_edge": 204},
        ),
        "processor_config.json": {
            "processor_class": "Idefics3Processor",
            "image_seq_len": 4,
        },
    },
)

QWEN_PIXELS = {
    "processor_class": "Qwen3VLProcessor",
    "size": {"shortest_edge": 6 * 32 * 32, "longest_edge": 20 * 32 * 32},
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
QWEN35 = Seeing(
    Tiny(
        "Qwen3_5ForConditionalGeneration",
        "qwen35",
        {
            "model_type": "qwen3_5",
            "tie_word_embeddings": True,
            "text_config": text_of(
                "qwen35",
                num_hidden_layers=4,
                layer_types=["linear_attention", FULL] * 2,
                full_attention_interval=2,
                head_dim=32,
                max_position_embeddings=1024,
                # The converter gives the encoder this one too.
                rms_norm_eps=1e-6,
                rope_parameters={
                    "rope_type": "default",
                    "rope_theta": 100.0,
                    "partial_rotary_factor": 0.5,
                    "mrope_section": [3, 3, 2],
                    "mrope_interleaved": True,
                },
            ),
            "vision_config": {
                "model_type": "qwen3_5",
                "deepstack_visual_indexes": [],
                "depth": 2,
                "hidden_act": "gelu_pytorch_tanh",
                "hidden_size": 24,
                "in_channels": 3,
                "intermediate_size": 40,
                "num_heads": 2,
                "num_position_embeddings": 49,
                "out_hidden_size": 32,
                "patch_size": 16,
                "spatial_merge_size": 2,
                "temporal_patch_size": 2,
            },
        },
    ),
    template="{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    + content("<|vision_start|><|image_pad|><|vision_end|>")
    + "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
    tokens=["<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
    + ["<|image_pad|>", "<|video_pad|>"],
    ids={
        "vision_start_token_id": "<|vision_start|>",
        "vision_end_token_id": "<|vision_end|>",
        "image_token_id": "<|image_pad|>",
        "video_token_id": "<|video_pad|>",
    },
    names={"pad_token": "<|endoftext|>"},
    files={
        "preprocessor_config.json": QWEN_PIXELS
        | {"image_processor_type": "Qwen2VLImageProcessorFast"},
        "video_preprocessor_config.json": QWEN_PIXELS
        | {"video_processor_type": "Qwen3VLVideoProcessor"},
    },
    lost_in_gguf={"size": {"shortest_edge": 65536, "longest_edge": 16777216}},
)

GEMMA3 = Seeing(
    Tiny(
        "Gemma3ForConditionalGeneration",
        "gemma",
        {
            "model_type": "gemma3",
            "mm_tokens_per_image": 16,
            "text_config": text_of(
                "gemma3", sliding_window=24, max_position_embeddings=1024
            ),
            "vision_config": TOWER
            | {
                "model_type": "siglip_vision_model",
                "image_size": 224,
                "patch_size": 14,
                "vision_use_head": False,
            },
        },
    ),
    template=gemma_template("<start_of_turn>", "<end_of_turn>", "<start_of_image>"),
    tokens=["<end_of_turn>", "<start_of_turn>", "<start_of_image>", "<end_of_image>"]
    + ["<pad>", "<image_soft_token>"],
    ids={
        "boi_token_index": "<start_of_image>",
        "eoi_token_index": "<end_of_image>",
        "image_token_index": "<image_soft_token>",
    },
    names={
        "pad_token": "<pad>",
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    },
    files={
        "preprocessor_config.json": pixels(
            "Gemma3ImageProcessor",
            BILINEAR,
            processor_class="Gemma3Processor",
            do_pan_and_scan=None,
            image_seq_length=16,
            size={"height": 224, "width": 224},
        ),
        "processor_config.json": {
            "processor_class": "Gemma3Processor",
            "image_seq_length": 16,
        },
    },
    renames=WITHOUT_WRAPPER | {"model.vision_tower.": "vision_tower.vision_model."},
)

GEMMA4_NAMES = {
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "image_token": "<|image|>",
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
    "audio_token": "<|audio|>",
}
GEMMA4_TOWER = TOWER | {
    "model_type": "gemma4_vision",
    "default_output_length": 70,
    "head_dim": 12,
    "hidden_activation": "gelu_pytorch_tanh",
    "num_key_value_heads": 2,
    "patch_size": 16,
    "pooling_kernel_size": 3,
    "position_embedding_size": 256,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
}
# The processor takes no fewer than 70 tokens for an image.
GEMMA4_LENGTHS = {"sliding_window": 80, "max_position_embeddings": 1024}
GEMMA4_LARGE_TEXT = (
    GEMMA4
    | GEMMA4_LENGTHS
    | {
        "num_hidden_layers": 4,
        "layer_types": [SLIDING, FULL] * 2,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "num_kv_shared_layers": 0,
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
    }
)


def gemma4(kind: str, renames: dict[str, str] | None = None, **config: Any) -> Seeing:
    """A Gemma 4 whose classes' names start with `kind`."""
    image = pixels(
        f"{kind}ImageProcessor",
        BICUBIC,
        do_normalize=False,
        image_mean=[0.0] * 3,
        image_std=[1.0] * 3,
        image_seq_length=70,
        max_soft_tokens=70,
        patch_size=config["vision_config"]["patch_size"],
        pooling_kernel_size=3,
    )
    processor = {
        "processor_class": f"{kind}Processor",
        "image_seq_length": 70,
        "image_processor": image,
        "feature_extractor": {"feature_extractor_type": f"{kind}AudioFeatureExtractor"},
        "video_processor": {"video_processor_type": f"{kind}VideoProcessor"},
    }
    ids = {f"{name}_id": token for name, token in GEMMA4_NAMES.items()}
    return Seeing(
        Tiny(f"{kind}ForConditionalGeneration", "gemma", config),
        template=gemma_template("<|turn>", "<turn|>", "<|image|>"),
        tokens=["<turn|>", "<|turn>", "<pad>", *GEMMA4_NAMES.values(), "<|video|>"],
        ids=ids | {"video_token_id": "<|video|>"},
        names=GEMMA4_NAMES | {"pad_token": "<pad>"},
        files={"processor_config.json": processor},
        renames=renames or {},
        lost_in_gguf={"max_soft_tokens": 280},
    )


MISTRAL4 = Seeing(
    Tiny(
        "Mistral3ForConditionalGeneration",
        "tekken",
        {
            "model_type": "mistral3",
            "tie_word_embeddings": False,
            "multimodal_projector_bias": False,
            "projector_hidden_act": "gelu",
            "spatial_merge_size": 2,
            "vision_feature_layer": -1,
            "text_config": text_of("mistral4"),
            "vision_config": TOWER
            | {
                "model_type": "pixtral",
                # With fewer, the converter knows no name for the projector's second matrix.
                "num_hidden_layers": 3,
                "head_dim": 12,
                "hidden_act": "silu",
                "image_size": 168,
                "patch_size": 14,
                "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
            },
        },
    ),
    # As in the real one, an image goes before the text when there are just the two.
    template="{{ bos_token }}{% for turn in messages %}"
    "{% if turn.role == 'user' %}[INST]{% endif %}"
    + content(
        "[IMG]",
        parts="(turn.content | sort(attribute='type') if turn.content | length == 2"
        " else turn.content)",
    )
    + "{{ '[/INST]' if turn.role == 'user' else eos_token }}{% endfor %}",
    tokens=["<|im_end|>", "[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]"],
    ids={"image_token_index": "[IMG]"},
    names={"pad_token": "<|im_start|>"},
    files={
        "processor_config.json": {
            "processor_class": "PixtralProcessor",
            "image_token": "[IMG]",
            "image_break_token": "[IMG_BREAK]",
            "image_end_token": "[IMG_END]",
            "patch_size": 14,
            "spatial_merge_size": 2,
            "image_processor": pixels(
                "PixtralImageProcessorFast",
                BICUBIC,
                image_mean=[0.48145466, 0.4578275, 0.40821073],
                image_std=[0.26862954, 0.26130258, 0.27577711],
                patch_size=14,
                size={"longest_edge": 168},
            ),
        }
    },
    renames=WITHOUT_WRAPPER | {"model.vision_tower.": "vision_tower."},
)

SEEING = {
    "smolvlm": SMOLVLM,
    "qwen35": QWEN35,
    "gemma3": GEMMA3,
    # As the small models are, which also hear.
    "gemma4": gemma4(
        "Gemma4",
        model_type="gemma4",
        text_config=text_of("gemma4", **GEMMA4_LENGTHS),
        vision_config=GEMMA4_TOWER
        | {"use_clipped_linears": True, "standardize": False},
        audio_config={
            "model_type": "gemma4_audio",
            "hidden_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "subsampling_conv_channels": [8, 4],
            "output_proj_dims": 8,
        },
    ),
    "gemma4_large": gemma4(
        "Gemma4",
        model_type="gemma4",
        text_config=GEMMA4_LARGE_TEXT,
        # Rows of whole blocks, so that it can be quantised.
        vision_config=GEMMA4_TOWER
        | {"hidden_size": 32, "intermediate_size": 64}
        | {"use_clipped_linears": False, "standardize": True},
        audio_config=None,
    ),
    "mistral4": MISTRAL4,
    # As the 12B is, which has no encoder: a token is one large patch.
    "gemma4_unified": gemma4(
        "Gemma4Unified",
        renames={
            "model.embed_vision.multimodal_embedder.": "model.embed_vision.",
            "model.embed_vision.": "model.vision_embedder.",
        },
        model_type="gemma4_unified",
        text_config=GEMMA4_LARGE_TEXT | {"model_type": "gemma4_unified_text"},
        vision_config={
            "model_type": "gemma4_unified_vision",
            "patch_size": 4,
            "pooling_kernel_size": 3,
            "model_patch_size": 12,
            "mm_embed_dim": 32,
            "mm_posemb_size": 280,
            "output_proj_dims": 32,
            "rms_norm_eps": 1e-6,
        },
        audio_config={"model_type": "gemma4_unified_audio", "audio_embed_dim": 8},
    ),
}
