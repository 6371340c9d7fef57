"""The gradient for matrices: each pixel's terms, added up in a binary tree."""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, float64, int32, uint8
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address, clear
from xkern.cpu.remap.positions import Entries, matrix_entry, matrix_shape, output_indices, read_matrix, sample_points
from xkern.cpu.remap.slopes import Slopes, differentiate
from xkern.cpu.remap.tiles import GROUP, Tile
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.records import deinterleave
from xkern.formulas import warp
from xkern.formulas.value import Value, where

SPAN = 256  # pixels in a task: a power of two, so that it is a branch of the tree
_PAIRS = 8  # added at once
SPARE = 2 * _PAIRS  # numbers after those that are summed
# A task's scratch has rows of this many numbers. A piece of a row may start anywhere, and is handled in whole vectors.
PITCH = SPAN + max(GROUP, SPARE)

_doubles_at = traced(pointer_at, dtype=float64)


@traced
def _add_pairs(values: Pointer, start: Value) -> None:
    evens, odds = deinterleave((values + 2 * start).load(2 * _PAIRS), 2)
    (values + start).store(evens + odds)


@inline
def _pairwise_sum(values: Pointer, count: int) -> float:
    """In place. There must be room for SPARE more."""
    while count > 1:
        values[count] = 0.0
        count = (count + 1) >> 1
        for start in range(0, count, _PAIRS):
            _add_pairs(values, start)
    return values[0]


class Spans(NamedTuple):
    """How a result's pixels are shared out, and where a task's numbers lie in its scratch."""

    width: int
    height: int
    pixels: int
    number: int
    samples: int
    sums: int  # their address: for each entry of each matrix, one for each span, and SPARE more
    slopes_start: int
    terms_start: int


class SpanJob(NamedTuple):
    slopes: Slopes
    spans: Spans


class TotalJob(NamedTuple):
    spans: Spans
    out: Entries


@launch.kernel
def span_sums(kind: int, rank: int, entry: DType, real: DType) -> Source:
    (rows, columns), real_size = matrix_shape(kind, rank), real.itemsize
    count, term_bytes = rows * columns, rows * columns * PITCH * float64.itemsize

    @traced
    def add_terms(
        terms: Pointer, found: Pointer, locator: Any, number: Value, tile: Any, column: Value, sample: Value
    ) -> None:
        matrix = read_matrix(locator.entries, number, kind, rank, entry)
        indices = output_indices(locator.axes[:rank], tile, column.like(0), column, float64)
        point = sample_points(indices, warp.sample_offsets(sample, [locator.samples] * rank))
        slopes = [(found.view(real) + axis * PITCH + column).load(GROUP) for axis in range(rank)]
        places = [terms + i * PITCH + column for i in range(count)]
        sums = [each.load(GROUP) for each in places]
        is_live = lanes.vector(column, range(GROUP), int32) < (tile.columns - column).astype(int32)
        for at, before, after in zip(places, sums, warp.add_matrix_terms(sums, matrix, point, slopes), strict=True):
            at.store(where(is_live, after, before))

    def loop(first: int, last: int, table: Pointer, job: SpanJob) -> None:
        spans = job.spans
        found, terms = table + spans.slopes_start, _doubles_at(address(table) + spans.terms_start)
        x, step = address(found), PITCH * real_size
        out = Entries((x, x + step, x + 2 * step), (0, 0, 0), 0, 0, 0)
        for task in range(first, last):
            number, span = divmod(task, spans.number)
            done, pixels = 0, min(SPAN, spans.pixels - span * SPAN)
            clear(table + spans.terms_start, term_bytes)
            while done < pixels:
                line, start = divmod(span * SPAN + done, spans.width)
                tile = Tile(
                    start, line % spans.height, line // spans.height, min(pixels - done, spans.width - start), 1
                )
                for sample in range(spans.samples):
                    differentiate(table, job.slopes, number, tile, sample, out)
                    for column in range(0, tile.columns, GROUP):
                        add_terms(terms + done, found, job.slopes.locator, number, tile, column, sample)
                done += tile.columns
            for i in range(count):
                sums = _doubles_at(spans.sums) + (number * count + i) * (spans.number + SPARE)
                sums[span] = _pairwise_sum(terms + i * PITCH, pixels)

    return source(loop, table=uint8)


@launch.kernel
def totals(kind: int, rank: int, dtype: DType) -> Source:
    (rows, columns), entry_at = matrix_shape(kind, rank), traced(matrix_entry, dtype=dtype)

    def loop(first: int, last: int, scratch: Pointer, job: TotalJob) -> None:
        spans = job.spans
        for task in range(first, last):
            total = _pairwise_sum(_doubles_at(spans.sums) + task * (spans.number + SPARE), spans.number)
            entry_at(job.out, task // columns // rows, task // columns % rows, task % columns)[0] = (
                total + 0.0
            ) / spans.samples

    return source(loop, scratch=uint8)
