"""The driver of elementwise formulas, copies and sums, for any shapes and strides."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import int64
from xkern.core.view import Buffer, View
from xkern.cpu.elemwise import access, staging, sums
from xkern.cpu.elemwise.access import FORMULA, TILES, Operand, joins_rows, plan_access, plan_sum, read_operand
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
from xkern.cpu.jit.helpers import as_words, ceil_div, reader, words_at, write_record
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import KEY_BITS, Arrays, decline, item, must_stop, reserve, routine, run_kernel
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.streaming import CACHED_BYTES
from xkern.formulas.graph import Graph
from xkern.formulas.hoisting import hoisted
from xkern.plans.backend import Steps
from xkern.plans.sums import first_round

_NANOSECONDS_PER_BYTE = 0.04  # of an addition's result, on one core
_ARRAYS_IN_ADDITION = 3
_ACCESS_WORDS, _TILE_WORDS, _TERMS_WORDS = (len(each._fields) for each in (Access, Tile, Terms))
_BUFFER_ALIGNMENT = 64
_LEAST_STREAMED_RUN = 1024  # bytes. A run's end is stored as usual, and a cache line that gets both kinds is slow
_read_tile = reader(Tile)


class FormulaConstants(NamedTuple):
    operands: Pointer
    arrays: int
    outputs: int
    sums: int  # the last so many outputs. If there are any, a plan follows the arrays: a `Tile`, `Terms` and the nest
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
def _run(context: Pointer, constants: FormulaConstants, arrays: Arrays, nest: Nest, tile: Tile, terms: Pointer) -> None:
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
    job = FormulaJob(
        routine(context, FORMULA, 0, streamed), count, outputs, accesses, grid, rank, *sizes, joined, in_place, streamed
    )
    nanoseconds = elements(nest, nest.rank) * constants.element_nanoseconds
    run_kernel(context, routine(context, TILES), tasks, nanoseconds, scratch, job)


@Driver
def _evaluate() -> Source:
    def drive(context: Pointer, constants: FormulaConstants, arrays: Arrays) -> None:
        out, width = item(arrays, 0), constants.arrays + 1
        table = as_words(reserve(context, 8 * ((out.rank + SPARE_AXES) * width + out.rank)))
        if must_stop(context):
            return
        if constants.sums:
            plan = item(arrays, constants.arrays)
            table, rank = words_at(plan.address), (plan.shape[0] - _TILE_WORDS - _TERMS_WORDS) // width - SPARE_AXES
            nest, tile = Nest(table + _TILE_WORDS + _TERMS_WORDS, constants.arrays, rank), _read_tile(table, 0)
        elif all_broadcast(arrays, out):
            nest = merge_axes(arrays, out, table, table + (out.rank + SPARE_AXES) * width)
            tile = choose_tile(nest, constants.outputs, constants.widest)
        else:
            decline(context)
            return
        _run(context, constants, arrays, nest, tile, table + _TILE_WORDS)

    return source(drive, operands=int64)


def _staging_routine(kind: int, itemsize: int, detail: int) -> Routine:
    match kind:
        case access.SPLAT:
            return staging.splat(itemsize, access.CONVERSIONS[detail])
        case access.TRANSPOSED:
            return staging.transposed(itemsize)
        case access.BY_TABLE:
            return staging.by_table(itemsize, bool(detail))
        case access.SHUFFLE_PLANNER:
            return staging.shuffle_planner(itemsize)
        case access.BY_SHUFFLES:
            return staging.by_shuffles(detail)
    return (sums.sum_along if kind == access.SUM_ALONG else sums.sum_down)(np.dtype(f"f{itemsize}"))


def _operator(formula: Graph, numbers: tuple[int, ...], operands: Mapping[int, Operand], summed: int) -> BoundDriver:
    """`operands` describes some of the inputs, by their positions."""
    outputs, sizes = len(formula.outputs), [dtype.itemsize for dtype in (*formula.results, *formula.inputs)]
    table = np.array([operands.get(i - outputs, Operand(size, 0)) for i, size in enumerate(sizes)], int64)
    moved = [size for i, size in enumerate(sizes) if i - outputs not in numbers]
    cost = hoisted(formula, numbers).rest.cost
    nanoseconds = _NANOSECONDS_PER_BYTE * max(max(moved) * cost, sum(moved) / _ARRAYS_IN_ADDITION)

    def routines(kind: int, itemsize: int, detail: int) -> Routine:
        if kind == FORMULA:
            return formula_routine(formula, worth_hoisting(formula, numbers), detail)
        return tiles() if kind == TILES else _staging_routine(kind, itemsize, detail)

    constants = table, len(sizes), outputs, summed, max(moved), nanoseconds
    return BoundDriver(_evaluate, (), constants, routines, outputs=outputs, in_place=True)


def bind(formula: Graph, numbers: Mapping[int, type]) -> BoundDriver:
    """Binds the driver, which takes one list: the results, and then the inputs, which broadcast to them.

    The inputs at the positions in `numbers` are Python's ints or floats.
    """

    def operand(position: int) -> Operand:
        dtype = formula.inputs[position]
        conversion = (np.dtype(numbers[position]), dtype) if dtypes.is_float(dtype) else None
        return Operand(dtype.itemsize, access.CONVERSIONS.index(conversion))

    return _operator(formula, tuple(numbers), {each: operand(each) for each in numbers}, 0)


@functools.lru_cache(maxsize=256)
def _described_operator(formula: Graph, numbers: tuple[int, ...], summed: int) -> BoundDriver:
    return _operator(formula, numbers, {}, summed)


def _numbers(inputs: tuple[View, ...]) -> tuple[int, ...]:
    return tuple([i for i, view in enumerate(inputs) if type(view.owner) is not Buffer and not any(view.strides)])


def elementwise(formula: Graph, outs: tuple[View, ...], inputs: tuple[View, ...]) -> Steps:
    return [_described_operator(formula, _numbers(inputs), 0).launch([*outs, *inputs])]


def sum_up(
    formula: Graph, outs: tuple[View, ...], totals: tuple[View, ...], inputs: tuple[View, ...], axis: int
) -> Steps:
    shape = (*inputs[0].shape[::-1], *[1] * SPARE_AXES)
    tile, terms, span = sums.choose_tile(shape, inputs[0].ndim - 1 - axis, totals[0].dtype.itemsize)
    partials, later = first_round(totals, axis, inputs[0].shape[axis], span)
    arrays = [*outs, *partials, *inputs]
    nest = np.array([shape, *[(*view.strides[::-1], *[0] * SPARE_AXES) for view in arrays]], int64).T
    plan = np.concatenate([tile, terms, nest.ravel()]).astype(int64)
    return [_described_operator(formula, _numbers(inputs), len(totals)).launch([*arrays, plan]), *later]
