"""Cuts a call of lrn into tasks, and lays out the stages that each task takes its lines through.

A line is a run of consecutive elements that fits the cache. If the window's last axis has a long stride, a task walks
down that axis, row by row, and keeps the lines that the window still needs in a ring. Every other axis lies within the
line, where the terms of a window are shifted loads.
"""

import functools
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, int8, int64
from xkern.core.integers import ceil_div, round_up
from xkern.cpu.jit import Routine
from xkern.cpu.lrn import sums
from xkern.cpu.lrn.steps import step_routine
from xkern.cpu.lrn.sums import Window
from xkern.plans.lrn_operations import MOST_TAPS, Geometry, Step, WindowAxis

LINE = 1024
SHORTEST_ROW = 256  # an axis with a shorter stride is not worth walking
MOST_ROWS = 128  # of a task, unless the window is so tall that this would repeat too much work
# A step that sums the ring itself is quicker, but is compiled anew for each window.
LEAST_FUSED, _MOST_FUSED_TAPS = 1 << 16, 9
_VECTOR = 32

# A feed is the step that squares, which the next stage does for it whenever that has a row to work on.
STEP, LAST_STEP, FEED, SUM_OF_ROWS, SUM_OF_SHIFTS = range(5)


class Grid(NamedTuple):
    """The array is (outer, rows, width), and a task is `line` elements of each of `segment` rows."""

    rows: int
    width: int
    segment: int
    line: int
    lead: int  # rows that the first stage is ahead of the last
    trail: int  # rows above a segment at which the first stage starts
    stages: int
    pitch: int  # between lines in scratch memory
    margin: int  # on either side of a line
    zeros: int  # a line that stands in for rows beyond the ends
    own: int  # where the gradient keeps g·ω^-beta, in `own_rows` lines that are used in turn
    own_rows: int
    live: int  # lanes of the last row's blocks that are not padding, or 0 for all
    block: int


class Stage(NamedTuple):
    """One call of a routine for each row. Places in scratch memory are those of the task's first element."""

    kind: int
    routine: int
    above: int  # how far it works beyond its task: two numbers of rows, and two of elements
    below: int
    left: int
    right: int
    origin: int
    target: int
    target_rows: int  # more than 1 for a ring
    lines: int  # rows of a ring that it reads, of which `earlier` come before the element's own
    earlier: int
    stride: int = 0  # for a sum of shifts, as is the rest: where its table starts, and its `Edges`
    table: int = 0
    start: int = 0
    cover: int = 0
    hop: int = 0


class Schedule(NamedTuple):
    grid: Grid
    tasks: int
    stages: np.ndarray
    tables: np.ndarray
    scratch: int
    has_halos: bool


def _even_parts(total: int, most: int, unit: int = 1) -> int:
    """The size of equal parts of about `most` that cover `total`, as a multiple of `unit`."""
    return round_up(ceil_div(total, ceil_div(total, most)), unit)


