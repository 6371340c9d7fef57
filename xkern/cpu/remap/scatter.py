"""Remap's data gradient. A task owns a band of source pixels in a few channels, and walks the positions in order.

Its sums lie in scratch with the channels of a pixel side by side, so that a tap is one vector addition in any layout.
"""

import functools
import operator
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int64, uint8, uint16, uint64, unsigned
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import bytes_at, ceil_div, clear, words_at
from xkern.cpu.remap.table import ALL_BLANK, Table, group_flags, tap_bits
from xkern.cpu.remap.taps import Locator, locate, samples_of
from xkern.cpu.remap.tiles import (
    CACHE_LINE,
    GROUP,
    Strided,
    Walk,
    groups_in,
    offset_of,
    plane_at,
    tile_at,
)
from xkern.cpu.remap.transfer import Pitches, move_pixels
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import only_if
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, fma, maximum, minimum, quotient, where
from xkern.plans.remap_operations import CHAIN

PIECE = 256  # pixels that are moved at once
STRETCH = 32  # pixels whose counts are looked at together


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


def targets_of(form: Table, group: Pointer, row: Value) -> list[Value]:
    """The source pixels of each tap of a row, or -1 where it reads the fill."""
    flags, found = form.flags(group).load(GROUP), []
    for tap in range(form.side):
        taps = tap, *_row_taps(form, row)
        offsets = functools.reduce(operator.add, [each.load(GROUP) for each in form.summands(group, taps)])
        found.append(where((flags & tap_bits(taps)) == 0, offsets, -1))
    return found


@_find_span.routine
def span_finder(form: Table) -> Source:
    """Finds the first and the last source pixel that a table's taps reach."""
    group_bytes, rows, bits = form.group_bytes, form.side ** (form.rank - 1), unsigned(form.offset.itemsize)

    @traced
    def nothing(group: Pointer) -> tuple[Value, Value]:
        none = lanes.splat(group.target.constant(-1, form.offset), GROUP)
        return none.view(bits), none

    @traced
    def widen(ends: tuple[Value, Value], group: Pointer, row: Value) -> tuple[Value, Value]:
        low, high = ends
        for targets in targets_of(form, group, row):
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
def term_adder(form: Table, width: int, skips_idle: bool) -> Source:
    """Adds a row's terms to the band's `sums`, and moves each full chain to `totals`.

    `counts` has a pixel's number of terms; after its first full chain, CHAIN plus the number in the chain under way.
    """
    taps, group_bytes, bits = len(form.taps), form.group_bytes, unsigned(form.offset.itemsize)
    rows, unrolled = taps // form.side, 4 if form.side == 2 else form.side
    piece = width & -width  # LLVM takes a vector of any other length than a power of two apart
    pieces = range(0, width, piece)

    @traced
    def weigh(group: Pointer, row: Value, kept: Any, samples: Value, first: Value, size: Value) -> Value:
        """Keeps a row's weights, and its targets counted from the band's start. Says whether any is within the band."""
        along, outer, within = form.weights(group, group)[0], 1 / samples.astype(form.real), []
        for axis, number in reversed(list(enumerate(_row_taps(form, row), 1))):
            if form.is_wide:
                outer *= form.factors(group, axis, number).load(GROUP)
            else:
                outer *= where(number == 0, along[axis][0], along[axis][-1])
        for tap, targets in enumerate(targets_of(form, group, row)):
            slot, targets = (row * form.side + tap) * GROUP, targets - first.astype(form.offset)
            weights = lanes.splat(outer * along[0][tap], GROUP)
            targets = where(weights == 0, -1, targets) if skips_idle else targets
            (kept[0] + slot).store(targets)
            (kept[1] + slot).store(weights)
            within.append(targets.view(bits) < size.astype(bits))
        return lanes.any_lane(functools.reduce(operator.or_, within))

    def add(target: Value, weight: Value, factors: list[Value], band: Any) -> None:
        size, counts, sums, totals = band
        with only_if(target.view(uint64) < size.view(uint64), likely=True):
            at, count = sums + target * width, counts[target] + 1
            parts = {i: fma(weight, factor, (at + i).load(piece)) for i, factor in zip(pieces, factors, strict=True)}
            for i, total in parts.items():
                (at + i).store(total)
            counts[target] = count
            with only_if((count & CHAIN - 1) == 0, likely=False):
                for i, total in parts.items():
                    kept = totals + (target * width + i)
                    kept.store(where(count == CHAIN, total, kept.load(piece) + total))
                    (at + i).store(lanes.splat(total.like(0), piece))
                counts[target] = CHAIN

    @traced
    def add_some(kept: Any, member: Value, tap: Value, upstream: Pointer, band: Any) -> None:
        factors = [(upstream + i).load(piece) for i in pieces]
        for i in range(unrolled):
            slot = (tap + i) * GROUP + member
            add(kept[0][slot].view(bits).astype(int64), kept[1][slot], factors, band)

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
def chain_joiner(real: DType) -> Source:
    """Adds the full chains to the one under way, for the few pixels that have any."""

    @traced
    def any_full(counts: Pointer) -> Value:
        return lanes.any_lane(counts.load(STRETCH) >= CHAIN)

    def join(size: int, width: int, counts: Pointer, sums: Pointer, totals: Pointer) -> None:
        for start in range(0, size, STRETCH):
            if any_full(counts + start):
                for pixel in range(start, start + STRETCH):
                    if counts[pixel] >= CHAIN:
                        for i in range(pixel * width, (pixel + 1) * width):
                            sums[i] = totals[i] + sums[i]

    return source(join, counts=uint16, sums=real, totals=real)


