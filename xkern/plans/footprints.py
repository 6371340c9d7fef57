"""Which samples of its source a warp or a map reads. Axes come slowest first, in the matrices too."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xkern.core.dtypes import float64
from xkern.formulas.filters import FILTERS, SPLINE_REACH
from xkern.formulas.positions import FARTHEST, Placing

Box: TypeAlias = Sequence[tuple[int, int]]  # for each axis, the first output and the end

# A position may be off by this, for its rounding to a fixed point, plus this share of its terms, for theirs.
_SLACK = 2.0**-20  # pixels
_RELATIVE_SLACK = 2.0**-28
_LEAST_DIVISOR = 2.0**-20  # as a share of its terms. Nearer to the horizon, a position may be anywhere
_HORIZON_CELLS = 16  # along each axis of a box that the horizon crosses
_WORST_CONDITION = 1e6  # of a matrix whose inverse is trusted to well within a pixel


class Reach(NamedTuple):
    """What a window holds along one axis: runs of the source's samples, end to end. Or, with none, a single zero."""

    runs: tuple[tuple[int, int], ...]
    start: int = 0  # the index by which the operator knows its first sample

    @property
    def length(self) -> int:
        return sum(end - first for first, end in self.runs) or 1


def _radius(interpolation: str) -> float:
    """Sample i is read from positions at up to this distance, whichever type the source turns out to have."""
    filter = FILTERS[interpolation]
    return filter.support / 2 + (SPLINE_REACH[float64] + 1 if filter.prefiltered else 0)


def reach_of_map(entries: np.ndarray, placing: Placing, border: str, length: int, outputs: int) -> Reach:
    """Returns what a map's entries for an axis read of its `length` samples. The result has `outputs` along it."""
    ends = np.nan_to_num([float(extreme.reduce(entries, axis=None)) for extreme in (np.fmin, np.fmax)])
    ends = ends.clip(-FARTHEST, FARTHEST)
    if placing.coordinates == "offset":
        ends[1] += outputs - 1
    elif placing.coordinates == "normalized":
        ends = (ends + 1) * length / 2 - 0.5
    elif placing.coordinates == "normalized_align_corners":
        ends = (ends + 1) * (length - 1) / 2
    margin = _radius(placing.interpolation) + _SLACK * (length + abs(ends).max())  # kernels may scale in float32
    return _folded(border, math.ceil(ends[0] - margin), math.floor(ends[1] + margin) + 1, length)


