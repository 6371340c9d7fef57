"""Remap's data gradient. A task owns a band of source pixels in a few channels, and walks the positions in order.

Its sums lie in scratch with the channels of a pixel side by side, so that a tap is one vector addition in any layout.
"""

import functools
import itertools
import math
import operator
from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, int64, uint8, uint16, uint64, unsigned
from xkern.core.integers import ceil_div, round_up
from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import bytes_at
from xkern.cpu.remap.table import ALL_BLANK, Table, group_flags, tap_bits
from xkern.cpu.remap.taps import Locator, gradient_locator, locate
from xkern.cpu.remap.tiles import (
    CLEARED_BYTES,
    GROUP,
    Strided,
    Tile,
    Walk,
    clear,
    is_one_row,
    offset_of,
    plane_at,
    strided,
    three,
    tile_at,
    walk_of,
)
from xkern.cpu.remap.transfer import Pitches, move_pixels, transfer
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import only_if
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, fma, maximum, minimum, quotient, where
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import CHAIN, Plan, Positions

_TILE = 256  # pixels
# Bands are cut to this size, but into no more than _MOST_BANDS: each band walks all of a map that is not smooth.
BAND_BYTES = 1 << 20
_MOST_BANDS = 8
# Rough nanoseconds on one Zen 3 core, which only decide how many threads pay: for a term and for each of its lanes, to
# clear and write a lane of a sum, and to find a pixel's span.
_TERM, _TERM_LANE, _SUM_LANE, _SPAN = 1, 0.05, 0.2, 0.8
_WIDEST = 16  # channels in a chunk: a multiple of every layout's block
_COUNTS = 16  # pixels whose counts are looked at together


@Signature
def _find_span(table: Pointer, groups: int, span: Pointer) -> None:
    """Writes two numbers."""


@Signature
def _add_terms(
    table: Pointer,
    pixels: int,
    upstream: Pointer,
    taps: tuple[Pointer, Pointer],
    samples: int,
    first: int,
    size: int,
    band: tuple[Pointer, Pointer, Pointer],
) -> None:
    """Of a row, to the `size` source pixels from `first` on. The band is their counts, sums and totals.

    `taps` has room for a group's targets and weights.
    """


@Signature
def _join_chains(size: int, width: int, band: tuple[Pointer, Pointer, Pointer]) -> None:
    """Finishes the band's sums."""


def _row_taps(form: Table, row: Value) -> tuple[Value, ...]:
    """The numbers along y and z of a row of taps."""
    z = quotient(row, form.side)
    return (row - z * form.side, z)[: form.rank - 1]


def _targets(form: Table, group: Pointer, row: Value) -> list[Value]:
    """The source pixels of each tap of a row, or -1 where it reads the fill."""
    flags, found = form.flags(group).load(GROUP), []
    for tap in range(form.side):
        taps = tap, *_row_taps(form, row)
        offsets = functools.reduce(operator.add, [each.load(GROUP) for each in form.summands(group, taps)])
        found.append(where((flags & tap_bits(taps)) == 0, offsets, -1))
    return found


