"""Remap's data gradient. A task owns a band of source pixels in a few channels, and walks the map in order.

Its sums lie in scratch with the channels of a pixel side by side, so that a tap is one vector addition in any layout.
"""

import math
from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, bool_, int32, int64, uint8, uint16, uint64, unsigned
from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import ceil_div, moved
from xkern.cpu.remap.runs import Runs, Strides, place, runs_of, strides_of
from xkern.cpu.remap.taps import GROUP, Locator, Table, locate, prepare, tap_bit, three
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import only_if
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import deinterleave, interleave
from xkern.formulas.convert import convert
from xkern.formulas.filters import FILTERS
from xkern.formulas.value import Value, fma, maximum, minimum, where
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import CHAIN, Map, Plan

RUN = 256
# Bands are cut to this size, but into no more than _MOST_BANDS: each band walks all of a map that is not smooth.
BAND_BYTES = 1 << 20
_MOST_BANDS = 8
# Rough nanoseconds on one AVX2 core, which only decide how many threads pay: for a term and for each of its lanes, to
# clear and write a lane of a sum, and to find a pixel's span.
_TERM, _TERM_LANE, _SUM_LANE, _SPAN = 1, 0.05, 0.2, 0.8
_WIDEST = 16  # channels in a chunk: a multiple of every layout's block


@Signature
def _move_pixels(buffer: Pointer, image: Pointer, strides: Strides, pixels: int, channels: int) -> None:
    """Between an image and scratch."""


@Signature
def _find_span(table: Pointer, pixels: int, span: Pointer) -> None:
    """Writes two numbers."""


@Signature
def _add_terms(
    table: Pointer,
    pixels: int,
    upstream: Pointer,
    weights: Pointer,
    first: int,
    size: int,
    band: tuple[Pointer, Pointer, Pointer],
) -> None:
    """To the `size` source pixels from `first` on. The band is their counts, sums and totals."""


@Signature
def _join_chains(size: int, width: int, band: tuple[Pointer, Pointer, Pointer]) -> None:
    """Finishes the band's sums."""


@_move_pixels.routine
def _transfer(dtype: DType, width: int, part: int, to_image: bool) -> Source:
    """Converts `pixels` pixels of `channels` channels between an image and a buffer, where each has `width` lanes.

    In the image, up to `part` channels lie side by side, and then comes the next block. Spare lanes hold anything.
    """
    real, side = dtypes.arithmetic(dtype), min(width, GROUP)

    @traced
    def square(buffer: Pointer, image: Pointer, stride: Value, pixels: Value, channels: Value) -> None:
        """A vector of pixels in up to `side` planes. Beyond the last plane it repeats that one."""
        planes = [moved(image, minimum(channels - 1, i) * stride) for i in range(side)]
        if to_image:
            if side < GROUP:
                rows = deinterleave(buffer.load(GROUP * side), side)
            else:
                rows = lanes.transpose([(buffer + i * width).load(side) for i in range(GROUP)])
            for plane, row in reversed(list(zip(planes, rows, strict=True))):
                plane.store(convert(row, dtype), pixels)
            return
        rows = [convert(plane.load(GROUP, pixels), real) for plane in planes]
        if side < GROUP:
            buffer.store(interleave(rows))
        else:
            for i, column in enumerate(lanes.transpose(rows)):
                (buffer + i * width).store(column)

    @traced
    def pixel(buffer: Pointer, image: Pointer, count: Value) -> None:
        if to_image:
            image.store(convert(buffer.load(part), dtype), count)
        else:
            buffer.store(convert(image.load(part, count), real))

    def by_planes(buffer: Pointer, image: Pointer, strides: Strides, pixels: int, channels: int) -> None:
        for channel in range(0, channels, side):
            for start in range(0, pixels, GROUP):
                planes = moved(image, channel * strides.block) + start
                square(buffer + start * width + channel, planes, strides.block, pixels - start, channels - channel)

    itemsize = dtype.itemsize

    def by_pixels(buffer: Pointer, image: Pointer, strides: Strides, pixels: int, channels: int) -> None:
        whole = channels * itemsize == strides.pixel  # then a vector may run on into the pixels that follow
        for channel in range(0, channels, part):
            for i in range(pixels):
                count = (pixels - i) * channels if whole else channels
                pixel(buffer + i * width + channel, moved(image, i * strides.pixel), count)
            image = moved(image, strides.block)

    return source(by_planes if part == 1 else by_pixels, buffer=real, image=dtype)


