"""Makes random MTP layers for the tiny Qwen3.5 and Gemma 4 models, in tests/fixtures/mtp.

usage: make_mtp.py LLAMA_CPP_SOURCE

Qwen3.5's are NAME.safetensors, a shard to put beside the model's, and Gemma 4's are the folder of an
assistant. Each also gets NAME.gguf from llama.cpp's converter, and NAME.json with the guesses that
transformers makes in float32.
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import copy
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from family_configs import FULL, MODELS, SLIDING, Tiny
from make_families import FOLDER as FAMILIES
from make_families import STRIDE, build, convert, randomise
from make_tiny_models import FIXTURES, write_json
from safetensors.torch import load_file, save_file
from transformers.generation.candidate_generator import (
    SinglePositionMultiTokenCandidateGenerator,
)
from transformers.modeling_layers import MtpLayer

FOLDER = FIXTURES / "mtp"
# The tokens that are known as a round of guesses starts. Gemma's window is 20.
LENGTHS = (3, 12, 21, 22, 70)
GUESSES = 3
# What Qwen3.5's files call the parts of transformers' layer.
QWEN_NAMES = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "mtp_block": "layers.0",
    "post_norm": "norm",
}


def load(name: str) -> tuple[Any, dict[str, Any]]:
    """One of the families' models, and its `config.json`."""
    kind = getattr(transformers, MODELS[name].architecture)
    model = kind.from_pretrained(
        FAMILIES / name, dtype=torch.float32, attn_implementation="eager"
    )
    return model, json.loads((FAMILIES / name / "config.json").read_text())


def record(name: str, guess: Callable[[list[int]], torch.Tensor]) -> None:
    """Writes the logits of each guess after some starts of the family's text."""
    tokens = json.loads((FAMILIES / f"{name}.json").read_text())["tokens"]
    rounds = []
    for length in LENGTHS:
        rows = guess(tokens[:length])
        kept = [[round(x, 4) for x in row] for row in rows[:, ::STRIDE].tolist()]
        guesses = rows.argmax(1).tolist()
        rounds.append({"length": length, "guesses": guesses, "logits": kept})
    result = {
        "source": f"transformers {transformers.__version__}, torch {torch.__version__}",
        "tokens": tokens[: max(LENGTHS)],
        "stride": STRIDE,
        "rounds": rounds,
    }
    text = json.dumps(result, separators=(",", ":"))
    (FOLDER / f"{name}.json").write_text(text + "\n", "utf-8")


def make_qwen(source: Path, name: str) -> None:
    """Qwen3.5's classes pass over the layer, so it is put together from transformers' general one."""
    model, config = load(name)
    decoder = model.get_decoder()
    last = len(decoder.layers) - 1
    kinds = type(decoder.layers[last]), type(decoder.norm)
    layer = MtpLayer(decoder.config, *kinds, last).eval()
    for parameter in layer.parameters():
        if parameter.ndim == 1:
            parameter.zero_()
    randomise(layer)

    def guess(known: list[int]) -> torch.Tensor:
        results = decoder(input_ids=torch.tensor([known[:-1]])).last_hidden_state
        # As in llama.cpp, the first token is paired with zeros.
        results = torch.cat([torch.zeros_like(results[:, :1]), results], 1)
        tokens, rows = list(known), []
        for _ in range(GUESSES):
            count = len(tokens)
            positions = torch.arange(count)[None]
            result = layer(
                decoder.embed_tokens(torch.tensor([tokens])),
                results,
                decoder.rotary_emb(results, positions.expand(3, 1, -1)),
                torch.full((1, 1, count, count), -torch.inf).triu(1),
                positions,
                None,
            )[:, -1:]
            rows.append(model.lm_head(result)[0, 0])
            tokens.append(int(rows[-1].argmax()))
            results = torch.cat([results, result], 1)
        return torch.stack(rows)

    record(name, guess)
    tensors = {}
    for key, values in layer.state_dict().items():
        part, rest = key.split(".", 1)
        key, values = f"mtp.{QWEN_NAMES[part]}.{rest}", values.bfloat16()
        # The published files have a tensor for each expert here, and stacks in other layers.
        stem, _, kind = key.rpartition(".")
        if stem.endswith("experts"):
            sides = ("down",) if kind == "down_proj" else ("gate", "up")
            for index, expert in enumerate(values):
                for side, matrix in zip(sides, expert.chunk(len(sides)), strict=True):
                    tensors[f"{stem}.{index}.{side}_proj.weight"] = matrix.clone()
        else:
            tensors[key] = values
    save_file(tensors, FOLDER / f"{name}.safetensors", {"format": "pt"})

    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(FAMILIES / name, Path(scratch) / name)
        file = folder / "model.safetensors"
        save_file(load_file(file) | tensors, file, {"format": "pt"})
        config.get("text_config", config)["mtp_num_hidden_layers"] = 1
        write_json(folder / "config.json", config)
        convert(source, folder, MODELS[name], keeps_mtp=True)
        shutil.copy(folder.with_suffix(".gguf"), FOLDER)


