"""The vector loops of lrn that sum a window along one axis, from its first term to its last.

They work in scratch memory, and may go a few vectors beyond either end of a line. The window is part of the variant:
these loops compile in a moment, and one that counted its terms would spend as much on counting as on adding.
"""

import functools
import operator
from typing import NamedTuple

from xkern.core.dtypes import DType, int8, int32, int64
from xkern.cpu import machine
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import ceil_div
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value, where

EDGE_LANES = 8  # lanes of a masked vector
_STRIDE_BYTES = 4 * machine.VECTOR_BYTES  # of a loop


def in_order(terms: list[Value]) -> Value:
    return functools.reduce(operator.add, terms)


class Window(NamedTuple):
    """A window whose terms are read from a list of lines, at the same index in each."""

    before: int = 0
    after: int = 0
    block: int = 1  # channels that a line has for each pixel

    @property
    def above(self) -> int:
        return ceil_div(self.before, self.block)

    @property
    def below(self) -> int:
        return ceil_div(self.after, self.block)

    @property
    def lines(self) -> int:
        return self.above + 1 + self.below

    def read(self, addresses: Pointer, real: DType) -> list[Pointer]:
        return [pointer_at(addresses[i], real) for i in range(self.lines)]

    def sum(self, lines: list[Pointer], i: Value, width: int) -> Value:
        return self.add_up([(line + i).load(width) for line in lines])

    def add_up(self, loaded: list[Value]) -> Value:
        terms, block, width = [], self.block, loaded[0].lanes
        for offset in range(-self.before, self.after + 1):
            line, shift = divmod(self.above * block + offset, block)
            picks = [lane + shift + (width - block if lane % block + shift >= block else 0) for lane in range(width)]
            terms.append(lanes.shuffle(loaded[line], picks, loaded[line + 1]) if shift else loaded[line])
        return in_order(terms)


@Signature
def sum_rows(target: Pointer, length: int, addresses: Pointer) -> None:
    """Adds the lines at these addresses."""


@sum_rows.routine
def of_rows(real: DType, window: Window) -> Source:
    width = _STRIDE_BYTES // real.itemsize if window.block == 1 else 16
    read = traced(window.read, real=real)

    @traced
    def add(target: Pointer, lines: list[Pointer], i: Value) -> None:
        (target + i).store(window.sum(lines, i, width))

    def run(target: Pointer, length: int, addresses: Pointer) -> None:
        lines, i = read(addresses), 0
        while i < length:
            add(target, lines, i)
            i += width

    return source(run, target=real, addresses=int64)


class Edges(NamedTuple):
    """The elements whose window is cut off: `cover` of them from `start`, and again every `hop`."""

    start: int
    cover: int
    hop: int


@Signature
def sum_shifts(target: Pointer, length: int, terms: Pointer, stride: int, cuts: Edges, room: Pointer) -> None:
    """Adds shifted copies of one line."""


@sum_shifts.routine
def of_shifts(real: DType, before: int, after: int) -> Source:
    """The terms lie in one line, `stride` apart. All are added, and then the edges are done again with masks."""
    width, offsets = _STRIDE_BYTES // real.itemsize, range(-before, after + 1)

    @traced
    def add(target: Pointer, terms: Pointer, stride: Value) -> None:
        target.store(in_order([(terms + stride * offset).load(width) for offset in offsets]))

    @traced
    def masks(room: Pointer) -> list[Value]:
        behind, ahead = (each.load(EDGE_LANES).astype(int32) for each in (room, room + EDGE_LANES))
        present = [behind >= -offset if offset < 0 else ahead >= offset for offset in offsets]
        return [where(each, -1, behind.like(0)) for each in present]

    @traced
    def add_masked(target: Pointer, terms: Pointer, stride: Value, kept: list[Value]) -> None:
        loaded = [(terms + stride * offset).load(EDGE_LANES) for offset in offsets]
        target.store(in_order([x if i == before else where(kept[i] != 0, x, 0) for i, x in enumerate(loaded)]))

    def run(target: Pointer, length: int, terms: Pointer, stride: int, cuts: Edges, room: Pointer) -> None:
        """`cuts.start` counts from the line's first element, and is from 0 up to `cuts.hop`."""
        i = 0 if cuts.cover < cuts.hop else length
        while i < length:
            add(target + i, terms + i, stride)
            i += width
        for covered in range(0, cuts.cover, EDGE_LANES):
            i = cuts.start + covered
            while i - cuts.hop > -EDGE_LANES:
                i -= cuts.hop
            kept = masks(room + 2 * covered)
            while i < length:
                add_masked(target + i, terms + i, stride, kept)
                i += cuts.hop

    return source(run, target=real, terms=real, room=int8)
