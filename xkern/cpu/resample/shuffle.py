"""Resizes rows along W by a program, several rows at a time."""

from xkern.core.dtypes import DType, int64, is_float, uint8
from xkern.cpu import machine
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import address, bytes_at
from xkern.cpu.resample.program import FARTHEST, Form, bound_windows, read_step, take_step, write_program
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import (
    MOST_ROWS_TOGETHER,
    Block,
    ResizeJob,
    ShuffleProgram,
    Tile,
    fetch_ahead,
    fetch_row,
    row_of,
    stack,
    turn,
)
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.windows import LONGEST_WINDOW
from xkern.formulas.value import Value, rarely, where


@Signature
def resize_rows(out: Block, origins: Pointer, rows: int, w: Table, program: ShuffleProgram, channels: int) -> None:
    """Resizes the rows whose spans start at the addresses `origins`. It writes whole vectors and sets of rows."""


@inline
def resize_across(job: ResizeJob, tile: Tile, w: Table, out: Block, origin: Block, slices: int, rows: int) -> None:
    """Resizes a tile's rows by the job's routine, whether they lie in scratch or are listed in the source."""
    d, h, program, origins = tile.d, tile.h, tile.program, tile.origins
    count, at, pitch = job.sums * tile.planes * slices * rows, origin.at.address(), origin.row
    program.last_window, program.short_row = FARTHEST, 0  # scratch may be read past a row's end
    program.lead = origin.lead
    if job.rows_first or job.stages.weigh:
        for i in range(count):
            origins[i] = at + i * pitch
    else:
        listed, place = h.listed, origins
        bound_windows(job, tile)
        for plane in range(tile.planes):
            for i in range(slices):
                at = row_of(origin, plane, d.listed[i], 0).address()
                for j in range(rows):
                    place[j] = at + listed[j] * pitch
                place += rows
    for i in range(count, count + MOST_ROWS_TOGETHER if count else 0):
        origins[i] = origins[count - 1]
    stack(out, slices, rows)
    turn(out, w.is_later_part)
    resize_rows(job.stages.across, out, origins, count, w, program, job.units)


def read_origins(origins: Pointer, count: int) -> list[Pointer]:
    return [pointer_at(origins[row], uint8) for row in range(count)]


def begin_rows(
    at: Pointer, pitch: Value, offset: Value, carry: Value, is_empty: Value, dtype: DType, width: int, together: int
) -> list[Value]:
    """Returns what chains start from: -0, which changes no sum, or the sums of their earlier parts."""
    if not is_float(dtype):
        return [lanes.splat(pitch.target.constant(0, dtype), width)] * together
    zero = lanes.splat(where(is_empty, 0, pitch.target.constant(-0.0, dtype)), width)

    def earlier() -> Value:
        return lanes.concat([((at + (carry + pitch * i)).view(dtype) + offset).load(width) for i in range(together)])

    return lanes.split(rarely(carry != 0, earlier, lanes.concat([zero] * together)), width)


@traced
def store_rows(at: Pointer, pitch: Value, offset: Value, totals: list[Value]) -> None:
    for row, total in enumerate(totals):
        ((at + pitch * row).view(total.dtype) + offset).store(total)


def _advance(
    totals: list[Value], origins: list[Pointer], offsets: Pointer, steps: Pointer, i: Value, ahead: Value, form: Form
) -> list[Value]:
    step, results = read_step(form, offsets, steps, i), []
    for total, origin in zip(totals, origins, strict=True):
        if not machine.FOLLOWS_ROWS or form.dtype.itemsize >= 4:  # such rows outrun even Zen's prefetchers
            fetch_ahead(origin + step.starts[0], form.windows.size, ahead)
        results.append(take_step(form, step, origin, total))
    return results


@inline
def _pad_last_rows(program: ShuffleProgram, origins: Pointer, rows: int) -> None:
    """The window of a short row takes in whatever follows it. Where the array ends too soon, a copy stands in."""
    for i in range(rows):
        row, copy = bytes_at(origins[i] + program.last_window), program.padded + i * LONGEST_WINDOW
        if address(row) + LONGEST_WINDOW > program.source_end:
            for byte in range(program.short_row):
                copy[byte] = row[byte]
            origins[i] = address(copy) - program.last_window


@resize_rows.routine
def shuffle(form: Form, together: int) -> Source:
    """`together` rows share the loads of a step. Copies count their channels in bytes."""
    width, channel_units = form.width, form.dtype.itemsize if form.work is None else 1
    advance, itemsize = traced(_advance, form=form), form.dtype.itemsize
    begin = traced(begin_rows, dtype=form.held, width=width, together=together)
    origins_at = traced(read_origins, count=together)

    def run_rows(out: Block, origins: Pointer, rows: int, w: Table, program: ShuffleProgram, units: int) -> None:
        channels, pitch, carry, first = units // channel_units, out.row, out.carry, 0
        ends, offsets, steps, own = program.ends, program.windows, program.steps, program.origins
        while first < w.count * channels:
            if not program.is_whole:
                write_program(program.writer, program, w, channels, first)
            end = program.end
            for row in range(0, rows, together):
                for i in range(together):
                    own[i] = origins[row + i]
                    if program.lead:
                        fetch_row(own[i] + program.lead, w.span * channels * itemsize)
                if program.short_row:
                    _pad_last_rows(program, own, together)
                at, taps, step, last = out.at + row * pitch, origins_at(own), 0, ends
                ahead = origins[min(row + together, rows - 1)] - origins[row]
                is_even = program.each == 1 and not carry
                for done in range(first, end if is_even else 0, width):
                    store_rows(
                        at, pitch, done, advance(begin(at, pitch, done, 0, False), taps, offsets, steps, step, ahead)
                    )
                    step += 1
                for done in range(first, 0 if is_even else end, width):
                    totals, stop = begin(at, pitch, done, carry, False), last[0]
                    while True:
                        totals = advance(totals, taps, offsets, steps, step, ahead)
                        step += 1
                        if step == stop:
                            break
                    store_rows(at, pitch, done, totals)
                    last += 1
            first = end

    return source(run_rows, origins=int64)
