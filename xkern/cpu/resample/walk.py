"""A shortcut that walks down a tile, a few vectors wide, and resizes along W and H at once.

The vectors' steps of the program and the latest resized rows stay in registers, so no row passes through scratch.
"""

from typing import Any

from xkern.core.dtypes import DType
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import ceil_div
from xkern.cpu.resample.blend import chain
from xkern.cpu.resample.program import Form, Step, bound_windows, read_step, take_step, write_program
from xkern.cpu.resample.stages import run_stage
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import Block, ResizeJob, Tile, finish_streaming, row_of, stack
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, moved
from xkern.cpu.simd.packing import rounded
from xkern.cpu.simd.streaming import write
from xkern.formulas.value import Value, fma, minimum, where

_AHEAD = 192  # bytes along a row


def has_registers_to_walk(form: Form) -> bool:
    """With narrower permutes, such as AVX2's, the separate stages are a third quicker."""
    return form.windows.vector == 64


@inline
def _find_fresh(h: Table, fresh: Pointer) -> None:
    """Finds each row's first tap that is not among those with which the row before ended."""
    starts, positions = h.starts, h.positions
    for row in range(h.count):
        first = starts[row]
        kept, k = min(starts[row + 1] - first, first - starts[row - 1]) if row else 0, 0
        while k < kept:
            kept, k = (kept, k + 1) if positions[first - kept + k] == positions[first + k] else (kept - 1, 0)
        fresh[row] = first + kept


@run_stage.routine
def walk(form: Form, out_type: DType, taps: int, streams: bool) -> Source:
    """An output has up to `taps` along H, and each vector takes half as many steps."""
    work, each, vectors = form.held, taps // form.depth, 4 if taps == 2 else 2
    vector, width, out_size = form.width, vectors * form.width, out_type.itemsize

    @traced
    def read_steps(program: Any, first: Value, last: Value) -> list[list[Step]]:
        return [
            [read_step(form, program.windows, program.steps, minimum(first + i, last) * each + j) for j in range(each)]
            for i in range(vectors)
        ]

    def nothing(beside: Value, count: int) -> Value:
        return lanes.splat(beside.target.constant(-0.0, work), count)  # -0 + x is x, for every x

    begin = traced(lambda beside: [nothing(beside, width)] * taps)

    @traced
    def push(rows: list[Value], steps: list[list[Step]], origin: Pointer) -> list[Value]:
        totals = []
        for i, own in enumerate(steps):
            total = nothing(rows[0], form.width)
            if i % 2 == 0 or form.dtype.itemsize > 1:
                (origin + (own[0].starts[0] + _AHEAD)).prefetch_near()
            for step in own:
                total = take_step(form, step, origin, total)
            totals.append(total)
        return [*rows[1:], lanes.concat(totals)]

    @traced
    def blend_all(rows: list[Value], weights: Pointer) -> Value:
        return chain([weights[k] for k in range(taps)], rows)

    @traced
    def blend_last(rows: list[Value], weights: Pointer, count: Value) -> Value:
        """The rows before the last `count` may hold anything."""
        total = nothing(count, width)
        for k, row in enumerate(rows[1:]):
            place = count - (taps - 1 - k)
            total = where(place >= 0, fma(weights[where(place >= 0, place, 0)], row, total), total)
        return total

    @traced
    def store(at: Pointer, total: Value) -> None:
        write(at.view(out_type), rounded(total, out_type), streams)
        for line in range(0, 0 if streams else width * out_type.itemsize, 64):
            moved(at, _AHEAD + line).prefetch_near()

    @traced
    def store_first(at: Pointer, total: Value, count: Value) -> None:
        at.view(out_type).store(rounded(total, out_type), count)

    @inline
    def walk_down(tile: Tile, out: Pointer, pitch: int, origin: Pointer, steps: Any, count: int) -> None:
        h, fresh, rows, source_pitch = tile.h, tile.fresh, begin(count), tile.source.row
        starts, positions, listed, weights, end = h.starts, h.positions, h.listed, h.weights.view(work), 0
        for row in range(h.count):
            first, end = end, starts[row + 1]
            for k in range(fresh[row], end):
                rows = push(rows, steps, origin + listed[positions[k]] * source_pitch)
            own = weights + first
            total = blend_all(rows, own) if end - first == taps else blend_last(rows, own, end - first)
            if count >= width:
                store(out, total)
            else:
                store_first(out, total, count)
            out += pitch

    def run(job: ResizeJob, tile: Tile) -> None:
        h, w, program, elements = tile.h, tile.w, tile.program, tile.w.count * job.units
        bound_windows(job, tile)
        if program.short_row or w.has_next_part or not 1 <= h.least <= h.most <= taps:
            return
        if not program.is_whole:
            write_program(program.writer, program, w, job.units, 0)
        if not program.is_whole or program.each != each:
            return
        if not tile.knows_fresh:
            _find_fresh(h, tile.fresh)
        tile.is_made = tile.knows_fresh = True
        stack(tile.values, 1, h.count)
        out, last = Block(tile.values if job.stages.round else tile.result), ceil_div(elements, vector) - 1
        for plane in range(tile.planes):
            for done in range(0, elements, width):
                at, steps = row_of(out, plane, 0, 0) + done * out_size, read_steps(program, done // vector, last)
                walk_down(tile, at, out.row, row_of(tile.source, plane, 0, 0), steps, elements - done)
        if streams:
            finish_streaming(out.at)

    return source(run)
