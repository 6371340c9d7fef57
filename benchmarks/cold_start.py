"""200 ordinary resizes and remaps, as a new data loader makes them. It prints the CPU seconds that the process took.

It uses only public calls and nothing else of the benchmark, so it also runs against another version of xkern.
"""

import sys
import time

import numpy as np

import xkern as xk

CALLS = 200
PIXELS = (("uint8", 3), ("uint8", 3), ("uint8", 1), ("uint8", 4), ("float32", 1), ("float32", 3))
RESIZES = (
    ("linear", False),
    ("linear", False),
    ("linear", True),
    ("cubic", False),
    ("area", False),
    ("nearest", False),
)
BORDERS = ("replicate", "constant", "reflect_101")


def run(seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(CALLS):
        dtype, channels = PIXELS[rng.integers(len(PIXELS))]
        image = np.ones((*rng.integers(100, 700, 2), channels), dtype)
        size = tuple(rng.integers(64, 512, 2).tolist())
        interpolation, antialias = RESIZES[rng.integers(len(RESIZES))]
        if rng.random() < 0.5:
            xk.resample(image, size, interpolation=interpolation, antialias=antialias, layout="HWC")
        else:
            where = 100 * rng.random((*size, 2), np.float32)
            interpolation, border = interpolation.replace("area", "linear"), BORDERS[rng.integers(len(BORDERS))]
            xk.remap(image, where, interpolation=interpolation, border=border, layout="HWC")


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
    print(time.process_time())
