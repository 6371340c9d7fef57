"""What the driver tells the threads, and what each keeps in its scratch while it makes a tile.

A tile is some planes, slices, rows and pixels of the result. Between stages it stays in the thread's scratch.
"""

from typing import Any

from xkern.core.dtypes import uint8
from xkern.cpu.jit import inline, traced
from xkern.cpu.resample.tables import Axis, Table, Workspace, place_table, place_workspace
from xkern.cpu.runtime.arena import Arena, row_pitch, take
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.streaming import fence, write
from xkern.cpu.simd.structs import Bytes, Integers, Struct
from xkern.cpu.simd.windows import LONGEST_WINDOW
from xkern.formulas.value import Value

MOST_ROWS_TOGETHER = 8
SLID_ROWS = 4  # that a filter makes together
# Layouts are changed in pieces of this many channels, which divides every block size, by this many pixels.
PIECE_CHANNELS, PIECE_PIXELS = 4, 8
_LINE = 64
_WRITE_AHEAD = 2048  # bytes. The hardware does not prefetch into the next page


class Block(Struct):
    """Rows of packed pixels, in an array or in scratch. The others are the bytes from one index to the next."""

    at: Bytes
    image: int
    plane: int
    slice: int
    row: int
    pixel: int
    lead: int  # from an element that is read to one that is prefetched meanwhile, or 0
    # In scratch, sums of chains that come in parts go back and forth between `base` and a twin that far beyond it.
    base: Bytes
    twin: int
    carry: int  # from `at` to the sums of the earlier parts, or 0


class Operand(Struct):
    """An operand of a post-op. Its fastest axis is consecutive, or else repeats one number."""

    block: Block
    routine: int
    step: int  # the bytes from one element to the next along that axis
    is_flat: bool  # a row is like one long pixel


class PostStep(Struct):
    routine: int
    operands: int


class Extras(Struct):
    """A call's numbers. Each element has 8 bytes. Then come the α and β of each post-op, and a `fill_table`."""

    channels: int  # if a blocked layout has padding
    order: int  # 1 for D and H first, -1 for W first, or 0 to decide
    fill_count: int
    source_nodata: int
    result_nodata: int
    least_weight: float


class Channels(Struct):
    """An array has `planes` of `lanes` channels each, and a tile takes `step` planes."""

    planes: int
    lanes: int
    step: int


class Stages(Struct):
    """The addresses of routines. One that is not needed has 0."""

    build_table: int
    write_program: int
    shortcut: int
    weigh: int
    spread_alpha: int
    down: int
    across: int
    finish: int  # which divides, fills, regroups and applies the post-ops
    divide: int
    divide_sums: int
    fill: int
    regroup: int
    round: int
    overwrite: int
    mark: int


class ResizeJob(Struct):
    """One source. Its tasks are from `first_task` up to `end_task`."""

    first_task: int
    end_task: int
    columns: int
    column_tiles: int
    shares: int  # into which each column is cut, so that a thread's run of tasks makes whole rows
    d: Axis
    h: Axis
    w: Axis
    source: Block
    result: Block
    source_channels: Channels
    result_channels: Channels
    channels: int
    images: int
    slot: int  # the result's image that the first goes to
    source_end: int  # the address after its last byte
    itemsize: int  # in scratch
    units: int  # in a pixel: elements, or bytes when bits are only copied
    sums: int  # for each element: 1, or 2 if its weights are summed as well
    box_factor: int  # if it is not 0, the shortcut makes every tile, and needs no taps
    slides: bool  # so does that of a filter
    votes: bool  # on labels, which a shortcut does for every tile
    rows_first: bool
    is_reversed: bool  # the source has three channels, which lie last to first
    regroups: bool
    regroups_into_result: bool
    together: int  # rows that are resized along W at once
    transposes: bool  # whether `blend_transposed` does so
    window: int  # the bytes of a window, if W is resized by a program
    program_steps: int
    spare_steps: int  # the most that one vector can take
    step_bytes: int
    stages: Stages
    extras: Bytes
    post_steps: Bytes
    post_count: int
    operands: Bytes
    most_operands: int  # of one post-op


