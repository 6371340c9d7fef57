"""Where `cv2.resize` reads, in OpenCV's own floating-point steps, whose rounding decides which pixel is nearest.

An axis's number is its factor, or 0 if that follows from the sizes.
"""

from xkern.core.dtypes import float32
from xkern.formulas.filters import FILTERS
from xkern.formulas.taps import Rule, Stretch, Taps, around, below, pick, real
from xkern.formulas.value import Value, floor, maximum, minimum, where

_SLIVER = 1e-3  # INTER_AREA ignores a pixel of which no more than this is covered


def _factor(axis: Stretch) -> Value:
    return where(axis.numbers[0] == 0, real(axis.size) / real(axis.source), axis.numbers[0])


def _nearest(output: Value, axis: Stretch) -> Taps:
    return pick(below(real(output) * (1 / _factor(axis))))


def _filtered(output: Value, axis: Stretch, name: str) -> Taps:
    return around((real(output) + 0.5) * (1 / _factor(axis)) - 0.5, FILTERS[name])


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


RULES = {
    "nearest": Rule(_nearest, picks=True),
    "linear": Rule(_filtered, ("linear",), normalises=True),
    "cubic": Rule(_filtered, ("cubic",), normalises=True),
    "area": Rule(_area, normalises=True),
    "area_enlarging": Rule(_area_enlarging, normalises=True),
}
