"""What can be told about an axis's taps without building their table: for CUDA's launches, and for windows.

xkern's own rules are bounded from their sizes. Any other is evaluated, a piece at a time.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import DType, float64, int64
from xkern.core.integers import ceil_div
from xkern.formulas.filters import FILTERS, SPLINE_REACH
from xkern.formulas.graph import record
from xkern.formulas.on_arrays import evaluate
from xkern.formulas.remap import BORDERS
from xkern.formulas.taps import KEPT, PERIODIC, graphs, own_taps, sample_of
from xkern.plans.resample_operations import Axis, Census, Geometry, fixed_order, is_rows_first

_PIECE = 1 << 14  # outputs or taps that are evaluated at once
_CACHED_AXES = 1024  # each entry is a few numbers
_ABSENT = Census(1, 1, 1, 1)


class Envelope(NamedTuple):
    """Before a border folds them, the taps of output o lie from low + slope·o to high + slope·o. A tap has a weight."""

    slope: float
    low: float
    high: float
    width: int  # from an output's first tap to its last, inclusive, at most
    repeats: int  # the most taps of one output that fall on one sample

    def spanned(self, outputs: int) -> int:
        """Returns the most samples that some consecutive outputs reach over."""
        return math.floor(abs(self.slope) * (outputs - 1) + self.high - self.low) + 1

    def outputs_between(self, first: float, last: float, size: int) -> int:
        """Returns the most outputs that have a tap between two samples, which may be infinite."""
        if not self.slope:
            return size
        low, high = sorted(((first - self.high) / self.slope, (last - self.low) / self.slope))
        if math.isfinite(high - low):
            return min(math.floor(min(high - low, size)) + 1, size)
        return max(math.floor(min(max(high, -1), size - 1)) - math.ceil(min(max(low, 0), size)) + 1, 0)


def _rounding_error(farthest: float) -> float:
    """More than rounding can move a position."""
    return 2.0**-20 + 2.0**-46 * farthest


def _own_envelope(axis: Axis, work: DType) -> Envelope:
    (name, coordinates, antialias, beyond), (left, right) = axis.rule.options, axis.numbers[:2]
    left, right = (0, axis.source) if left == right else (left, right)
    slope = (right - left) / axis.size
    widening, centre = max(abs(slope), 1), left + slope / 2 - 0.5 if coordinates == "half_pixel" else 0
    error = _rounding_error(max(abs(left), abs(right)))
    if name == "area":
        covered = abs(slope) + 1
    else:
        covered = 2 * SPLINE_REACH[work] if name == "spline" else FILTERS[str(name)].support
        covered *= widening if antialias else 1
    width = math.floor(covered + error) + 1 if axis.rule.averages else int(covered)
    is_inside = (axis.rule.averages or name == "spline") and beyond != "extended"
    if coordinates == "align_corners":
        slope = (axis.source - 1) / max(axis.size - 1, 1)
    radius = max(covered / 2, name == "nearest") + error
    width, repeats = (min(width, axis.source), 1) if is_inside else (width, width)
    return Envelope(slope, centre - radius, centre + radius, width, repeats)


def _windows(axis: Axis, work: DType, outputs: np.ndarray) -> list[np.ndarray]:
    """`first`, `end` and `is_outside`."""
    return evaluate(graphs(axis.rule, work)[0], outputs, axis.source, axis.size, *axis.numbers)


def _pieces(size: int, length: int = _PIECE) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + length, size)) for start in range(0, size, length))


def _measured_envelope(axis: Axis, work: DType) -> Envelope:
    def with_taps(outputs: np.ndarray) -> list[np.ndarray]:
        first, end, is_outside = _windows(axis, work, outputs)
        return [each[~is_outside & (first < end)] for each in (outputs, first, end)]

    sampled = outputs, first, end = with_taps(np.arange(0, axis.size, ceil_div(axis.size, _PIECE)))
    twice_moved = int(first[-1] + end[-1] - first[0] - end[0]) if len(outputs) else 0
    slope = twice_moved / (2 * int(outputs[-1] - outputs[0])) if twice_moved else 0.0
    low, high, width, beyond = math.inf, -math.inf, 1, 0
    for outputs, first, end in [sampled] if axis.size <= _PIECE else map(with_taps, _pieces(axis.size)):
        if len(outputs):
            low = min(low, float((first - slope * outputs).min()))
            high = max(high, float((end - 1 - slope * outputs).max()))
            width = max(width, int((end - first).max()))
            beyond = max(beyond, -int(first.min()), int(end.max()) - axis.source)
    low, high = (low, high) if low < math.inf else (0, 0)
    error = _rounding_error(max(-low, high) + abs(slope) * axis.size)
    return Envelope(slope, low - error, high + error, width, min(width, beyond + 1) if axis.source > 1 else width)


def _whole(axis: Axis) -> Axis:
    return axis._replace(first_output=0, first_sample=0) if axis.first_output or axis.first_sample else axis


@functools.lru_cache(_CACHED_AXES)
def envelope(axis: Axis, work: DType) -> Envelope:
    """Returns the envelope of the whole axis, even for a window. It leaves out the outputs that are outside."""
    if axis.rule is KEPT:
        return Envelope(1, 0, 0, 1, 1)
    if axis.rule.is_listed:
        start, count = axis.numbers[:2]
        return Envelope(1, start, start + count - 1, int(count), int(count))
    return _own_envelope(axis, work) if axis.rule.formula is own_taps else _measured_envelope(_whole(axis), work)


def _end_windows(axis: Axis, bounds: Envelope) -> list[tuple[int, int]]:
    """Returns the lowest and the highest index that may have a tap, for the lowest output and for the highest."""
    moves = sorted((0, bounds.slope * (axis.size - 1)))
    return [(math.ceil(bounds.low + moved), math.floor(bounds.high + moved)) for moved in moves]


def stray_rim(axis: Axis, bounds: Envelope) -> int:
    """Returns how many samples at each end may get a tap from beyond the envelope, because a border has folded it.

    Mostly there are none: a window that is reflected falls on a part of itself.
    """
    if axis.rule.border not in PERIODIC:
        return 0
    (low, first_high), (last_low, high), top = *_end_windows(axis, bounds), axis.source - 1
    skipped = axis.rule.border == "reflect"  # the edge is repeated, so taps fall one sample nearer to it
    is_near = -low - skipped <= max(first_high, 0) and high - top - skipped <= max(top - last_low, 0)
    overhang = max(-low, high - top, 0)
    return 0 if not overhang or (is_near and axis.rule.border != "wrap") else min(overhang + 1, axis.source)


def transposed_widths(axis: Axis, bounds: Envelope) -> tuple[int, int]:
    """Returns the most taps that fall on a sample inside the source, and on its first or last."""
    if axis.source == 1:
        return 0, axis.size * bounds.repeats
    inner = bounds.outputs_between(0, 0, axis.size)
    if axis.rule.border in PERIODIC:
        (low, _), (_, high) = _end_windows(axis, bounds)
        most = min(inner * ((high - low) // (axis.source - 1) + 2), axis.size * bounds.width)
        return most, most
    ends = (-math.inf, 0), (axis.source - 1, math.inf)
    return inner, max(bounds.outputs_between(first, last, axis.size) for first, last in ends) * bounds.repeats


def reach(axis: Axis, edges: np.ndarray) -> list[tuple[int, int]]:
    """Returns the first sample and the end that each run of outputs reads. Under "wrap" the end may be beyond the axis.

    It holds in either working type, for a rule whose windows move steadily.
    """
    first, end, _ = _windows(axis, float64, np.stack([edges[:-1], edges[1:] - 1]))
    return [*map(functools.partial(_folded_run, axis), first.min(axis=0).tolist(), end.max(axis=0).tolist())]


def _folded_run(axis: Axis, first: int, end: int) -> tuple[int, int]:
    length, border = axis.source, axis.rule.border
    if border not in PERIODIC or 0 <= first < end <= length:
        return min(max(first, 0), length - 1), min(max(end, 1), length)
    if end - first >= length:
        return 0, length
    if border == "wrap":
        return first % length, first % length + end - first
    (samples,) = evaluate(
        record(sample_of, *[int64] * 5), np.arange(first, end), length, 0, length, BORDERS.index(border)
    )
    return int(samples.min()), int(samples.max()) + 1


@functools.lru_cache(_CACHED_AXES)
def census(axis: Axis, work: DType, transposed: bool) -> Census:
    """Exact, at the cost of evaluating every weight."""
    weight, fixed = graphs(axis.rule, work)[1], (axis.source, axis.size, *axis.numbers)
    taps = most = readers = 0
    samples, counts = [], []
    for outputs in _pieces(axis.size, max(_PIECE // envelope(axis, work).width, 1)):
        first, end, is_outside = _windows(axis, work, outputs[:, None])
        own = np.zeros(len(outputs), np.int64)
        for offsets in _pieces(max(int((end - first).max()), 1)):
            indices = first + offsets
            has_weight = (indices < end) & (evaluate(weight, indices, outputs[:, None], *fixed)[0].astype(work) != 0)
            has_weight = np.where(is_outside, (offsets == 0) & (not transposed), has_weight)
            own += has_weight.sum(axis=1)
            read = np.where(is_outside, 0, indices.clip(0, axis.source - 1))[has_weight]
            distinct, times = np.unique(read.astype(np.min_scalar_type(axis.source)), return_counts=True)
            samples.append(distinct)
            counts += [times.astype(np.uint32)] if transposed else []
        taps, most, readers = taps + int(own.sum()), max(most, int(own.max())), readers + int(np.count_nonzero(own))
    read = np.concatenate(samples)
    if transposed:
        return Census(axis.source, taps, readers, int(np.bincount(read, np.concatenate(counts), 1).max()))
    return Census(axis.size, taps, len(np.unique(read, return_counts=True)[0]), most)  # plain, it imports numpy.ma


def _fewest(axis: Axis, bounds: Envelope) -> tuple[int, int]:
    """Bounds the taps and the samples read from below, for an own rule. Common shrinks then need no census."""
    (name, coordinates, antialias, _), (left, right), step = axis.rule.options, axis.numbers[:2], abs(bounds.slope)
    if coordinates != "half_pixel" or not 0 <= min(left, right) <= max(left, right) <= axis.source:
        return axis.size, 0
    if axis.rule.averages:
        # Every sample has a weight, but for rounding at a box's ends. A triangle over 3 samples long holds 3.
        used = math.floor(abs(right - left)) - 1 if left != right else axis.source
        return max(axis.size, used, 3 * axis.size - 4 if antialias and step > 1.625 else 0), max(used, 0)
    if name in ("nearest", "linear") or axis.source < 4 or abs(right - left) not in (0, axis.source):
        return axis.size, 0
    # An output has the 4 taps around it, unless it falls on a sample, as at most one in each period does.
    lost = 3 * math.gcd(axis.source, axis.size)
    return max(axis.size, 4 * axis.size - lost), max(math.floor((axis.size - 1) * min(step, 4)) - 1 - lost, 0)


def _census_bounds(axis: Axis, work: DType, transposed: bool) -> tuple[Census, Census]:
    """Below and above the true one."""
    bounds, is_own = envelope(axis, work), axis.rule.formula is own_taps and "edge" in axis.rule.options
    (taps, used), most_taps = _fewest(axis, bounds) if is_own else (0, 0), axis.size * bounds.width
    if transposed:
        lower = Census(axis.source, taps, axis.size * is_own, ceil_div(taps, axis.source))
        return lower, Census(axis.source, most_taps, axis.size, max(transposed_widths(axis, bounds)))
    lower = Census(axis.size, taps, used, ceil_div(taps, axis.size))
    return lower, Census(axis.size, most_taps, min(axis.source, most_taps), bounds.width)


def rows_first(geometry: Geometry) -> bool:
    """Returns the order of the whole call's sums. Weights are evaluated only if the sizes leave it in doubt."""
    if geometry.rows_first is not None:
        return geometry.rows_first
    if (order := fixed_order([axis.rule for axis in geometry.axes], geometry.transposed)) is not None:
        return order
    rows, arguments = [_whole(axis) for axis in geometry.axes[:-1]], (geometry.work, geometry.transposed)
    absent = [_ABSENT] * (2 - len(rows))
    bounds = [_census_bounds(axis, *arguments) for axis in rows]
    surely, possibly = (is_rows_first(*absent, *[pair[side] for pair in bounds]) for side in (0, 1))
    return surely or (possibly and is_rows_first(*absent, *[census(axis, *arguments) for axis in rows]))
