"""The geometry of a group-local convolution, in the form that both back ends read.

Padding and dilation exist only here. Kernels get one small table for each axis, whose numbers are bounded by the
arrays' sizes however large the parameters were.
"""

import math
from typing import NamedTuple

import numpy as np

from xkern.core import lru
from xkern.core.view import View

_FAR = 2**62
_CACHED_BYTES = 2 << 20


class FilterAxis(NamedTuple):
    """Tap v of output j lies on the source at j·stride − padding + v·dilation."""

    source: int = 1
    output: int = 1
    taps: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1


class Plan(NamedTuple):
    """Channels are counted per group. There are always three axes, of which any that do nothing come first."""

    batch: int
    groups: int
    in_channels: int
    out_channels: int
    axes: tuple[FilterAxis, ...]
    kept: tuple[int, ...]  # the arrays' spatial axes that the others stand for

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def positions(self) -> int:
        return math.prod(axis.output for axis in self.axes)

    @property
    def weights_per_position(self) -> int:
        return self.in_channels * self.taps * self.out_channels


class Forward(NamedTuple):
    """In all three passes, images have five axes and any strides. The weight is dense, as is each image of the bias."""

    plan: Plan
    src: View
    weight: View
    bias: View | None
    out: View


class DataGradient(NamedTuple):
    plan: Plan
    weight: View
    grad_out: View
    out: View


class WeightGradient(NamedTuple):
    plan: Plan
    src: View
    grad_out: View
    out: View


class Links(NamedTuple):
    """Which `partners` each of the `targets` of an axis meets, and through which taps.

    The targets are the outputs and their partners the source pixels, or the reverse for the data gradient. For a target
    q·period + phase, let base = phase·span − q·step. Its links are the entries with base ≤ key < base + partners. They
    are adjacent, and each leads to the partner key − base, which equals origin + q·step.
    """

    targets: int
    partners: int
    period: int
    span: int
    step: int
    keys: np.ndarray  # ascending, between two sentinels that no target reaches
    taps: np.ndarray
    origins: np.ndarray


def _live_taps(axis: FilterAxis) -> tuple[int, np.ndarray, np.ndarray]:
    """Returns a stride no longer than the source, the taps that ever lie inside, and their origins at that stride."""
    fits = max(axis.stride * axis.output, axis.dilation * axis.taps, axis.padding) < _FAR // 4
    starts = np.arange(axis.taps, dtype=np.int64 if fits else object) * axis.dilation - axis.padding
    first_inside = np.maximum(-(starts // axis.stride), 0)
    met = starts + first_inside * axis.stride
    live = np.flatnonzero((first_inside < axis.output) & (met < axis.source))
    stride = min(axis.stride, axis.source)  # with any longer one, too, a tap is inside at one output only
    return stride, live, (met[live] - first_inside[live] * stride).astype(np.int64)


@lru.cached(_CACHED_BYTES, lambda found: 3 * found.keys.nbytes)
def links(axis: FilterAxis, backward: bool) -> Links:
    stride, taps, origins = _live_taps(axis)
    if backward:
        span = 2 * (axis.output + axis.source // stride + 1)
        phases, origins = origins % stride, -(origins // stride)
        keys = phases * span + origins
        numbers = axis.source, axis.output, stride, span, 1
    else:
        keys, numbers = origins, (axis.output, axis.source, 1, 0, stride)
    order = np.argsort(keys)
    return Links(*numbers, *(np.concatenate([[-_FAR], column[order], [_FAR]]) for column in (keys, taps, origins)))


@lru.cached(_CACHED_BYTES, lambda table: table.nbytes)
def origins_by_tap(axis: FilterAxis) -> np.ndarray:
    """Tap v of output j is inside if origin[v] + j·step is, with the step of the forward `links`."""
    _, taps, origins = _live_taps(axis)
    table = np.full(axis.taps, axis.source, np.int64)
    table[taps] = origins
    return table
