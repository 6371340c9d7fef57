"""Interpolation along up to three axes, at positions that stretches, a matrix or coordinates give."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xkern import math as xm
from xkern import post
from xkern.compat.ndimage._arguments import borders_of
from xkern.compat.ndimage._arrays import Array, converted, dense, library_of
from xkern.compat.ndimage._passes import folded
from xkern.compat.ndimage._splines import coefficients
from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.formulas.filters import FILTERS
from xkern.formulas.positions import Domain, confined, within_reach
from xkern.formulas.taps import Rule, Stretch, Taps, below, pick, real, with_border
from xkern.formulas.value import Value, isnan
from xkern.ops.apply import apply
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
# A position is mirrored before it is rounded, which matters only for the ties of order 0.
_MIRRORED = {"reflect_101": Domain(0, -1, beyond="reflect"), "reflect": Domain(-0.5, -0.5, beyond="reflect")}
_FILLED = ("constant", "grid-constant")
_TIES_AWAY = PostOps([post.formula(lambda value: xm.sign(value) * xm.floor(abs(value) + 0.5))])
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
    return _DOMAINS.get(mode) or (None if order else _MIRRORED.get(borders_of(mode).of_taps))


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
def _resize_options(order: int, mode: str, layout: str, source: DType, result: DType) -> RuleOptions:
    rule = with_border(Rule(_taps, (order, _domain(order, mode)), picks=not order), borders_of(mode).of_taps)
    # Only the weights of the lowest orders are exact, and so make ties that rounding errors do not decide.
    has_ties = not dtypes.is_float(result) and (order == 1 or (order == 0 and dtypes.is_float(source)))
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


# Given the samples or coefficients, their layout and margin, the result's dtype, the fill and `out`, it samples them.
Sampler: TypeAlias = Callable[[Array, str, int, DType, float, Array | None], Array]


class Interpolation(NamedTuple):
    """A call in which the source's `axes` give way to the result's `size`. Its other axes stay as they are."""

    spline: Spline
    axes: tuple[int, ...]
    size: Shape
    sampler: Sampler

    def run(self, src: Array, dtype: DType, cval: float, out: Array | None) -> Array:
        """A `Compute`."""
        (order, mode, prefilter), axes, size, sampler = self
        first, end, shape = axes[0], axes[-1] + 1, src.shape
        if dtype.kind == "b":
            return _truncated(self.run(src, dtypes.float64, cval, None))
        if end - first > len(axes):
            return self._gathered(src, dtype, cval, out)
        fill, margin = cval if mode in _FILLED else 0.0, 0
        if fill and (mode == "constant" or not order):
            fill = _rounded(fill, dtype)
        if prefilter and order > 1:
            src, margin = coefficients(src, axes, order, mode, fill, dtype)
        layout = "N" * (first > 0) + "DHW"[first - end :] + "C" * (end < len(shape))
        if first <= 1 and end >= len(shape) - 1:
            return sampler(src, layout, margin, dtype, fill, out)
        result = (*shape[:first], *size, *shape[end:])
        target = None if out is None else out.reshape(folded(result, first, end))
        sampled = sampler(src.reshape(folded(src.shape, first, end)), layout, margin, dtype, fill, target)
        return sampled.reshape(result) if out is None else out

    def _gathered(self, src: Array, dtype: DType, cval: float, out: Array | None) -> Array:
        """Runs on a copy in which the axes that move come last, since a layout has no room for others between them."""
        order = [*[axis for axis in range(src.ndim) if axis not in self.axes], *self.axes]
        last = self._replace(axes=tuple(range(src.ndim - len(self.axes), src.ndim)))
        result = last.run(dense(src.transpose(order)), dtype, cval, None)
        return converted(result.transpose([order.index(axis) for axis in range(src.ndim)]), dtype, out)


def _checked(spline: Spline, axes: tuple[int, ...], size: Shape, sampler: Sampler) -> Interpolation:
    if len(axes) > 3 or len(size) > 3:
        raise NotImplementedError(f"xkern interpolates along at most 3 axes, and {max(len(axes), len(size))} move here")
    return Interpolation(spline, axes, size, sampler)


def stretching(spline: Spline, source: Shape, shape: Shape, numbers: RuleNumbers) -> Interpolation:
    """Each axis moves on its own, by the three numbers that `_taps` reads."""
    axes = tuple(range(len(shape)))
    if spline.interpolates:
        moving = [i for i, (a, b, c) in enumerate(numbers) if b != 1 or a + c or source[i] != shape[i]]
        if len(moving) < len(axes):
            axes = tuple(moving) or axes[-1:]
            shape, numbers = tuple([shape[i] for i in axes]), tuple([numbers[i] for i in axes])

    def sampler(src: Array, layout: str, margin: int, dtype: DType, fill: float, out: Array | None) -> Array:
        options = _resize_options(spline.order, spline.mode, layout, src.dtype, dtype)
        moved = tuple([(a, b, c + margin) for a, b, c in numbers]) if margin else numbers
        return apply(_Resize, options._replace(fill=fill) if fill else options, (src,), (shape, moved), out)

    return _checked(spline, axes, shape, sampler)


def _widened(src: Array, count: int) -> Array:
    """Returns a view with so many more leading axes, along which it is constant."""
    return library_of(src).broadcast_to(src, (2 * _ADDED_REACH + 1,) * count + src.shape)


def warping(spline: Spline, axes: tuple[int, ...], size: Shape, matrix: Matrix) -> Interpolation:
    """The matrix has a column for each axis of `size`. If those are not as many as the `axes`, no others may exist."""
    rank = max(len(axes), len(size), 2)

    def sampler(src: Array, layout: str, margin: int, dtype: DType, fill: float, out: Array | None) -> Array:
        added, lacking = rank - len(axes), rank - len(size)
        rows = [[*row[-2::-1], *[0.0] * lacking, row[-1]] for row in reversed(matrix)]
        if not added and not lacking:
            options = _sampling_options(spline.order, spline.mode, layout, margin, dtype, True)
            return apply(_Warp, options, (src, np.array(rows), None, None, None), (fill, size, None), out)
        rows += [[0.0] * rank + [_ADDED_REACH - margin]] * added
        options = _sampling_options(spline.order, spline.mode, "DHW"[-rank:], margin, dtype, not added)
        arrays = _widened(src, added), np.array(rows), None, None, None
        return apply(_Warp, options, arrays, (fill, (1,) * lacking + size, None)).reshape(size)

    return _checked(spline, axes, size, sampler)


def mapping(spline: Spline, coordinates: Array) -> Interpolation:
    """`coordinates` has a leading entry for each axis of the source, and any shape after that."""
    count, shape = coordinates.shape[0], coordinates.shape[1:]
    rank = max(count, 2)

    def sampler(src: Array, layout: str, margin: int, dtype: DType, fill: float, out: Array | None) -> Array:
        size = shape if len(shape) == rank else (1,) * (rank - 1) + (math.prod(shape),)
        maps: list[Array | None] = [*dense(coordinates).reshape(count, *size)[::-1]]
        if count == 1:
            src, layout = _widened(src, 1), "HW"
            maps.append(_filled_like(maps[0], _ADDED_REACH - margin, out_dtype=coordinates.dtype))
        options = _sampling_options(spline.order, spline.mode, layout, margin, dtype, count > 1)
        arrays, numbers = (src, *maps, None, None)[:5], (fill, None, None)
        if size is shape:
            return apply(_Remap, options, arrays, numbers, out)
        return apply(_Remap, options, arrays, numbers).reshape(shape)

    return _checked(spline, tuple(range(count)), (), sampler)
