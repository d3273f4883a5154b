"""Prints what each hot CUDA kernel costs in machine code, for `cargo xtask bench`.

It fails if one of ours spills, or runs more instructions than llama.cpp's.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import sass
from sass import Claim, Function

FORMATS = ["Q4_0", "Q8_0", "Q4_K", "Q6_K"]


@dataclass
class Contest:
    format: str
    # Our kernel, and an instance of llama.cpp's template.
    name: str
    ours: Claim
    instance: str
    theirs: Claim


def contests() -> Iterator[Contest]:
    for name in FORMATS:
        # For Q4_K theirs also sums the input with dot products, once for a block's rows.
        sums = name == "Q4_K"
        # Ours takes two units of two rows. Theirs takes 32 weights, as the compiler unrolls it.
        yield Contest(
            name,
            "matvec",
            Claim(2 * 2 * 32, []),
            f"mul_mat_vec_q<GGML_TYPE_{name}, 1, false>",
            Claim(32, [], 1 + sums),
        )
        # Both take two rows of weights and four of the input, but not as many columns.
        columns = {"Q8_0": 8, "Q6_K": 32}.get(name, 16)
        yield Contest(
            name,
            "matvec_few",
            Claim(2 * 4 * 32, []),
            f"mul_mat_vec_q<GGML_TYPE_{name}, 4, false>",
            Claim(2 * 4 * columns, [], 1 + sums / 2),
        )
        # Rows of weights, rows of the input and columns, over a block's threads. Theirs is the
        # largest tile of `mmq-config-ampere.cuh`, which Turing takes too.
        yield Contest(
            name,
            "matmul_64",
            Claim(128 * 64 * 128 // 128, [4]),
            f"mul_mat_q<GGML_TYPE_{name}, 128, false, GGML_PREC_Q8, false>",
            Claim(128 * 128 * 256 // 256, []),
        )


def compile_llama(source: Path, tools: Path, folder: Path) -> dict[str, Function]:
    """With the flags of its own build. Gives the kernels by their instances' names."""
    kernels = source / "ggml/src/ggml-cuda"
    # The rest of that file would instantiate every kernel for every format.
    text = (kernels / "mmvq.cu").read_text()
    text = text[: text.index("\n}\n", text.index("void mul_mat_vec_q(")) + 3]
    instances = [contest.instance for contest in contests()]
    kept = ", ".join(f"(void *){instance}" for instance in instances)
    path = folder / "llama.cu"
    path.write_text(f'{text}#include "mmq.cuh"\nvoid *kept[] = {{{kept}}};\n')
    cubin = path.with_suffix(".cubin")
    flags = (
        "-cubin -std=c++17 -O3 -DNDEBUG -use_fast_math -extended-lambda -w -Xptxas -v"
    )
    includes = [source / "ggml/include", kernels.parent, kernels]
    nvcc = [f"{tools}/bin/nvcc", f"-arch={folder.name}", *flags.split()]
    nvcc += [*(f"-I{include}" for include in includes), str(path), "-o", str(cubin)]
    compiled = subprocess.run(nvcc, capture_output=True, text=True, check=False)
    if compiled.returncode:
        raise SystemExit(f"nvcc failed on llama.cpp's kernels:\n{compiled.stderr}")
    path.with_suffix(".log").write_text(compiled.stderr)

    header = (source / "ggml/include/ggml.h").read_text()
    functions = sass.functions(cubin, tools)

    def find(instance: str) -> Function:
        template, kind, rows = re.split(r"[<, ]+", instance)[:3]
        (number,) = re.findall(rf"{kind} += (\d+)", header)
        mangled = f"{template}IL9ggml_type{number}ELi{rows}E"
        (function,) = [each for name, each in functions.items() if mangled in name]
        return function

    return {instance: find(instance) for instance in instances}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="named for an architecture, with our modules"
    )
    parser.add_argument("llama", type=Path, help="llama.cpp's source")
    parser.add_argument("tools", type=Path, help="a CUDA toolkit")
    args = parser.parse_args()

    modules = {
        cubin.stem: sass.functions(cubin, args.tools)
        for cubin in sorted(args.folder.glob("*).cubin"))
    }
    llama = compile_llama(args.llama, args.tools, args.folder)
    faults = [
        f"`{name}` of {module} spills {function.spills} bytes"
        for module, functions in modules.items()
        for name, function in functions.items()
        if function.spills
    ]
    columns = "instructions | registers | spills"
    print(
        f"| {args.folder.name} | {columns} | llama.cpp | its registers | its spills | ratio |"
    )
    print("| --- " * 8 + "|")
    for contest in sorted(contests(), key=lambda contest: contest.name, reverse=True):
        title = f"{contest.name} {contest.format}"
        sides = [
            (modules[f"Matrix({contest.format})"][contest.name], contest.ours),
            (llama[contest.instance], contest.theirs),
        ]
        try:
            costs = [function.instructions(claim) for function, claim in sides]
        except ValueError as fault:
            faults.append(f"The entry for {title} is wrong: {fault}")
            continue
        cells = [
            f"{cost:#.3g} | {function.registers} | {function.spills}"
            for cost, (function, _) in zip(costs, sides, strict=True)
        ]
        print(f"| {title} | {' | '.join(cells)} | {costs[0] / costs[1]:.2f} |")
        if costs[0] > costs[1]:
            faults.append(f"{title} runs more instructions than llama.cpp's")
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