class SpanJob(NamedTuple):
    locator: Locator
    walk: Walk
    spans: int  # their address: two for each tile of each sample that each map may have
    measure: int


@launch.kernel
def find_spans() -> Source:
    def loop(first: int, last: int, table: Pointer, job: SpanJob) -> None:
        for task in range(first, last):
            rest, tile = task // job.walk.tiles, tile_at(job.walk, task % job.walk.tiles)
            number, sample = divmod(rest, job.locator.pixel_samples)
            if sample < samples_of(job.locator, number):
                locate(table, job.locator, number, tile, sample)
                _find_span(job.measure, table, tile.rows * groups_in(tile.columns), words_at(job.spans) + 2 * task)

    return source(loop, table=uint8)


class Moved(NamedTuple):
    """`grad_out` or the result, with the routine that moves its pixels."""

    routine: int
    at: Strided
    part: int  # of a chunk's channels, that lie side by side
    itemsize: int


class Work(NamedTuple):
    """A task is one band of one chunk of `width` channels of one image."""

    bands: int
    band_size: int
    source_pixels: int
    row_length: int  # of the result, or all its pixels if its rows have no gaps
    height: int
    channels: int
    chunks: int
    width: int
    pixel_bytes: int
    group_bytes: int
    scatter: int
    join: int
    is_sparse: int  # then zeroing a whole band at once beats zeroing what lies between its terms


class Results(NamedTuple):
    """Which images of `grad_out` belong to each image of the source."""

    number: int
    per_image: int  # without an index
    firsts: int  # with one, the address of each image's first
    nexts: int  # and of each one's next, which is `number` for the last
    share_positions: int


class Scratch(NamedTuple):
    """Where each part starts, after a cache line that says whether the band is clear. The table of taps comes first."""

    upstream: int
    targets: int
    weights: int
    counts: int
    sums: int
    totals: int
    end: int


class BandJob(NamedTuple):
    positions: SpanJob
    read: Moved
    written: Moved
    work: Work
    results: Results
    at: Scratch


