"""The driver of elementwise formulas and copies, for any shapes and strides."""

import functools
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import int64
from xkern.core.view import View
from xkern.cpu.elemwise import access, staging
from xkern.cpu.elemwise.access import (
    FORMULA,
    TILES,
    Operand,
    joins_rows,
    plan_access,
    plan_sum,
    plan_wound,
    read_operand,
)
from xkern.cpu.elemwise.formula import formula_routine, worth_hoisting
from xkern.cpu.elemwise.loop import TABLE_WORDS, Access, FormulaJob, read_access, tiles
from xkern.cpu.elemwise.sums import Terms, read_terms
from xkern.cpu.elemwise.tiling import (
    SPARE_AXES,
    Nest,
    Tile,
    all_broadcast,
    choose_tile,
    elements,
    length,
    merge_axes,
    stride,
)
from xkern.cpu.jit import Routine, Source, inline, source
from xkern.cpu.jit.helpers import as_words, ceil_div, write_record
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import (
    KEY_BITS,
    Arrays,
    decline,
    item,
    must_stop,
    reserve,
    routine,
    run_kernel,
    threads_for,
)
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.streaming import CACHED_BYTES
from xkern.formulas.graph import Graph, record
from xkern.formulas.hoisting import Uniform, hoisted
from xkern.plans.backend import Steps

_NANOSECONDS_PER_BYTE = 0.04  # of an addition's result, on one core
_ARRAYS_IN_ADDITION = 3
_ACCESS_WORDS, TERMS_WORDS = len(Access._fields), len(Terms._fields)
_BUFFER_ALIGNMENT = 64
_LEAST_STREAMED_RUN = 1024  # bytes. A run's end is stored as usual, and a cache line that gets both kinds is slow


class FormulaConstants(NamedTuple):
    operands: Pointer
    arrays: int
    outputs: int
    sums: int  # the last so many outputs
    widest: int  # the size of the largest element
    element_nanoseconds: float


@inline
def _write_grid(grid: Pointer, constants: FormulaConstants, nest: Nest, tile: Tile, summed: int) -> tuple[int, int]:
    """Gives its rank, and the number of tiles. Along the `summed` axis, each tile has the next of the sums."""
    rank, tasks = max(nest.rank, tile.row_axis + 1) - tile.split, 1
    for place in range(rank):
        axis = tile.split + place
        axis = tile.row_axis if place == 1 else axis - 1 if place and axis <= tile.row_axis else axis
        extent, entry = tile.steps if place == 0 else tile.rows if place == 1 else 1, grid + place * (nest.arrays + 1)
        entry[0] = ceil_div(length(nest, axis), extent)
        for i in range(nest.arrays):
            is_sum = axis == summed and constants.outputs - constants.sums <= i < constants.outputs
            itemsize = read_operand(constants.operands, i).itemsize
            entry[1 + i] = stride(nest, axis, i) * itemsize * (1 if is_sum else extent)
        tasks *= entry[0]
    return rank, tasks


@inline
def _streamed(constants: FormulaConstants, nest: Nest, accesses: Pointer, run: int) -> int:
    """Returns a bit for each result that is best written past the caches."""
    traffic, chosen = 0, 0
    for i in range(nest.arrays):
        way, itemsize = read_access(accesses, i), read_operand(constants.operands, i).itemsize
        size = itemsize
        for axis in range(nest.rank):
            size *= length(nest, axis) if stride(nest, axis, i) else 1
        traffic += size
        if i < min(constants.outputs, KEY_BITS) and not way.stage and run * itemsize >= _LEAST_STREAMED_RUN:
            chosen |= (not (way.address | way.row_stride) & 15) << i
    return chosen if traffic >= CACHED_BYTES else 0


@inline
def run_tiles(
    context: Pointer, constants: FormulaConstants, arrays: Arrays, nest: Nest, tile: Tile, terms: Pointer
) -> None:
    """With sums, `terms` has the `Terms`, and then for each array the address of its axes if it is wound, or else 0."""
    count, outputs = constants.arrays, constants.outputs
    accesses = as_words(reserve(context, 8 * (_ACCESS_WORDS * count + (nest.rank + SPARE_AXES) * (count + 1))))
    if must_stop(context):
        return
    joined = not constants.sums and joins_rows(nest, tile, constants.widest)
    scratch, in_place = 8 * TABLE_WORDS * count + _BUFFER_ALIGNMENT - 1 & -_BUFFER_ALIGNMENT, False
    for i in range(count):
        operand = read_operand(constants.operands, i)
        if outputs - constants.sums <= i < outputs:
            way, size = plan_sum(context, nest, tile, i, operand.itemsize, terms, scratch)
        elif constants.sums and terms[TERMS_WORDS + i]:
            way, size = plan_wound(context, nest, tile, i, operand.itemsize, terms[TERMS_WORDS + i], scratch)
        else:
            way, size = plan_access(context, nest, tile, i, operand, i < outputs, joined, scratch)
        write_record(accesses, i, way)
        accesses[i * _ACCESS_WORDS], scratch = item(arrays, i).address, scratch + size
        for j in range(outputs if i >= outputs else 0):
            in_place |= item(arrays, i).address == item(arrays, j).address
    grid, group = accesses + _ACCESS_WORDS * count, elements(nest, tile.split)
    rank, tasks = _write_grid(grid, constants, nest, tile, read_terms(terms, 0).axis if constants.sums else -1)
    sizes = length(nest, tile.row_axis), tile.rows, length(nest, tile.split) * group, tile.steps * group
    streamed = 0 if in_place else _streamed(constants, nest, accesses, sizes[3] * (sizes[1] if joined else 1))
    formula, values = routine(context, FORMULA, 0, streamed), item(arrays, arrays.length - 1).address
    job = FormulaJob(formula, values, count, outputs, accesses, grid, rank, *sizes, joined, in_place, streamed)
    nanoseconds = elements(nest, nest.rank) * constants.element_nanoseconds
    run_kernel(context, routine(context, TILES), tasks, nanoseconds, scratch, job)


