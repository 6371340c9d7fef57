"""Draws the picture of docs/warp.md with warp itself: python docs/figures/warp.py"""

import numpy as np
from PIL import Image
from remap import ROOT, SIDE, save

import xkern as xk


def turned(degrees: float, step: float) -> np.ndarray:
    """About the middle. `step` is the source pixels from one output pixel to the next."""
    cos, sin = step * np.cos(np.radians(degrees)), step * np.sin(np.radians(degrees))
    linear, middle = np.array([[cos, -sin], [sin, cos]]), np.full(2, (SIDE - 1) / 2)
    return np.column_stack([linear, middle - linear @ middle])


if __name__ == "__main__":
    whole = Image.open(ROOT / "tests" / "data" / "astronaut.jpg")
    photo = xk.resample(whole, (SIDE, SIDE), antialias=True, layout="HWC")
    homography = [[1.5, 0.25, -40], [0, 1.9, -25], [0, 0.0035, 1]]
    warps = {
        "src": (np.eye(2, 3), {}),
        "affine": (turned(25, 1.1), {"border_value": 210}),
        "projective": (homography, {"border_value": 210}),
        "shrunk, wrap": (turned(10, 4), {"border": "wrap"}),
        "the same, samples=4": (turned(10, 4), {"border": "wrap", "samples": 4}),
    }
    save("warp.png", {name: xk.warp(photo, matrix, layout="HWC", **more) for name, (matrix, more) in warps.items()})
