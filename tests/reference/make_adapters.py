"""Makes random LoRA adapters for some tiny models, in tests/fixtures/adapters.

usage: make_adapters.py LLAMA_CPP_SOURCE [NAME...]

Each gets a folder as PEFT saves it, NAME.gguf from llama.cpp's converter where that keeps all its
settings, and NAME.json with what PEFT computes with it in float32.
"""

# The linters' environment leaves out torch, transformers and PEFT, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import contextlib
import json
import runpy
import shutil
import sys
import zlib
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from make_tiny_models import FIXTURES
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

FOLDER = FIXTURES / "adapters"
PROMPT = "The harbour lay quiet"
TOKENS, REPLY_TOKENS = 19, 6
POSITIONS = (0, 9, TOKENS - 2, TOKENS - 1)
# Values that are kept of each row.
STRIDE = 9

EVERY = {"r": 2, "lora_alpha": 3, "target_modules": "all-linear"}
TEXT_ONLY = r".*language_model.*\.({})"
# Each adapter's family, and its settings.
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama3": ("llama3", EVERY | {"r": 3}),
    "llama3-patterns": (
        "llama3",
        {
            "r": 6,
            "lora_alpha": 2,
            "target_modules": ["q_proj", "v_proj", "up_proj", "lm_head"],
            "exclude_modules": ["model.layers.0.mlp.up_proj"],
            "use_rslora": True,
            "rank_pattern": {"v_proj": 1},
            "alpha_pattern": {
                r"^model.layers.1.*\.q_proj": 5,
                "[qv]_proj": 1,
                "proj": 9,
            },
        },
    ),
    "phi3": ("phi3", EVERY),
    "granite4": ("granite4", EVERY),
    "gemma4": ("gemma4", EVERY),
    "qwen35": (
        "qwen35",
        EVERY | {"target_modules": TEXT_ONLY.format(r"\w+_proj|in_proj_\w+")},
    ),
    "lfm2": ("lfm2", EVERY),
    "granite4_hybrid": (
        "granite4_hybrid",
        EVERY | {"target_modules": ["in_proj", "q_proj", "k_proj"]},
    ),
    "granite4_hybrid_moe": (
        "granite4_hybrid_moe",
        EVERY | {"target_modules": r".*shared_mlp\.\w+_linear"},
    ),
    "gpt_oss": ("gpt_oss", EVERY),
    "mistral4": (
        "mistral4",
        EVERY | {"target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa"]},
    ),
}
# The converter loses the first one's scales, and fails on the second.
WITHOUT_GGUF = ("llama3-patterns", "mistral4")


def open_base(family: str) -> Any:
    """A tiny model of tests/fixtures/families."""
    folder = FIXTURES / "families" / family
    config = json.loads((folder / "config.json").read_text("utf-8"))
    kind = getattr(transformers, config["architectures"][0])
    return kind.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def save(name: str, family: str, settings: dict[str, Any]) -> Path:
    """Draws an adapter, and keeps it in 16 bits."""
    folder = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    model = peft.get_peft_model(open_base(family), peft.LoraConfig(**settings))
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    for key, parameter in model.named_parameters():
        if ".lora_" in key:
            noise = torch.randn(parameter.shape, generator=generator)
            parameter.data = 0.5 * noise / parameter.shape[-1] ** 0.5
    model.peft_config["default"].base_model_name_or_path = family
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    weights = folder / "adapter_model.safetensors"
    save_file({key: it.bfloat16() for key, it in load_file(weights).items()}, weights)
    return folder


def record(folder: Path, family: str) -> dict[str, Any]:
    """Some rows of logits, and a greedy reply, from the files as PEFT reads them."""
    model = peft.PeftModel.from_pretrained(open_base(family), folder).eval()
    base = FIXTURES / "families" / family
    tokens = json.loads(base.with_suffix(".json").read_text("utf-8"))["tokens"][:TOKENS]

    def run(tokens: list[int]) -> torch.Tensor:
        return model(input_ids=torch.tensor([tokens])).logits[0]

    def rows() -> list[Any]:
        logits = run(tokens)[:, ::STRIDE].tolist()
        return [[at, [round(x, 5) for x in logits[at]]] for at in POSITIONS]

    tokenizer = Tokenizer.from_file(str(base / "tokenizer.json"))
    prompt, reply = tokenizer.encode(PROMPT).ids, list[tuple[int, float]]()
    for _ in range(REPLY_TOKENS):
        best = run(prompt + [token for token, _ in reply])[-1].log_softmax(0).topk(2)
        if best.indices[0] < 3 or best.values[0] - best.values[1] < 0.01:
            break
        reply.append((int(best.indices[0]), round(float(best.values[0]), 4)))
    with model.disable_adapter():
        without = rows()
    return {
        "source": f"PEFT {peft.__version__}, transformers {transformers.__version__}",
        "tokens": tokens,
        "stride": STRIDE,
        "with": rows(),
        "without": without,
        "prompt": PROMPT,
        "reply": reply,
    }


def convert(source: Path, folder: Path, family: str) -> None:
    """Runs llama.cpp's converter."""
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    from conversion.base import ModelBase

    # These models have no layers for drafting.
    ModelBase.no_mtp = family == "qwen35"
    base, target = FIXTURES / "families" / family, folder.with_suffix(".gguf")
    sys.argv = ["", str(folder), "--base", str(base), "--outfile", str(target)]
    sys.argv += ["--outtype", "bf16"]
    # Through transformers, Granite's layers get names in which the converter sees no attention.
    config = json.loads((base / "config.json").read_text("utf-8"))
    as_written = mock.patch.object(ModelBase, "load_hparams", return_value=config)
    with as_written if family.startswith("granite") else contextlib.nullcontext():
        runpy.run_path(str(source / "convert_lora_to_gguf.py"), run_name="__main__")


def make(source: Path, name: str) -> None:
    """Writes one adapter's files."""
    family, settings = ADAPTERS[name]
    folder = save(name, family, settings)
    text = json.dumps(record(folder, family), separators=(",", ":"))
    folder.with_suffix(".json").write_text(text + "\n", "utf-8")
    if name not in WITHOUT_GGUF:
        convert(source, folder, family)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    llama_cpp, names = Path(sys.argv[1]), sys.argv[2:] or list(ADAPTERS)
    with torch.no_grad():
        for each in names:
            make(llama_cpp, each)
