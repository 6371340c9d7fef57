"""The gradient for the positions of a tile: its taps' slopes times `grad_out`, summed over channels and images."""

import functools
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32, uint8
from xkern.cpu.epilogue import Patch
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import address, bytes_at, clear, moved
from xkern.cpu.remap.finish import store_patch
from xkern.cpu.remap.positions import Entries, map_rows, picked
from xkern.cpu.remap.sample import CHANNELS, Block, Pixel, across_channels, across_pixels
from xkern.cpu.remap.table import VOID, Row, Table
from xkern.cpu.remap.taps import Locator, locate
from xkern.cpu.remap.tiles import GROUP, Strided, Tile, Walk, groups_in, offset_of, plane_at, tile_at
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import read_fields, write_fields
from xkern.formulas.convert import convert
from xkern.formulas.positions import pixels_per_unit
from xkern.formulas.value import Value, rarely, where
from xkern.plans.remap_operations import PARTIAL_SUMS

assert PARTIAL_SUMS == CHANNELS  # a vector of channels holds the partial sums


class Factors(NamedTuple):
    """A block of `grad_out`."""

    pitch: int
    first_channel: int
    channels: int  # from the first on; lanes beyond them are padding


@Signature
def _add_slopes(
    table: Pointer,
    image: Pointer,
    fill: Pointer,
    upstream: Pointer,
    sums: Pointer,
    tile: Tile,
    block: Block,
    factors: Factors,
) -> None:
    """Adds a tile's terms to the partial sums."""


@Signature
def _write_totals(
    table: Pointer, sums: Pointer, out: Entries, number: int, tile: Tile, partials: int, units: tuple[int, int, int]
) -> None:
    """Finishes the gradient of a tile."""


_prefetch = traced(Pointer.prefetch)


@_add_slopes.routine
def slope_few(form: Table, dtype: DType, count: int, skips_idle: bool, packed: bool) -> Source:
    """`sums` holds a vector of pixels for each group, partial sum and axis."""
    blended, *_ = across_pixels(form, Pixel(dtype, form.real, count, skips_idle, packed))
    group_bytes, group_sums = form.group_bytes, PARTIAL_SUMS * form.rank * GROUP

    @traced
    def add(sums: Pointer, slopes: tuple[Value, ...], upstream: Pointer, pixels: Value, factors: Any) -> None:
        found = [convert(each, form.real) for each in read_fields(upstream, GROUP, count, pixels)]
        for lane, factor in enumerate(found):
            for axis in range(form.rank):
                at = sums + (((factors.first_channel + lane) & PARTIAL_SUMS - 1) * form.rank + axis) * GROUP
                term = factor * slopes[axis * count + lane]
                at.store(at.load(GROUP) + (where(factors.channels > lane, term, 0) if lane else term))

    def slope(
        group: Pointer,
        image: Pointer,
        fill: Pointer,
        upstream: Pointer,
        sums: Pointer,
        tile: Tile,
        block: Block,
        factors: Factors,
    ) -> None:
        for _ in range(tile.rows):
            for column in range(0, tile.columns, GROUP):
                slopes = blended(group, group, image, fill, block, None)
                _prefetch(moved(upstream + column * count, block.lead))
                add(sums, slopes, upstream + column * count, tile.columns - column, factors)
                group, sums = group + group_bytes, sums + group_sums
            upstream = moved(upstream, factors.pitch)

    return source(slope, group=uint8, image=dtype, fill=form.real, upstream=dtype, sums=form.real)


