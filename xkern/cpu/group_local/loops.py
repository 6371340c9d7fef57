"""The tasks of group-local convolution. Each copies what its tile needs into a band, and runs microkernels over it.

The loops know no element type: pointers are to bytes, and strides count bytes.
"""

from typing import NamedTuple

from xkern.core.dtypes import int64, uint8
from xkern.cpu.group_local.microkernels import OuterStrides, SumStrides, add_outer_products, add_sums, unseen_filters
from xkern.cpu.group_local.packing import Box, move_box
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import as_words, ceil_div
from xkern.cpu.runtime import launch
from xkern.cpu.simd.lanes import splat
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value


class TiledAxis(NamedTuple):
    """One spatial axis: its `Links`, how it is cut into tiles, and where a tile's partners lie in the band.

    The band has one strip of neighbouring partners or, if these lie far `apart`, a strip for each link.
    """

    targets: int
    partners: int
    period: int
    span: int
    step: int
    keys: Pointer
    taps: Pointer
    origins: Pointer
    links: int
    filter: int
    tile: int
    apart: int
    lowest: int  # the least origin
    floor: int  # a single strip starts no earlier
    strip: int  # its length
    band: int  # this field and the rest are strides
    sums: int
    weight_position: int
    weight_tap: int


class Image(NamedTuple):
    """The strides of an array, as a `move` between it and scratch sees them."""

    image: int
    channel: int
    depth: int
    box: Box


class Tiles(NamedTuple):
    """What the passes have in common."""

    batch: int
    tile_images: int
    parts: int  # into which the channels of a tile are divided
    weight_group: int
    pack: int  # the address of a `move`
    band: Box


class SumJob(NamedTuple):
    backward: int
    by_tap: int  # whether the sums' outer loop is over the taps, or else over the channels
    channels: int
    block_count: int
    by_channel: int
    position_step: int  # that one block does before the next has its turn, while their weights are in cache
    outer_step: int  # likewise, the steps of the sums' outer loop
    unpack: int
    sums_at: int
    taps_at: int
    sums_channel: int
    sums: Box


class OuterJob(NamedTuple):
    in_channels: int
    out_channels: int
    taps: int
    block_count: int
    by_channel: int
    position_step: int  # the positions of one block
    itemsize: int
    pack_grad: int
    unpack: int
    grad_at: int
    partial_at: int
    grad: Box
    partial: tuple[int, int, int]  # its spatial strides


class Run(NamedTuple):
    """`length` targets, one period apart, with the links from `first` up to `last`."""

    target: int
    length: int
    first: int
    last: int


class Row(NamedTuple):
    """Where a run along the last axis finds its operands, and where the next row's weights are."""

    sums: Pointer
    band: Pointer
    weight: Pointer
    next_weight: Pointer
    taps: Pointer
    tap_count: int
    length: int


TiledAxes = tuple[TiledAxis, TiledAxis, TiledAxis]
Corner = tuple[int, int, int]


@inline
def split_task(task: int, parts: int, tiled: TiledAxes) -> tuple[int, int, Corner, Corner]:
    """A task's group and part, and its tile's first target and size."""
    d, h, w = tiled
    task, part = divmod(task, parts)
    task, x = divmod(task, ceil_div(w.targets, w.tile))
    task, y = divmod(task, ceil_div(h.targets, h.tile))
    group, z = divmod(task, ceil_div(d.targets, d.tile))
    z, y, x = z * d.tile, y * h.tile, x * w.tile
    return group, part, (z, y, x), (min(d.tile, d.targets - z), min(h.tile, h.targets - y), min(w.tile, w.targets - x))


