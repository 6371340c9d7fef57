"""Where a map's coordinate falls along one axis: its taps and the pixels they fold to. And how taps blend."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from xkern.core.dtypes import int32, unsigned
from xkern.formulas.elementary import fmod
from xkern.formulas.filters import FILTERS, Filter
from xkern.formulas.value import Value, clamp, floor, fma, maximum, minimum, quotient, rarely, rint, where

# A kernel takes the border's position here as an argument. The periodic ones come last.
BORDERS = ("replicate", "constant", "reflect", "reflect_101", "wrap")
CONSTANT, REFLECT, REFLECT_101 = (BORDERS.index(name) for name in ("constant", "reflect", "reflect_101"))

FARTHEST = 2.0**30
# For adapters: the two normalized coordinates, reflected into the source before they are split, as torch does.
REFLECTED = ("reflected", "reflected_align_corners")

# Given a row's taps along y and z, its values: one for each tap along x and each field, fields fastest.
ReadRow = Callable[[tuple[Any, ...]], list[Value]]
# `for i, items in enumerate(zip(*columns)): state = step(state, i, *items)`, given (step, state, *columns).
Loop = Callable[..., list[Value]]


def pixels_per_unit(coordinates: str, length: Value) -> Value:
    """How far a sample moves when its coordinate grows by 1. `length` is the axis's, as a float.

    For `REFLECTED` coordinates this lacks its sign, which the adapter supplies.
    """
    if coordinates in ("pixel", "offset"):
        return length.like(1)
    return (length - 1) * 0.5 if coordinates.endswith("align_corners") else length * 0.5


def _reflected(coordinates: str, given: Value, length: Value) -> Value:
    scale = pixels_per_unit(coordinates, length)
    period, distance = maximum(4 * scale, 1), abs((given + 1) * scale)
    phase = rarely(distance >= period, lambda: fmod(distance, period), distance)
    from_edge = where(2 * phase > period, period - phase, phase)
    return from_edge if coordinates.endswith("align_corners") else from_edge - 0.5


def split(interpolation: str, coordinates: str, given: Value, position: Value, length: Value) -> tuple[Value, Value]:
    """The index of the first tap, and the fraction. `position` is the output pixel's index. NaN acts as -FARTHEST.

    `length` is the plan's `unit_size`. Its `shift` is added to the index afterwards.
    """
    if coordinates.startswith("normalized"):
        from_corner = clamp(given, -FARTHEST, FARTHEST) + 1
        scale = pixels_per_unit(coordinates, length.astype(given.dtype))
        given = fma(from_corner, scale, -0.5) if coordinates == "normalized" else from_corner * scale
    elif coordinates in REFLECTED:
        given = _reflected(coordinates, given, length.astype(given.dtype))
    given = minimum(maximum(given, -FARTHEST), FARTHEST)
    whole = rint(given) if interpolation == "nearest" else floor(given)
    index, fraction = whole.astype(int32).astype(length.dtype), given - whole
    if coordinates == "offset":
        index += position
        if interpolation == "nearest":  # a tie goes to the even pixel, not to the even displacement
            index = where((abs(fraction) == 0.5) & ((index & 1) != 0), where(fraction > 0, index + 1, index - 1), index)
    return index - (FILTERS[interpolation].support - 1) // 2, fraction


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


def filler(fill: Value, is_idle: Value) -> Value:
    """What a forward tap reads for the fill. It `is_idle` if its weight along any axis is 0: a NaN must not spread."""
    return where(is_idle, 0, fill)


def blend(
    filter: Filter,
    read_row: ReadRow,
    fractions: Sequence[Value],
    fields: int,
    sloped: bool,
    loop: Loop,
    looped_from: int,
) -> list[Value]:
    """`blend_weighted`, from each axis's fraction."""
    slopes = [filter.slopes(fraction) for fraction in fractions] if sloped else None
    return blend_weighted(read_row, [filter.weights(each) for each in fractions], slopes, fields, loop, looped_from)


def blend_weighted(
    read_row: ReadRow,
    weights: Sequence[Sequence[Value]],
    slopes: Sequence[Sequence[Value]] | None,
    fields: int,
    loop: Loop,
    looped_from: int,
) -> list[Value]:
    """Blends along x, then y, then z. This order defines remap's bits.

    It gives each field's sample or, with `slopes`, its derivatives: all fields' along x, then along y, then z.
    Wide filters take the axes from `looped_from` on in a real loop, which keeps the code short.
    """
    zero, support = weights[0][0].like(-0.0), len(weights[0])  # adding to -0 changes nothing

    def along(axis: int, outer: tuple[Any, ...]) -> list[Value]:
        row = [] if axis else read_row(outer)

        def add(sums: list[Value], tap: Any, weight: Value, slope: Value | None = None) -> list[Value]:
            inner = along(axis - 1, (tap, *outer)) if axis else row[tap * fields : (tap + 1) * fields]
            terms = [(weight, x) for x in inner] + [(slope, x) for x in inner[:fields] if slope is not None]
            return [fma(*term, total) for term, total in zip(terms, sums, strict=True)]

        sums = [zero] * fields * (axis + 2 if slopes else 1)
        columns = [weights[axis], slopes[axis]] if slopes else [weights[axis]]
        if axis >= looped_from and support > 2:
            return loop(add, sums, *columns)
        for tap, factors in enumerate(zip(*columns, strict=True)):
            sums = add(sums, tap, *factors)
        return sums

    return along(len(weights) - 1, ())[fields if slopes else 0 :]


def byte_swapped(x: Value) -> Value:
    """An element that was stored in the other byte order."""
    size = x.dtype.itemsize
    bits = x.view(unsigned(size))
    moved = [(bits >> 8 * i & 0xFF) << 8 * (size - 1 - i) for i in range(size)]
    return functools.reduce(operator.or_, moved).view(x.dtype)
