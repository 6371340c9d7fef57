"""`compat.cv2.resize` against OpenCV's."""

import functools

import numpy as np

from benchmarks import peers
from benchmarks.case import Case
from benchmarks.drawn import LONGEST_SIDE, SHORTEST_SIDE, one_of, resized, spread
from xkern.compat import cv2

_TYPES = {"uint8": 0.6, "float32": 0.25, "uint16": 0.1, "float64": 0.05}
_FLAGS = {"LINEAR": 0.4, "AREA": 0.2, "CUBIC": 0.15, "NEAREST": 0.15, "LANCZOS4": 0.1}
_PIXELS = (), (), (3,), (3,), (3,), (4,)


def case(rng: np.random.Generator) -> tuple[str, Case]:
    dtype, flag, pixel = one_of(rng, _TYPES), one_of(rng, _FLAGS), _PIXELS[rng.integers(len(_PIXELS))]
    size = [round(spread(rng, SHORTEST_SIDE, LONGEST_SIDE)) for _ in range(2)]
    new_size, is_crop = resized(rng, size), rng.random() < 0.15
    whole = (rng.random((size[0], size[1] + 9 * is_crop, *pixel), np.float32) * 255).astype(dtype)
    image, interpolation = whole[:, : size[1]], getattr(cv2, f"INTER_{flag}")
    ours, theirs = (
        functools.partial(each.resize, image, tuple(new_size[::-1]), interpolation=interpolation)
        for each in (cv2, peers.opencv())
    )
    shapes = " to ".join("x".join(map(str, each)) for each in (image.shape, new_size))
    label = f"{dtype} {shapes}{', a crop' * is_crop}, {flag.lower()}"
    return label, Case(ours, {"OpenCV": lambda: theirs}, 0, tolerance=1e-3 if image.dtype.kind == "f" else 1)
