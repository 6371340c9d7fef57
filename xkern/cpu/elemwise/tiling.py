"""Merges the axes of an elementwise call, and cuts them into tiles.

A tile is some rows of one run. A run is part of the fastest axis or, when that is short, of several axes together.
"""

from typing import Any, NamedTuple

from xkern.cpu.elemwise.staging import NARROWEST_TRANSPOSE, TRANSPOSE_SIDE
from xkern.cpu.jit import inline, traced
from xkern.cpu.runtime.driver import Array, Arrays, item
from xkern.cpu.simd.memory import Pointer

LONG_RUN_BYTES = 192  # shorter axes waste too much of their final vector
_LONG_REPEATED_BYTES = 64  # the same, if an input is constant along the axis and so would be gathered for every run
STAGED_RUN_BYTES = 4096
_STAGED_TILE_BYTES = 8192
_DIRECT_TILE_BYTES = 32768
_TRANSPOSED_DOWN_BYTES, _TRANSPOSED_ACROSS_BYTES = 256, 1024  # whole cache lines of both arrays
_LINE_ELEMENTS = 64  # this many are whole cache lines, and whole steps of a formula, in any type
_MOST_ROWS = 1024
# A staged run needs a table with an entry for each element, so a small call gets a run of only this share of its size.
_RUNS_PER_TABLE, _SHORTEST_STAGED_RUN = 32, 256
_LEAST_TILES, _SMALLEST_TILE = 8, 2048
SPARE_AXES = 2  # of length 1, after the real ones, so that there is always an axis for the run and one for the rows


class Nest(NamedTuple):
    """Axes, fastest first. Each has its length, and then every array's stride in elements."""

    table: Pointer
    arrays: int
    rank: int


class Tile(NamedTuple):
    split: int  # the run spans `steps` of this axis, and the whole of those before it
    steps: int
    row_axis: int
    rows: int


@traced
def length(nest: Any, axis: Any) -> Any:
    return nest.table[axis * (nest.arrays + 1)]


@traced
def stride(nest: Any, axis: Any, array: Any) -> Any:
    return nest.table[axis * (nest.arrays + 1) + 1 + array]


@inline
def elements(nest: Nest, axes: int) -> int:
    """In the first so many axes."""
    count = 1
    for axis in range(axes):
        count *= length(nest, axis)
    return count


@inline
def kind_of_run(nest: Nest, split: int, array: int) -> tuple[bool, bool]:
    """Whether an array's run is consecutive elements, and whether it is one element."""
    is_direct, is_repeated, expected = True, True, 1
    for axis in range(split + 1):
        is_direct &= stride(nest, axis, array) == expected
        is_repeated &= stride(nest, axis, array) == 0
        expected *= length(nest, axis)
    return is_direct, is_repeated


@inline
def all_broadcast(arrays: Arrays, out: Array) -> bool:
    fits = True
    for i in range(1, arrays.length):
        array = item(arrays, i)
        if array.rank > out.rank:
            return False
        for axis in range(array.rank):
            fits &= array.shape[axis] == 1 or array.shape[axis] == out.shape[out.rank - array.rank + axis]
    return fits


@inline
def merge_axes(arrays: Arrays, out: Array, table: Pointer, order: Pointer) -> Nest:
    """Follows the memory of `out`, drops axes of length 1, and joins those that every array allows."""
    count, rank, width = 0, 0, arrays.length + 1
    for axis in range(out.rank):
        if out.shape[axis] > 1:
            place = count
            while place and abs(out.strides[order[place - 1]]) >= abs(out.strides[axis]):
                order[place], place = order[place - 1], place - 1
            order[place], count = axis, count + 1
    for place in range(count):
        entry, joins = table + rank * width, rank > 0
        entry[0] = out.shape[order[place]]
        for i in range(arrays.length):
            array = item(arrays, i)
            axis = order[place] - out.rank + array.rank
            entry[1 + i] = array.strides[axis] if axis >= 0 and array.shape[axis] > 1 else 0
            joins = joins and entry[1 + i] == entry[1 + i - width] * entry[-width]
        if joins:
            entry[-width] *= entry[0]
        else:
            rank += 1
    for word in range(SPARE_AXES * width):
        table[rank * width + word] = word == 0 or word == width
    return Nest(table, arrays.length, max(rank, 1))


@inline
def _crossing_axis(nest: Nest, outputs: int) -> int:
    """That along which an input is consecutive when the first result is so along the fastest, or else 0."""
    if length(nest, 0) >= NARROWEST_TRANSPOSE and stride(nest, 0, 0) == 1:
        for i in range(outputs, nest.arrays):
            for axis in range(1, nest.rank if abs(stride(nest, 0, i)) > 1 else 0):
                if stride(nest, axis, i) == 1 and length(nest, axis) >= TRANSPOSE_SIDE:
                    return axis
    return 0


@inline
def staged_run(nest: Nest, most: int) -> int:
    return min(max(elements(nest, nest.rank) // _RUNS_PER_TABLE, _SHORTEST_STAGED_RUN), most)


@inline
def shared_tile(nest: Nest, most: int) -> int:
    """Returns how many elements a tile may have, so that threads can share even a small call evenly."""
    return min(max(elements(nest, nest.rank) // _LEAST_TILES, _SMALLEST_TILE), most)


@inline
def _is_short(nest: Nest, widest: int) -> bool:
    """Tells whether a run should span more than the fastest axis."""
    has_column = False
    for i in range(nest.arrays):
        has_column |= stride(nest, 0, i) == 0 and stride(nest, 1, i) != 0
    return bool(length(nest, 0) * widest < (_LONG_REPEATED_BYTES if has_column else LONG_RUN_BYTES))


@inline
def choose_tile(nest: Nest, outputs: int, widest: int, is_shared: bool) -> Tile:
    """`widest` is the size of the largest element. A call that `is_shared` has several threads."""
    split, group, row_axis = 0, 1, _crossing_axis(nest, outputs)
    if row_axis:
        steps = max(_TRANSPOSED_ACROSS_BYTES // widest, _LINE_ELEMENTS)
        rows = max(_TRANSPOSED_DOWN_BYTES // widest, _LINE_ELEMENTS)
        rows = max(rows, _STAGED_TILE_BYTES // (widest * length(nest, 0)) & -_LINE_ELEMENTS)
    else:
        staged = staged_run(nest, STAGED_RUN_BYTES // widest)
        if _is_short(nest, widest):
            while split + 1 < nest.rank and 2 * group * length(nest, split) <= staged:
                split, group = split + 1, group * length(nest, split)
        has_table, row_axis = False, split + 1
        for i in range(nest.arrays):
            is_direct, is_repeated = kind_of_run(nest, split, i)
            has_table |= not (is_direct or is_repeated)
        size = (_STAGED_TILE_BYTES if has_table else _DIRECT_TILE_BYTES) // widest
        size = shared_tile(nest, size) if is_shared else size
        steps = (staged if has_table else size) // group
        steps = steps & -_LINE_ELEMENTS if steps > _LINE_ELEMENTS else steps
        rows = size // (min(steps, length(nest, split)) * group)
    rows = max(min(min(rows, _MOST_ROWS), length(nest, row_axis)), 1)
    return Tile(split, min(steps, length(nest, split)), row_axis, rows)
