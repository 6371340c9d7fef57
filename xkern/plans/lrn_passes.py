"""Local response normalization as several passes over memory, for windows that no back end holds in one tile.

This is where the order of summation of a wide window is defined. Its cost grows with the logarithm of the window.
"""

from collections.abc import Iterator, Sequence

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.integers import round_up
from xkern.core.view import CPU, View
from xkern.plans.backend import Operation
from xkern.plans.lrn_operations import MOST_TAPS, AddTaps, ApplyStep, Geometry, Normalise, Plan, Step, Taps, WindowAxis
from xkern.plans.operations import copy

_RADIX = 8
_VECTOR = 64  # temporaries are padded to a multiple of this, so that kernels need no tails for them
# Independent parts of the array are taken about this many elements at a time, which bounds the temporaries.
SLAB = {"cpu": 1 << 18, "cuda": 1 << 23}


class _Sums:
    """Window sums of one slab, in temporaries that are taken from and given back to a pool."""

    def __init__(self, free: Sequence[View], size: int) -> None:
        self.free, self._size = list(free), size
        self.operations: list[Operation] = []

    def over(self, axes: Sequence[WindowAxis], terms: View) -> View:
        """Uses up `terms`."""
        for axis in axes:
            if axis.taps <= MOST_TAPS:
                terms = self._add(axis, Taps(terms, -axis.before * axis.stride, axis.stride, axis.taps))
            else:
                left = self._run(axis, terms, axis.before, -axis.stride)
                right = self._run(axis, terms, axis.after + 1, axis.stride)
                self.free.append(terms)
                terms = self._add(axis, Taps(left, -axis.stride, 0, 1), Taps(right, 0, 0, 1))
        return terms

    def _run(self, axis: WindowAxis, terms: View, count: int, stride: int) -> View:
        """Returns the sum of `count` terms from each element on: a few single ones, then equal shorter runs."""
        if count <= _RADIX:
            return self._add(axis, Taps(terms, 0, stride, count), keep=terms)
        length, singles = divmod(count, _RADIX)
        runs = Taps(self._run(axis, terms, length, stride), singles * stride, length * stride, _RADIX)
        return self._add(axis, Taps(terms, 0, stride, singles), runs, keep=terms)

    def _add(self, axis: WindowAxis, first: Taps, second: Taps | None = None, keep: View | None = None) -> View:
        total = self.free.pop()
        others = second or first._replace(count=0)
        self.operations.append(AddTaps(total.slice(0, 0, self._size), axis.period, first, others))
        self.free += [taps.source for taps in (first, second) if taps and taps.source is not keep]
        return total


def through_temporary(plan: Plan, x: View, g: View, out: View) -> Iterator[Operation]:
    """Runs a call in place through a temporary, since its tiles would read what their neighbours write."""
    result = temporary(out.shape, out.dtype, out.place)
    yield Normalise(plan, x, g, result)
    yield copy(result, out)


def unfused(plan: Plan, x: View, g: View, out: View) -> Iterator[Operation]:
    return (_interleaved if plan.geometry.block else _in_slabs)(plan, x, g, out)


def _in_slabs(plan: Plan, x: View, g: View, out: View) -> Iterator[Operation]:
    size, axes, _ = plan.geometry
    slab = min(size, max(1, SLAB["cpu" if x.place == CPU else "cuda"] // axes[-1].period) * axes[-1].period)
    count = (4 if plan.geometry.is_wide else 2) + plan.backward
    temporaries = [temporary((round_up(slab, _VECTOR),), dtypes.arithmetic(plan.dtype), x.place) for _ in range(count)]
    for start in range(0, size, slab):
        stop = min(start + slab, size)
        x_part, g_part, out_part = (view.slice(0, start, stop) for view in (x, g, out))
        sums = _Sums(temporaries, stop - start)
        terms = sums.free.pop()
        arrays = x_part, g_part, sums.free.pop() if plan.backward else terms, out_part
        sums.operations.append(ApplyStep(Step.SQUARE, plan, terms, *arrays))
        terms = sums.over(axes, terms)
        if plan.backward:
            sums.operations.append(ApplyStep(Step.GRADIENT_TERMS, plan, terms, *arrays))
            terms = sums.over([axis.mirrored() for axis in axes], terms)
        yield from sums.operations
        yield ApplyStep(Step.GRADIENT if plan.backward else Step.NORMALISE, plan, terms, *arrays)


def _interleaved(plan: Plan, x: View, g: View, out: View) -> Iterator[Operation]:
    """Works on copies in which each pixel's channels follow one another, without blocks."""
    size, (axis,), block = plan.geometry
    image, pixels, channels = plan.geometry.rows * axis.stride, axis.stride // block, axis.length
    whole, rest = divmod(channels, block)

    def pairs(blocked: View, plain: View) -> list[tuple[View, View]]:
        return [
            (
                blocked.restride(shape, (image, block, axis.stride, 1), first * axis.stride),
                plain.restride(shape, (pixels * channels, channels, block, 1), first * block),
            )
            for first, shape in ((0, (size // image, pixels, whole, block)), (whole, (size // image, pixels, 1, rest)))
        ]

    inputs = (x, g) if plan.backward else (x,)
    copies = [temporary((size // image * pixels * channels,), plan.dtype, x.place) for _ in inputs]
    for view, dense in zip(inputs, copies, strict=True):
        for blocked, plain in pairs(view, dense):
            yield copy(blocked, plain)
    geometry = Geometry(copies[0].size, (axis._replace(stride=1),))
    yield Normalise(plan._replace(geometry=geometry), copies[0], copies[-1], copies[0])
    for blocked, plain in pairs(out, copies[0]):
        yield copy(plain, blocked)
