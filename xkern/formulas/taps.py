"""Where each output of a resized axis reads its source, and with what weights.

A rule is a formula from an output's index to its `Taps`. xkern's own rules are here, and each adapter writes its
library's from the same parts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from xkern.core.dtypes import DType, bool_, float64, int64
from xkern.formulas.filters import FILTERS, SPLINE_POLE, SPLINE_REACH, Filter, cardinal_spline
from xkern.formulas.graph import Graph, record
from xkern.formulas.remap import BORDERS, REFLECT, fold
from xkern.formulas.value import Operand, Value, clamp, floor, maximum, minimum, quotient, rarely, where

NUMBERS = 4  # that a rule may take for each axis, at run time
WIDENED = ("linear", "cubic", "catmull_rom", "lanczos", "lanczos4")  # the interpolations that take `antialias`
PERIODIC = BORDERS[REFLECT:]
_WRAP = BORDERS.index("wrap")
_FINEST_UNIT = 2**52  # of a position that is a float


class Stretch(NamedTuple):
    """An axis of `source` samples that becomes `size` long. Neither is 0."""

    source: Value
    size: Value
    numbers: tuple[Value, ...]
    work: DType  # to which the weights will be rounded


class Taps(NamedTuple):
    """An output is the sum of weight(i)·source[i], for i from `first` up to `end`, in that order.

    Beyond its ends, the source goes on as the rule's `border` says. A tap of weight 0 is not read, so a NaN there does
    not spread.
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
    wide: bool = False  # they always are
    means: tuple[int, ...] = ()  # shrunk by one of these with no numbers, each output is the plain mean of its samples
    support: int = 0  # the samples that its filter spans, before antialiasing widens it, if that is known
    border: str = "replicate"  # one of BORDERS. Under "constant", a tap beyond the ends reads the call's fill
    votes: bool = False  # its taps, which are linear, weigh labels and not numbers. The other axes then vote or pick
    is_listed: bool = False  # the weights are not the formula's, but those that the axis lists, from its first tap on

    @property
    def compiled(self) -> Rule:
        """The rule as kernels are compiled for it. They take the border at run time."""
        return self if self.border == "replicate" else self._replace(border="replicate")


def with_border(rule: Rule, border: str) -> Rule:
    """An output whose only tap reads the fill counts as outside, so that a rule that picks still only copies."""
    if border == "replicate":
        return rule
    if border == "constant" and rule.picks:
        return rule._replace(formula=_picked_inside, options=(rule,))
    return rule._replace(border=border, means=())


def _picked_inside(output: Value, axis: Stretch, rule: Rule) -> Taps:
    taps = rule.formula(output, axis, *rule.options)
    is_beyond = (taps.first < 0) | (taps.first >= axis.source)
    return taps._replace(is_outside=is_beyond if taps.is_outside is None else is_beyond | taps.is_outside)


def sample_of(index: Value, source: Value, first: Value, held: Value, border: Value) -> Value:
    """Returns where a tap reads, in an array that has `held` of an axis's samples from `first` on.

    Under "wrap" those may go round the end. Under "replicate" they may start before the axis does, if it is padded.
    """
    shift = where(border == _WRAP, first, 0)
    folded = fold(index - shift, source, border) + shift
    return clamp(where(border >= REFLECT, folded, index) - first, 0, held - 1)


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


@functools.cache
def may_be_outside(rule: Rule, work: DType) -> bool:
    window = graphs(rule, work)[0]
    return window.nodes[window.outputs[2]].operation != "constant"


def real(whole: Value) -> Value:
    return whole.astype(float64)


def below(position: Value) -> Value:
    return floor(position).astype(int64)


def pick(index: Value) -> Taps:
    return Taps(index, index + 1, lambda i: i.target.constant(1, float64))


def _kept(output: Value, axis: Stretch) -> Taps:
    return pick(output)


KEPT = Rule(_kept, picks=True)  # for an axis that a pass leaves as it is


def _kept_inside(output: Value, axis: Stretch, rule: Rule) -> Taps:
    return pick(output)._replace(is_outside=rule.formula(output, axis, *rule.options).is_outside)


