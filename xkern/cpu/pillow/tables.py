"""The taps of some outputs of an axis, in whole quads."""

from typing import Any

from xkern.core.dtypes import float64, int32, int64
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.pillow import dots
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import Variable, counting
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Bytes, Reals, Struct
from xkern.formulas import pillow
from xkern.formulas.taps import Stretch, Taps
from xkern.formulas.value import Value, maximum, minimum, where

TOGETHER = 8  # outputs that are weighed at once, and whose words lie side by side


class Line(Struct):
    """A `Span`, and how it is cut."""

    source: int
    low: float
    scale: float
    count: int
    first_output: int
    place: int
    first_sample: int
    builder: int
    quads: int  # no output has more
    tile: int  # the most outputs of a task


class Table(Struct):
    """An output reads `counts` quads from its entry in `firsts` on. Zeros follow its words, up to the `most`."""

    origin: int  # the sample with which quad 0 begins
    span: int  # the samples that are read from there on
    most: int
    firsts: Bytes
    counts: Bytes
    words: Bytes
    raw: Reals  # the weights of `TOGETHER` outputs, before they are divided by their sum


@Signature
def build_table(table: Table, line: Line, first: int, count: int) -> None:
    """Lists the taps of `count` of the wanted outputs."""


@traced
def words_at(table: Any, output: Value) -> Pointer:
    """Returns where an output's words begin. They lie `TOGETHER` apart."""
    block = (output & -TOGETHER) * table.most * dots.WORDS
    return table.words.view(int32) + (block + (output & TOGETHER - 1))


def read_words(at: Pointer, quad: Value) -> list[Value]:
    return [at[(quad * dots.WORDS + i) * TOGETHER] for i in range(dots.WORDS)]


@build_table.routine
def weigher(interpolation: str) -> Source:
    def taps_of(line: Any, outputs: Value) -> Taps:
        axis = Stretch(line.source, line.count, (line.low, line.scale), float64)
        return pillow.filtered(outputs + line.first_output, axis, interpolation)

    def taps_from(line: Any, first: Value, count: Value, j: Value) -> Taps:
        return taps_of(line, first + minimum(j + lanes.vector(j, range(TOGETHER), int64), count - 1))

    @traced
    def window(line: Any, output: Value) -> tuple[Value, Value]:
        first, end, *_ = taps_of(line, output)
        return minimum(first, line.source - 1), end  # an empty box at the far edge has no taps

    @traced
    def find(table: Any, line: Any, first: Value, count: Value, j: Value) -> Value:
        """Returns the most quads of these outputs."""
        taps = taps_from(line, first, count, j)
        start = taps.first - table.origin >> 2
        counts = ((taps.end - table.origin + 3 >> 2) - start).astype(int32)
        (table.firsts.view(int32) + j).store(start.astype(int32))
        (table.counts.view(int32) + j).store(counts)
        return lanes.lane(lanes.folded(maximum, counts, TOGETHER), 0).astype(int64)

    @traced
    def weigh(table: Any, line: Any, first: Value, count: Value, j: Value) -> Value:
        """Returns the sum of the weights."""
        taps, raw = taps_from(line, first, count, j), table.raw
        start = (taps.first - table.origin & -4) + table.origin
        total = Variable(lanes.splat(j.target.constant(0, float64), TOGETHER))
        for k in counting(0, 4 * table.most):
            index = start + k
            weight = where((index >= taps.first) & (index < taps.end), taps.weight(index), 0)
            (raw + k * TOGETHER).store(weight)
            total.value += weight
        return total.value

    @traced
    def write(table: Any, j: Value, quad: Value, total: Value) -> None:
        raw = [(table.raw + (4 * quad + tap) * TOGETHER).load(TOGETHER) for tap in range(4)]
        for i, word in enumerate(dots.words_of([pillow.fixed_point(each, total) for each in raw])):
            (words_at(table, j) + (quad * dots.WORDS + i) * TOGETHER).store(word)

    def build(table: Table, line: Line, first: int, count: int) -> None:
        table.origin, most = window(line, first)[0], 0
        table.span = max(window(line, first + count - 1)[1] - table.origin, 1)
        for j in range(0, count, TOGETHER):
            most = max(most, find(table, line, first, count, j))
        table.most = most
        for j in range(0, count, TOGETHER):
            total = weigh(table, line, first, count, j)
            for quad in range(most):
                write(table, j, quad, total)

    return source(build)


@build_table.routine
def picker() -> Source:
    """`firsts` are the samples themselves. Pillow adds the scale once for each output, and so gathers its roundings."""

    def build(table: Table, line: Line, first: int, count: int) -> None:
        scale, picks = line.scale, table.firsts.view(int32)
        position = line.low + scale * 0.5
        for _ in range(line.first_output + first):
            position += scale
        origin = min(int(position), line.source - 1)
        for i in range(count):
            picks[i] = min(int(position), line.source - 1) - origin
            position += scale
        table.origin, table.span = origin, picks[count - 1] + 1

    return source(build)
