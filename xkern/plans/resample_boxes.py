"""Boxes and windows: which samples of an axis a resampling reads."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xkern.core import checks
from xkern.core.arrays import view_of
from xkern.core.dtypes import bool_
from xkern.core.view import CPU
from xkern.formulas.taps import PERIODIC, Rule
from xkern.plans.resample_operations import NO_NUMBERS

FARTHEST_EDGE = 2.0**48  # up to here, a float still tells a sixteenth of a pixel
_MOST_EXTENSION = 2**32  # samples beyond the source, each of which takes a tap
_EDGES = {1: "(left, right)", 2: "(left, top, right, bottom)", 3: "(left, top, front, right, bottom, back)"}

Edges: TypeAlias = tuple[float, float]  # of a box along one axis, which is flipped if the second is the smaller


class Crop(NamedTuple):
    """The samples that one axis of a box reads, from `start` up to `stop`. The rule sees no others."""

    start: int
    stop: int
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


def box_edges(name: str, box: Any, src_size: Sequence[int], has_border: bool = False) -> list[Edges]:
    """Returns a box's axes slowest first, while the box names its fastest first. None is the whole source.

    Only a source that `has_border` goes on far enough for a box that lies wholly beyond it.
    """
    if box is None:
        return [(0, length) for length in src_size]
    rank, box = len(src_size), listed(name, box)
    if not checks.is_sequence(box) or len(box[:7]) != 2 * rank:
        error = ValueError if checks.is_sequence(box) else TypeError
        raise error(f"{name} must be {_EDGES[rank]}, got {checks.shown(box)}")
    entry = f"each entry of {name}"
    numbers = [checks.real(entry, each) for each in box]
    if max(map(abs, numbers)) > FARTHEST_EDGE:
        raise ValueError(f"the edges of {name} must be within 2**48 pixels of the origin, got {checks.shown(box)}")
    edges = list(zip(numbers[rank - 1 :: -1], numbers[: rank - 1 : -1], strict=True))
    for length, (left, right) in zip(src_size, edges, strict=True):
        if left == right:
            raise ValueError(f"{name} must not be empty, got {_EDGES[rank]} = {checks.shown(box)}")
        if not length or (not has_border and (max(left, right) <= 0 or min(left, right) >= length)):
            whole = (0,) * rank + tuple(src_size[::-1])
            raise ValueError(
                f"{name} must overlap the source, whose {_EDGES[rank]} is {whole}, got {checks.shown(box)}"
            )
    return edges


def crop(rule: Rule, length: int, size: int, edges: Edges) -> Crop:
    """Returns what `size` outputs read of an axis. Their taps go on beyond the box's edges, up to the source's."""
    left, right = edges
    low, high = edges if left < right else (right, left)
    step = (high - low) / (size or 1)
    overhang = (rule.support * (step if rule.averages and step > 1 else 1) - step - 1) / 2
    start, stop = math.floor(low), math.ceil(high)
    if rule.support > 1 and overhang > 0:
        start, stop = math.floor(low - overhang), math.ceil(high + overhang)
    if rule.averages and stop - start > length + _MOST_EXTENSION and "extended" in rule.options:
        raise ValueError(f"a box that is averaged under a named border must span less than 2**32 pixels, got {edges}")
    if rule.border in PERIODIC:  # rounding must not send a tap to the far end of the crop
        start, stop = (start - 1, stop + 1) if 0 < start and stop < length else (0, length)
    start = min(max(start, 0), length - 1) if length else 0
    stop = min(max(stop, start + 1), length)
    is_exact = left == start and right == stop
    return Crop(start, stop, NO_NUMBERS if is_exact else (left - start, right - start, *NO_NUMBERS[2:]))
