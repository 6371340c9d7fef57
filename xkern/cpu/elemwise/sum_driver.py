"""The driver of a formula whose last results are summed along neighbouring axes.

The tiles give sums of runs of terms, on all threads. The caller's thread then adds those up, and finishes the results.
"""

import functools
from typing import NamedTuple

from xkern.core.dtypes import int64
from xkern.core.view import View
from xkern.cpu.elemwise import driver, sums
from xkern.cpu.elemwise.access import FINISH, SUMS, read_operand
from xkern.cpu.elemwise.driver import TERMS_WORDS, FormulaConstants, run_tiles
from xkern.cpu.elemwise.formula import Rows, apply_formula, formula_routine
from xkern.cpu.elemwise.loop import ROWS_WORDS
from xkern.cpu.elemwise.staging import stage_tile
from xkern.cpu.elemwise.sums import SPARE_BYTES, Terms
from xkern.cpu.elemwise.tiling import SPARE_AXES, Nest, elements, length, merge_axes, stride
from xkern.cpu.jit import Routine, Source, inline, source
from xkern.cpu.jit.helpers import address, as_words, bytes_at, ceil_div, words_at, write_record
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import Array, Arrays, decline, item, must_stop, reserve, routine
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.graph import Graph
from xkern.formulas.hoisting import Uniform, hoisted
from xkern.plans.backend import Steps
from xkern.plans.sums import Finish, finishing

_RECORD_WORDS = len(Array._fields)
_SUM_COST = 0.5  # of a term, relative to an addition of arrays
_MOST_GATHERED = 1 << 16  # elements that are quicker to read one by one than to plan passes for
_FINISH_WORDS = 3 * ROWS_WORDS + 1 + TERMS_WORDS  # the `Rows` of a finish, its count, and the `Terms` of the last round


class SumConstants(NamedTuple):
    formula: FormulaConstants
    finished: int  # a bit for each sum that is converted or divided
    is_checked: int  # the axes are then slowest first, and nothing is declined


class _Axes(NamedTuple):
    lengths: Pointer
    rank: int
    first: int  # of the summed ones. It and the last are longer than 1
    last: int


@inline
def _write_strides(strides: Pointer, array: Array, axes: _Axes) -> int:
    """Broadcasts an array to all the axes. Returns how many elements it has."""
    size = 1
    for axis in range(axes.rank):
        own = axis - axes.rank + array.rank
        strides[axis] = array.strides[own] if own >= 0 and array.shape[own] > 1 else 0
        size *= axes.lengths[axis] if strides[axis] else 1
    return size


@inline
def _write_winding(winding: Pointer, strides: Pointer, axes: _Axes) -> None:
    """Merges the summed axes of one array, as `stage_wound` takes them."""
    count = 0
    for axis in range(axes.last, axes.first - 1, -1):
        if axes.lengths[axis] == 1:
            continue
        if count and strides[axis] == winding[2 * count - 1] * winding[2 * count]:
            winding[2 * count - 1] *= axes.lengths[axis]
        else:
            count += 1
            winding[2 * count - 1], winding[2 * count] = axes.lengths[axis], strides[axis]
    winding[0] = count


@inline
def _is_dense(array: Array) -> bool:
    is_dense, step = True, 1
    for axis in range(array.rank - 1, -1, -1):
        is_dense &= array.shape[axis] == 1 or array.strides[axis] == step
        step *= array.shape[axis]
    return is_dense


@inline
def _inner_sums(axes: _Axes, dense: Pointer, leading: Pointer, is_checked: int) -> int:
    """Returns how many sums lie within one step along the summed axes, as the `leading` strides have it.

    That is 0 if the sums, whose strides are `dense`, cannot follow those.
    """
    inner = 1
    for axis in range(axes.last + 1, axes.rank):
        inner *= axes.lengths[axis]
    for axis in range(0 if is_checked else axes.rank):
        if leading[axis] == 1 and axes.first <= axis <= axes.last:
            return 1
        if leading[axis] == 1:
            return max(inner, axes.lengths[axis]) if dense[axis] == 1 else 0
    return inner


