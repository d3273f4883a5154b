"""Draws the pictures in tests/fixtures/vision/pictures.

usage: make_pictures.py
"""

# The linters' environment leaves out Pillow.
# mypy: disable-error-code="import-not-found, import-untyped"

import random
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageDraw, ImageFilter, ImageFont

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


def sheet(width: int, height: int, colour: Any, mode: str = "RGB") -> tuple[Any, Any]:
    """A plain image, and the pen that draws on it."""
    image = Image.new(mode, (width, height), colour)
    return image, ImageDraw.Draw(image)


def write(
    pen: Any,
    at: tuple[int, int],
    text: str,
    size: int,
    colour: Any = "black",
    anchor: str = "lm",
) -> None:
    """Writes in Pillow's own font, which is the same everywhere."""
    pen.text(at, text, colour, ImageFont.load_default(size), anchor)


def receipt() -> Image.Image:
    """Three items from Harbour Cafe, which come to 12.50."""
    image, pen = sheet(400, 800, "#fdfcf7")
    write(pen, (200, 80), "HARBOUR CAFE", 44, anchor="mm")
    write(pen, (200, 140), "12 Quay Street", 26, anchor="mm")
    write(pen, (200, 180), "2025-03-14", 26, anchor="mm")
    lines = [
        ("Coffee", "3.50", 290),
        ("Sandwich", "6.25", 360),
        ("Muffin", "2.75", 430),
    ]
    for item, price, y in [*lines, ("TOTAL", "12.50", 560)]:
        write(pen, (30, y), item, 38)
        write(pen, (370, y), price, 38, anchor="rm")
    for y in (230, 490):
        pen.line((30, y, 370, y), "black", 2)
    write(pen, (200, 700), "Thank you!", 30, anchor="mm")
    return image


def screenshot() -> Image.Image:
    """A dialog, wider than SmolVLM's longest edge."""
    image, pen = sheet(2400, 1000, "#3b6ea5")
    pen.rounded_rectangle((500, 150, 1900, 850), 24, "#f2f2f2")
    pen.rectangle((500, 260, 1900, 263), "#bbbbbb")
    write(pen, (550, 205), "Backup failed", 64)
    write(pen, (550, 420), "The disk is full.", 80)
    for left, label, colour in (
        (1050, "Cancel", "#777777"),
        (1480, "Retry", "#1a7f37"),
    ):
        pen.rounded_rectangle((left, 680, left + 370, 800), 16, colour)
        write(pen, (left + 185, 740), label, 64, "white", "mm")
    return image


def chart() -> Image.Image:
    """Four bars."""
    image, pen = sheet(811, 397, "white")
    write(pen, (405, 35), "Boats per season", 34, anchor="mm")
    bars = {"Spring": 40, "Summer": 95, "Autumn": 60, "Winter": 15}
    for index, (season, count) in enumerate(bars.items()):
        middle, top = 150 + 175 * index, 340 - count * 5 // 2
        pen.rectangle((middle - 55, top, middle + 55, 340), "#e07b39")
        write(pen, (middle, top - 16), str(count), 24, anchor="mm")
        write(pen, (middle, 366), season, 26, anchor="mm")
    pen.line((60, 70, 60, 340, 770, 340), "black", 2)
    return image


def sign() -> Image.Image:
    """A green sign with an arrow."""
    image, pen = sheet(640, 150, "#0b7a3b")
    pen.rectangle((8, 8, 631, 141), outline="white", width=4)
    write(pen, (50, 75), "EXIT 27", 90, "white")
    pen.rectangle((440, 60, 540, 90), "white")
    pen.polygon([(540, 30), (600, 75), (540, 120)], "white")
    return image


def shapes() -> Image.Image:
    """A circle, a square and a triangle."""
    image, pen = sheet(600, 200, "#eeeeee")
    pen.ellipse((30, 30, 170, 170), "red")
    pen.rectangle((230, 30, 370, 170), "blue")
    pen.polygon([(430, 170), (500, 30), (570, 170)], "green")
    return image


def scene() -> Image.Image:
    """A sailing boat at sunset, soft and grainy as a photograph is."""
    chance = random.Random(1)
    image, pen = sheet(640, 300, "black")
    for y in range(180):
        pen.line((0, y, 640, y), (70 + y, 110 + y // 3, 200 - y // 2))
    pen.ellipse((440, 120, 530, 210), "#ffe28a")
    for y in range(180, 300):
        pen.line((0, y, 640, y), (20, 150 - y // 4, 190 - y // 4))
    for _ in range(160):
        x, y = chance.randrange(640), chance.randrange(184, 300)
        pen.line((x, y, x + chance.randint(6, 24), y), "#7fb2d6")
    pen.polygon([(130, 215), (300, 215), (270, 245), (160, 245)], "#5a3216")
    pen.polygon([(215, 60), (215, 208), (295, 208)], "white")
    pen.polygon([(207, 85), (207, 208), (145, 208)], "#f0e6d8")
    grain = Image.frombytes("RGB", image.size, chance.randbytes(640 * 300 * 3))
    return Image.blend(image.filter(ImageFilter.GaussianBlur(1)), grain, 0.05)


def note() -> Image.Image:
    """Some lines of writing, in grey."""
    image, pen = sheet(230, 500, 225, "L")
    for index, line in enumerate(["To buy:", "milk", "eggs", "bread", "apples"]):
        write(pen, (24, 60 + 90 * index), line, 48, 40)
        pen.line((10, 95 + 90 * index, 220, 95 + 90 * index), 160)
    return image


def logo() -> Image.Image:
    """Black letters on a ground that is black too, but transparent."""
    image, pen = sheet(520, 128, (0, 0, 0, 0), "RGBA")
    pen.ellipse((14, 14, 114, 114), (0, 90, 220, 128))
    write(pen, (140, 64), "North Star", 72)
    return image


def lights() -> Image.Image:
    """A traffic light at red."""
    image, pen = sheet(120, 500, "#bfe3ff")
    pen.rectangle((52, 280, 68, 500), "#555555")
    pen.rounded_rectangle((15, 20, 105, 290), 14, "#222222")
    for index, colour in enumerate(["#ff2020", "#4a4010", "#104018"]):
        pen.ellipse((25, 35 + 85 * index, 95, 105 + 85 * index), colour)
    return image


def flag() -> Image.Image:
    """Three stripes, in fewer pixels than two patches."""
    image, pen = sheet(24, 11, "white")
    pen.rectangle((0, 0, 7, 10), "#0055a4")
    pen.rectangle((16, 0, 23, 10), "#ef4135")
    return image


def save_on_its_side(image: Image.Image, path: Path) -> None:
    """Saves as a camera that was held upright does, with a tag that turns it back."""
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, quality=88, exif=tags)


if __name__ == "__main__":
    PICTURES.mkdir(parents=True, exist_ok=True)
    for name, size in BLOTS.items():
        blots(*size).save(PICTURES / f"blots-{name}.png", optimize=True)
    for draw in (receipt, screenshot, chart, shapes, note, logo, flag):
        draw().save(PICTURES / f"{draw.__name__}.png", optimize=True)
    save_on_its_side(scene(), PICTURES / "scene.jpg")
    sign().save(PICTURES / "sign.webp", quality=90)
    lights().save(PICTURES / "lights.gif")
