"""Records which points the grids of the IQ1, IQ2 and IQ3 formats have, from the gguf package.

usage: record_grids.py > crates/quant/src/grid/points.rs
"""

import gguf
import numpy as np

NAMES = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S"]
HEADING = """\
//! Which points of its lattice each grid has: a bit for each, from the first word's lowest on.
//!
//! Iwan Kawrakow chose them for ggml. `tests/reference/record_grids.py` writes this file."""


def chosen(name: str) -> tuple[int, int]:
    """A grid as a number with a bit for each point, and the size of its lattice."""
    kind = getattr(gguf.quants, name)
    kind.init_grid()
    levels = np.searchsorted(kind.grid_map, kind.grid[0, 0])
    base, sides = len(kind.grid_map), levels.shape[1]
    points = (levels @ base ** np.arange(sides)).tolist()
    if points != sorted(set(points)):
        raise ValueError(f"the points of {name} are out of order")
    return sum(1 << point for point in points), base**sides


def main() -> None:
    """Prints the Rust source."""
    print(HEADING)
    for name in NAMES:
        bits, size = chosen(name)
        words = [f"0x{bits >> at & 2**64 - 1:016x}," for at in range(0, size, 64)]
        print(f"\n#[rustfmt::skip]\npub(super) static {name}: [u64; {len(words)}] = [")
        for start in range(0, len(words), 4):
            print("   ", *words[start : start + 4])
        print("];")


if __name__ == "__main__":
    main()
