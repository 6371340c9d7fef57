"""The loop over the tasks of lrn, which calls those of `steps` and `sums`."""

from typing import NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType, int64, uint8
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address, as_words, bytes_at, ceil_div
from xkern.cpu.lrn.schedule import (
    LAST_STEP,
    MOST_STAGES,
    SPARE_LINES,
    SUM_OF_ROWS,
    SUM_OF_SHIFTS,
    Pipeline,
    Stage,
    Tiling,
    read_stage,
)
from xkern.cpu.lrn.steps import run_step
from xkern.cpu.lrn.sums import sum_rows, sum_shifts
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, quotient, where

CLEARED_LANES = 16
_PAGE_ELEMENTS = 512  # at least


class LoopJob(NamedTuple):
    x: Pointer
    g: Pointer
    out: Pointer
    itemsize: int
    numbers: Pointer
    stages: Pointer
    live: int  # lanes of the last row's blocks that are not padding, or 0 for all
    tiling: Tiling
    pipeline: Pipeline


@traced
def clear(at: Pointer) -> None:
    at.store(lanes.splat(at.target.constant(0, at.dtype), CLEARED_LANES))


@traced
def _modulo(count: Value, divisor: Value) -> Value:
    """Takes the remainder of numbers that are not negative, without the corrections that Python makes."""
    dividend, by = count.view(dtypes.uint64), divisor.view(dtypes.uint64)
    return (dividend - quotient(dividend, by) * by).view(int64)


@inline
def _list_lines(addresses: Pointer, stage: Stage, tiling: Tiling, zeros: int, lines: Pointer, row: int) -> None:
    """Lists the addresses of the lines that a stage reads."""
    row -= stage.earlier
    slot = _modulo(row + stage.lines, stage.lines)
    for i in range(stage.lines):
        addresses[i] = address(lines + (stage.origin + slot * tiling.pitch if 0 <= row + i < tiling.rows else zeros))
        slot = slot + 1 if slot + 1 < stage.lines else 0


@traced
def _next_line(column: Pointer, row: Value, bottom: Value, pitch: Value, leap: Value) -> Pointer:
    return column + ((row + 1) * pitch + where(row + 1 >= bottom, leap, 0))


@launch.kernel
def lines(real: DType) -> Source:
    def loop(first: int, last: int, scratch: Pointer, job: LoopJob) -> None:
        x, g, out, itemsize, numbers, stages, _, tiling, pipeline = job
        rows, width, addresses = tiling.rows, tiling.width, as_words(scratch)
        across, down, pitch = ceil_div(width, tiling.line), ceil_div(rows, tiling.segment), width * itemsize
        for i in range(0, tiling.pitch if pipeline.lead + pipeline.trail else 0, CLEARED_LANES):
            clear(scratch + pipeline.zeros - tiling.margin + i)
        # Sums of shifts mask off what they load from these margins. That maps no page, and is slow on an unmapped one.
        for i in range(0, 2 * tiling.pitch + _PAGE_ELEMENTS if tiling.shifted else 0, _PAGE_ELEMENTS):
            clear(scratch + SPARE_LINES + min(i, 2 * tiling.pitch - CLEARED_LANES))
        for task in range(first, last):
            start, top = task % across * tiling.line, task // across % down * tiling.segment
            stop, bottom = min(start + tiling.line, width), min(top + tiling.segment, rows)
            image = task // across // down * rows * width
            # From the task's line in the row after its last, to the first line of the next task.
            leap = ((stop if stop < width else rows * width) - start - (bottom - top) * width) * itemsize
            for turn in range(max(top - pipeline.trail, 0), bottom + pipeline.lead):
                for index in range(pipeline.first_stage, MOST_STAGES):
                    stage = read_stage(stages, index)
                    row = turn - pipeline.lead + stage.below
                    if row < max(top - stage.above, 0) or row >= rows:
                        continue
                    low = max(start - stage.left, 0)
                    count, lines = min(stop + stage.right, width) - low, scratch + (low - start)
                    result = lines + stage.target + _modulo(row, stage.target_rows) * tiling.pitch
                    if stage.kind == SUM_OF_SHIFTS:
                        edges = (stage.start - low) % stage.hop, stage.cover, stage.hop, bytes_at(stage.table)
                        sum_shifts(stage.routine, result, count, lines + stage.origin, stage.stride, *edges)
                        continue
                    column, live = (image + low) * itemsize, job.live if row == rows - 1 else 0
                    here = column + row * pitch
                    _list_lines(addresses, stage, tiling, pipeline.zeros, lines, row)
                    if stage.kind == SUM_OF_ROWS:
                        sum_rows(stage.routine, result, count, addresses)
                        continue
                    own = lines + pipeline.kept + _modulo(row, pipeline.kept_rows) * tiling.pitch
                    target = out + here if stage.kind == LAST_STEP else bytes_at(address(result))
                    upcoming = (
                        _next_line(x + column, turn, bottom, pitch, leap),
                        _next_line(g + column, row, bottom, pitch, leap),
                        _next_line(out + column, turn - pipeline.lead, bottom, pitch, leap),
                    )
                    arrays = addresses, x + here, g + here, own, target, numbers
                    run_step(stage.routine, count, *arrays, live, tiling.block, *upcoming)

    return source(loop, scratch=real, x=uint8, g=uint8, out=uint8, numbers=real, stages=int64)