@inline
def _nest(context: Pointer, constants: SumConstants, arrays: Arrays, axes: _Axes, wound: Pointer) -> Nest:
    """Takes the summed axes as one, along which the sums have the stride 0, and fills in which inputs are `wound`."""
    count, outputs, rank = arrays.length, constants.formula.outputs, axes.rank
    each_words, table_words = _RECORD_WORDS + 3 * rank + 1, (rank + SPARE_AXES) * (count + 1)
    table = as_words(reserve(context, 8 * (table_words + 4 * rank + count * each_words)))
    if must_stop(context):
        return Nest(table, count, 0)
    joined = table + table_words
    dense, keys, order, records = joined + rank, joined + 2 * rank, joined + 3 * rank, joined + 4 * rank
    step, terms = 1, 1
    for axis in range(rank - 1, -1, -1):
        is_summed = axes.first <= axis <= axes.last
        joined[axis], dense[axis] = (1, 0) if is_summed else (axes.lengths[axis], step)
        step, terms = step * joined[axis], terms * (axes.lengths[axis] if is_summed else 1)
    joined[axes.last], largest, leading, suits = terms, 0, dense, True
    any_wound, is_scattered = False, False
    for i in range(count):
        array, strides = item(arrays, i), records + _RECORD_WORDS * count + i * (3 * rank + 1)
        winding, wound[i] = strides + rank, 0
        if outputs - constants.formula.sums <= i < outputs:
            strides, suits = dense, suits and _is_dense(array)
        else:
            size = _write_strides(strides, array, axes)
            largest, leading = (size, strides) if size > largest else (largest, leading)
            _write_winding(winding, strides, axes)
            if winding[0] > 1:
                wound[i], any_wound, suits = address(winding), True, suits and i >= outputs
                is_scattered |= not 0 <= winding[2] <= 1
        write_record(records, i, (array.address, array.itemsize, rank, address(joined), address(strides)))
    inner = _inner_sums(axes, dense, leading, constants.is_checked)
    if is_scattered or not inner or (any_wound and inner > 1):
        inner = 1  # the summed axis then runs fastest, and every array is gathered along it
        gathered = step * terms * (count - constants.formula.sums)
        suits &= gathered <= _MOST_GATHERED
    if not suits:
        decline(context)
        return Nest(table, count, 0)
    for axis in range(rank):
        keys[axis] = 2 * inner - 1 if axis == axes.last else 2 * dense[axis]
    for i in range(count):
        if wound[i]:
            item(Arrays(count, records), i).strides[axes.last] = 0
    return merge_axes(Arrays(count, records), Array(0, 0, rank, joined, keys), table, order)


@inline
def _write_partial_strides(nest: Nest, array: int, summed: int, runs: int) -> None:
    step = 1
    for axis in range(nest.rank):
        nest.table[axis * (nest.arrays + 1) + 1 + array] = step
        step *= runs if axis == summed else length(nest, axis)


