"""Interpolation along up to three axes, at positions that stretches, a matrix or coordinates give."""

import abc
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xkern import math as xm
from xkern import post
from xkern.compat.ndimage._arguments import borders_of
from xkern.compat.ndimage._arrays import Array, converted, dense, library_of
from xkern.compat.ndimage._passes import folded
from xkern.compat.ndimage._splines import MARGINS, coefficients
from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.formulas.filters import FILTERS
from xkern.formulas.positions import Domain, confined, within_reach
from xkern.formulas.taps import Rule, Stretch, Taps, below, pick, real, with_border
from xkern.formulas.value import Value, isnan
from xkern.ops.apply import apply_or_replay
from xkern.ops.binding import pinned
from xkern.ops.fuse import fuse
from xkern.ops.primitive import Shape
from xkern.ops.remap import Remap
from xkern.ops.resizing import ResizeByRule, RuleNumbers, RuleOptions
from xkern.ops.sampling import Options
from xkern.ops.warp import Warp
from xkern.plans.post import NO_POST_OPS, PostOps

_FILTERS = ("nearest_up", "linear", "bspline2", "bspline", "bspline4", "bspline5")  # by order
_DOMAINS = {"constant": Domain(0, -1), "wrap": Domain(0, -1, beyond="wrap")}
# In the periodic modes too a position is folded before it is rounded, which matters only for the ties of order 0.
_PERIODS = {
    "reflect_101": Domain(0, -1, beyond="reflect"),
    "reflect": Domain(-0.5, -0.5, beyond="reflect"),
    "wrap": Domain(0, 0, beyond="wrap"),
}
_FILLED = ("constant", "grid-constant")
_TIES_AWAY = PostOps([post.formula(lambda v: xm.where(abs(v - xm.round(v)) == 0.5, v + xm.sign(v) / 2, v))])
# SciPy casts to bool by truncation. Weights that should add up to 1 may fall just short.
_truncated = fuse(lambda value: abs(value) >= 1 - 2.0**-36)
_filled_like = fuse(lambda like, value: value)
# remap and warp take at least two axes. With this many equal samples on each side, no tap leaves an added one.
_ADDED_REACH = 3

Matrix: TypeAlias = Sequence[Sequence[float]]  # a row for each axis of the source, slowest first, with its offset last


class Spline(NamedTuple):
    """The arguments that all geometric functions share."""

    order: int
    mode: str
    prefilter: bool

    @property
    def interpolates(self) -> bool:
        """Whether a whole position gives its sample, so that an axis that does not move can be left out."""
        return self.prefilter or self.order < 2


class _Resize(ResizeByRule):
    name = "ndimage"


class _Warp(Warp):
    name = "ndimage"


class _Remap(Remap):
    name = "ndimage"


def _domain(order: int, mode: str) -> Domain | None:
    return _DOMAINS.get(mode) or (None if order else _PERIODS.get(borders_of(mode).of_taps))


def _taps(output: Value, axis: Stretch, order: int, domain: Domain | None) -> Taps:
    """The position is (output + a)·b + c for the axis's numbers. Each step is rounded, as in SciPy."""
    before, factor, after = axis.numbers[:3]
    given = (real(output) + before) * factor + after
    if domain:
        given = confined(domain, given, axis.source)
    position = within_reach(given)
    first = below(position if order % 2 else position + 0.5) - order // 2
    taps = pick(first)
    if order:
        taps = Taps(first, first + order + 1, lambda i: FILTERS[_FILTERS[order]].kernel(abs(real(i) - position)))
    return taps._replace(is_outside=isnan(given)) if domain and domain.beyond == "fill" else taps


@functools.cache
def _resize_options(
    order: int, mode: str, layout: str, source: DType, result: DType, is_prefiltered: bool
) -> RuleOptions:
    rule = with_border(Rule(_taps, (order, _domain(order, mode)), picks=not order), borders_of(mode).of_taps)
    # Among coefficients, rounding errors decide every tie.
    has_ties = not (dtypes.is_float(result) or is_prefiltered) and (order > 0 or dtypes.is_float(source))
    return pinned(RuleOptions(rule, layout, result, _TIES_AWAY if has_ties else NO_POST_OPS))


@functools.cache
def _sampling_options(order: int, mode: str, layout: str, margin: int, result: DType, reads_all_taps: bool) -> Options:
    options = Options(_FILTERS[order], borders_of(mode).of_taps, layout=layout, out_dtype=result, margin=margin)
    return pinned(options._replace(domain=_domain(order, mode), as_scipy=True, reads_all_taps=reads_all_taps))


def _rounded(number: float, dtype: DType) -> float:
    """Returns a number as SciPy stores it in a result of this type."""
    if dtypes.is_float(dtype):
        return number
    limits = np.iinfo(dtype)
    return 0 if math.isnan(number) else int(min(max(number + math.copysign(0.5, number), limits.min), limits.max))


