"""Reads NVIDIA's machine code, which is called SASS, and counts what its hot loops run."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import loops

# The products of bytes that one instruction makes, for each of a warp's 32 lanes.
PRODUCTS = {
    r"IDP\.4A": 4,
    r"IMMA\.8816": 8 * 8 * 16 // 32,
    r"IMMA\.16816": 16 * 8 * 16 // 32,
    r"IMMA\.16832": 16 * 8 * 32 // 32,
}


@dataclass
class Claim:
    """What a kernel's source says of one pass through its hot loop, for each lane."""

    # Multiply-adds of a weight and an input.
    work: int
    # Of each inner loop.
    trips: list[float]
    # How many products it makes for each of those.
    effort: float = 1


@dataclass
class Function:
    whole: loops.Loop
    registers: int
    # Bytes of local memory, where spilled registers and arrays that are indexed at run time go.
    spills: int

    def instructions(self, claim: Claim) -> float:
        """For each multiply-add, in the shortest loop that does exactly what is claimed."""
        passes = [
            loop.run(claim.trips)
            for loop in self.whole.nested()
            if len(loop.nested()) == len(claim.trips)
        ]
        claimed = claim.work * claim.effort
        lengths = [sum(run.values()) for run in passes if products(run) == claimed]
        if not lengths:
            found = sorted({products(run) for run in passes} - {0})
            raise ValueError(
                f"no loop makes {claimed:g} products, but some make {found}"
            )
        return min(lengths) / claim.work


def products(counts: dict[str, float]) -> float:
    return sum(each * loops.count(counts, start) for start, each in PRODUCTS.items())


def parse(assembly: str) -> loops.Loop:
    names: list[str] = []
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for line in assembly.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(names)
        elif instruction := re.match(r"\s+/\*\w+\*/\s+(?:@\S+\s+)?([\w.]+)", line):
            names.append(instruction[1])
            target = re.search(r"\bBRA\b.*`\((.*)\)", line)
            if target and target[1] in labels:
                ends[labels[target[1]]] = len(names)
    return loops.nest(names, ends)


def functions(cubin: Path, tools: Path) -> dict[str, Function]:
    """The kernels of a module whose compiler's log lies beside it. So will its listing."""
    disassemble = [tools / "bin/nvdisasm", Path("--print-code"), cubin]
    listing = subprocess.check_output(disassemble, text=True)
    cubin.with_suffix(".s").write_text(listing)
    sections = re.split(r"^\s*\.section\s+\.text\.(\w+)", listing, flags=re.MULTILINE)
    code = dict(zip(sections[1::2], sections[2::2], strict=True))
    usage = (
        r"properties for (\w+)\n.*?(\d+) bytes stack frame.*\n.*Used (\d+) registers"
    )
    found = {
        name: Function(parse(code[name]), int(registers), int(frame))
        for name, frame, registers in re.findall(
            usage, cubin.with_suffix(".log").read_text()
        )
    }
    if found.keys() != code.keys():
        raise ValueError(f"the log of {cubin} doesn't list all its kernels")
    return found
