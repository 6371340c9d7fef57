"""Lists of photographs, drawn at random, to a normalised batch. A peer resizes each, and NumPy does the rest."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from benchmarks.case import Case, Peer
from benchmarks.drawn import spread
from benchmarks.drawn.pillow import noise, resizers
from xkern import vision

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SIDES = (160, 224, 224, 224, 256, 299, 384, 512, 640)
_ASPECTS = (4 / 3, 3 / 4, 3 / 2, 2 / 3, 16 / 9, 1)


def _batch(resize: Callable[..., Image.Image], images: list[Image.Image], side: int, places: list[tuple]) -> np.ndarray:
    """Normalises in two steps on planes, which is quicker than the three of torchvision."""
    batch = np.empty((len(images), 3, side, side), np.float32)
    for planes, image, (height, width, top, left) in zip(batch, images, places, strict=True):
        pixels = np.asarray(resize(image, (width, height)))[max(-top, 0) :, max(-left, 0) :][:side, :side]
        if pixels.shape[:2] != (side, side):
            planes[...] = 0
        top, left = max(top, 0), max(left, 0)
        planes[:, top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels.transpose(2, 0, 1)
        planes *= (1 / 255 / np.float32(STD))[:, None, None]
        planes -= (np.float32(MEAN) / np.float32(STD))[:, None, None]
    return batch


def case(rng: np.random.Generator) -> tuple[str, Case]:
    count, side, usual = round(spread(rng, 1, 16)), int(rng.choice(_SIDES)), spread(rng, 300, 2500)
    fit, name = str(rng.choice(["stretch", "crop", "crop", "pad"])), str(rng.choice(["bilinear", "bicubic"]))
    areas, aspects = (usual * rng.uniform(0.7, 1, count)) ** 2, rng.choice(_ASPECTS, count)
    images = [noise(rng, "RGB", int((a * r) ** 0.5), int((a / r) ** 0.5)) for a, r in zip(areas, aspects, strict=True)]
    framing = {"fit": fit, "shorter": side * 8 // 7 if fit == "crop" else None}
    places = [vision.placement((image.height, image.width), side, **framing) for image in images]

    def peer(library: str, make: Callable[[], Callable[..., Image.Image]]) -> Peer:
        return Peer(
            functools.partial(_batch, make(), images, side, places), np.asarray if library == "Pillow" else None
        )

    ours = functools.partial(vision.preprocess, images, side, interpolation=name, mean=MEAN, std=STD, **framing)
    peers = {library: functools.partial(peer, library, make) for library, make in resizers(name.upper()).items()}
    return f"{count} of about {images[0].width}x{images[0].height} to {side}, {fit}, {name}", Case(ours, peers, 0)
