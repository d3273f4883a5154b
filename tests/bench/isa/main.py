"""Prints what each hot kernel costs in RDNA2 machine code, for `cargo xtask bench`."""

import argparse
import re
from pathlib import Path

import dawn
import kernels
import loops
from radv import Compiled, Radv


def instructions(kernel: kernels.Kernel, compiled: Compiled) -> float:
    """Vector instructions for each unit of work, in the outer loop that has the most products."""
    whole = loops.parse(compiled.assembly)
    hot = max(
        whole.inner, key=lambda loop: loops.products(loop.run([1] * len(loop.nested())))
    )
    if len(kernel.trips) != len(hot.nested()):
        fault = (
            f"it has {len(hot.nested())} inner loops, and trips for {len(kernel.trips)}"
        )
    elif loops.products(counts := hot.run(kernel.trips)) < kernel.work:
        fault = f"a pass makes {loops.products(counts):g} products, too few for {kernel.work:g}"
    else:
        return loops.count(counts, "v_") / kernel.work
    raise ValueError(f"{fault}. Its hot loop:\n{hot.outline()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "listing", type=Path, help="our kernels; machine code is left beside it"
    )
    parser.add_argument("llama", type=Path, help="llama.cpp's source")
    parser.add_argument(
        "tools", type=Path, help="a conda prefix with lavapipe and spirv-tools"
    )
    parser.add_argument("radv", help="RADV's manifest")
    args = parser.parse_args()

    radv = Radv(args.radv)
    entries = [("tokenrail", kernel) for kernel in kernels.ours(args.listing)]
    entries += [("llama.cpp", kernel) for kernel in kernels.llama(args.llama)]
    faults = []
    print("| kernel | whose | instructions | registers | spills | waves |")
    print("| --- | --- | --- | --- | --- | --- |")
    for owner, kernel in sorted(entries, key=lambda entry: entry[1].name):
        compiled = radv.compile(*dawn.translate(kernel.wgsl, args.tools))
        path = args.listing.with_name(re.sub(r"\W+", "-", f"{owner} {kernel.name}"))
        path.with_suffix(".wgsl").write_text(kernel.wgsl)
        path.with_suffix(".s").write_text(compiled.assembly)
        try:
            cost = f"{instructions(kernel, compiled):.2f}"
        except ValueError as fault:
            cost = "?"
            faults.append(f"The entry for {owner}'s {kernel.name} is wrong: {fault}")
        figures = compiled.statistics
        # An array that is indexed at run time may go to scratch memory without being called a spill.
        spills = figures["Spilled SGPRs"] + max(
            figures["Spilled VGPRs"], figures["Scratch size"] // (4 * 64)
        )
        cells = [
            kernel.name,
            owner,
            cost,
            figures["VGPRs"],
            spills,
            figures["Subgroups per SIMD"],
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
