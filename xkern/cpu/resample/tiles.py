"""The loop over the tiles of a resampling. Each stage is a routine of its own, so that variants add and not multiply.

A tile is some planes, slices and rows of one column. It is resized along W and then blended along D and H, or the other
way round; between stages it stays in the thread's scratch.
"""

from typing import Any, NamedTuple

from xkern.core.dtypes import int64, uint8
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address, bytes_at, ceil_div, reader, words_at
from xkern.cpu.resample.blend import Chains, Rows, blend_pixels, blend_runs
from xkern.cpu.resample.finish import apply_post_op, regroup_rows, spread_rows, store_rows
from xkern.cpu.resample.shuffle import WINDOW, Column, Program, read_column, shuffle_rows
from xkern.cpu.runtime import launch
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value

IN_RESULT = -1


class Pitches(NamedTuple):
    """The bytes from one index to the next, along each axis of an array."""

    image: int
    plane: int
    slice: int
    row: int
    pixel: int


class Area(NamedTuple):
    """Where a stage writes: an offset in scratch or IN_RESULT, and pitches."""

    offset: int
    plane: int
    slice: int
    row: int


class Sweep(NamedTuple):
    """D or H, cut into bands. Band b resizes the rows `listed[lists[b]:lists[b + 1]]` of what it reads."""

    size: int
    band: int
    lists: Pointer
    listed: Pointer
    chains: Chains


class Channels(NamedTuple):
    """One array's planes, of which a tile takes `step`."""

    planes: int
    step: int
    lanes: int


class Stages(NamedTuple):
    """The addresses of the routines. A stage that is not needed has 0."""

    bilinear: int  # stands for both `down` and `across`
    rows_first: int
    down: int
    across: int
    by_shuffles: int  # whether `across` takes a program, or else is a blend of pixels
    regroup: int
    store: int


class PostStep(NamedTuple):
    routine: int
    operands: int
    scalars: int  # their offset in bytes


class Operand(NamedTuple):
    routine: int
    image: int
    plane: int
    slice: int
    row: int
    pixel: int
    is_flat: int  # whether a row is like one long pixel
    varies: int  # along the fastest axis


class Post(NamedTuple):
    length: int
    steps: Pointer
    operands: Pointer
    scalars: Pointer
    buffer: int
    buffer_size: int


class Job(NamedTuple):
    source: Pitches
    target: Pitches
    source_channels: Channels
    target_channels: Channels
    channels: int
    units: int  # in a pixel: elements, or bytes when bits are copied
    buffer_pixel: int  # bytes
    short_row: int  # the bytes of a source row, if it is shuffled but shorter than a window
    source_end: int  # bytes from the source's first element
    deep: Sweep
    down: Sweep
    column_count: int
    columns: Pointer
    across: Chains
    unit: Chains
    program: Program
    stages: Stages
    middle: Area
    values: Area
    regrouped: Area
    post: Post


class _Block(NamedTuple):
    at: Pointer
    plane: int
    slice: int
    row: int


class _Tile(NamedTuple):
    image: int
    group: int
    planes: int
    deep_band: int
    slices: int
    down_band: int
    rows: int
    column: Column


@traced
def _rows(block: _Block, plane: Value, index: Value) -> Rows:
    return Rows(block.at + (plane * block.plane + index * block.slice), block.row)


@traced
def _from(chains: Chains, output: Value) -> Chains:
    return chains._replace(starts=chains.starts + output)


_read_step, _read_operand = reader(PostStep), reader(Operand)


@inline
def _locate(buffer: Area, scratch: Pointer, result: _Block) -> _Block:
    return (
        result
        if buffer.offset == IN_RESULT
        else _Block(scratch + buffer.offset, buffer.plane, buffer.slice, buffer.row)
    )


