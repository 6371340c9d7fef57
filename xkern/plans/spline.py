"""The coefficients of the cubic B-spline that passes through an image, as its border extends it.

Each is a fixed, finite sum of the samples around it, so a part of an image gives the bits of the whole.
"""

import functools
import math
from collections.abc import Generator, Iterator
from typing import TypeAlias

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType
from xkern.core.layouts import Axes, Layout
from xkern.core.view import View
from xkern.formulas.convert import convert
from xkern.formulas.filters import SPLINE_POLE, SPLINE_POLES, SPLINE_REACH, spline_decay
from xkern.formulas.graph import record
from xkern.formulas.taps import KEPT, Rule, Stretch, Taps
from xkern.formulas.value import Value
from xkern.plans.backend import Operation
from xkern.plans.kernels import Kernel, kernel_of
from xkern.plans.operations import Elementwise, copy, fill
from xkern.plans.resample_operations import Array, Axis, Geometry, Plan, Resize

_PERIODIC = ("reflect", "reflect_101", "wrap")
_CANONICAL = Layout("canonical", 0, 1, (2, 3, 4), 5)
_W = Axes._fields.index("w")

Yielding: TypeAlias = Generator[Operation, None, View]


@functools.cache
def prefilter_kernel(order: int, work: DType) -> Kernel:
    """Returns the weights that turn samples into the coefficients of a B-spline of order 2 to 5.

    By partial fractions, each pole adds a share of its powers. They end where they are as small as the cubic's last.
    """
    poles = SPLINE_POLES[order]
    reach = math.ceil(SPLINE_REACH[work] * math.log(-SPLINE_POLE) / math.log(-poles[0]) - 1e-9)
    terms = [1 / (z - 1 / z) / math.prod([z + 1 / z - y - 1 / y for y in poles if y != z]) for z in poles]
    half = []
    for _ in range(reach + 1):
        half.append(math.fsum(terms))
        terms = [term * pole for term, pole in zip(terms, poles, strict=True)]
    weights = [*half[:0:-1], *half]
    total = math.fsum(weights)
    return kernel_of(-reach, [each / total for each in weights])


def margin(border: str, work: DType) -> int:
    """Returns how many coefficients lie beyond each edge of the image.

    The border's own rule holds for any further out.
    """
    return 0 if border in _PERIODIC else SPLINE_REACH[work] + 1


def coefficient_shape(image: tuple[int, ...], rank: int, border: str, work: DType) -> Axes:
    """Returns the coefficients' shape, from the canonical one of an image with `rank` spatial axes."""
    return _grown(image, rank, margin(border, work))


def prefilter(image: View, rank: int, border: str, border_value: bytes, work: DType) -> Yielding:
    """Yields the operations that make the coefficients, and returns them: dense, canonical and of type `work`.

    The image is canonical, with any strides. `border_value` is one of its elements, or one for each channel.
    """
    extended, padding = image, _padding(border, work)
    if padding or not _CANONICAL.has_packed_rows(image):
        extended = temporary(_grown(image.shape, rank, padding), image.dtype, image.place)
        if border == "constant":
            yield from _fill_channels(extended, border_value)
        yield copy(image, _inside(extended, padding, _spatial(rank)))
        for rim, origin in _repetitions(extended, rank, padding, border):
            yield copy(origin, rim)
    coefficients = temporary(coefficient_shape(image.shape, rank, border, work), work, image.place)
    yield from _filter(extended, coefficients, rank, work, transposed=False)
    return coefficients


def prefilter_gradient(grad: View, out: View, rank: int, border: str) -> Iterator[Operation]:
    """Transposes `prefilter`, from the coefficients' gradient to the image's. Both have packed rows."""
    work, padding = grad.dtype, _padding(border, grad.dtype)
    if not padding:
        yield from _filter(grad, out, rank, work, transposed=True)
        return
    extended = temporary(_grown(out.shape, rank, padding), work, out.place)
    yield from _filter(grad, extended, rank, work, transposed=True)
    add = record(lambda a, b: a + b, work, work)
    for rim, origin in reversed(list(_repetitions(extended, rank, padding, border))):
        yield Elementwise(add, (origin,), (origin, rim))
    yield Elementwise(
        record(lambda x: convert(x, out.dtype), work), (out,), (_inside(extended, padding, _spatial(rank)),)
    )


