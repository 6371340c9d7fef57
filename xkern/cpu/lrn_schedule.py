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
from xkern.cpu import lrn_sums
from xkern.cpu.jit import Routine
from xkern.cpu.lrn_steps import step_routine
from xkern.ops.lrn_plan import MOST_TAPS, Axis, Geometry, Step

LINE = 1024
SHORTEST_ROW = 256  # an axis with a shorter stride is not worth walking
MOST_ROWS = 128  # of a task, unless the window is so tall that this would repeat too much work
_VECTOR = 32

STEP, LAST_STEP, SUM_OF_ROWS, SUM_OF_SHIFTS = range(4)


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
    ring_above: int = 0  # for a sum of rows
    ring_rows: int = 0
    stride: int = 0  # for a sum of shifts, as is the rest: its `Edges`, and where their table starts
    start: int = 0
    cover: int = 0
    hop: int = 0
    room: int = 0


class Schedule(NamedTuple):
    grid: Grid
    tasks: int
    stages: np.ndarray
    rooms: np.ndarray
    scratch: int
    has_halos: bool


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _even_parts(total: int, most: int, unit: int = 1) -> int:
    """The size of equal parts of about `most` that cover `total`, as a multiple of `unit`."""
    return _round_up(-(-total // -(-total // most)), unit)


class _Pipeline:
    """Collects the stages of a task from the last to the first, since each one's reach follows from those after it."""

    def __init__(self, geometry: Geometry, real: DType, backward: bool, threads: int) -> None:
        self._real, self._block = real, geometry.block or 1
        self._walked, self._shifted = None, geometry.axes
        self.rows, self.width, self.above, below = 1, geometry.size, 0, 0
        if geometry.block or geometry.axes[-1].stride >= SHORTEST_ROW:
            self._walked, self._shifted = geometry.axes[-1], geometry.axes[:-1]
            self.rows, self.width = geometry.rows, self._walked.stride
            self.above, below = (-(-each // self._block) for each in (self._walked.before, self._walked.after))
        self._ring_rows = self.above + 1 + below
        self.segment = _even_parts(self.rows, max(MOST_ROWS, 16 * self._ring_rows))
        self.walks = geometry.size // (self.rows * self.width) * -(-self.rows // self.segment)

        span = sum((axis.taps - 1) * axis.stride for axis in self._shifted) * (1 + backward)
        most = LINE
        while most > SHORTEST_ROW and self.walks * self.width < 4 * threads * most:
            most //= 2
        most, period = max(most, 8 * span), self._shifted[-1].period if self._shifted else _VECTOR
        self.cuts_periods = period > 4 * most
        self.line = _even_parts(self.width, most, _VECTOR if self.cuts_periods else period)

        self.margin = _round_up(span, _VECTOR) + 2 * _VECTOR
        self.pitch = _round_up(self.line, _VECTOR) + 2 * self.margin
        self.used = 2 * _round_up(MOST_TAPS, _VECTOR)  # the addresses of a window's rows come first
        self._spare = self.take(), self.take()
        self.stages: list[Stage] = []
        self.rooms = np.zeros(1, int8)
        self.reach = (0, 0, 0, 0)
        self._target = (0, 1)  # where the stage that is added next must write, and in how many rows

    def take(self, rows: int = 1) -> int:
        self.used += rows * self.pitch
        return self.used - rows * self.pitch + self.margin

    def _add(self, kind: int, routine: Routine, details: tuple[int, ...] = (), ring_rows: int = 0) -> None:
        origin = self.take(ring_rows) if ring_rows else self._spare[self._target[0] == self._spare[0]]
        self.stages.append(Stage(kind, routine.address, *self.reach, origin, *self._target, *details))
        self._target = origin, ring_rows or 1

    def _widen(self, *more: int) -> None:
        above, below, left, right = (sum(pair) for pair in zip(self.reach, more, strict=True))
        self.reach = above, below, left, right

    def add_step(self, routine: Routine) -> None:
        self._add(STEP if self.stages else LAST_STEP, routine)

    def add_sums(self, mirrored: bool) -> None:
        if self._walked:
            axis = self._walked.mirrored() if mirrored else self._walked
            above = -(-axis.before // self._block)
            routine = lrn_sums.of_rows(self._real, axis.before, axis.after, self._block)
            self._add(SUM_OF_ROWS, routine, (above, self._ring_rows), self._ring_rows)
            self._widen(above, self._ring_rows - 1 - above, 0, 0)
        for axis in reversed(self._shifted):
            self._add_shifts(axis.mirrored() if mirrored else axis)

    def _add_shifts(self, axis: Axis) -> None:
        edges, room = lrn_sums.edges(axis)
        routine = lrn_sums.of_shifts(self._real, axis.before, axis.after)
        self._add(SUM_OF_SHIFTS, routine, (0, 0, axis.stride, *edges, len(self.rooms)))
        self.rooms = np.concatenate([self.rooms, room])
        if self.cuts_periods:
            self._widen(0, 0, axis.before * axis.stride, axis.after * axis.stride)


@functools.lru_cache(maxsize=256)
def schedule(geometry: Geometry, dtype: DType, backward: bool, three_quarters: bool, threads: int) -> Schedule:
    real = dtypes.arithmetic(dtype)
    pipeline = _Pipeline(geometry, real, backward, threads)
    if backward:
        pipeline.add_step(step_routine(Step.GRADIENT, dtype, three_quarters))
        pipeline.add_sums(mirrored=True)
    pipeline.add_step(step_routine(Step.GRADIENT_TERMS if backward else Step.NORMALISE, dtype, three_quarters))
    pipeline.add_sums(mirrored=False)
    pipeline.add_step(step_routine(Step.SQUARE, dtype, three_quarters))

    own_rows, (trail, lead, _, _) = pipeline.above + 1 if backward else 1, pipeline.reach
    grid = Grid(
        *(pipeline.rows, pipeline.width, pipeline.segment, pipeline.line, lead, trail, len(pipeline.stages)),
        *(pipeline.pitch, pipeline.margin, pipeline.take(), pipeline.take(own_rows), own_rows),
        *(geometry.axes[-1].length % (geometry.block or 1), geometry.block),
    )
    tasks, has_halos = pipeline.walks * -(-grid.width // grid.line), grid.segment < grid.rows or pipeline.cuts_periods
    stages = np.array(pipeline.stages[::-1], int64)
    return Schedule(grid, tasks, stages, pipeline.rooms, pipeline.used * real.itemsize, has_halos)
