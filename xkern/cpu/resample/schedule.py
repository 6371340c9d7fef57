"""Resampling on the CPU: chooses the stages and the size of a tile, and lays out scratch. No choice changes a bit."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from xkern.core.dtypes import DType, int64
from xkern.core.integers import ceil_div, round_up
from xkern.core.threads import get_num_threads
from xkern.core.view import View
from xkern.cpu.resample import finish as finish
from xkern.cpu.resample import shuffle as shuffles
from xkern.cpu.resample.blend import BILINEAR_BYTES, Chains, bilinear, blend, pick
from xkern.cpu.resample.tiles import (
    IN_RESULT,
    Area,
    Channels,
    Job,
    Operand,
    Pitches,
    Post,
    PostStep,
    Stages,
    Sweep,
    tiles,
)
from xkern.plans import resample_operations, resample_tables
from xkern.plans.backend import Steps
from xkern.plans.resample_operations import Array, Plan
from xkern.plans.resample_tables import Geometry, TapTable, unit_axis

# Long rows are what the hardware prefetches well, so tiles are sized for the second-level cache.
ROW_BYTES = 32 * 1024
SHUFFLED_ROW_BYTES = 8 * 1024  # shorter, so that the program stays in the first-level cache
TILE_BYTES = 256 * 1024
ROWS_FIRST_TILE_BYTES = 96 * 1024
STREAMED_BYTES = 24 * 2**20  # a larger result would not stay in the caches anyway
_SHORT_ROW_BYTES = 1024
_BAND = 8  # the fewest rows of a tile: with fewer, too many are resized again for the next
_WIDE_LANES = 32  # from here on a pixel is blended like a row
_LARGE_PROGRAM_BYTES = 2**20
_TASKS_PER_THREAD = 8
_SHORT_TASK_NANOSECONDS = 16_000
_OPERAND_SLOTS = (4, 64)


class _Schedule(NamedTuple):
    tasks: int
    nanoseconds: float
    scratch: int
    job: Job


class _Shape(NamedTuple):
    """How much of each axis a tile has."""

    channels: int
    slices: int
    rows: int
    pixels: int


class _Route(NamedTuple):
    """The stages that a tile goes through."""

    bilinear: bool  # instead of `down` and `across`
    rows_first: bool
    down: bool
    across: bool
    by_shuffles: bool
    regroups: bool
    stores: bool  # or else the last of the stages above writes the result
    held: DType  # the type in scratch
    units: int  # in a pixel: elements, or bytes when bits are copied
    shuffled: DType | None

    @property
    def shuffle_width(self) -> int:
        return shuffles.VECTOR // shuffles.slot_size(self.shuffled)


def resize(
    given: resample_operations.Geometry, plan: Plan, src: View, out: View, operands: Sequence[View | np.ndarray]
) -> Steps:
    if plan.weighing:
        raise NotImplementedError("nodata and alpha")
    tables = resample_tables.geometry_of(given, plan)
    yield from _resize(tables, plan, src, out, operands)
    yield from resample_tables.outside_fills(tables, given.fill, plan, out)


def _resize(geometry: Geometry, plan: Plan, src: View, out: View, operands: Sequence[View | np.ndarray]) -> Steps:
    schedule = geometry.derived(_schedule, plan, get_num_threads())
    slots = next(count for count in _OPERAND_SLOTS if count >= len(operands))
    memory = (*operands, *[None] * (slots - len(operands)))
    yield tiles(slots).launch(
        schedule.tasks, schedule.nanoseconds, out, src, memory, schedule.job, scratch=schedule.scratch
    )


def _suits_bilinear(geometry: Geometry, plan: Plan) -> bool:
    has_few_taps = all(1 <= axis.counts.min() and axis.most == 2 for axis in (geometry.h, geometry.w))
    return has_few_taps and geometry.d.picks and plan.source.shape.lane * geometry.work.itemsize >= BILINEAR_BYTES


def _route(geometry: Geometry, plan: Plan) -> _Route:
    source, target, d, h, w = plan.source, plan.target, geometry.d, geometry.h, geometry.w
    # Picking rows commutes with everything. It needs a stage of its own only to repeat a row without resizing it again.
    across = not w.is_identity
    down = not across or not (d.picks and h.picks) or 2 * d.size * h.size > 3 * len(d.used) * len(h.used)
    rows_first = not across or (down and geometry.rows_first)
    held = source.dtype if plan.copies else geometry.work
    units = source.shape.lane * (held.itemsize if plan.copies else 1)
    shuffled = None if plan.copies else held if rows_first else source.dtype
    regroups = source.shape.lane != target.shape.lane
    rounds_while_blending = down and not rows_first
    stores = regroups or bool(plan.steps) or (target.dtype != held and not rounds_while_blending)
    if _suits_bilinear(geometry, plan):
        stores = regroups or bool(plan.steps) or target.dtype not in (held, source.dtype)
        return _Route(True, False, False, False, False, regroups, stores, held, units, None)
    route = _Route(False, rows_first, down, across, False, regroups, stores, held, units, shuffled)

    program_bytes = 10 * len(w.indices) * source.shape.lane
    too_large = units > 3 and program_bytes > max(_LARGE_PROGRAM_BYTES, (_bytes(source) + _bytes(target)) // 10)
    if not across or units >= _WIDE_LANES or too_large:
        return route
    overruns_result = w.size * units < route.shuffle_width and (rows_first or not down)
    return route._replace(by_shuffles=True, stores=stores or overruns_result)


def _bytes(array: Array) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _nanoseconds(geometry: Geometry, plan: Plan, route: _Route) -> float:
    d, h, w, shape = geometry.d, geometry.h, geometry.w, plan.source.shape
    rows, row_taps = d.size * h.size, len(d.indices) * len(h.indices)
    resized = rows if route.rows_first or not route.down else len(d.used) * len(h.used)
    products = row_taps * (w.source if route.rows_first else w.size) + 2 * resized * len(w.indices)
    read = len(d.used) * len(h.used) * min(w.source * plan.source.dtype.itemsize, 64 * len(w.indices))
    after = rows * w.size * (2 + 2 * sum(step.formula.cost for step in plan.steps))
    return shape.n * shape.block * (0.04 * shape.lane * (products + after + read) + 5 * rows)


def _even(total: int, most: float, multiple: int = 1) -> int:
    """The length, about `most` and a multiple, of the parts when `total` is cut evenly."""
    parts = -(-total // max(int(most), 1))
    return min(total, ceil_div(total, (parts * multiple)) * multiple)


def _tile_shape(geometry: Geometry, plan: Plan, route: _Route, tasks: float) -> _Shape:
    """Tiles as large as suits the caches, and then small enough to make about `tasks` of them."""
    d, h, w, source, target = geometry.d, geometry.h, geometry.w, plan.source.shape, plan.target.shape
    # A tile holds whole planes of both arrays.
    least = plan.channels if 1 in (source.block, target.block) else max(source.lane, target.lane)
    least = round_up(least, source.lane)
    stretch = max(w.source / w.size, 1) if route.rows_first else 1
    pixel_bytes = source.lane * route.held.itemsize * stretch
    multiple = -(-route.shuffle_width // math.gcd(route.shuffle_width, route.units)) if route.by_shuffles else 1
    longest = SHUFFLED_ROW_BYTES if route.by_shuffles and not route.rows_first else ROW_BYTES
    all_rows = source.n * source.block * d.size * h.size
    least_rows = min(h.size, _BAND) * least // source.lane
    shared_out = max(w.size * all_rows / (least_rows * tasks), _SHORT_ROW_BYTES / pixel_bytes)
    cached = max(TILE_BYTES / (least_rows * pixel_bytes), 2 * finish.PIECE_PIXELS)  # binds when layouts differ
    pixels = _even(w.size, min(longest / pixel_bytes, shared_out, cached), multiple)

    row_bytes = max(pixels * pixel_bytes, 64)
    budget = ROWS_FIRST_TILE_BYTES if route.rows_first or not route.down else TILE_BYTES
    rows = (4 * TILE_BYTES if route.bilinear and not route.stores else budget) / row_bytes
    rows = min(rows, all_rows * w.size / (pixels * tasks)) / (least // source.lane)
    if route.down and not route.rows_first:  # the budget is for the rows that are read, if those are more
        rows *= min(h.size / max(len(h.used), 1), 1) * min(d.size / max(len(d.used), 1), 1)
    slices = _even(d.size, math.sqrt(rows) / 2)
    band = _even(h.size, max(rows / slices, _BAND), _BAND)
    slices = _even(d.size, max(slices, rows / band))
    repeats = max(1, int(rows / (band * slices)))
    return _Shape(least * min(repeats, ceil_div(plan.channels, least)), slices, band, pixels)


def _columns(w: TapTable, pixels: int, route: _Route) -> np.ndarray:
    """A table of `Column`s."""
    edges = np.append(np.arange(0, w.size, pixels), w.size)
    if route.by_shuffles and len(edges) > 2 and (edges[-1] - edges[-2]) * route.units < route.shuffle_width:
        edges = np.delete(edges, -2)
    table = np.zeros((len(edges) - 1, len(shuffles.Column._fields)), int64)
    table[:, 0], table[:, 1] = edges[:-1], np.diff(edges)
    table[:, 2], table[:, 3] = w.spans(edges)
    table[1:, 4] = np.cumsum(-(-table[:-1, 1] * route.units // route.shuffle_width))
    return table


def _across(geometry: Geometry, pixels: int, route: _Route, row_bytes: int) -> tuple[np.ndarray, Any, tuple[Any, ...]]:
    """The columns, and the form and program of the shuffles."""
    w = geometry.w
    columns = _columns(w, pixels, route)
    if not route.by_shuffles:
        return columns, (), (None,) * len(shuffles.Program._fields)
    last_window = (
        2**61 if route.rows_first else max(row_bytes - shuffles.WINDOW, 0)
    )  # scratch may be read past a row's end
    return columns, *shuffles.build_program(_chains(w), columns, route.units, route.shuffled, last_window)


def _chains(axis: TapTable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return axis.starts, axis.indices, axis.weights


def _sweep(axis: TapTable, band: int, route: _Route) -> tuple[tuple[Any, ...], int]:
    """The fields of a `Sweep`, and the length of its longest list."""
    lists, positions = np.append(np.arange(0, axis.size, band), axis.size), axis.indices
    if route.rows_first:
        listed = np.arange(axis.size) % band
    elif not route.down:
        listed = axis.indices
    else:
        lists, listed, positions, _ = axis.bands(band)
    return (axis.size, band, lists, listed, (axis.starts, positions, axis.weights)), int(np.diff(lists).max())


def _pitches(array: Array) -> Pitches:
    return Pitches(*(step * array.dtype.itemsize for step in (*array.strides[:4], array.shape.lane)))


def _end(array: Array) -> int:
    last = sum((size - 1) * max(stride, 0) for size, stride in zip(array.shape, array.strides, strict=True))
    return (last + 1) * array.dtype.itemsize


def _may_stream(plan: Plan, route: _Route, shape: _Shape) -> bool:
    """Only if all stores can: a cache line that gets both kinds is slow."""
    *outer, pixel = _pitches(plan.target)
    runs = shape.pixels * pixel, plan.target.shape.w * pixel
    is_large = _bytes(plan.target) >= STREAMED_BYTES
    return is_large and not route.stores and not any(offset % 16 for offset in (*outer, *runs))


def _stages(plan: Plan, route: _Route, work: DType, form: tuple[int, int], streams: bool) -> Stages:
    source, target, held = plan.source, plan.target, route.held
    written = held if route.stores else target.dtype

    def blender(origin: DType, out: DType, streams: bool = False) -> int:
        return (pick(streams) if plan.copies else blend(origin, work, out, streams)).address

    both = down = across = regroup = 0
    if route.bilinear:
        both = bilinear(source.dtype, work, written).address
    elif route.rows_first:
        down = blender(source.dtype, held)
    elif route.down:
        down = blender(held, written, streams)
    if route.by_shuffles:
        across = shuffles.shuffle(route.shuffled, work, *form, route.rows_first).address
    elif route.across:
        across = blender(held if route.rows_first else source.dtype, held)
    if route.regroups:
        regroup = finish.regroup(held.itemsize, source.shape.lane == 1, target.shape.lane == 1).address
    store = finish.store(held, target.dtype).address if route.stores else 0
    return Stages(both, int(route.rows_first), down, across, int(route.by_shuffles), regroup, store)


def _post_tables(plan: Plan, work: DType) -> tuple[Any, ...]:
    steps, operands = [], []
    for number, step in enumerate(plan.steps):
        steps.append(PostStep(finish.post_op(step.formula).address, len(step.operands), 2 * number * work.itemsize))
        for dtype, shape, strides in step.operands:
            varies = strides.lane if shape.lane > 1 else strides.w
            pitches = (stride * dtype.itemsize for stride in strides[:5])
            is_flat = strides.w == varies * shape.lane
            operands.append(Operand(finish.spread(dtype, work).address, *pitches, is_flat, varies))  # type: ignore[call-arg]
    scalars = np.array([(step.alpha, step.beta) for step in plan.steps], work)
    return len(steps), np.array(steps, int64), np.array(operands, int64), scalars


class _Scratch:
    def __init__(self, reserved: int) -> None:
        self.size = round_up(reserved, 64)

    def take(self, planes: int, slices: int, rows: int, row_bytes: int) -> Area:
        """Rows have room for one more vector, and lie an odd number of cache lines apart to share the cache well."""
        pitch = (ceil_div(row_bytes, 64) + 1 | 1) * 64
        buffer = Area(self.size, slices * rows * pitch, rows * pitch, pitch)
        self.size += planes * buffer.plane + 256
        return buffer


def _schedule(geometry: Geometry, plan: Plan, threads: int) -> _Schedule:
    plan = plan.with_batch_in_blocks()
    source, target, route = plan.source.shape, plan.target.shape, _route(geometry, plan)
    nanoseconds = _nanoseconds(geometry, plan, route)
    shape = _tile_shape(geometry, plan, route, min(_TASKS_PER_THREAD * threads, nanoseconds / _SHORT_TASK_NANOSECONDS))
    read, written = (Channels(each.block, ceil_div(shape.channels, each.lane), each.lane) for each in (source, target))
    row_bytes = source.w * _pitches(plan.source).pixel
    is_short = route.by_shuffles and not route.rows_first and row_bytes < shuffles.WINDOW
    columns, form, program = geometry.derived(_across, shape.pixels, route, row_bytes)
    (deep, most_slices), (down, most_rows) = (
        _sweep(geometry.d, shape.slices, route),
        _sweep(geometry.h, shape.rows, route),
    )

    pixel_bytes = source.lane * route.held.itemsize
    pixels, span = int(columns[:, 1].max()), int(columns[:, 3].max())
    scratch = _Scratch(32 * read.step * most_slices * most_rows)  # for `_across`, which lists rows there
    values = regrouped = Area(IN_RESULT, 0, 0, 0)
    if route.regroups:  # whole pieces are moved
        padded = round_up(pixels, finish.PIECE_PIXELS) * route.held.itemsize
        room = [each.step + (finish.PIECE_CHANNELS - 1) // each.lanes for each in (read, written)]
        values = scratch.take(room[0], shape.slices, shape.rows, padded * source.lane)
        regrouped = scratch.take(room[1], 1, shape.rows, padded * target.lane)._replace(slice=0)
    elif route.stores:
        values = scratch.take(read.step, shape.slices, shape.rows, pixels * pixel_bytes)
    middle = values
    if route.down and route.across:
        middle = scratch.take(read.step, most_slices, most_rows, (span if route.rows_first else pixels) * pixel_bytes)
    spread = scratch.take(2 if plan.operands else 0, 1, shape.rows, (regrouped if route.regroups else values).row)

    job = Job(
        source=_pitches(plan.source),
        target=_pitches(plan.target),
        source_channels=read,
        target_channels=written,
        channels=plan.channels,
        units=route.units,
        buffer_pixel=pixel_bytes,
        short_row=row_bytes if is_short else 0,
        source_end=_end(plan.source),
        deep=Sweep._make(deep),
        down=Sweep._make(down),
        column_count=len(columns),
        columns=cast(Any, columns),
        across=Chains._make(_chains(geometry.w)),
        unit=Chains._make(_chains(unit_axis(geometry.work))),
        program=shuffles.Program._make(program),
        stages=_stages(plan, route, geometry.work, form, _may_stream(plan, route, shape)),
        middle=middle,
        values=values,
        regrouped=regrouped,
        post=Post._make((*_post_tables(plan, geometry.work), spread.offset, spread.plane)),
    )
    bands = ceil_div(target.d, shape.slices) * ceil_div(target.h, shape.rows)
    return _Schedule(source.n * ceil_div(read.planes, read.step) * bands * len(columns), nanoseconds, scratch.size, job)
