"""Checks a converted Llama, byte for byte, against the gguf package's quantiser.

usage: compare_tensors.py MODEL_FOLDER CONVERTED.gguf

Prints a JSON object with each tensor's type.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def read_safetensors(path: Path) -> Iterator[tuple[str, Floats]]:
    """Yields each tensor of a file as float32."""
    content = path.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    for name, entry in json.loads(content[8:data_start]).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            raw = np.frombuffer(content, np.uint8, last - first, data_start + first)
            values = gguf.dequantize(raw, gguf.GGMLQuantizationType[entry["dtype"]])
            yield name, values.reshape(entry["shape"])


def pair_rotary_rows(matrix: Floats, heads: int) -> Floats:
    """Puts row i of a head next to row i + size / 2, which is GGUF's order."""
    size = len(matrix) // heads
    within = [i // 2 + i % 2 * size // 2 for i in range(size)]
    return matrix[[head * size + i for head in range(heads) for i in within]]


def main(folder: Path, converted: Path) -> None:
    """Fails at the first tensor that differs, is missing or is left over."""
    config = json.loads((folder / "config.json").read_text("utf-8"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    written = {tensor.name: tensor for tensor in gguf.GGUFReader(converted).tensors}
    types = {name: tensor.tensor_type.name for name, tensor in written.items()}
    for shard in folder.glob("*.safetensors"):
        for name, values in read_safetensors(shard):
            if "q_proj" in name:
                values = pair_rotary_rows(values, config["num_attention_heads"])
            elif "k_proj" in name:
                values = pair_rotary_rows(values, config["num_key_value_heads"])
            tensor = written.pop(names.get_name(name, (".weight",)) or name)
            if tensor.shape.tolist()[::-1] != list(values.shape):
                sys.exit(f"{tensor.name} has the wrong shape")
            expected = gguf.quantize(values, tensor.tensor_type)
            if tensor.data.tobytes() != expected.tobytes():
                sys.exit(f"{tensor.name} has the wrong bytes")
    if written:
        sys.exit(f"these tensors are not in the source: {sorted(written)}")
    print(json.dumps(types))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
