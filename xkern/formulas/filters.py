"""The table of interpolation filters, for every operator and adapter."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xkern.formulas.value import Operand, Value, floor, fma, maximum, minimum, rint, where

# sin(πx) / x in powers of x², as far as float64 needs for |x| ≤ ½
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))


class Filter(NamedTuple):
    """Tables take a weight at any distance, once for an axis. Remap takes all weights from a fraction, at each pixel.

    A `kernel` has no `fma`, so that NumPy can evaluate it. At whole distances, both forms give exact ones and zeros.
    """

    support: int  # taps along an axis
    kernel: Callable[[Value], Value]
    weights: Callable[[Value], list[Value]]
    slopes: Callable[[Value], list[Value]] | None = None  # the derivatives of `weights`


def keys(a: Operand) -> Filter:
    """Keys' cubic convolution."""

    def kernel(distance: Value) -> Value:
        beyond = minimum(distance - 2, 0)
        near = ((a + 2) * distance * distance - distance - 1) * (distance - 1)
        return where(distance < 1, near, a * (distance - 1) * (beyond * beyond))

    def weights(fraction: Value) -> list[Value]:
        rest = 1 - fraction
        near, far = (fma(fma(t, a + 2, -a - 3), t * t, 1) for t in (fraction, rest))
        outer = a * fraction * rest
        return [outer * rest, near, far, outer * fraction]

    def slopes(fraction: Value) -> list[Value]:
        rest = 1 - fraction
        near, far = (t * fma(t, 3 * (a + 2), -2 * (a + 3)) for t in (fraction, rest))
        return [a * rest * fma(fraction, -3, 1), near, -far, a * fraction * fma(rest, 3, -1)]

    return Filter(4, kernel, weights, slopes)


def _sinc(x: Value) -> Value:
    whole = rint(x)
    rest, series = x - whole, x.like(_SINE[-1])
    for coefficient in reversed(_SINE[:-1]):
        series = series * (rest * rest) + coefficient
    sine = where(floor(whole * 0.5) == whole * 0.5, rest, -rest) * series
    return where(x == 0, 1, sine / (math.pi * x))


def _lanczos(lobes: int) -> Filter:
    def kernel(distance: Value) -> Value:
        return where(distance < lobes, _sinc(distance) * _sinc(distance / lobes), 0)

    def weights(fraction: Value) -> list[Value]:
        raw = [kernel(abs(fraction - offset)) for offset in range(1 - lobes, 1 + lobes)]
        total = sum(raw[1:], raw[0])
        return [each / total for each in raw]

    return Filter(2 * lobes, kernel, weights)


FILTERS = {
    "nearest": Filter(1, lambda distance: where(distance <= 0.5, 1, distance.like(0)), lambda t: [t.like(1)]),
    "linear": Filter(
        2, lambda distance: maximum(1 - distance, 0), lambda t: [1 - t, t], lambda t: [t.like(-1), t.like(1)]
    ),
    "cubic": keys(-0.75),
    "catmull_rom": keys(-0.5),
    "lanczos": _lanczos(3),
}