@Driver
def _sum() -> Source:
    def drive(
        context: Pointer, constants: SumConstants, arrays: Arrays, shape: Arrays, first: int, last: int, divisor: int
    ) -> None:
        formula, count = constants.formula, arrays.length
        words = as_words(reserve(context, 8 * (TERMS_WORDS + count + _FINISH_WORDS + 2 * formula.sums + shape.length)))
        if must_stop(context):
            return
        wound, first_sum = words + TERMS_WORDS, formula.outputs - formula.sums
        rows, targets = wound + count, wound + count + _FINISH_WORDS
        finishes, lengths = targets + formula.sums, targets + 2 * formula.sums
        for axis in range(shape.length):
            lengths[axis] = words_at(item(shape, axis).address)[0]
        nest = _nest(context, constants, arrays, _Axes(lengths, shape.length, first, last), wound)
        if must_stop(context):
            return
        summed, may_fold, itemsize = 0, True, read_operand(formula.operands, first_sum).itemsize
        while stride(nest, summed, first_sum):
            summed += 1
        for i in range(count):
            may_fold &= not wound[i]
        tile, terms, span = sums.choose_tile(nest, summed, itemsize, may_fold)
        write_record(words, 0, terms)
        runs, results = ceil_div(length(nest, summed), span), elements(nest, nest.rank) // length(nest, summed)

        # What the tiles give is followed by room for the last round, and for its sums.
        size = runs * results * itemsize
        add_up = routine(context, SUMS, 0, summed > 0)
        for k in range(formula.sums):
            targets[k] = item(arrays, first_sum + k).address
            finishes[k] = routine(context, FINISH, 0, k) if constants.finished >> k & 1 else 0
            if runs > 1 or constants.finished >> k & 1:
                room = reserve(context, 2 * size + SPARE_BYTES + results * itemsize if runs > 1 else size)
                arrays.records[(first_sum + k) * _RECORD_WORDS] = address(room)
            _write_partial_strides(nest, first_sum + k, summed, runs)
        run_tiles(context, formula, arrays, nest, tile, words)
        if must_stop(context):
            return

        number, final = rows + 3 * ROWS_WORDS, rows + 3 * ROWS_WORDS + 1
        write_record(final, 0, Terms(summed, 0, runs, elements(nest, summed)))
        for k in range(formula.sums):
            partials = totals = item(arrays, first_sum + k).address
            if runs > 1:
                totals = partials + 2 * size + SPARE_BYTES if finishes[k] else targets[k]
                stage_tile(add_up, bytes_at(partials), size, bytes_at(totals), 0, 1, runs * results, address(final))
            if finishes[k]:
                number[0] = divisor
                write_record(rows, 0, Rows(targets[k], 0, -1, 0))
                write_record(rows, 1, Rows(totals, 0, -1, 0))
                write_record(rows, 2, Rows(address(number), 0, 0, 0))
                apply_formula(finishes[k], rows, 1, results, 0, 0)

    return source(drive, operands=int64)


@functools.lru_cache(maxsize=256)
def bind(formula: Graph, numbers: Uniform, finishes: tuple[Finish, ...], is_checked: bool = False) -> BoundDriver:
    """Binds the driver of a formula with a finish for each of its last results.

    It takes a list of the results and the inputs, a list of the lengths that those broadcast to, the first and last
    summed axes, and what a finish divides by. A sum may have any shape that holds its elements densely in C's order.
    """
    work = formula.results[-1]

    def routines(kind: int, itemsize: int, detail: int) -> Routine:
        if kind == FINISH:
            return formula_routine(finishing(finishes[detail]), (1,), 0, False)
        if kind == SUMS:
            return (sums.sum_down if detail else sums.sum_along)(work)
        return driver.routine_for(formula, numbers, False, kind, itemsize, detail)

    cost = hoisted(formula, tuple(dict(numbers))).rest.cost + _SUM_COST * len(finishes)
    finished = sum((each != (work, work, False)) << k for k, each in enumerate(finishes))
    constants = SumConstants(driver.constants_for(formula, numbers, len(finishes), cost), finished, is_checked)
    return BoundDriver(_sum, (), constants, routines, outputs=len(formula.outputs))


def sum_up(
    formula: Graph, outs: tuple[View, ...], totals: tuple[View, ...], inputs: tuple[View, ...], axes: range
) -> Steps:
    bound = bind(formula, driver.uniform(inputs), tuple([Finish(x.dtype, x.dtype) for x in totals]), True)
    return [bound.launch([*outs, *totals, *inputs], [*inputs[0].shape], axes[0], axes[-1], 0)]
