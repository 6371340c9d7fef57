"""Local response normalization on the CPU: the loops over tasks, which call those of `steps` and `sums`."""

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, int8, int64, uint8
from xkern.core.view import View
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address, as_words, bytes_at, ceil_div, reader
from xkern.cpu.lrn.schedule import FEED, LAST_STEP, SUM_OF_ROWS, SUM_OF_SHIFTS, Grid, Stage, schedule
from xkern.cpu.lrn.steps import run_step, step_routine
from xkern.cpu.lrn.sums import Window, sum_rows, sum_shifts
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, quotient, where
from xkern.plans import lrn_passes
from xkern.plans.backend import Steps
from xkern.plans.lrn_operations import Normalise, Plan, Step, Taps

_CHUNK = 2048  # elements of a task of a single pass
_LANES = 16
# Rough nanoseconds for a float32 element on one AVX2 core, which only decide how many threads pay.
_BY_ROOTS, _BY_POWER, _FUSED_TAP, _SEPARATE_TAP, _GRADIENT_FACTOR = 0.3, 0.6, 0.03, 0.1, 1.6


@traced
def _clear(at: Pointer) -> None:
    at.store(lanes.splat(at.target.constant(0, at.dtype), _LANES))


_read_stage = reader(Stage)


@traced
def _modulo(count: Value, divisor: Value) -> Value:
    """For numbers that are not negative, without the corrections of Python's."""
    dividend, by = count.view(dtypes.uint64), divisor.view(dtypes.uint64)
    return (dividend - quotient(dividend, by) * by).view(int64)


@inline
def _list_lines(addresses: Pointer, stage: Stage, grid: Grid, lines: Pointer, row: int) -> None:
    """The addresses of the lines that a stage reads."""
    row -= stage.earlier
    slot = _modulo(row + stage.lines, stage.lines)
    for i in range(stage.lines):
        addresses[i] = address(lines + (stage.origin + slot * grid.pitch if 0 <= row + i < grid.rows else grid.zeros))
        slot = slot + 1 if slot + 1 < stage.lines else 0


@traced
def _next_line(column: Pointer, row: Value, bottom: Value, pitch: Value, leap: Value) -> Pointer:
    return column + ((row + 1) * pitch + where(row + 1 >= bottom, leap, 0))


@launch.kernel
def _lines(real: DType) -> Source:
    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        x: Pointer,
        g: Pointer,
        out: Pointer,
        itemsize: int,
        numbers: Pointer,
        stages: Pointer,
        tables: Pointer,
        grid: Grid,
    ) -> None:
        rows, width, addresses = grid.rows, grid.width, as_words(scratch)
        across, down, pitch = ceil_div(width, grid.line), ceil_div(rows, grid.segment), width * itemsize
        for i in range(0, grid.pitch if grid.lead + grid.trail else 0, _LANES):
            _clear(scratch + grid.zeros - grid.margin + i)
        for task in range(first, last):
            start, top = task % across * grid.line, task // across % down * grid.segment
            stop, bottom = min(start + grid.line, width), min(top + grid.segment, rows)
            image = task // across // down * rows * width
            # From the task's line in the row after its last, to the first line of the next task.
            leap = ((stop if stop < width else rows * width) - start - (bottom - top) * width) * itemsize
            for turn in range(max(top - grid.trail, 0), bottom + grid.lead):
                feed = 0, x, scratch
                for index in range(grid.stages):
                    stage = _read_stage(stages, index)
                    row = turn - grid.lead + stage.below
                    if row < max(top - stage.above, 0) or row >= rows:
                        continue
                    low = max(start - stage.left, 0)
                    count, lines = min(stop + stage.right, width) - low, scratch + (low - start)
                    result = lines + stage.target + _modulo(row, stage.target_rows) * grid.pitch
                    if stage.kind == SUM_OF_SHIFTS:
                        edges = (stage.start - low) % stage.hop, stage.cover, stage.hop, tables + stage.table
                        sum_shifts(stage.routine, result, count, lines + stage.origin, stage.stride, *edges)
                        continue
                    column, live = (image + low) * itemsize, grid.live if row == rows - 1 else 0
                    here = column + row * pitch
                    if stage.kind == FEED and not live:
                        reader = _read_stage(stages, index + 1)
                        if turn - grid.lead + reader.below >= max(top - reader.above, 0):
                            feed = count, x + here, result
                            continue
                    _list_lines(addresses, stage, grid, lines, row)
                    if stage.kind == SUM_OF_ROWS:
                        sum_rows(stage.routine, result, count, addresses)
                        continue
                    own = lines + grid.own + _modulo(row, grid.own_rows) * grid.pitch
                    target = out + here if stage.kind == LAST_STEP else bytes_at(address(result))
                    upcoming = (
                        _next_line(x + column, turn, bottom, pitch, leap),
                        _next_line(g + column, row, bottom, pitch, leap),
                        _next_line(out + column, turn - grid.lead, bottom, pitch, leap),
                    )
                    arrays = addresses, x + here, g + here, own, target, numbers
                    run_step(stage.routine, count, *arrays, live, grid.block, *upcoming, *feed)

    return source(loop, scratch=real, x=uint8, g=uint8, out=uint8, numbers=real, stages=int64, tables=int8)


