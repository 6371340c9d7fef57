"""SciPy's separable filters. Each makes `Passes` from its arguments, and keeps them for the next call."""

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from xkern.compat.ndimage import _combinations as combinations
from xkern.compat.ndimage._arguments import (
    Axes,
    PerAxis,
    axis_index,
    axis_indices,
    borders_of,
    filter_borders,
    frozen,
    on_host,
    per_axis,
)
from xkern.compat.ndimage._arrays import Array, Output, produce, read
from xkern.compat.ndimage._passes import Pass, Passes
from xkern.core.checks import shown
from xkern.core.errors import refusal
from xkern.plans.kernels import LEAST_SIGMA, MOST_TAPS, Kernel, box_kernel, gaussian_kernel, kernel_of

_kept = functools.lru_cache(maxsize=256, typed=True)
_DIFFERENCE, _SECOND_DIFFERENCE = kernel_of(-1, [-1, 0, 1]), kernel_of(-1, [1, -2, 1])
_SOBEL, _PREWITT = kernel_of(-1, [1, 2, 1]), kernel_of(-1, [1, 1, 1])


def _check_length(taps: int) -> None:
    if taps > MOST_TAPS:
        raise refusal(ValueError(f"a kernel may have up to {MOST_TAPS} weights, and this one would have {shown(taps)}"))


def _check_origin(taps: int, origin: int) -> None:
    if not 0 <= taps // 2 + operator.index(origin) < taps:
        raise refusal(
            ValueError(f"origin must be from {-(taps // 2)} to {(taps - 1) // 2} for {taps} taps, got {origin}")
        )


