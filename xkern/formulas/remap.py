"""The taps of remap and warp: the pixels that they fold to, and how they blend."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from xkern.core.dtypes import unsigned
from xkern.formulas.filters import Filter
from xkern.formulas.labels import vote
from xkern.formulas.value import Value, clamp, fma, maximum, quotient, rarely, where

# A kernel takes the border's position here as an argument. The periodic ones come last.
BORDERS = ("replicate", "constant", "reflect", "reflect_101", "wrap")
CONSTANT, REFLECT, REFLECT_101 = (BORDERS.index(name) for name in ("constant", "reflect", "reflect_101"))

# Given a row's taps along y and z, its values: one for each tap along x and each field, fields fastest.
ReadRow = Callable[[tuple[Any, ...]], list[Value]]
# `for i, items in enumerate(zip(*columns)): state = step(state, i, *items)`, given (step, state, *columns).
Loop = Callable[..., list[Value]]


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


def slopes_of(filter: Filter, fraction: Value) -> list[Value]:
    """On a sample, a smooth filter has no slope there or at its last tap. A fitted polynomial's is only nearly 0."""
    flat = (filter.support // 2 - 1, filter.support - 1) if filter.support > 4 and filter.support % 2 == 0 else ()
    return [where(fraction == 0, 0, each) if tap in flat else each for tap, each in enumerate(filter.slopes(fraction))]


def blend(
    read_row: ReadRow,
    weights: Sequence[Sequence[Value]],
    slopes: Sequence[Sequence[Value]] | None,
    fields: int,
    loop: Loop,
    looped_from: int,
    skips_idle: bool,
) -> list[Value]:
    """Blends along x, then y, then z. This order defines remap's bits.

    It gives each field's sample or, with `slopes`, its derivatives: all fields' along x, then along y, then z.
    Wide filters take the axes from `looped_from` on in a real loop, which keeps the code short.
    If it `skips_idle` taps, whose factor along any axis is 0, a NaN or an infinity does not spread from them.
    """
    zero, support = weights[0][0].like(-0.0), len(weights[0])  # adding to -0 changes nothing

    def with_term(factor: Value, x: Value, total: Value) -> Value:
        added = fma(factor, x, total)
        return where(factor != 0, added, total) if skips_idle else added

    def along(axis: int, outer: tuple[Any, ...]) -> list[Value]:
        row = [] if axis else read_row(outer)

        def add(sums: list[Value], tap: Any, weight: Value, slope: Value | None = None) -> list[Value]:
            inner = along(axis - 1, (tap, *outer)) if axis else row[tap * fields : (tap + 1) * fields]
            terms = [(weight, x) for x in inner] + [(slope, x) for x in inner[:fields] if slope is not None]
            return [with_term(*term, total) for term, total in zip(terms, sums, strict=True)]

        sums = [zero] * fields * (axis + 2 if slopes else 1)
        columns = [weights[axis], slopes[axis]] if slopes else [weights[axis]]
        if axis >= looped_from and support > 2:
            return loop(add, sums, *columns)
        for tap, factors in enumerate(zip(*columns, strict=True)):
            sums = add(sums, tap, *factors)
        return sums

    return along(len(weights) - 1, ())[fields if slopes else 0 :]


def vote_on_labels(read_row: ReadRow, weights: Sequence[Sequence[Value]], fields: int) -> list[Value]:
    """Returns each field's winning label, given the linear weights of each axis."""
    rows, shares = [], []
    for backwards in itertools.product((0, 1), repeat=len(weights) - 1):
        outer = backwards[::-1]
        share = functools.reduce(operator.mul, map(operator.getitem, weights[1:], outer))
        rows.append(read_row(outer))
        shares += [share * weight for weight in weights[0]]
    winners = []
    for field in range(fields):
        nearest = labels = [label for row in rows for label in row[field::fields]]
        for _, later in weights:
            nearest = [where(later >= 0.5, b, a) for a, b in zip(nearest[::2], nearest[1::2], strict=True)]
        winners.append(vote(list(zip(labels, shares, strict=True)), nearest[0]))
    return winners


def byte_swapped(x: Value) -> Value:
    """An element that was stored in the other byte order."""
    size = x.dtype.itemsize
    bits = x.view(unsigned(size))
    moved = [(bits >> 8 * i & 0xFF) << 8 * (size - 1 - i) for i in range(size)]
    return functools.reduce(operator.or_, moved).view(x.dtype)