def _numbers(plan: Plan) -> np.ndarray:
    return np.array(plan.numbers, dtypes.arithmetic(plan.dtype))


def _nanoseconds(plan: Plan) -> float:
    each = (_BY_ROOTS if plan.three_quarters else _BY_POWER) + _FUSED_TAP * sum(
        axis.taps for axis in plan.geometry.axes
    )
    return (
        plan.geometry.size * each * (_GRADIENT_FACTOR if plan.backward else 1) * (4 if plan.dtype.itemsize == 8 else 1)
    )


def normalise(plan: Plan, x: View, g: View, out: View) -> Steps:
    geometry, nanoseconds = plan.geometry, _nanoseconds(plan)
    if geometry.is_wide or (geometry.block and geometry.axes[0].stride < 32):  # rows shorter than a vector
        return lrn_passes.unfused(plan, x, g, out)
    found = schedule(geometry, plan.dtype, plan.backward, plan.three_quarters, launch.threads_for(nanoseconds))
    if found.has_halos and Normalise(plan, x, g, out).is_in_place:
        return lrn_passes.through_temporary(plan, x, g, out)
    arguments = (x, g, out, plan.dtype.itemsize, _numbers(plan), found.stages, found.tables, found.grid)
    return [_lines(dtypes.arithmetic(plan.dtype)).launch(found.tasks, nanoseconds, *arguments, scratch=found.scratch)]


@launch.kernel
def _add_taps(real: DType) -> Source:
    width = _LANES

    @traced
    def add(total: Pointer, terms: Pointer, count: Value) -> None:
        total.store(total.load(width) + terms.load(width, count))

    @traced
    def move(target: Pointer, total: Pointer, count: Value) -> None:
        target.store(total.load(width), count)

    @inline
    def add_all(
        totals: Pointer, terms: Pointer, taps: tuple[int, int, int], start: int, stop: int, period: int
    ) -> None:
        for tap in range(taps[2]):
            shift = taps[0] + tap * taps[1]
            for base in range(start - start % period, stop, period):
                end = min(stop, base + min(period, period - shift))
                for i in range(max(start, base + max(0, -shift)), end, width):
                    add(totals + i - start, terms + i + shift, end - i)

    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        target: Pointer,
        size: int,
        period: int,
        a: Pointer,
        a_taps: tuple[int, int, int],
        b: Pointer,
        b_taps: tuple[int, int, int],
    ) -> None:
        for start in range(first * _CHUNK, last * _CHUNK, _CHUNK):
            stop = min(start + _CHUNK, size)
            for i in range(0, stop - start + width, width):
                _clear(scratch + i)
            add_all(scratch, a, a_taps, start, stop, period)
            add_all(scratch, b, b_taps, start, stop, period)
            for i in range(start, stop, width):
                move(target + i, scratch + i - start, stop - i)

    return source(loop, scratch=real, target=real, a=real, b=real)


def add_taps(target: View, period: int, first: Taps, second: Taps) -> Steps:
    size, nanoseconds = target.size, target.size * _SEPARATE_TAP * (2 + first.count + second.count)
    arguments = (target, size, period, first.source, first[1:], second.source, second[1:])
    yield _add_taps(target.dtype).launch(ceil_div(size, _CHUNK), nanoseconds, *arguments, scratch=(_CHUNK + 32) * 8)


@launch.kernel
def _chunks() -> Source:
    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        step: int,
        numbers: Pointer,
        size: int,
        sums: Pointer,
        x: Pointer,
        g: Pointer,
        own: Pointer,
        target: Pointer,
        itemsizes: tuple[int, int, int],
    ) -> None:
        start, count = first * _CHUNK, min(last * _CHUNK, size) - first * _CHUNK
        real, stored, written = start * itemsizes[0], start * itemsizes[1], start * itemsizes[2]
        scratch[0] = address(sums + real)
        inputs = x + stored, g + stored
        arrays = scratch, x + stored, g + stored, own + real, target + written, numbers
        run_step(step, count, *arrays, 0, 0, *inputs, target + written, 0, x, x)  # no padding and no feed

    return source(loop, scratch=int64, numbers=uint8, sums=uint8, x=uint8, g=uint8, own=uint8, target=uint8)


def apply_step(step: Step, plan: Plan, sums: View, x: View, g: View, own: View, out: View) -> Steps:
    target = out if step.is_last else sums
    routine, itemsizes = step_routine(step, plan.dtype, plan.three_quarters, Window()).address, (sums, x, target)
    arguments = (
        routine,
        _numbers(plan),
        x.size,
        sums,
        x,
        g,
        own,
        target,
        tuple(each.dtype.itemsize for each in itemsizes),
    )
    yield _chunks().launch(ceil_div(x.size, _CHUNK), x.size * _BY_POWER, *arguments, scratch=8)
