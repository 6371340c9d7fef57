"""Routines that make a whole tile in one pass, with the same bits as the stages, if its taps have a certain form.

The driver offers one where the sizes make that likely. It says in `tile.is_made` whether the tables bore that out.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from xkern.core.dtypes import DType, is_float, uint8
from xkern.cpu import machine
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.resample.blend import chain
from xkern.cpu.resample.stages import run_stage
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


def _read_rows(tile: Any, plane: Value, row: Value, work: DType, tall: int, made: int) -> Any:
    h, origin, out, first = tile.h, tile.source, tile.result, tile.h.starts[row]
    origins = [origin.at + (plane * origin.plane + h.listed[h.positions[first + j]] * origin.row) for j in range(tall)]
    outs = [out.at + (plane * out.plane + (row + j) * out.row) for j in range(made)]
    return origins, outs, [h.weights.view(work)[first + j] for j in range(made * tall)], origin.row


def _read_pixel(positions: Pointer, weights: Pointer, low: Value, channels: Any, broad: int) -> Any:
    return [(positions[k] - low) * channels for k in range(broad)], [weights[k] for k in range(broad)]


def _pixel_blender(types: tuple[DType, ...], width: int, streams: bool, tall: int, made: int) -> Callable[..., Any]:
    """Returns the code for `made` rows of pixels that all read the same `tall` rows."""
    origin_type, work, out_type = types
    read_rows = traced(_read_rows, work=work, tall=tall, made=made)

    @traced
    def blend_lanes(rows: Any, taps: Any, offset: Value, i: Value) -> None:
        (origins, outs, row_weights, pitch), (offsets, weights) = rows, taps
        if made > 1 or streams:  # H grows, or likely so, and the next row is read too. A shrink may skip it
            fetch_ahead(origins[-1].view(origin_type) + (offsets[-1] + i), width * origin_type.itemsize, pitch)
        resized = [
            chain(weights, [convert((row.view(origin_type) + (each + i)).load(width), work) for each in offsets])
            for row in origins
        ]
        for j, out in enumerate(outs):
            total = chain(row_weights[j * tall : (j + 1) * tall], resized)
            write_out(out.view(out_type) + (offset + i), rounded(total, out_type), streams)

    @inline
    def blend_pixel(rows: Any, taps: Any, pixel: int, channels: int) -> None:
        for done in range(0, channels, width):
            blend_lanes(rows, taps, pixel * channels, min(done, channels - width))  # the last overlaps the one before

    single, double = traced(_read_pixel, broad=1), traced(_read_pixel, broad=2)

    @inline
    def blend_rows(tile: Tile, plane: int, row: int, channels: int) -> None:
        w, rows = tile.w, read_rows(tile, plane, row)
        starts, positions, weights, low = w.starts, w.positions, w.weights.view(work), w.low
        for pixel in range(w.count):
            first = starts[pixel]
            if starts[pixel + 1] == first + 1:
                blend_pixel(rows, single(positions + first, weights + first, low, channels), pixel, channels)
            else:
                blend_pixel(rows, double(positions + first, weights + first, low, channels), pixel, channels)

    return blend_rows


@run_stage.routine
def bilinear(origin_type: DType, work: DType, out_type: DType, width: int, streams: bool) -> Source:
    """Makes a tile of pixels of at least `width` channels, with one or two taps along each of H and W.

    It computes more than the stages apart, but does so while waiting for memory. Rows that `streams` writes
    are made one by one: two at once leave cache lines half written, which takes up to three times as long on Zen 3.
    """
    types = origin_type, work, out_type
    from_one, from_two, twins = (_pixel_blender(types, width, streams, *shape) for shape in ((1, 1), (2, 1), (2, 2)))

    def run(job: ResizeJob, tile: Tile) -> None:
        h, w, starts = tile.h, tile.w, tile.h.starts
        tile.is_made = min(h.least, w.least) >= 1 and max(h.most, w.most) <= 2 and not w.has_next_part
        for plane in range(tile.planes if tile.is_made else 0):
            row = 0
            while row < h.count:
                first, read = starts[row], h.positions + starts[row]
                has_pair = row + 1 < h.count and starts[row + 2] == first + 4
                if starts[row + 1] == first + 1:
                    from_one(tile, plane, row, job.units)
                elif not streams and has_pair and read[0] == read[2] and read[1] == read[3]:
                    twins(tile, plane, row, job.units)
                    row += 1
                else:
                    from_two(tile, plane, row, job.units)
                row += 1
        if streams:
            finish_streaming(tile.result.at)

    return source(run)


@run_stage.routine
def sparse_bilinear(origin_type: DType, work: DType, out_type: DType, channels: int) -> Source:
    """Shrinks pixels of three or four channels strongly, with two taps along each of H and W.

    A vector has four lanes. With three channels the last is read from the next pixel, and spills into the next result.
    """
    read_rows = traced(_read_rows, work=work, tall=2, made=1)

    def blend(rows: Any, positions: Pointer, weights: Pointer, low: Value, pixel: Value, count: int | None) -> None:
        origins, (out,), row_weights, _ = rows
        offsets, own = _read_pixel(positions + 2 * pixel, weights + 2 * pixel, low, channels, 2)
        resized = [chain(own, [convert((row.view(origin_type) + i).load(4), work) for i in offsets]) for row in origins]
        (out.view(out_type) + pixel * channels).store(rounded(chain(row_weights, resized), out_type), count)

    blend_inner, blend_last = traced(blend, count=None), traced(blend, count=channels)

    def run(job: ResizeJob, tile: Tile) -> None:
        h, w = tile.h, tile.w
        positions, weights, low, last = w.positions, w.weights.view(work), w.low, w.count - 1
        is_within = channels == 4 or low + w.span < job.w.held
        tile.is_made = is_within and h.least == h.most == w.least == w.most == 2 and not w.has_next_part
        for plane in range(tile.planes if tile.is_made else 0):
            for row in range(h.count):
                rows = read_rows(tile, plane, row)
                for pixel in range(last):
                    blend_inner(rows, positions, weights, low, pixel)
                blend_last(rows, positions, weights, low, last)

    return source(run)
