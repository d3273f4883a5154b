"""Makes a tiny random-weight model of each family in tests/fixtures/families.

usage: make_families.py LLAMA_CPP_SOURCE [NAME...]

Each gets a folder as transformers saves it, NAME.gguf from llama.cpp's own converter, and
NAME.json with what transformers computes for it in float32.
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import copy
import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from family_configs import MODELS, ORIGINAL_CONTEXT, Tiny
from family_tokenizers import train
from make_tiny_models import FIXTURES, write_json
from record_logits import HARBOUR
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

FOLDER = FIXTURES / "families"
TEXT = HARBOUR[:230]
# Values that are kept of each row.
STRIDE = 9
# The reply starts before the original context ends, and goes on past it.
PROMPT_TOKENS, REPLY_TOKENS = ORIGINAL_CONTEXT - 6, 12


def build(tiny: Tiny, config: dict[str, Any]) -> Any:
    """The model of a `config.json`."""
    kind = getattr(transformers, tiny.architecture)
    settings = kind.config_class.from_dict(copy.deepcopy(config))
    return kind._from_config(settings, attn_implementation="eager").eval()


def randomise(model: Any) -> None:
    """Draws weights under which every part of the model moves its result."""
    generator = torch.Generator().manual_seed(1)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if name.endswith(("A_log", "dt_bias")):
            # A state then lasts from a few tokens to dozens.
            values = 0.7 * noise - 1
        elif name.endswith("sinks"):
            # As large as the best scores, or they would take no share.
            values = 4 + noise
        elif model.config.model_type == "gpt_oss" and ".experts." in name:
            # Some of the first products pass the limit of 7.
            values = (0.7 if "gate_up" in name else 0.03) * noise
        elif parameter.ndim == 1:
            # Gains start at one, or at zero where one is added to them.
            values = parameter.round() + 0.3 * noise
        elif "embed" in name or "lm_head" in name:
            values = 0.25 * noise
        else:
            # Large queries and keys make attention pick out positions, not average them.
            sharp = any(part in name for part in ("q_proj", "k_proj", "qkv", "query"))
            values = (1.5 if sharp else 1.0) * noise / parameter.shape[-1] ** 0.5
        parameter.data = values.bfloat16().float()
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.copy_((0.6 + torch.rand(1, generator=generator)).bfloat16())
        elif name.endswith("expert_bias"):
            noise = torch.randn(buffer.shape, generator=generator)
            buffer.copy_((0.2 * noise).bfloat16())


def pack_experts(model: Any, file: Path) -> None:
    """Gives a model and its file random MXFP4 experts, as transformers decodes them."""
    generator, tensors = torch.Generator().manual_seed(2), load_file(file)
    for name, parameter in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, columns, rows = parameter.shape
            shape, least = (experts, rows, columns // 32), 123 if "up" in name else 117
            blocks = torch.randint(256, (*shape, 16), generator=generator).byte()
            scales = torch.randint(least, least + 3, shape, generator=generator).byte()
            parameter.data = convert_moe_packed_tensors(blocks, scales).float()
            del tensors[name]
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    save_file(tensors, file, {"format": "pt"})


def run(model: Any, tokens: list[int]) -> torch.Tensor:
    """The logits, or an encoder's states, at each position."""
    return model(input_ids=torch.tensor([tokens]))[0][0]


def record_rows(model: Any, tokens: list[int]) -> list[dict[str, Any]]:
    """Some rows of a short sequence and of a long one, which some models rotate differently."""
    runs = []
    for length in (ORIGINAL_CONTEXT, len(tokens)):
        rows = run(model, tokens[:length])
        stride = STRIDE if rows.shape[1] > 64 else 1
        wanted = sorted({0, 1, 19, 20, 21, 47, 63, 127, 128, length - 1})
        kept = [
            [position, [round(x, 5) for x in rows[position, ::stride].tolist()]]
            for position in wanted
            if position < length
        ]
        runs.append({"length": length, "stride": stride, "rows": kept})
    return runs


def record_long(model: Any, tokens: list[int]) -> dict[str, Any]:
    """The last row of prompts on each side of the size at which kernels tend to change."""
    tokens = (tokens * 4)[:512]
    rows = run(model, tokens)[:, ::STRIDE].tolist()
    runs = [
        {
            "length": n,
            "stride": STRIDE,
            "rows": [[n - 1, [round(x, 5) for x in rows[n - 1]]]],
        }
        for n in (1, 31, 32, 512)
    ]
    return {"longTokens": tokens, "longRuns": runs}


