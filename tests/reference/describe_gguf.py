"""Prints a GGUF's tensors as the `gguf` package reads them, as a JSON object by name."""

import json
import sys

import gguf
import numpy as np


def describe(tensor: gguf.ReaderTensor) -> dict[str, object]:
    return {
        "type": tensor.tensor_type.name,
        "shape": [int(size) for size in reversed(tensor.shape)],
        "offset": int(tensor.data_offset),
        "bytes": int(tensor.n_bytes),
        "largest": float(
            np.abs(gguf.dequantize(tensor.data, tensor.tensor_type)).max()
        ),
    }


def main() -> None:
    tensors = gguf.GGUFReader(sys.argv[1]).tensors
    print(json.dumps({tensor.name: describe(tensor) for tensor in tensors}))


if __name__ == "__main__":
    main()
