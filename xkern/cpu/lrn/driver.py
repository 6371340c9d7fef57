"""The driver of lrn and its gradient, for dense arrays and windows of up to `MOST_TAPS`."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.view import View, dense_strides
from xkern.cpu.jit import Routine, Source, inline, source
from xkern.cpu.jit.helpers import as_words, bytes_at, ceil_div, reader, write_record
from xkern.cpu.lrn import slides, strip_schedule, strips, sums
from xkern.cpu.lrn.loops import LoopJob, lines
from xkern.cpu.lrn.schedule import (
    LINES,
    MOST_STAGES,
    OF_ROWS,
    OF_SHIFTS,
    SLIDES,
    STRIPS,
    Stage,
    lay_out,
    read_axis,
    repays_fusing,
    tile,
)
from xkern.cpu.lrn.steps import step_routine
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import Array, decline, must_stop, reserve, routine, run_kernel, threads_for
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.streaming import CACHED_BYTES
from xkern.formulas.lrn import Numbers
from xkern.plans import lrn_passes
from xkern.plans.backend import Steps
from xkern.plans.lrn_operations import MOST_TAPS, Plan, Reach, Step, WindowAxis

# Rough nanoseconds for a float32 element on one Zen 3 core, which only decide how many threads pay.
_BY_ROOTS, _BY_POWER, _TAP, _GRADIENT_FACTOR, _DOUBLE_FACTOR = 0.3, 0.6, 0.03, 1.6, 4
_SHORTEST_BLOCKED_ROW = 32
_AXIS_BYTES, _STAGE_BYTES = 8 * len(WindowAxis._fields), 8 * len(Stage._fields)
_read_reach = reader(Reach)


class LrnConstants(NamedTuple):
    reaches: Pointer  # in the order in which they are summed
    axis_count: int
    block: int
    channels: int  # of a blocked array
    backward: int
    numbers: Pointer
    real_size: int
    lanes: int  # of a vector of `strips`
    element_nanoseconds: float
    tap_nanoseconds: float


@inline
def _size_if_alike(out: Array, x: Array, g: Array) -> int:
    """0 unless all are dense, in one order."""
    size, last = 1, 0
    for axis in range(out.rank):
        length, stride = out.shape[axis], out.strides[axis]
        if x.shape[axis] != length or g.shape[axis] != length:
            return 0
        if length > 1 and (stride < 0 or x.strides[axis] != stride or g.strides[axis] != stride):
            return 0
        size, last = size * length, last + (length - 1) * stride
    return size if last == size - 1 else 0


@Driver
def _normalise() -> Source:
    def drive(context: Pointer, constants: LrnConstants, out: Array, x: Array, g: Array) -> None:
        axes = as_words(reserve(context, _AXIS_BYTES * (constants.axis_count + 1)))
        stages = as_words(reserve(context, _STAGE_BYTES * MOST_STAGES))
        if must_stop(context):
            return
        size, count, taps, block = _size_if_alike(out, x, g), 0, 0, constants.block
        write_record(axes, 0, WindowAxis(1, 1, 0, 0))
        for i in range(constants.axis_count):
            axis, before, after = _read_reach(constants.reaches, i)
            length, stride = constants.channels if block > 1 else x.shape[axis], x.strides[axis]
            before, after = min(before, length - 1), min(after, length - 1)
            if before + after:
                if before + after >= MOST_TAPS or (count and stride < read_axis(axes, count - 1).stride):
                    size = 0
                write_record(axes, count, WindowAxis(length, stride, before, after))
                count, taps = count + 1, taps + before + after + 1
        if not size:
            decline(context)
            return
        nanoseconds = size * (constants.element_nanoseconds + taps * constants.tap_nanoseconds)
        in_place, threads = out.address == x.address or out.address == g.address, threads_for(context, nanoseconds)
        arrays, live = (bytes_at(x.address), bytes_at(g.address), bytes_at(out.address)), constants.channels & block - 1
        first = read_axis(axes, 0)
        if count == 1 and repays_fusing(size, first):
            if first.stride == 1 and first.length <= slides.MOST_CHANNELS:
                task = first.length * ceil_div(slides.TASK_ELEMENTS, first.length)
                streams = not in_place and (2 + constants.backward) * size * x.itemsize >= CACHED_BYTES
                kernel = routine(context, SLIDES, first.before, first.after, 1)
                scratch = slides.MASKS + max(first.before, first.after) * slides.MASK_PITCH * constants.real_size
                flat = slides.SlideJob(*arrays, constants.numbers, size, first.length, task, streams)
                run_kernel(context, kernel, ceil_div(size, task), nanoseconds, scratch, flat)
                return
            cut = strip_schedule.cut(size, first, block, constants.lanes, constants.backward, threads, in_place)
            if cut.tasks:
                kernel = routine(context, STRIPS, first.before, first.after, block)
                scratch = cut.table_bytes + cut.lines * cut.line * constants.real_size
                work = strips.StripJob(*arrays, constants.numbers, live, cut)
                run_kernel(context, kernel, cut.tasks, nanoseconds, scratch, work)
                return
        tiling = tile(size, axes, max(count, 1), block, constants.backward, threads, in_place)
        pipeline = lay_out(context, stages, tiling, axes, constants.backward)
        job = LoopJob(*arrays, x.itemsize, constants.numbers, stages, live, tiling, pipeline)
        run_kernel(
            context, routine(context, LINES), tiling.tasks, nanoseconds, pipeline.size * constants.real_size, job
        )

    return source(drive, reaches=dtypes.int64, numbers=dtypes.uint8)


def bind(
    dtype: DType, backward: bool, numbers: Numbers, reaches: Sequence[Reach], block: int = 1, channels: int = 0
) -> BoundDriver:
    """Binds the driver, which takes (out, x, g) of one rank. The forward pass has `x` for `g`."""
    real, three_quarters = dtypes.arithmetic(dtype), numbers.is_three_quarters

    def routines(code: int, before: int, after: int, block: int) -> Routine:
        if code == LINES:
            return lines(real)
        if code == OF_SHIFTS:
            return sums.of_shifts(real, before, after)
        window = sums.Window(before, after, block)
        if code in (STRIPS, SLIDES):
            return (strips.descend if code == STRIPS else slides.slide)(dtype, backward, three_quarters, window)
        return (
            sums.of_rows(real, window) if code == OF_ROWS else step_routine(Step(code), dtype, three_quarters, window)
        )

    factor = (_GRADIENT_FACTOR if backward else 1) * (_DOUBLE_FACTOR if dtype.itemsize == 8 else 1)
    costs = (_BY_ROOTS if three_quarters else _BY_POWER) * factor, _TAP * factor
    table = np.array(
        [(axis, min(before, MOST_TAPS), min(after, MOST_TAPS)) for axis, before, after in reaches], np.int64
    )
    sizes = real.itemsize, strips.vector_lanes(dtype, block)
    constants = table, len(reaches), block, channels, backward, np.array(numbers, real), *sizes, *costs
    return BoundDriver(_normalise, (), constants, routines, in_place=True)


_bind_once = functools.lru_cache(maxsize=256)(bind)


def normalise(plan: Plan, x: View, g: View, out: View) -> Steps:
    size, axes, block = plan.geometry
    if plan.geometry.is_wide or (block and axes[0].stride < _SHORTEST_BLOCKED_ROW):
        return lrn_passes.unfused(plan, x, g, out)
    # The flat arrays get the window's axes back, with one axis for whatever lies beside each.
    shape: list[int] = []
    inner = 1
    for axis in axes:
        length = plan.geometry.rows if block else axis.length
        shape, inner = [length, axis.stride // inner, *shape], length * axis.stride
    shape = [size // inner, *shape]
    reaches = tuple([Reach(len(shape) - 2 - 2 * i, axis.before, axis.after) for i, axis in enumerate(axes)])
    found = _bind_once(plan.dtype, plan.backward, plan.numbers, reaches, block or 1, axes[0].length if block else 0)
    return [found.launch(*(view.restride(shape, dense_strides(shape)) for view in (out, x, g)))]
