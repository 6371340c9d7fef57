"""Chooses how W is resized, and the size of a tile. All of this is compiled into the driver, and changes no bit.

The constants were chosen by timing the benchmark's resample cases and sweeps on an Ice Lake Xeon and on Zen 3.
"""

import math
from typing import NamedTuple

from xkern.core.layouts import Axes
from xkern.cpu.jit import inline
from xkern.cpu.jit.helpers import ceil_div, even_parts, round_up
from xkern.cpu.resample.program import FARTHEST
from xkern.cpu.resample.survey import MOST_ROWS_KEPT, widest_readers
from xkern.cpu.resample.tables import ENDLESS, Axis
from xkern.cpu.resample.tile import MOST_ROWS_TOGETHER, PIECE_PIXELS, SLID_ROWS, ResizeJob, tap_count
from xkern.formulas.remap import REFLECT
from xkern.formulas.taps import NUMBERS

# Long rows are what the hardware prefetches well, so tiles are sized for the second-level cache.
_ROW_BYTES, _TILE_BYTES = 16 << 10, 256 << 10
_FOLDED_ROW_BYTES = 128 << 10  # the most that a gradient's border may widen a row to
_PLANES_BYTES = 24 << 10  # whole planes share no rows, so their tiles may as well fit the first level
_SHORTEST_ROW_BYTES = 1024  # that is cut to make more tasks
_SHORT_ROW_BYTES, _LEAD_BYTES, _CACHED_BYTES = 2 << 10, 4 << 10, 2 << 20
_PROGRAM_BYTES = 48 << 10
_FEWEST_KEPT = 0.5  # rows in scratch for each of the result
_BAND = 8  # the fewest rows of a tile: with fewer, too many are resized again for the next
_WHOLE_VECTORS = 16  # columns are a multiple of this many pixels, if they have several times as many
_TABLE_TAPS, _LONGEST_PART = 8192, 4096
_SPARE_TAPS = 16  # that an output may have beyond twice the usual number, before it is made in parts
_WEIGHED_SLICES = 2  # that are kept at once for D and H first, each of up to MOST_ROWS_KEPT rows
_TASKS_PER_THREAD, _SHORT_TASK_NANOSECONDS = 8, 16_000
_LEAST_SHARE = 2  # tiles
_LEAST_KERNELS = 4  # that a column of a filter spans, since its neighbours blend one more again
_LONGEST_VECTOR = 64  # of `shortcuts.average_boxes`: in bytes of the result, and so also in pixels
_MOST_BOXES = 1 << 21  # along an axis, so that a rule's float32 positions are exact
_SHORT_CHAIN = 4.5  # taps
_WALKED_SHARE = 0.7  # of the lanes, that must be of use
_WALKED_ROW_BYTES = 1024
_SPARSE, _SPARSE_WORDS = 3.0, 2.0  # samples for each output: of 16 bits, and of more
# Source rows for each of the result. With fewer, the stages beat `shortcuts.bilinear`, since they share them.
_DENSE_PIXELS, _DENSE_WIDE_PIXELS = 0.95, 0.3
FEW_CHANNELS = 4  # that `shortcuts.bilinear` takes as one short vector
_FEW_ROWS = 3  # fewer are resized one by one
_MOST_SHUFFLED_TAPS = 32
WIDE_PICKED_BYTES = 32  # from which `pick_pixels` takes one row at a time
_MOST_REGROUPED_CHANNELS = 4096
_REGROUPED_PIXELS = 1024  # about what a tile's scratch holds of each channel, when the layout changes
_SHUFFLED_ROWS = _WIDE_PIXEL_ROWS = 4

# In nanoseconds: a product, a sum or a byte read; the start of a row; and a tap's place in a table.
_ELEMENT, _ROW, _TAP = 0.03, 5.0, 4.0
_SLID_TAP, _SLID_ELEMENT = 0.014, 0.06  # a filter's product, and what each of its results costs besides
_SHARED_ROW = 150.0  # what it costs that two threads write one row
_CACHE_LINE = 64
# In cycles for one row: a step of a program, and its share of writing that; a tap of a pixel's vector, and its store.
_STEP, _WRITTEN_STEP, _PIXEL_TAP, _PIXEL_VECTOR = 2.5, 70.0, 0.6, 0.8
_LONG_STEP = 4.5  # whose window is two lines of the source
_FOUND_TAP, _FOUND_VECTOR = 2.0, 6.0  # what those of a pixel cost besides, once for all rows that go together
_PICKED_PIECE = 0.7  # that `pick_pixels` moves
_COPIED_BYTE, _COPIED_ROW = 0.03, 20.0  # in the pass along H, which that spares

