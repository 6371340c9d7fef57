"""Moves a box of a strided array to or from scratch, where one of its axes lies across the lanes of vectors.

Scratch holds the arithmetic type. Pointers are to bytes, and strides count bytes.
"""

from typing import NamedTuple

from xkern.core.dtypes import DType, arithmetic, uint8
from xkern.cpu import machine
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, minimum

MOST_COLUMNS = 8  # of a square. A shorter row moves element by element


class Box(NamedTuple):
    """Sizes or strides. In scratch, the stride `lane` leads from one whole vector of lanes to the next."""

    plane: int
    lane: int
    row: int
    column: int


def full_lanes(dtype: DType) -> int:
    return machine.VECTOR_BYTES // arithmetic(dtype).itemsize


def transposed_lanes(dtype: DType) -> int:
    """Of vectors that are put together from pieces of weights. Beyond 32 bytes, that costs more than it gains."""
    return min(machine.VECTOR_BYTES, 32) // arithmetic(dtype).itemsize


def _transposed(vectors: list[Value]) -> list[Value]:
    rows, columns = len(vectors), vectors[0].lanes
    if rows == columns:
        return lanes.transpose(vectors)
    if rows > columns > 1:
        squares = [lanes.transpose(vectors[i : i + columns]) for i in range(0, rows, columns)]
        return [lanes.concat(parts) for parts in zip(*squares, strict=True)]
    if columns > rows > 1:
        pieces = zip(*[lanes.split(each, rows) for each in vectors], strict=True)
        return [column for square in pieces for column in lanes.transpose(square)]
    order = (row * columns + column for column in range(columns) for row in range(rows))
    return lanes.split(lanes.shuffle(lanes.concat(vectors), order), rows)


@Signature
def move_box(tile: Pointer, array: Pointer, bias: Pointer, size: Box, strides: tuple[Box, Box, Box]) -> None:
    """Packs or unpacks. The strides are those of the three pointers."""


@move_box.routine
def move(dtype: DType, width: int, to_array: bool, adds_bias: bool) -> Source:
    """Scratch has vectors of `width` lanes. If that is 1, its columns must be adjacent.

    Lanes past the box's end repeat the last one on the way in, and are dropped on the way out.
    """
    wide, side = arithmetic(dtype), min(full_lanes(dtype), MOST_COLUMNS)

    def read(at: Pointer, count: int) -> Value:
        return convert(at.view(dtype).load(count), wide)

    def transfer(tile: Pointer, pitch: Value, arrays: list[Pointer], biases: list[Pointer], *, columns: int) -> None:
        cells = [(tile + pitch * column).view(wide) for column in range(columns)]
        if not to_array:
            rows = [read(array, columns) for array in arrays]
            for cell, column in zip(cells, rows if width == 1 else _transposed(rows), strict=False):
                cell.store(column)
            return
        rows = [cells[0].load(columns)] if width == 1 else _transposed([cell.load(width) for cell in cells])
        # Backwards, so that the last real lane overwrites those that stand in its place.
        for array, bias, row in reversed(list(zip(arrays, biases, rows, strict=True))):
            array.view(dtype).store(convert(row + read(bias, columns) if adds_bias else row, dtype))

    def at_column(
        tile: Pointer,
        array: Pointer,
        bias: Pointer,
        strides: tuple[Box, ...],
        ahead: Value,
        left: Value,
        column: Value,
        columns: int,
    ) -> None:
        in_tile, in_array, in_bias = strides
        places = [minimum(left - 1, lane) for lane in range(width)]
        arrays = [array + column * in_array.column + place * in_array.lane for place in places]
        biases = [bias + column * in_bias.column + place * in_bias.lane for place in places]
        if columns > 1:  # rows are too short for the processor to fetch ahead by itself
            for each in arrays:
                (each + ahead + (columns - 1) * dtype.itemsize).prefetch()
        transfer(tile + column * in_tile.column, left.like(in_tile.column), arrays, biases, columns=columns)

    square, single = traced(at_column, columns=side), traced(at_column, columns=1)
    itemsize = dtype.itemsize

    def loop(tile: Pointer, array: Pointer, bias: Pointer, size: Box, strides: tuple[Box, Box, Box]) -> None:
        in_tile, in_array, in_bias = strides
        in_squares = size.column >= side and in_array.column == itemsize
        ahead = in_array.plane if size.plane > 1 else 2 * in_array.row
        for plane in range(size.plane):
            for lane in range(0, size.lane, width):
                near = tile + plane * in_tile.plane + lane // width * in_tile.lane
                far = array + plane * in_array.plane + lane * in_array.lane
                added = bias + plane * in_bias.plane + lane * in_bias.lane
                for _ in range(size.row):
                    if in_squares:
                        for column in range(0, size.column, side):  # the last square overlaps its neighbour
                            square(near, far, added, strides, ahead, size.lane - lane, min(column, size.column - side))
                    else:
                        for column in range(size.column):
                            single(near, far, added, strides, ahead, size.lane - lane, column)
                    near, far, added = near + in_tile.row, far + in_array.row, added + in_bias.row

    return source(loop, tile=uint8, array=uint8, bias=uint8)
