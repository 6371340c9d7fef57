"""Adds up a tile of terms, as the staging of a result. Missing terms count as -0, which changes no sum."""

import math
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32
from xkern.cpu import machine
from xkern.cpu.elemwise.staging import stage_tile
from xkern.cpu.elemwise.tiling import LONG_RUN_BYTES, Tile
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import moved, reader, words_at
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, minimum, where

_TILE_BYTES = 64 << 10  # of terms. They stay in the level 2 cache, and few sums are left for the next round
_RUN_BYTES = 4 << 10  # when the rows are summed: long enough for the prefetchers
_FOLDED_RUN_BYTES = 8 << 10
_ROWS_AT_ONCE = 4
# A tile's buffer is followed by as much again and by this, for the sums in between.
SPARE_BYTES = 8 * machine.VECTOR_BYTES


class Terms(NamedTuple):
    """Where the summed axis lies in a tile."""

    axis: int  # of the nest
    is_rows: int
    length: int  # if a run holds it whole several times, or else 0
    stride: int  # within a run


read_terms = reader(Terms)


def _power_of_two_within(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def choose_tile(shape: tuple[int, ...], axis: int, itemsize: int) -> tuple[Tile, Terms, int]:
    """For lengths that are fastest first, with spare axes. Also gives how many terms of a sum each tile holds."""
    split, folded = 0, _FOLDED_RUN_BYTES // itemsize
    if shape[0] * itemsize < LONG_RUN_BYTES:
        while split + 2 < len(shape) and shape[split + 1] > 1 and 2 * math.prod(shape[: split + 1]) <= folded:
            split += 1
    group, stride = math.prod(shape[:split]), math.prod(shape[:axis])
    steps = (folded if split else (_RUN_BYTES if axis else _TILE_BYTES) // itemsize) // group
    steps = min(_power_of_two_within(steps) if axis == split else steps, shape[split])
    rows = _power_of_two_within(_TILE_BYTES // itemsize // (steps * group))
    if axis > split:
        return Tile(split, steps, axis, min(rows, shape[axis])), Terms(axis, True, 0, 0), rows
    if axis < split:
        return Tile(split, steps, split + 1, 1), Terms(axis, False, shape[axis], stride), shape[axis]
    return Tile(split, steps, split + 1, min(rows, shape[split + 1])), Terms(axis, False, 0, stride), steps


@inline
def _blocks(terms: Terms, buffer_pitch: int, pitch: int, rows: int, run: int, itemsize: int) -> tuple[int, ...]:
    """A tile is blocks of terms: how many, their pitch in the buffer and in the sums, and the terms in each."""
    if terms.is_rows:
        return 1, 0, 0, rows
    if terms.length:
        size = terms.length * terms.stride
        return run // size, size * itemsize, terms.stride * itemsize, terms.length
    return rows, buffer_pitch, pitch, run // terms.stride


@stage_tile.routine
def sum_along(dtype: DType) -> Source:
    """Of terms that are neighbours. The detail is the address of the `Terms`."""
    itemsize, width = dtype.itemsize, machine.VECTOR_BYTES // dtype.itemsize

    @traced
    def add_pairs(sums: Pointer, terms: Pointer, count: Value | None) -> None:
        x = terms.load(2 * width)
        if count is not None:
            x = where(lanes.vector(count, range(2 * width), int32) < count.astype(int32), x, -0.0)
        sums.store(lanes.shuffle(x, range(0, 2 * width, 2)) + lanes.shuffle(x, range(1, 2 * width, 2)))

    def stage(buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, run: int, at: int) -> None:
        blocks, gap, step, count = _blocks(read_terms(words_at(at), 0), buffer_pitch, pitch, rows, run, itemsize)
        # The first sums of each block are padded to a power of two. After that, all blocks are halved as one.
        sums, padded = moved(buffer, rows * buffer_pitch), 1
        while 2 * padded < count:
            padded *= 2
        for block in range(blocks):
            for i in range(0, padded, width):
                terms = moved(buffer, block * gap) + min(2 * i, count)
                add_pairs(sums + block * padded + i, terms, count - 2 * i)
        while padded > 1:
            padded >>= 1
            for i in range(0, blocks * padded, width):
                add_pairs(sums + i, sums + 2 * i, None)
        for block in range(blocks):
            moved(array, block * step)[0] = sums[block]

    return source(stage, buffer=dtype, array=dtype)


@stage_tile.routine
def sum_down(dtype: DType) -> Source:
    """Of terms that are rows of neighbours. The detail is the address of the `Terms`."""
    itemsize, width = dtype.itemsize, machine.VECTOR_BYTES // dtype.itemsize

    @traced
    def add_rows(terms: Pointer, pitch: Value, count: Value) -> Any:
        rows = [moved(terms, minimum(count - 1, i) * pitch).load(width) for i in range(_ROWS_AT_ONCE)]
        sums = [row if i == 0 else where(count > i, row, -0.0) for i, row in enumerate(rows)]
        while len(sums) > 1:
            sums = [a + b for a, b in zip(sums[::2], sums[1::2], strict=True)]
        return sums[0]

    store = traced(Pointer.store)

    def stage(buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, run: int, at: int) -> None:
        shape = read_terms(words_at(at), 0)
        blocks, gap, step, total = _blocks(shape, buffer_pitch, pitch, rows, run, itemsize)
        columns, given_pitch = (run, buffer_pitch) if shape.is_rows else (shape.stride, shape.stride * itemsize)
        padded = (columns + width - 1 & -width) * itemsize if columns > width else columns * itemsize
        spare = moved(buffer, rows * buffer_pitch)
        # Rounds go back and forth between two parts of the spare room, since a narrow row's vector spills over.
        other = moved(spare, (total + _ROWS_AT_ONCE - 1) // _ROWS_AT_ONCE * padded + width * itemsize)
        for block in range(blocks):
            terms, terms_pitch, count, sums, following = moved(buffer, block * gap), given_pitch, total, spare, other
            while count > _ROWS_AT_ONCE:
                for row in range(0, count, _ROWS_AT_ONCE):
                    to, first = moved(sums, row // _ROWS_AT_ONCE * padded), moved(terms, row * terms_pitch)
                    for i in range(0, columns, width):
                        store(to + i, add_rows(first + i, terms_pitch, count - row))
                terms, terms_pitch, count = sums, padded, (count + _ROWS_AT_ONCE - 1) // _ROWS_AT_ONCE
                sums, following = following, sums
            for i in range(0, columns, width):
                store(moved(array, block * step) + i, add_rows(terms + i, terms_pitch, count), columns - i)

    return source(stage, buffer=dtype, array=dtype)