class ShuffleProgram(Struct):
    """The steps for one table of W."""

    is_whole: bool  # it is written, for all of the table
    writer: int
    end: int  # of the elements that it is written for
    each: int  # the steps of a vector, or 0 if they vary
    capacity: int  # the last step at which a vector may begin
    ends: Integers  # of each vector's steps
    windows: Integers  # for each step and group, the offset in bytes from the start of the span
    steps: Bytes
    last_window: int  # the offset of the last window that lies within a row
    short_row: int  # its bytes, if it is shorter than a window
    source_end: int
    lead: int  # that of the rows' block
    origins: Integers
    padded: Bytes
    samples: Bytes  # these two are for `blend_transposed` instead
    sums: Bytes


class Slide(Struct):
    """What the shortcut of a filter lists for a tile, in place of tables."""

    rows: Integers  # the offset in bytes of each row that the windows cover, unless it is the fill
    is_empty: Integers  # for each row of the tile, whether it has no taps
    down_weights: Bytes  # between zeros
    offsets: Integers  # in elements, of the taps along W that have a weight
    across_weights: Bytes
    runs: Integers  # of pixels that are read from the source: the place in scratch, the first sample and the length
    twins: Integers  # elements that repeat another in scratch: the place, and that of the other


class Tile(Struct):
    """The start of a thread's scratch."""

    job: int  # the address of the one that it is laid out for
    image: int
    group: int
    planes: int
    is_made: bool  # by a shortcut
    is_stored: bool  # by `regroup`
    d: Table
    h: Table
    w: Table
    workspace: Workspace
    program: ShuffleProgram
    origins: Integers  # the addresses of the rows that are resized along W
    fresh: Integers  # what `walk` finds for each row, once for a table of H
    knows_fresh: bool
    pairs: Table  # for labels: it picks the first tap of each output along W, and then the second of each
    shares: Bytes  # their weights, for each element
    knows_pairs: bool
    slide: Slide
    source: Block
    result: Block
    weighed: Block
    middle: Block
    values: Block
    regrouped: Block
    spread: Block  # a plane for each operand of a post-op
    alpha: Operand
    arena: Arena


def fetch_ahead(at: Pointer, size: int, distance: Any = _WRITE_AHEAD) -> None:
    """Starts, in traced code, to fetch `size` bytes from that far beyond `at`."""
    for line in range(0, size, _LINE):
        (at.view(uint8) + (distance + line)).prefetch()


def write_out(at: Pointer, x: Value, streams: bool, distance: Any = _WRITE_AHEAD) -> None:
    """Stores in traced code. With `streams`, `finish_streaming` must follow. Otherwise it fetches ahead."""
    write(at, x, streams)
    if not streams:
        fetch_ahead(at, x.lanes * x.dtype.itemsize, distance)


finish_streaming = traced(fence)
_prefetch = traced(lambda at: pointer_at(at, uint8).prefetch())


@inline
def fetch_row(at: int, size: int) -> None:
    for line in range(0, size, _LINE):
        _prefetch(at + line)


