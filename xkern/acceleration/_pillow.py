"""Which calls of Pillow's `Image.resize` are taken."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL
from PIL import Image

from xkern.acceleration import thresholds
from xkern.acceleration.routing import SLOWER, UNUSUAL, Verdict, replace
from xkern.acceleration.thresholds import SHORTEST_SIDE
from xkern.compat import pillow
from xkern.plans.pillow_operations import is_rows_first

_FILTERS = dict(enumerate(("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")))
_WHOLE = frozenset([int, np.int32, np.int64])
_REAL = _WHOLE | {float, np.float32, np.float64}
_SMALL = thresholds.floor("PIL.")
_TALL = 100  # times its width. Some releases before 13 resize such an image's height first
_OTHER_ORDER = "Pillow before 13 resizes the two axes in the other order"


def _holds(given: Any, count: int, types: frozenset[type]) -> bool:
    return type(given) in (tuple, list) and len(given) == count and types.issuperset(map(type, given))


def _factors(size: Sequence[int], box: Sequence[float], gap: float) -> tuple[int, int]:
    """Returns the whole factors by which a `reducing_gap` has the image shrunk first."""
    return int((box[2] - box[0]) / size[0] / gap) or 1, int((box[3] - box[1]) / size[1] / gap) or 1


def _judge(
    self: Image.Image, size: Any = None, resample: Any = None, box: Any = None, reducing_gap: Any = None,
    *more: object, **others: object,
) -> Verdict:  # fmt: skip
    if not _holds(size, 2, _WHOLE):
        return UNUSUAL
    (width, height), new_width, new_height = self.size, int(size[0]), int(size[1])
    if width * height + new_width * new_height < _SMALL or min(width, height, new_width, new_height) < SHORTEST_SIDE:
        return SLOWER
    if more or others or not (resample is None or isinstance(resample, int)) or type(resample) is bool:
        return UNUSUAL
    left, top, right, bottom = edges = (0, 0, width, height) if box is None or not _holds(box, 4, _REAL) else box
    if not (box is None or edges is box) or not (0 <= left < right <= width and 0 <= top < bottom <= height):
        return UNUSUAL
    if (name := _FILTERS.get(pillow.BICUBIC if resample is None else resample)) is None:
        return UNUSUAL
    name, across, down = "nearest" if self.mode in ("1", "P") else name, 1, 1
    if reducing_gap is not None:
        if type(reducing_gap) not in _REAL or not reducing_gap >= 1 or name == "nearest" or self.mode in ("LA", "RGBA"):
            return UNUSUAL
        across, down = _factors(size, edges, reducing_gap)
        if across * down > 1 and (left, top, math.ceil(right), math.ceil(bottom)) != (0, 0, width, height):
            return UNUSUAL
    before, after = int((right - left) * (bottom - top)) // (across * down), new_width * new_height
    kind = "PIL.Image.Image.resize", name, "growing" if after > before else "shrinking", self.mode
    is_crop = (right - left, bottom - top) == (new_width, new_height)
    if is_crop or not thresholds.pays(kind, after if name == "nearest" else max(before, after)):
        return SLOWER
    source = -(-height // down), -(-width // across)
    if int(PIL.__version__.partition(".")[0]) < 13 and name != "nearest":
        if is_rows_first(source, (new_height, new_width)) or source[0] > _TALL * source[1]:
            return _OTHER_ORDER
    self.load()  # which may turn a TIFF file's image
    return None if self.size == (width, height) else UNUSUAL


def _resize(
    self: Image.Image,
    size: Sequence[int],
    resample: int | None = None,
    box: Sequence[float] | None = None,
    reducing_gap: float | None = None,
) -> Image.Image:
    edges = box or (0, 0, *self.size)
    if reducing_gap is not None and (factors := _factors(size, edges, reducing_gap)) != (1, 1):
        self, box = Image.Image.reduce(self, factors), (0, 0, edges[2] / factors[0], edges[3] / factors[1])
    return pillow.resize(self, size, resample, box)


def install(undo: contextlib.ExitStack) -> None:
    replace(undo, "pillow", "PIL.Image:Image.resize", _judge, _resize)
