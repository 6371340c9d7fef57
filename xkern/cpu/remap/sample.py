"""Remap's second stage: reads the taps of a table from one block of channels, and blends them.

A pixel of up to FEW_LANES channels is one lane of a vector of pixels. Pixels with more are vectors of channels.
"""

import functools
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32, uint8
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import moved
from xkern.cpu.remap.taps import BLANK, GROUP, Table, is_at_edge, tap_bit
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import rolled
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.records import deinterleave, gather_fields, interleave, padded_size
from xkern.formulas import remap as formulas
from xkern.formulas.convert import convert, convert_ties_away
from xkern.formulas.filters import FILTERS
from xkern.formulas.remap import ReadRow
from xkern.formulas.value import Value, rarely, where
from xkern.plans.remap_operations import PARTIAL_SUMS

FEW_LANES = 7
# The hardware's prefetchers lose track as the stages alternate, which costs up to half the time.
_RESULT_LEAD = 1024  # bytes
assert PARTIAL_SUMS == GROUP  # a vector of channels holds the partial sums, and a group's are transposed as a square


class Block(NamedTuple):
    """What every routine of this stage knows of its block of channels."""

    lanes: int
    first_channel: int
    channels: int  # from the first on; the map gradient ignores lanes beyond them
    strides: tuple[int, int]  # bytes along y and z
    lead: int  # bytes from a pixel's first tap to source pixels that a smooth map will soon reach


@Signature
def sample_run(table: Pointer, image: Pointer, fill: Pointer, out: Pointer, pixels: int, block: Block) -> None:
    """Writes a run of output pixels."""


@Signature
def add_slopes(
    table: Pointer, image: Pointer, fill: Pointer, upstream: Pointer, pixels: int, block: Block, sums: Pointer
) -> None:
    """Adds a run's terms to the map gradient's partial sums."""


