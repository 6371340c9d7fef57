"""Routines that make a whole tile in one pass, with the same bits as the stages, if its taps have a certain form.

The driver offers one where the sizes make that likely. It says in `tile.is_made` whether the tables bore that out.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, is_float, uint8
from xkern.cpu import machine
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.resample.blend import chain
from xkern.cpu.resample.stages import run_stage
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import ResizeJob, Tile, fetch_ahead, finish_streaming, row_of, write_out
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.packing import added_in_pairs, halved, rounded
from xkern.formulas.convert import convert
from xkern.formulas.value import Value


def _padded_pixels(row: Pointer, count: int, channels: int, factor: int) -> Value:
    """Puts the samples of each of `count` outputs and each channel side by side. A third channel is repeated.

    No sample leaves its 16 bytes, which makes shuffles cheap.
    """
    order = [
        (factor * pixel + k) * channels + min(c, channels - 1)
        for pixel in range(count)
        for c in range(channels + (channels == 3))
        for k in range(factor)
    ]
    size, piece, used = count * factor * channels, 16 // row.dtype.itemsize, 12 // row.dtype.itemsize
    if channels != 3:
        return lanes.shuffle(row.load(size), order)
    starts = [min(start, size - piece) for start in range(0, size, used)]
    pieces = lanes.concat([(row + start).load(piece) for start in starts])
    return lanes.shuffle(pieces, [i // used * piece + i - starts[i // used] for i in order])


def _mean_of_integers(rows: list[Pointer], pixels: int, channels: int) -> Value:
    """All sums of unsigned integers are exact in float32, so integers give the same in any order."""
    factor, padded = len(rows), channels + (channels == 3)
    first, *others = (added_in_pairs(_padded_pixels(row, pixels, channels, factor)) for row in rows)
    total, shift = sum(others, first), 2 * (factor.bit_length() - 1)
    if factor == 4:
        total = halved(added_in_pairs(total)) if rows[0].dtype == uint8 else added_in_pairs(total).astype(total.dtype)
    mean = halved(total + ((1 << shift - 1) - 1) + (total >> shift & 1) >> shift)  # ties go to even
    return lanes.shuffle(mean, [i for i in range(pixels * padded) if i % padded < channels])


def _mean_of_floats(rows: list[Pointer], pixels: int, channels: int, work: DType) -> Value:
    """Halves along W and then along H. With three channels, the vectors have a lane or two to spare."""
    count, width = pixels * channels, 1 << (pixels * channels - 1).bit_length()
    halves, second = [rows[0].target.constant(0.5, work)] * 2, 2 * count - width

    def taps(row: Pointer) -> Iterator[Value]:
        low, high = row.load(width), (row + second).load(width)
        for k in range(2):
            places = [(2 * (i % count // channels) + k) * channels + i % count % channels for i in range(width)]
            yield convert(lanes.shuffle(low, [i if i < width else width + i - second for i in places], high), work)

    total = chain(halves, [chain(halves, [*taps(row)]) for row in rows])
    return lanes.shuffle(rounded(total, rows[0].dtype), range(count))


@run_stage.routine
def average_boxes(dtype: DType, work: DType, channels: int, factor: int) -> Source:
    """Shrinks unsigned integers by 2 or 4, and floats by 2."""
    vector = max(machine.VECTOR_BYTES, 32)
    if is_float(dtype):
        pixels = vector // work.itemsize // channels
        mean = functools.partial(_mean_of_floats, work=work)
    else:
        pixels, mean = vector // dtype.itemsize // (channels + (channels == 3)), functools.partial(_mean_of_integers)

    @traced
    def average(out: Pointer, origin: Pointer, pitch: Value, pixel: Value) -> None:
        rows = [(origin + pitch * j).view(dtype) + pixel * (factor * channels) for j in range(factor)]
        (out.view(dtype) + pixel * channels).store(mean(rows, pixels, channels))
        for row in rows:
            fetch_ahead(row, factor * pixels * channels * dtype.itemsize, pitch * factor)

    def run(job: ResizeJob, tile: Tile) -> None:
        h, count, pitch = tile.h, tile.w.count, tile.source.row
        last = job.w.length - tile.w.first - pixels  # a vector may overlap others, also of the next tile
        tile.is_made = True
        for plane in range(tile.planes):
            for row in range(h.count):
                out, origin = row_of(tile.result, plane, 0, row), row_of(tile.source, plane, 0, h.low + factor * row)
                for done in range(0, count, pixels):
                    average(out, origin, pitch, min(done, last))

    return source(run)


class _Pixels(NamedTuple):
    """How `bilinear` reads and writes a pixel."""

    origin_type: DType
    work: DType
    out_type: DType
    width: int  # of a vector
    few: int  # its channels, if one vector holds them, or else 0
    streams: bool


def _read_rows(tile: Any, plane: Value, row: Value, work: DType, read: int, tall: int, made: int) -> Any:
    """Finds the `read` source rows of `made` results of `tall` taps each.

    The origins are where the rows would have their first pixel, since the positions count from there.
    """
    h, origin, out, first = tile.h, tile.source, tile.result, tile.h.starts[row]
    corner = origin.at + (plane * origin.plane - tile.w.low * origin.pixel)
    origins = [corner + h.listed[h.positions[first + j]] * origin.row for j in range(read)]
    outs = [out.at + (plane * out.plane + (row + j) * out.row) for j in range(made)]
    return origins, outs, [h.weights.view(work)[first + j] for j in range(made * tall)], origin.row


def _read_pixel(positions: Pointer, weights: Pointer, first: Value, channels: Any, broad: int) -> Any:
    return [positions[first + k] * channels for k in range(broad)], [weights[first + k] for k in range(broad)]


def _pixel_blender(pixels: _Pixels, read: int, tall: int, made: int) -> Callable[..., Any]:
    """Returns the code for `made` rows of `tall` taps each. They `read` the same rows, or each its own."""
    origin_type, work, out_type, width, few, streams = pixels
    read_rows = traced(_read_rows, work=work, read=read, tall=tall, made=made)

    def blend_lanes(rows: Any, taps: Any, offset: Value, i: Value, count: int | None) -> None:
        (origins, outs, row_weights, pitch), (offsets, weights) = rows, taps
        if (made > 1 or streams) and not few:  # H grows, or likely so, and the next row is read too
            fetch_ahead(origins[-1].view(origin_type) + (offsets[-1] + i), width * origin_type.itemsize, pitch)
        resized = [
            chain(weights, [convert((row.view(origin_type) + (each + i)).load(width, count), work) for each in offsets])
            for row in origins
        ]
        for j, out in enumerate(outs):
            total = chain(row_weights[j * tall : (j + 1) * tall], resized[j * tall % read :][:tall])
            if count:
                (out.view(out_type) + offset).store(rounded(total, out_type), count)
            else:
                write_out(out.view(out_type) + (offset + i), rounded(total, out_type), streams)

    blend_whole, blend_exactly = traced(blend_lanes, count=None), traced(blend_lanes, count=few)

    @inline
    def blend_pixel(rows: Any, taps: Any, pixel: int, channels: int, is_roomy: bool) -> None:
        if 0 < few < width and not is_roomy:
            blend_exactly(rows, taps, pixel * channels, 0)
        elif few:
            blend_whole(rows, taps, pixel * channels, 0)
        else:
            for done in range(0, channels, width):
                blend_whole(rows, taps, pixel * channels, min(done, channels - width))  # the last one overlaps

    single, double = traced(_read_pixel, broad=1), traced(_read_pixel, broad=2)

    @inline
    def blend_rows(tile: Tile, plane: int, row: int, channels: int, roomy: int) -> None:
        w, rows = tile.w, read_rows(tile, plane, row)
        starts, positions, weights = w.starts, w.positions, w.weights.view(work)
        regular = roomy if few and w.least == 2 else 0
        for pixel in range(regular):
            blend_pixel(rows, double(positions, weights, 2 * pixel, channels), pixel, channels, True)
        for pixel in range(regular, w.count):
            first = starts[pixel]
            if starts[pixel + 1] == first + 1:
                blend_pixel(rows, single(positions, weights, first, channels), pixel, channels, pixel < roomy)
            else:
                blend_pixel(rows, double(positions, weights, first, channels), pixel, channels, pixel < roomy)

    return blend_rows


@inline
def _roomy_pixels(w: Table, held: int) -> int:
    """Counts the first pixels whose taps, and whose result, are all followed by another pixel.

    It looks from the start, since a border may bring the last sample anywhere.
    """
    count, tap, end, positions = w.count - 1, 0, w.starts[w.count - 1], w.positions
    if w.low + w.span == held:
        while tap < end and positions[tap] < held - 1:
            tap += 1
        while w.starts[count] > tap:
            count -= 1
    return int(count)


@run_stage.routine
def bilinear(origin_type: DType, work: DType, out_type: DType, width: int, few: int, streams: bool) -> Source:
    """Makes a tile with one or two taps along each of H and W, of pixels with `few` channels or with `width` at least.

    Few channels take no longer to blend than their taps take to find, so two rows share that. With three, a vector's
    last lane is read from the next pixel, and spills into the next result.

    It computes more than the stages apart, but does so while waiting for memory. Rows that `streams` writes
    are made one by one: two at once leave cache lines half written, which takes up to three times as long on Zen 3.
    """
    blender = functools.partial(_pixel_blender, _Pixels(origin_type, work, out_type, width, few, streams))
    from_one, from_two, twins, pair = blender(1, 1, 1), blender(2, 2, 1), blender(2, 2, 2), blender(4, 2, 2)

    def run(job: ResizeJob, tile: Tile) -> None:
        h, w, starts = tile.h, tile.w, tile.h.starts
        tile.is_made = min(h.least, w.least) >= 1 and max(h.most, w.most) <= 2 and not w.has_next_part
        units, roomy = few or job.units, _roomy_pixels(w, job.w.held) if 0 < few < width and tile.is_made else w.count
        for plane in range(tile.planes if tile.is_made else 0):
            row = 0
            while row < h.count:
                first, read = starts[row], h.positions + starts[row]
                has_pair = row + 1 < h.count and starts[row + 2] == first + 4
                if starts[row + 1] == first + 1:
                    from_one(tile, plane, row, units, roomy)
                elif not streams and has_pair and read[0] == read[2] and read[1] == read[3]:
                    twins(tile, plane, row, units, roomy)
                    row += 1
                elif few and has_pair and (row + 2 == h.count or read[2] != read[4]):  # unless it parts twins
                    pair(tile, plane, row, units, roomy)
                    row += 1
                else:
                    from_two(tile, plane, row, units, roomy)
                row += 1
        if streams:
            finish_streaming(tile.result.at)

    return source(run)
