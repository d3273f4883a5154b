"""Makes the two random-weight Llamas in tests/fixtures, and records their logits.

usage: make_tiny_models.py

Between them they cover both ways of each choice that a Llama folder makes:

|               | tiny-llama               | tiny-llama-sharded      |
| ------------- | ------------------------ | ----------------------- |
| weights       | one BF16 file            | two shards, F16 and F32 |
| output matrix | tied to the embeddings   | its own                 |
| head size     | width / heads            | `head_dim`              |
| rotary base   | `rope_theta`             | `rope_parameters`       |
| chat template | in tokenizer_config.json | chat_template.jinja     |
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from record_logits import CONVERSATIONS, record
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
VOCABULARY = 480
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# So that some tokens span JSON punctuation, and some end inside a character.
CORPUS = [
    'system\nuser\nassistant\n<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}',
    '[{"type": "string", "required": ["name"], "ok": true}, {"none": null, "no": false}]',
    'def add(items):\n    return [item + 1 for item in items]\n\n{"list": [{"key": ""}]}',
    "café déjà 日本語の本 🙂 🙃",
]
COMMON = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2048,
    "num_hidden_layers": 2,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def write_json(path: Path, value: Any) -> None:
    """Writes readable JSON."""
    path.write_text(json.dumps(value, indent=2) + "\n", "utf-8")


def train_tokenizer() -> Tokenizer:
    """Trains a byte-level BPE that splits text as SmolLM2's does."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Digits(individual_digits=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=CONTROL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    prose = [message["content"] for messages in CONVERSATIONS for message in messages]
    tokenizer.train_from_iterator(CORPUS * 2 + prose, trainer)
    if tokenizer.get_vocab_size() != VOCABULARY:
        raise SystemExit("the corpus is too small for the vocabulary")
    return tokenizer


def random_weights(config: dict[str, Any], seed: int) -> dict[str, torch.Tensor]:
    """Draws weights under which every part of the model moves the logits."""
    generator = torch.Generator().manual_seed(seed)
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig.from_dict(dict(config))
    )
    weights = {}
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim == 1:
            weights[name] = 1 + 0.3 * noise
        elif "embed_tokens" in name or "lm_head" in name:
            weights[name] = 0.25 * noise
        else:
            # Large queries and keys make attention pick out positions, not average them.
            gain = 1.5 if "q_proj" in name or "k_proj" in name else 1.0
            weights[name] = gain * noise / parameter.shape[1] ** 0.5
    return weights


def start_folder(name: str, config: dict[str, Any], settings: dict[str, str]) -> Path:
    """Writes all of a model but its weights."""
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_json(folder / "config.json", config)
    train_tokenizer().save(str(folder / "tokenizer.json"), pretty=False)
    tokens = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    kind = {"tokenizer_class": "PreTrainedTokenizerFast"}
    write_json(folder / "tokenizer_config.json", tokens | kind | settings)
    return folder


def make_tied() -> Path:
    """Makes tiny-llama."""
    config = COMMON | {
        "hidden_size": 96,
        "intermediate_size": 160,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-3,
        "rope_theta": 5000.0,
        "tie_word_embeddings": True,
        "torch_dtype": "bfloat16",
    }
    folder = start_folder("tiny-llama", config, {"chat_template": TEMPLATE})
    weights = {
        name: weight.bfloat16() for name, weight in random_weights(config, 1).items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def make_sharded() -> Path:
    """Makes tiny-llama-sharded."""
    config = COMMON | {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 24,
        "rms_norm_eps": 1e-6,
        "rope_parameters": {"rope_type": "default", "rope_theta": 20000.0},
        "tie_word_embeddings": False,
        "dtype": "float32",
    }
    folder = start_folder("tiny-llama-sharded", config, {})
    (folder / "chat_template.jinja").write_text(TEMPLATE, "utf-8")
    write_json(
        folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": [2]}
    )

    # One layer straddles the shards, and so mixes types within its query, key and value.
    weights = random_weights(config, 2)
    second = {name for name in weights if ".1." in name and "q_proj" not in name}
    shards = {
        "model-00001-of-00002.safetensors": {
            n: weights[n].half() for n in weights.keys() - second
        },
        "model-00002-of-00002.safetensors": {n: weights[n] for n in second},
    }
    for file, tensors in shards.items():
        save_file(tensors, folder / file, {"format": "pt"})
    places = sorted(
        (name, file) for file, tensors in shards.items() for name in tensors
    )
    size = sum(
        tensor.nbytes for tensors in shards.values() for tensor in tensors.values()
    )
    index = {"metadata": {"total_size": size}, "weight_map": dict(places)}
    write_json(folder / "model.safetensors.index.json", index)
    return folder


if __name__ == "__main__":
    for made in (make_tied(), make_sharded()):
        record(made, FIXTURES / f"{made.name}.logits.json", stride=7)
