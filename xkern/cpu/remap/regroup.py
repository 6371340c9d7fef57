"""Copies a planar source with its channels side by side, where sampling that copy saves more time than making it takes.

A tap of the copy is a few whole vectors, and not one element of each plane. If the samples are few, their taps first
mark the *pieces* of the source that they read, which are GROUP pixels long, and only those are copied.
"""

import operator
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, float64, int32, int64, uint8
from xkern.cpu.epilogue import Patch
from xkern.cpu.jit import Routine, Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import address, bytes_at, ceil_div, clear, round_up
from xkern.cpu.remap.finish import store_patch, transposer
from xkern.cpu.remap.planning import TAPS, Lookup, first_stage, mean_samples, pixels_of, walked_size
from xkern.cpu.remap.positions import AFFINE, picked
from xkern.cpu.remap.scatter import targets_of
from xkern.cpu.remap.table import Table
from xkern.cpu.remap.taps import Locator, locate, samples_of
from xkern.cpu.remap.tiles import CACHE_LINE, GROUP, Strided, Tile, Walk, cut, is_one_row, tile_at
from xkern.cpu.runtime import launch
from xkern.cpu.runtime.driver import Array, must_stop, reserve, routine, run_kernel
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import Variable, counting
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, where

KEYS = _MARKER, _MARK, _TRANSPOSER, _MOVE = range(TAPS + 1, TAPS + 5)  # the first number of a routine's key
_LEAST_CHANNELS = 16
_MARKED_TILE = 256  # pixels
_MOVED_PIXELS = 256  # in a task
_DENSE = 2  # with so many samples for each pixel of the source, marking would spare little
# A map may jump about. In an image of more than this it then misses the caches, where one plane would stay in them.
_MOST_SCATTERED_BYTES = 4 << 20
# Nanoseconds on one core, for each channel: of a tap in a plane, of one in the copy, and to transpose an element.
# Where two are given, they are Zen 5's for 16 pixels at a time and Zen 3's for 8.
_PLANE_TAP, _COPY_TAP, _TRANSPOSED = 0.11 if GROUP == 16 else 0.25, 0.03, 0.35
_COPY_SAMPLE, _MARKED_SAMPLE = 8, 2  # and for all of a sample's channels
# A larger source and its copy go through main memory.
_MOST_CACHED_BYTES, _TRANSPOSED_UNCACHED = 32 << 20, 0.8 if GROUP == 16 else 1.8


@Signature
def _mark_taps(table: Pointer, tile: Tile, marks: Pointer) -> None:
    """Sets a byte for each piece that the table reads. Its offsets count pixels."""


@_mark_taps.routine
def _marker(form: Table) -> Source:
    group_bytes, rows = form.group_bytes, form.side ** (form.rank - 1)

    @traced
    def mark_row(group: Pointer, row: Value, columns: Value, marks: Pointer) -> None:
        for targets in targets_of(form, group, row):
            pieces = where(lanes.vector(row, range(GROUP), int64) < columns, targets.astype(int64), -1)
            pieces >>= GROUP.bit_length() - 1
            for member in range(GROUP):
                marks[lanes.lane(pieces, member) + 1] = 1

    def mark(group: Pointer, tile: Tile, marks: Pointer) -> None:
        for _ in range(tile.rows):
            for column in range(0, tile.columns, GROUP):
                for row in range(rows):
                    mark_row(group, row, tile.columns - column, marks)
                group += group_bytes

    return source(mark, group=uint8, marks=uint8)


class Marks(NamedTuple):
    """Each image has a byte for the taps that read nothing, and then one for each piece."""

    address: int  # 0 if all pieces are copied
    image: int  # the stride, which is 0 if all images have the same marks


class MarkJob(NamedTuple):
    locator: Locator
    walk: Walk
    marks: Marks
    marker: int


@launch.kernel
def _mark_pieces() -> Source:
    def loop(first: int, last: int, table: Pointer, job: MarkJob) -> None:
        for task in range(first, last):
            number, tile = task // job.walk.tiles, tile_at(job.walk, task % job.walk.tiles)
            marks = bytes_at(job.marks.address + picked(job.locator.picks, number) * job.marks.image)
            for sample in range(samples_of(job.locator, number)):
                locate(table, job.locator, number, tile, sample)
                _mark_taps(job.marker, table, tile, marks)

    return source(loop, table=uint8)


class MoveJob(NamedTuple):
    src: Strided
    copy: Strided
    marks: Marks
    pixels: int
    tasks_per_image: int
    transposer: int


