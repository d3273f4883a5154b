"""Makes the tiny models of tests/fixtures/packed, whose weights are unpacked as they load.

usage: make_packed.py

`grids.gguf` is a Qwen3 with experts, whose matrices are random blocks of the IQ1, IQ2 and IQ3
formats. `fp8` is the tiny Mistral Small 4 in FP8. Each has a record of transformers' results.
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import hashlib
import json
import shutil
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from make_tiny_models import FIXTURES, write_json
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

FOLDER, FAMILIES = FIXTURES / "packed", FIXTURES / "families"
PROMPT = "The cod fleet left the harbour before dawn, and"
STRIDE, WIDTH = 9, 256
LARGEST_FP8 = 448

# Each setting in `config.json` and in GGUF.
SETTINGS = [
    ("num_hidden_layers", "block_count", 1),
    ("hidden_size", "embedding_length", WIDTH),
    ("num_experts", "expert_count", 2),
    ("moe_intermediate_size", "expert_feed_forward_length", WIDTH),
]
LAYER = "model.layers.0."
# Each tensor's name in GGUF, its format, and its name in transformers.
TENSORS = [
    ("token_embd", "IQ2_XS", "model.embed_tokens.weight"),
    ("output_norm", "F32", "model.norm.weight"),
    ("blk.0.attn_norm", "F32", LAYER + "input_layernorm.weight"),
    ("blk.0.attn_q", "IQ3_S", LAYER + "self_attn.q_proj.weight"),
    ("blk.0.attn_k", "IQ2_S", LAYER + "self_attn.k_proj.weight"),
    ("blk.0.attn_v", "IQ3_XXS", LAYER + "self_attn.v_proj.weight"),
    ("blk.0.attn_q_norm", "F32", LAYER + "self_attn.q_norm.weight"),
    ("blk.0.attn_k_norm", "F32", LAYER + "self_attn.k_norm.weight"),
    ("blk.0.attn_output", "Q4_0", LAYER + "self_attn.o_proj.weight"),
    ("blk.0.ffn_norm", "F32", LAYER + "post_attention_layernorm.weight"),
    ("blk.0.ffn_gate_inp", "F32", LAYER + "mlp.gate.weight"),
    ("blk.0.ffn_gate_exps", "IQ1_M", LAYER + "mlp.experts.gate_up_proj"),
    ("blk.0.ffn_up_exps", "IQ1_M", LAYER + "mlp.experts.gate_up_proj"),
    ("blk.0.ffn_down_exps", "IQ1_S", LAYER + "mlp.experts.down_proj"),
    ("output", "IQ2_XXS", "lm_head.weight"),
]


def record(name: str, model: Any, family: str, more: dict[str, Any]) -> None:
    """Writes the logits of the prompt's rows, and the best token after it."""
    tokenizer = Tokenizer.from_file(str(FAMILIES / family / "tokenizer.json"))
    tokens = tokenizer.encode(PROMPT).ids
    logits = model(input_ids=torch.tensor([tokens])).logits[0]
    best = logits[-1].log_softmax(0).max(0)
    results = {
        "source": f"transformers {transformers.__version__}",
        "prompt": PROMPT,
        "tokens": tokens,
        "stride": STRIDE,
        "logits": [round(x, 5) for x in logits[:, ::STRIDE].flatten().tolist()],
        "best": [int(best.indices), round(float(best.values), 4)],
    }
    text = json.dumps(results | more, separators=(",", ":"))
    (FOLDER / f"{name}.json").write_text(text + "\n")


def with_scale(blocks: Any, kind: Any, scale: float) -> Any:
    """Some blocks, all under one scale."""
    bits = np.array([scale], "f2")
    if kind.name == "IQ1_M":
        nibbles = bits.view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[..., 49::2] = blocks[..., 49::2] & 15 | nibbles << 4
    else:
        blocks[..., :2] = bits.view(np.uint8)
    return blocks


def draw(random: Any, shape: tuple[int, ...], kind: Any) -> Any:
    """A tensor's array, under which products are about as large as their inputs."""
    spread = shape[-1] ** -0.5
    if len(shape) == 1:
        return random.uniform(0.7, 1.3, shape).astype("f4")
    if not kind.name.startswith("IQ"):
        return gguf.quantize(random.normal(0, spread, shape).astype("f4"), kind)
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = random.integers(0, 256, (*shape[:-1], size), np.uint8)
    unscaled = gguf.dequantize(with_scale(blocks, kind, 1), kind).std()
    return with_scale(blocks, kind, spread / unscaled)


