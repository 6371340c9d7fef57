"""The compiled code that plans a batch of images from their sizes, and runs it."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, float64
from xkern.core.view import View, view_of_numpy
from xkern.cpu.jit import Routine, Source, inline, source
from xkern.cpu.jit.helpers import bytes_at, ceil_div, even_parts, words_at
from xkern.cpu.pillow import dots, passes, rows, tables
from xkern.cpu.pillow.kernel import Job, Jobs, Tile, lay_out, ring_quads, tiles
from xkern.cpu.pillow.tables import Line
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import (
    THREADS,
    Array,
    Arrays,
    decline,
    item,
    must_stop,
    reserve,
    routine,
    run_kernel,
)
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.pillow import KERNELS
from xkern.plans.backend import Steps
from xkern.plans.operations import copy
from xkern.plans.pillow_operations import MOST_PIXEL_BYTES, Picture, Span

# The first number of a routine's key.
_TILES, _TABLE, _KEPT_TABLE, _STACK, _TURN, _ACROSS, _DOWN, _PICK, _COPY, _ALPHA, _NORMALISE = range(11)
_SPAN = len(Span._fields)

_RING_BYTES = 192 << 10  # which the second-level cache holds, beside the rows on their way
_TURNED_BYTES = 96 << 10
_MOST_ROWS = 4096  # of a tile, to bound its table
_TASKS_PER_THREAD, _SHORT_TASK_NANOSECONDS = 3, 12_000
_BAND_HALOS = 6  # a band spans this many times the rows that the next one resizes again
_FEWEST_HALOS = 2  # if the result is too narrow for more strips
_STRIP_UNIT = 16  # pixels
_NARROWEST_STRIP = 64  # that is cut to make more tasks, since each weighs all its rows again
# In nanoseconds: a quad of a sum, and its rounding; a byte that is read; a tap's weight; a row; and two kinds of pixel.
_QUAD, _SUM = 0.025 * dots.COST, 0.04 * dots.COST
_BYTE, _WEIGHT, _ROW, _PICKED, _NORMALISED = 0.025, 1.5, 15.0, 0.2, 0.4


class Constants(NamedTuple):
    radius: float
    picks: int
    premultiplies: int


@inline
def _set_line(context: Pointer, constants: Constants, line: Line, span: Pointer) -> None:
    line.source, line.low, line.scale, line.count = int(span[0]), span[1], span[2], int(span[3])
    line.first_output, line.place, line.first_sample = int(span[4]), int(span[5]), int(span[6])
    is_kept = line.scale == 1 and line.low == int(line.low) and not constants.picks  # any filter then has one tap
    taps = 1 if is_kept else min(int(math.ceil(2 * constants.radius * max(line.scale, 1.0))) + 1, line.source)
    line.builder = routine(context, _KEPT_TABLE if is_kept else _TABLE)
    line.quads = 0 if constants.picks else (taps + 6) // 4


@inline
def _set_source(job: Job, array: Array, needs_dense: bool) -> tuple[bool, int]:
    """Returns whether its pixels suit, and the step from one channel to the next."""
    job.channels = channels = array.shape[2] if array.rank == 3 else 1
    step = array.strides[2] if channels > 1 else 1
    job.pixel_extent = (channels - 1) * abs(step) + 1
    job.pixel = array.strides[1] if array.shape[1] > 1 else job.pixel_extent
    job.source, job.source_row = bytes_at(array.address + min(step, 0) * (channels - 1)), array.strides[0]
    is_dense = job.pixel == channels and step == 1
    return bool(is_dense or (step and job.pixel_extent <= job.pixel <= MOST_PIXEL_BYTES and not needs_dense)), step


@inline
def _set_target(job: Job, out: Array, image: int, numbers: Array) -> bool:
    """`out` is (N, H, W, C) if there are `numbers` to normalise by, or else one image. Returns whether it suits."""
    target, batched = job.result, int(numbers.address != 0)
    shape, strides, size = out.shape + batched, out.strides + batched, out.itemsize
    target.at, target.normalisation = bytes_at(out.address + image * out.strides[0] * size), words_at(numbers.address)
    job.height, job.width = shape[0], shape[1]
    job.made_pixel = job.channels if batched else shape[2] if out.rank == 3 else 1
    target.row, target.pixel = strides[0] * size, strides[1] * size if batched else job.made_pixel
    target.channel = strides[2] * size if batched else 1
    return bool(not batched or strides[1] == 1 or (strides[1] == 3 and strides[2] == 1))


@inline
def _choose_routines(context: Pointer, constants: Constants, job: Job, step: int, rows_first: bool) -> None:
    form, weighs = (job.pixel * 8 + job.channels) * 8 + step + MOST_PIXEL_BYTES, not constants.picks
    job.pick = 0 if weighs else routine(context, _PICK, form, job.made_pixel)
    job.copy = 0 if weighs else routine(context, _COPY)
    job.turn = routine(context, _TURN, form) if weighs else 0
    job.across = routine(context, _ACROSS, job.channels, job.made_pixel) if weighs else 0
    job.down = routine(context, _DOWN) if weighs else 0
    job.stack = routine(context, _STACK) if weighs and rows_first else 0
    job.premultiply = routine(context, _ALPHA, job.channels, 0) if constants.premultiplies else 0
    job.straighten = routine(context, _ALPHA, job.channels, 1) if constants.premultiplies else 0
    if job.stack:
        kept = job.kept_rows
        kept.source, kept.count, kept.low, kept.scale = job.rows.count, job.rows.count, 0.0, 1.0
        kept.first_output, kept.quads, kept.builder = 0, 1, routine(context, _KEPT_TABLE)


@inline
def _nanoseconds(job: Job) -> float:
    rows, columns = job.rows, job.columns
    made = float(rows.count) * columns.count
    finish = (
        rows.count * _ROW
        + made * job.made_pixel * _BYTE
        + (_NORMALISED * job.height * job.width if job.normalise else 0.0)
    )
    if job.pick:
        return finish + made * min(rows.scale, 1.0) * (_PICKED + min(columns.scale * job.pixel, 64.0) * _BYTE)
    height, width = rows.count * rows.scale + 4 * rows.quads, columns.count * columns.scale * job.pixel
    down, across = rows.quads * _QUAD + _SUM, (columns.quads * _QUAD + _SUM) * columns.count * job.channels
    weights = 4 * _WEIGHT * (rows.count * rows.quads + columns.count * columns.quads)
    read = height * width * _BYTE * (3 if job.premultiply else 1)
    if job.stack:
        return finish + weights + read + rows.count * (width * down + across) + made * job.made_pixel * _SUM
    return finish + weights + read + height * across + made * job.made_pixel * down


@inline
def _cut_into_tiles(job: Job, wanted: float) -> int:
    """Cuts strips that suit the caches, and then about as many tasks as are `wanted`. Returns their number."""
    rows, columns = job.rows, job.columns
    most = float(columns.count)
    if not job.pick:
        ring = 4 * ring_quads(rows) * (job.pixel * columns.scale if job.stack else float(job.made_pixel))
        turned = job.channels * dots.LANES * columns.scale
        most = min(most, max(min(_RING_BYTES / (ring + 1), _TURNED_BYTES / (turned + 1)), float(_STRIP_UNIT)))
    strips = math.ceil(columns.count / most)
    halo = 0 if job.pick or job.stack else 4 * rows.quads + dots.LANES // 2
    bands = max(min(math.ceil(wanted / strips), rows.count * rows.scale / (_BAND_HALOS * halo + 1)), 1.0)
    bands = max(math.ceil(wanted / strips), 1.0) if job.pick else bands
    strips = max(strips, min(int(wanted / int(bands) + 0.5), columns.count // _NARROWEST_STRIP))
    bands = max(bands, min(wanted / strips, rows.count * rows.scale / (_FEWEST_HALOS * halo + 1)))
    rows.tile = even_parts(rows.count, min(ceil_div(rows.count, int(bands)), _MOST_ROWS), 1)
    unit = _STRIP_UNIT if columns.count >= 4 * _STRIP_UNIT * strips else 1
    columns.tile = even_parts(columns.count, ceil_div(columns.count, int(strips)), unit)
    job.reach = 0 if job.pick else min(int(columns.tile * columns.scale) + 4 * columns.quads + 2, columns.source)
    return int(ceil_div(rows.count, rows.tile) * ceil_div(columns.count, columns.tile))


@Driver
def _resize() -> Source:
    def drive(
        context: Pointer, constants: Constants, out: Array, sources: Arrays, details: Array, numbers: Array
    ) -> None:
        jobs, planned = Job(reserve(context, sources.length * Job.SIZE)), Tile(reserve(context, Tile.SIZE))
        if must_stop(context):
            return
        duration = 0.0
        for number in range(sources.length):
            job, own = jobs.after(number), words_at(details.address).view(float64) + number * (2 * _SPAN + 1)
            suits, step = _set_source(job, item(sources, number), constants.premultiplies != 0)
            if not (suits & _set_target(job, out, number, numbers)):
                decline(context)
                return
            for axis in range(2):
                _set_line(context, constants, job.rows.after(axis), own + axis * _SPAN)
            _choose_routines(context, constants, job, step, own[2 * _SPAN] != 0)
            is_planar, has_margins = (
                job.result.pixel == out.itemsize,
                job.rows.count * job.columns.count < job.height * job.width,
            )
            job.normalise = routine(context, _NORMALISE, job.channels, is_planar) if numbers.address else 0
            job.fill = routine(context, _NORMALISE, 0, is_planar) if has_margins else 0
            if must_stop(context):
                return
            duration += _nanoseconds(job)
        threads, tasks, scratch = context[THREADS], 0, 0
        shares = min(_TASKS_PER_THREAD, int(duration / (threads * _SHORT_TASK_NANOSECONDS)))
        wanted = 1.0 if threads == 1 else threads * shares if shares else duration / _SHORT_TASK_NANOSECONDS
        for number in range(sources.length):
            job = jobs.after(number)
            job.first_task = tasks
            job.end_task = tasks = tasks + _cut_into_tiles(job, math.floor(wanted * (_nanoseconds(job) / duration)))
            scratch = max(scratch, lay_out(job, planned))
        run_kernel(context, routine(context, _TILES), tasks, duration, scratch, Jobs(jobs))

    return source(drive)


def _routine(interpolation: str, dtype: DType, code: int, first: int, second: int) -> Routine:
    pixel = passes.Pixel(first >> 6, first >> 3 & 7, (first & 7) - MOST_PIXEL_BYTES)
    makers = {
        _TILES: tiles,
        _TABLE: lambda: tables.picker() if interpolation == "nearest" else tables.weigher(interpolation),
        _KEPT_TABLE: lambda: tables.weigher("box"),
        _STACK: passes.stack,
        _TURN: lambda: passes.turn(pixel),
        _ACROSS: lambda: passes.across(first, second),
        _DOWN: passes.down,
        _PICK: lambda: rows.pick(pixel, second),
        _COPY: lambda: rows.weigh(1, None),
        _ALPHA: lambda: rows.alpha_routine(first, bool(second)),
        _NORMALISE: lambda: rows.normalise(first, dtype, bool(second)),
    }
    return makers[code]()  # type: ignore[operator]


@functools.cache
def bind(interpolation: str, premultiplies: bool, dtype: DType) -> BoundDriver:
    """Binds the driver, which takes the result, a list of sources, their `details`, and a normalisation or None."""
    constants = Constants(KERNELS[interpolation].radius, interpolation == "nearest", premultiplies)
    return BoundDriver(_resize, (), constants, functools.partial(_routine, interpolation, dtype))


def details(pictures: Sequence[Picture]) -> np.ndarray:
    return np.array([(*rows, *columns, rows_first) for rows, columns, rows_first in pictures], float64)


def resize(
    interpolation: str,
    premultiplies: bool,
    pictures: Sequence[Picture],
    sources: Sequence[View],
    out: View,
    normalisation: np.ndarray | None,
) -> Steps:
    """The driver has declined some source's strides, so each that is not plainly fit is copied."""
    dense = list(sources)
    for i, given in enumerate(sources):
        if given.strides[1:] != (given.shape[2], 1):
            dense[i] = temporary(given.shape, given.dtype, given.place)
            yield copy(given, dense[i])
    result = out.restride(out.shape[1:], out.strides[1:]) if normalisation is None else out
    numbers = None if normalisation is None else view_of_numpy(normalisation)
    yield bind(interpolation, premultiplies, out.dtype).launch(result, dense, view_of_numpy(details(pictures)), numbers)