@inline
def _pad_last_rows(job: Job, pairs: Pointer, count: int, span_offset: int, src: Pointer, room: Pointer) -> None:
    """The window of a short row takes in whatever follows it. Where the array ends too soon, a copy stands in."""
    for i in range(count):
        row = bytes_at(pairs[2 * i + 1] - span_offset)
        if address(row + WINDOW) > address(src + job.source_end):
            for byte in range(job.short_row):
                room[i * WINDOW + byte] = row[byte]
            pairs[2 * i + 1] = address(room + i * WINDOW) + span_offset


@inline
def _across(job: Job, tile: _Tile, out: _Block, origin: _Block, src: Pointer, scratch: Pointer) -> None:
    """Resizes the tile's listed rows. `origin` is at the start of the column's span."""
    front, back = job.deep.lists[tile.deep_band], job.deep.lists[tile.deep_band + 1]
    top, bottom = job.down.lists[tile.down_band], job.down.lists[tile.down_band + 1]
    column, count, pairs = tile.column, 0, words_at(address(scratch))
    for plane in range(tile.planes):
        for i in range(front, back):
            y, x = address(_rows(out, plane, i - front).at), address(_rows(origin, plane, job.deep.listed[i]).at)
            for j in range(top, bottom):
                pairs[2 * count], pairs[2 * count + 1] = y + (j - top) * out.row, x + job.down.listed[j] * origin.row
                count += 1
    if job.short_row:
        _pad_last_rows(job, pairs, count, column.span_first * job.source.pixel, src, scratch + 16 * count)
    if job.stages.by_shuffles:
        firsts, windows, selectors, weights = job.program
        program = Program(firsts + column.first_vector, windows, selectors, weights)
        shuffle_rows(job.stages.across, pairs, count, column.pixels * job.units, program)
        return
    pitch = job.buffer_pixel if job.stages.rows_first else job.source.pixel
    for i in range(count):
        pixels = Rows(bytes_at(pairs[2 * i]), job.buffer_pixel)
        taps = Rows(bytes_at(pairs[2 * i + 1] - column.span_first * pitch), pitch)
        blend_runs(
            job.stages.across, pixels, taps, 0, column.pixels, job.units, _from(job.across, column.first), job.unit
        )


@inline
def _down(job: Job, tile: _Tile, out: _Block, origin: _Block, pixels: int) -> None:
    down = _from(job.down.chains, tile.down_band * job.down.band)
    for plane in range(tile.planes):
        for i in range(tile.slices):
            deep = _from(job.deep.chains, tile.deep_band * job.deep.band + i)
            taps = _rows(origin, plane, 0)
            blend_runs(
                job.stages.down, _rows(out, plane, i), taps, origin.slice, tile.rows, pixels * job.units, down, deep
            )


@inline
def _bilinear(job: Job, tile: _Tile, out: _Block, origin: _Block) -> None:
    down, across = _from(job.down.chains, tile.down_band * job.down.band), _from(job.across, tile.column.first)
    for plane in range(tile.planes):
        for i in range(tile.slices):
            taps = _rows(origin, plane, job.deep.listed[tile.deep_band * job.deep.band + i])
            blend_pixels(
                job.stages.bilinear, _rows(out, plane, i), taps, tile.rows, tile.column.pixels, job.units, down, across
            )


@inline
def _post_ops(job: Job, tile: _Tile, values: Rows, plane: int, index: int, memory: Any, scratch: Pointer) -> None:
    post, lanes, pixels = job.post, job.target_channels.lanes, tile.column.pixels
    used = 0
    for number in range(post.length):
        step = _read_step(post.steps, number)
        first = second = values
        for position in range(step.operands):
            operand = _read_operand(post.operands, used)
            at = memory[used] + tile.image * operand.image + plane * operand.plane + index * operand.slice
            at += tile.down_band * job.down.band * operand.row + tile.column.first * operand.pixel
            second = Rows(scratch + post.buffer + position * post.buffer_size, values.pitch if operand.row else 0)
            shape = (1, 0, pixels * lanes) if operand.is_flat else (pixels, operand.pixel, lanes)
            spread_rows(
                operand.routine, second, at, operand.row, tile.rows if operand.row else 1, shape, operand.varies
            )
            first = first if position else second
            used += 1
        apply_post_op(step.routine, values, first, second, tile.rows, pixels * lanes, post.scalars + step.scalars)


