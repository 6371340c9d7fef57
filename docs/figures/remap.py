"""Draws the pictures of docs/remap.md with remap itself: python docs/figures/remap.py"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import xkern as xk

ROOT = Path(__file__).parents[2]
SIDE, GAP, CAPTION = 168, 10, 22


def save(name: str, panels: dict[str, np.ndarray]) -> None:
    sheet = Image.new("RGB", (len(panels) * (SIDE + GAP) + GAP, SIDE + GAP + CAPTION), "white")
    for i, (caption, panel) in enumerate(panels.items()):
        left = GAP + i * (SIDE + GAP)
        sheet.paste(Image.fromarray(panel), (left, GAP))
        middle = (left + SIDE // 2, GAP + SIDE + CAPTION // 2)
        ImageDraw.Draw(sheet).text(middle, caption, "black", ImageFont.load_default(13), anchor="mm")
    sheet.quantize(128).save(ROOT / "docs" / "images" / name, optimize=True)


def square_map(low: float, high: float) -> np.ndarray:
    steps = low + (np.arange(SIDE) + 0.5) * (high - low) / SIDE
    return np.stack(np.meshgrid(steps, steps), axis=-1)


def borders() -> dict[str, np.ndarray]:
    """A 4 by 4 image, framed, in the middle of its extension."""
    y, x = np.indices((4, 4))
    image = np.stack([40 + 65 * x, 40 + 65 * y, 220 - 30 * (x + y)], axis=-1).astype("uint8")
    options = {"interpolation": "nearest", "border_value": 210, "layout": "HWC"}
    panels = {}
    for border in ("replicate", "reflect", "reflect_101", "wrap", "constant"):
        panel = Image.fromarray(xk.remap(image, square_map(-4.5, 7.5), border=border, **options))
        ImageDraw.Draw(panel).rectangle([SIDE // 3 - 1] * 2 + [2 * SIDE // 3] * 2, outline="black", width=2)
        panels[border] = np.asarray(panel)
    return panels


def coordinates() -> dict[str, np.ndarray]:
    """What the same numbers sample from a 4 by 4 chequerboard with a red first pixel."""
    image = np.repeat(np.uint8(60 + 170 * (np.indices((4, 4)).sum(axis=0) % 2))[..., None], 3, axis=-1)
    image[0, 0] = 220, 50, 50
    options = {"interpolation": "nearest", "border": "constant", "border_value": (170, 200, 240), "layout": "HWC"}
    large = xk.remap(image, square_map(-0.5, 3.5), **options)
    unit = square_map(-1, 1)
    return {
        "src": large,
        "pixel, -1 to 1": xk.remap(image, unit, **options),
        "normalized, -1 to 1": xk.remap(image, unit, coordinates="normalized", **options),
        "..._align_corners, -1 to 1": xk.remap(image, unit, coordinates="normalized_align_corners", **options),
        "offset, half a square in x": xk.remap(large, 0 * unit + (SIDE / 8, 0), coordinates="offset", **options),
    }


if __name__ == "__main__":
    save("remap_borders.png", borders())
    save("remap_coordinates.png", coordinates())
