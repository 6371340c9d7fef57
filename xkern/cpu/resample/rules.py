"""A rule of taps, compiled. It gives the windows and weights of a batch of outputs, several outputs at a time."""

from typing import Any

from xkern.core.dtypes import DType, float64, int64
from xkern.cpu import machine
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.simd import lanes
from xkern.cpu.simd.structs import Integers, Reals, Struct
from xkern.cpu.simd.windows import look_up
from xkern.formulas import taps
from xkern.formulas.taps import NUMBERS, Rule
from xkern.formulas.value import Value, maximum, minimum, where

LANES = max(machine.VECTOR_BYTES // 8, 4)
BATCH = 32  # outputs
SHORT_WINDOW = 64  # the most taps that a batch holds for each
LONG_PIECE = SHORT_WINDOW * LANES  # the taps of a longer window that are weighed at a time


class Stretch(Struct):
    """What a rule is evaluated on."""

    routine: int
    source: int
    size: int
    numbers: Reals
    listed: Reals  # the weights, for a rule that has no formula for them
    is_transposed: bool


class Batch(Struct):
    firsts: Integers
    ends: Integers
    outside: Integers
    longest: Integers  # at the first output of each vector, its longest window
    weights: Reals  # tap k of output j is at k·BATCH + j, but the taps of a long window are consecutive
    start: int  # for a long window, the index of the first tap wanted
    total: float  # and what its weights are divided by

    BYTES = 8 * BATCH * (4 + SHORT_WINDOW)


@traced
def place_batch(batch: Any, at: Any) -> None:
    words = at.view(int64)
    batch.firsts, batch.ends, batch.outside, batch.longest, batch.weights = (words + i * BATCH for i in range(5))


@Signature
def evaluate(stretch: Stretch, batch: Batch, output: int, count: int, most: int, is_long: int) -> None:
    """The windows of `count` outputs, and up to `most` weights of each. If it `is_long`, that many vectors of one's.

    Forward, an output that is outside has one tap of weight 1, at sample 0. Transposed, it has none.
    """


@evaluate.routine
def rule_routine(rule: Rule, work: DType) -> Source:
    window, weight = taps.graphs(rule, work)
    normalises = rule.normalises

    @traced
    def read(stretch: Any) -> list[Value]:
        return [stretch.source, stretch.size, *(stretch.numbers[i] for i in range(NUMBERS))]

    @traced
    def counted(start: Value) -> Value:
        return start + lanes.vector(start, range(LANES), int64)

    @traced
    def find(batch: Any, j: Value, outputs: Value, given: list[Value], is_transposed: Value) -> list[Value]:
        """Also the length of the longest window."""
        first, end, outside = (lanes.splat(each, LANES) for each in window(outputs, *given))
        first, end = where(outside, 0, first), where(outside, (~is_transposed).astype(int64), end)
        for table, values in ((batch.firsts, first), (batch.ends, end), (batch.outside, outside.astype(int64))):
            (table + j).store(values)
        batch.longest[j] = longest = lanes.lane(lanes.folded(maximum, end - first, LANES), 0)
        return [first, end, outside, longest]

    @traced
    def weigh(at: Any, stretch: Any, index: Value, found: list[Value], outputs: Value, given: list[Value]) -> Value:
        first, end, outside, _ = found
        if rule.is_listed:
            weights = look_up(stretch.listed, where(index < end, index - first, 0))
        else:
            weights = weight(index, outputs, *given)[0]
        weights = where(index < end, where(outside, 1, weights), 0)
        at.store(weights)
        return weights

    @traced
    def divide(at: Any, total: Value) -> None:
        at.store(at.load(LANES) / where(total == 0, 1, total))

    zeros = traced(lambda beside: lanes.splat(beside.target.constant(0, float64), LANES))
    choose, smaller = traced(where), traced(minimum)

    def run(stretch: Stretch, batch: Batch, output: int, count: int, most: int, is_long: int) -> None:
        given, weights = read(stretch), batch.weights
        pitch, step = (LANES, LANES) if is_long else (BATCH, 1)
        for j in range(0, count, LANES):
            outputs = smaller(counted(output + j), output + count - 1)
            found = first, _, _, longest = find(batch, j, outputs, given, stretch.is_transposed)
            index, total = choose(is_long != 0, counted(batch.start), first), zeros(j)
            for k in range(min(longest, most)):
                total = _add(total, weigh(weights + j + k * pitch, stretch, index, found, outputs, given))
                index = _add(index, step)
            for k in range(min(longest, most) if normalises else 0):
                divide(weights + j + k * pitch, choose(is_long != 0, batch.total, total))

    return source(run)


_add = traced(Value.__add__)