class Interpolation(abc.ABC):
    """A call in which some `axes` of a source of some `rank` give way to the result's `size`. The others stay."""

    def __init__(self, spline: Spline, rank: int, axes: tuple[int, ...], size: Shape) -> None:
        if (count := max(len(axes), len(size))) > 3:
            raise NotImplementedError(f"xkern interpolates along at most 3 axes, and {count} move here")
        self._order, self._mode, self._size = spline.order, spline.mode, size
        self._is_prefiltered = spline.prefilter and spline.order > 1
        self._margin = MARGINS.get(spline.mode, 0) if self._is_prefiltered else 0
        self._transposition: list[int] = []
        if axes[-1] - axes[0] >= len(axes):  # a layout has no room for other axes between them, so a copy has them last
            self._transposition = [*[axis for axis in range(rank) if axis not in axes], *axes]
            axes = tuple(range(rank - len(axes), rank))
        self._axes, first, end = axes, axes[0], axes[-1] + 1
        self._layout = "N" * (first > 0) + "DHW"[first - end :] + "C" * (end < rank)
        self._is_folded = first > 1 or end < rank - 1

    @abc.abstractmethod
    def _sample(self, src: Array, dtype: DType, fill: float, out: Array | None) -> Array:
        """Samples the source or its coefficients, which have the call's layout and margin. It need not use `out`."""

    def run(self, src: Array, dtype: DType, cval: float, out: Array | None) -> Array:
        """A `Compute`."""
        if dtype.kind == "b":
            return _truncated(self.run(src, dtypes.float64, cval, None))
        fill, order = cval if self._mode in _FILLED else 0.0, self._transposition
        if fill and (self._mode == "constant" or not self._order):
            fill = _rounded(fill, dtype)
        if order:
            src = dense(src.transpose(order))
        if self._is_prefiltered:
            src = coefficients(src, self._axes, self._order, self._mode, fill, dtype)
        if not (self._is_folded or order):
            return self._sample(src, dtype, fill, out)
        first, end = self._axes[0], self._axes[-1] + 1
        result = self._sample(src.reshape(folded(src.shape, first, end)), dtype, fill, None)
        result = result.reshape(*src.shape[:first], *self._size, *src.shape[end:])
        return converted(result.transpose([*map(order.index, range(src.ndim))]), dtype, out) if order else result


class Stretching(Interpolation):
    """Each axis moves on its own, by the three numbers that `_taps` reads."""

    def __init__(self, spline: Spline, source: Shape, shape: Shape, numbers: RuleNumbers) -> None:
        axes = tuple(range(len(shape)))
        if spline.interpolates:
            moving = [i for i, (a, b, c) in enumerate(numbers) if b != 1 or a + c or source[i] != shape[i]]
            if len(moving) < len(axes):
                axes = tuple(moving) or axes[-1:]
                shape, numbers = tuple([shape[i] for i in axes]), tuple([numbers[i] for i in axes])
        super().__init__(spline, len(source), axes, shape)
        self._numbers = shape, tuple([(a, b, c + self._margin) for a, b, c in numbers]) if self._margin else numbers

    def _sample(self, src: Array, dtype: DType, fill: float, out: Array | None) -> Array:
        options = _resize_options(self._order, self._mode, self._layout, src.dtype, dtype, self._is_prefiltered)
        return apply_or_replay(_Resize, options._replace(fill=fill) if fill else options, (src,), self._numbers, out)


def _widened(src: Array, count: int) -> Array:
    """Returns a view with so many more leading axes, along which it is constant."""
    return library_of(src).broadcast_to(src, (2 * _ADDED_REACH + 1,) * count + src.shape) if count else src


class Warping(Interpolation):
    """The matrix has a column for each axis of `size`. If those are not as many as the `axes`, there are no others."""

    def __init__(self, spline: Spline, rank: int, axes: tuple[int, ...], size: Shape, matrix: Matrix) -> None:
        super().__init__(spline, rank, axes, size)
        count = max(len(axes), len(size))
        self._added, lacking = count - len(axes), count - len(size)  # axes of the source, and of the result
        rows = [[*row[-2::-1], *[0.0] * lacking, row[-1]] for row in reversed(matrix)]
        self._matrix = np.array(rows + [[0.0] * count + [_ADDED_REACH - self._margin]] * self._added)
        self._warped_size = (1,) * lacking + size
        if self._added:
            self._layout = "DHW"[-count:]

    def _sample(self, src: Array, dtype: DType, fill: float, out: Array | None) -> Array:
        options = _sampling_options(self._order, self._mode, self._layout, self._margin, dtype, not self._added)
        arrays, numbers = (_widened(src, self._added), self._matrix, None, None, None), (fill, self._warped_size, None)
        if self._warped_size == self._size:
            return apply_or_replay(_Warp, options, arrays, numbers, out)
        return apply_or_replay(_Warp, options, arrays, numbers).reshape(self._size)


class Mapping(Interpolation):
    """`coordinates` has a leading entry for each axis of the source, and any shape after that."""

    def __init__(self, spline: Spline, coordinates: Array) -> None:
        super().__init__(spline, len(coordinates), tuple(range(len(coordinates))), ())
        self._coordinates = coordinates

    def _sample(self, src: Array, dtype: DType, fill: float, out: Array | None) -> Array:
        points, rank = dense(self._coordinates), src.ndim
        shape, is_shaped = points.shape[1:], points.ndim - 1 == rank > 1
        if not is_shaped:  # they become one row
            points = points.reshape(rank, *(1,) * max(rank - 1, 1), -1)
        if rank == 1:
            middle = _filled_like(points[0], _ADDED_REACH - self._margin, out_dtype=points.dtype)
            layout, arrays = "HW", (_widened(src, 1), points[0], middle, None, None)
        else:
            layout, arrays = self._layout, (src, points[-1], points[-2], points[0] if rank == 3 else None, None)
        options = _sampling_options(self._order, self._mode, layout, self._margin, dtype, rank > 1)
        result = apply_or_replay(_Remap, options, arrays, (fill, None, None), out if is_shaped else None)
        return result if is_shaped else result.reshape(shape)