@_add_slopes.routine
def slope_many(form: Table, dtype: DType, skips_idle: bool) -> Source:
    """`sums` holds a vector of partial sums for each pixel and axis."""
    find, blend = across_channels(form, dtype, CHANNELS, skips_idle)
    group_bytes, pixel_sums = form.group_bytes, form.rank * PARTIAL_SUMS

    @traced
    def fetch(sums: Pointer) -> list[Value]:
        return [(sums + axis * PARTIAL_SUMS).load(PARTIAL_SUMS) for axis in range(form.rank)]

    @traced
    def keep(sums: Pointer, totals: tuple[Value, ...]) -> None:
        for axis, total in enumerate(totals):
            (sums + axis * PARTIAL_SUMS).store(total)

    @traced
    def add(totals: Any, slopes: tuple[Value, ...], upstream: Pointer, wanted: Value, start: Value, end: Value) -> Any:
        """Adds the channels from `wanted` up to `end`, of the vector from `start`."""
        factor = convert((upstream + start).load(CHANNELS), form.real)
        ramp = lanes.vector(wanted, range(CHANNELS), int32)

        def aligned(term: Value) -> Value:
            shifted = lanes.permute(term, ramp + (wanted - start).astype(int32))
            return where(ramp < (end - wanted).astype(int32), shifted, 0)

        terms = [factor * slope for slope in slopes]
        terms = [rarely(end - wanted < CHANNELS, functools.partial(aligned, term), term) for term in terms]
        return [total + term for total, term in zip(totals, terms, strict=True)]

    def slope(
        table: Pointer,
        image: Pointer,
        fill: Pointer,
        upstream: Pointer,
        sums: Pointer,
        tile: Tile,
        block: Block,
        factors: Factors,
    ) -> None:
        end = min(block.lanes, factors.channels)
        for _ in range(tile.rows):
            row = Row(table, table, group_bytes, image)
            for column in range(tile.columns):
                pixel, totals = find(row, column, fill, block), fetch(sums + column * pixel_sums)
                factor = upstream + column * block.lanes
                for wanted in range(0, end if pixel[1] else 0, CHANNELS):
                    start = min(wanted, block.lanes - CHANNELS)
                    totals = add(totals, blend(pixel, start), factor, wanted, start, end)
                for wanted in range(0, 0 if pixel[1] else end, CHANNELS):
                    start = min(wanted, block.lanes - CHANNELS)
                    totals = add(totals, blend(pixel, start, fill), factor, wanted, start, end)
                keep(sums + column * pixel_sums, totals)
            table, upstream = table + groups_in(tile.columns) * group_bytes, moved(upstream, factors.pitch)
            sums += groups_in(tile.columns) * GROUP * pixel_sums

    return source(slope, table=uint8, image=dtype, fill=form.real, upstream=dtype, sums=form.real)


@_write_totals.routine
def totals_writer(form: Table, coordinates: str, dtype: DType, interleaved: bool, by_pixel: bool) -> Source:
    """Adds up the partial sums, which lie as `slope_many` (`by_pixel`) or `slope_few` leaves them."""
    rank, group_bytes = form.rank, form.group_bytes

    @traced
    def fetch(sums: Pointer, partial: Value) -> list[Value]:
        if not by_pixel:
            return [(sums + (partial * rank + axis) * GROUP).load(GROUP) for axis in range(rank)]

        def square(first: int, axis: int) -> Value:
            pixels = range(first, first + PARTIAL_SUMS)
            columns = lanes.transpose([(sums + (i * rank + axis) * PARTIAL_SUMS).load(PARTIAL_SUMS) for i in pixels])
            return sum(columns[1:], columns[0])

        return [lanes.concat([square(first, axis) for first in range(0, GROUP, PARTIAL_SUMS)]) for axis in range(rank)]

    @traced
    def add(totals: tuple[Value, ...], more: tuple[Value, ...]) -> list[Value]:
        return [a + b for a, b in zip(totals, more, strict=True)]

    @traced
    def put(place: Any, column: Value, count: Value, totals: Any, group: Pointer, units: Any) -> None:
        known, parts = (form.flags(group).load(GROUP) & VOID) == 0, map_rows(*place, dtype=dtype)
        scaled = [
            where(known, total * pixels_per_unit(coordinates, unit.astype(form.real)), 0).astype(dtype)
            for total, unit in zip(totals, units, strict=False)
        ]
        if interleaved:
            write_fields(parts[0] + column * rank, scaled, count)
        else:
            for part, x in zip(parts, scaled, strict=False):
                (part + column).store(x, count)

    def total(
        group: Pointer, sums: Pointer, out: Entries, number: int, tile: Tile, partials: int, units: tuple[int, int, int]
    ) -> None:
        for row in range(tile.rows):
            for column in range(0, tile.columns, GROUP):
                totals = fetch(sums, 0)
                for partial in range(1, 1 if by_pixel else partials):
                    totals = add(totals, fetch(sums, partial))
                put((out, number, tile, row), column, tile.columns - column, totals, group, units)
                group, sums = group + group_bytes, sums + PARTIAL_SUMS * rank * GROUP

    return source(total, group=uint8, sums=form.real)


