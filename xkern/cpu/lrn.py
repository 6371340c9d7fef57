"""Local response normalization on the CPU: the loops over tasks. The vector loops are in `lrn_stages`."""

import functools

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, int64, uint8
from xkern.core.view import View
from xkern.cpu import launch, lrn_stages
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.lrn_schedule import Grid, Schedule, schedule
from xkern.cpu.lrn_stages import PIECES, RECORD_WORDS, Buffer, Stage, read_record
from xkern.cpu.simd import lanes, system
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value
from xkern.ops.lrn_plan import Plan, Step, Taps

_call = traced(system.call_address)
_address = traced(Pointer.address)
_CHUNK = 2048  # elements of a task of a single pass


@traced
def _store_zeros(at: Pointer) -> None:
    at.store(lanes.splat(at.target.constant(0, at.dtype), 4))


@inline
def _clear(at: Pointer, ring: Buffer, count: int) -> None:
    """Zeroes a line of a ring, for a row beyond the ends of the axis."""
    for _ in range(0, count, ring.slide):
        for offset in range(0, ring.slide, 4):
            _store_zeros(at + offset)
        at += ring.pitch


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
        records: Pointer,
        grid: Grid,
    ) -> None:
        rows, width = grid.rows, grid.width
        across, down = -(-width // grid.line), -(-rows // grid.segment)
        for task in range(first, last):
            start, top = task % across * grid.line, task // across % down * grid.segment
            stop, bottom = min(start + grid.line, width), min(top + grid.segment, rows)
            image = task // across // down * rows * width
            for turn in range(top - grid.trail, bottom + grid.lead):
                for index in range(grid.stages):
                    at = records + index * RECORD_WORDS
                    stage, origin, target = read_record(at)
                    row = turn - grid.lead + stage.below
                    if row < top - stage.above:
                        continue
                    low, high = max(start - stage.left, 0), min(stop + stage.right, width)
                    slot = row - top + grid.trail
                    result = scratch + target.start + slot * target.slide + (0 if target.pitch else low - start)
                    if row < 0 or row >= rows:
                        if target.pitch:
                            _clear(result, target, high - low)
                        continue
                    terms = scratch + origin.start + slot * origin.slide + (0 if origin.pitch else low - start)
                    own = scratch + stage.own + slot % stage.own_rows * stage.own_pitch + low - start
                    offset = (image + row * width + low) * itemsize
                    phase, live = low % stage.period if stage.period else 0, stage.live if row == rows - 1 else 0
                    # The lines after this stage's and after the first stage's: the next row's, or the next task's.
                    following = (stop - start if stop < width else rows * width - start) - (row - top) * width
                    ahead = width if row + 1 < bottom else following
                    newest = (turn + 1 - row) * width if turn + 1 < bottom else following + (turn + 1 - bottom) * width
                    written = _address(out + offset) if index == grid.stages - 1 else _address(result)
                    _call(
                        stage.routine, at, numbers, high - low, terms, x + offset, g + offset, own, written,
                        phase, live, newest, ahead,
                    )  # fmt: skip

    return source(loop, scratch=real, x=uint8, g=uint8, out=uint8, numbers=real, records=int64)


def _numbers(plan: Plan) -> np.ndarray:
    return np.array(plan.numbers, dtypes.arithmetic(plan.dtype))


def _nanoseconds(plan: Plan) -> float:
    each = (0.3 if plan.three_quarters else 0.6) + 0.03 * sum(axis.taps for axis in plan.geometry.axes)
    return plan.geometry.size * each * (1.6 if plan.backward else 1) * (4 if plan.dtype.itemsize == 8 else 1)


def _schedule(plan: Plan) -> Schedule:
    threads = launch.threads_for(_nanoseconds(plan))
    return schedule(plan.geometry, plan.dtype, plan.backward, plan.three_quarters, threads)


def fuses(plan: Plan) -> bool:
    """Positions within a line have 32 bits."""
    return all(axis.taps * axis.stride < 2**24 for axis in plan.geometry.axes[:-1])


def can_overwrite(plan: Plan) -> bool:
    return not _schedule(plan).has_halos


def fused(plan: Plan, x: View, g: View, out: View) -> None:
    """The whole operator or its gradient, in one pass over flat arrays."""
    grid, tasks, stages, scratch, _ = _schedule(plan)
    arguments = (x, g, out, plan.dtype.itemsize, _numbers(plan), stages, grid)
    _lines(dtypes.arithmetic(plan.dtype)).run(tasks, _nanoseconds(plan), *arguments, scratch=scratch)


@launch.kernel
def _add_taps(real: DType) -> Source:
    width = 16

    @traced
    def clear(total: Pointer) -> None:
        total.store(lanes.splat(total.target.constant(0, real), width))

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
                clear(scratch + i)
            add_all(scratch, a, a_taps, start, stop, period)
            add_all(scratch, b, b_taps, start, stop, period)
            for i in range(start, stop, width):
                move(target + i, scratch + i - start, stop - i)

    return source(loop, scratch=real, target=real, a=real, b=real)


def add_taps(target: View, period: int, first: Taps, second: Taps) -> None:
    """Sums, from zero and in order, those of each element's taps that lie in its own `period` of the array."""
    size, nanoseconds = target.size, target.size * 0.1 * (2 + first.count + second.count)
    arguments = (target, size, period, first.source, first[1:], second.source, second[1:])
    _add_taps(target.dtype).run(-(-size // _CHUNK), nanoseconds, *arguments, scratch=(_CHUNK + 32) * 8)


@launch.kernel
def _chunks() -> Source:
    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        at: Pointer,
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
        _call(at[0], at, numbers, count, sums + real, x + stored, g + stored, own + real, target + written, 0, 0, 0, 0)

    return source(loop, scratch=uint8, at=int64, numbers=uint8, sums=uint8, x=uint8, g=uint8, own=uint8, target=uint8)


@functools.cache
def _single_stage(step: Step, dtype: DType, three_quarters: bool) -> np.ndarray:
    """A stage whose window is the element alone."""
    piece = 4 if dtype.itemsize == 8 else 8
    routine = lrn_stages.routine_for(step, dtype, three_quarters, piece)
    stage, packed = Stage(routine.address, *[0] * (len(Stage._fields) - 1)), Buffer.packed(piece)
    return np.array(lrn_stages.record(stage, packed, packed, PIECES * piece), int64)


def apply(step: Step, plan: Plan, sums: View, x: View, g: View, own: View, target: View) -> None:
    """One step on flat arrays. The temporaries among them are whole vectors long, and `x` need not be."""
    record, itemsizes = _single_stage(step, plan.dtype, plan.three_quarters), (sums, x, target)
    arguments = (
        record,
        _numbers(plan),
        x.size,
        sums,
        x,
        g,
        own,
        target,
        tuple(each.dtype.itemsize for each in itemsizes),
    )
    _chunks().run(-(-x.size // _CHUNK), x.size * 0.4, *arguments)
