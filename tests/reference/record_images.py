"""Makes tiny image files, and records what Pillow sees in them and how torchvision resizes.

usage: record_images.py tests/fixtures/images

The tests of `crates/image` make the same noise.
"""

# The linters' environment leaves out torch and Pillow.
# mypy: disable-error-code="import-not-found, import-untyped"

import hashlib
import io
import json
import struct
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torchvision.transforms.v2 import functional

Samples = NDArray[Any]

ORIENTATION = 0x0112
# Each pass's first column and row, and its steps across and down.
ADAM7 = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]
# Old width and height, then new.
RESIZES = [
    (1, 1, 1, 1),
    (1, 1, 40, 23),
    (40, 23, 1, 1),
    (37, 29, 37, 29),
    (37, 29, 37, 70),
    (37, 70, 37, 29),
    (37, 29, 90, 29),
    (90, 29, 37, 29),
    (16, 16, 48, 48),
    (96, 96, 32, 32),
    (32, 32, 64, 16),
    (33, 17, 32, 16),
    (31, 15, 32, 16),
    (2, 3, 130, 170),
    (200, 11, 13, 150),
    (11, 200, 150, 13),
    (640, 480, 2048, 1536),
    (2048, 1365, 2048, 1536),
    (2048, 1536, 512, 512),
    (1, 60_000, 1, 2048),
    (60_000, 1, 2048, 1),
    (3, 60_000, 64, 2),
    (60_000, 3, 2, 64),
]


def noise(width: int, height: int) -> Samples:
    """A hash of each byte's place. Neighbours differ so much that the filters overshoot."""
    mixed = np.arange(3 * width * height, dtype=np.uint32) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)
    return (mixed >> 24).astype(np.uint8).reshape(height, width, 3)


def resized(width: int, height: int, new_width: int, new_height: int) -> dict[str, Any]:
    source = torch.from_numpy(noise(width, height)).permute(2, 0, 1).contiguous()
    case: dict[str, Any] = {"from": [width, height], "to": [new_width, new_height]}
    for name in ["bilinear", "bicubic", "lanczos"]:
        mode = functional.InterpolationMode(name)
        result = functional.resize(
            source, [new_height, new_width], mode, antialias=True
        )
        case[name] = digest(result.permute(1, 2, 0).numpy().tobytes())
    return case


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def ramps(width: int = 19, height: int = 11) -> Samples:
    """Four channels that each slope another way, so that no turn or mirror image looks the same."""
    x, y = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))
    shares = np.stack([x, y, 1 - x * y, np.clip(2 * x - y / 2, 0, 1)], axis=-1)
    return np.asarray(255 * shares, dtype=np.uint8)


def saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation: int, endian: str) -> bytes:
    tags = Image.Exif()
    tags.endian = endian
    tags[0x010F] = "a camera"
    tags[ORIENTATION] = orientation
    return bytes(tags.tobytes())