@inline
def _add_result(table: Pointer, job: BandJob, result: int, channel: int, channels: int, low: int, high: int) -> None:
    (locator, walk, spans, _), work, read, at = job.positions, job.work, job.read, job.at
    band, kept = (table + at.counts, table + at.sums, table + at.totals), (table + at.targets, table + at.weights)
    number, upstream = 0 if job.results.share_positions else result, plane_at(read.at, result, channel)
    samples = samples_of(locator, number)
    for step in range(samples * walk.tiles):
        span = words_at(spans) + 2 * (number * locator.pixel_samples * walk.tiles + step)
        if work.bands == 1 or (span[0] < high and span[1] >= low):
            tile = tile_at(walk, step % walk.tiles)
            locate(table, locator, number, tile, step // walk.tiles)
            for row in range(tile.rows):
                factors, staged = bytes_at(upstream + offset_of(read.at, tile) + row * read.at.y), table + at.upstream
                move_pixels(read.routine, staged, factors, Pitches(read.at.block, read.at.x), tile.columns, channels)
                groups = table + row * groups_in(tile.columns) * work.group_bytes
                _add_terms(work.scatter, groups, tile.columns, staged, kept, samples, low, high - low, band)


def _any_terms(counts: Pointer, pixels: int) -> Value:
    found = [(counts.view(uint16) + start).load(STRETCH) for start in range(0, pixels, STRETCH)]
    return lanes.any_lane(functools.reduce(operator.or_, found) != 0)


_has_terms, _piece_has_terms = traced(_any_terms, pixels=STRETCH), traced(_any_terms, pixels=PIECE)


@inline
def _write_zeros(at: Pointer, out: Moved, pixels: int, channels: int) -> None:
    """Does what moving the sums of pixels without terms would do."""
    size = min(channels, out.part) * out.itemsize
    runs, size = (1, size * pixels) if size == out.at.x else (pixels, size)
    for block in range(ceil_div(channels, out.part)):
        for run in range(runs):
            clear(at + block * out.at.block + run * out.at.x, size)


@inline
def _write_run(job: BandJob, target: int, channels: int, first: int, end: int, sums: Pointer, has_terms: bool) -> None:
    """Writes these pixels of the result, from their `sums` or as zeros."""
    work, out, pixel = job.work, job.written.at, first
    while pixel < end:
        x, offset = pixel, 0
        if pixel >= work.row_length:  # few results have gaps, and dividing takes as long as a short run
            row, x = divmod(pixel, work.row_length)
            offset = row // work.height * out.z + row % work.height * out.y
        at, count = bytes_at(target + offset + x * out.x), min(end - pixel, work.row_length - x)
        if has_terms:
            own = sums + (pixel - first) * work.pixel_bytes
            move_pixels(job.written.routine, own, at, Pitches(out.block, out.x), count, channels)
        else:
            _write_zeros(at, job.written, count, channels)
        pixel += count


@inline
def _write_band(table: Pointer, job: BandJob, target: int, channels: int, low: int, high: int) -> None:
    """Takes the stretches that have terms in turn with those that have none, and leaves all counts and sums 0."""
    work, at, size, done = job.work, job.at, high - low, 0
    counts, sums = table + at.counts, table + at.sums
    if work.is_sparse:
        _write_run(job, target, channels, low, high, sums, False)
    while done < size:
        start = done
        while start + PIECE <= size and not _piece_has_terms(counts + 2 * start):
            start += PIECE
        while start < size and not _has_terms(counts + 2 * start):
            start += STRETCH
        if not work.is_sparse:
            _write_run(job, target, channels, low + done, min(low + start, high), sums, False)
        if start >= size:
            return
        done, own = start + STRETCH, sums + start * work.pixel_bytes
        while done < min(size, start + PIECE) and _has_terms(counts + 2 * done):
            done += STRETCH
        _join_chains(work.join, done - start, work.width, (counts + 2 * start, own, own + (at.totals - at.sums)))
        _write_run(job, target, channels, low + start, min(low + done, high), own, True)
        clear(counts + 2 * start, 2 * (done - start))
        clear(own, (done - start) * work.pixel_bytes)


@launch.kernel
def sum_bands() -> Source:
    def loop(first: int, last: int, scratch: Pointer, job: BandJob) -> None:
        work, results, at, table = job.work, job.results, job.at, scratch + CACHE_LINE
        if not scratch[0]:  # each task leaves them as it needs them
            clear(table + at.counts, at.totals - at.counts)
            scratch[0] = 1
        for task in range(first, last):
            low, rest = task % work.bands * work.band_size, task // work.bands
            n, channel = rest // work.chunks, rest % work.chunks * work.width
            high, channels = min(low + work.band_size, work.source_pixels), min(work.width, work.channels - channel)
            result, end = (
                (words_at(results.firsts)[n], results.number) if results.firsts else (n, n + results.per_image)
            )
            while result < end:
                _add_result(table, job, result, channel, channels, low, high)
                result = words_at(results.nexts)[result] if results.firsts else result + 1
            _write_band(table, job, plane_at(job.written.at, n, channel), channels, low, high)

    return source(loop, scratch=uint8)