def _placed(weights: bytes, origin: int) -> Kernel:
    """Returns the kernel whose tap number len // 2 + origin lies on the output."""
    taps = len(weights) // 8
    _check_origin(taps, origin)
    return -(taps // 2 + origin), weights


@_kept
def _correlation(rank: int, weights: bytes, axis: int, mode: str, origin: int) -> Passes:
    return Passes(rank, [Pass(axis_index(axis, rank), _placed(weights, origin), borders_of(mode).in_filters)])


def _correlate(
    src: Array, weights: np.ndarray, axis: int, output: Output, mode: str, cval: complex, origin: int
) -> Array:
    def passes(real: np.ndarray) -> Passes:
        if real.ndim != 1 or not real.size:
            raise refusal(RuntimeError(f"weights must be a sequence of at least one number, got shape {real.shape}"))
        return _correlation(src.ndim, real.astype(np.float64).tobytes(), frozen(axis), mode, frozen(origin))

    if weights.dtype.kind != "c":
        return produce(passes(weights).run, src, output, src.shape, cval)
    if src.dtype.kind != "c" and np.iscomplexobj(cval):
        raise refusal(ValueError(f"cval must be real for a real input, got {cval}"))
    return combinations.complex_product(passes(weights.real), passes(weights.imag), src, output, cval)


def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Correlates with `weights` along one axis. A positive `origin` moves them toward the start."""
    taps = on_host(weights)
    conjugates = taps.conj() if taps.dtype.kind == "c" else taps
    return _correlate(read("input", input), conjugates, axis, output, mode, cval, origin)


def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Convolves with `weights` along one axis. A positive `origin` moves them toward the end."""
    taps = on_host(weights)
    if len(taps):
        _check_origin(len(taps), origin)  # as it was given, before it is mirrored
    return _correlate(read("input", input), taps[::-1], axis, output, mode, cval, len(taps) % 2 - 1 - origin)


def _gaussian_pass(axis: int, sigma: float, order: int, border: str, truncate: float, radius: int | None) -> Pass:
    reach = int(truncate * sigma + 0.5) if radius is None else radius
    if not isinstance(reach, int) or reach < 0:
        raise refusal(ValueError(f"the radius must be an integer of at least 0, got {shown(reach)}"))
    if order < 0:
        raise refusal(ValueError(f"order must be at least 0, got {shown(order)}"))
    _check_length(2 * reach + 1)
    if not sigma:
        raise refusal(ZeroDivisionError("sigma must not be 0"))
    return Pass(axis, gaussian_kernel(float(sigma), operator.index(order), reach), border)


@_kept
def _gaussian(
    rank: int,
    axes: Axes,
    sigma: PerAxis[float],
    order: PerAxis[int],
    mode: PerAxis[str],
    truncate: float,
    radius: PerAxis[int | None],
) -> Passes:
    indices = axis_indices(axes, rank)
    count = len(indices)
    sigmas, orders = per_axis("sigma", sigma, count), per_axis("order", order, count)
    borders, radii = filter_borders(mode, count), per_axis("radius", radius, count)
    blurred = [i for i in range(count) if sigmas[i] > LEAST_SIGMA]
    return Passes(
        rank, [_gaussian_pass(indices[i], sigmas[i], orders[i], borders[i], truncate, radii[i]) for i in blurred]
    )


@_kept
def _gaussian1d(
    rank: int, axis: int, sigma: float, order: int, mode: str, truncate: float, radius: int | None
) -> Passes:
    return Passes(
        rank, [_gaussian_pass(axis_index(axis, rank), sigma, order, borders_of(mode).in_filters, truncate, radius)]
    )


def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """Convolves with a Gaussian, or its derivative of some `order`, along one axis."""
    src = read("input", input)
    passes = _gaussian1d(src.ndim, frozen(axis), float(sigma), frozen(order), mode, float(truncate), frozen(radius))
    return produce(passes.run, src, output, src.shape, cval)


def gaussian_filter(
    input: ArrayLike,
    sigma: PerAxis[float],
    order: PerAxis[int] = 0,
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: PerAxis[int | None] = None,
    axes: Axes = None,
) -> Array:
    """Convolves with a Gaussian, or its derivative of some `order`, along each of the `axes`."""
    src = read("input", input)
    passes = _gaussian(
        src.ndim, frozen(axes), frozen(sigma), frozen(order), frozen(mode), float(truncate), frozen(radius)
    )
    return produce(passes.run, src, output, src.shape, cval)


def _box_pass(axis: int, size: int, border: str, origin: int) -> Pass:
    if size < 1:
        raise refusal(RuntimeError(f"size must be at least 1, got {shown(size)}"))
    _check_length(size)
    return Pass(axis, _placed(box_kernel(operator.index(size))[1], origin), border)


@_kept
def _box(rank: int, axes: Axes, size: PerAxis[int], mode: PerAxis[str], origin: PerAxis[int]) -> Passes:
    indices = axis_indices(axes, rank)
    count = len(indices)
    sizes, origins = per_axis("size", size, count), per_axis("origin", origin, count)
    borders = filter_borders(mode, count)
    averaged = [i for i in range(count) if sizes[i] > 1]
    return Passes(rank, [_box_pass(indices[i], int(sizes[i]), borders[i], origins[i]) for i in averaged])


@_kept
def _box1d(rank: int, axis: int, size: int, mode: str, origin: int) -> Passes:
    return Passes(rank, [_box_pass(axis_index(axis, rank), size, borders_of(mode).in_filters, origin)])


def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Takes the mean of `size` samples along one axis."""
    src = read("input", input)
    return produce(_box1d(src.ndim, frozen(axis), frozen(size), mode, frozen(origin)).run, src, output, src.shape, cval)


def uniform_filter(
    input: ArrayLike,
    size: PerAxis[int] = 3,
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: complex = 0.0,
    origin: PerAxis[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """Takes the mean of `size` samples along each of the `axes`."""
    src = read("input", input)
    passes = _box(src.ndim, frozen(axes), frozen(size), frozen(mode), frozen(origin))
    return produce(passes.run, src, output, src.shape, cval)


@_kept
def _edges(rank: int, axis: int, mode: PerAxis[str], smoothing: Kernel) -> Passes:
    across, borders = axis_index(axis, rank), filter_borders(mode, rank)
    others = [Pass(i, smoothing, borders[i]) for i in range(rank) if i != across]
    return Passes(rank, [Pass(across, _DIFFERENCE, borders[across]), *others])


def sobel(
    input: ArrayLike, axis: int = -1, output: Output = None, mode: PerAxis[str] = "reflect", cval: complex = 0.0
) -> Array:
    """Correlates with (-1, 0, 1) along `axis`, and with (1, 2, 1) along every other."""
    src = read("input", input)
    return produce(_edges(src.ndim, frozen(axis), frozen(mode), _SOBEL).run, src, output, src.shape, cval)


def prewitt(
    input: ArrayLike, axis: int = -1, output: Output = None, mode: PerAxis[str] = "reflect", cval: complex = 0.0
) -> Array:
    """Correlates with (-1, 0, 1) along `axis`, and with (1, 1, 1) along every other."""
    src = read("input", input)
    return produce(_edges(src.ndim, frozen(axis), frozen(mode), _PREWITT).run, src, output, src.shape, cval)


@_kept
def _second_differences(rank: int, axes: Axes, mode: PerAxis[str]) -> Sequence[Passes]:
    indices = axis_indices(axes, rank)
    pairs = zip(indices, filter_borders(mode, len(indices)), strict=True)
    return [Passes(rank, [Pass(axis, _SECOND_DIFFERENCE, border)]) for axis, border in pairs]


def laplace(
    input: ArrayLike, output: Output = None, mode: PerAxis[str] = "reflect", cval: complex = 0.0, *, axes: Axes = None
) -> Array:
    """Adds up the second differences along the `axes`."""
    src = read("input", input)
    return combinations.total(_second_differences(src.ndim, frozen(axes), frozen(mode)), src, output, cval)


@_kept
def _derivatives(
    rank: int,
    order: int,
    axes: Axes,
    sigma: PerAxis[float],
    mode: PerAxis[str],
    truncate: float = 4.0,
    radius: PerAxis[int | None] = None,
) -> Sequence[Passes]:
    """Returns a Gaussian's derivative along each of the axes. As in SciPy, each has one mode for all its passes."""
    indices = axis_indices(axes, rank)
    if order == 2 and len(indices) < rank:  # SciPy's Laplacian blurs only these axes, and its gradient all
        sigmas = dict(zip(indices, per_axis("sigma", sigma, len(indices)), strict=True))
        sigma = tuple([sigmas.get(axis, 0) for axis in range(rank)])
    modes: tuple[Hashable, ...] = per_axis("mode", mode, len(indices))
    orders = [tuple([order * (i == axis) for i in range(rank)]) for axis in indices]
    return [
        _gaussian(rank, None, frozen(sigma), *own, truncate, frozen(radius)) for own in zip(orders, modes, strict=True)
    ]


class _Extent(TypedDict, total=False):
    truncate: float
    radius: PerAxis[int | None]


def gaussian_laplace(
    input: ArrayLike,
    sigma: PerAxis[float],
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: complex = 0.0,
    *,
    axes: Axes = None,
    **kwargs: Unpack[_Extent],
) -> Array:
    """Adds up a Gaussian's second derivatives along the `axes`. It also takes `truncate` and `radius`."""
    src, extent = read("input", input), {name: frozen(each) for name, each in kwargs.items()}
    terms = _derivatives(src.ndim, 2, frozen(axes), frozen(sigma), frozen(mode), **extent)
    return combinations.total(terms, src, output, cval)


def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: PerAxis[float],
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: complex = 0.0,
    *,
    axes: Axes = None,
    **kwargs: Unpack[_Extent],
) -> Array:
    """Returns the length of a Gaussian's first derivatives along the `axes`. It also takes `truncate` and `radius`."""
    src, extent = read("input", input), {name: frozen(each) for name, each in kwargs.items()}
    terms = _derivatives(src.ndim, 1, frozen(axes), frozen(sigma), frozen(mode), **extent)
    return combinations.magnitude(terms, src, output, cval)
