"""Cuts a call of lrn into tasks, and lays out the stages that each task takes its lines through.

A line is a run of consecutive elements that fits the cache. If the window's last axis has a long stride, a task goes
down that axis, row by row, and keeps the lines that the window still needs in a ring. Every other axis lies within the
line, where the terms of a window are shifted loads. All of this is compiled into the driver, and serves the calls that
suit neither `strips` nor `slides`.
"""

from typing import NamedTuple

from xkern.core import integers
from xkern.cpu.jit import inline
from xkern.cpu.jit.helpers import address, ceil_div, even_parts, reader, round_up, write_record
from xkern.cpu.lrn.sums import EDGE_LANES, Edges
from xkern.cpu.runtime.driver import must_stop, reserve, routine
from xkern.cpu.simd.memory import Pointer
from xkern.plans.lrn_operations import MOST_TAPS, Step, WindowAxis

# In elements. They were chosen by timing the benchmark's lrn cases and sweeps on Zen 3, Zen 4 and Ice Lake.
_LINE, _RING = 4096, 64 << 10  # long lines stream best, but a ring must stay in the second-level cache
_SHORTEST_ROW = 256  # an axis with a shorter stride is not worth a ring
_MOST_ROWS = 128  # of a task
ROWS_PER_HALO, _LINE_PER_HALO = 16, 8  # a task is at least this many times what it shares with its neighbours
_LINES_PER_PERIOD = 4  # a longer period is cut
TASKS_PER_THREAD = 4
# A step that sums the ring itself is quicker, but is compiled anew for each window.
LEAST_FUSED, _MOST_FUSED_TAPS = 1 << 16, 9
VECTOR = 64  # the most elements that a routine touches at once

STEP, LAST_STEP, SUM_OF_ROWS, SUM_OF_SHIFTS = range(4)  # the kinds of stage
MOST_STAGES = 11
# Where two lines start in scratch memory, after the addresses of a window's rows.
SPARE_LINES = 2 * integers.round_up(MOST_TAPS, VECTOR)
_SQUARE, _NORMALISE, _GRADIENT_TERMS, _GRADIENT = map(int, Step)
# The first number of a routine's key is a `Step` or one of these. Its window follows.
OF_ROWS, OF_SHIFTS, LINES, STRIPS, SLIDES = range(len(Step), len(Step) + 5)


class Tiling(NamedTuple):
    """The array is (outer, rows, width), and a task is `line` elements of each of `segment` rows."""

    rows: int
    width: int
    segment: int
    line: int
    tasks: int
    ring: WindowAxis  # the axis of the rows, if there are several
    block: int  # channels of a pixel in each row
    shifted: int  # how many of the window's axes lie within a line
    is_fused: int
    cuts_periods: int
    margin: int  # on either side of a line in scratch memory
    pitch: int  # between those lines


class Pipeline(NamedTuple):
    """A task's stages, and its scratch memory, in which places count elements."""

    first_stage: int
    lead: int  # rows that the first stage is ahead of the last
    trail: int  # rows above a segment at which the first stage starts
    zeros: int  # a line that stands in for rows beyond the ends
    kept: int  # where the gradient keeps g·ω^-beta, in `kept_rows` lines that are used in turn
    kept_rows: int
    size: int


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
    stride: int  # for a sum of shifts, as is the rest: the address of its table, and its `Edges`
    table: int
    start: int
    cover: int
    hop: int


read_axis, read_stage = reader(WindowAxis), reader(Stage)


@inline
def repays_fusing(size: int, axis: WindowAxis) -> bool:
    return size >= LEAST_FUSED and axis.before + axis.after < _MOST_FUSED_TAPS


