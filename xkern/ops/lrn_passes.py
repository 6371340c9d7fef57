"""Local response normalization as several passes over memory, for windows that no back end holds in one tile.

This is where the order of summation of a wide window is defined. Its cost grows with the logarithm of the window.
"""

from collections.abc import Sequence

from xkern.core import dtypes
from xkern.core.call import Call
from xkern.core.view import View
from xkern.ops.lrn_plan import MOST_TAPS, Axis, Plan, Step, Taps

_RADIX = 8
_VECTOR = 32  # temporaries are padded to a multiple of this, so that kernels need no tails for them
# Independent parts of the array are taken about this many elements at a time, which bounds the temporaries.
SLAB = {"cpu": 1 << 18, "cuda": 1 << 23}


class _Sums:
    """Window sums of one slab, in temporaries that are taken from and given back to a pool."""

    def __init__(self, call: Call, free: Sequence[View], size: int) -> None:
        self._backend, self.free, self._size = call.backend("lrn"), list(free), size

    def over(self, axes: Sequence[Axis], terms: View) -> View:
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

    def _run(self, axis: Axis, terms: View, count: int, stride: int) -> View:
        """The sum of `count` terms from each element on: a few single ones, then equal shorter runs."""
        if count <= _RADIX:
            return self._add(axis, Taps(terms, 0, stride, count), keep=terms)
        length, singles = divmod(count, _RADIX)
        runs = Taps(self._run(axis, terms, length, stride), singles * stride, length * stride, _RADIX)
        return self._add(axis, Taps(terms, 0, stride, singles), runs, keep=terms)

    def _add(self, axis: Axis, first: Taps, second: Taps | None = None, keep: View | None = None) -> View:
        total = self.free.pop()
        self._backend.add_taps(total.slice(0, 0, self._size), axis.period, first, second or first._replace(count=0))
        self.free += [taps.source for taps in (first, second) if taps and taps.source is not keep]
        return total


def run(call: Call, plan: Plan, x: View, g: View, out: View) -> None:
    """The arrays are flat, and `out` may be one of the inputs."""
    backend, (size, axes, _) = call.backend("lrn"), plan.geometry
    slab = min(size, max(1, SLAB["cpu" if x.place < 0 else "cuda"] // axes[-1].period) * axes[-1].period)
    count = (4 if plan.geometry.is_wide else 2) + plan.backward
    temporaries = [call.empty((-(-slab // _VECTOR) * _VECTOR,), dtypes.arithmetic(plan.dtype)) for _ in range(count)]
    for start in range(0, size, slab):
        stop = min(start + slab, size)
        x_part, g_part, out_part = (view.slice(0, start, stop) for view in (x, g, out))
        sums = _Sums(call, temporaries, stop - start)
        terms = sums.free.pop()
        own = sums.free.pop() if plan.backward else terms
        backend.apply(Step.SQUARE, plan, terms, x_part, g_part, own, out_part)
        terms = sums.over(axes, terms)
        if plan.backward:
            backend.apply(Step.GRADIENT_TERMS, plan, terms, x_part, g_part, own, out_part)
            terms = sums.over([axis.mirrored() for axis in axes], terms)
        backend.apply(Step.GRADIENT if plan.backward else Step.NORMALISE, plan, terms, x_part, g_part, own, out_part)
