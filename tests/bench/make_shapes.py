"""Writes a Q4_K_M GGUF with the shape of a real model, and random weights.

usage: make_shapes.py NAME VOCABULARY.gguf OUT.gguf [GRID]

GRID is one of the IQ1, IQ2 and IQ3 formats, which every quantised matrix then has.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

Tensors = Iterator[tuple[str, tuple[int, ...], Kind]]
Settings = dict[str, Any]

QWEN_LAYERS, GEMMA_LAYERS, GEMMA_SHARED = 24, 35, 20
GEMMA_SLIDES = [(layer + 1) % 5 != 0 for layer in range(GEMMA_LAYERS)]
GEMMA_HIDDEN = [6144] * (GEMMA_LAYERS - GEMMA_SHARED) + [12288] * GEMMA_SHARED


def delicate(layer: int, layers: int) -> Kind:
    """The type that llama-quantize gives a layer's value and down matrices."""
    early, late = layers // 8, 7 * layers // 8
    chosen = layer < early or layer >= late or (layer - early) % 3 == 2
    return Kind.Q6_K if chosen else Kind.Q4_K


def block(width: int, hidden: int, down: Kind) -> Tensors:
    """What every layer of every family has."""
    yield "attn_norm.weight", (width,), Kind.F32
    yield "ffn_gate.weight", (hidden, width), Kind.Q4_K
    yield "ffn_up.weight", (hidden, width), Kind.Q4_K
    yield "ffn_down.weight", (width, hidden), down


def qwen_layer(layer: int) -> Tensors:
    """One layer of Qwen3.5-0.8B."""
    kind = delicate(layer, QWEN_LAYERS)
    yield from block(1024, 3584, kind)
    yield "post_attention_norm.weight", (1024,), Kind.F32
    if (layer + 1) % 4 == 0:
        yield "attn_q.weight", (4096, 1024), Kind.Q4_K
        yield "attn_k.weight", (512, 1024), Kind.Q4_K
        yield "attn_v.weight", (512, 1024), kind
        yield "attn_output.weight", (1024, 2048), Kind.Q4_K
        yield "attn_q_norm.weight", (256,), Kind.F32
        yield "attn_k_norm.weight", (256,), Kind.F32
        return
    yield "attn_qkv.weight", (6144, 1024), kind
    yield "attn_gate.weight", (2048, 1024), Kind.Q4_K
    yield "ssm_beta.weight", (16, 1024), Kind.Q4_K
    yield "ssm_alpha.weight", (16, 1024), Kind.Q4_K
    yield "ssm_conv1d.weight", (6144, 4), Kind.F32
    yield "ssm_a", (16,), Kind.F32
    yield "ssm_dt.bias", (16,), Kind.F32
    yield "ssm_norm.weight", (128,), Kind.F32
    yield "ssm_out.weight", (1024, 2048), Kind.Q4_K


def gemma_layer(layer: int) -> Tensors:
    """One layer of Gemma 4 E2B."""
    kind, size = delicate(layer, GEMMA_LAYERS), 256 if GEMMA_SLIDES[layer] else 512
    yield from block(1536, GEMMA_HIDDEN[layer], kind)
    for name in ("post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"):
        yield f"{name}.weight", (1536,), Kind.F32
    yield "layer_output_scale.weight", (1,), Kind.F32
    yield "inp_gate.weight", (256, 1536), Kind.Q4_K
    yield "proj.weight", (1536, 256), Kind.Q4_K
    yield "attn_q.weight", (8 * size, 1536), Kind.Q4_K
    yield "attn_q_norm.weight", (size,), Kind.F32
    yield "attn_output.weight", (1536, 8 * size), Kind.Q4_K
    if layer < GEMMA_LAYERS - GEMMA_SHARED:
        yield "attn_k.weight", (size, 1536), Kind.Q4_K
        yield "attn_k_norm.weight", (size,), Kind.F32
        yield "attn_v.weight", (size, 1536), kind


def qwen(vocabulary: int) -> Tensors:
    """What Qwen3.5-0.8B has outside its layers."""
    yield "token_embd.weight", (vocabulary, 1024), Kind.Q6_K
    yield "output_norm.weight", (1024,), Kind.F32


def gemma(vocabulary: int) -> Tensors:
    """What Gemma 4 E2B has outside its layers."""
    yield "token_embd.weight", (vocabulary, 1536), Kind.Q6_K
    yield "output_norm.weight", (1536,), Kind.F32
    yield "rope_freqs.weight", (256,), Kind.F32
    yield "per_layer_token_embd.weight", (vocabulary, 256 * GEMMA_LAYERS), Kind.Q6_K
    yield "per_layer_model_proj.weight", (256 * GEMMA_LAYERS, 1536), Kind.F16
    yield "per_layer_proj_norm.weight", (256,), Kind.F32


Part = Callable[[int], Tensors]
COMMON: Settings = {"attention.head_count": 8, "attention.layer_norm_rms_epsilon": 1e-6}
# The architecture, its tensors outside the layers and in each, the table's rows, and its settings.
Model = tuple[str, Part, Part, int, Settings]