@inline
def _finish(job: Job, tile: _Tile, result: _Block, values: _Block, memory: Any, scratch: Pointer) -> None:
    planes, step, lanes = job.target_channels
    first_plane, pixels = tile.group * step, tile.column.pixels
    for i in range(tile.slices):
        ready = values
        if job.stages.regroup:
            ready = _locate(job.regrouped, scratch, result)
            channels = min(step * lanes, job.channels - first_plane * lanes)
            origin = _rows(values, 0, i), values.plane, job.source_channels.lanes
            regroup_rows(
                job.stages.regroup, _rows(ready, 0, i), ready.plane, lanes, origin, tile.rows, pixels, channels
            )
        for plane in range(min(step, planes - first_plane)):
            rows = _rows(ready, plane, i)
            _post_ops(job, tile, rows, first_plane + plane, tile.deep_band * job.deep.band + i, memory, scratch)
            store_rows(job.stages.store, _rows(result, plane, i), rows, tile.rows, pixels * lanes)


@inline
def _tile(job: Job, task: int) -> _Tile:
    deep, down, channels = job.deep, job.down, job.source_channels
    rest, column = divmod(task, job.column_count)
    rest, down_band = divmod(rest, ceil_div(down.size, down.band))
    rest, deep_band = divmod(rest, ceil_div(deep.size, deep.band))
    image, group = divmod(rest, ceil_div(channels.planes, channels.step))
    planes = min(channels.step, channels.planes - group * channels.step)
    slices, rows = min(deep.band, deep.size - deep_band * deep.band), min(down.band, down.size - down_band * down.band)
    return _Tile(image, group, planes, deep_band, slices, down_band, rows, read_column(job.columns, column))


@launch.kernel
def tiles(slots: int) -> Source:
    """The operands of the post-ops come in a tuple of `slots` pointers."""

    def loop(first: int, last: int, scratch: Pointer, out: Pointer, src: Pointer, memory: Any, job: Job) -> None:
        of, to, stages = job.source, job.target, job.stages
        for task in range(first, last):
            tile = _tile(job, task)
            column = tile.column
            x = src + tile.image * of.image + tile.group * job.source_channels.step * of.plane
            y = out + tile.image * to.image + tile.group * job.target_channels.step * to.plane
            y += tile.deep_band * job.deep.band * to.slice + tile.down_band * job.down.band * to.row
            origin = _Block(x + column.span_first * of.pixel, of.plane, of.slice, of.row)
            result = _Block(y + column.first * to.pixel, to.plane, to.slice, to.row)
            middle, values = _locate(job.middle, scratch, result), _locate(job.values, scratch, result)
            if stages.bilinear:
                _bilinear(job, tile, values, _Block(x, of.plane, of.slice, of.row))
            if stages.rows_first:
                _down(job, tile, middle, origin, column.span)
            if stages.across:
                resized, read = (values, middle) if stages.rows_first else (middle, origin)
                _across(job, tile, resized, read, src, scratch)
            if stages.down and not stages.rows_first:
                _down(job, tile, values, middle, column.pixels)
            if stages.store:
                _finish(job, tile, result, values, memory, scratch)

    loop.__annotations__["memory"] = tuple[(Pointer,) * slots]  # type: ignore[misc]
    raw = ("scratch", "out", "src", "memory", "weights", "selectors", "scalars")
    tables = ("lists", "listed", "starts", "positions", "columns", "firsts", "windows", "steps", "operands")
    return source(loop, **dict.fromkeys(raw, uint8), **dict.fromkeys(tables, int64))