def kept_after(rule: Rule) -> Rule:
    """Returns the rule for an axis that an earlier pass has resized by `rule`, which says what is outside."""
    return Rule(_kept_inside, (rule.compiled,), picks=True) if may_be_outside(rule, float64) else KEPT


def _sliding(output: Value, axis: Stretch) -> Taps:
    first = output + axis.numbers[0].astype(int64)
    return pick(first)._replace(end=first + axis.numbers[1].astype(int64))


# A filter's. The axis's numbers are how far its first tap lies from the output, and how many there are.
SLIDING = Rule(_sliding, is_listed=True)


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


class _Box(NamedTuple):
    """What the outputs cover, in edges of pixels. It is an axis's first two numbers, or the whole if they are equal."""

    low: Value
    length: Value
    is_partial: Value  # it is not the whole source

    def at(self, outputs: Value, axis: Stretch) -> Value:
        return self.low + outputs * self.length / real(axis.size)


def _position(output: Value, axis: Stretch, box: _Box, coordinates: str) -> Position:
    if coordinates == "align_corners":
        return exactly(output, axis.source - 1, maximum(axis.size - 1, 1), output.like(0))
    if coordinates == "asymmetric":
        return edge(output, axis)
    low, length = below(box.low), below(box.length)
    exact = exactly(output, length, axis.size, length - axis.size)
    exact = exact._replace(whole=exact.whole + low)
    is_fractional = (real(low) != box.low) | (real(length) != box.length)
    centre = box.at(real(output) + 0.5, axis) - 0.5
    rest = minimum(below((centre - floor(centre)) * _FINEST_UNIT), _FINEST_UNIT - 1)
    rounded = Position(below(centre), rest, output.like(_FINEST_UNIT))
    return Position(*(where(is_fractional, *pair) for pair in zip(rounded, exact, strict=True)))


def _linear(at: Position, axis: Stretch, is_extended: bool) -> Taps:
    """The two weights add up to 1 in the working type."""
    whole, rest, unit = at
    fraction = real(rest) / real(unit)
    if not is_extended:  # both taps read the edge
        fraction = where((whole < 0) | (whole >= axis.source - 1), 0, fraction)
    first, second = FILTERS["linear"].weights(fraction.astype(axis.work))
    return Taps(whole, whole + 2, lambda i: real(where(i == whole, first, second)))


def _filtered(at: Position, support: int, kernel: Callable[[Value], Value]) -> Taps:
    first = at.whole + 1 - support // 2
    return Taps(first, first + support, lambda i: kernel(at.distance(i) / real(at.unit)))


def _spline(at: Position, axis: Stretch, is_extended: bool) -> Taps:
    """Where the edge repeats, one tap stands for all those that read it. They are most of a short axis's."""
    reach = SPLINE_REACH[axis.work]

    def kernel(distance: Value) -> Value:
        return cardinal_spline(minimum(distance, reach))

    taps, top = _filtered(at, 2 * reach, kernel), axis.source - 1
    if is_extended:
        return taps

    def weight(index: Value) -> Value:
        def with_all_beyond() -> Value:
            # From a distance of 1 on, the weights are a geometric series.
            is_inward = where(index == 0, at.whole >= 0, at.whole < top)
            nearest = where(is_inward, distance, distance + 1)
            tail = kernel(nearest) + kernel(nearest + 1) / (1 - SPLINE_POLE)
            return where(top == 0, 1, where(is_inward, tail, 1 - tail))

        distance = at.distance(index) / real(at.unit)
        return rarely((index == 0) | (index == top), with_all_beyond, kernel(distance))

    return Taps(clamp(taps.first, 0, top), clamp(taps.end, 1, axis.source), weight)


