"""Decides how each array's tile is reached: where it lies, or through a buffer and a staging routine."""

import itertools
from typing import NamedTuple

from xkern.core.dtypes import FLOATS, float64, int64
from xkern.cpu.elemwise.formula import LINE_BYTES, PREFETCH_BYTES
from xkern.cpu.elemwise.loop import Access
from xkern.cpu.elemwise.staging import SPARE_OFFSETS, WINDOWS, plan_shuffles, program_bytes
from xkern.cpu.elemwise.sums import SPARE_BYTES, read_terms
from xkern.cpu.elemwise.tiling import LONG_RUN_BYTES, Nest, Tile, elements, kind_of_run, length, stride
from xkern.cpu.jit import inline
from xkern.cpu.jit.helpers import address, as_words, ceil_div, reader
from xkern.cpu.runtime.driver import must_stop, reserve, routine
from xkern.cpu.simd.memory import Pointer

# The first number of a routine's key.
TILES, FORMULA, CONVERTED, TRANSPOSED, BY_TABLE, SHUFFLE_PLANNER, BY_SHUFFLES, UNWOUND, SUMS, FINISH = range(10)
CONVERSIONS = tuple(itertools.product((int64, float64), FLOATS))
_MOST_LEAD_BYTES = 4096  # of a run. The hardware follows a longer one by itself
_RUNS_PER_PROGRAM = 16  # fewer do not repay planning the shuffles


class Operand(NamedTuple):
    """What is known of an array before any call."""

    itemsize: int
    conversion: int  # for a number that becomes a float, 1 + its position in `CONVERSIONS`


read_operand = reader(Operand)


@inline
def joins_rows(nest: Nest, tile: Tile, widest: int) -> bool:
    """Tells whether a tile's short rows can be treated as one run."""
    joins = tile.split == 0 and tile.steps == length(nest, 0) and tile.steps * widest < LONG_RUN_BYTES
    for i in range(nest.arrays if joins else 0):
        along, down = stride(nest, 0, i), stride(nest, tile.row_axis, i)
        joins &= down == tile.steps if along == 1 else (down != 0) == (along != 0)
    return joins


@inline
def _odd_lines(size: int) -> int:
    """As a pitch, this keeps the rows of a buffer from evicting one another."""
    return size + LINE_BYTES - 1 & -LINE_BYTES | LINE_BYTES


@inline
def _write_offsets(offsets: Pointer, nest: Nest, tile: Tile, array: int) -> None:
    offsets[0], count = 0, 1
    for axis in range(tile.split + 1):
        step, end = stride(nest, axis, array), count * (tile.steps if axis == tile.split else length(nest, axis))
        for copy in range(1, end // count):
            for i in range(count):
                offsets[copy * count + i] = offsets[i] + copy * step
        count = end


@inline
def _gathering(context: Pointer, nest: Nest, tile: Tile, array: int, itemsize: int, is_output: bool) -> tuple[int, ...]:
    """Returns the routine and detail for a run with gaps, and those for a short one."""
    run = elements(nest, tile.split) * tile.steps
    offsets = as_words(reserve(context, 8 * (run + SPARE_OFFSETS)))
    stage = by_table = routine(context, BY_TABLE, itemsize, is_output)
    detail = address(offsets)
    if not must_stop(context):
        _write_offsets(offsets, nest, tile, array)
    if not is_output and elements(nest, nest.rank) >= _RUNS_PER_PROGRAM * run:
        program = as_words(reserve(context, program_bytes(run * itemsize)))
        planner = routine(context, SHUFFLE_PLANNER, itemsize)
        if not must_stop(context):
            plan_shuffles(planner, program, offsets, run)
            if program[WINDOWS]:
                stage, detail = routine(context, BY_SHUFFLES, 0, program[WINDOWS]), address(program)
    return stage, detail, by_table, address(offsets)


@inline
def _lead(run_bytes: int, pitch: int, rows: int) -> int:
    """What follows a short run in memory is not read soon, unless it is the next row."""
    if rows == 1 or run_bytes > _MOST_LEAD_BYTES or 0 <= pitch <= run_bytes + LINE_BYTES:
        return PREFETCH_BYTES
    return ceil_div(PREFETCH_BYTES, run_bytes) * pitch


@inline
def plan_access(
    context: Pointer, nest: Nest, tile: Tile, array: int, operand: Operand, is_output: bool, joined: bool, buffer: int
) -> tuple[Access, int]:
    """Returns the access without its address, and the bytes that it needs in the scratch, from `buffer` on."""
    itemsize, down = operand.itemsize, stride(nest, tile.row_axis, array)
    is_direct, is_repeated = kind_of_run(nest, tile.split, array)
    run_bytes = elements(nest, tile.split) * tile.steps * itemsize
    if operand.conversion:
        stage = routine(context, CONVERTED, 0, operand.conversion)
        return Access(0, 0, stage, 0, stage, 0, buffer, 0, 0, 0), LINE_BYTES
    if is_repeated:
        return Access(0, down * itemsize, 0, 0, 0, 0, 0, 0, 0, 0), 0
    if is_direct:
        return Access(0, down * itemsize, 0, 0, 0, 0, 0, 0, -1, _lead(run_bytes, down * itemsize, tile.rows)), 0
    pitch = run_bytes if joined else _odd_lines(run_bytes)
    if tile.split == 0 and down == 1 and not is_output and tile.rows > 1:
        stage = routine(context, TRANSPOSED, itemsize)
        routines = stage, stride(nest, 0, array), stage, stride(nest, 0, array)
    else:
        routines = _gathering(context, nest, tile, array, itemsize, is_output)
    stage, detail, stage_short, detail_short = routines
    size = pitch * (tile.rows if down else 1) + 2 * LINE_BYTES - 1 & -LINE_BYTES  # staging writes whole vectors
    return Access(
        0, down * itemsize, stage, detail, stage_short, detail_short, buffer, pitch if down else 0, -1, 0
    ), size


@inline
def plan_sum(
    context: Pointer, nest: Nest, tile: Tile, array: int, itemsize: int, terms: Pointer, buffer: int
) -> tuple[Access, int]:
    """Does what `plan_access` does, for a result that is summed as the `Terms` say."""
    stage = routine(context, SUMS, 0, read_terms(terms, 0).axis > 0)
    pitch, down = _odd_lines(elements(nest, tile.split) * tile.steps * itemsize), stride(nest, tile.row_axis, array)
    access = Access(0, down * itemsize, stage, address(terms), stage, address(terms), buffer, pitch, -1, 0)
    return access, 2 * pitch * tile.rows + SPARE_BYTES


@inline
def plan_wound(
    context: Pointer, nest: Nest, tile: Tile, array: int, itemsize: int, axes: int, buffer: int
) -> tuple[Access, int]:
    """Does what `plan_access` does, for an input whose runs wind through the `axes` at this address."""
    pitch, down = _odd_lines(tile.steps * itemsize + LINE_BYTES), stride(nest, tile.row_axis, array)
    stage = routine(context, UNWOUND, itemsize)
    access = Access(0, down * itemsize, stage, axes, 0, 0, buffer, pitch if down else 0, -1, 0)
    return access, pitch * (tile.rows if down else 1)
