"""Ordinary resizes of a Pillow image into another, drawn at random."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

import xkern as xk
from benchmarks.case import Case, Peer
from benchmarks.drawn import LONGEST_SIDE, SHORTEST_SIDE, one_of, resized, spread
from xkern.compat import pillow

_MODES = {"RGB": 0.6, "L": 0.2, "RGBA": 0.14, "LA": 0.02, "I;16": 0.02, "F": 0.02}
_FILTERS = {"BILINEAR": 0.3, "BICUBIC": 0.3, "LANCZOS": 0.22, "NEAREST": 0.1, "BOX": 0.05, "HAMMING": 0.03}


def noise(rng: np.random.Generator, mode: str, width: int, height: int) -> Image.Image:
    """Returns an image with memory of its own, as a decoder would."""
    dtype = {"I;16": np.uint16, "F": np.float32}.get(mode, np.uint8)
    samples = rng.integers(0, 256, (height, width, Image.getmodebands(mode)), np.uint8).astype(dtype)
    return Image.frombytes(mode, (width, height), samples.tobytes())


def resizers(name: str) -> dict[str, Callable[[], Callable[..., Image.Image]]]:
    """Returns each peer's function of an image and a size. pic-scale is tried on one thread and on xkern's number."""

    def of_pic_scale(workers: int) -> Callable[..., Image.Image]:
        import pic_scale

        return functools.partial(pic_scale.resize, resampling=getattr(pic_scale.Resampling, name), workers=workers)

    return {
        "Pillow": lambda: functools.partial(Image.Image.resize, resample=Image.Resampling[name]),
        "pic-scale": lambda: of_pic_scale(1),
        "pic-scale, threads": lambda: of_pic_scale(xk.get_num_threads()),
    }


def case(rng: np.random.Generator) -> tuple[str, Case]:
    mode, name = one_of(rng, _MODES), one_of(rng, _FILTERS)
    width, height = (round(spread(rng, SHORTEST_SIDE, LONGEST_SIDE)) for _ in range(2))
    size = tuple(resized(rng, [width, height]))
    image = noise(rng, mode, width, height)

    def peer(library: str, make: Callable[[], Callable[..., Image.Image]]) -> Peer:
        return Peer(functools.partial(make(), image, size), np.asarray if library == "Pillow" else None)

    ours: Any = functools.partial(pillow.resize, image, size, Image.Resampling[name])
    peers = {library: functools.partial(peer, library, make) for library, make in resizers(name).items()}
    tolerance = {"I;16": 1, "F": 1e-6}.get(mode, 0)
    label = f"{mode} {width}x{height} to {size[0]}x{size[1]} {name.lower()}"
    return label, Case(ours, peers, 0, tolerance=tolerance, checked=lambda: np.asarray(ours()))