def _antialiased(at: Position, axis: Stretch, box: _Box, filter: Filter) -> Taps:
    size = real(axis.size)
    span = maximum(box.length, size)  # the kernel is widened by span / size
    reach = below(span * (filter.support // 2) / size)
    return Taps(
        at.whole - reach, at.whole + reach + 2, lambda i: filter.kernel(at.distance(i) * size / (real(at.unit) * span))
    )


def _unless_lost(taps: Taps, at: Position, axis: Stretch, box: _Box, filter: Filter) -> Taps:
    """Gives the nearest edge to an antialiased output whose taps lie mostly beyond the source."""
    # Far enough outside, the triangle has one tap left at most. Negative lobes would soon cancel the rest of a filter.
    centre = real(at.whole) + real(at.rest) / real(at.unit) + 0.5
    beyond, widening = maximum(-centre, centre - real(axis.source)), maximum(box.length / real(axis.size), 1)
    is_lost = box.is_partial & (beyond >= (widening - 1 if filter.support == 2 else widening / 2))
    return taps.unless(is_lost, pick(clamp(at.whole, 0, axis.source - 1)))


def _area(output: Value, axis: Stretch, box: _Box, is_extended: bool) -> Taps:
    start, stop = edge(output, axis), edge(output + 1, axis)
    unit, lead, length = real(start.unit), real(start.rest), 2 * real(axis.source)
    low, high = (box.at(real(output) + side, axis) for side in (0, 1))
    if not is_extended:
        low, high = (clamp(each, 0, real(axis.source)) for each in (low, high))

    def share(index: Value) -> Value:
        before = real(index - start.whole) * unit
        exact = minimum(before + unit, lead + length) - maximum(before, lead)
        rounded = minimum(real(index) + 1, high) - maximum(real(index), low)
        return where(box.is_partial, rounded, exact) / where(box.is_partial, high - low, length)

    first = where(box.is_partial, below(low), start.whole)
    end = where(box.is_partial, -below(-high), where(stop.rest > 0, stop.whole + 1, stop.whole))
    point = first if is_extended else minimum(first, axis.source - 1)
    return Taps(first, end, share).unless(box.is_partial & (high <= low), pick(point))


def own_taps(output: Value, axis: Stretch, name: str, coordinates: str, antialias: bool, beyond: str) -> Taps:
    """Between whole edges, positions are exact fractions of integers. Only "half_pixel" takes a box.

    `beyond` the source lies its "edge", or it is "extended" by a border, or outputs there are "outside".
    """
    left, right, whole = *axis.numbers[:2], real(axis.source)
    low, length = minimum(left, right), where(left == right, whole, abs(right - left))
    box, is_extended = _Box(low, length, (low != 0) | (length != whole)), beyond == "extended"
    output = where(right < left, axis.size - 1 - output, output)
    at = _position(output, axis, box, coordinates)
    nearest = where(2 * at.rest >= at.unit, at.whole + 1, at.whole)
    if name == "area":
        taps = _area(output, axis, box, is_extended)
    elif antialias:
        taps = _antialiased(at, axis, box, FILTERS[name])
        taps = taps if is_extended else taps.within(axis.source)
        if not is_extended and coordinates == "half_pixel":
            taps = _unless_lost(taps, at, axis, box, FILTERS[name])
    elif name == "nearest":
        taps = pick(at.whole if coordinates == "asymmetric" else nearest)
    elif name == "spline":
        taps = _spline(at, axis, is_extended)
    else:
        taps = _linear(at, axis, is_extended) if name == "linear" else _filtered(at, *FILTERS[name][:2])
    return taps._replace(is_outside=(nearest < 0) | (nearest >= axis.source)) if beyond == "outside" else taps


def own_rule(interpolation: str, coordinates: str, antialias: bool, border: str | None = None) -> Rule:
    """`antialias` has no effect on an interpolation that is not among the WIDENED."""
    antialias = antialias and interpolation in WIDENED
    name = "catmull_rom" if antialias and interpolation == "cubic" else interpolation  # as in Pillow and torch
    name = "linear" if interpolation == "label" else name
    averages, beyond = antialias or name == "area", "outside" if border == "fill" else "extended"
    if border is None or (border == "replicate" and not averages):
        beyond = "edge"
    has_means = coordinates == "half_pixel" and not antialias and beyond == "edge"
    rule = Rule(
        own_taps,
        (name, coordinates, antialias, beyond),
        picks=name == "nearest",
        normalises=antialias or name in ("lanczos", "lanczos4", "spline"),
        averages=averages,
        means={"area": (2, 4), "linear": (2,)}.get(interpolation, ()) if has_means else (),
        support=2 * SPLINE_REACH[float64] if name == "spline" else 1 if name == "area" else FILTERS[name].support,
        votes=interpolation == "label",
    )
    return with_border(rule, border) if border in BORDERS else rule
