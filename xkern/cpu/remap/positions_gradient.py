"""The gradient for a map, and for matrices: there each pixel's terms are added up in a binary tree."""

from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, float64, int32, uint8
from xkern.core.integers import ceil_div, round_up
from xkern.core.view import View
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address
from xkern.cpu.remap import slopes as slopes_of
from xkern.cpu.remap import taps
from xkern.cpu.remap.driver import LONG_TILE, SHORT_TILE, TASKS_PER_THREAD
from xkern.cpu.remap.slopes import Slopes, differentiate
from xkern.cpu.remap.taps import PROJECTIVE, Entries
from xkern.cpu.remap.tiles import GROUP, Tile, Walk, clear, tile_at, walk_of
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import deinterleave
from xkern.formulas import warp
from xkern.formulas.value import Value, where
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import Map, Matrices, Plan, Positions

_SPAN = 256  # pixels in a task of the matrices' gradient: a power of two, so that it is a branch of the tree
_PAIRS = 8  # added at once
_PITCH = _SPAN + GROUP  # of its scratch rows. A piece of a row may start anywhere, and is handled in whole vectors
_NANOSECONDS_PER_TERM = 0.3  # roughly


@launch.kernel
def _map_gradient() -> Source:
    def loop(first: int, last: int, table: Pointer, slopes: Slopes, walk: Walk, out: Entries) -> None:
        for task in range(first, last):
            differentiate(table, slopes, task // walk.tiles, tile_at(walk, task % walk.tiles), 0, out)

    return source(loop, table=uint8)


@traced
def _add_pairs(values: Pointer, start: Value) -> None:
    evens, odds = deinterleave((values + 2 * start).load(2 * _PAIRS), 2)
    (values + start).store(evens + odds)


@inline
def _pairwise_sum(values: Pointer, count: int) -> float:
    """In place. There must be room for 2 * _PAIRS more."""
    while count > 1:
        values[count] = 0.0
        count = (count + 1) >> 1
        for start in range(0, count, _PAIRS):
            _add_pairs(values, start)
    return values[0]  # type: ignore[no-any-return]


class Spans(NamedTuple):
    """How a result's pixels are shared out, and where a task's numbers lie in its scratch."""

    width: int
    height: int
    pixels: int
    number: int
    pitch: int  # of the sums of one entry of one matrix
    samples: int
    slopes_start: int
    terms_start: int


@launch.kernel
def _span_sums(kind: int, rank: int, real: DType) -> Source:
    count, real_size = (rank + (kind == PROJECTIVE)) * (rank + 1), real.itemsize

    @traced
    def add_terms(
        terms: Pointer, found: Pointer, locator: Any, number: Value, tile: Any, column: Value, sample: Value
    ) -> None:
        matrix = taps.read_matrix(locator.entries, number, kind, rank, float64)
        point = taps.sample_points(
            locator, tile, column.like(0), column, warp.sample_offsets(sample, locator.samples, rank)
        )
        slopes = [(found.view(real) + axis * _PITCH + column).load(GROUP) for axis in range(rank)]
        places = [terms + entry * _PITCH + column for entry in range(count)]
        sums = [each.load(GROUP) for each in places]
        is_live = lanes.vector(column, range(GROUP), int32) < (tile.columns - column).astype(int32)
        for at, before, after in zip(places, sums, warp.add_matrix_terms(sums, matrix, point, slopes), strict=True):
            at.store(where(is_live, after, before))

    as_doubles = traced(Pointer.view, dtype=float64)

    def loop(first: int, last: int, table: Pointer, slopes: Slopes, spans: Spans, sums: Pointer) -> None:
        found, terms = table + spans.slopes_start, as_doubles(table + spans.terms_start)
        x, step = address(found), _PITCH * real_size
        out = Entries((x, x + step, x + 2 * step), (0, 0, 0), 0, 0, 0)
        for task in range(first, last):
            number, span = divmod(task, spans.number)
            done, pixels = 0, min(_SPAN, spans.pixels - span * _SPAN)
            clear(table + spans.terms_start, count * _PITCH * 8)
            while done < pixels:
                line, start = divmod(span * _SPAN + done, spans.width)
                tile = Tile(
                    start, line % spans.height, line // spans.height, min(pixels - done, spans.width - start), 1
                )
                for sample in range(spans.samples):
                    differentiate(table, slopes, number, tile, sample, out)
                    for column in range(0, tile.columns, GROUP):
                        add_terms(terms + done, found, slopes.locator, number, tile, column, sample)
                done += tile.columns
            for entry in range(count):
                sums[(number * count + entry) * spans.pitch + span] = _pairwise_sum(terms + entry * _PITCH, pixels)

    return source(loop, table=uint8, sums=float64)


@launch.kernel
def _totals(dtype: DType) -> Source:
    def loop(first: int, last: int, scratch: Pointer, out: Pointer, sums: Pointer, spans: Spans) -> None:
        for entry in range(first, last):
            out[entry] = (_pairwise_sum(sums + entry * spans.pitch, spans.number) + 0.0) / spans.samples

    return source(loop, scratch=uint8, out=dtype, sums=float64)


def _for_matrices(plan: Plan, src: View, given: Matrices, upstream: View, out: View) -> Steps:
    real, entries, number = dtypes.arithmetic(src.dtype), out.size // given.images, ceil_div(plan.output_pixels, _SPAN)
    slopes, nanoseconds = slopes_of.prepare(plan, src, given, upstream, real, interleaved=False)
    slopes_start = _SPAN // GROUP * (slopes.table_bytes + slopes.sums_bytes)
    terms_start = slopes_start + plan.rank * _PITCH * real.itemsize
    pitch = round_up(number, 2 * _PAIRS) + 2 * _PAIRS
    spans = Spans(
        *plan.output_size[:2], plan.output_pixels, number, pitch, plan.pixel_samples, slopes_start, terms_start
    )
    sums = temporary((out.size, pitch), float64, out.place)
    nanoseconds += _NANOSECONDS_PER_TERM * out.size * plan.output_pixels * plan.pixel_samples
    kernel, scratch = _span_sums(taps.kind_of(given), plan.rank, real), terms_start + (entries * _PITCH + _PAIRS) * 8
    yield kernel.launch(given.images * number, nanoseconds, slopes, spans, sums, scratch=scratch)
    yield _totals(out.dtype).launch(out.size, _NANOSECONDS_PER_TERM * sums.size, out, sums, spans)


def _for_map(plan: Plan, src: View, given: Map, upstream: View, out: Map) -> Steps:
    slopes, nanoseconds = slopes_of.prepare(plan, src, given, upstream, out.dtype, out.interleaved)
    # The partial sums take about as much of the cache as the table does.
    pixels, threads = (
        LONG_TILE if slopes.sharing * slopes.blocks > 1 else SHORT_TILE // 2,
        launch.threads_for(nanoseconds),
    )
    if threads > 1:
        pixels = min(pixels, max(given.images * given.pixels // (TASKS_PER_THREAD * threads), GROUP))
    walk = walk_of(plan, given, upstream, pixels)
    arguments, scratch = (slopes, walk, taps.entries_of(out, plan.output_size)), slopes.table_bytes + slopes.sums_bytes
    yield _map_gradient().launch(given.images * walk.tiles, nanoseconds, *arguments, scratch=walk.groups * scratch)


def backward_positions(plan: Plan, src: View, given: Positions, upstream: View, out: Positions) -> Steps:
    if isinstance(given, Map) and isinstance(out, Map):
        return _for_map(plan, src, given, upstream, out)
    assert isinstance(given, Matrices) and isinstance(out, Matrices)
    return _for_matrices(plan, src, given, upstream, out.entries)
