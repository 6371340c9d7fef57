"""Where a map's coordinate falls along one axis: its taps, their weights, and the pixels they fold to."""

from xkern.core.dtypes import int32
from xkern.formulas.value import Value, clamp, floor, fma, maximum, minimum, quotient, rarely, rint, where

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
COORDINATES = ("pixel", "offset", "normalized", "normalized_align_corners")
# A kernel takes the border's position here as an argument. The periodic ones come last.
BORDERS = ("replicate", "constant", "reflect", "reflect_101", "wrap")
CONSTANT, REFLECT, REFLECT_101 = (BORDERS.index(name) for name in ("constant", "reflect", "reflect_101"))

FARTHEST = 2.0**30
_KEYS = -0.75


def pixels_per_unit(coordinates: str, length: Value) -> Value:
    """How far a sample moves when its coordinate grows by 1. `length` is the axis's, as a float."""
    if coordinates == "normalized":
        return length * 0.5
    return (length - 1) * 0.5 if coordinates == "normalized_align_corners" else length.like(1)


def split(interpolation: str, coordinates: str, given: Value, position: Value, length: Value) -> tuple[Value, Value]:
    """The index of the first tap, and the fraction. `position` is the output pixel's index. NaN acts as -FARTHEST."""
    if coordinates.startswith("normalized"):
        from_corner = clamp(given, -FARTHEST, FARTHEST) + 1
        scale = pixels_per_unit(coordinates, length.astype(given.dtype))
        given = fma(from_corner, scale, -0.5) if coordinates == "normalized" else from_corner * scale
    given = minimum(maximum(given, -FARTHEST), FARTHEST)
    whole = rint(given) if interpolation == "nearest" else floor(given)
    index, fraction = whole.astype(int32).astype(length.dtype), given - whole
    if coordinates == "offset":
        index += position
        if interpolation == "nearest":  # a tie goes to the even pixel, not to the even displacement
            index = where((abs(fraction) == 0.5) & ((index & 1) != 0), where(fraction > 0, index + 1, index - 1), index)
    return index - 1 if interpolation == "cubic" else index, fraction


def reads_fill(index: Value, length: Value, border: Value) -> Value:
    return (border == CONSTANT) & ((index < 0) | (index >= length))


def fold(index: Value, length: Value, border: Value) -> Value:
    """The pixel that `index` stands for, in constant time. A tap that reads the fill gets the nearest pixel."""

    def periodic() -> Value:
        period = where(border == REFLECT, 2 * length, where(border == REFLECT_101, maximum(2 * length - 2, 1), length))
        rest = index - quotient(index, period) * period
        rest = where(rest < 0, rest + period, rest)
        return where(rest < length, rest, where(border == REFLECT, period - 1, period) - rest)

    nearest = clamp(index, 0, length - 1)
    return rarely((border >= REFLECT) & (nearest != index), periodic, nearest)


def weights(interpolation: str, fraction: Value) -> list[Value]:
    """One for each tap. A fraction of 0 gives exact ones and zeros."""
    if interpolation == "nearest":
        return [fraction.like(1)]
    rest = 1 - fraction
    if interpolation == "linear":
        return [rest, fraction]
    near, far = (fma(fma(t, _KEYS + 2, -_KEYS - 3), t * t, 1) for t in (fraction, rest))
    outer = _KEYS * fraction * rest
    return [outer * rest, near, far, outer * fraction]


def slopes(interpolation: str, fraction: Value) -> list[Value]:
    """The derivatives of the linear or cubic `weights`."""
    if interpolation == "linear":
        return [fraction.like(-1), fraction.like(1)]
    rest = 1 - fraction
    near, far = (t * fma(t, 3 * (_KEYS + 2), -2 * (_KEYS + 3)) for t in (fraction, rest))
    return [_KEYS * rest * fma(fraction, -3, 1), near, -far, _KEYS * fraction * fma(rest, 3, -1)]
