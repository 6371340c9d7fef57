"""The loop over tiles. A tile is some columns and rows of one resized image, and is made from its top down.

Rows wait in a ring between the passes. If the height is resized first, an early `down` stands in for the source, and
the last one only copies.
"""

from typing import NamedTuple

from xkern.core.dtypes import int32, uint8
from xkern.cpu.jit import Source, inline, source
from xkern.cpu.jit.helpers import ceil_div
from xkern.cpu.pillow.dots import LANES, WIDTH, WORDS
from xkern.cpu.pillow.passes import Ring, Rows, resize_across, resize_down, stack_rows, turn_rows
from xkern.cpu.pillow.rows import Target, convert_row, normalise_row, pick_row
from xkern.cpu.pillow.tables import TOGETHER, Line, Table, build_table
from xkern.cpu.runtime import launch
from xkern.cpu.runtime.arena import Arena, row_pitch, take
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Bytes, Struct


class Job(Struct):
    """One image. Its tasks are from `first_task` up to `end_task`. A routine that is not needed has 0."""

    first_task: int
    end_task: int
    rows: Line
    columns: Line
    kept_rows: Line  # which leaves the rows as they are
    source: Bytes  # the lowest byte of its first pixel
    source_row: int
    pixel: int  # bytes from one to the next
    pixel_extent: int  # from its lowest byte to the end of its highest
    channels: int
    made_pixel: int
    reach: int  # the most source pixels that a tile's row spans
    result: Target
    height: int  # both of the result
    width: int
    stack: int
    turn: int
    across: int
    down: int
    pick: int
    copy: int
    premultiply: int
    straighten: int
    normalise: int
    fill: int


class Tile(Struct):
    """The start of a thread's scratch."""

    columns: Table
    rows: Table
    early_rows: Table
    ring: Ring
    early_ring: Ring
    stacked: int  # the quads that have been put in the early ring
    read: Rows
    between: Rows
    turned: Bytes
    weighed: Bytes
    made: Bytes
    arena: Arena


class Jobs(NamedTuple):
    jobs: Pointer


@inline
def ring_quads(line: Line) -> int:
    quads = 1
    while quads < line.quads + LANES // 4:
        quads *= 2
    return quads