@inline
def tile(size: int, axes: Pointer, count: int, block: int, backward: int, threads: int, in_place: bool) -> Tiling:
    """Tasks in place share no halo, since each would read what its neighbours write."""
    ring, width, shifted = read_axis(axes, count - 1), size, count
    if block > 1 or ring.stride >= _SHORTEST_ROW:
        width, shifted = ring.stride, count - 1
    else:
        ring = WindowAxis(1, size, 0, 0)
    rows, ring_rows = ceil_div(ring.length, block), ceil_div(ring.before, block) + 1 + ceil_div(ring.after, block)
    is_fused = shifted < count and repays_fusing(size, ring)
    segment = rows if in_place else even_parts(rows, max(_MOST_ROWS, ROWS_PER_HALO * ring_rows), 1)
    columns = size // (rows * width) * ceil_div(rows, segment)

    halo, period = 0, VECTOR
    for i in range(shifted):
        axis = read_axis(axes, i)
        halo, period = halo + (axis.before + axis.after) * axis.stride * (1 + backward), axis.length * axis.stride
    most = min(_LINE, _RING // ring_rows) >> (backward if shifted < count else 0)  # the gradient has two rings
    while most > _SHORTEST_ROW and columns * width < TASKS_PER_THREAD * threads * most:
        most >>= 1
    most = max(most, _LINE_PER_HALO * halo)
    cuts_periods = period > _LINES_PER_PERIOD * most and not in_place
    line = even_parts(width, most, VECTOR if cuts_periods else period)
    margin, tasks = round_up(halo, VECTOR) + 2 * VECTOR, columns * ceil_div(width, line)
    pitch = round_up(line, VECTOR) + 2 * margin
    return Tiling(rows, width, segment, line, tasks, ring, block, shifted, is_fused, cuts_periods, margin, pitch)


@inline
def _edges(context: Pointer, axis: WindowAxis) -> tuple[Edges, int]:
    """And a table: for each vector of those elements, how many terms its lanes have before them, then after."""
    period, start = axis.length * axis.stride, -axis.after * axis.stride
    cover, position, within = round_up((axis.before + axis.after) * axis.stride, EDGE_LANES), -axis.after, 0
    if 2 * cover > period:  # too little lies between the edges to be worth a loop of its own
        start, position, cover = 0, 0, period
        while cover & EDGE_LANES - 1:
            cover *= 2
        period = cover
    room = reserve(context, 2 * cover)
    position += axis.length if position < 0 else 0
    for i in range(0 if must_stop(context) else cover):
        at = i + (i & -EDGE_LANES)
        room[at], room[at + EDGE_LANES] = min(position, axis.before), min(axis.length - 1 - position, axis.after)
        within += 1
        if within == axis.stride:
            position, within = position + 1 if position + 1 < axis.length else 0, 0
    return Edges(start, cover, period), address(room)


@inline
def lay_out(context: Pointer, stages: Pointer, tiling: Tiling, axes: Pointer, backward: int) -> Pipeline:
    """Fills the end of `stages`, from the last to the first, since each one's reach follows from those after it.

    Each step is preceded by a sum along each axis, and all of them by the step that squares.
    """
    pitch, margin, block = tiling.pitch, tiling.margin, tiling.block
    spare = SPARE_LINES + margin
    free, index, target, target_rows = spare + 2 * pitch, MOST_STAGES, 0, 1
    above = below = left = right = 0
    for turn in range(2 + backward):
        step = _SQUARE if turn > backward else _GRADIENT - turn if backward else _NORMALISE
        for part in range(1 if step == _SQUARE else 2 + tiling.shifted):
            axis = tiling.ring if part < 2 else read_axis(axes, tiling.shifted + 1 - part)
            if step == _GRADIENT:
                axis = WindowAxis(axis.length, axis.stride, axis.after, axis.before)
            before, after, edges, table = axis.before, axis.after, Edges(0, 0, 0), 0
            if part >= 2:
                kind, code = SUM_OF_SHIFTS, OF_SHIFTS
                edges, table = _edges(context, axis)
            elif part == 1:
                kind, code = SUM_OF_ROWS, OF_ROWS
                if tiling.is_fused or not before + after:
                    continue
            else:
                kind, code = STEP if turn else LAST_STEP, step
                if step == _SQUARE or not tiling.is_fused:
                    before = after = 0
            has_ring = part < 2 and before + after > 0
            earlier, later = (ceil_div(before, block), ceil_div(after, block)) if has_ring else (0, 0)
            origin, lines = spare + pitch if target == spare else spare, earlier + 1 + later
            if has_ring:
                origin, free = free, free + lines * pitch
            called = routine(context, code, before, after, block if has_ring else 1)
            index -= 1
            places = origin, target, target_rows, lines, earlier
            write_record(stages, index, (kind, called, above, below, left, right, places, axis.stride, table, edges))
            target, target_rows, above, below = origin, lines, above + earlier, below + later
            if part >= 2 and tiling.cuts_periods:
                left, right = left + before * axis.stride, right + after * axis.stride
    kept_rows = ceil_div(tiling.ring.before, block) + 1 if backward else 1
    return Pipeline(index, below, above, free, free + pitch, kept_rows, free - margin + (1 + kept_rows) * pitch)
