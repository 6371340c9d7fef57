"""Resizing bytes as Pillow does: the operation, and the geometry that both back ends are given."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.view import View
from xkern.formulas.pillow import KERNELS

MOST_PIXEL_BYTES = 4
_FLOAT32 = struct.Struct("f")


class Span(NamedTuple):
    """An axis of `source` samples, whose box starts at `low`. Of the resized axis, `count` outputs are wanted."""

    source: int
    low: float
    scale: float  # samples for each output
    count: int  # type: ignore[assignment]
    first_output: int = 0
    place: int = 0  # of that output, in the result
    first_sample: int = 0  # that the source's array holds


class Picture(NamedTuple):
    rows: Span
    columns: Span
    rows_first: bool  # the height is resized before the width


class ResizePixels(NamedTuple):
    """Resizes each source (H, W, C) of bytes into its own image of `out` (N, H, W, C), in two passes of integer sums.

    A `normalisation` has the numbers of each of three channels. A source then has one channel or three, and `out` has
    packed pixels or packed rows. Without one, `out` is dense bytes, and may have a fourth channel that means nothing.
    """

    interpolation: str
    premultiplies: bool  # by the last channel
    pictures: Sequence[Picture]
    sources: Sequence[View]
    out: View
    normalisation: np.ndarray | None


def single(number: float) -> float:
    """Rounds to float32, in which Pillow holds a box."""
    return float(_FLOAT32.unpack(_FLOAT32.pack(number))[0])


def whole_span(source: int, size: int, low: float, high: float) -> Span:
    return Span(source, low, single(high - low) / size, size)


def is_rows_first(source: Sequence[int], size: Sequence[int]) -> bool:
    """Pillow 13 decides this from the whole image's height and width, whatever the box."""
    return source[0] - size[0] > max(2 * (source[1] - size[1]), 0)


def most_taps(span: Span, interpolation: str) -> int:
    return min(math.ceil(2 * KERNELS[interpolation].radius * max(span.scale, 1)) + 1, span.source)


def reach(span: Span, interpolation: str) -> tuple[int, int]:
    """Returns the first and the end of a run of samples that holds all which are read."""
    radius, start = KERNELS[interpolation].radius * max(span.scale, 1) + 1, span.low + span.first_output * span.scale
    return max(int(start - radius), 0), min(int(start + span.count * span.scale + radius), span.source)