_TRANSPOSE, _TRANSPOSED_TAP, _TRANSPOSED_PIXEL = 0.25, 0.35, 1.0  # of an element, of a tap, and a pixel's own


class Shuffles(NamedTuple):
    """What a driver knows of a `Form`."""

    width: int
    group: int  # lanes that share a window
    window: int  # its elements
    itemsize: int
    depth: int
    step_bytes: int


class Route(NamedTuple):
    """How W is resized."""

    lanes: int  # of `blend_pixels` or `pick_pixels`, or 0 for a program
    together: int
    pixel_steps: float  # that a program takes for each pixel
    transposes: bool  # instead of either


@inline
def _stretch(axis: Axis) -> float:
    return axis.held / axis.length


@inline
def _taps(axis: Axis) -> float:
    """Estimates the most taps of one output."""
    return min(axis.window * _stretch(axis) + 1 if axis.stretch.is_transposed else axis.window, float(axis.most))


@inline
def _reads(axis: Axis) -> float:
    """Returns the samples that are read for each output."""
    return min(_stretch(axis), _taps(axis))


@inline
def _rows(job: ResizeJob, is_resized: bool) -> float:
    """Counts the rows of all planes: those of the result, or those that are resized along W."""
    rows = float(job.images * job.source_channels.planes * job.sums) * job.d.length * job.h.length
    return rows * _reads(job.d) * _reads(job.h) if is_resized and not job.rows_first else rows


@inline
def nanoseconds(job: ResizeJob, post_cost: float) -> float:
    d, h, w, lanes = job.d, job.h, job.w, job.source_channels.lanes
    if job.slides:
        products = tap_count(h) * (w.length + tap_count(w) / 2) + tap_count(w) * w.length
        others = w.length * (_SLID_ELEMENT + 2 * _ELEMENT * post_cost)
        return _rows(job, False) * (lanes * (_SLID_TAP * products + others) * job.itemsize / 4 + _ROW)
    down = _taps(d) * _taps(h) * (w.held if job.rows_first else w.length)
    read = _reads(d) * _reads(h) * min(float(w.held * job.source.pixel), _CACHE_LINE * w.length * _taps(w) * lanes)
    made = _rows(job, False) * (_ELEMENT * (lanes * (down + 2 * w.length * (1 + post_cost)) + read) + _ROW)
    return made + w.length * _taps(w) * (2 * _ELEMENT * lanes * _rows(job, True) + _TAP) + h.length * _taps(h) * _TAP


@inline
def _route_for_copies(job: ResizeJob, steps: float, vector: int) -> Route:
    """`steps` are those that a program takes for a pixel."""
    size, piece, made, resized = job.units, vector, _rows(job, False), _rows(job, True)
    while piece > size:
        piece >>= 1
    picking = made * ceil_div(size, piece) * _PICKED_PIECE
    shuffling = steps * (resized * _STEP + _WRITTEN_STEP) + made * (size * _COPIED_BYTE + _COPIED_ROW / job.w.length)
    if not (job.votes or job.rows_first) and (size >= WIDE_PICKED_BYTES or picking < shuffling):
        return Route(piece, 1, 0.0, False)
    return Route(0, 1 if resized < _FEW_ROWS else _SHUFFLED_ROWS, steps, False)


