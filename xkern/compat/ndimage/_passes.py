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
from xkern.ops.apply import apply_or_replay
from xkern.ops.binding import pinned
from xkern.ops.filtering import FilterByKernels, KernelOptions, Kernels
from xkern.ops.primitive import Shape
from xkern.plans.kernels import IDENTITY, Kernel
from xkern.plans.post import NO_POST_OPS, PostOps

_MOST_CHANNELS = 4  # a last axis that is left alone holds a pixel's channels up to this length, and else a row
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
    passes: Sequence[int | None]  # the number of the one along each of the layout's spatial axes
    dtype: DType  # that the result is then viewed as


class _Weights(NamedTuple):
    are_whole: bool
    keep_constants: bool  # they add up to 1
    gain: float  # the sum of their magnitudes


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


class _Arithmetic(NamedTuple):
    work: DType
    nudge: tuple[float, float]  # before a cast
    is_ordered: bool  # each pass has a call of its own, in SciPy's order, and a cast if the result is an integer


def _arithmetic(kernels: Sequence[Kernel], source: DType, result: DType, is_filled: bool) -> _Arithmetic:
    if dtypes.is_float(result):  # SciPy pads the input of each pass with cval, and xkern pads only the source
        is_ordered = is_filled and not all([_survey(each).keep_constants for _, each in kernels])
        return _Arithmetic(dtypes.blending(source, result), _NO_NUDGE, is_ordered)
    if dtypes.is_float(source) or is_filled:
        return _Arithmetic(float64, _WIDE_NUDGE, True)
    weights = [_survey(each) for _, each in kernels]
    gain = math.prod([max(each.gain, 1) for each in weights])
    if all([each.are_whole for each in weights]):  # they wrap alike once or after each pass, if float64 holds that
        fits = gain * 256**source.itemsize <= _WHOLE_IN_FLOAT32 and result.itemsize < 8
        return _Arithmetic(float32 if fits else float64, _NO_NUDGE, result == dtypes.uint64)
    # Only a mean cannot wrap, which could turn an error of one level into one of the whole range.
    is_mean = gain < 1 + 1e-12 and all([each.keep_constants for each in weights])
    if is_mean and result == source and source.itemsize == 1:
        return _Arithmetic(float32, _BYTE_NUDGE, True)
    return _Arithmetic(float64, _WIDE_NUDGE, True)


def _groups(axes: tuple[int, ...], columns: int, is_ordered: bool) -> list[Sequence[int]]:
    """Returns the passes of each call. If their order is free, those along an image's rows and columns share one."""
    if is_ordered:
        return [[i] for i in range(len(axes))]
    passes = sorted(range(len(axes)), key=axes.__getitem__)
    if sorted(axes)[-2:] == [columns - 1, columns]:
        return [*[[i] for i in passes[:-2]], passes[-2:]]
    return [[i] for i in passes]


@functools.lru_cache(maxsize=1024)
def _schedule(
    rank: int,
    axes: tuple[int, ...],
    borders: tuple[str, ...],
    result: DType,
    has_channels: bool,
    arithmetic: _Arithmetic,
) -> list[_Step]:
    """Returns the calls for passes along these axes, whatever their weights."""
    work, nudge, is_ordered = arithmetic
    groups, steps = _groups(axes, rank - 1 - has_channels, is_ordered), []
    casts_each = is_ordered and not dtypes.is_float(result)
    for group in groups:
        first, end = axes[group[0]], axes[group[-1]] + 1
        passes: list[int | None] = [*group]
        has_batch, is_interleaved = first > 0, has_channels and end == rank - 1
        if end < rank and not is_interleaved:  # all later axes make up one row, which is left alone
            passes.append(None)
        elif len(passes) == 1 and has_batch:  # the rows of an image are filtered together, and a batch's are not
            passes, has_batch = [None, *passes], False
        layout = "N" * has_batch + "HW"[-len(passes) :] + "C" * is_interleaved
        own_borders = tuple(["replicate" if i is None else borders[i] for i in passes])
        dtype = result if casts_each or group is groups[-1] else work
        steps.append(_Step(first, end, _options(layout, own_borders, dtype, nudge, work), passes, dtype))
    return steps


class Passes:
    """A separable filter for arrays of some rank. Its passes are in SciPy's order."""

    def __init__(self, rank: int, passes: Sequence[Pass], margin: int = 0) -> None:
        """With a `margin`, the result is so much longer at both ends of each filtered axis, and gets no `out`."""
        self._rank, self._margin = rank, margin
        self._axes, self._kernels = tuple([each.axis for each in passes]), [each.kernel for each in passes]
        self._borders = tuple([each.border for each in passes])
        self._has_fill, self._may_have_channels = "constant" in self._borders, rank - 1 not in self._axes
        self._plans: dict[tuple[DType, DType, bool, bool], list[tuple[_Step, Kernels]]] = {}

    def _plan(self, source: DType, result: DType, has_channels: bool, is_filled: bool) -> list[tuple[_Step, Kernels]]:
        kernels, result = self._kernels, dtypes.uint8 if result.kind == "b" else result
        arithmetic = _arithmetic(kernels, source, result, is_filled)
        steps = _schedule(self._rank, self._axes, self._borders, result, has_channels, arithmetic)
        return [(step, tuple([None if i is None else kernels[i] for i in step.passes])) for step in steps]

    def run(self, src: Array, dtype: DType, cval: float, out: Array | None) -> Array:
        """A `Compute`."""
        if not self._axes:
            return assigned(src, dtype, out)
        shape, fill, margin = src.shape, cval if self._has_fill else 0.0, self._margin
        key = src.dtype, dtype, self._may_have_channels and shape[-1] <= _MOST_CHANNELS, fill != 0
        plan = self._plans.get(key) or self._plans.setdefault(key, self._plan(*key))
        for step, kernels in plan:
            first, end, options, _, held = step
            size, is_folded = None, first > 1 or end < len(shape) - 1
            if is_folded:
                src = src.reshape(folded(shape, first, end))
            if margin:
                shape = (*shape[:first], *[length + 2 * margin for length in shape[first:end]], *shape[end:])
                size = folded(shape, first, end)["N" in options.layout :][: len(kernels)]
            if out is not None and step is plan[-1][0]:
                target = out.reshape(src.shape).view(cast(DType, options.out_dtype))
                apply_or_replay(_Filter, options, (src,), (kernels, size, fill), target)
                return out
            src = apply_or_replay(_Filter, options, (src,), (kernels, size, fill))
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
