"""Where each output of a resized axis reads its source, and with what weights.

A rule is a formula from an output's index to its `Taps`. xkern's own rules are here, and each adapter writes its
library's from the same parts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from xkern.core.dtypes import DType, bool_, float64, int64
from xkern.formulas.filters import FILTERS, Filter
from xkern.formulas.graph import Graph, record
from xkern.formulas.value import Operand, Value, floor, maximum, minimum, quotient, where

NUMBERS = 4  # that a rule may take for each axis, at run time


class Stretch(NamedTuple):
    """An axis of `source` samples that becomes `size` long. Neither is 0."""

    source: Value
    size: Value
    numbers: tuple[Value, ...]
    work: DType  # to which the weights will be rounded


class Taps(NamedTuple):
    """An output is the sum of weight(i)·source[i], for i from `first` up to `end`, in that order.

    Beyond its ends, the source repeats its edge. A tap of weight 0 is not read, so a NaN there does not spread.
    """

    first: Value
    end: Value
    weight: Callable[[Value], Value]  # a float64
    is_outside: Value | None = None  # then the output reads nothing, and is the call's fill value

    def within(self, source: Value) -> Taps:
        """Without the taps beyond the source's ends."""
        return self._replace(first=maximum(self.first, 0), end=minimum(self.end, source))

    def unless(self, condition: Value, other: Taps) -> Taps:
        first, end = where(condition, other.first, self.first), where(condition, other.end, self.end)
        return self._replace(first=first, end=end, weight=lambda i: where(condition, other.weight(i), self.weight(i)))


class Rule(NamedTuple):
    formula: Callable[..., Taps]  # of an output's index, the `Stretch` and the options
    options: tuple[Hashable, ...] = ()
    picks: bool = False  # each output has one tap of weight 1, so any type can be copied bit for bit
    normalises: bool = False  # an output's weights are divided by their sum, taken in order, unless that is 0
    averages: bool = False  # sums are kept in float64 if the shrink is extreme


@functools.cache
def graphs(rule: Rule, work: DType) -> tuple[Graph, Graph]:
    """Of (output, source, size, *numbers): `first`, `end` and `is_outside`. Of an index and those: its weight."""

    def taps(output: Value, source: Value, size: Value, *numbers: Value) -> Taps:
        return rule.formula(output, Stretch(source, size, numbers, work), *rule.options)

    def window(*given: Value) -> list[Value]:
        first, end, _, is_outside = taps(*given)
        return [first, end, first.target.constant(False, bool_) if is_outside is None else is_outside]

    inputs = (int64, int64, int64, *[float64] * NUMBERS)
    return record(window, *inputs), record(lambda index, *given: taps(*given).weight(index), int64, *inputs)


def real(whole: Value) -> Value:
    return whole.astype(float64)


def below(position: Value) -> Value:
    return floor(position).astype(int64)


def pick(index: Value) -> Taps:
    return Taps(index, index + 1, lambda i: i.target.constant(1, float64))


def around(position: Value, filter: Filter, widening: Operand = 1) -> Taps:
    """A filter's taps about a position that is a float."""
    reach = -below(-(position.like(widening) * (filter.support // 2)))
    first = below(position) + 1 - reach
    return Taps(first, first + 2 * reach, lambda i: filter.kernel(abs(real(i) - position) / widening))


class Position(NamedTuple):
    """Exactly whole + rest / unit, with 0 ≤ rest < unit. Source sample i is at i."""

    whole: Value
    rest: Value
    unit: Value

    def distance(self, index: Value) -> Value:
        """In units."""
        return abs(real(index - self.whole) * real(self.unit) - real(self.rest))


def exactly(output: Value, length: Value, steps: Value, offset: Value) -> Position:
    """(output·length + offset / 2) / steps, for offset ≥ -steps. No product need fit in 64 bits."""
    unit, stride = 2 * steps, quotient(length, steps)
    start = quotient(offset + unit, unit) - 1
    advance, lead = 2 * (length - stride * steps), offset - start * unit
    guess = below((real(output) * real(advance) + real(lead)) * (1 / real(unit)))
    rest = output * advance + lead - guess * unit  # small, so it is right even where the products wrap
    mend = where(rest < 0, -1, where(rest >= unit, 1, rest.like(0)))
    return Position(output * stride + start + guess + mend, rest - mend * unit, unit)


def edge(output: Value, axis: Stretch) -> Position:
    """Where an output's interval starts, if source sample i covers i to i + 1."""
    return exactly(output, axis.source, axis.size, output.like(0))


def _position(output: Value, axis: Stretch, coordinates: str) -> Position:
    if coordinates == "half_pixel":
        return exactly(output, axis.source, axis.size, axis.source - axis.size)
    if coordinates == "align_corners":
        return exactly(output, axis.source - 1, maximum(axis.size - 1, 1), output.like(0))
    return edge(output, axis)


def _nearest(output: Value, axis: Stretch, coordinates: str) -> Taps:
    whole, rest, unit = _position(output, axis, coordinates)
    return pick(whole if coordinates == "asymmetric" else where(2 * rest >= unit, whole + 1, whole))


def _linear(output: Value, axis: Stretch, coordinates: str) -> Taps:
    """The two weights add up to 1 in the working type."""
    whole, rest, unit = _position(output, axis, coordinates)
    fraction = where((whole < 0) | (whole >= axis.source - 1), 0, real(rest) / real(unit)).astype(axis.work)
    first, second = FILTERS["linear"].weights(fraction)
    return Taps(whole, whole + 2, lambda i: real(where(i == whole, first, second)))


def _filtered(output: Value, axis: Stretch, coordinates: str, name: str) -> Taps:
    at, (support, kernel, *_) = _position(output, axis, coordinates), FILTERS[name]
    first = at.whole + 1 - support // 2
    return Taps(first, first + support, lambda i: kernel(at.distance(i) / real(at.unit)))


def _antialiased(output: Value, axis: Stretch, coordinates: str, name: str) -> Taps:
    at, (support, kernel, *_) = _position(output, axis, coordinates), FILTERS[name]
    size, span = real(axis.size), real(maximum(axis.source, axis.size))  # the kernel is widened by span / size
    reach = below(span * (support // 2) / size)
    taps = Taps(
        at.whole - reach, at.whole + reach + 2, lambda i: kernel(at.distance(i) * size / (real(at.unit) * span))
    )
    return taps.within(axis.source)


def _area(output: Value, axis: Stretch) -> Taps:
    start, stop = edge(output, axis), edge(output + 1, axis)
    unit, low, length = real(start.unit), real(start.rest), 2 * real(axis.source)

    def share(index: Value) -> Value:
        before = real(index - start.whole) * unit
        return (minimum(before + unit, low + length) - maximum(before, low)) / length

    return Taps(start.whole, where(stop.rest > 0, stop.whole + 1, stop.whole), share)


def own_rule(interpolation: str, coordinates: str, antialias: bool) -> Rule:
    """Positions are exact fractions of integers."""
    if interpolation == "nearest":
        return Rule(_nearest, (coordinates,), picks=True)
    if interpolation == "area":
        return Rule(_area, averages=True)
    if antialias:
        name = "catmull_rom" if interpolation == "cubic" else interpolation  # as in Pillow and torch
        return Rule(_antialiased, (coordinates, name), normalises=True, averages=True)
    return Rule(_linear, (coordinates,)) if interpolation == "linear" else Rule(_filtered, (coordinates, interpolation))