def _targets(form: Table, group: Pointer) -> list[Value]:
    """Each tap's source pixels, or -1 where it reads the fill."""
    flags = form.flags(group).load(GROUP)
    bits = [sum(tap_bit(*pair) for pair in enumerate(tap)) for tap in form.taps]
    return [where((flags & mask) == 0, form.offsets(group, tap).load(GROUP), -1) for tap, mask in enumerate(bits)]


@_find_span.routine
def _span(form: Table) -> Source:
    """Finds the first and the last source pixel that a table's taps reach."""
    group_bytes, bits = form.group_bytes, unsigned(form.offset.itemsize)

    @traced
    def nothing(group: Pointer) -> tuple[Value, Value]:
        none = lanes.splat(group.target.constant(-1, form.offset), GROUP)
        return none.view(bits), none

    @traced
    def widen(ends: tuple[Value, Value], group: Pointer) -> tuple[Value, Value]:
        low, high = ends
        for targets in _targets(form, group):
            low, high = minimum(low, targets.view(bits)), maximum(high, targets)
        return low, high

    @traced
    def put(span: Pointer, ends: tuple[Value, Value]) -> None:
        for i, (end, better) in enumerate(zip(ends, (minimum, maximum), strict=True)):
            while end.lanes > 1:
                end = better(*lanes.split(end, end.lanes // 2))
            (span + i).store(end.view(form.offset).astype(int64))

    def measure(group: Pointer, pixels: int, span: Pointer) -> None:
        ends = nothing(group)
        for number in range(ceil_div(pixels, GROUP)):
            ends = widen(ends, group + number * group_bytes)
        put(span, ends)

    return source(measure, group=uint8, span=int64)


@_add_terms.routine
def _scatter(form: Table, width: int) -> Source:
    """Adds a run's terms to the band's `sums`, and moves each full chain to `totals`.

    `counts` has a pixel's number of terms; after its first full chain, CHAIN plus the number in the chain under way.
    """
    taps, group_bytes, bits = len(form.taps), form.group_bytes, unsigned(form.offset.itemsize)

    @traced
    def weigh(group: Pointer, weights: Pointer, first: Value, size: Value) -> Value:
        """Makes a group's offsets count from the band's start, and says whether any is within the band."""
        fractions = [form.fractions(group, axis).load(GROUP) for axis in range(form.rank * (taps > 1))]
        along = [FILTERS[form.interpolation].weights(fraction) for fraction in fractions]
        within = first.target.constant(False, bool_)
        for number, (tap, targets) in enumerate(zip(form.taps, _targets(form, group), strict=True)):
            factors = [each[i] for each, i in zip(along, tap, strict=False)][::-1]
            one = lanes.splat(group.target.constant(1, form.real), GROUP)
            (weights + number * GROUP).store(math.prod(factors, start=one))
            targets -= first.astype(form.offset)
            form.offsets(group, number).store(targets)
            within |= targets.view(bits) < size.astype(bits)
        return lanes.any_lane(within)

    @traced
    def add(group: Pointer, member: Value, tap: Value, weights: Pointer, factor: Value, band: Any) -> None:
        size, counts, sums, totals = band
        target = form.offsets(group, tap)[member].view(bits).astype(int64)
        with only_if(target.view(uint64) < size.view(uint64), likely=True):
            at, count = sums + target * width, counts[target] + 1
            total = fma(weights[tap * GROUP + member], factor, at.load(width))
            at.store(total)
            counts[target] = count
            with only_if((count & CHAIN - 1) == 0, likely=False):
                kept = totals + target * width
                kept.store(where(count == CHAIN, total, kept.load(width) + total))
                at.store(lanes.splat(total.like(0), width))
                counts[target] = CHAIN

    unrolled = min(taps, 4)

    @traced
    def add_some(group: Pointer, member: Value, tap: Value, weights: Pointer, upstream: Pointer, band: Any) -> None:
        factor = upstream.load(width)
        for i in range(unrolled):
            add(group, member, tap + i, weights, factor, band)

    def scatter(
        group: Pointer,
        pixels: int,
        upstream: Pointer,
        weights: Pointer,
        first: int,
        size: int,
        counts: Pointer,
        sums: Pointer,
        totals: Pointer,
    ) -> None:
        for start in range(0, pixels, GROUP):
            if weigh(group, weights, first, size):
                for member in range(min(GROUP, pixels - start)):
                    factor = upstream + (start + member) * width
                    for tap in range(0, taps, unrolled):
                        add_some(group, member, tap, weights, factor, (size, counts, sums, totals))
            group += group_bytes

    real = form.real
    return source(scatter, group=uint8, upstream=real, weights=real, counts=uint16, sums=real, totals=real)


@_join_chains.routine
def _join(real: DType) -> Source:
    """Adds the full chains to the one under way, for the few pixels that have any."""

    @traced
    def any_full(counts: Pointer) -> Value:
        return lanes.any_lane(counts.load(16) >= CHAIN)

    def join(size: int, width: int, counts: Pointer, sums: Pointer, totals: Pointer) -> None:
        for start in range(0, size, 16):
            if any_full(counts + start):
                for pixel in range(start, start + 16):
                    if counts[pixel] >= CHAIN:
                        for i in range(pixel * width, (pixel + 1) * width):
                            sums[i] = totals[i] + sums[i]

    return source(join, counts=uint16, sums=real, totals=real)


@launch.kernel
def _spans() -> Source:
    def loop(
        first: int,
        last: int,
        table: Pointer,
        parts: tuple[Pointer, Pointer, Pointer],
        spans: Pointer,
        locator: Locator,
        runs: Runs,
        measure: int,
    ) -> None:
        for task in range(first, last):
            pixel, count, _ = place(runs, task % runs.number, Strides(0, 0, 0, 0))
            locate(locator, table, parts, task // runs.number, pixel, count)
            _find_span(measure, table, count, spans + 2 * task)

    return source(loop, table=uint8, parts=uint8, spans=int64)


class Side(NamedTuple):
    """How `grad_out` or the result lies in memory."""

    transfer: int
    strides: Strides
    chunk: int  # bytes from one chunk of channels to the next
    line_length: int


class Work(NamedTuple):
    """A task is one band of one chunk of `width` channels of one image."""

    bands: int
    band_size: int
    source_pixels: int
    channels: int
    chunks: int
    width: int
    pixel_bytes: int
    shared: int
    scatter: int
    join: int


class Scratch(NamedTuple):
    """Where each part starts. The table of taps comes first."""

    upstream: int
    weights: int
    counts: int
    sums: int
    totals: int


@traced
def clear(at: Pointer) -> None:
    """Zeroes 64 bytes."""
    at.view(int32).store(lanes.splat(at.target.constant(0, int32), 16))


@launch.kernel
def _bands() -> Source:
    def loop(
        first: int,
        last: int,
        table: Pointer,
        parts: tuple[Pointer, Pointer, Pointer],
        upstream: Pointer,
        out: Pointer,
        spans: Pointer,
        locator: Locator,
        runs: Runs,
        read: Side,
        written: Side,
        work: Work,
        at: Scratch,
    ) -> None:
        staged, band = table + at.upstream, (table + at.counts, table + at.sums, table + at.totals)
        for task in range(first, last):
            low, rest = task % work.bands * work.band_size, task // work.bands
            n, chunk = divmod(rest, work.chunks)
            high, image = min(low + work.band_size, work.source_pixels), 0 if work.shared else n
            channels = min(work.width, work.channels - chunk * work.width)
            for start in range(at.counts, at.totals, 64):
                clear(table + start)
            origin = upstream + n * read.strides.image + chunk * read.chunk
            for run in range(runs.number):
                span = 2 * (image * runs.number + run)
                if work.bands == 1 or (spans[span] < high and spans[span + 1] >= low):
                    pixel, count, offset = place(runs, run, read.strides)
                    locate(locator, table, parts, image, pixel, count)
                    _move_pixels(read.transfer, staged, origin + offset, read.strides, count, channels)
                    _add_terms(work.scatter, table, count, staged, table + at.weights, low, high - low, band)
            _join_chains(work.join, high - low, work.width, band)
            target, pixel = out + n * written.strides.image + chunk * written.chunk, low
            while pixel < high:
                line, start = divmod(pixel, written.line_length)
                count = min(high - pixel, written.line_length - start, RUN)
                offset, sums = (
                    line * written.strides.line + start * written.strides.pixel,
                    (pixel - low) * work.pixel_bytes,
                )
                _move_pixels(written.transfer, band[1] + sums, target + offset, written.strides, count, channels)
                pixel += count

    return source(loop, table=uint8, parts=uint8, upstream=uint8, out=uint8, spans=int64)


def _side(image: View, width: int, to_image: bool) -> Side:
    sizes, strides = Axes(*image.shape), strides_of(image)
    if sizes.block > 1:
        part, chunk = sizes.lane, width // sizes.lane * strides.block
    else:
        part, chunk = width, width * image.dtype.itemsize
    transfer = _transfer(image.dtype, width, part, to_image)
    return Side(transfer.address, strides, chunk, runs_of(image, RUN).line_length)


def backward_data(plan: Plan, given: Map, upstream: View, out: View) -> Steps:
    sizes, real = Axes(*out.shape), dtypes.arithmetic(out.dtype)
    form, locator = prepare(plan, given, real, (1, sizes.w, sizes.w * sizes.h), None)
    channels = sizes.block * sizes.lane
    width = min(_WIDEST, 1 << (channels - 1).bit_length())
    chunks, pixels, pixel_bytes = ceil_div(channels, width), math.prod(plan.source_size), width * real.itemsize
    whole = sizes.n * chunks
    nanoseconds = whole * (given.pixels * plan.taps * (_TERM + _TERM_LANE * width) + pixels * _SUM_LANE * width)
    bands = max(-(-launch.threads_for(nanoseconds) // whole), min(_MOST_BANDS, pixels * pixel_bytes // BAND_BYTES))
    band_size = ceil_div(pixels, bands)
    bands, runs, parts = ceil_div(pixels, band_size), runs_of(upstream, RUN), three(given.parts)

    table_bytes, spans = runs.length // GROUP * form.group_bytes, None
    if bands > 1:
        spans = temporary((given.images, runs.number, 2), int64, out.place)
        arguments = parts, spans, locator, runs, _span(form).address
        yield _spans().launch(
            given.images * runs.number, given.images * given.pixels * _SPAN, *arguments, scratch=table_bytes
        )

    padded, ends = band_size + 16, [0]  # vectors of pixels may run past the band's end
    band_bytes = padded * pixel_bytes
    weight_bytes = plan.taps * GROUP * real.itemsize
    for size in (table_bytes, runs.length * pixel_bytes, weight_bytes, padded * 2, band_bytes, band_bytes):
        ends.append(ends[-1] + size + -size % 64)
    routines = _scatter(form, width).address, _join(real).address
    work = Work(bands, band_size, pixels, channels, chunks, width, pixel_bytes, given.images == 1, *routines)
    sides = _side(upstream, width, to_image=False), _side(out, width, to_image=True)
    arrays = parts, upstream, out, spans
    yield _bands().launch(
        whole * bands, nanoseconds, *arrays, locator, runs, *sides, work, Scratch(*ends[1:6]), scratch=ends[6]
    )