@inline
def choose_route(job: ResizeJob, form: Shuffles, copies: bool, vector: int) -> Route:
    """`vector` is the most lanes of `blend_pixels`."""
    units, taps, rows = job.units, _taps(job.w), _rows(job, True)
    if job.box_factor or job.slides:
        return Route(units, SLID_ROWS if job.slides else 1, 0.0, False)
    channels = units // form.itemsize if copies else units
    spanned = form.group * _stretch(job.w) + (form.depth - 1) * min(channels, form.window)
    windows = min(math.ceil(spanned / form.window), form.group)
    steps = math.ceil(taps / form.depth) * (1 + (channels >= form.window)) * windows * channels / form.width
    if copies:
        return _route_for_copies(job, steps, vector)
    step = _STEP
    if job.rows_first or job.sums > 1:  # scratch may be read beyond a pixel
        lanes = 4 if units <= 4 else vector
    else:
        step = _LONG_STEP if form.window * form.itemsize > _CACHE_LINE and units <= 4 else _STEP
        lanes = vector if units >= vector else 4 if units >= 3 else 1
    shared = (_FOUND_TAP * taps + _FOUND_VECTOR) / min(rows, float(MOST_ROWS_TOGETHER))
    by_pixels = ceil_div(units, lanes) * (_PIXEL_TAP * taps + _PIXEL_VECTOR + shared)
    is_shuffled = taps <= _MOST_SHUFFLED_TAPS and steps * (step + _WRITTEN_STEP / rows) < by_pixels
    if (job.rows_first or job.sums > 1) and units <= 4 and rows >= MOST_ROWS_TOGETHER / 2:
        transposed = units * _TRANSPOSE * (_stretch(job.w) + 1) + _TRANSPOSED_TAP * taps + _TRANSPOSED_PIXEL
        if not is_shuffled or transposed < steps * (_STEP + _WRITTEN_STEP / rows):
            return Route(units, MOST_ROWS_TOGETHER, 0.0, True)
    together = _SHUFFLED_ROWS if is_shuffled else _WIDE_PIXEL_ROWS if lanes > 4 else MOST_ROWS_TOGETHER
    together = 1 if rows < _FEW_ROWS else together
    return Route(0, together, steps, False) if is_shuffled else Route(lanes, together, 0.0, False)