class _Pipeline:
    """Collects the stages of a task from the last to the first, since each one's reach follows from those after it."""

    def __init__(self, geometry: Geometry, dtype: DType, backward: bool, threads: int) -> None:
        self._dtype, self._real = dtype, dtypes.arithmetic(dtype)
        last = geometry.axes[-1]
        self.rows, self.width, self.ring, self._shifted = 1, geometry.size, Window(), geometry.axes
        walks = bool(geometry.block) or last.stride >= SHORTEST_ROW
        if walks:
            self.rows, self.width, self._shifted = geometry.rows, last.stride, geometry.axes[:-1]
            self.ring = Window(last.before, last.after, geometry.block or 1)
        self._fuses = walks and geometry.size >= LEAST_FUSED and last.taps <= _MOST_FUSED_TAPS
        self.segment = _even_parts(self.rows, max(MOST_ROWS, 16 * self.ring.lines))
        self.walks = geometry.size // (self.rows * self.width) * ceil_div(self.rows, self.segment)

        span = sum((axis.taps - 1) * axis.stride for axis in self._shifted) * (1 + backward)
        most = LINE * (4 if self._fuses and not self._shifted else 1)
        while most > SHORTEST_ROW and self.walks * self.width < 4 * threads * most:
            most //= 2
        most, period = max(most, 8 * span), self._shifted[-1].period if self._shifted else _VECTOR
        self.cuts_periods = period > 4 * most
        self.line = _even_parts(self.width, most, _VECTOR if self.cuts_periods else period)

        self.margin = round_up(span, _VECTOR) + 2 * _VECTOR
        self.pitch = round_up(self.line, _VECTOR) + 2 * self.margin
        self.used = 2 * round_up(MOST_TAPS, _VECTOR)  # the addresses of a window's rows come first
        self._spare = self.take(), self.take()
        self.stages: list[Stage] = []
        self.tables = np.zeros(1, int8)
        self.reach = (0, 0, 0, 0)
        self._target = (0, 1)  # where the stage that is added next must write, and in how many rows

    def take(self, rows: int = 1) -> int:
        self.used += rows * self.pitch
        return self.used - rows * self.pitch + self.margin

    def _add(self, kind: int, routine: Routine, window: Window, *details: int) -> None:
        rows = window.lines
        origin = self.take(rows) if rows > 1 else self._spare[self._target[0] == self._spare[0]]
        self.stages.append(
            Stage(kind, routine.address, *self.reach, origin, *self._target, rows, window.above, *details)
        )
        self._target = origin, rows
        self._widen(window.above, rows - 1 - window.above, 0, 0)

    def _widen(self, *more: int) -> None:
        above, below, left, right = (sum(pair) for pair in zip(self.reach, more, strict=True))
        self.reach = above, below, left, right

    def _add_shifts(self, axis: WindowAxis) -> None:
        edges, room = sums.edges(axis)
        routine = sums.of_shifts(self._real, axis.before, axis.after)
        self._add(SUM_OF_SHIFTS, routine, Window(), axis.stride, len(self.tables), *edges)
        self.tables = np.concatenate([self.tables, room])
        if self.cuts_periods:
            self._widen(0, 0, axis.before * axis.stride, axis.after * axis.stride)

    def add_step(self, step: Step, three_quarters: bool) -> None:
        """Adds a step, and the sums before it."""
        ring = (
            self.ring._replace(before=self.ring.after, after=self.ring.before) if step == Step.GRADIENT else self.ring
        )
        window = ring if self._fuses else Window()
        self._add(LAST_STEP if step.is_last else STEP, step_routine(step, self._dtype, three_quarters, window), window)
        if ring != window:
            self._add(SUM_OF_ROWS, sums.of_rows(self._real, ring), ring)
        for axis in reversed(self._shifted):
            self._add_shifts(axis.mirrored() if step == Step.GRADIENT else axis)

    def add_squares(self) -> None:
        kind = FEED if self._fuses and not self._shifted else STEP
        self._add(kind, step_routine(Step.SQUARE, self._dtype, False, Window()), Window())


@functools.lru_cache(maxsize=256)
def schedule(geometry: Geometry, dtype: DType, backward: bool, three_quarters: bool, threads: int) -> Schedule:
    pipeline = _Pipeline(geometry, dtype, backward, threads)
    for step in (Step.GRADIENT, Step.GRADIENT_TERMS) if backward else (Step.NORMALISE,):
        pipeline.add_step(step, three_quarters)
    pipeline.add_squares()

    own_rows, (trail, lead, _, _) = pipeline.ring.above + 1 if backward else 1, pipeline.reach
    grid = Grid(
        *(pipeline.rows, pipeline.width, pipeline.segment, pipeline.line, lead, trail, len(pipeline.stages)),
        *(pipeline.pitch, pipeline.margin, pipeline.take(), pipeline.take(own_rows), own_rows),
        *(geometry.axes[-1].length % (geometry.block or 1), geometry.block),
    )
    tasks, has_halos = (
        pipeline.walks * ceil_div(grid.width, grid.line),
        grid.segment < grid.rows or pipeline.cuts_periods,
    )
    stages, scratch = np.array(pipeline.stages[::-1], int64), pipeline.used * dtypes.arithmetic(dtype).itemsize
    return Schedule(grid, tasks, stages, pipeline.tables, scratch, has_halos)
