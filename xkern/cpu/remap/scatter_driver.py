"""The driver of the data gradient of remap and warp."""

import itertools
from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType, float64, int32, int64, uint16
from xkern.core.view import View
from xkern.cpu.jit import Routine, Source, inline, source, traced
from xkern.cpu.jit.helpers import address, as_words, ceil_div, even_parts, round_up, words_at
from xkern.cpu.remap import planning, scatter
from xkern.cpu.remap.planning import (
    CANONICAL,
    TAPS,
    Arrangement,
    FirstStage,
    Lookup,
    check,
    first_stage,
    given_of,
    image_of,
    mean_samples,
    pixels_of,
    walked_size,
)
from xkern.cpu.remap.scatter import PIECE, STRETCH, BandJob, Moved, Results, Scratch, SpanJob, Work
from xkern.cpu.remap.tiles import CACHE_LINE, GROUP, cut, is_one_row
from xkern.cpu.remap.transfer import SQUARE, transfer
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import Array, must_stop, reserve, routine, run_kernel, threads_for
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, maximum, minimum, quotient, rarely, where
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import Plan, Positions

# Bands are cut to this size, but into no more than _MOST_BANDS: each band walks all of a map that is not smooth.
_BAND_BYTES = 1 << 20
_MOST_BANDS = 8
# If the points are few, more bands cost little, and leave each thread fewer sums to clear.
_SMALL_BAND_BYTES, _BYTES_PER_POINT = 256 << 10, 256
_SPARSE = 16  # with more pixels than this for each term, a band is zeroed whole before its sums are written
_WIDEST = 32  # channels in a chunk: a multiple of every layout's block
# Rough nanoseconds on one Zen 3 core, which only decide how many threads pay: for a term and for each of its lanes, to
# clear and write a lane of a sum, and to find a pixel's span.
_TERM, _TERM_LANE, _SUM_LANE, _SPAN = 1, 0.05, 0.2, 0.8
_BANDS, _SPANS, _MEASURE, _SCATTER, _JOIN, _TRANSFER = range(TAPS + 1, TAPS + 7)  # the first number of a routine's key


class ScatterConstants(NamedTuple):
    lookup: Lookup
    real_size: int


@inline
def _results(context: Pointer, images: int, number: int, maps: int, index: Array) -> Results:
    if not index.address:
        return Results(number, number if images == 1 else 1, 0, 0, maps == 1)
    firsts = as_words(reserve(context, (images + number) * 8))
    nexts = firsts + images
    if not must_stop(context):
        for image in range(images):
            firsts[image] = number
        for result in range(number - 1, -1, -1):
            image = words_at(index.address)[result * index.strides[0]]
            if 0 <= image < images:
                nexts[result], firsts[image] = firsts[image], result
    return Results(number, 0, address(firsts), address(nexts), False)


