"""The coefficients of B-splines, as SciPy finds them for each mode."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from xkern.compat.ndimage._arguments import axis_index, borders_of, frozen, spline_order
from xkern.compat.ndimage._arrays import Array, Output, produce, read
from xkern.compat.ndimage._passes import Pass, Passes
from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.plans.spline import prefilter_kernel

# The coefficients of an image that is not periodic go on beyond its edges. SciPy keeps so many.
MARGINS = {"nearest": 12, "grid-constant": 12}


@functools.lru_cache(maxsize=256)
def _prefilter(
    rank: int, axes: tuple[int, ...], order: int, mode: str, source: DType, result: DType, is_padded: bool
) -> tuple[Passes, DType]:
    """Returns it with the type in which the coefficients are computed."""
    borders, work = borders_of(mode), dtypes.blending(source, result)
    border, margin = (borders.of_taps, MARGINS.get(mode, 0)) if is_padded else (borders.in_prefilter, 0)
    start, weights = prefilter_kernel(order, work)
    return Passes(rank, [Pass(axis, (start - margin, weights), border) for axis in axes], margin), work


def coefficients(src: Array, axes: tuple[int, ...], order: int, mode: str, cval: float, result: DType) -> Array:
    """Returns what is interpolated along these axes for a result of some type, with the mode's margin."""
    if cval and src.dtype.kind in "iu":  # SciPy pads the source before it converts it
        with np.errstate(all="ignore"):
            cval = float(np.array(cval).astype(np.int64).astype(src.dtype))
    passes, work = _prefilter(src.ndim, axes, order, mode, src.dtype, result, True)
    return passes.run(src, work, cval, None)


def _filtered(src: Array, axes: tuple[int, ...], order: int, output: Output, mode: str) -> Array:
    def compute(src: Array, dtype: DType, cval: float, out: Array | None) -> Array:
        result = dtype if dtypes.is_float(dtype) else dtypes.float64
        return _prefilter(src.ndim, axes, order, frozen(mode), src.dtype, result, False)[0].run(src, dtype, cval, out)

    return produce(compute, src, output, src.shape, 0.0)


def spline_filter1d(
    input: ArrayLike, order: int = 3, axis: int = -1, output: Output = np.float64, mode: str = "mirror"
) -> Array:
    """Returns the coefficients of the B-spline that passes through the samples along one axis."""
    order, src = spline_order(order), read("input", input)
    if order < 2:
        return produce(Passes(src.ndim, []).run, src, output, src.shape, 0.0)
    return _filtered(src, (axis_index(axis, src.ndim),), order, output, mode)


def spline_filter(input: ArrayLike, order: int = 3, output: Output = np.float64, mode: str = "mirror") -> Array:
    """Returns the coefficients of the B-spline that passes through the samples, for use with `prefilter=False`."""
    order, src = spline_order(order, least=2), read("input", input)
    return _filtered(src, tuple(range(src.ndim)), order, output, mode)