@inline
def _strip(axis: TiledAxis, corner: int, index: int) -> tuple[int, int, int, int]:
    """The part of a strip that is inside the array: its offset in the band, first partner, length and step."""
    shift = corner // axis.period * axis.step
    if axis.apart:
        start, step = axis.origins[index + 1] + shift, axis.step
    else:
        start, step = max(axis.lowest + shift, axis.floor), 1
    skipped = max(0, -(start // step))
    length = min(axis.strip, -((start - axis.partners) // step)) - skipped
    return (index * axis.strip + skipped) * axis.band, start + skipped * step, length, step


@inline
def _pack_band(
    band: Pointer,
    array: Pointer,
    strides: Image,
    channels: int,
    images: int,
    corner: Corner,
    job: Tiles,
    axes: TiledAxes,
) -> None:
    d, h, w = axes
    box = strides.box
    for i in range(d.links if d.apart else 1):
        z_at, z, slices, z_step = _strip(d, corner[0], i)
        for j in range(h.links if h.apart else 1):
            y_at, y, rows, y_step = _strip(h, corner[1], j)
            for k in range(w.links if w.apart else 1):
                x_at, x, columns, x_step = _strip(w, corner[2], k)
                size, steps = Box(channels, images, rows, columns), (box.row * y_step, box.column * x_step)
                for s in range(slices if rows > 0 and columns > 0 else 0):
                    near = band + z_at + s * d.band + y_at + x_at
                    far = array + (z + s * z_step) * strides.depth + y * box.row + x * box.column
                    move_box(job.pack, near, far, far, size, job.band, box.plane, box.lane, steps, box)


@inline
def first_key(axis: TiledAxis, least: int) -> int:
    low, high = 1, axis.links + 1
    while low < high:
        middle = (low + high) >> 1
        if axis.keys[middle] < least:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _run(axis: TiledAxis, target: int, end: int) -> Run:
    """The longest run that starts at `target` and stops before `end`."""
    q, phase = divmod(target, axis.period)
    base = phase * axis.span - q * axis.step
    first, last = first_key(axis, base), first_key(axis, base + axis.partners)
    until_change = min(base - axis.keys[first - 1], base + axis.partners - axis.keys[last - 1])
    return Run(target, min(ceil_div(until_change, axis.step), -((target - end) // axis.period)), first, last)


@inline
def _next_run(axis: TiledAxis, run: Run, corner: int, size: int) -> Run:
    """Runs take a tile's phases one after another. After the last comes a run of no targets."""
    target = run.target + run.length * axis.period
    if target >= corner + size:
        target = corner + (run.target - corner) % axis.period + 1
        if target >= corner + min(size, axis.period):
            return Run(0, 0, 0, 0)
    return _run(axis, target, corner + size)


@inline
def _extend(taps: Pointer, count: int, axis: TiledAxis, corner: int, run: Run, backward: int) -> int:
    """Replaces each of `count` pairs of offsets by one pair for each link of a run, and returns the new count."""
    q, tile_q, links = run.target // axis.period, corner // axis.period, run.last - run.first
    shift = q * axis.step - max(axis.lowest + tile_q * axis.step, axis.floor)
    for old in range(count - 1, -1, -1):
        x, w, new = taps[2 * old], taps[2 * old + 1], taps + 2 * (old * links - run.first)
        for link in range(run.first, run.last):
            origin = axis.origins[link]
            slot = (link - 1) * axis.strip + q - tile_q if axis.apart else origin + shift
            position = q + origin if backward else q
            new[2 * link] = x + slot * axis.band
            new[2 * link + 1] = w + position * axis.weight_position + axis.taps[link] * axis.weight_tap
    return count * links


@inline
def _advance(axis: TiledAxis) -> int:
    """In the band, from one target of a run to the next."""
    return axis.band if axis.apart else axis.band * axis.step


@inline
def _multiply(row: Row, blocks: Pointer, block_count: int, job: SumJob, strides: SumStrides) -> None:
    """Lets the blocks take turns, in pieces so small that what they share stays in the nearest cache."""
    outer = row.tap_count if job.by_tap else strides.depth
    unseen = unseen_filters(row.taps, row.tap_count, job.backward)
    for x in range(0, row.length, job.position_step):
        count = min(job.position_step, row.length - x)
        band, weight = row.band + x * strides.band_position, row.weight + x * strides.weight_position
        ahead = (weight + count * strides.weight_position if x + count < row.length else row.next_weight) + unseen
        for start in range(0, max(outer, 1), job.outer_step):
            stop = min(start + job.outer_step, outer)
            for block in range(block_count):
                routine, k, next_k = blocks[2 * block], blocks[2 * block + 1], blocks[2 * block + 3]
                sums = row.sums + x * strides.sums_position + (k - blocks[1]) * job.sums_channel
                operands = band, weight + k * strides.weight_channel, row.taps, row.tap_count
                add_sums(routine, sums, operands, count, next_k - k, start, stop, ahead, strides)
                ahead += count * (stop - start) * row.tap_count * strides.ahead


@launch.kernel
def weighted_tiles() -> Source:
    """The forward pass and the data gradient. `blocks` holds each block's routine and first channel."""

    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        out: Pointer,
        array: Pointer,
        weight: Pointer,
        bias: Pointer,
        images: tuple[Image, Image, Image],
        blocks: Pointer,
        tiles: Tiles,
        job: SumJob,
        strides: SumStrides,
        tiled: TiledAxes,
    ) -> None:
        in_out, in_array, in_bias = images
        d, h, w = tiled
        sums, taps = scratch + job.sums_at, as_words(scratch + job.taps_at)
        for task in range(first, last):
            rest, image = divmod(task, ceil_div(tiles.batch, tiles.tile_images))
            group, part, corner, size = split_task(rest, tiles.parts, tiled)
            image *= tiles.tile_images
            count = min(tiles.tile_images, tiles.batch - image)
            own = array + image * in_array.image + group * strides.depth * in_array.channel
            _pack_band(scratch, own, in_array, strides.depth, count, corner, tiles, tiled)

            low, high = part * job.block_count // tiles.parts, (part + 1) * job.block_count // tiles.parts
            channel, channels = blocks[2 * low + 1], blocks[2 * high + 1] - blocks[2 * low + 1]
            for z in range(size[0]):
                layer = _run(d, corner[0] + z, corner[0] + z + 1)
                rows = _run(h, corner[1], corner[1] + size[1])
                while rows.length:
                    columns = _run(w, corner[2], corner[2] + size[2])
                    while columns.length:
                        taps[0], taps[1], tap_count = 0, group * tiles.weight_group, 1
                        for axis, run in enumerate((layer, rows, columns)):
                            tap_count = _extend(taps, tap_count, tiled[axis], corner[axis], run, job.backward)
                        start = sums + z * d.sums + (rows.target - corner[1]) * h.sums
                        start += (columns.target - corner[2]) * w.sums
                        for y in range(rows.length):
                            totals, band = start + y * h.period * h.sums, scratch + y * _advance(h)
                            filters, step = weight + y * h.weight_position, h.weight_position
                            row = Row(totals, band, filters, filters + step, taps, tap_count, columns.length)
                            _multiply(row, blocks + 2 * low, high - low, job, strides)
                        columns = _next_run(w, columns, corner[2], size[2])
                    rows = _next_run(h, rows, corner[1], size[1])

                place = image, group * job.channels + channel, corner[0] + z, corner[1], corner[2]
                planes, lanes = (count, channels) if job.by_channel else (channels, count)
                far, added = element_at(out, in_out, place), element_at(bias, in_bias, place)
                box = Box(planes, lanes, size[1], size[2])
                move_box(job.unpack, sums + z * d.sums, far, added, box, job.sums, in_out.box, in_bias.box)

    pointers = dict.fromkeys(("scratch", "out", "array", "weight", "bias"), uint8)
    return source(loop, **pointers, **dict.fromkeys(("blocks", "keys", "taps", "origins"), int64))


@traced
def element_at(array: Pointer, strides: Image, place: tuple[Value, ...]) -> Pointer:
    steps = strides.image, strides.channel, strides.depth, strides.box.row, strides.box.column
    for index, step in zip(place, steps, strict=True):
        array += index * step
    return array


@inline
def _inside(axis: TiledAxis, run: Run) -> tuple[int, int]:
    """The first tap that is inside, and the one after the last."""
    return (axis.taps[run.first], axis.taps[run.last - 1] + 1) if run.first < run.last else (0, 0)


@traced
def clear(at: Pointer, count: Value) -> None:
    at.store(splat(at.target.constant(0, uint8), 32), count)


@inline
def _clear_outside(filters: Pointer, channels: int, corner: Corner, size: Corner, tiled: TiledAxes) -> None:
    """Zeroes the gradient of the taps on the padding, which the blocks made from whatever the band held there."""
    d, h, w = tiled
    for z in range(corner[0], corner[0] + size[0]):
        t_first, t_last = _inside(d, _run(d, z, z + 1))
        for y in range(corner[1], corner[1] + size[1]):
            u_first, u_last = _inside(h, _run(h, y, y + 1))
            whole_rows = t_last - t_first == d.filter and u_last - u_first == h.filter
            columns = _run(w, corner[2], corner[2] + size[2])
            while columns.length:
                v_first, v_last = _inside(w, columns)
                for x in range(0 if whole_rows and v_last - v_first == w.filter else columns.length):
                    row = filters + z * d.weight_position + y * h.weight_position
                    row += (columns.target + x) * w.weight_position
                    for _ in range(channels):
                        for t in range(d.filter):
                            for u in range(h.filter):
                                inside = t_first <= t < t_last and u_first <= u < u_last
                                kept = (v_first * w.weight_tap, v_last * w.weight_tap) if inside else (0, 0)
                                for start, end in ((0, kept[0]), (kept[1], h.weight_tap)):
                                    for at in range(start, end, 32):
                                        clear(row + at, end - at)
                                row += h.weight_tap
                columns = _next_run(w, columns, corner[2], size[2])


@launch.kernel
def outer_tiles() -> Source:
    """The weight gradient. A part is some of the input channels, and `offsets` holds its rows' places in the band."""

    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        out: Pointer,
        src: Pointer,
        grad_out: Pointer,
        images: tuple[Image, Image],
        blocks: Pointer,
        offsets: Pointer,
        tiles: Tiles,
        job: OuterJob,
        strides: OuterStrides,
        tiled: TiledAxes,
    ) -> None:
        in_src, in_grad = images
        d, h, w = tiled
        grad, partial = scratch + job.grad_at, scratch + job.partial_at
        for task in range(first, last):
            group, part, corner, size = split_task(task, tiles.parts, tiled)
            channel = part * job.in_channels // tiles.parts
            channels = (part + 1) * job.in_channels // tiles.parts - channel
            filters = out + group * tiles.weight_group + channel * job.taps * strides.out_row
            for image in range(0, tiles.batch, tiles.tile_images):
                count = min(tiles.tile_images, tiles.batch - image)
                finish = int(image + count == tiles.batch)
                own = src + image * in_src.image + (group * job.in_channels + channel) * in_src.channel
                _pack_band(scratch, own, in_src, channels, count, corner, tiles, tiled)
                for z in range(size[0]):
                    place = image, group * job.out_channels, corner[0] + z, corner[1], corner[2]
                    far, box = element_at(grad_out, in_grad, place), Box(count, job.out_channels, size[1], size[2])
                    move_box(job.pack_grad, grad, far, far, box, job.grad, in_grad.box, in_grad.box)
                    for y in range(size[1]):
                        row = filters + (corner[0] + z) * d.weight_position + (corner[1] + y) * h.weight_position
                        row += corner[2] * w.weight_position
                        totals = partial + z * job.partial[0] + y * job.partial[1]
                        band = scratch + z * _advance(d) + y * _advance(h)
                        for x in range(0, size[2], job.position_step):
                            for block in range(job.block_count):
                                k = blocks[2 * block + 1]
                                add_outer_products(
                                    blocks[2 * block],
                                    row + x * w.weight_position + k * job.itemsize,
                                    totals + x * job.partial[2] + k * strides.partial_channel,
                                    band + x * _advance(w),
                                    grad + y * job.grad.row + x * job.grad.column + k * strides.grad_channel,
                                    offsets,
                                    channels * job.taps,
                                    blocks[2 * block + 3] - k,
                                    count,
                                    image,
                                    finish,
                                    strides,
                                )
                        if finish and not job.by_channel:
                            box = Box(1, size[2], 1, channels * job.taps * job.out_channels)
                            near = Box(0, job.position_step * job.partial[2], 0, strides.partial_channel)
                            in_out = Box(0, w.weight_position, 0, job.itemsize)
                            move_box(job.unpack, totals, row, row, box, near, in_out, in_out)
            _clear_outside(filters, channels, corner, size, tiled)

    pointers = dict.fromkeys(("scratch", "out", "src", "grad_out"), uint8)
    return source(loop, **pointers, **dict.fromkeys(("blocks", "offsets", "keys", "taps", "origins"), int64))
