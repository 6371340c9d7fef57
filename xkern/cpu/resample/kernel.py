"""The loop over the tiles of a resampling. Each stage is a routine of its own, so that variants add and not multiply.

A tile is resized along W ("across") and then blended along D and H ("down"), or the other way round. Each thread
builds the tables that it needs, and keeps them for as long as its tiles share them.
"""

from typing import NamedTuple

from xkern.core.dtypes import uint8
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import ceil_div
from xkern.cpu.resample.blend import blend_rows
from xkern.cpu.resample.shuffle import resize_across
from xkern.cpu.resample.stages import run_stage, store_block
from xkern.cpu.resample.tables import build_table, forget
from xkern.cpu.resample.tile import Block, ResizeJob, Tile, lay_out, row_of, stack, turn
from xkern.cpu.runtime import launch
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import quotient

_D, _H, _W = range(3)
_quotient = traced(quotient)


class Jobs(NamedTuple):
    jobs: Pointer


@inline
def _build(job: ResizeJob, tile: Tile, axis: int, first: int, end: int, resumes: bool) -> None:
    build_table(job.stages.build_table, tile.d.after(axis), job.d.after(axis), tile.workspace, first, end, resumes)
    if axis == _W:
        tile.program.is_whole = tile.knows_pairs = False
    elif axis == _H:
        tile.knows_fresh = False


@inline
def _fetch(job: ResizeJob, tile: Tile, axis: int, first: int, end: int) -> int:
    """Gets the table for the outputs from `first` on. Returns where it ends."""
    table = tile.d.after(axis)
    if job.box_factor or job.slides:
        table.first, table.count, table.low = first, end - first, first * job.box_factor
    elif table.wanted != end or table.first != first:
        _build(job, tile, axis, first, end, False)
        table.wanted = end
    return first + table.count


@inline
def _next_part(job: ResizeJob, tile: Tile) -> bool:
    """Moves on in the order of the chains: H, then D, then W. After the last, all tables are at their first again."""
    for turn_of in range(3):
        axis = _W if turn_of == _W else _H - turn_of
        table = tile.d.after(axis)
        goes_on = table.has_next_part
        if goes_on or table.is_later_part:
            _build(job, tile, axis, table.first, table.first + 1, goes_on)
        if goes_on:
            return True
    return False


@inline
def _make_tile(job: ResizeJob, tile: Tile) -> None:
    d, h, w, stages, of, to = tile.d, tile.h, tile.w, job.stages, job.source, job.result
    middle, values, planes, rows_first = tile.middle, tile.values, job.sums * tile.planes, job.rows_first
    corner = row_of(of, tile.group * job.source_channels.step, 0, 0) + tile.image * of.image
    channels = job.result_channels
    tile.result.at = row_of(to, tile.group * channels.step, d.first, h.first) + (job.slot + tile.image) * to.image
    tile.result.at += w.first * to.pixel
    tile.source.at, tile.is_made, tile.is_stored = corner + w.low * of.pixel, False, False
    if stages.shortcut:
        run_stage(stages.shortcut, job, tile)

    while not tile.is_made:
        tile.source.at, origin = corner + w.low * of.pixel, Block(tile.weighed if stages.weigh else tile.source)
        if stages.weigh:
            run_stage(stages.weigh, job, tile)
        if rows_first:
            stack(middle, d.count, h.count)
            turn(middle, d.is_later_part | h.is_later_part)
            blend_rows(stages.down, middle, origin, d, h, planes, w.span * job.units)
        if not (d.has_next_part | h.has_next_part):
            slices, rows = (d.count, h.count) if rows_first else (d.list_length, h.list_length)
            out, read = Block(values if rows_first else middle), Block(middle if rows_first else origin)
            resize_across(job, tile, w, out, read, slices, rows)
        if not _next_part(job, tile):
            break

    if not (rows_first or tile.is_made):
        stack(values, d.count, h.count)
        blend_rows(
            stages.down, Block(values if stages.round else tile.result), middle, d, h, planes, w.count * job.units
        )
    if stages.finish:
        run_stage(stages.finish, job, tile)
    if stages.round and not tile.is_stored:
        ready = Block(tile.regrouped if stages.regroup else values)
        count = min(channels.step, channels.planes - tile.group * channels.step)
        run = w.count * channels.lanes * (job.units // job.source_channels.lanes)
        store_block(stages.round, tile.result, ready, count, d.count, h.count, run)
    if stages.overwrite:
        run_stage(stages.overwrite, job, tile)


@inline
def _take_up(job: ResizeJob, tile: Tile) -> None:
    lay_out(job, tile)
    tile.job = job.address()
    for i in range(3):
        forget(tile.d.after(i), job.d.after(i))
    for i in range(2):
        own, whole = tile.source.after(i), job.source.after(i)
        own.plane, own.slice, own.row, own.pixel, own.carry = whole.plane, whole.slice, whole.row, whole.pixel, 0
    tile.source.lead = job.source.lead


@inline
def _find_column(job: ResizeJob, task: int) -> tuple[int, int]:
    """Finds a task's column and tile. Tasks go down one share of each column in turn, and then on to the next."""
    share = _quotient((_quotient(task, job.columns) + 1) * job.shares - 1, job.column_tiles)
    first, end = _quotient(share * job.column_tiles, job.shares), _quotient((share + 1) * job.column_tiles, job.shares)
    column, within = _divide(task - first * job.columns, end - first)
    return column, first + within


@inline
def _run_task(job: ResizeJob, tile: Tile, task: int) -> None:
    """Tasks that follow one another share their tables, above all that of W."""
    d, h, w, channels = job.d, job.h, job.w, job.source_channels
    column, rest = _find_column(job, task)
    rest, tile.group = _divide(rest, ceil_div(channels.planes, channels.step))
    rest, tile.image = _divide(rest, job.images)
    layer, band = _divide(rest, ceil_div(h.length, h.tile))
    tile.planes = min(channels.step, channels.planes - tile.group * channels.step)
    left, right = column * w.tile, min((column + 1) * w.tile, w.length)
    while left < right:  # once, unless the tables do not fit
        left = _fetch(job, tile, _W, left, right)
        front, back = layer * d.tile, min((layer + 1) * d.tile, d.length)
        while front < back:
            front = _fetch(job, tile, _D, front, back)
            top, bottom = band * h.tile, min((band + 1) * h.tile, h.length)
            while top < bottom:
                top = _fetch(job, tile, _H, top, bottom)
                _make_tile(job, tile)


@inline
def _divide(number: int, count: int) -> tuple[int, int]:
    whole = _quotient(number, count)
    return whole, number - whole * count


@launch.kernel
def tiles() -> Source:
    def loop(first: int, last: int, scratch: Pointer, given: Jobs) -> None:
        tile = Tile(scratch)
        for task in range(first, last):
            at = tile.job if tile.job else given.jobs.address()
            while not ResizeJob(at).first_task <= task < ResizeJob(at).end_task:
                at += ResizeJob.SIZE if task >= ResizeJob(at).end_task else -ResizeJob.SIZE
            if at != tile.job:
                _take_up(ResizeJob(at), tile)
            _run_task(ResizeJob(at), tile, task - ResizeJob(at).first_task)

    return source(loop, scratch=uint8, jobs=uint8)
