"""Finds the loops in machine code, and counts what one pass through them runs. It parses RDNA2's."""

import re
from collections import Counter
from dataclasses import dataclass, field

# The products that one instruction makes in a lane.
PRODUCTS = {
    r"v_dot4": 4,
    r"v_dot2|v_pk_(fma|mul|mad)": 2,
    r"v_(fma|mac|mad|mul)": 1,
}


@dataclass
class Loop:
    """The instructions from a label to the last branch back to it."""

    start: int
    end: int
    # Those that are in no inner loop, by name.
    own: Counter[str] = field(default_factory=Counter)
    inner: list["Loop"] = field(default_factory=list)

    def nested(self) -> list["Loop"]:
        """The loops inside, at any depth, in the order in which they start."""
        return [each for loop in self.inner for each in (loop, *loop.nested())]

    def run(self, trips: list[float]) -> dict[str, float]:
        """What one pass runs, given the trips of each nested loop."""
        counts: dict[str, float] = dict(self.own)
        for loop in self.inner:
            end = 1 + len(loop.nested())
            for name, count in loop.run(trips[1:end]).items():
                counts[name] = counts.get(name, 0) + trips[0] * count
            trips = trips[end:]
        return counts

    def outline(self, depth: int = 0) -> str:
        kinds = {
            "vector": "v_",
            "scalar": "s_",
            "memory": "buffer_|global_",
            "shared": "ds_",
        }
        counts = ", ".join(
            f"{count(self.own, start):g} {kind}" for kind, start in kinds.items()
        )
        line = f"{'  ' * depth}{counts}; {products(self.own):g} products\n"
        return line + "".join(loop.outline(depth + 1) for loop in self.inner)


def count(counts: Counter[str] | dict[str, float], start: str) -> float:
    return sum(times for name, times in counts.items() if re.match(start, name))


def products(counts: Counter[str] | dict[str, float]) -> float:
    return sum(each * count(counts, start) for start, each in PRODUCTS.items())


def parse(assembly: str) -> Loop:
    names: list[str] = []
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for line in assembly.splitlines():
        if label := re.match(r"(BB\d+):", line):
            labels[label[1]] = len(names)
        elif instruction := re.match(r"\s+([a-z]\w+)\s*(\w*)", line):
            names.append(instruction[1])
            if "branch" in instruction[1] and instruction[2] in labels:
                ends[labels[instruction[2]]] = len(names)
    return nest(names, ends)


def nest(names: list[str], ends: dict[int, int]) -> Loop:
    """A whole kernel as a loop of one pass, from its instructions and where each loop starts and ends."""
    open_loops = [Loop(0, len(names))]
    for index, name in enumerate(names):
        while index >= open_loops[-1].end:
            open_loops.pop()
        if index in ends:
            open_loops[-1].inner.append(Loop(index, ends[index]))
            open_loops.append(open_loops[-1].inner[-1])
        open_loops[-1].own[name] += 1
    return open_loops[0]