@launch.kernel
def _move_pieces() -> Source:
    def loop(first: int, last: int, scratch: Pointer, job: MoveJob) -> None:
        src, copy = job.src, job.copy
        for task in range(first, last):
            image, start = task // job.tasks_per_image, task % job.tasks_per_image * _MOVED_PIXELS
            marks, end = bytes_at(job.marks.address + image * job.marks.image + 1), start + _MOVED_PIXELS
            end = min(end, job.pixels)
            while start < end:
                stop = start if job.marks.address else end
                while stop < end and marks[stop // GROUP]:
                    stop = min(stop + GROUP, end)
                if stop > start:
                    planes, pixels = (src.address + image * src.image, copy.address + image * copy.image)
                    patch = Patch(pixels + start * copy.x, src.x, copy.x, copy.lanes, stop - start, src.block)
                    store_patch(job.transposer, bytes_at(planes + start * src.x), patch, 0)
                start = stop + GROUP

    return source(loop, scratch=uint8)


@traced
def _mark(context: Pointer, lookup: Any, arrays: Any, marks: Any, nanoseconds: Value) -> None:
    (src, out, given, index), one = arrays, marks.image.like(1)
    strides = one, src.size[0], src.size[0] * src.size[1]
    locator, wide, group_bytes = first_stage(context, lookup, src, out, given, index, strides, one, one != 0)
    walk = cut(walked_size(lookup, out, given, one != 0), one.like(_MARKED_TILE), one.like(_MARKED_TILE))
    job = MarkJob._make([locator, walk, marks, routine(context, one.like(_MARKER), wide)])
    kernel = routine(context, one.like(_MARK))
    run_kernel(context, kernel, given.number * walk.tiles, nanoseconds, walk.groups * group_bytes, job)


@traced
def _count_marked(marks: Pointer, size: Value) -> Value:
    total = Variable(lanes.splat(size.target.constant(0, int32), GROUP))
    for start in counting(0, size, GROUP):
        total.value += (marks + start).load(GROUP).astype(int32)
    return lanes.lane(lanes.folded(operator.add, total.value, GROUP), 0).astype(int64)


@traced
def _saving(lookup: Any, arrays: Any) -> tuple[Value, Value]:
    """Returns the nanoseconds by which a copy is quicker to sample, and the number of samples."""
    src, out, given, _ = arrays
    width = walked_size(lookup, out, given, out.images > 0)[0]
    pixels, per_pixel = (out.images * pixels_of(out.size)).astype(float64), mean_samples(lookup, given).astype(float64)
    channels, taps = src.lanes.astype(float64), lookup.taps.astype(float64)
    planar = channels * taps * _PLANE_TAP * round_up(width, GROUP).astype(float64) / width.astype(float64)
    saved = per_pixel * (planar - channels * taps * _COPY_TAP - _COPY_SAMPLE) - channels * _TRANSPOSED
    return pixels * saved, pixels * per_pixel


@traced
def _copied(context: Pointer, src: Any, images: Value, marks: Any, nanoseconds: Value) -> Any:
    """A pixel of the copy is an odd number of cache lines, so that a column of pixels spreads over a cache's sets."""
    one, pixels, (width, height, _) = images.like(1), pixels_of(src.size), src.size
    x = (ceil_div(src.lanes * src.itemsize, CACHE_LINE) | 1) * CACHE_LINE
    start, image = reserve(context, images * pixels * x).address(), where(images > 1, pixels * x, 0)
    at = Strided._make([start, image, one.like(0), src.itemsize, src.lanes, x, width * x, height * width * x])
    tasks = ceil_div(pixels, _MOVED_PIXELS)
    job = MoveJob._make([src.at, at, marks, pixels, tasks, routine(context, one.like(_TRANSPOSER))])
    run_kernel(context, routine(context, one.like(_MOVE)), images * tasks, nanoseconds, one.like(0), job)
    return src._replace(at=at, run=src.lanes, is_packed=one == 0, is_planar=one == 0, has_runs=one != 0)


@inline
def where_it_pays(context: Pointer, lookup: Lookup, src: Any, out: Any, given: Any, index: Array) -> Any:
    """Returns the image to sample: `src` or its copy."""
    has_planes = src.lanes >= _LEAST_CHANNELS and src.is_planar and is_one_row(src.at, src.size)
    if not (has_planes and (out.is_planar or (out.is_packed and out.run == src.lanes))):
        return src
    if given.kind < AFFINE and pixels_of(src.size) * src.lanes * src.itemsize > _MOST_SCATTERED_BYTES:
        return src
    saving, samples = _saving(lookup, (src, out, given, index))
    images, pixels, marks = src.images if src.at.image else 1, pixels_of(src.size), Marks(0, 0)
    moved = images * pixels
    is_cached = moved * src.lanes * src.itemsize <= _MOST_CACHED_BYTES
    per_pixel = src.lanes * (_TRANSPOSED if is_cached else _TRANSPOSED_UNCACHED)
    if saving > samples * per_pixel and samples < _DENSE * moved:
        are_alike = images == 1 or (given.number == 1 and not index.address)
        pieces = ceil_div(pixels, GROUP) + 1
        size = round_up(pieces if are_alike else images * pieces, CACHE_LINE)
        memory = reserve(context, size)
        marks = Marks(address(memory), 0 if are_alike else pieces)
        clear(memory, 0 if must_stop(context) else size)
        _mark(context, lookup, (src, out, given, index), marks, samples * _MARKED_SAMPLE)
        if must_stop(context):
            return src
        moved = _count_marked(memory, size) * GROUP * (images if are_alike else 1)
    return _copied(context, src, images, marks, moved * per_pixel) if saving > moved * per_pixel else src


def routine_for(code: int, form: Table, dtype: DType) -> Routine:
    if code in (_MARKER, _TRANSPOSER):
        return _marker(form) if code == _MARKER else transposer(dtype, dtype)
    return _mark_pieces() if code == _MARK else _move_pieces()
