"""The table of interpolation filters, for every operator and adapter."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import DType, float32, float64, int64
from xkern.formulas.elementary import polynomial
from xkern.formulas.graph import record
from xkern.formulas.on_arrays import evaluate
from xkern.formulas.value import Operand, Value, floor, fma, maximum, minimum, rint, where

# By the order of a B-spline: the roots within (-1, 0) of the polynomial whose coefficients are its samples.
SPLINE_POLES = {
    2: (math.sqrt(8) - 3,),
    3: (math.sqrt(3) - 2,),
    4: (-0.36134122590022016, -0.013725429297339121),
    5: (-0.4305753470999738, -0.04309628820326465),
}
# The interpolating cubic's weights shrink by this factor with each sample, until the arithmetic cannot hold them.
SPLINE_POLE = SPLINE_POLES[3][0]
SPLINE_REACH = {float32: 12, float64: 28}
_LANCZOS_TERMS = {float32: 5, float64: 10}  # of each fitted polynomial, whose error is then below a rounding

# sin(πx) / x in powers of x², as far as float64 needs for |x| ≤ ½
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))


class Filter(NamedTuple):
    """Tables take a weight at any distance, once for an axis. Remap takes all weights from a fraction, at each pixel.

    A `kernel` has no `fma`, so that NumPy can evaluate it. At whole distances, both forms give exact ones and zeros,
    unless the filter is a B-spline. The fraction is the distance from the sample below, or for an odd `support` from
    the nearest one.
    """

    support: int  # taps along an axis
    kernel: Callable[[Value], Value]
    weights: Callable[[Value], list[Value]]
    slopes: Callable[[Value], list[Value]]  # the derivatives of `weights`
    prefiltered: bool = False  # it weighs the coefficients of `plans.spline`, and not the source itself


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


def _through(points: Sequence[Fraction], heights: Sequence[Fraction]) -> list[float]:
    """The polynomial through some points, lowest power first. It is found exactly, and so alike on every machine."""
    differences = list(heights)
    for order in range(1, len(points)):
        for i in reversed(range(order, len(points))):
            differences[i] = (differences[i] - differences[i - 1]) / (points[i] - points[i - order])
    powers: list[Fraction] = []
    for point, difference in zip(reversed(points), reversed(differences), strict=True):
        powers = [low - point * high for low, high in zip([difference, *powers], [*powers, Fraction(0)], strict=True)]
    return [float(each) for each in powers]


def _lanczos(lobes: int) -> Filter:
    """Sines would cost remap several times as much as polynomials that are fitted to the scaled weights.

    At the fraction t = ½ + u, the two taps of a mirrored pair weigh as in linear interpolation, plus
    t·(1 - t)·(even(u²) ± u·odd(u²)).
    """

    def kernel(distance: Value) -> Value:
        return where(distance < lobes, _sinc(distance) * _sinc(distance / lobes), 0)

    def scaled(fraction: Value) -> list[Value]:
        raw = [kernel(abs(fraction - offset)) for offset in range(1 - lobes, 1 + lobes)]
        total = sum(raw[1:], raw[0])
        return [each / total for each in raw]

    @functools.cache
    def pairs(dtype: DType) -> list[tuple[list[float], list[float]]]:
        """`even` and `odd`, from the innermost pair outward."""
        count = _LANCZOS_TERMS[dtype]
        chebyshev = [Fraction(round(512 * math.cos(math.pi * (i + 0.5) / (2 * count))), 1024) for i in range(count)]
        exact = evaluate(record(scaled, float64), np.array([0.5 + float(u) for u in chebyshev]))
        squares, fits = [u * u for u in chebyshev], []
        for pair in range(lobes):
            even, odd = [], []
            for u, left, right in zip(chebyshev, exact[lobes - 1 - pair], exact[lobes + pair], strict=True):
                twice_bump = 2 * (Fraction(1, 4) - u * u)
                even.append((Fraction(right) + Fraction(left) - (pair == 0)) / twice_bump)
                odd.append((Fraction(right) - Fraction(left) - (pair == 0) * 2 * u) / (twice_bump * u))
            fits.append((_through(squares, even), _through(squares, odd)))
        return fits

    def weights(fraction: Value) -> list[Value]:
        rest, u = 1 - fraction, fraction - 0.5
        bump, square, taps = fraction * rest, u * u, list[Value]()
        for fit in pairs(fraction.dtype):
            even, odd = (polynomial(square, each) for each in fit)
            left, right = fma(-u, odd, even), fma(u, odd, even)
            taps = [bump * left, *taps, bump * right] if taps else [fma(bump, left, rest), fma(bump, right, fraction)]
        return taps

    def slopes(fraction: Value) -> list[Value]:
        u, taps = fraction - 0.5, list[Value]()
        for fit in pairs(fraction.dtype):
            # The pair's even and odd parts, multiplied out by t·(1 - t) = ¼ - u².
            even, odd = ([own / 4 - lower for own, lower in zip([*c, 0], [0, *c], strict=True)] for c in fit)
            odd[0] += not taps  # the slope of linear interpolation
            shared = polynomial(u * u, [2 * power * each for power, each in enumerate(even)][1:])
            opposed = polynomial(u * u, [(2 * power + 1) * each for power, each in enumerate(odd)])
            taps = [fma(u, shared, -opposed), *taps, fma(u, shared, opposed)]
        return taps

    return Filter(2 * lobes, kernel, weights, slopes)


def _b_spline(order: int) -> Filter:
    """The B-spline of any order, as a sum of truncated powers.

    Where u is the position's distance from the middle of its taps, a mirrored pair weighs even(u²) ± u·odd(u²).
    """
    support = order + 1
    factors = [Fraction((-1) ** k * math.comb(support, k), math.factorial(order)) for k in range(support)]

    def kernel(distance: Value) -> Value:
        inside = [maximum(support / 2 - k - distance, 0) for k in range((support + 1) // 2)]
        terms = [math.prod([each] * order, start=each.like(float(factors[k]))) for k, each in enumerate(inside)]
        return sum(terms[1:], terms[0])

    def piece(tap: int) -> list[Fraction]:
        """The weight of the tap that has so many after it, in powers of u."""
        starts = [(factors[k], tap - k + Fraction(1, 2)) for k in range(tap + 1)]
        return [
            math.comb(order, power) * sum((factor * start ** (order - power) for factor, start in starts), Fraction(0))
            for power in range(support)
        ]

    def derivatives(fraction: Value, times: int) -> list[Value]:
        u, taps = fraction if support % 2 else fraction - 0.5, list[Value]()
        for tap in reversed(range((support + 1) // 2)):
            powers = [float(math.perm(power, times) * each) for power, each in enumerate(piece(tap))][times:]
            even, odd = (polynomial(u * u, powers[parity::2]) for parity in (0, 1))
            earlier, later = fma(-u, odd, even), fma(u, odd, even)
            taps = [later] if 2 * tap == order else [-earlier if times else earlier, *taps, later]
        return taps

    return Filter(support, kernel, lambda t: derivatives(t, 0), lambda t: derivatives(t, 1))


def _cubic_b_spline() -> Filter:
    """It is factored by hand, which takes fewer steps and gives the outer taps exact zeros."""

    def kernel(distance: Value) -> Value:
        outer, inner = maximum(2 - distance, 0), maximum(1 - distance, 0)
        return (outer * outer * outer - 4 * inner * inner * inner) / 6

    def weights(fraction: Value) -> list[Value]:
        rest = 1 - fraction
        near, far = (fma(fma(t, 0.5, -1), t * t, 2 / 3) for t in (fraction, rest))
        return [rest * rest * (rest * (1 / 6)), near, far, fraction * fraction * (fraction * (1 / 6))]

    def slopes(fraction: Value) -> list[Value]:
        rest = 1 - fraction
        near, far = (t * fma(t, 1.5, -2) for t in (fraction, rest))
        return [-0.5 * rest * rest, near, -far, 0.5 * fraction * fraction]

    return Filter(4, kernel, weights, slopes)


def spline_decay(samples: Value) -> Value:
    """SPLINE_POLE to a whole power below 32, given as an integer."""
    factors = [where((samples & 1 << bit) != 0, _squared(bit), samples.target.constant(1, float64)) for bit in range(5)]
    return functools.reduce(lambda a, b: a * b, factors)


def _squared(times: int) -> float:
    return float(Fraction(SPLINE_POLE) ** (1 << times))


def cardinal_spline(distance: Value) -> Value:
    """The prefilter and the B-spline as one kernel, for a distance below 32: the spline through a 1 among zeros."""
    whole = floor(distance)
    t, decay = distance - whole, 3 * spline_decay(whole.astype(int64))
    rest = 1 - t
    ending = SPLINE_POLE * decay * t * t  # each piece is Hermite's cubic, and the slope at n > 0 is 3·poleⁿ
    return rest * (where(whole == 0, 1 + 2 * t, decay * t) * rest - ending)


FILTERS = {
    "nearest": Filter(
        1, lambda distance: where(distance <= 0.5, 1, distance.like(0)), lambda t: [t.like(1)], lambda t: [t.like(0)]
    ),
    "linear": Filter(
        2, lambda distance: maximum(1 - distance, 0), lambda t: [1 - t, t], lambda t: [t.like(-1), t.like(1)]
    ),
    "cubic": keys(-0.75),
    "catmull_rom": keys(-0.5),
    "lanczos": _lanczos(3),
    "lanczos4": _lanczos(4),
    "bspline": _cubic_b_spline(),
    "spline": _cubic_b_spline()._replace(prefiltered=True),
    # These are for adapters alone.
    "bspline2": _b_spline(2),
    "bspline4": _b_spline(4),
    "bspline5": _b_spline(5),
}
