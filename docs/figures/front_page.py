"""Draws the README's picture with xkern itself: python docs/figures/front_page.py"""

import numpy as np
from PIL import Image
from remap import ROOT, SIDE, save
from warp import turned

import xkern as xk

PALETTE = np.uint8([[35, 45, 90], [60, 140, 170], [240, 170, 70], [250, 240, 215]])


def ripples() -> np.ndarray:
    """Returns a displacement for each pixel."""
    y, x = np.indices((SIDE, SIDE)) / 9
    return 4 * np.stack([np.sin(y), np.cos(x)], axis=-1)


def label_map(photo: np.ndarray) -> np.ndarray:
    """Sorts a small copy's pixels into four classes by brightness, and enlarges those."""
    grey = xk.resample(photo.mean(axis=-1), (SIDE // 6, SIDE // 6), interpolation="area")
    return PALETTE[xk.resample(np.digitize(grey, [60, 125, 180]), (SIDE, SIDE), interpolation="label")]


if __name__ == "__main__":
    photo = xk.resample(Image.open(ROOT / "tests" / "data" / "astronaut.jpg"), (SIDE, SIDE), antialias=True)
    panels = {
        "resample": photo,
        "warp": xk.warp(photo, turned(25, 1.1), border="reflect", layout="HWC"),
        "remap": xk.remap(photo, ripples(), coordinates="offset", layout="HWC"),
        "gaussian": xk.gaussian(photo, 3, layout="HWC"),
        "resample of labels": label_map(photo),
    }
    save("front_page.png", panels)
