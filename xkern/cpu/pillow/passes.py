"""The two passes. Each takes quads along its own axis, with one lane for each place along the other.

`turn` makes the quads for `across`, whose results lie just as `down` wants its own. `stack` makes those from rows.
"""

from typing import Any, NamedTuple

from xkern.core.dtypes import int32, uint8, uint16
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.pillow import dots
from xkern.cpu.pillow.dots import LANES, WIDTH
from xkern.cpu.pillow.tables import Table, read_words, words_at
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import either
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.packing import in_order
from xkern.cpu.simd.structs import Bytes, Struct
from xkern.formulas.value import Value, minimum


class Pixel(NamedTuple):
    """How a source's pixel lies in its `size` bytes."""

    size: int
    channels: int
    step: int  # from one channel to the next, which may be negative

    @property
    def offsets(self) -> list[int]:
        """Returns each channel's distance from the lowest."""
        return [i * self.step - min(self.step, 0) * (self.channels - 1) for i in range(self.channels)]


class Rows(Struct):
    at: Bytes
    pitch: int
    count: int
    size: int  # the bytes of each that may be read
    ahead: int  # from a byte to one that will soon be read too, or 0


class Ring(Struct):
    """The latest quads of rows. Each has an int32 for every byte of a row."""

    at: Bytes
    pitch: int
    mask: int


def _slot(ring: Any, quad: Value) -> Pointer:
    return (ring.at + (quad & ring.mask) * ring.pitch).view(int32)


def _read_rows(rows: Any, count: int, i: Value, use: Any) -> None:
    """Hands a vector of each row to `use`. The last row stands in for any that are missing."""
    starts = [rows.at + (minimum(rows.count - 1, row) * rows.pitch + i) for row in range(count)]
    left, ahead = rows.size - i, rows.ahead
    with either(left >= WIDTH) as (whole, short):
        with whole:
            use([start.load(WIDTH) for start in starts])
            for start in starts:
                (start + ahead).prefetch()
        with short:
            use([start.load(WIDTH, left) for start in starts])


@Signature
def turn_rows(out: Pointer, rows: Rows) -> None:
    """Writes a vector for each channel of each four pixels, with a lane for each row."""


@turn_rows.routine
def turn(pixel: Pixel) -> Source:
    slots = 4 if pixel.size == 3 else pixel.size  # the quads that four pixels take in a vector
    groups, offsets = LANES // slots, pixel.offsets
    places = [(group, min(slot, pixel.channels - 1)) for group in range(groups) for slot in range(slots)]
    order = [(4 * group + tap) * pixel.size + offsets[channel] for group, channel in places for tap in range(4)]
    read, written = 4 * groups * pixel.size, groups * pixel.channels * LANES

    @traced
    def move(out: Pointer, rows: Any, i: Value) -> None:
        def store(vectors: list[Value]) -> None:
            columns = lanes.transpose([dots.as_quads(lanes.shuffle(each, order)) for each in vectors])
            live = [column for number, column in enumerate(columns) if number % slots < pixel.channels]
            for number, column in enumerate(live):
                (out + number * LANES).store(column)

        _read_rows(rows, LANES, i, store)

    def run(out: Pointer, rows: Rows) -> None:
        for i in range(0, rows.size, read):
            move(out, rows, i)
            out += written

    return source(run, out=int32)


@Signature
def resize_across(ring: Ring, quad: int, turned: Pointer, table: Table, count: int) -> None:
    """Makes `count` pixels of each of the turned rows, as the ring's quads from `quad` on."""


