"""Adds up a tile of terms, as the staging of a result. Missing terms count as -0, which changes no sum."""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32, is_float
from xkern.cpu import machine
from xkern.cpu.elemwise.staging import stage_tile
from xkern.cpu.elemwise.tiling import LONG_RUN_BYTES, Nest, Tile, elements, length, shared_tile, staged_run
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import moved, reader, words_at
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, maximum, minimum, where

_TILE_BYTES = 16 << 10  # of terms, which stay in the level 1 cache
_DOWN_TILE_BYTES = 128 << 10  # when the rows are summed, so that few sums are left for the next round
_RUN_BYTES = 2 << 10  # when the rows are summed: long enough for the prefetchers
_LEAST_ROWS = 16  # that are summed in a tile
_FOLDED_RUN_BYTES = 8 << 10
_ROWS_AT_ONCE, _VECTORS_AT_ONCE = 4, 8
# A tile's buffer is followed by as much again and by this, for the sums in between.
SPARE_BYTES = 2 * _VECTORS_AT_ONCE * machine.VECTOR_BYTES


class Terms(NamedTuple):
    """Where the summed axis lies in a tile."""

    axis: int  # of the nest
    is_rows: int
    length: int  # if a run holds it whole several times, or else 0
    stride: int  # within a run


read_terms = reader(Terms)


@inline
def _power_of_two_within(most: int) -> int:
    power = 1
    while 2 * power <= most:
        power *= 2
    return power


@inline
def choose_tile(nest: Nest, axis: int, itemsize: int, may_fold: bool) -> tuple[Tile, Terms, int]:
    """For sums along this axis. Also gives how many terms of a sum each tile holds."""
    split, group, folded = 0, 1, staged_run(nest, _FOLDED_RUN_BYTES // itemsize)
    if may_fold and length(nest, 0) * itemsize < LONG_RUN_BYTES:
        while split + 1 < nest.rank and 2 * group * length(nest, split) <= folded:
            split, group = split + 1, group * length(nest, split)
    size = shared_tile(nest, (_DOWN_TILE_BYTES if axis > split else _TILE_BYTES) // itemsize)
    steps = (folded if split else _RUN_BYTES // itemsize if axis else size) // group
    steps = min(_power_of_two_within(steps) if axis == split else steps, length(nest, split))
    rows = _power_of_two_within(max(size // (steps * group), _LEAST_ROWS if axis > split else 1))
    if axis > split:
        return Tile(split, steps, axis, min(rows, length(nest, axis))), Terms(axis, 1, 0, 0), rows
    if axis < split:
        whole = length(nest, axis)
        return Tile(split, steps, split + 1, 1), Terms(axis, 0, whole, elements(nest, axis)), whole
    return Tile(split, steps, split + 1, min(rows, length(nest, split + 1))), Terms(axis, 0, 0, group), steps


def _nothing(dtype: DType) -> float:
    return -0.0 if is_float(dtype) else 0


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
    deep = _VECTORS_AT_ONCE * width

    def add_runs(sums: Pointer, terms: Pointer, count: Value | None, vectors: int) -> None:
        """Gives one vector for so many, of whose terms only `count` may be there."""
        parts = [(terms + i * width).load(width) for i in range(vectors)]
        if count is not None:
            positions, end = lanes.vector(count, range(width), int32), maximum(minimum(count, deep), 0).astype(int32)
            parts = [where(positions < end - i * width, x, _nothing(dtype)) for i, x in enumerate(parts)]
        while len(parts) > 1:
            even, odd = range(0, 2 * width, 2), range(1, 2 * width, 2)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [lanes.shuffle(a, even, b) + lanes.shuffle(a, odd, b) for a, b in pairs]
        sums.store(parts[0])

    add_pairs, add_many = traced(add_runs, vectors=2), traced(add_runs, vectors=_VECTORS_AT_ONCE)

    def stage(buffer: Pointer, buffer_pitch: int, array: Pointer, pitch: int, rows: int, run: int, at: int) -> None:
        blocks, gap, step, count = _blocks(read_terms(words_at(at), 0), buffer_pitch, pitch, rows, run, itemsize)
        # The first sums of each block are padded to a power of two. After that, all blocks are halved as one.
        sums, padded = moved(buffer, rows * buffer_pitch), 1
        shrink = _VECTORS_AT_ONCE if 2 * count > deep else 2
        while shrink * padded < count:
            padded *= 2
        for block in range(blocks):
            for i in range(0, padded, width):
                to, terms = sums + block * padded + i, moved(buffer, block * gap) + min(shrink * i, count)
                if shrink == 2:
                    add_pairs(to, terms, count - 2 * i)
                elif shrink * i + deep <= count:
                    add_many(to, terms, None)
                else:
                    add_many(to, terms, count - shrink * i)
        while padded >= _VECTORS_AT_ONCE:
            padded //= _VECTORS_AT_ONCE
            for i in range(0, blocks * padded, width):
                add_many(sums + i, sums + _VECTORS_AT_ONCE * i, None)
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
        sums = [row if i == 0 else where(count > i, row, _nothing(dtype)) for i, row in enumerate(rows)]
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
