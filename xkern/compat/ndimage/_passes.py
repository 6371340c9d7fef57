"""Runs one-dimensional kernels along the axes of an array of any rank, with the casts that SciPy makes between them."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from xkern import math as xm
from xkern import post
from xkern.compat.ndimage._arrays import Array, converted
from xkern.core import dtypes
from xkern.core.dtypes import DType, float32, float64
from xkern.formulas.expression import Term
from xkern.ops.apply import apply
from xkern.ops.binding import pinned
from xkern.ops.filtering import FilterByKernels, KernelOptions
from xkern.ops.primitive import Shape
from xkern.plans.kernels import IDENTITY, Kernel
from xkern.plans.post import NO_POST_OPS, PostOps

MOST_CHANNELS = 4  # Up to so many elements after the last filtered axis are a pixel's channels. More are a row.
_WHOLE_IN_FLOAT32 = 2**22  # with room for the fraction that wrapping adds
# A sum that should be whole may fall just short, and truncation would then take a level off a flat image. So it is
# first moved away from zero by more than its rounding error: an amount, and a share of itself.
_NO_NUDGE, _BYTE_NUDGE, _WIDE_NUDGE = (0.0, 0.0), (2.0**-11, 0.0), (2.0**-36, 2.0**-49)


class Pass(NamedTuple):
    axis: int
    kernel: Kernel
    border: str


class _Filter(FilterByKernels):
    name = "ndimage"


class _Step(NamedTuple):
    """One call of the primitive, for the axes from `first` up to `end`."""

    first: int
    end: int
    options: KernelOptions
    kernels: tuple[Kernel | None, ...]
    dtype: DType  # that the result is then viewed as


class _Weights(NamedTuple):
    are_whole: bool
    keep_constants: bool  # they add up to 1
    gain: float  # the sum of their magnitudes


@functools.lru_cache(maxsize=256)
def _survey(weights: bytes) -> _Weights:
    numbers = memoryview(weights).cast("d").tolist()
    return _Weights(all(map(float.is_integer, numbers)), abs(sum(numbers) - 1) < 1e-12, sum(map(abs, numbers)))


@functools.cache
def _cast(itemsize: int, nudge: tuple[float, float]) -> PostOps:
    """C's cast as SciPy meets it, to a signed type: the fraction is dropped, and then the bits that do not fit."""
    modulus, (amount, share) = 2.0 ** (8 * itemsize), nudge

    def stored(value: Term) -> Term:
        if amount:
            size = xm.floor(xm.fma(abs(value), 1 + share, amount))
            value = xm.where(value < 0, -size, size)
        return xm.fma(xm.floor(xm.fma(value, 1 / modulus, 0.5)), -modulus, value)

    return PostOps([post.formula(stored)])


@functools.cache
def _options(
    layout: str, borders: tuple[str, ...], dtype: DType, nudge: tuple[float, float], work: DType
) -> KernelOptions:
    if dtypes.is_float(dtype):
        return pinned(KernelOptions(layout, borders, dtype, NO_POST_OPS, work == float64))
    post_ops = _cast(dtype.itemsize, nudge)
    return pinned(KernelOptions(layout, borders, dtypes.signed(dtype.itemsize), post_ops, work == float64))


def _arithmetic(
    weights: Sequence[_Weights], source: DType, result: DType, is_filled: bool
) -> tuple[DType, tuple[float, float]]:
    """Returns the working type, and the nudge before a cast."""
    if dtypes.is_float(result):
        return dtypes.blending(source, result), _NO_NUDGE
    gain = math.prod([max(each.gain, 1) for each in weights])
    if dtypes.is_float(source) or is_filled:
        return float64, _WIDE_NUDGE
    if all([each.are_whole for each in weights]):
        fits = gain * 256**source.itemsize <= _WHOLE_IN_FLOAT32 and result.itemsize < 8
        return float32 if fits else float64, _NO_NUDGE
    # Where a result may wrap, an error of one level could become one of the whole range.
    if (
        source.itemsize == 1
        and result == source
        and gain < 1 + 1e-12
        and all([each.keep_constants for each in weights])
    ):
        return float32, _BYTE_NUDGE
    return float64, _WIDE_NUDGE


def _paired(passes: Sequence[Pass], rank: int, has_channels: bool) -> list[Sequence[Pass]]:
    """Groups passes whose order is free. The two along the rows and columns of an image share a call."""
    ordered, columns = sorted(passes), rank - 1 - has_channels
    if [each.axis for each in ordered[-2:]] == [columns - 1, columns]:
        return [*zip(ordered[:-2]), ordered[-2:]]
    return [*zip(ordered)]