@inline
def rows_ahead(block: Block, run_bytes: int) -> int:
    """Returns the bytes to where a tile will soon be written. What follows a row may be another thread's."""
    return block.row * (_WRITE_AHEAD // (run_bytes + 1) + 1)


@inline
def row_of(block: Block, plane: int, index: int, row: int) -> Pointer:
    return block.at + (plane * block.plane + index * block.slice + row * block.row)


@inline
def stack(block: Block, slices: int, rows: int) -> None:
    """Makes all rows of a block in scratch follow one another."""
    block.slice, block.plane = rows * block.row, slices * rows * block.row


@inline
def turn(block: Block, is_later_part: bool) -> None:
    """Gets it ready for the sums of a part."""
    if is_later_part:
        block.carry = block.twin if block.at.address() != block.base.address() else -block.twin
        block.at = block.at - block.carry
    else:
        block.at, block.carry = block.base, 0


@inline
def _place(block: Block, arena: Arena, rows: int, pixels: int, pixel: int, has_twin: bool) -> None:
    block.pixel, block.row = pixel, row_pitch(pixels * pixel)
    block.twin, block.carry, block.lead = rows * block.row + LONGEST_WINDOW, 0, 0
    block.at = block.base = take(arena, block.twin << has_twin)


@inline
def tap_count(axis: Axis) -> int:
    """Returns that of a filter. An axis that is kept has no numbers."""
    return max(int(axis.stretch.numbers[1]), 1)


@inline
def _place_slide(slide: Slide, arena: Arena, job: ResizeJob) -> None:
    down, across, rows = tap_count(job.h), tap_count(job.w), job.h.tile + 2 * SLID_ROWS
    slide.rows, slide.is_empty = take(arena, 8 * (rows + down)), take(arena, 8 * rows)
    slide.down_weights = take(arena, 8 * (down + 2 * SLID_ROWS))
    slide.offsets, slide.across_weights = take(arena, 8 * across), take(arena, 8 * across)
    slide.runs, slide.twins = take(arena, 24 * job.w.reach), take(arena, 16 * job.w.reach * job.units)


@inline
def lay_out(job: ResizeJob, tile: Tile) -> int:
    """Shares out the scratch that follows `tile`, writing only to that. Returns the bytes of both."""
    d, h, w, arena, program, stages = job.d, job.h, job.w, tile.arena, tile.program, job.stages
    arena.free = tile
    take(arena, Tile.SIZE)
    place_workspace(tile.workspace, arena)
    for i in range(3):
        place_table(tile.d.after(i), d.after(i), arena)
    steps = job.program_steps + job.spare_steps
    program.capacity, program.source_end, program.writer = job.program_steps, job.source_end, stages.write_program
    program.ends, program.windows = take(arena, 8 * steps), take(arena, 16 * steps)
    program.steps, program.origins = take(arena, steps * job.step_bytes), take(arena, 8 * MOST_ROWS_TOGETHER)
    program.padded = take(arena, LONGEST_WINDOW * MOST_ROWS_TOGETHER)

    if job.box_factor:
        return arena.free.address() - tile.address()
    of, to = job.source_channels, job.result_channels
    planes, made, pixel, pixels = job.sums * of.step, d.tile * h.tile, of.lanes * job.itemsize, w.tile
    resized = planes * (made if job.rows_first else d.reach * h.reach)
    padded, transposed = resized + job.together - 1, job.transposes * MOST_ROWS_TOGETHER
    program.samples = take(arena, transposed * (w.reach * pixel + _LINE))
    program.sums = take(arena, transposed * (pixels * pixel + _LINE))
    tile.origins, tile.fresh = take(arena, 8 * (resized + MOST_ROWS_TOGETHER)), take(arena, 8 * h.tile)
    _place(tile.weighed, arena, planes * d.reach * h.reach if stages.weigh else 0, w.reach, pixel, False)
    if job.slides:
        _place_slide(tile.slide, arena, job)
    if job.votes:
        pairs, size = tile.pairs, 16 * (pixels + _LINE)
        pairs.starts, pairs.positions, pairs.weights = take(arena, size), take(arena, size), take(arena, size)
        tile.shares = take(arena, size * of.lanes)
    kept, length = SLID_ROWS if job.slides else padded, w.reach if job.rows_first else pixels << job.votes
    _place(tile.middle, arena, kept, length, pixel, not job.slides)
    values = padded if job.rows_first else planes * made if stages.round else 0
    regrouped = 0
    if stages.regroup:  # whole pieces are moved
        values += (PIECE_CHANNELS - 1) // of.lanes * made
        regrouped, pixels = (to.step + (PIECE_CHANNELS - 1) // to.lanes) * made, pixels + PIECE_PIXELS - 1
    _place(tile.values, arena, values, pixels, pixel, job.rows_first)
    _place(tile.regrouped, arena, regrouped, pixels, to.lanes * job.itemsize, False)
    _place(tile.spread, arena, job.most_operands * h.tile, pixels, to.lanes * job.itemsize, False)
    return arena.free.address() - tile.address()
