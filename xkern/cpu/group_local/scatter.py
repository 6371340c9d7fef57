"""The data gradient of a small batch, which takes as long as reading the weights and so reads them in their order.

A task visits the positions that reach its tile in row-major order, and each adds its terms to the pixels under its
window. That is the order of the sums, too. Input channels lie across the lanes. Strides count bytes.
"""

from typing import NamedTuple

from xkern.core.dtypes import DType, arithmetic, int64, uint8
from xkern.cpu.group_local.loops import (
    Corner,
    Image,
    Run,
    TiledAxes,
    TiledAxis,
    clear,
    element_at,
    first_key,
    split_task,
)
from xkern.cpu.group_local.microkernels import Block, Values, repeated_at, vector_at
from xkern.cpu.group_local.packing import Box, move_box
from xkern.cpu.group_local.transposed import columns_at, square_side
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import as_words, ceil_div
from xkern.cpu.runtime import launch
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, fma, minimum


class ScatterJob(NamedTuple):
    batch: int
    channels: int
    part_channels: int
    weight_group: int
    block: int  # the address of `scattered_products`
    unpack: int
    sums_bytes: int  # the tile of sums comes first in scratch
    taps_at: int
    sums: Box


class ScatterStrides(NamedTuple):
    depth: int  # the number of output channels
    weight_channel: int
    weight_position: int
    sums_position: int


@Signature
def _scatter(
    tile: Pointer,
    factors: Pointer,
    grad: Pointer,
    weight: Pointer,
    taps: Pointer,
    tap_count: int,
    count: int,
    channels: int,
    in_grad: Box,
    strides: ScatterStrides,
) -> None:
    """The microkernel."""


