"""The kernels to measure: ours, and llama.cpp's as it sets them up for an AMD card."""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Kernel:
    """See `shaders/examples/hot_kernels.rs` for `work` and `trips`."""

    name: str
    work: float
    trips: list[float]
    wgsl: str


def ours(listing: Path) -> Iterator[Kernel]:
    """Reads what `hot_kernels` printed."""
    for entry in listing.read_text().split("\f")[1:]:
        heading, wgsl = entry.split("\n", 1)
        name, work, trips = json.loads(heading)
        # Only a build for the browser asks for this.
        if re.search(r"\bsubgroup[A-Z]", wgsl) and "enable subgroups;" not in wgsl:
            wgsl = "enable subgroups;\n" + wgsl
        yield Kernel(name, work, trips, wgsl)


def llama(source: Path) -> Iterator[Kernel]:
    """The settings are those of `ggml-webgpu-shader-lib.hpp`."""
    folder = source / "ggml/src/ggml-webgpu/wgsl-shaders"

    def expand(file: str, settings: str) -> str:
        text = (folder / f"{file}.wgsl").read_text()
        # Its own preprocessor is like C's, but lets a setting override a definition.
        for name in re.findall(r"(\w+)=", settings):
            text = re.sub(rf"#define {name} .*", "", text)
        defines = [f"-D{setting}" for setting in settings.split()]
        preprocess = [
            "cc",
            "-E",
            "-P",
            "-undef",
            "-w",
            f"-I{folder}",
            *defines,
            "-xc",
            "-",
        ]
        return subprocess.check_output(preprocess, input=text, text=True)

    product = "BYTE_HELPERS U32_DEQUANT_HELPERS SRC0_INNER_TYPE=u32 SRC1_INNER_TYPE=f32 SCALAR"
    for name in ["Q4_0", "Q4_K", "Q6_K", "Q8_0"]:
        # A lane takes four rows, and 16 columns of a large block or 8 of a small one.
        kind, weights = ("K", 4 * 16) if name.endswith("K") else ("LEGACY", 4 * 8)
        matvec = f"{product} MUL_ACC_{name} WG_SIZE=256 OUTPUTS_PER_WG=4 NUM_COLS=1"
        matvec += " USE_SUBGROUP_REDUCTION"
        packed = f"{matvec} MMVQ Q8_1_T {kind}_QUANTS_HANDLING"
        yield Kernel(
            f"matvec {name}, floats", weights, [], expand("mul_mat_vec", matvec)
        )
        yield Kernel(f"matvec {name}, dots", weights, [], expand("mul_mat_vec", packed))

        # 64 lanes stage 32 by 32 weights and as many inputs, and each has 4 by 4 results.
        matmul = f"{product} INIT_SRC0_SHMEM_{name} INIT_SRC1_SHMEM_FLOAT TILE_M=4u TILE_N=4u"
        matmul += " TILE_K=32u WORKGROUP_SIZE_M=8u WORKGROUP_SIZE_N=8u"
        trips: list[float] = [4 if kind == "K" else 1, 16, 32]
        yield Kernel(
            f"matmul {name}, floats", 16 * 32, trips, expand("mul_mat_reg_tile", matmul)
        )

    # 256 lanes take 4 rows and 64 slots, with heads of 128.
    attention = "K_F16 V_F16 Q_F32 DST_F32 MASK HEAD_DIM_QK=128 HEAD_DIM_V=128 Q_TILE=4 KV_TILE=64"
    attention += " WG_SIZE=256 MIN_SUBGROUP_SIZE=32u MAX_SUBGROUP_SIZE=64u"
    work = 4 * 64 * 2 * 128 / 256
    trips = [8, 1, 32, 1, 8, 64]
    yield Kernel(
        "attention, prefill", work, trips, expand("flash_attn_tile", attention)
    )
