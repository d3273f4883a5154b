"""Records what the gguf package decodes arbitrary blocks to, and what it encodes values as.

usage: record_blocks.py F32 F16 ... > tests/fixtures/blocks.txt

The tests of `crates/quant` make the same bytes.
"""

import sys

import gguf
import numpy as np

VALUES = 1 << 16
# For the formats with grids, so that every point comes up.
GRID_VALUES = 1 << 19


def noise(length: int) -> bytearray:
    """The top bytes of a linear congruential generator."""
    state, result = 1, bytearray()
    for _ in range(length):
        result.append(state >> 24)
        state = (state * 1_664_525 + 1_013_904_223) % 2**32
    return result


def checksum(words: list[int]) -> int:
    """FNV-1a, a word at a time."""
    total = 0xCBF29CE484222325
    for word in words:
        total = (total ^ word) * 0x100000001B3 % 2**64
    return total


def encoded(kind: gguf.GGMLQuantizationType) -> str:
    """The checksum of some values' blocks, or a dash where the package has no encoder."""
    codes = np.frombuffer(noise(VALUES), np.uint8).astype(np.float32)
    sizes = (1 + np.arange(VALUES) // 32 % 97).astype(np.float32)
    try:
        blocks = gguf.quantize((codes - np.float32(120.25)) / (sizes * sizes), kind)
    except NotImplementedError:
        return "-"
    return f"{checksum(list(blocks.tobytes())):016x}"


def main(names: list[str]) -> None:
    """Prints a line for each format. Every NaN counts as 1, since their bits vary."""
    for name in names:
        kind = gguf.GGMLQuantizationType[name]
        block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        count = GRID_VALUES if name.startswith(("IQ1", "IQ2", "IQ3")) else VALUES
        blocks = np.frombuffer(noise(count // block_len * block_bytes), np.uint8)
        with np.errstate(invalid="ignore", over="ignore"):
            values = gguf.dequantize(blocks, kind)
        bits = np.where(np.isnan(values), 1, values.view(np.uint32))
        print(f"{name} {checksum(bits.tolist()):016x} {encoded(kind)}")


if __name__ == "__main__":
    main(sys.argv[1:])