def png(samples: Samples, interlaced: bool = False) -> bytes:
    """The PNG files that Pillow reads but doesn't write."""
    height, width, channels = samples.shape
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(
        ">IIBBBBB", width, height, 8 * samples.itemsize, colour, 0, 0, interlaced
    )
    samples = samples.astype(samples.dtype.newbyteorder(">"))
    passes = ADAM7 if interlaced else [(0, 0, 1, 1)]
    rows = b"".join(
        b"\0" + row.tobytes()
        for x, y, dx, dy in passes
        for row in samples[y::dy, x::dx]
    )
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def readable_files() -> dict[str, bytes]:
    rgba = Image.fromarray(ramps())
    rgb, grey = rgba.convert("RGB"), rgba.convert("L")
    palette, upside_down = rgb.quantize(16), ImageOps.flip(rgb)
    deep = ramps().astype(np.uint16) * 256 + 100
    cmyk = saved(
        Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG", optimize=True
    )
    transform = cmyk.index(b"Adobe") + 11
    baseline = saved(rgb, "JPEG", optimize=True)
    tables = baseline.index(b"\xff\xdb")
    gif = saved(palette, "GIF", transparency=3, interlace=False)
    frame = gif.index(b",\0\0\0\0")
    files = {
        "baseline.jpg": baseline,
        "full-chroma.jpg": saved(rgb, "JPEG", optimize=True, subsampling="4:4:4"),
        "progressive.jpg": saved(rgb, "JPEG", progressive=True),
        "restarts.jpg": saved(
            rgb, "JPEG", optimize=True, subsampling="4:2:2", restart_marker_blocks=1
        ),
        "grey.jpg": saved(grey, "JPEG", optimize=True),
        "rgb.jpg": saved(rgb, "JPEG", optimize=True, keep_rgb=True),
        "cmyk.jpg": cmyk,
        "ycck.jpg": cmyk[:transform] + b"\2" + cmyk[transform + 1 :],
        "stray-bytes.jpg": baseline[:tables]
        + bytes(9)
        + baseline[tables:]
        + b"a phone's trailer",
        "rgba.png": saved(rgba, "PNG"),
        "rgb-trns.png": saved(rgb, "PNG", transparency=rgb.getpixel((4, 5))),
        "grey-alpha.png": saved(rgba.convert("LA"), "PNG"),
        "grey-trns.png": saved(grey, "PNG", transparency=grey.getpixel((4, 5))),
        "one-bit.png": saved(rgb.convert("1"), "PNG"),
        "palette.png": saved(palette, "PNG"),
        "palette-trns.png": saved(
            palette, "PNG", transparency=bytes(range(0, 250, 25))
        ),
        "interlaced.png": png(ramps()[..., :3], interlaced=True),
        "grey-16.png": png(deep[..., :1]),
        "rgba-16.png": png(deep),
        "animated.png": saved(rgb, "PNG", save_all=True, append_images=[upside_down]),
        "lossy.webp": saved(rgb, "WEBP"),
        "lossy-alpha.webp": saved(rgba, "WEBP"),
        "lossless-alpha.webp": saved(rgba, "WEBP", lossless=True),
        "animated.webp": saved(
            rgba, "WEBP", save_all=True, append_images=[upside_down]
        ),
        "transparent.gif": gif,
        "interlaced.gif": saved(palette.resize((19, 17)), "GIF", interlace=True),
        "animated.gif": saved(
            palette, "GIF", save_all=True, append_images=[upside_down.quantize(16)]
        ),
        "offset.gif": gif[: frame + 1] + struct.pack("<HH", 3, 2) + gif[frame + 5 :],
    }
    # Larger than the band of rows that is turned at once.
    large = Image.fromarray(ramps(35, 37)[..., :3]).quantize(16)
    for turn in range(1, 9):
        little, big = exif(turn, "<"), exif(turn, ">")
        files[f"turned-{turn}.jpg"] = saved(
            rgb.resize((9, 5)), "JPEG", optimize=True, exif=big
        )
        files[f"turned-{turn}.png"] = saved(large, "PNG", exif=little)
        files[f"turned-{turn}.webp"] = saved(
            rgba.resize((5, 3)), "WEBP", lossless=True, exif=big
        )
    return files


def seen(name: str, file: bytes) -> dict[str, Any]:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":
        # Pillow would clip these to 255, where a viewer scales them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    page = Image.new("RGBA", image.size, "white")
    rgb = Image.alpha_composite(page, image.convert("RGBA")).convert("RGB").tobytes()
    return {"name": name, "size": image.size, "digest": digest(rgb)}


def write_lines(path: Path, cases: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(case) + "\n" for case in cases))


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = readable_files()
    write_lines(
        folder / "seen.jsonl", [seen(name, file) for name, file in files.items()]
    )
    write_lines(folder / "resized.jsonl", [resized(*sizes) for sizes in RESIZES])
    dot = Image.new("RGB", (1, 1))
    files |= {
        f"unreadable.{kind}": saved(dot, kind) for kind in ["avif", "bmp", "tiff"]
    }
    for name, file in files.items():
        (folder / name).write_bytes(file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
