"""Where `cv2.resize` reads, in OpenCV's own floating-point steps, whose rounding decides which pixel is nearest.

An axis's number is its factor, or 0 if that follows from the sizes.
"""

from xkern.core.dtypes import float32
from xkern.formulas.filters import FILTERS
from xkern.formulas.taps import Rule, Stretch, Taps, around, below, pick, real
from xkern.formulas.value import Value, floor, maximum, minimum, rint, where

_SLIVER = 1e-3  # INTER_AREA ignores a pixel of which no more than this is covered


def _factor(axis: Stretch) -> Value:
    return where(axis.numbers[0] == 0, real(axis.size) / real(axis.source), axis.numbers[0])


def _nearest(output: Value, axis: Stretch) -> Taps:
    return pick(below(real(output) * (1 / _factor(axis))))


def _position(output: Value, axis: Stretch) -> Value:
    return (real(output) + 0.5) * (1 / _factor(axis)) - 0.5


def _filtered(output: Value, axis: Stretch, name: str) -> Taps:
    return around(_position(output, axis), FILTERS[name])


def _area(output: Value, axis: Stretch) -> Taps:
    step = 1 / _factor(axis)
    start = real(output) * step
    stop = minimum(start + step, real(axis.source))

    def weight(index: Value) -> Value:
        covered = minimum(stop, real(index) + 1) - maximum(start, real(index))
        return where(covered > _SLIVER, covered, 0)

    return Taps(below(start), -below(-stop), weight)


def _area_enlarging(output: Value, axis: Stretch) -> Taps:
    """It blends only where an output covers the edge between two pixels."""
    first = floor(real(output) * (1 / _factor(axis)))
    beyond = maximum(real(output) + 1 - (first + 1) * _factor(axis), 0).astype(float32)
    return around(first + real(beyond - floor(beyond)), FILTERS["linear"])


def _power_of_two_below(x: Value) -> Value:
    """Returns the greatest power of 2 up to a positive float64, by Rump's "unit in the first place"."""
    large = x * (2.0**52 + 1)
    return large - large * (1 - 2.0**-53)


def _nearest_exact(output: Value, axis: Stretch, binades: int) -> Taps:
    """OpenCV starts at half a step and adds one step for each output. The sum's rounding errors decide its ties.

    Between two powers of 2, each addition but perhaps the first adds the same rounded step. So the sum is followed
    from one such binade to the next, which is the same work for all outputs.
    """
    step, at = real(axis.source) / real(axis.size), real(output)
    position = step * 0.5
    number, entry = step.like(1), position + step  # a binade's first output, and its position
    low = _power_of_two_below(entry)
    for _ in range(binades):
        second, rounded = entry + step, (low + step) - low
        position = where(at < number, position, where(at == number, entry, second + (at - number - 1) * rounded))
        low = low * 2
        further = -floor((second - low) / rounded) - 1  # outputs in the binade after its second
        last = where(second < low, second + further * rounded, entry)
        number, entry = number + where(second < low, further + 2, 1), last + step
    return pick(below(position))


def _linear_exact(output: Value, axis: Stretch, bits: int) -> Taps:
    """Its weights have so few `bits` that no sum is rounded."""
    position = _position(output, axis)
    first, fraction = below(position), rint((position - floor(position)) * 2.0**bits) * 2.0**-bits
    return Taps(first, first + 2, lambda i: where(i == first, 1 - fraction, fraction))


RULES = {
    "nearest": Rule(_nearest, picks=True),
    "linear": Rule(_filtered, ("linear",), normalises=True, means=(2,)),
    "cubic": Rule(_filtered, ("cubic",), normalises=True),
    "area": Rule(_area, normalises=True, means=(2, 4)),
    "lanczos4": Rule(_filtered, ("lanczos4",), normalises=True),
}
AREA_ENLARGING = Rule(_area_enlarging, normalises=True)
SHORT_AXIS = 2**12  # of outputs. Each doubling of their number crosses one more binade
NEAREST_EXACT = Rule(_nearest_exact, (SHORT_AXIS.bit_length(),), picks=True)
LONG_NEAREST_EXACT = Rule(_nearest_exact, (32,), picks=True)
UINT8_LINEAR_EXACT, LINEAR_EXACT = Rule(_linear_exact, (8,)), Rule(_linear_exact, (16,), wide=True)
INT32_LINEAR_EXACT = Rule(_linear_exact, (32,), wide=True)
