"""Cuts a call of lrn into tasks, and lays out the stages that each task takes its lines through.

A line is a run of consecutive elements that fits the cache. If the window's last axis has a long stride, a task walks
down that axis, row by row, and keeps the lines that the window still needs in a ring. Every other axis lies within the
line, where its terms are shifted loads, masked near the ends of the axis.
"""

import functools
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.cpu import lrn_stages
from xkern.cpu.lrn_stages import ADD, PIECES, Buffer, Stage
from xkern.ops.lrn_plan import Axis, Geometry, Step

LINE = 1024
SHORTEST_ROW = 256  # an axis with a shorter stride is not worth walking
MOST_ROWS = 128  # of a task, unless the window is so tall that this would repeat too much work


class Grid(NamedTuple):
    """The array is (outer, rows, width), and a task is `line` elements of each of `segment` rows."""

    rows: int
    width: int
    segment: int
    line: int
    lead: int  # rows that the first stage is ahead of the last
    trail: int  # rows above a segment at which the first stage starts
    stages: int


class Schedule(NamedTuple):
    grid: Grid
    tasks: int
    stages: np.ndarray
    scratch: int
    has_halos: bool


class _Reach(NamedTuple):
    """How far a stage works beyond the task's own part."""

    above: int = 0
    below: int = 0
    left: int = 0
    right: int = 0


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _even_parts(total: int, most: int, unit: int = 1) -> int:
    """The size of equal parts of about `most` that cover `total`, as a multiple of `unit`."""
    return _round_up(-(-total // -(-total // most)), unit)


class _Pipeline:
    """Collects the stages of a task from the last to the first, since each one's reach follows from those after it."""

    def __init__(self, geometry: Geometry, dtype: DType, backward: bool, three_quarters: bool, threads: int) -> None:
        self._dtype, self._three_quarters, self._block = dtype, three_quarters, geometry.block
        self._piece = 4 if geometry.block == 4 or dtype.itemsize == 8 else 8
        self._lanes = PIECES * self._piece
        self._last, self._shifted = geometry.axes[-1], geometry.axes
        self._walks = bool(geometry.block) or self._last.stride >= SHORTEST_ROW
        self.rows, self.width, self._above, self._below = 1, geometry.size, 0, 0
        if self._walks:
            self.rows, self.width, self._shifted = geometry.rows, self._last.stride, geometry.axes[:-1]
            self._above, self._below = (-(-n // (self._block or 1)) for n in (self._last.before, self._last.after))
        self._span = sum((axis.taps - 1) * axis.stride for axis in self._shifted) * (1 + backward)
        self.outer = geometry.size // (self.rows * self.width)
        self.segment = _even_parts(self.rows, max(MOST_ROWS, 16 * (self._above + self._below)))
        self._choose_line(threads)
        self._margin = _round_up(self._span, self._lanes) + 3 * self._lanes
        self.used = 0
        self.stages: list[tuple[int, ...]] = []
        self.reach = _Reach()
        self._flats = [self._flat(), self._flat()] if self._shifted else []
        self._own = self._flat(self._above + 1) if backward else Buffer()
        self._own_rows = self._above + 1
        target = Buffer.packed(self._piece)
        if backward:
            target = self._sum(Step.GRADIENT, target, mirrored=True)
        target = self._sum(Step.GRADIENT_TERMS if backward else Step.NORMALISE, target, mirrored=False)
        self._add_stage(Step.SQUARE, Buffer(), target, Axis(1, 0, 0, 0), masked=False)

    def _choose_line(self, threads: int) -> None:
        period = self._shifted[-1].period if self._shifted else self._lanes
        most = LINE
        while most > SHORTEST_ROW and self.outer * -(-self.rows // self.segment) * self.width < 4 * threads * most:
            most //= 2
        most = max(most, 8 * self._span)
        self.cuts_periods = bool(self._shifted) and period > 4 * most
        self.line = _even_parts(self.width, most, self._lanes if self.cuts_periods else period)

    def _take(self, elements: int) -> int:
        self.used += _round_up(elements, self._lanes)
        return self.used - _round_up(elements, self._lanes)

    def _flat(self, rows: int = 1) -> Buffer:
        pitch = _round_up(self.line, self._lanes) + 2 * self._margin
        return Buffer.packed(self._piece, self._take(rows * pitch) + self._margin, pitch if rows > 1 else 0)

    def _ring(self) -> Buffer:
        """Each slot of a line has its rows one after another, and slides on into what its neighbour has left behind.

        So a window's terms are evenly spaced, without wrapping, and the blocks of a pixel join up to its channels.
        """
        slot = self._block or self._lanes
        pitch = slot * (self._above + self._below + 1)
        near, far, advance = (at // slot * pitch + at % slot for at in (self._piece, 2 * self._piece, self._lanes))
        start = self._take((self.line + 2 * self._margin) // slot * pitch + self.segment * slot + 3 * pitch)
        return Buffer(start, slot, pitch, near, far, advance)

    def _sum(self, step: int, target: Buffer, mirrored: bool) -> Buffer:
        """Adds the stages that sum a window and then do `step`. Returns where they expect the terms."""
        if self._walks:
            ring, axis = self._ring(), self._last._replace(stride=1 if self._block else self._lanes)
            above, below = (self._below, self._above) if mirrored else (self._above, self._below)
            self._add_stage(step, ring, target, axis.mirrored() if mirrored else axis, masked=False)
            self.reach = self.reach._replace(above=self.reach.above + above, below=self.reach.below + below)
            step, target = ADD, ring
        for axis in reversed(self._shifted):
            axis = axis.mirrored() if mirrored else axis
            terms = self._flats[self._flats[0] is target]
            self._add_stage(step, terms, target, axis, masked=True)
            if self.cuts_periods:
                left, right = self.reach.left + axis.before * axis.stride, self.reach.right + axis.after * axis.stride
                self.reach = self.reach._replace(left=left, right=right)
            step, target = ADD, terms
        return target

    def _add_stage(self, step: int, source: Buffer, target: Buffer, axis: Axis, masked: bool) -> None:
        period = axis.period if masked else 0
        stage = Stage(
            lrn_stages.routine_for(step, self._dtype, self._three_quarters, self._piece).address,
            *self.reach,
            self._own.start,
            self._own.slide,
            self._own_rows,
            axis.stride,
            axis.before,
            axis.after,
            period,
            min(period, (axis.taps - 1) * axis.stride + self._lanes),
            self._last.length % self._block if self._block else 0,
            self._block,
        )
        self.stages.append(lrn_stages.record(stage, source, target, self._lanes))


@functools.lru_cache(maxsize=256)
def schedule(geometry: Geometry, dtype: DType, backward: bool, three_quarters: bool, threads: int) -> Schedule:
    pipeline = _Pipeline(geometry, dtype, backward, three_quarters, threads)
    rows, width, segment, line = pipeline.rows, pipeline.width, pipeline.segment, pipeline.line
    return Schedule(
        Grid(rows, width, segment, line, pipeline.reach.below, pipeline.reach.above, len(pipeline.stages)),
        pipeline.outer * -(-rows // segment) * -(-width // line),
        np.array(pipeline.stages[::-1], np.int64),
        pipeline.used * dtypes.arithmetic(dtype).itemsize,
        has_halos=segment < rows or pipeline.cuts_periods,
    )