@Driver
def _evaluate() -> Source:
    def drive(context: Pointer, constants: FormulaConstants, given: Arrays) -> None:
        arrays, out, width = Arrays(constants.arrays, given.records), item(given, 0), constants.arrays + 1
        table = as_words(reserve(context, 8 * ((out.rank + SPARE_AXES) * width + out.rank)))
        if must_stop(context):
            return
        if not all_broadcast(arrays, out):
            decline(context)
            return
        nest = merge_axes(arrays, out, table, table + (out.rank + SPARE_AXES) * width)
        is_shared = threads_for(context, elements(nest, nest.rank) * constants.element_nanoseconds) > 1
        tile = choose_tile(nest, constants.outputs, constants.widest, is_shared)
        run_tiles(context, constants, given, nest, tile, table)

    return source(drive, operands=int64)


def _staging_routine(kind: int, itemsize: int, detail: int) -> Routine:
    match kind:
        case access.CONVERTED:
            return staging.converted(*access.CONVERSIONS[detail - 1])
        case access.TRANSPOSED:
            return staging.transposed(itemsize)
        case access.BY_TABLE:
            return staging.by_table(itemsize, bool(detail))
        case access.SHUFFLE_PLANNER:
            return staging.shuffle_planner(itemsize)
        case access.BY_SHUFFLES:
            return staging.by_shuffles(detail)
    return staging.unwound(itemsize)


def constants_for(formula: Graph, numbers: Uniform, summed: int, work: float) -> FormulaConstants:
    """`work` is that of an element, relative to an addition of arrays."""
    outputs, sizes = len(formula.outputs), [dtype.itemsize for dtype in (*formula.results, *formula.inputs)]
    operands = [Operand(size, 0) for size in sizes]
    for position, kind in numbers:
        if kind and dtypes.is_float(dtype := formula.inputs[position]):
            operands[outputs + position] = Operand(
                dtype.itemsize, 1 + access.CONVERSIONS.index((np.dtype(kind), dtype))
            )
    moved = [size for i, size in enumerate(sizes) if i - outputs not in dict(numbers)]
    nanoseconds = _NANOSECONDS_PER_BYTE * max(max(moved) * work, sum(moved) / _ARRAYS_IN_ADDITION)
    return FormulaConstants(np.array(operands, int64), len(sizes), outputs, summed, max(moved), nanoseconds)  # type: ignore[arg-type]


def routine_for(formula: Graph, numbers: Uniform, looks_up: bool, kind: int, itemsize: int, detail: int) -> Routine:
    if kind == FORMULA:
        return formula_routine(formula, worth_hoisting(formula, tuple(dict(numbers))), detail, looks_up)
    return tiles() if kind == TILES else _staging_routine(kind, itemsize, detail)


@functools.lru_cache(maxsize=256)
def bind(formula: Graph, numbers: Uniform, looks_up: bool = False) -> BoundDriver:
    """Binds the driver, which takes one list: the results, and then the inputs, which broadcast to them."""
    constants = constants_for(formula, numbers, 0, hoisted(formula, tuple(dict(numbers))).rest.cost)
    routines = functools.partial(routine_for, formula, numbers, looks_up)
    return BoundDriver(_evaluate, (), constants, routines, outputs=constants.outputs, in_place=True)


@functools.cache
def bind_lookup(itemsize: int) -> BoundDriver:
    """Binds the driver for a list of a result, an array of bytes, and the 256 values that those stand for."""
    return bind(record(lambda x: x.astype(dtypes.unsigned(itemsize)), dtypes.uint8), (), True)


def uniform(inputs: tuple[View, ...]) -> Uniform:
    return tuple([(i, None) for i, view in enumerate(inputs) if not any(view.strides)])


def elementwise(formula: Graph, outs: tuple[View, ...], inputs: tuple[View, ...]) -> Steps:
    return [bind(formula, uniform(inputs)).launch([*outs, *inputs])]