@inline
def source_lead(job: ResizeJob) -> int:
    """The hardware does not follow several short rows at once. A small source is in the caches already."""
    row_bytes, rows = job.w.held * job.source.pixel, job.images * job.source_channels.planes * job.d.held * job.h.held
    if float(rows) * row_bytes <= _CACHED_BYTES or _stretch(job.h) > _taps(job.h):
        return 0
    if row_bytes > _SHORT_ROW_BYTES:
        return _SHORT_ROW_BYTES if job.rows_first else 0
    return (_LEAD_BYTES // row_bytes + 1) * job.source.row


@inline
def needs_regrouped_source(of: Axes, to: Axes) -> bool:
    """Tells whether a copy of the source in the result's layout is smaller than a tile, which has all channels."""
    has_all_channels = (of.lane != to.lane) & ((of.block == 1) | (to.block == 1))
    is_small = of.n * of.d * of.h * of.w <= _REGROUPED_PIXELS
    return has_all_channels & is_small & (of.block * of.lane > _MOST_REGROUPED_CHANNELS)


@inline
def has_long_chains(job: ResizeJob) -> bool:
    return _taps(job.h) > _SHORT_CHAIN


@inline
def box_factor(job: ResizeJob, factors: int) -> int:
    """Returns the factor for `shortcuts.average_boxes`, or 0."""
    factor = job.w.held // job.w.length
    suits = (
        factor in (2, 4)
        and job.units == job.result_channels.lanes <= 4
        and not job.regroups
        and job.w.length * job.source.pixel >= _LONGEST_VECTOR
    )
    for i in range(1, 3):
        axis = job.d.after(i)
        suits &= axis.stretch.source == axis.held == factor * axis.length and axis.stretch.size == axis.length
        suits &= axis.length <= _MOST_BOXES
        for number in range(NUMBERS):
            suits &= axis.stretch.numbers[number] == 0
    return factor & factors if suits else 0


@inline
def bilinear_lanes(job: ResizeJob, route: Route, form: Shuffles, vector: int) -> int:
    """Returns the lanes for `shortcuts.bilinear`, or 0."""
    if job.rows_first or max(job.h.window, job.w.window) > 2 or job.h.stretch.is_transposed:
        return 0
    if 3 <= job.units <= FEW_CHANNELS:
        stretch = min(_stretch(job.h), _stretch(job.w))
        if form.itemsize < 4:  # bytes gain nothing
            pays = form.itemsize == 2 and route.lanes > 0 and stretch > _SPARSE
        elif form.window < 2 * job.units:  # a program's window cannot hold both taps of a pixel
            pays = _stretch(job.h) > (_DENSE_WIDE_PIXELS if job.source.pixel >= 16 else _DENSE_PIXELS)
        else:
            pays = _stretch(job.h) > _DENSE_PIXELS if job.source.pixel >= 16 else stretch > _SPARSE_WORDS
        return FEW_CHANNELS if pays else 0
    if job.units < vector:
        return 0
    return 2 * vector if job.units >= 2 * vector and -job.units % (2 * vector) < vector else vector


@inline
def walked_taps(job: ResizeJob, route: Route, form: Shuffles) -> int:
    """Returns the taps for `walk`, or 0. It needs half as many steps for every vector, which is only guessed."""
    taps, run = 2 if job.h.window <= 2 else 4, job.w.tile * job.units
    suits = not (route.lanes or job.rows_first or job.h.stretch.is_transposed) and job.sums == 1 and job.h.window <= 4
    suits &= abs(route.pixel_steps * form.width / job.units - taps / 2) < 0.5
    suits &= job.h.tile >= _BAND and run >= _WALKED_SHARE * round_up(run, 4 * form.width)
    if form.itemsize >= 4:  # these wait for memory, which serves long rows better one by one
        suits &= taps == 2 and job.w.length * job.source.pixel <= _WALKED_ROW_BYTES
    return taps if suits else 0


@inline
def _even(total: int, most: float, multiple: int) -> int:
    """Returns the length, about `most` and a multiple, of the parts when `total` is cut evenly."""
    return int(min(total, even_parts(total, int(max(min(most, float(total)), 1.0)), multiple)))


@inline
def _cut_columns(job: ResizeJob, route: Route, step_bytes: int, least_planes: int, tasks: float) -> float:
    """Returns the bytes that a pixel of the result takes in a row that is read along W."""
    w, is_masked = job.w, job.sums > 1
    pixel = job.source_channels.lanes * job.itemsize * job.sums
    read = pixel * max(_stretch(w), 1.0) if job.rows_first or is_masked else float(pixel)
    least_rows = min(job.h.length, _BAND) * least_planes
    shared_out = max(w.length * _rows(job, False) / (least_rows * tasks), _SHORTEST_ROW_BYTES / read)
    cached = max(_TILE_BYTES / (least_rows * read), 2.0 * PIECE_PIXELS)  # it binds when layouts differ
    programmed = _PROGRAM_BYTES / (route.pixel_steps * step_bytes + 1)
    most = min(_ROW_BYTES / read, shared_out, cached, programmed, _TABLE_TAPS / _taps(w))
    most = max(most, float(_LEAST_KERNELS * tap_count(w))) if job.slides else most
    w.tile = _even(w.length, most, _WHOLE_VECTORS if most >= 4 * _WHOLE_VECTORS else 1)
    if job.box_factor:  # which needs no scratch
        w.tile = _even(w.length, shared_out, _LONGEST_VECTOR)
    w.reach = max(FARTHEST // pixel, 1)
    if job.rows_first or is_masked:
        w.reach = int(min(w.tile * _stretch(w) + _taps(w) + 3, w.held, max(4 * _ROW_BYTES // pixel, _SPARE_TAPS)))
    if job.slides:
        w.reach = w.tile + tap_count(w) - 1
    if w.stretch.is_transposed and w.border >= REFLECT:
        # A border lets outputs that lie far apart read one sample. Beyond the reach, it is made alone and in parts.
        wanted = min(w.reach + widest_readers(w), w.held)
        if wanted * pixel * least_planes <= _FOLDED_ROW_BYTES:
            read *= wanted / w.reach
            w.reach = wanted
    return float(read)


@inline
def _cut_rows(job: ResizeJob, row_bytes: float, least_planes: int, tasks: float) -> int:
    """Returns the planes of a tile."""
    d, h = job.d, job.h
    kept = 1.0 if job.rows_first and job.sums == 1 else max(_reads(d), 1.0) * max(_reads(h), _FEWEST_KEPT)
    rows = min(_TILE_BYTES / (row_bytes * kept), _rows(job, False) * job.w.length / (job.sums * job.w.tile * tasks))
    rows /= least_planes
    slices, whole = _even(d.length, math.sqrt(rows) / 2, 1), job.together if job.rows_first else 1
    h.tile = _even(h.length, min(max(rows / slices, float(_BAND)), _TABLE_TAPS / _taps(h)), whole)
    d.tile = _even(d.length, min(max(float(slices), rows / h.tile), _TABLE_TAPS / _taps(d)), 1)
    rows = min(rows, _PLANES_BYTES / (row_bytes * kept * least_planes))
    repeats = min(max(rows / (h.tile * d.tile), 1.0), float(job.source_channels.planes))
    repeats = round_up(int(repeats), job.together) if h.tile * d.tile < job.together else repeats
    return least_planes * min(int(repeats), ceil_div(job.source_channels.planes, least_planes))


@inline
def _limit_tables(job: ResizeJob) -> None:
    """A table that exceeds its limits is cut, so a poor guess only costs time."""
    for i in range(2, -1, -1):
        axis, is_row_axis = job.d.after(i), i < 2
        taps = int(min(math.ceil(_taps(axis)), _LONGEST_PART))
        axis.lists = is_row_axis and (job.sums > 1 or not job.rows_first)
        axis.longest = min(axis.most, 2 * taps + _SPARE_TAPS, _LONGEST_PART)
        if is_row_axis and not job.rows_first:  # these chains are short, and cannot be made in parts
            axis.longest = min(axis.most, MOST_ROWS_KEPT)
        elif i == 0 and job.h.most > job.h.longest:  # the parts of H take turns within each tap of D
            axis.longest = axis.tile = 1
        if is_row_axis:
            reach = int(min(axis.tile * min(_stretch(axis), taps) + taps + 1, axis.held))
            axis.reach = max(reach, axis.longest) if axis.lists else ENDLESS
            if axis.lists and job.rows_first:
                axis.reach = min(axis.reach, MOST_ROWS_KEPT if i else _WEIGHED_SLICES)
        if job.rows_first or not is_row_axis:
            axis.longest = min(axis.longest, axis.reach + _SPARE_TAPS * (not axis.lists))
        axis.capacity = axis.tile * taps + axis.longest


@inline
def cut_into_tiles(job: ResizeJob, route: Route, form: Shuffles, threads: int, duration: float) -> int:
    """Tiles as large as suits the caches, and then small enough to share out. Returns their number."""
    of, to, d, h, w = job.source_channels, job.result_channels, job.d, job.h, job.w
    most_tasks = float(_TASKS_PER_THREAD * threads) if threads > 1 else 1.0
    tasks = max(min(most_tasks, duration / _SHORT_TASK_NANOSECONDS), 1.0)
    # A tile holds whole planes of both arrays.
    least_planes = ceil_div(job.channels if of.planes == 1 or to.planes == 1 else max(of.lanes, to.lanes), of.lanes)
    job.together, job.transposes = route.together, route.transposes
    read = _cut_columns(job, route, form.step_bytes, least_planes, tasks)
    of.step = _cut_rows(job, max(w.tile * read, float(_CACHE_LINE)), least_planes, tasks)
    to.step = ceil_div(of.step * of.lanes, to.lanes)
    _limit_tables(job)
    job.window, job.step_bytes = 0 if route.lanes else form.window * form.itemsize, form.step_bytes
    job.program_steps = round_up(int(2 * route.pixel_steps * w.tile), _SPARE_TAPS)
    job.spare_steps = 0 if route.lanes else form.group * (w.longest if form.depth > 1 else 1) + 1
    bands = ceil_div(d.length, d.tile) * ceil_div(h.length, h.tile)
    job.columns, job.column_tiles = ceil_div(w.length, w.tile), job.images * ceil_div(of.planes, of.step) * bands
    # Threads that write parts of the same rows prefetch each other's cache lines. But each share repeats W's tables.
    repaid = _rows(job, False) * _SHARED_ROW / (w.length * _taps(w) * _TAP)
    job.shares = max(min(job.column_tiles // _LEAST_SHARE, int(min(repaid, float(threads)))), 1)
    return job.columns * job.column_tiles