def make_gemma(source: Path, name: str, has_centroids: bool) -> None:
    """The small models' assistants have centroids, with which a guess can skip most of its logits."""
    model, outer = load(name)
    text = outer.get("text_config", outer)
    text.pop("architectures", None)
    config = {
        "architectures": ["Gemma4AssistantForCausalLM"],
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": text["hidden_size"],
        "use_ordered_embeddings": has_centroids,
        # All of them, so that no logit is skipped.
        "num_centroids": 4,
        "centroid_intermediate_top_k": 4,
        "text_config": text
        | {
            "hidden_size": 16,
            "num_attention_heads": 4,
            "num_hidden_layers": 3,
            "num_kv_shared_layers": 3,
            "layer_types": [SLIDING, SLIDING, FULL],
            "final_logit_softcapping": None,
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
            "use_double_wide_mlp": False,
            "enable_moe_block": False,
            "num_experts": None,
            "top_k_experts": None,
            "moe_intermediate_size": None,
        },
    }
    tiny = Tiny("Gemma4AssistantForCausalLM", "gemma", config)
    assistant = build(tiny, config)
    randomise(assistant)
    if has_centroids:
        order = torch.arange(text["vocab_size"]).flip(0)
        assistant.masked_embedding.token_ordering.copy_(order)
    assistant.generation_config.num_assistant_tokens = GUESSES

    def guess(known: list[int]) -> torch.Tensor:
        guesser = SinglePositionMultiTokenCandidateGenerator(
            assistant,
            model.get_input_embeddings(),
            transformers.GenerationConfig(max_length=512),
        )
        tokens = torch.tensor([known])
        # The last token runs by itself, as it would in a reply.
        cache = model(input_ids=tokens[:, :-2], use_cache=True).past_key_values
        outputs = model(
            input_ids=tokens[:, -2:-1],
            past_key_values=cache,
            **guesser.model_kwargs_overrides,
        )
        return guesser.get_candidates(tokens, {}, outputs, False, 0)[1][0]

    record(name, guess)
    folder = shutil.copytree(FAMILIES / name, FOLDER / name)
    write_json(folder / "config.json", config)
    with tempfile.TemporaryDirectory() as scratch:
        copy.deepcopy(assistant).bfloat16().save_pretrained(scratch)
        shutil.copy(Path(scratch) / "model.safetensors", folder)
    convert(source, folder, tiny)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    llama_cpp = Path(sys.argv[1])
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with torch.no_grad():
        for each in ("qwen35", "qwen35_moe"):
            make_qwen(llama_cpp, each)
        for each in ("gemma4", "gemma4_moe"):
            make_gemma(llama_cpp, each, has_centroids=each == "gemma4")
