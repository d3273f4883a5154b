"""Draws the pictures in tests/fixtures/vision/pictures.

usage: make_pictures.py
"""

# The linters' environment leaves out Pillow.
# mypy: disable-error-code="import-not-found, import-untyped"

import random
from pathlib import Path

from PIL import Image, ImageDraw

PICTURES = Path(__file__).resolve().parent.parent / "fixtures" / "vision" / "pictures"
# For the tiny models. No side is a multiple of a patch.
BLOTS = {"wide": (250, 97), "tall": (75, 190), "square": (131, 120), "tiny": (31, 7)}


def blots(width: int, height: int) -> Image.Image:
    """Overlapping colours, so that no two patches are alike."""
    chance = random.Random(width)
    image = Image.new("RGB", (width, height), "grey")
    pen, reach = ImageDraw.Draw(image), max(width, height) // 8
    for shape in [pen.ellipse, pen.rectangle] * 40:
        x, y = chance.randrange(width), chance.randrange(height)
        across, down = chance.randint(1, reach), chance.randint(1, reach)
        shape((x - across, y - down, x + across, y + down), tuple(chance.randbytes(3)))
    return image


if __name__ == "__main__":
    PICTURES.mkdir(parents=True, exist_ok=True)
    for name, size in BLOTS.items():
        blots(*size).save(PICTURES / f"blots-{name}.png", optimize=True)