def slack_for(side: int, dtype: DType, count: int) -> int | None:
    """The `slack` of `taps.prepare` for pixels of `count` lanes."""
    if count > FEW_LANES:
        return None
    pixel = count * dtype.itemsize
    return 0 if dtype.itemsize == 8 else -(-padded_size(side * pixel) // pixel) - side


def _blend(form: Table, read_row: ReadRow, fractions: list[Value], fields: int, sloped: bool) -> list[Value]:
    return formulas.blend(FILTERS[form.interpolation], read_row, fractions, fields, sloped, rolled, looped_from=1)


def _row_taps(form: Table, outer: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """The number and the flags of each tap of a row."""
    first = sum(tap * form.side ** (axis + 1) for axis, tap in enumerate(outer))
    bits = sum(tap_bit(axis + 1, tap) for axis, tap in enumerate(outer))
    bits = bits.astype(int32) if isinstance(bits, Value) else bits
    return [(first + tap, bits + tap_bit(0, tap)) for tap in range(form.side)]


def _across_pixels(form: Table, count: int, sloped: bool) -> tuple[Any, Any]:
    """Traced functions that `_blend` a group of pixels with `count` lanes: away from the edge, and at it."""

    def fractions(group: Pointer) -> list[Value]:
        return [form.fractions(group, axis).load(GROUP) for axis in range(form.rank)]

    @traced
    def interior(group: Pointer, image: Pointer, block: Any) -> list[Value]:
        offsets = [form.offsets(group, 0)[i] for i in range(GROUP)]
        moved(moved(image, block.lead), offsets[0]).prefetch()

        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            row = moved(image, sum(stride * tap for stride, tap in zip(block.strides, outer, strict=False)))
            found = gather_fields([moved(row, offset) for offset in offsets], form.side * count, padded=True)
            return [convert(field, form.real) for field in found]

        return _blend(form, read_row, fractions(group), count, sloped)

    @traced
    def edge(group: Pointer, image: Pointer, fill: Pointer) -> list[Value]:
        flags, fills = form.flags(group).load(GROUP), [convert(fill[i], form.real) for i in range(count)]

        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            row = []
            for tap, bits in _row_taps(form, outer):
                pixels = [moved(image, form.offsets(group, tap)[i]) for i in range(GROUP)]
                found = zip(fills, gather_fields(pixels, count, padded=False), strict=True)
                row += [where((flags & bits) == 0, convert(field, form.real), value) for value, field in found]
            return row

        blended = _blend(form, read_row, fractions(group), count, sloped)
        return blended if sloped else [where((flags & BLANK) == 0, *pair) for pair in zip(blended, fills, strict=True)]

    return interior, edge


@sample_run.routine
def sample_few(form: Table, dtype: DType, count: int) -> Source:
    interior, edge = _across_pixels(form, count, sloped=False)
    group_bytes = form.group_bytes

    @traced
    def put(out: Pointer, samples: tuple[Value, ...], pixels: Value) -> None:
        moved(out, _RESULT_LEAD).prefetch(for_writing=True)
        out.store(interleave([convert_ties_away(sample, dtype) for sample in samples]), pixels * count)

    def sample(group: Pointer, image: Pointer, fill: Pointer, out: Pointer, pixels: int, block: Block) -> None:
        while pixels > 0:
            samples = edge(group, image, fill) if is_at_edge(group) else interior(group, image, block)
            put(out, samples, pixels)
            group, out, pixels = group + group_bytes, out + GROUP * count, pixels - GROUP

    return source(sample, group=uint8, image=dtype, fill=dtype, out=dtype)


@add_slopes.routine
def slope_few(form: Table, dtype: DType, count: int) -> Source:
    """Adds to `sums`, which holds a vector of pixels for each group, partial sum and axis."""
    interior, edge = _across_pixels(form, count, sloped=True)
    group_bytes, group_sums = form.group_bytes, PARTIAL_SUMS * form.rank * GROUP

    @traced
    def add(sums: Pointer, slopes: tuple[Value, ...], upstream: Pointer, pixels: Value, block: Any) -> None:
        moved(upstream, _RESULT_LEAD).prefetch()
        factors = deinterleave(convert(upstream.load(GROUP * count, pixels * count), form.real), count)
        for lane, factor in enumerate(factors):
            for axis in range(form.rank):
                at = sums + (((block.first_channel + lane) & PARTIAL_SUMS - 1) * form.rank + axis) * GROUP
                term = factor * slopes[axis * count + lane]
                at.store(at.load(GROUP) + (where(block.channels > lane, term, 0) if lane else term))

    def slope(
        group: Pointer, image: Pointer, fill: Pointer, upstream: Pointer, pixels: int, block: Block, sums: Pointer
    ) -> None:
        while pixels > 0:
            slopes = edge(group, image, fill) if is_at_edge(group) else interior(group, image, block)
            add(sums, slopes, upstream, pixels, block)
            group, upstream, sums, pixels = (
                group + group_bytes,
                upstream + GROUP * count,
                sums + group_sums,
                pixels - GROUP,
            )

    return source(slope, group=uint8, image=dtype, fill=dtype, upstream=dtype, sums=form.real)


def _across_channels(form: Table, sloped: bool) -> tuple[Any, Any]:
    """Traced functions that find a pixel's taps, flags first, and that `_blend` eight of its channels."""

    def row_of(outer: Any, flags: Value, offsets: Pointer, image: Pointer, fill: Pointer) -> list[Pointer]:
        addresses = (
            where((flags & bits) == 0, moved(image, offsets[tap * GROUP]).address(), fill.address())
            for tap, bits in _row_taps(form, outer)
        )
        return [pointer_at(address, image.dtype) for address in addresses]

    @traced
    def find(table: Pointer, number: Value, image: Pointer, fill: Pointer) -> tuple[Any, ...]:
        """The addresses of linear taps stay in registers. Cubic ones are too many, and are found row by row."""
        group, member = table + (number >> 3) * form.group_bytes, number & GROUP - 1
        flags, pointers = form.flags(group)[member], (form.offsets(group, 0) + member, image, fill)
        fractions = [lanes.splat(form.fractions(group, axis)[member], 8) for axis in range(form.rank)]
        if form.side == 2:
            return flags, fractions, [each for tap in form.taps[::2] for each in row_of(tap[1:], flags, *pointers)]
        return flags, fractions, pointers

    @traced
    def blend(pixel: tuple[Any, ...], start: Value) -> list[Value]:
        flags, fractions, pointers = pixel

        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            known = form.side == 2
            row = [pointers[tap] for tap, _ in _row_taps(form, outer)] if known else row_of(outer, flags, *pointers)
            return [convert((tap + start).load(8), form.real) for tap in row]

        return _blend(form, read_row, fractions, 1, sloped)

    return find, blend


@sample_run.routine
def sample_many(form: Table, dtype: DType) -> Source:
    """A pixel's last vector of channels overlaps the one before."""
    find, blend = _across_channels(form, sloped=False)

    @traced
    def put(out: Pointer, pixel: tuple[Any, ...], start: Value) -> None:
        (out + start).store(convert_ties_away(blend(pixel, start)[0], dtype))

    @traced
    def put_fill(out: Pointer, fill: Pointer, start: Value) -> None:
        (out + start).store((fill + start).load(8))

    def sample(table: Pointer, image: Pointer, fill: Pointer, out: Pointer, pixels: int, block: Block) -> None:
        last = block.lanes - 8
        for number in range(pixels):
            pixel, start = find(table, number, image, fill), 0
            if pixel[0] & BLANK:
                while start < block.lanes:
                    put_fill(out, fill, min(start, last))
                    start += 8
            while start < block.lanes:
                put(out, pixel, min(start, last))
                start += 8
            out += block.lanes

    return source(sample, table=uint8, image=dtype, fill=dtype, out=dtype)


@add_slopes.routine
def slope_many(form: Table, dtype: DType) -> Source:
    """Adds to `sums`, which holds a vector of partial sums for each pixel and axis."""
    find, blend = _across_channels(form, sloped=True)
    pixel_sums = form.rank * PARTIAL_SUMS

    @traced
    def fetch(sums: Pointer) -> list[Value]:
        return [(sums + axis * PARTIAL_SUMS).load(PARTIAL_SUMS) for axis in range(form.rank)]

    @traced
    def keep(sums: Pointer, totals: tuple[Value, ...]) -> None:
        sums.store(lanes.concat(totals))

    @traced
    def add(totals: Any, pixel: tuple[Any, ...], upstream: Pointer, wanted: Value, start: Value, end: Value) -> Any:
        """Adds the channels from `wanted` up to `end`, of the eight from `start`."""
        factor, ramp = convert((upstream + start).load(8), form.real), lanes.vector(wanted, range(8), int32)

        def aligned(term: Value) -> Value:
            shifted = lanes.permute(term, ramp + (wanted - start).astype(int32))
            return where(ramp < (end - wanted).astype(int32), shifted, 0)

        terms = [factor * slope for slope in blend(pixel, start)]
        terms = [rarely(end - wanted < 8, functools.partial(aligned, term), term) for term in terms]
        return [total + term for total, term in zip(totals, terms, strict=True)]

    def slope(
        table: Pointer, image: Pointer, fill: Pointer, upstream: Pointer, pixels: int, block: Block, sums: Pointer
    ) -> None:
        end = min(block.lanes, block.channels)
        for number in range(pixels):
            pixel, totals, wanted = find(table, number, image, fill), fetch(sums), 0
            while wanted < end:
                totals = add(totals, pixel, upstream, wanted, min(wanted, block.lanes - 8), end)
                wanted += 8
            keep(sums, totals)
            upstream, sums = upstream + block.lanes, sums + pixel_sums

    return source(slope, table=uint8, image=dtype, fill=dtype, upstream=dtype, sums=form.real)


@sample_run.routine
def copy_nearest(offset: DType, piece: int, pieces: int | None) -> Source:
    """Here a lane is a byte. A pixel moves in `pieces` (None: many) of `piece` bytes, of which the last two overlap.

    With two pieces it needs a slack of one pixel.
    """
    form = Table("nearest", 2, offset, offset)
    group_bytes, unrolls = form.group_bytes, pieces is not None

    @traced
    def move(target: Pointer, origin: Pointer, start: Value | int) -> None:
        (target + start).store((origin + start).load(piece))

    @traced
    def move_group(out: Pointer, group: Pointer, image: Pointer, block: Any) -> None:
        size, pixels = block.lanes, [image + form.offsets(group, 0)[i] for i in range(GROUP)]
        (pixels[0] + block.lead).prefetch()
        (out + _RESULT_LEAD).prefetch(for_writing=True)
        for i, pixel in enumerate(pixels):
            target = out + (piece if pieces == 1 else size) * i
            if pieces == 2 and i < GROUP - 1:  # both at once: the next pixel overwrites the excess
                target.store(pixel.load(2 * piece))
            else:
                for start in (0,) if pieces == 1 else (0, size - piece):
                    move(target, pixel, start)

    @traced
    def find(group: Pointer, i: Value, image: Pointer, fill: Pointer) -> Pointer:
        found = (image + form.offsets(group, 0)[i]).address()
        return pointer_at(where((form.flags(group)[i] & BLANK) == 0, found, fill.address()), uint8)

    def copy(group: Pointer, image: Pointer, fill: Pointer, out: Pointer, pixels: int, block: Block) -> None:
        size = block.lanes
        while pixels > 0:
            if unrolls and pixels >= GROUP and not is_at_edge(group):
                move_group(out, group, image, block)
            else:
                for i in range(min(pixels, GROUP)):
                    pixel, start = find(group, i, image, fill), 0
                    while start < size - piece:
                        move(out + i * size, pixel, start)
                        start += piece
                    move(out + i * size, pixel, size - piece)
            group, out, pixels = group + group_bytes, out + GROUP * size, pixels - GROUP

    return source(copy, group=uint8, image=uint8, fill=uint8, out=uint8)