@_scatter.routine
def scattered_products(dtype: DType, block: Block) -> Source:
    """Adds the terms of `count` positions that have the same taps. A row is an image, and the block has them all.

    `taps` holds each tap's offset in the tile and in the weights. `factors` has room for one position of `grad`.
    """
    wide, itemsize, lanes, together = arithmetic(dtype), dtype.itemsize, block.lanes, block.positions
    side, vector_bytes, rows = square_side(dtype, lanes), lanes * wide.itemsize, block.rows

    @traced
    def copy_factors(factors: Pointer, k: Value, grad: Pointer, image_stride: Value) -> None:
        for row in range(rows):
            factors.view(wide)[k * rows + row] = vector_at(grad + row * image_stride, dtype, 0)

    @traced
    def filters_from(first: Value, channels: Value, stride: Value) -> Values:
        return [minimum(channels - first - 1, i) * stride if i else first.like(0) for i in range(lanes)]

    @traced
    def taps_from(
        first: Value, count: Value, taps: Pointer, tile: Pointer, weight: Pointer
    ) -> tuple[list[Pointer], list[Pointer]]:
        """The last tap may come twice, and then stores the same sums twice."""
        pairs = [taps + 2 * (minimum(first + i, count - 1) if i else first) for i in range(together)]
        places = [tile + pair[0] + row * vector_bytes for pair in pairs for row in range(rows)]
        return places, [weight + pair[1] for pair in pairs]

    @traced
    def load(places: list[Pointer]) -> Values:
        return [vector_at(place, wide, lanes) for place in places]

    @traced
    def store(places: list[Pointer], sums: Values) -> None:
        for place, total in zip(places, sums, strict=True):
            place.view(wide).store(total)

    def add_terms(
        sums: Values, factors: Pointer, weights: list[Pointer], filters: Values, first: Value, *, terms: int
    ) -> Values:
        totals = list(sums)
        for i, weight in enumerate(weights):
            starts = [weight + first * itemsize + offset for offset in filters]
            for k, column in enumerate(columns_at(starts, dtype, terms)):
                for row in range(rows):
                    factor = repeated_at(factors + ((first + k) * rows + row) * wide.itemsize, wide, lanes)
                    totals[i * rows + row] = fma(factor, column, totals[i * rows + row])
        return totals

    add_several, add_one = traced(add_terms, terms=side), traced(add_terms, terms=1)

    @traced
    def fetch(at: Pointer) -> None:
        """The next vector's filters, at the pace of this one's but from end to end, which memory does faster."""
        for line in range(0, together * side * lanes * itemsize, 64):
            (at + line).prefetch()

    def loop(
        tile: Pointer,
        factors: Pointer,
        grad: Pointer,
        weight: Pointer,
        taps: Pointer,
        tap_count: int,
        count: int,
        channels: int,
        in_grad: Box,
        strides: ScatterStrides,
    ) -> None:
        depth = strides.depth
        whole = depth - depth % side
        for _ in range(count):
            for k in range(depth):
                copy_factors(factors, k, grad + k * in_grad.lane, in_grad.plane)
            for channel in range(0, channels, lanes):
                filters = filters_from(channel, channels, strides.weight_channel)
                own_tile, own = (
                    tile + channel * rows * (vector_bytes // lanes),
                    weight + channel * strides.weight_channel,
                )
                is_last = channel + lanes >= channels
                ahead = weight + strides.weight_position if is_last else own + lanes * strides.weight_channel
                for tap in range(0, tap_count, together):
                    places, weights = taps_from(tap, tap_count, taps, own_tile, own)
                    sums = load(places)
                    for k in range(0, whole, side):
                        fetch(ahead + (tap * depth + k * together) * lanes * itemsize)
                        sums = add_several(sums, factors, weights, filters, k)
                    for k in range(whole, depth):
                        sums = add_one(sums, factors, weights, filters, k)
                    store(places, sums)
            tile, grad, weight = tile + strides.sums_position, grad + in_grad.column, weight + strides.weight_position

    return source(loop, tile=uint8, factors=uint8, grad=uint8, weight=uint8, taps=int64)


@inline
def _reaching(axis: TiledAxis, position: int, corner: int, size: int) -> Run:
    """The longest run of positions from `position` on whose taps within a tile are the same."""
    base = corner - position * axis.step
    first, last = first_key(axis, base), first_key(axis, base + size)
    until_change = min(base - axis.keys[first - 1], base + size - axis.keys[last - 1])
    return Run(position, min(ceil_div(until_change, axis.step), axis.partners - position), first, last)


@inline
def _next_reaching(axis: TiledAxis, position: int, corner: int, size: int) -> Run:
    """Skips the positions that have no tap in the tile. After the last comes a run of none."""
    run = _reaching(axis, position, corner, size)
    while run.length and run.first == run.last:
        run = _reaching(axis, run.target + run.length, corner, size)
    return run


@inline
def _list_taps(taps: Pointer, runs: tuple[Run, Run, Run], corner: Corner, tiled: TiledAxes) -> int:
    (d, h, w), (layer, row, columns), count = tiled, runs, 0
    for t in range(layer.first, layer.last):
        z = d.origins[t] + layer.target * d.step - corner[0]
        for u in range(row.first, row.last):
            y = h.origins[u] + row.target * h.step - corner[1]
            for v in range(columns.first, columns.last):
                x = w.origins[v] + columns.target * w.step - corner[2]
                taps[2 * count] = z * d.sums + y * h.sums + x * w.sums
                taps[2 * count + 1] = d.taps[t] * d.weight_tap + h.taps[u] * h.weight_tap + w.taps[v] * w.weight_tap
                count += 1
    return count


@launch.kernel
def scattered_tiles() -> Source:
    """The tiled' targets are the source's pixels, but their steps and tables are those of the forward pass."""

    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        out: Pointer,
        grad_out: Pointer,
        weight: Pointer,
        images: tuple[Image, Image],
        job: ScatterJob,
        strides: ScatterStrides,
        tiled: TiledAxes,
    ) -> None:
        in_out, in_grad = images
        d, h, w = tiled
        factors, taps = scratch + job.sums_bytes, as_words(scratch + job.taps_at)
        for task in range(first, last):
            group, part, corner, size = split_task(task, ceil_div(job.channels, job.part_channels), tiled)
            channel = part * job.part_channels
            channels = min(job.part_channels, job.channels - channel)
            filters = weight + group * job.weight_group + channel * strides.weight_channel
            for at in range(0, job.sums_bytes, 32):
                clear(scratch + at, 32)

            layer = _next_reaching(d, 0, corner[0], size[0])
            while layer.length:
                row = _next_reaching(h, 0, corner[1], size[1])
                while row.length:
                    columns = _next_reaching(w, 0, corner[2], size[2])
                    while columns.length:
                        z, y, x = layer.target, row.target, columns.target
                        grad = element_at(grad_out, in_grad, (0, group * strides.depth, z, y, x))
                        own = filters + z * d.weight_position + y * h.weight_position + x * w.weight_position
                        tap_count = _list_taps(taps, (layer, row, columns), corner, tiled)
                        operands = scratch, factors, grad, own, taps, tap_count
                        _scatter(job.block, operands, columns.length, channels, in_grad.box, strides)
                        columns = _next_reaching(w, x + columns.length, corner[2], size[2])
                    row = _next_reaching(h, row.target + 1, corner[1], size[1])
                layer = _next_reaching(d, layer.target + 1, corner[0], size[0])

            for z in range(size[0]):
                place = 0, group * job.channels + channel, corner[0] + z, corner[1], corner[2]
                far, box = element_at(out, in_out, place), Box(job.batch, channels, size[1], size[2])
                move_box(job.unpack, scratch + z * d.sums, far, far, box, job.sums, in_out.box, in_out.box)

    pointers = dict.fromkeys(("scratch", "out", "grad_out", "weight"), uint8)
    return source(loop, **pointers, **dict.fromkeys(("keys", "taps", "origins"), int64))