class Slopes(NamedTuple):
    """All that `differentiate` needs."""

    locator: Locator
    src: Strided
    upstream: Strided
    fill: int
    fill_step: int  # bytes from channel to channel
    channels: int
    blocks: int
    sharing: int  # how many images share a map
    block: Block
    add: int
    total: int
    partials: int
    table_bytes: int  # these three are for one group of pixels
    sums_bytes: int
    used_bytes: int
    transposer: int  # 0, unless `grad_out` lies in planes and the source in pixels of many lanes
    pixel_bytes: int  # of such a pixel
    stage: int  # where in the scratch a tile of `grad_out` is then interleaved


@inline
def _interleaved(stage: Pointer, planes: Pointer, slopes: Slopes, tile: Tile) -> int:
    """Copies a tile of `grad_out` with its channels side by side. Returns the pitch of that."""
    step, upstream = slopes.pixel_bytes, slopes.upstream
    for row in range(tile.rows):
        pixels = address(stage) + row * tile.columns * step
        patch = Patch(pixels, upstream.x, step, slopes.block.lanes, tile.columns, upstream.block)
        store_patch(slopes.transposer, planes + row * upstream.y, patch, 0)
    return tile.columns * step


@inline
def differentiate(table: Pointer, slopes: Slopes, number: int, tile: Tile, sample: int, out: Entries) -> None:
    """Writes one sample's gradient for each pixel of a tile. In the scratch, the sums follow the `table`."""
    groups, (x, y, z) = tile.rows * groups_in(tile.columns), slopes.locator.axes
    sums, first = table + groups * slopes.table_bytes, picked(slopes.locator.picks, number)
    locate(table, slopes.locator, number, tile, sample)
    for group in range(groups):
        clear(sums + group * slopes.sums_bytes, slopes.used_bytes)
    for image in range(slopes.sharing):
        for block in range(slopes.blocks):
            channel = block * slopes.block.lanes
            origin, fill = (
                bytes_at(plane_at(slopes.src, first + image, channel)),
                bytes_at(slopes.fill + channel * slopes.fill_step),
            )
            upstream = bytes_at(plane_at(slopes.upstream, number + image, channel) + offset_of(slopes.upstream, tile))
            pitch = slopes.upstream.y
            if slopes.transposer:
                pitch, upstream = _interleaved(table + slopes.stage, upstream, slopes, tile), table + slopes.stage
            factors = Factors(pitch, channel, slopes.channels - channel)
            _add_slopes(slopes.add, table, origin, fill, upstream, sums, tile, slopes.block, factors)
    _write_totals(slopes.total, table, sums, out, number, tile, slopes.partials, (x.unit, y.unit, z.unit))


class MapJob(NamedTuple):
    slopes: Slopes
    walk: Walk
    out: Entries


@launch.kernel
def map_gradient() -> Source:
    def loop(first: int, last: int, table: Pointer, job: MapJob) -> None:
        for task in range(first, last):
            differentiate(
                table, job.slopes, task // job.walk.tiles, tile_at(job.walk, task % job.walk.tiles), 0, job.out
            )

    return source(loop, table=uint8)