def _width(out: Any, upstream: Any) -> Value:
    """Returns the width of equal chunks of channels that hold whole blocks: a power of two, or a multiple of SQUARE."""
    channels, block = out.lanes, maximum(*[where(each.run < each.lanes, each.run, 1) for each in (out, upstream)])
    few = where(channels > 2, channels.like(SQUARE // 2), channels)
    return where(channels > SQUARE // 2, even_parts(channels, _WIDEST, maximum(block, SQUARE)), few)


def _bands(size: Value, points: Value, images: Value) -> Value:
    """Returns how many bands suit the caches, for an image whose sums have `size` bytes."""
    cheap = minimum(quotient(size, _SMALL_BAND_BYTES), quotient(size * images, points * _BYTES_PER_POINT))
    return maximum(cheap, minimum(quotient(size, _BAND_BYTES), _MOST_BANDS))


def _moved(context: Pointer, image: Any, width: Value, to_image: int) -> Any:
    part = where(image.run < image.lanes, image.run, width)
    mover = routine(context, width.like(_TRANSFER), width, part, width.like(to_image))
    return Moved._make([mover, image.at, part, image.itemsize])


def _scratch(constants: Any, found: Any, walk: Any, band_size: Value, pixel_bytes: Value) -> Any:
    padded, taps = band_size + STRETCH, constants.lookup.taps * GROUP  # vectors of pixels may run past the band's end
    sizes = [walk.groups * found.group_bytes, round_up(walk.columns, GROUP) * pixel_bytes]
    sizes += [taps * where(found.wide != 0, taps.like(int64.itemsize), int32.itemsize), taps * constants.real_size]
    sizes += [padded * uint16.itemsize, padded * pixel_bytes, padded * pixel_bytes]
    return Scratch._make(itertools.accumulate(round_up(size, CACHE_LINE) for size in sizes))


@traced
def _run(context: Pointer, constants: Any, out: Any, upstream: Any, given: Any, index: Any, results: Any) -> None:
    lookup, one, (row, height, _) = constants.lookup, out.images.like(1), out.size
    found = first_stage(context, lookup, out, upstream, given, index, (one, row, row * height), one, one != 0)
    walk = cut(walked_size(lookup, upstream, given, one != 0), one.like(PIECE), one.like(PIECE))
    width, pixels = _width(out, upstream), pixels_of(out.size)
    points = pixels_of(upstream.size) * mean_samples(lookup, given)
    chunks, pixel_bytes, lanes = ceil_div(out.lanes, width), width * constants.real_size, width.astype(float64)
    terms, sums = (each.astype(float64) for each in (upstream.images * points * lookup.taps, out.images * pixels))
    nanoseconds = chunks.astype(float64) * (terms * (_TERM + _TERM_LANE * lanes) + sums * _SUM_LANE * lanes)
    by_threads = ceil_div(threads_for(context, nanoseconds), out.images * chunks)
    band_size = ceil_div(
        pixels, maximum(by_threads, _bands(pixels * pixel_bytes, upstream.images * points, out.images))
    )
    bands, scratch = ceil_div(pixels, band_size), _scratch(constants, found, walk, band_size, pixel_bytes)

    def if_banded(*key: Any) -> Value:
        return rarely(bands > 1, lambda: routine(context, *map(one.like, key)), one)

    spans = where(bands > 1, given.number * lookup.pixel_samples * walk.tiles, 0)
    memory, measure = reserve(context, 2 * spans * int64.itemsize).address(), if_banded(_MEASURE, found.wide)
    positions = SpanJob._make([found.locator, walk, memory, measure])
    sizes = bands, band_size, pixels, where(is_one_row(out.at, out.size), pixels, row), height, out.lanes, chunks, width
    routines = routine(context, one.like(_SCATTER), found.wide, width), routine(context, one.like(_JOIN))
    work = Work._make([*sizes, pixel_bytes, found.group_bytes, *routines, (terms * _SPARSE < sums).astype(int64)])
    job = BandJob(
        positions, _moved(context, upstream, width, 0), _moved(context, out, width, 1), work, results, scratch
    )
    kernel, measuring = routine(context, one.like(_BANDS)), (given.number * points).astype(float64) * _SPAN
    run_kernel(context, if_banded(_SPANS), spans, measuring, scratch.upstream, positions)
    run_kernel(context, kernel, out.images * chunks * bands, nanoseconds, CACHE_LINE + scratch.end, job)


@Driver
def _sum_terms() -> Source:
    def drive(
        context: Pointer,
        constants: ScatterConstants,
        result: Array,
        grad_out: Array,
        x: Array,
        y: Array,
        z: Array,
        index: Array,
    ) -> None:
        arrays = constants.lookup.arrays
        out, upstream = (
            image_of(result, arrays.source_axes, arrays.is_direct),
            image_of(grad_out, arrays.result_axes, arrays.is_direct),
        )
        given = given_of(arrays.positions, upstream, x, y, z)
        check(context, constants.lookup, out, upstream, given, index, out.has_runs & upstream.has_runs)
        results = _results(context, out.images, upstream.images, given.number, index)
        if not must_stop(context):
            _run(context, constants, out, upstream, given, index, results)

    return source(drive)


def bind(plan: Plan, arrays: Arrangement, dtype: DType, entry: DType) -> BoundDriver:
    """Binds the driver, which takes the result, `grad_out`, three arrays of positions and the index."""
    real = dtypes.arithmetic(dtype)
    first = FirstStage(plan, arrays, entry, real, None)

    def routines(code: int, a: int, b: int, c: int) -> Routine:
        if code == TAPS:
            return first.routine(kind=a, wide=b)
        if code == _TRANSFER:
            return transfer(dtype, a, b, bool(c))
        if code == _SCATTER:
            return scatter.term_adder(first.forms[a], b, plan.skips_idle)
        if code == _MEASURE:
            return scatter.span_finder(first.forms[a])
        return (
            scatter.chain_joiner(real)
            if code == _JOIN
            else scatter.sum_bands()
            if code == _BANDS
            else scatter.find_spans()
        )

    return BoundDriver(_sum_terms, (), ScatterConstants(first.lookup, real.itemsize), routines)


def backward_data(plan: Plan, given: Positions, upstream: View, out: View) -> Steps:
    form, parts = planning.position_arrays(plan, given)
    found = bind(plan, Arrangement(CANONICAL, CANONICAL, form, False), out.dtype, parts[0].dtype)
    yield found.launch(out, upstream, *parts, given.index)