def llama(
    rows: int, width: int, hidden: int, layers: int, cached_heads: int, is_tied: bool
) -> Model:
    """A model of Llama's family with 32 query heads."""
    cached = width // 32 * cached_heads

    def outside(vocabulary: int) -> Tensors:
        table = Kind.Q6_K if is_tied else Kind.Q4_K
        yield "token_embd.weight", (vocabulary, width), table
        yield "output_norm.weight", (width,), Kind.F32
        if not is_tied:
            yield "output.weight", (vocabulary, width), Kind.Q6_K

    def inside(layer: int) -> Tensors:
        kind = delicate(layer, layers)
        yield from block(width, hidden, kind)
        yield "ffn_norm.weight", (width,), Kind.F32
        yield "attn_q.weight", (width, width), Kind.Q4_K
        yield "attn_k.weight", (cached, width), Kind.Q4_K
        yield "attn_v.weight", (cached, width), kind
        yield "attn_output.weight", (width, width), Kind.Q4_K

    settings = {
        "block_count": layers,
        "context_length": 8192,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "attention.head_count": 32,
        "attention.head_count_kv": cached_heads,
        "rope.freq_base": 5e5,
    }
    return "llama", outside, inside, rows, settings


MODELS: dict[str, Model] = {
    "SmolLM2-1.7B": llama(49_152, 2048, 8192, 24, 32, is_tied=True),
    "Llama-3-8B": llama(128_256, 4096, 14_336, 32, 8, is_tied=False),
    "Qwen3.5-0.8B": (
        "qwen35",
        qwen,
        qwen_layer,
        248_320,
        {
            "block_count": QWEN_LAYERS,
            "context_length": 262_144,
            "embedding_length": 1024,
            "feed_forward_length": 3584,
            "attention.head_count_kv": 2,
            "attention.key_length": 256,
            "attention.value_length": 256,
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "rope.freq_base": 1e7,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 16,
            "ssm.time_step_rank": 16,
            "ssm.inner_size": 2048,
        },
    ),
    "Gemma-4-E2B": (
        "gemma4",
        gemma,
        gemma_layer,
        262_144,
        {
            "block_count": GEMMA_LAYERS,
            "context_length": 131_072,
            "embedding_length": 1536,
            "embedding_length_per_layer_input": 256,
            "feed_forward_length": GEMMA_HIDDEN,
            "final_logit_softcapping": 30.0,
            "attention.head_count_kv": 1,
            "attention.key_length": 512,
            "attention.value_length": 512,
            "attention.key_length_swa": 256,
            "attention.value_length_swa": 256,
            "attention.sliding_window": 512,
            "attention.sliding_window_pattern": GEMMA_SLIDES,
            "attention.shared_kv_layers": GEMMA_SHARED,
            "rope.dimension_count": 512,
            "rope.dimension_count_swa": 256,
            "rope.freq_base": 1e6,
            "rope.freq_base_swa": 1e4,
        },
    ),
}


def values(name: str, shape: tuple[int, ...], kind: Kind) -> Any:
    """A tensor's array, under which products are about as large as their inputs."""
    random, spread = np.random.default_rng(1), shape[-1] ** -0.5
    if len(shape) == 1:
        gains = random.uniform(0.5, 1, shape).astype(np.float32)
        return -gains if name.endswith("ssm_a") else gains
    if kind in (Kind.F32, Kind.F16):
        return random.normal(0, spread, shape).astype(
            "f4" if kind == Kind.F32 else "f2"
        )
    length, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (61, shape[1] // length, size), np.uint8)
    # The codes stay random. In the K formats each group's factor is 1.
    if kind == Kind.Q4_K:
        blocks[..., :4] = (
            (np.array([1, 7.5]) * spread / 4.6).astype("f2").view(np.uint8)
        )
        blocks[..., 4:16] = [1] * 8 + [0x11] * 4
    elif kind == Kind.IQ1_M:
        # Its scale is the top four bits of each of the last four words.
        scale = np.array([spread / 7], "f2").view(np.uint16)
        blocks[..., 49::2] &= 15
        blocks[..., 49::2] |= (scale >> np.arange(0, 16, 4) << 4).astype(np.uint8)
    elif kind.name.startswith("IQ"):
        blocks[..., :2] = np.array([1], "f2").view(np.uint8)
        scale = spread / gguf.dequantize(blocks, kind).std()
        blocks[..., :2] = np.array([scale], "f2").view(np.uint8)
    else:
        blocks[..., -2:] = np.array([spread / 18.5], "f2").view(np.uint8)
        blocks[..., -18:-2] = 1
    return np.resize(blocks.reshape(61, -1), (shape[0], blocks[0].size))


def write(name: str, vocabulary: str, out: str, grid: str = "") -> None:
    """Writes the file, with the vocabulary's tokens and then unused ones up to the real count."""
    architecture, outside, inside, rows, settings = MODELS[name]
    writer = gguf.GGUFWriter(out, architecture)
    for key, value in (COMMON | settings).items():
        is_whole = isinstance(value, int)
        type_ = (
            gguf.GGUFValueType.UINT32
            if is_whole
            else gguf.GGUFValueType.get_type(value)
        )
        writer.add_key_value(f"{architecture}.{key}", value, type_)
    for key, field in gguf.GGUFReader(vocabulary).fields.items():
        if key.startswith("tokenizer."):
            value = field.contents()
            if key.endswith(".tokens"):
                value += [f"[PAD{index}]" for index in range(len(value), rows)]
            elif key.endswith((".token_type", ".scores")):
                value += [type(value[0])(gguf.TokenType.UNUSED)] * (rows - len(value))
            writer.add_key_value(key, value, field.types[0])
    tensors = list(outside(rows))
    for layer in range(settings["block_count"]):
        tensors += [
            (f"blk.{layer}.{n}", shape, kind) for n, shape, kind in inside(layer)
        ]
    for tensor, shape, usual in tensors:
        kind = Kind[grid] if grid and usual in (Kind.Q4_K, Kind.Q6_K) else usual
        writer.add_tensor(tensor, values(tensor, shape, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    write(*sys.argv[1:])