def record_reply(model: Any, tokenizer: Any, tokens: list[int]) -> dict[str, Any]:
    """Continues greedily, with each token's log-probability, until a near tie or a control token."""
    prompts = (TEXT[:end] for end in range(len(TEXT)))
    prompt = next(p for p in prompts if len(tokenizer.encode(p)) >= PROMPT_TOKENS)
    tokens, reply = tokenizer.encode(prompt).ids, []
    for _ in range(REPLY_TOKENS):
        best = run(model, tokens)[-1].log_softmax(0).topk(2)
        token = int(best.indices[0])
        if token < 3 or best.values[0] - best.values[1] < 0.01:
            break
        reply.append([token, round(float(best.values[0]), 4)])
        tokens.append(token)
    return {"prompt": prompt, "reply": reply}


def convert(
    source: Path,
    folder: Path,
    tiny: Tiny,
    encoder: bool = False,
    keeps_mtp: bool = False,
) -> None:
    """Runs the converter, which knows pre-tokenizers only by real vocabularies and so is told."""
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    from conversion.base import TextModel

    name = "bert-bge" if tiny.tokenizer == "wordpiece" else tiny.tokenizer
    TextModel.get_vocab_base_pre = lambda *_: name
    target = folder.with_name(f"{'mmproj-' if encoder else ''}{folder.name}.gguf")
    sys.argv = ["", str(folder), "--outtype", "bf16", "--outfile", str(target)]
    if encoder:
        sys.argv.append("--mmproj")
    elif tiny.tokenizer == "qwen35" and not keeps_mtp:
        # These models have no layers for drafting.
        sys.argv.append("--no-mtp")
    runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")


def write_pooling(folder: Path) -> None:
    """Describes an encoder to sentence-transformers."""
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    write_json(
        folder / "modules.json",
        [
            {"path": path, "type": f"sentence_transformers.models.{kind}"}
            for kind, path in modules
        ],
    )
    (folder / "1_Pooling").mkdir()
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    write_json(folder / "1_Pooling" / "config.json", modes)


def make(source: Path, name: str, tiny: Tiny) -> None:
    """Writes one model's three parts."""
    folder = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tokenizer = train(folder, tiny.tokenizer)
    config = copy.deepcopy(tiny.config) | {"architectures": [tiny.architecture]}
    text_config = config.get("text_config", config)
    text_config |= {
        "vocab_size": tokenizer.get_vocab_size(),
        "bos_token_id": 1 if tiny.tokenizer in ("spm", "gemma") else 0,
        "eos_token_id": 2,
    }
    if "hidden_size_per_layer_input" in text_config:
        text_config["vocab_size_per_layer_input"] = text_config["vocab_size"]
    model = build(tiny, config)
    randomise(model)
    with tempfile.TemporaryDirectory() as scratch:
        copy.deepcopy(model).bfloat16().save_pretrained(
            scratch, save_original_format=not tiny.stacks_experts
        )
        shutil.copy(Path(scratch) / "model.safetensors", folder)
    if tiny.packs_experts:
        pack_experts(model, folder / "model.safetensors")
        config["quantization_config"] = {"quant_method": "mxfp4"}
    write_json(folder / "config.json", config)

    tokens = tokenizer.encode(TEXT).ids
    record = {
        "source": f"transformers {transformers.__version__}, torch {torch.__version__}",
        "text": TEXT,
        "tokens": tokens,
        "runs": record_rows(model, tokens),
    }
    if tiny.tokenizer == "wordpiece":
        write_pooling(folder)
    elif not tiny.packs_experts:
        # Blocks are multiplied as integers, which is too coarse for a recorded reply.
        record |= record_reply(model, tokenizer, tokens)
    if name == "mistral4":
        record |= record_long(model, tokens)
    if tiny.lost_in_gguf:
        text_config |= tiny.lost_in_gguf
        lesser = build(tiny, config)
        lesser.load_state_dict(model.state_dict())
        record["ggufRuns"] = record_rows(lesser, tokens)
    text = json.dumps(record, separators=(",", ":"), ensure_ascii=False)
    (FOLDER / f"{name}.json").write_text(text + "\n", "utf-8")
    convert(source, folder, tiny)
    (folder / "tokenizer.model").unlink(missing_ok=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    llama_cpp, names = Path(sys.argv[1]), sys.argv[2:] or list(MODELS)
    with torch.no_grad():
        for each in names:
            make(llama_cpp, each, MODELS[each])