class Footprints:
    """`matrices` is as the user gives it, with a leading K."""

    def __init__(
        self, matrices: np.ndarray, src_size: Sequence[int], interpolation: str, border: str, samples: int
    ) -> None:
        rank = len(src_size)
        square, order = np.tile(np.eye(rank + 1), (len(matrices), 1, 1)), [*reversed(range(rank)), rank]
        square[:, : matrices.shape[1]] = matrices
        self.matrices, self._src_size, self._border = square[:, order][:, :, order], src_size, border
        self._radius = _radius(interpolation)
        self._spread = (1 - 1 / samples) / 2  # of an output's samples about its centre

    @functools.cached_property
    def _inverses(self) -> list[np.ndarray | None]:
        return list(map(_affine_inverse, self.matrices))

    def reaches(self, which: slice, box: Box) -> list[Reach]:
        """Returns the window that the matrices `which` read for the outputs in `box`."""
        return self._window(*self._bounds(self.matrices[which], *self._corners_of(box)))

    def _window(self, first: Sequence[float], end: Sequence[float]) -> list[Reach]:
        return list(map(functools.partial(_folded, self._border), first, end, self._src_size))

    def _corners_of(self, box: Box) -> np.ndarray:
        """Returns the positions of its first sample and its last."""
        return np.array(box).T + [[-self._spread], [self._spread - 1]]

    def reaches_and_reads(self, which: slice, box: Box) -> tuple[list[Reach], "Reads | None"]:
        """Also returns, if that can be told, which parts of the window are read."""
        low, high = self._corners_of(box)
        first, end = self._bounds(self.matrices[which], low, high)
        reaches = self._window(first, end)
        is_inside = all(0 <= a and b <= n for a, b, n in zip(first, end, self._src_size, strict=True))
        inverses = self._inverses[which]
        if (self._border != "constant" and not is_inside) or any(each is None for each in inverses):
            return reaches, None
        return reaches, Reads(np.array(inverses), low, high, self._radius)

    def _bounds(self, matrices: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[list[float], list[float]]:
        """Returns, for each axis, the first index of a tap before it is folded, and the end. They may be infinite."""
        first, end = self._of_cells(matrices, low[None], high[None])
        if self._border == "constant" and not np.isfinite(first).all():
            steps = np.indices((_HORIZON_CELLS,) * len(low)).reshape(len(low), -1).T
            cell = (high - low) / _HORIZON_CELLS
            first, end = self._of_cells(matrices, low + steps * cell, low + (steps + 1) * cell)
        return first.min(axis=(0, 1)).tolist(), end.max(axis=(0, 1)).tolist()

    def _of_cells(self, matrices: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bounds each matrix's image of each cell. Unless the horizon crosses it, that lies among its corners'."""
        corners = np.where(_corners(low.shape[1]), high[:, None], low[:, None])
        points = np.concatenate([corners, np.ones((*corners.shape[:2], 1))], axis=2)
        with np.errstate(all="ignore"):
            rows = matrices.transpose(0, 2, 1)[:, None]
            found, terms = points @ rows, abs(points) @ abs(rows)
            scaled, divisor, least = found[..., :-1], found[..., -1:], _LEAST_DIVISOR * terms[..., -1:]
            positions = scaled / divisor
            margin = self._radius + _SLACK + _RELATIVE_SLACK * terms[..., :-1] / abs(divisor)
            first, end = np.ceil(positions - margin).min(axis=2), np.floor(positions + margin).max(axis=2) + 1
            is_bounded = ((divisor > least).all(axis=2) | (divisor < -least).all(axis=2)) & np.isfinite(first + end)
            first, end = np.where(is_bounded, first, -np.inf), np.where(is_bounded, end, np.inf)
            if self._border != "constant":
                return first, end
            far = 2 * (np.array(self._src_size) + self._radius) * (abs(divisor) + least)
            is_far = (scaled > far).all(axis=2) | (scaled < -far).all(axis=2)
        misses = (is_far | (end <= 0) | (first >= self._src_size)).any(axis=2, keepdims=True)
        nowhere = np.array(self._src_size, float)  # so that the others' bounds prevail
        return np.where(misses, nowhere, first), np.where(misses, 0, end)


class Reads(NamedTuple):
    """A turned box misses the corners of its bounds. This takes boxes of the source back among the outputs."""

    inverses: np.ndarray
    low: np.ndarray
    high: np.ndarray
    radius: float

    def any_of(self, first: np.ndarray, end: np.ndarray) -> np.ndarray:
        linear, shift = self.inverses[:, :-1, :-1].transpose(0, 2, 1), self.inverses[:, None, :-1, -1]
        centres, halves = (first + end - 1) / 2 @ linear + shift, ((end - first) / 2 + self.radius) @ abs(linear)
        meets = (centres + halves + 1 >= self.low) & (centres - halves - 1 <= self.high)
        return np.asarray(meets.all(axis=2).any(axis=0))


@functools.cache
def _corners(rank: int) -> np.ndarray:
    return np.array(list(itertools.product((False, True), repeat=rank)))


def _affine_inverse(matrix: np.ndarray) -> np.ndarray | None:
    is_affine = not matrix[-1, :-1].any() and matrix[-1, -1] == 1 and (abs(matrix) < FARTHEST).all()
    return np.linalg.inv(matrix) if is_affine and np.linalg.cond(matrix[:-1, :-1]) < _WORST_CONDITION else None


def _folded(border: str, first: float, end: float, length: int) -> Reach:
    """Returns a window in which the border's rule, applied to the window, finds the same samples as in the source.

    It is never mirrored, which would reverse the order of the spline's sums.
    """
    if border == "constant":
        low, high = int(min(max(first, 0), length)), int(min(max(end, 0), length))
        return Reach(((low, high),), low) if low < high else Reach(())
    if border == "replicate":
        low, high = int(min(max(first, 0), length - 1)), int(min(max(end, 1), length))
        return Reach(((low, high),), low)
    if not (end - first < length - 2 and max(-first, end) < FARTHEST / 2):
        return Reach(((0, length),))
    repeats_edge = border == "reflect"
    period = length if border == "wrap" else 2 * length - 2 * (not repeats_edge)
    base = math.floor(first / period) * period
    low, high = int(first) - base, int(end) - base
    if high <= length:
        return Reach(((low, high),), base + low)
    if border == "wrap":
        return Reach(((low, length), (0, high - length)), base + low)
    mirror = period - repeats_edge  # index i of the mirrored copy is sample mirror - i
    if low < length:
        low = min(low, mirror - (high - 1))
        return Reach(((low, length),), base + low)
    low, high = max(0, mirror - (high - 1)), max(mirror - low + 1, high - period)
    return Reach(((low, high),), base + period - low)