def make_grids() -> None:
    """Takes all but the sizes and the weights from the tiny model of its family."""
    config = json.loads((FAMILIES / "qwen3_moe/config.json").read_text())
    config |= {key: value for key, _, value in SETTINGS}
    model = transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(**config))
    writer = gguf.GGUFWriter(FOLDER / "grids.gguf", "qwen3moe")
    sizes = {f"qwen3moe.{key}": value for _, key, value in SETTINGS}
    for key, field in gguf.GGUFReader(FAMILIES / "qwen3_moe.gguf").fields.items():
        if key.startswith(("qwen3moe.", "tokenizer.")):
            writer.add_key_value(key, sizes.get(key, field.contents()), field.types[0])
    random = np.random.default_rng(1)
    for name, format_, own in TENSORS:
        kind, weight = gguf.GGMLQuantizationType[format_], model.get_parameter(own)
        if own.endswith("gate_up_proj"):
            weight = weight.chunk(2, 1)["_up_" in name]
        stored = draw(random, tuple(weight.shape), kind)
        weight.copy_(torch.from_numpy(gguf.dequantize(stored, kind)))
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    record("grids", model.eval(), "qwen3_moe", {})


def scale_counts(name: str, rows: int) -> list[int]:
    """How many scales a matrix gets down and across. The published models have one."""
    endings = {"q_b_proj.weight": [rows, 1], "o_proj.weight": [2, 3]}
    endings["2.mlp.experts.gate_up_proj"] = [2, 1]
    return next((it for end, it in endings.items() if name.endswith(end)), [1, 1])


def to_fp8(name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    """The tensors that stand for one, with a static scale for its activations."""
    *stack, rows, _ = weight.shape
    down, across = scale_counts(name, rows)
    blocks = weight.float().reshape(*stack, down, rows // down, across, -1)
    peaks = blocks.abs().amax((-3, -1), keepdim=True)
    scales = (peaks / LARGEST_FP8).to(torch.float32 if across > 1 else torch.bfloat16)
    codes = (blocks / scales).clamp(-LARGEST_FP8, LARGEST_FP8).to(torch.float8_e4m3fn)
    shape = [*stack, down, across] if stack or down > 1 else []
    activations = f"{name}_" if stack else name.removesuffix("weight")
    return {
        name: codes.reshape(weight.shape),
        f"{name}_scale_inv": scales.reshape(shape),
        f"{activations}activation_scale": torch.full(stack, 0.02).bfloat16(),
    }


def make_fp8() -> None:
    """Also records the hash of each matrix, as transformers makes BF16 of it."""
    folder, source = FOLDER / "fp8", FAMILIES / "mistral4"
    shutil.copytree(source, folder)
    tensors, hashes = load_file(source / "model.safetensors"), {}
    experts = {}
    for name, weight in list(tensors.items()):
        if "language_model" in name and "_proj" in name:
            tensors |= to_fp8(name, weight)
            pair = tensors[name], tensors[f"{name}_scale_inv"]
            wide = Fp8Dequantize(None)._dequantize_one(*pair, torch.bfloat16)
            hashes[name] = hashlib.sha256(wide.view(torch.uint8).numpy()).hexdigest()
            if wide.ndim == 3:
                experts[name] = wide
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "fp8",
        "activation_scheme": "static",
        "weight_block_size": None,
        "modules_to_not_convert": ["vision_tower", "multi_modal_projector", "lm_head"],
    }
    write_json(folder / "config.json", config)
    kind = transformers.Mistral3ForConditionalGeneration
    # The weights are BF16, as by default, but the arithmetic is in float32.
    model = kind.from_pretrained(source, dtype="float32", attn_implementation="eager")
    # Without a GPU, loading leaves out the scales of stacked experts.
    loaded = kind.from_pretrained(folder, dtype="bfloat16").state_dict()
    model.load_state_dict(loaded | experts)
    record("fp8", model, "mistral4", {"hashes": hashes})


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with torch.no_grad():
        make_grids()
        make_fp8()