def _padding(border: str, work: DType) -> int:
    """Returns the padding of the copy that is filtered. Beyond it, resampling repeats the edge."""
    return SPLINE_REACH[work] if border in _PERIODIC else int(border == "constant")


def _spatial(rank: int) -> range:
    return range(_W + 1 - rank, _W + 1)


def _grown(shape: tuple[int, ...], rank: int, by: int) -> Axes:
    return Axes(*(length + 2 * by * (axis in _spatial(rank)) for axis, length in enumerate(shape)))


def _inside(image: View, padding: int, axes: range) -> View:
    for axis in axes:
        image = image.slice(axis, padding, image.shape[axis] - padding)
    return image


def _fill_channels(image: View, border_value: bytes) -> Iterator[Operation]:
    elements, lanes = np.frombuffer(border_value, image.dtype), Axes(*image.shape).lane
    yield fill(image, elements[:1].reshape(()))
    for channel in range(1, len(elements)):
        if elements[channel] != elements[0]:
            block, lane = divmod(channel, lanes)
            plane = image.slice(1, block, block + 1).slice(5, lane, lane + 1)
            yield fill(plane, elements[channel : channel + 1].reshape(()))


def _repetitions(extended: View, rank: int, padding: int, border: str) -> Iterator[tuple[View, View]]:
    """Parts of a periodic border's padding, each with what it repeats. That is complete once the earlier ones are."""
    for axis in _spatial(rank) if border in _PERIODIC else ():
        slab = _inside(extended, padding, range(axis + 1, _W + 1))
        for side in (slab, _reversed(slab, axis)):
            length = slab.shape[axis] - 2 * padding
            skipped = int(border == "reflect_101" and length > 1)  # the edge sample is not repeated
            done = padding + length
            while count := min(slab.shape[axis] - done, length - skipped):
                if border == "wrap":
                    origin = side.slice(axis, done - length, done - length + count)
                else:
                    origin = _reversed(side.slice(axis, done - skipped - count, done - skipped), axis)
                yield side.slice(axis, done, done + count), origin
                done += count


def _reversed(view: View, axis: int) -> View:
    strides = [-step if each == axis else step for each, step in enumerate(view.strides)]
    return view.restride(view.shape, strides, (view.shape[axis] - 1) * view.strides[axis])


def _taps(output: Value, axis: Stretch) -> Taps:
    """The two arrays have one centre. The weights are scaled beforehand to add up to 1."""
    reach, centre = SPLINE_REACH[axis.work], output + ((axis.source - axis.size) >> 1)
    total = term = 1.0
    for _ in range(reach):
        term *= SPLINE_POLE
        total += 2 * term
    return Taps(centre - reach, centre + reach + 1, lambda i: spline_decay(abs(i - centre)) * (1 / total))


def _filter(given: View, result: View, rank: int, work: DType, transposed: bool) -> Iterator[Operation]:
    """D has a pass of its own, since in one pass each of its taps would meet each of H's.

    The order of the sums is fixed, or else it would depend on the image's size.
    """
    passes = [(given, result, (Rule(_taps),) * rank)]
    if rank == 3:
        middle = temporary(Axes(*given.shape)._replace(d=Axes(*result.shape).d), work, given.place)
        filtered = Rule(_taps)
        passes = [(given, middle, (filtered, KEPT, KEPT)), (middle, result, (KEPT, filtered, filtered))]
    for src, out, rules in passes:
        before, after = (out, src) if transposed else (src, out)
        axes = [Axis(rule, before.shape[i], after.shape[i]) for rule, i in zip(rules, _spatial(rank), strict=True)]
        plan = Plan(Array.of_canonical(src), Array.of_canonical(out), src.shape[1] * src.shape[5], False, ())
        yield Resize(Geometry(tuple(axes), work, transposed, rows_first=True), plan, src, out, ())