class Passes:
    """A separable filter for arrays of some rank. Its passes are in SciPy's order."""

    def __init__(self, rank: int, passes: Sequence[Pass], margin: int = 0) -> None:
        """With a `margin`, the result is so much longer at both ends of each filtered axis, and gets no `out`."""
        self._rank, self._passes, self._margin = rank, passes, margin
        self._has_fill = any([each.border == "constant" for each in passes])
        self._may_have_channels = all([each.axis < rank - 1 for each in passes])
        self._steps: dict[tuple[DType, DType, bool, bool], list[_Step]] = {}

    def _plan(self, source: DType, result: DType, has_channels: bool, is_filled: bool) -> list[_Step]:
        passes, rank, result = self._passes, self._rank, dtypes.uint8 if result == dtypes.bool_ else result
        weights = [_survey(each.kernel[1]) for each in passes]
        work, nudge = _arithmetic(weights, source, result, is_filled)
        if dtypes.is_float(result):  # SciPy pads the input of each pass with cval, and xkern pads only the source
            casts, is_ordered = False, is_filled and not all([each.keep_constants for each in weights])
        else:  # whole numbers wrap alike whether that is done once or after each pass
            casts = is_ordered = nudge != _NO_NUDGE or result == dtypes.uint64
        groups, steps = [*zip(passes)] if is_ordered else _paired(passes, rank, has_channels), []
        for group in groups:
            axes, kernels, borders = zip(*group, strict=True)
            first, end, dtype = axes[0], axes[-1] + 1, result if casts or group is groups[-1] else work
            is_interleaved = has_channels and end == rank - 1
            has_batch = first > 0
            if end < rank and not is_interleaved:  # all later axes make up one row, which is left alone
                kernels, borders = (*kernels, None), (*borders, "replicate")
            elif len(kernels) == 1 and has_batch:  # the rows of an image are filtered together, and a batch's are not
                kernels, borders, has_batch = (None, *kernels), ("replicate", *borders), False
            layout = "N" * has_batch + "HW"[-len(kernels) :] + "C" * is_interleaved
            steps.append(_Step(first, end, _options(layout, borders, dtype, nudge, work), kernels, dtype))
        return steps

    def run(self, src: Array, dtype: DType, cval: float, out: Array | None) -> Array:
        """A `Compute`."""
        if not self._passes:
            return assigned(src, dtype, out)
        shape, fill, margin = src.shape, cval if self._has_fill else 0.0, self._margin
        key = src.dtype, dtype, self._may_have_channels and shape[-1] <= MOST_CHANNELS, fill != 0
        steps = self._steps.get(key) or self._steps.setdefault(key, self._plan(*key))
        for step in steps:
            first, end, options, kernels, held = step
            size, is_folded = None, first > 1 or end < len(shape) - 1
            if is_folded:
                src = src.reshape(folded(shape, first, end))
            if margin:
                shape = (*shape[:first], *[length + 2 * margin for length in shape[first:end]], *shape[end:])
                size = folded(shape, first, end)["N" in options.layout :][: len(kernels)]
            if out is not None and step is steps[-1]:
                target = out.reshape(src.shape).view(cast(DType, options.out_dtype))
                apply(_Filter, options, (src,), (kernels, size, fill), target)
                return out
            src = apply(_Filter, options, (src,), (kernels, size, fill))
            if is_folded:
                src = src.reshape(shape)
            if held.kind == "u":
                src = src.view(held)
        return src


def folded(shape: Shape, first: int, end: int) -> Shape:
    """Returns a shape with one axis for all of those before `first`, if there are any, and one for those from `end`."""
    before, after = shape[:first], shape[end:]
    return (*(before and [math.prod(before)]), *shape[first:end], *(after and [math.prod(after)]))


_UNCHANGED = Passes(1, [Pass(0, IDENTITY, "replicate")])


def assigned(src: Array, dtype: DType, out: Array | None) -> Array:
    """Returns a copy that is cast as by NumPy's assignment, which SciPy uses when it has nothing to compute."""
    if dtype.kind not in "iu" or np.can_cast(src.dtype, dtype):
        return converted(src, dtype, out)
    return _UNCHANGED.run(src.reshape(-1), dtype, 0.0, None).reshape(src.shape)
