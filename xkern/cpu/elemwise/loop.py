"""The kernel of all elementwise work: a loop over tiles, which stages them and calls a formula's routine."""

from typing import NamedTuple

from xkern.core.dtypes import int64, uint8
from xkern.cpu.elemwise.formula import Rows, apply_formula
from xkern.cpu.elemwise.staging import stage_tile, stage_wound
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address, as_words, bytes_at, reader, words_at, write_record
from xkern.cpu.runtime import launch
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.streaming import fence

ROWS_WORDS = len(Rows._fields)
# A thread's scratch begins with these words for each array: its `Rows`, where its tile is, and which tile is staged.
TABLE_WORDS = ROWS_WORDS + 2


class Access(NamedTuple):
    """How one array's tile is reached. Strides, pitches and `buffer` count bytes."""

    address: int
    row_stride: int
    stage: int  # the address of a staging routine, or 0 if the array is used where it lies
    detail: int
    stage_short: int  # the same, for a run that the array's end cuts short. A wound array has none
    detail_short: int
    buffer: int  # where in the scratch it is staged
    buffer_pitch: int
    advances: int
    lead: int


read_access, _fence = reader(Access), traced(fence)


class FormulaJob(NamedTuple):
    formula: int
    values: int  # the address of its table, if it has one
    arrays: int
    outputs: int  # the first so many arrays
    accesses: Pointer
    # For each axis of the grid of tiles: its length, and each array's stride in bytes. Runs come first, then rows.
    grid: Pointer
    grid_rank: int
    rows: int
    tile_rows: int
    run: int
    tile_run: int
    joins_rows: int  # each row of a tile follows the last without a gap, in the arrays or their buffers
    in_place: int
    streams: int


@inline
def _stage(access: Access, tile: int, scratch: Pointer, rows: int, run: int, is_whole: bool) -> None:
    routine, detail = (access.stage, access.detail) if is_whole else (access.stage_short, access.detail_short)
    buffer, rows = scratch + access.buffer, rows if access.buffer_pitch else 1
    stage_tile(routine, buffer, access.buffer_pitch, bytes_at(tile), access.row_stride, rows, run, detail)


@inline
def _unwind(access: Access, tile: int, scratch: Pointer, rows: int, run: int, start: int) -> None:
    buffer, rows, axes = scratch + access.buffer, rows if access.buffer_pitch else 1, words_at(access.detail)
    stage_wound(access.stage, buffer, access.buffer_pitch, bytes_at(tile), access.row_stride, rows, run, axes, start)


@launch.kernel
def tiles() -> Source:
    def loop(first: int, last: int, scratch: Pointer, job: FormulaJob) -> None:
        table = as_words(scratch)
        corners, staged = table + ROWS_WORDS * job.arrays, table + (ROWS_WORDS + 1) * job.arrays
        for i in range(job.arrays):
            staged[i] = 0
        for task in range(first, last):
            for i in range(job.arrays):
                corners[i] = read_access(job.accesses, i).address
            rest, rows, run, start = task, job.tile_rows, job.tile_run, 0
            for axis in range(job.grid_rank):
                entry = job.grid + axis * (job.arrays + 1)
                rest, index = divmod(rest, entry[0]) if rest else (0, 0)
                for i in range(job.arrays):
                    corners[i] += index * entry[1 + i]
                start = index * run if axis == 0 else start
                rows = min(rows, job.rows - index * rows) if axis == 1 else rows
            run = min(run, job.run - start)
            is_whole = run == job.tile_run
            for i in range(job.arrays):
                access = read_access(job.accesses, i)
                if not access.stage:
                    write_record(table, i, Rows(corners[i], access.row_stride, access.advances, access.lead))
                    continue
                write_record(table, i, Rows(address(scratch + access.buffer), access.buffer_pitch, access.advances, 0))
                if not access.stage_short:
                    _unwind(access, corners[i], scratch, rows, run, start)
                elif i >= job.outputs and staged[i] != corners[i]:  # a tile that repeats is staged once
                    _stage(access, corners[i], scratch, rows, run, is_whole)
                    staged[i] = corners[i] if is_whole and rows == job.tile_rows else 0
            joined = rows if job.joins_rows else 1
            apply_formula(job.formula, table, 1 if job.joins_rows else rows, run * joined, job.in_place, job.values)
            for i in range(job.outputs):
                if read_access(job.accesses, i).stage:
                    _stage(read_access(job.accesses, i), corners[i], scratch, rows, run, is_whole)
        if job.streams:
            _fence(scratch)

    return source(loop, scratch=uint8, accesses=int64, grid=int64)
