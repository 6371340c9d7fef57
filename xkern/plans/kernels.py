"""The weights of separable filters."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import TypeAlias

from xkern.formulas.taps import SLIDING, with_border
from xkern.plans.resample_operations import NO_NUMBERS, Axis

# A start, and weights as the bytes of float64s. Output i is the sum of weights[k]·source[i + start + k].
Kernel: TypeAlias = tuple[int, bytes]

MOST_TAPS = 2**22
LEAST_SIGMA = 1e-15  # up to this, a Gaussian leaves its axis alone, as in SciPy
_CACHED = 256
_CACHED_TAPS = 4096  # of a kernel that is kept
_FRESH_STEPS = 16  # a Gaussian's weight follows from the one before, until rounding errors would add up
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # a whole multiple of the first is exact
_EXP_SERIES = [1 / math.factorial(power) for power in range(13, -1, -1)]


def kernel_of(start: int, weights: Sequence[float]) -> Kernel:
    return start, struct.pack(f"{len(weights)}d", *weights)


IDENTITY = kernel_of(0, [1.0])


def axis_of(kernel: Kernel | None, border: str, source: int, size: int) -> Axis:
    start, weights = kernel or IDENTITY
    numbers = float(start), len(weights) / 8, *NO_NUMBERS[2:]
    return Axis(with_border(SLIDING, border), source, size, numbers, weights=weights)


def mirrored(kernel: Kernel) -> Kernel:
    """Returns the kernel that reads as far back as this one reads ahead, which is its transpose on an endless axis."""
    start, weights = kernel
    return 1 - start - len(weights) // 8, memoryview(weights).cast("d")[::-1].tobytes()


def box_kernel(size: int) -> Kernel:
    return -(size // 2), struct.pack("d", 1 / size) * size


def gaussian_kernel(sigma: float, order: int, radius: int) -> Kernel:
    """Returns the sampled Gaussian, scaled to add up to 1, times the polynomial that makes it a derivative."""
    return (_known_gaussian if 2 * radius < _CACHED_TAPS else _gaussian)(sigma, order, radius)


def _gaussian(sigma: float, order: int, radius: int) -> Kernel:
    steepness, half = -0.5 / (sigma * sigma), []
    shrinking = _exp(2 * steepness)
    for distance in range(radius + 1):
        if not distance % _FRESH_STEPS:
            weight, ratio = _exp(steepness * distance * distance), _exp(steepness * (2 * distance + 1))
        half.append(weight)
        weight, ratio = weight * ratio, ratio * shrinking
    total = 2 * math.fsum(half) - 1
    lower = half = [each / total for each in half]
    for n in range(order):  # Hermite's recurrence
        pairs = enumerate(zip(half, lower, strict=True))
        lower, half = half, [(distance * own - n * earlier) / (sigma * sigma) for distance, (own, earlier) in pairs]
    before = [-each for each in half[:0:-1]] if order % 2 else half[:0:-1]
    return kernel_of(-radius, before + half)


_known_gaussian = functools.lru_cache(_CACHED)(_gaussian)


def _exp(x: float) -> float:
    """Returns e to a power of 0 or less. The platform's own differs between machines in its last bit."""
    if not -746 < x < 0:
        return float(x == 0)
    doublings, total = round(x / _LN2_HIGH), 0.0
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    return math.ldexp(total, doublings)
