"""Boxes and windows: which samples of an axis a resampling reads."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core import checks
from xkern.core.arrays import view_of
from xkern.core.dtypes import bool_
from xkern.core.view import CPU
from xkern.plans.resample_operations import NO_NUMBERS

FARTHEST_EDGE = 2.0**48  # up to here, a float still tells a sixteenth of a pixel
_EDGES = {1: "(left, right)", 2: "(left, top, right, bottom)", 3: "(left, top, front, right, bottom, back)"}


class Crop(NamedTuple):
    """One axis of a box. The rule sees only the samples from `start` up to `stop`."""

    start: int
    stop: int
    length: float  # of the box itself
    numbers: tuple[float, ...] = NO_NUMBERS  # the box's edges, counted from `start`, unless they are those samples'


class Window(NamedTuple):
    """A part of a forward call, with the whole call's bits. Each field has an entry for each spatial axis.

    The source holds the samples from `src_start` on, of a whole that is `src_size`: at least those of `reach`.
    """

    src_size: tuple[int, ...]
    src_start: tuple[int, ...]
    out_start: tuple[int, ...]
    out_size: tuple[int, ...]


def listed(name: str, given: Any) -> Any:
    """Returns an array of numbers as nested lists, and anything else as it is."""
    if isinstance(given, tuple | list | range) or not hasattr(given, "shape"):
        return given
    if type(given) is np.ndarray and given.dtype.kind in "iuf" and given.itemsize <= 8:
        return given.tolist()
    view = view_of(name, given)
    if view.place != CPU:
        raise ValueError(f"{name} must be on the host, where the call is planned; pass to_device({name}, 'cpu')")
    if view.dtype == bool_:
        raise TypeError(f"{name} must hold numbers, got bool")
    return view.to_numpy().tolist()


def crops_of(name: str, box: Any, src_size: Sequence[int]) -> tuple[Crop, ...]:
    """Returns a box's axes slowest first, while the box names its fastest first. None is the whole source."""
    if box is None:
        return tuple([Crop(0, length, length) for length in src_size])
    rank, box = len(src_size), listed(name, box)
    if not checks.is_sequence(box) or len(box[:7]) != 2 * rank:
        error = ValueError if checks.is_sequence(box) else TypeError
        raise error(f"{name} must be {_EDGES[rank]}, got {checks.shown(box)}")
    entry = f"each entry of {name}"
    edges, crops = [checks.real(entry, each) for each in box], []
    if max(map(abs, edges)) > FARTHEST_EDGE:
        raise ValueError(f"the edges of {name} must be within 2**48 pixels of the origin, got {checks.shown(box)}")
    for length, left, right in zip(src_size, edges[rank - 1 :: -1], edges[: rank - 1 : -1], strict=True):
        start, stop = max(math.floor(min(left, right)), 0), min(math.ceil(max(left, right)), length)
        if left == right:
            raise ValueError(f"{name} must not be empty, got {_EDGES[rank]} = {checks.shown(box)}")
        if start >= stop:
            whole = (0,) * rank + tuple(src_size[::-1])
            raise ValueError(
                f"{name} must overlap the source, whose {_EDGES[rank]} is {whole}, got {checks.shown(box)}"
            )
        numbers = NO_NUMBERS if left == start and right == stop else (left - start, right - start, *NO_NUMBERS[2:])
        crops.append(Crop(start, stop, abs(right - left), numbers))
    return tuple(crops)