@_find_span.routine
def _span(form: Table) -> Source:
    """Finds the first and the last source pixel that a table's taps reach."""
    group_bytes, rows, bits = form.group_bytes, form.side ** (form.rank - 1), unsigned(form.offset.itemsize)

    @traced
    def nothing(group: Pointer) -> tuple[Value, Value]:
        none = lanes.splat(group.target.constant(-1, form.offset), GROUP)
        return none.view(bits), none

    @traced
    def widen(ends: tuple[Value, Value], group: Pointer, row: Value) -> tuple[Value, Value]:
        low, high = ends
        for targets in _targets(form, group, row):
            low, high = minimum(low, targets.view(bits)), maximum(high, targets)
        return low, high

    @traced
    def put(span: Pointer, ends: tuple[Value, Value]) -> None:
        for i, (end, better) in enumerate(zip(ends, (minimum, maximum), strict=True)):
            while end.lanes > 1:
                end = better(*lanes.split(end, end.lanes // 2))
            (span + i).store(end.view(form.offset).astype(int64))

    def measure(group: Pointer, groups: int, span: Pointer) -> None:
        ends = nothing(group)
        for number in range(groups):
            for row in range(rows):
                ends = widen(ends, group + number * group_bytes, row)
        put(span, ends)

    return source(measure, group=uint8, span=int64)


@_add_terms.routine
def _scatter(form: Table, width: int) -> Source:
    """Adds a row's terms to the band's `sums`, and moves each full chain to `totals`.

    `counts` has a pixel's number of terms; after its first full chain, CHAIN plus the number in the chain under way.
    """
    taps, group_bytes, bits = len(form.taps), form.group_bytes, unsigned(form.offset.itemsize)
    rows, unrolled = taps // form.side, 4 if form.side == 2 else form.side

    @traced
    def weigh(group: Pointer, row: Value, kept: Any, samples: Value, first: Value, size: Value) -> Value:
        """Keeps a row's weights, and its targets counted from the band's start. Says whether any is within the band."""
        along, outer, within = form.weights(group)[0], 1 / samples.astype(form.real), []
        for axis, tap in reversed(list(enumerate(_row_taps(form, row), 1))):
            outer *= (
                form.factors(group, axis, tap).load(GROUP)
                if form.is_wide
                else where(tap == 0, along[axis][0], along[axis][-1])
            )
        for tap, targets in enumerate(_targets(form, group, row)):
            slot, targets = (row * form.side + tap) * GROUP, targets - first.astype(form.offset)
            (kept[0] + slot).store(targets)
            (kept[1] + slot).store(lanes.splat(outer * along[0][tap], GROUP))
            within.append(targets.view(bits) < size.astype(bits))
        return lanes.any_lane(functools.reduce(operator.or_, within))

    def add(target: Value, weight: Value, factor: Value, band: Any) -> None:
        size, counts, sums, totals = band
        with only_if(target.view(uint64) < size.view(uint64), likely=True):
            at, count = sums + target * width, counts[target] + 1
            total = fma(weight, factor, at.load(width))
            at.store(total)
            counts[target] = count
            with only_if((count & CHAIN - 1) == 0, likely=False):
                kept = totals + target * width
                kept.store(where(count == CHAIN, total, kept.load(width) + total))
                at.store(lanes.splat(total.like(0), width))
                counts[target] = CHAIN

    @traced
    def add_some(kept: Any, member: Value, tap: Value, upstream: Pointer, band: Any) -> None:
        factor = upstream.load(width)
        for i in range(unrolled):
            slot = (tap + i) * GROUP + member
            add(kept[0][slot].view(bits).astype(int64), kept[1][slot], factor, band)

    def scatter(
        group: Pointer,
        pixels: int,
        upstream: Pointer,
        targets: Pointer,
        weights: Pointer,
        samples: int,
        first: int,
        size: int,
        counts: Pointer,
        sums: Pointer,
        totals: Pointer,
    ) -> None:
        for start in range(0, pixels, GROUP):
            is_within = False
            for row in range(0 if group_flags(group) & ALL_BLANK else rows):
                is_within |= weigh(group, row, (targets, weights), samples, first, size)
            for member in range(min(GROUP, pixels - start) if is_within else 0):
                factor = upstream + (start + member) * width
                for tap in range(0, taps, unrolled):
                    add_some((targets, weights), member, tap, factor, (size, counts, sums, totals))
            group += group_bytes

    real = form.real
    return source(
        scatter, group=uint8, upstream=real, targets=form.offset, weights=real, counts=uint16, sums=real, totals=real
    )


@_join_chains.routine
def _join(real: DType) -> Source:
    """Adds the full chains to the one under way, for the few pixels that have any."""

    @traced
    def any_full(counts: Pointer) -> Value:
        return lanes.any_lane(counts.load(_COUNTS) >= CHAIN)

    def join(size: int, width: int, counts: Pointer, sums: Pointer, totals: Pointer) -> None:
        for start in range(0, size, _COUNTS):
            if any_full(counts + start):
                for pixel in range(start, start + _COUNTS):
                    if counts[pixel] >= CHAIN:
                        for i in range(pixel * width, (pixel + 1) * width):
                            sums[i] = totals[i] + sums[i]

    return source(join, counts=uint16, sums=real, totals=real)


@launch.kernel
def _spans() -> Source:
    def loop(
        first: int, last: int, table: Pointer, spans: Pointer, locator: Locator, walk: Walk, samples: int, measure: int
    ) -> None:
        for task in range(first, last):
            rest, tile = task // walk.tiles, tile_at(walk, task % walk.tiles)
            locate(table, locator, rest // samples, tile, rest % samples)
            _find_span(measure, table, tile.rows * ((tile.columns + GROUP - 1) // GROUP), spans + 2 * task)

    return source(loop, table=uint8, spans=int64)


@launch.kernel
def _link_results() -> Source:
    """Makes a list, in order, of the results that each image has: `firsts` has its start, and `nexts` its links."""

    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        firsts: Pointer,
        nexts: Pointer,
        index: Pointer,
        results: int,
        images: int,
    ) -> None:
        for image in range(images):
            firsts[image] = results
        for result in range(results - 1, -1, -1):
            if 0 <= index[result] < images:
                nexts[result] = firsts[index[result]]
                firsts[index[result]] = result

    return source(loop, scratch=uint8, firsts=int64, nexts=int64, index=int64)


class Moved(NamedTuple):
    """`grad_out` or the result, with the routine that moves its pixels."""

    routine: int
    at: Strided


class Work(NamedTuple):
    """A task is one band of one chunk of `width` channels of one image."""

    bands: int
    band_size: int
    source_pixels: int
    row_length: int  # of the result, or all its pixels if its rows have no gaps
    channels: int
    chunks: int
    width: int
    pixel_bytes: int
    group_bytes: int
    samples: int
    results: int
    results_per_image: int  # without an index
    shares_positions: int
    scatter: int
    join: int


class Scratch(NamedTuple):
    """Where each part starts. The table of taps comes first."""

    upstream: int
    targets: int
    weights: int
    counts: int
    sums: int
    totals: int
    end: int


@inline
def _add_tile(
    table: Pointer, tile: Tile, upstream: int, channels: int, low: int, high: int, read: Moved, work: Work, at: Scratch
) -> None:
    band, kept = (table + at.counts, table + at.sums, table + at.totals), (table + at.targets, table + at.weights)
    for row in range(tile.rows):
        factors = bytes_at(upstream + offset_of(read.at, tile) + row * read.at.y)
        move_pixels(
            read.routine, table + at.upstream, factors, Pitches(read.at.block, read.at.x), tile.columns, channels
        )
        groups = table + row * ((tile.columns + GROUP - 1) // GROUP) * work.group_bytes
        _add_terms(work.scatter, groups, tile.columns, table + at.upstream, kept, work.samples, low, high - low, band)


@launch.kernel
def _bands() -> Source:
    def loop(
        first: int,
        last: int,
        table: Pointer,
        spans: Pointer,
        firsts: Pointer,
        nexts: Pointer,
        locator: Locator,
        walk: Walk,
        read: Moved,
        written: Moved,
        work: Work,
        at: Scratch,
    ) -> None:
        has_index, band = locator.picks.address != 0, (table + at.counts, table + at.sums, table + at.totals)
        for task in range(first, last):
            low, rest = task % work.bands * work.band_size, task // work.bands
            n, channel = rest // work.chunks, rest % work.chunks * work.width
            high, channels = min(low + work.band_size, work.source_pixels), min(work.width, work.channels - channel)
            clear(table + at.counts, at.totals - at.counts)
            result, end = (firsts[n], work.results) if has_index else (n, n + work.results_per_image)
            while result < end:
                number, upstream = 0 if work.shares_positions else result, plane_at(read.at, result, channel)
                for step in range(work.samples * walk.tiles):
                    span = 2 * (number * work.samples * walk.tiles + step)
                    if work.bands == 1 or (spans[span] < high and spans[span + 1] >= low):
                        tile = tile_at(walk, step % walk.tiles)
                        locate(table, locator, number, tile, step // walk.tiles)
                        _add_tile(table, tile, upstream, channels, low, high, read, work, at)
                result = nexts[result] if has_index else result + 1
            _join_chains(work.join, high - low, work.width, band)
            target, pixel, pitches = plane_at(written.at, n, channel), low, Pitches(written.at.block, written.at.x)
            while pixel < high:
                row, start = divmod(pixel, work.row_length)
                count, sums = (
                    min(high - pixel, work.row_length - start, _TILE),
                    band[1] + (pixel - low) * work.pixel_bytes,
                )
                move_pixels(
                    written.routine,
                    sums,
                    bytes_at(target + row * written.at.y + start * written.at.x),
                    pitches,
                    count,
                    channels,
                )
                pixel += count

    return source(loop, table=uint8, spans=int64, firsts=int64, nexts=int64)


def _moved(image: View, width: int, to_image: bool) -> Moved:
    sizes = Axes(*image.shape)
    return Moved(
        transfer(image.dtype, width, sizes.lane if sizes.block > 1 else width, to_image).address, strided(image)
    )


def _scratch(form: Table, walk: Walk, band_size: int, pixel_bytes: int) -> Scratch:
    padded, taps = band_size + _COUNTS, len(form.taps) * GROUP  # vectors of pixels may run past the band's end
    sizes = [walk.groups * form.group_bytes, round_up(walk.columns, GROUP) * pixel_bytes]
    sizes += [taps * form.offset.itemsize, taps * form.real.itemsize]
    sizes += [padded * uint16.itemsize, padded * pixel_bytes, padded * pixel_bytes]
    return Scratch(*itertools.accumulate(round_up(size, CLEARED_BYTES) for size in sizes))


def _band_size(pixels: int, pixel_bytes: int, tasks: int, nanoseconds: float) -> int:
    """`tasks` is how many there would be with one band."""
    by_threads = ceil_div(launch.threads_for(nanoseconds), tasks)
    return ceil_div(pixels, max(by_threads, min(_MOST_BANDS, pixels * pixel_bytes // BAND_BYTES)))


def backward_data(plan: Plan, given: Positions, upstream: View, out: View) -> Steps:
    sizes, results, real = Axes(*out.shape), upstream.shape[0], dtypes.arithmetic(out.dtype)
    form, locator = gradient_locator(plan, given, sizes.n, real, (1, sizes.w, sizes.w * sizes.h), None, sloped=False)
    channels, samples, walk = sizes.block * sizes.lane, plan.pixel_samples, walk_of(plan, given, upstream, _TILE)
    width = min(_WIDEST, 1 << (channels - 1).bit_length())
    chunks, pixels, pixel_bytes = ceil_div(channels, width), math.prod(plan.source_size), width * real.itemsize
    terms = results * plan.output_pixels * samples * plan.taps
    nanoseconds = chunks * (terms * (_TERM + _TERM_LANE * width) + sizes.n * pixels * _SUM_LANE * width)
    band_size = _band_size(pixels, pixel_bytes, sizes.n * chunks, nanoseconds)
    bands, scratch = ceil_div(pixels, band_size), _scratch(form, walk, band_size, pixel_bytes)

    spans = firsts = nexts = None
    if bands > 1:
        spans = temporary((given.images, samples, walk.tiles, 2), int64, out.place)
        arguments, located = (
            (spans, locator, walk, samples, _span(form).address),
            given.images * samples * plan.output_pixels,
        )
        yield _spans().launch(spans.size // 2, located * _SPAN, *arguments, scratch=scratch.upstream)
    if given.index is not None:
        firsts, nexts = (temporary((count,), int64, out.place) for count in (sizes.n, results))
        yield _link_results().launch(1, 0, firsts, nexts, given.index, results, sizes.n)

    read, written = _moved(upstream, width, to_image=False), _moved(out, width, to_image=True)
    if sizes.h == 1:  # its rows are evenly spaced, but here only the slices say how
        written = written._replace(at=written.at._replace(y=written.at.z))
    work = Work(
        bands,
        band_size,
        pixels,
        row_length=pixels if is_one_row(strided(out), three(plan.source_size, 1)) else sizes.w,
        channels=channels,
        chunks=chunks,
        width=width,
        pixel_bytes=pixel_bytes,
        group_bytes=form.group_bytes,
        samples=samples,
        results=results,
        results_per_image=results if sizes.n == 1 else 1,
        shares_positions=given.images == 1,
        scatter=_scatter(form, width).address,
        join=_join(real).address,
    )
    arrays = spans, firsts, nexts, locator, walk, read, written
    yield _bands().launch(sizes.n * chunks * bands, nanoseconds, *arrays, work, scratch, scratch=scratch.end)