@inline
def lay_out(job: Job, tile: Tile) -> int:
    """Shares out the scratch that follows `tile`, writing only to that. Returns the bytes of both."""
    arena, read, made = tile.arena, job.reach * job.pixel, job.columns.tile * job.made_pixel
    arena.free = tile
    take(arena, Tile.SIZE)
    for i in range(3):
        table, line = tile.columns.after(i), Line(job.rows if i else job.columns)
        outputs = line.tile + TOGETHER
        table.firsts, table.counts = take(arena, 4 * outputs), take(arena, 4 * outputs)
        table.words = take(arena, 4 * WORDS * outputs * line.quads)
        table.raw = take(arena, 32 * TOGETHER * line.quads)
    for i in range(2 if job.stack else 1):
        ring, quads = tile.ring.after(i), ring_quads(Line(job.kept_rows if job.stack and not i else job.rows))
        ring.pitch, ring.mask = row_pitch(4 * ((read if i else made) + WIDTH)), quads - 1
        ring.at = take(arena, quads * ring.pitch)
    tile.between.pitch, tile.between.ahead = row_pitch(read), 0
    tile.between.at = take(arena, LANES * tile.between.pitch if job.stack else 0)
    tile.weighed = take(arena, LANES * tile.between.pitch if job.premultiply else 0)
    tile.turned = take(arena, (job.reach // 4 + job.columns.quads + LANES + 1) * job.channels * WIDTH)
    tile.made = take(arena, made)
    return int(arena.free.address() - tile.address())


@inline
def _source_row(job: Job, tile: Tile, row: int) -> Pointer:
    column = tile.columns.origin - job.columns.first_sample
    return job.source + ((row - job.rows.first_sample) * job.source_row + column * job.pixel)


@inline
def _read(job: Job, tile: Tile, table: Table, quad: int, count: int) -> Rows:
    """Returns up to `count` rows of the source, from one of the table's quads on."""
    rows, first = tile.read, min(4 * quad, table.span - 1)
    rows.at, rows.pitch = _source_row(job, tile, table.origin + first), job.source_row
    rows.count, rows.ahead = min(count, table.span - first), count * job.source_row
    if job.premultiply:
        for i in range(rows.count):
            convert_row(job.premultiply, tile.weighed + i * tile.between.pitch, rows.at + i * rows.pitch, rows.size)
        rows.at, rows.pitch, rows.ahead = tile.weighed, tile.between.pitch, 0
    return rows


@inline
def _quads_needed(table: Table, output: int) -> int:
    return int(table.firsts.view(int32)[output] + table.counts.view(int32)[output])


@inline
def _resize_early(job: Job, tile: Tile, first: int) -> Rows:
    """Returns some rows from `first` on, with their height resized."""
    rows, table = tile.between, tile.early_rows
    rows.count, rows.size = min(LANES, tile.rows.span - first), tile.read.size
    for i in range(rows.count):
        while tile.stacked < _quads_needed(table, first + i):
            stack_rows(job.stack, tile.early_ring, tile.stacked, _read(job, tile, table, tile.stacked, 4))
            tile.stacked += 1
        resize_down(job.down, rows.at + i * rows.pitch, rows.size, tile.early_ring, table, first + i)
    return rows


@inline
def _make_tile(job: Job, tile: Tile, top: int, height: int, left: int, width: int) -> None:
    rows, target, size, turned = tile.rows, job.result, width * job.made_pixel, tile.turned.view(int32)
    for i in range(3 if job.stack else 2):
        line = Line(job.columns if i == 0 else job.kept_rows if i == 1 and job.stack else job.rows)
        build_table(line.builder, tile.columns.after(i), line, top if i else left, height if i else width)
    tile.read.size, tile.stacked = (tile.columns.span - 1) * job.pixel + job.pixel_extent, 0
    y, x, quads, picks = job.rows.place + top, job.columns.place + left, 0, rows.firsts.view(int32)
    for row in range(height):
        out = tile.made if job.normalise else target.at + ((y + row) * target.row + x * target.pixel)
        if not job.pick:
            while quads < _quads_needed(rows, row):
                read = _resize_early(job, tile, 4 * quads) if job.stack else _read(job, tile, rows, quads, LANES)
                turn_rows(job.turn, turned, read)
                resize_across(job.across, tile.ring, quads, turned, tile.columns, width)
                quads += LANES // 4
            resize_down(job.down, out, size, tile.ring, rows, row)
        elif row == 0 or picks[row] != picks[row - 1]:
            pick_row(
                job.pick, out, _source_row(job, tile, rows.origin + picks[row]), tile.read.size, tile.columns, width
            )
        elif not job.normalise:
            convert_row(job.copy, out, out - target.row, size)
        if job.straighten:
            convert_row(job.straighten, out, out, size)
        if job.normalise:
            normalise_row(job.normalise, target, y + row, x, out, width)


@inline
def _fill_margins(job: Job, first: int, end: int) -> None:
    """Fills what the image leaves free of these rows of the result."""
    rows, columns = job.rows, job.columns
    for y in range(first, end):
        is_covered = rows.place <= y < rows.place + rows.count
        left, right = (columns.place, columns.place + columns.count) if is_covered else (0, 0)
        for side in range(2):
            x, count = (right, job.width - right) if side else (0, left)
            if count:
                normalise_row(job.fill, job.result, y, x, job.source, count)


@launch.kernel
def tiles() -> Source:
    def loop(first: int, last: int, scratch: Pointer, given: Jobs) -> None:
        job, tile = Job(given.jobs), Tile(scratch)
        for task in range(first, last):
            while task >= job.end_task:
                job = job.after(1)
            lay_out(job, tile)
            rows, columns = job.rows, job.columns
            strips = ceil_div(columns.count, columns.tile)
            top, left = (task - job.first_task) // strips * rows.tile, (task - job.first_task) % strips * columns.tile
            height = min(rows.tile, rows.count - top)
            _make_tile(job, tile, top, height, left, min(columns.tile, columns.count - left))
            if job.fill and not left:
                end = rows.place + top + height if top + height < rows.count else job.height
                _fill_margins(job, rows.place + top if top else 0, end)

    return source(loop, scratch=uint8, jobs=uint8)
