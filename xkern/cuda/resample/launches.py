"""Resampling on CUDA: chooses one of three kernels and its tiles. They all sum in the geometry's order."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div
from xkern.core.layouts import Axes
from xkern.core.view import View, dense_strides
from xkern.cuda.resample import variants as variants
from xkern.cuda.resample.arguments import (
    AcrossFirstArguments,
    AcrossTiles,
    DirectArguments,
    Grid,
    Operand,
    Post,
    RowsFirstArguments,
    RowTiles,
    Strides,
    Sweep,
    Taps,
)
from xkern.cuda.resample.variants import THREADS, Variant
from xkern.cuda.runtime import launch
from xkern.plans import resample_operations, resample_tables
from xkern.plans.backend import Steps
from xkern.plans.resample_operations import Array, Plan
from xkern.plans.resample_tables import Bands, Geometry, TapTable

# A call with fewer elements than this takes no time, so it shares the plainest variant and compiles no other.
SMALL_CALL = 8192
_MOST_PACKED_OPERANDS = 4
_DIRECT_ROWS = 4  # for each thread, so that the rows it reads twice are still in the cache
_BUSY_THREADS = 2**18
_LONG_CHAIN = 1024  # taps for one output; beyond this the two stages are launched apart, to have more threads
_TILE_BYTES = 32 << 10  # for `across_first`, so that an H100's multiprocessor holds six blocks
_MOST_SLOTS = 512
_LINES, _RESIZED_BYTES = 32, 256  # the lines of a `rows_first` tile, and the most that each makes


class _Choice(NamedTuple):
    kernel: launch.Kernel
    blocks: int
    threads: int
    shared: int
    record: Any  # the class of its arguments
    arguments: tuple[Any, ...]  # between the strides and the post-ops


class _Setting(NamedTuple):
    """What the choice depends on, besides the plan."""

    index_type: DType
    misalignments: tuple[int, ...]  # of the source, the result and the operands, modulo 16 bytes
    is_small: bool


def resize(
    given: resample_operations.Geometry, plan: Plan, src: View, out: View, operands: Sequence[View | np.ndarray]
) -> Steps:
    if plan.weighing:
        raise NotImplementedError("nodata and alpha")
    tables = resample_tables.geometry_of(given, plan)
    yield from _resize(tables, plan, src, out, operands)
    yield from resample_tables.outside_fills(tables, given.fill, plan, out)


def _resize(geometry: Geometry, plan: Plan, src: View, out: View, operands: Sequence[View | np.ndarray]) -> Steps:
    views = [src, out, *(each for each in operands if isinstance(each, View))]
    counts = (geometry.taps, *(each.size for each in operands))
    misalignments = tuple(each.address % 16 if isinstance(each, View) else 0 for each in (src, out, *operands))
    setting = _Setting(launch.index_type(*views, *counts), misalignments, src.size + out.size < SMALL_CALL)
    chosen = geometry.derived(_choose, plan, setting)
    if chosen is None:
        return _in_two_passes(geometry, plan, src, out, operands)
    scalars = [each for step in plan.steps if variants.takes_scalars(step.formula) for each in (step.alpha, step.beta)]
    post = Post(
        [Operand(at, Strides(*each.strides)) for at, each in zip(operands, plan.operands, strict=True)], scalars
    )
    strides = Strides(*plan.target.strides), Strides(*plan.source.strides)
    arguments = chosen.record(out, src, *strides, *chosen.arguments, post)
    return [chosen.kernel.launch(chosen.blocks, chosen.threads, arguments, chosen.shared)]


def _in_two_passes(
    geometry: Geometry, plan: Plan, src: View, out: View, operands: Sequence[View | np.ndarray]
) -> Steps:
    """The blended rows go through memory, padding lanes and all."""
    shape = plan.source.shape._replace(d=geometry.d.size, h=geometry.h.size)
    blended, middle = (
        temporary(shape, geometry.work, out.place),
        Array(geometry.work, shape, Axes(*dense_strides(shape))),
    )
    down, across = geometry.derived(Geometry.stages)
    yield from _resize(
        down, plan._replace(target=middle, channels=shape.block * shape.lane, steps=()), src, blended, ()
    )
    yield from _resize(across, plan._replace(source=middle), blended, out, operands)


def _suits_two_passes(geometry: Geometry, plan: Plan) -> bool:
    d, h, w = geometry.d, geometry.h, geometry.w
    is_slim = 10 * d.size * h.size * geometry.work.itemsize <= d.source * h.source * plan.source.dtype.itemsize
    return geometry.rows_first and w.most > 1 and d.most * h.most * w.most > _LONG_CHAIN and is_slim


def _choose(geometry: Geometry, plan: Plan, setting: _Setting) -> _Choice | None:
    """None stands for two passes."""
    source, target = plan.source, plan.target
    if setting.is_small:
        return _direct(geometry, plan, setting, 1)
    width = 16 // max(source.dtype.itemsize, target.dtype.itemsize)
    pixels_are_packs = len(plan.operands) <= _MOST_PACKED_OPERANDS and all(
        array.shape.lane % width == 0 and _has_packs(array, misalignment, width)
        for array, misalignment in zip((source, target), setting.misalignments, strict=False)
    )
    tiled = (
        None if pixels_are_packs else (_rows_first if geometry.rows_first else _across_first)(geometry, plan, setting)
    )
    return tiled or (
        None
        if _suits_two_passes(geometry, plan)
        else _direct(geometry, plan, setting, width if pixels_are_packs else 1)
    )


def _has_packs(array: Array, misalignment: int, width: int) -> bool:
    """Whether every row is a whole number of aligned packs."""
    shape, strides = array.shape, array.strides
    is_packed = (shape.lane == 1 or strides.lane == 1) and (shape.w == 1 or strides.w == shape.lane)
    is_aligned = misalignment % min(16, width * array.dtype.itemsize) == 0
    return is_packed and is_aligned and not any(step % width for step in (*strides[:4], shape.w * shape.lane))


def _variant(geometry: Geometry, plan: Plan, setting: _Setting, width: int, writes_packs: bool = True) -> Variant:
    most = max(geometry.h.most, geometry.w.most)
    chunk = 1 if setting.is_small or most <= 1 else 2 if most == 2 else 4
    operands = zip(plan.operands, setting.misalignments[2:], strict=True)
    packed = sum(_has_packs(*pair, width) << j for j, pair in enumerate(operands)) if width > 1 and writes_packs else 0
    return Variant(
        plan.source.dtype,
        plan.source.dtype if plan.copies else geometry.work,
        plan.target.dtype,
        setting.index_type,
        plan.copies,
        chunk,
        setting.is_small or geometry.w.most > chunk,
        width,
        tuple(step.formula for step in plan.steps),
        tuple(each.dtype for each in plan.operands),
        packed,
    )


def _taps(axis: TapTable, indices: np.ndarray, index: DType) -> Taps:
    entries = np.zeros(len(indices), np.dtype([("index", index), ("weight", axis.weights.dtype)], align=True))
    entries["index"], entries["weight"] = indices, axis.weights
    return Taps(axis.starts.astype(index), entries.view(np.uint8))


def _tables(geometry: Geometry, index: DType) -> list[Taps]:
    """For D, H and W."""
    return [_taps(axis, axis.indices, index) for axis in (geometry.d, geometry.h, geometry.w)]


def _direct(geometry: Geometry, plan: Plan, setting: _Setting, width: int) -> _Choice:
    shape = plan.target.shape
    band = _DIRECT_ROWS if math.prod(shape) >= _BUSY_THREADS * _DIRECT_ROWS * width else 1
    counts = shape.w * shape.lane // width, ceil_div(shape.h, band), shape.d, shape.block
    threads = shape.n * math.prod(counts)
    grid = Grid(*counts, shape.lane, plan.source.shape.lane, band, shape.h, plan.channels, threads)
    kernel = variants.direct(_variant(geometry, plan, setting, width), geometry.rows_first)
    taps = geometry.derived(_tables, setting.index_type)
    return _Choice(kernel, ceil_div(threads, THREADS), THREADS, 0, DirectArguments, (*taps, grid))


def _spans(w: TapTable, run: int, lanes: int, width: int) -> np.ndarray:
    """For each `run` elements of a row, the first that they read and how many: whole packs, from a sector's start."""
    first, count = w.spans(np.append(np.arange(0, w.size * lanes, run), w.size * lanes), lanes)
    start = first if width == 1 else first - first % (2 * width)
    return np.stack([start, -(-(first + count - start) // width) * width], axis=1)


def _staging(geometry: Geometry, plan: Plan, setting: _Setting, run: int) -> tuple[int, np.ndarray | None]:
    """How many packs of each source row a column stages, and from where. None if a warp's taps would share banks."""
    w, lanes, itemsize = geometry.w, plan.source.shape.lane, plan.source.dtype.itemsize
    width = 16 // itemsize
    if not _has_packs(plan.source, setting.misalignments[0], width) or 32 * itemsize * w.source > 128 * w.size:
        return 0, None
    spans = _spans(w, run, lanes, width)
    longest = max(int(spans[:, 1].max()), width)
    if longest * itemsize > 8 * THREADS:
        return 0, None
    return longest // width, np.minimum(spans[:, 0], w.source * lanes - longest).astype(setting.index_type)


def _longest_band(axis: TapTable, rows: int) -> int:
    """About the most outputs, in even bands, that read no more than `rows`. One output may read more."""
    band = min(axis.size, max(1, int((rows - axis.most) * axis.size / max(len(axis.used), 1)) + 1), 8 * rows)
    while band > 1 and axis.bands(band).longest > rows:
        band = band * 3 // 4
    even = -(-axis.size // ceil_div(axis.size, band))
    return even if axis.bands(even).longest <= rows else band


def _sweep(axis: TapTable, band: int, bands: Bands, index: DType) -> Sweep:
    lists, listed = bands.lists.astype(index), bands.listed.astype(index)
    return Sweep(band, len(lists) - 1, bands.longest, axis.size, lists, listed, _taps(axis, bands.positions, index))


def _across_first(geometry: Geometry, plan: Plan, setting: _Setting) -> _Choice | None:
    shape, d, h = plan.target.shape, geometry.d, geometry.h
    if plan.source.shape.lane != shape.lane:
        return None
    width = 16 // plan.target.dtype.itemsize
    if len(plan.operands) > _MOST_PACKED_OPERANDS or not _has_packs(plan.target, setting.misalignments[1], width):
        width = 1
    variant, row_length = _variant(geometry, plan, setting, width), shape.w * shape.lane
    itemsize, whole_warps = variant.work.itemsize, max(32, 8 * width)
    columns = ceil_div(row_length, THREADS)
    run = row_length if columns == 1 else ceil_div(row_length, (columns * whole_warps)) * whole_warps
    # Segments start at evenly spaced banks, as a warp writes an equal share of its 32 elements to each.
    pieces = max(1, width * itemsize // 16)
    segment = run // pieces if pieces == 1 else -(-run // pieces // 32) * 32 + 32 // pieces
    pitch = ceil_div(pieces * segment * itemsize, 16) * 16 // itemsize
    staged_packs, staged_from = _staging(geometry, plan, setting, run)
    slot_bytes = pitch * itemsize + (16 * staged_packs or setting.index_type.itemsize)
    slots = min(_MOST_SLOTS, _TILE_BYTES // slot_bytes)

    slices = _longest_band(d, max(d.most, math.isqrt(slots // 2)))
    deep = d.bands(slices)
    rows = _longest_band(h, max(1, slots // deep.longest))
    down = h.bands(rows)
    if deep.longest * down.longest > slots:
        return None
    all_planes = shape.n * shape.block
    planes = max(1, min(all_planes, slots // (deep.longest * down.longest), 4 * slots // (slices * rows)))

    across = geometry.derived(_tables, setting.index_type)[2]
    sweeps = _sweep(d, slices, deep, setting.index_type), _sweep(h, rows, down, setting.index_type)
    columns = ceil_div(row_length, run)
    dividers = columns, run, run // width, staged_packs or 1, shape.lane, shape.block
    tiles = AcrossTiles(*dividers, row_length, planes, all_planes, segment, pitch, staged_from)
    blocks = columns * (len(deep.lists) - 1) * (len(down.lists) - 1) * ceil_div(all_planes, planes)
    shared = planes * deep.longest * down.longest * slot_bytes
    threads = -(-(THREADS // run * run) // 32) * 32
    return _Choice(
        variants.across_first(variant, staged_packs > 0),
        blocks,
        threads,
        shared,
        AcrossFirstArguments,
        (*sweeps, across, tiles),
    )


def _rows_first(geometry: Geometry, plan: Plan, setting: _Setting) -> _Choice | None:
    source, target, w, itemsize = plan.source.shape, plan.target.shape, geometry.w, geometry.work.itemsize
    width = 16 // plan.source.dtype.itemsize
    width = width if _has_packs(plan.source, setting.misalignments[0], width) else 1
    pixels = min(w.size, _RESIZED_BYTES // itemsize // source.lane)
    while pixels:
        spans = _spans(w, pixels * source.lane, source.lane, width)
        pitches = -(-int(spans[:, 1].max()) // 32) * 36 | 1, pixels * source.lane | 1
        if _LINES * sum(pitches) * itemsize <= launch.MAX_SHARED_BYTES:
            break
        pixels = (pixels - 1) // 8 * 8 if pixels > 8 else pixels // 2
    else:
        return None
    lines = source.n * source.block * target.d * target.h
    counts = len(spans), target.h, target.d, source.block, target.lane, source.lane, pixels
    tiles = RowTiles(*counts, w.size, lines, plan.channels, *pitches, spans.astype(setting.index_type))
    kernel = variants.rows_first(_variant(geometry, plan, setting, width, writes_packs=False))
    arguments = (*geometry.derived(_tables, setting.index_type), tiles)
    return _Choice(
        kernel,
        len(spans) * ceil_div(lines, _LINES),
        THREADS,
        _LINES * sum(pitches) * itemsize,
        RowsFirstArguments,
        arguments,
    )