@resize_across.routine
def across(channels: int, made_size: int) -> Source:
    """A pixel of the result has `made_size` bytes. One of three spills into the next, which then mends that."""
    together = 4 // made_size

    slots = traced(lambda ring, quad: [_slot(ring, quad + i) for i in range(LANES // 4)])
    begin = traced(lambda beside: [dots.begin(beside) for _ in range(together * channels)])

    @traced
    def find(turned: Pointer, table: Any, output: Value) -> list[Pointer]:
        firsts = [table.firsts.view(int32)[output + i] for i in range(together)]
        return [words_at(table, output), *(turned + first * (channels * LANES) for first in firsts)]

    @traced
    def add(sums: list[list[Value]], found: list[Pointer], quad: Value) -> list[list[Value]]:
        added = []
        for i, start in enumerate(found[1:]):
            words, at = read_words(found[0] + i, quad), start + quad * (channels * LANES)
            added += [dots.add(sums[i * channels + c], (at + c * LANES).load(LANES), words) for c in range(channels)]
        return added

    @traced
    def store(outs: list[Pointer], output: Value, sums: list[list[Value]]) -> None:
        padded = [*sums, *[dots.begin(output)] * (4 - len(sums))]
        for out, piece in zip(outs, lanes.split(dots.as_quads(dots.finished(padded)), 4), strict=True):
            (out + output * made_size).store(piece)

    def run(ring: Ring, quad: int, turned: Pointer, table: Table, count: int) -> None:
        outs, most = slots(ring, quad), table.most
        for output in range(0, count, together):
            found, sums = find(turned, table, output), begin(output)
            for k in range(most):
                sums = add(sums, found, k)
            store(outs, output, sums)

    return source(run, turned=int32)


@Signature
def stack_rows(ring: Ring, quad: int, rows: Rows) -> None:
    """Makes four rows one of the ring's quads."""


@stack_rows.routine
def stack() -> Source:
    def interleaved(a: Value, b: Value, half: int) -> Value:
        """Takes the same half of each 16 bytes of both, which is one instruction."""
        group = 16 // a.dtype.itemsize
        starts = range(half * group // 2, a.lanes, group)
        return lanes.shuffle(a, (start + i // 2 + i % 2 * a.lanes for start in starts for i in range(group)), b)

    @traced
    def move(out: Pointer, rows: Any, i: Value) -> None:
        def store(vectors: list[Value]) -> None:
            a, b, c, d = (in_order(each, int32, LANES // 4, uint8) for each in vectors)
            for half in range(2):
                upper, lower = (lanes.reinterpret(interleaved(*pair, half), uint16) for pair in ((a, b), (c, d)))
                for part in range(2):
                    quads = lanes.reinterpret(interleaved(upper, lower, part), int32)
                    (out + i + (2 * half + part) * LANES).store(quads)

        _read_rows(rows, 4, i, store)

    slot = traced(_slot)

    def run(ring: Ring, quad: int, rows: Rows) -> None:
        out = slot(ring, quad)
        for i in range(0, rows.size, WIDTH):
            move(out, rows, i)

    return source(run)


@Signature
def resize_down(out: Pointer, size: int, ring: Ring, table: Table, output: int) -> None:
    """Makes one row of `size` bytes."""


@resize_down.routine
def down() -> Source:
    begin = traced(lambda beside: [dots.begin(beside) for _ in range(4)])

    @traced
    def add(sums: list[list[Value]], at: Pointer, i: Value, words: Pointer, quad: Value) -> list[list[Value]]:
        shared = read_words(words, quad)
        return [dots.add(parts, (at.view(int32) + i + j * LANES).load(LANES), shared) for j, parts in enumerate(sums)]

    @traced
    def store(out: Pointer, sums: list[list[Value]], count: Value) -> None:
        out.store(in_order(dots.finished(sums), int32, 4, uint8), count)

    def run(out: Pointer, size: int, ring: Ring, table: Table, output: int) -> None:
        first, count = table.firsts.view(int32)[output], table.counts.view(int32)[output]
        words, at, pitch, mask = words_at(table, output), ring.at, ring.pitch, ring.mask
        for i in range(0, size, WIDTH):
            sums = begin(i)
            for k in range(count):
                sums = add(sums, at + (first + k & mask) * pitch, i, words, k)
            store(out + i, sums, size - i)

    return source(run, out=uint8)
