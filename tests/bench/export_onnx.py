"""Exports SmolVLM in the layout that Transformers.js loads, in float32 and in its 8 bits.

usage: export_onnx.py SMOLVLM_FOLDER OUTPUT_FOLDER

The graphs do as little as they can. Attention and rotation are ONNX Runtime's fused operators, no
tile is checked for padding, and only the last position gets logits.
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped, misc"

import shutil
import sys
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic

DOMAIN = "com.microsoft"


class Encoder(torch.nn.Module):
    """Tiles to the embeddings of their tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower, self.connector = model.model.vision_model, model.model.connector

    def forward(self, pixel_values: Any) -> Any:
        tables = self.tower.embeddings
        rows = tables.patch_embedding(pixel_values[0]).flatten(2).transpose(1, 2)
        rows = rows + tables.position_embedding.weight
        for layer in self.tower.encoder.layers:
            normed, own = layer.layer_norm1(rows), layer.self_attn
            mixed = torch.onnx.ops.symbolic(
                f"{DOMAIN}::MultiHeadAttention",
                [own.q_proj(normed), own.k_proj(normed), own.v_proj(normed)],
                {"num_heads": own.num_heads},
                dtype=rows.dtype,
                shape=rows.shape,
                version=1,
            )
            rows = rows + own.out_proj(mixed)
            rows = rows + layer.mlp(layer.layer_norm2(rows))
        return self.connector(self.tower.post_layernorm(rows))


class Decoder(torch.nn.Module):
    """Embeddings and the cache to the next token's logits and the longer cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        text = model.model.text_model
        self.layers, self.norm, self.head = text.layers, text.norm, model.lm_head
        self.config = text.config
        positions = torch.arange(text.config.max_position_embeddings)
        angles = positions[:, None] * text.rotary_emb.inv_freq
        self.cos, self.sin = (torch.nn.Buffer(t) for t in (angles.cos(), angles.sin()))

    def forward(self, rows: Any, mask: Any, past: list[Any]) -> list[Any]:
        lengths, present = mask.sum(1).int(), []
        shared = [lengths - 1, lengths[0], self.cos, self.sin]
        heads = {
            "num_heads": self.config.num_attention_heads,
            "kv_num_heads": self.config.num_key_value_heads,
        }
        cache = (1, heads["kv_num_heads"], mask.shape[1], self.config.head_dim)
        for layer, keys, values in zip(self.layers, past[::2], past[1::2], strict=True):
            normed, own = layer.input_layernorm(rows), layer.self_attn
            new = [own.q_proj(normed), own.k_proj(normed), own.v_proj(normed)]
            mixed, *longer = torch.onnx.ops.symbolic_multi_out(
                f"{DOMAIN}::GroupQueryAttention",
                [*new, keys, values, *shared],
                heads | {"do_rotary": 1},
                dtypes=[rows.dtype] * 3,
                shapes=[new[0].shape, cache, cache],
                version=1,
            )
            present += longer
            rows = rows + own.o_proj(mixed)
            rows = rows + layer.mlp(layer.post_attention_layernorm(rows))
        return [self.head(self.norm(rows[:, -1:])), *present]


def export(path: Path, module: Any, *example: Any, **settings: Any) -> None:
    """Writes a graph, and beside it the one with 8-bit matrices."""
    program = torch.onnx.export(
        module.eval(), example, opset_version=21, verbose=False, **settings
    )
    program.save(path, external_data=False)
    quantize_dynamic(
        path,
        path.with_stem(f"{path.stem}_quantized"),
        op_types_to_quantize=["MatMul", "Gather"],
        per_channel=True,
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def export_all(model: Any, folder: Path) -> None:
    """Writes the three graphs."""
    text, side = model.config.text_config, model.config.vision_config.image_size
    export(
        folder / "embed_tokens.onnx",
        model.get_input_embeddings(),
        torch.zeros(1, 5, dtype=torch.int64),
        input_names=["input_ids"],
        output_names=["inputs_embeds"],
        dynamic_shapes=[{1: "sequence_length"}],
    )
    export(
        folder / "vision_encoder.onnx",
        Encoder(model),
        torch.zeros(1, 2, 3, side, side),
        input_names=["pixel_values"],
        output_names=["image_features"],
        dynamic_shapes=[{1: "num_images"}],
    )
    layers = range(text.num_hidden_layers)
    caches = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]
    export(
        folder / "decoder_model_merged.onnx",
        Decoder(model),
        torch.zeros(1, 5, text.hidden_size),
        torch.ones(1, 12, dtype=torch.int64),
        [torch.zeros(1, text.num_key_value_heads, 7, text.head_dim) for _ in caches],
        input_names=["inputs_embeds", "attention_mask"]
        + [f"past_key_values.{cache}" for cache in caches],
        output_names=["logits"] + [f"present.{cache}" for cache in caches],
        dynamic_shapes=[
            {1: "sequence_length"},
            {1: "total_sequence_length"},
            [{2: "past_sequence_length"}] * len(caches),
        ],
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    source, output = map(Path, sys.argv[1:])
    (output / "onnx").mkdir(parents=True, exist_ok=True)
    for file in source.glob("*.json"):
        shutil.copy(file, output)
    kind = transformers.AutoModelForImageTextToText
    with torch.no_grad():
        export_all(kind.from_pretrained(source, dtype=torch.float32), output / "onnx")
