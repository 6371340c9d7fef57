"""Group-local convolution on the CPU: the choice of tiles, and the layout of scratch.

Each position is a small matrix product. The forward pass and the data gradient put the batch across the lanes and
repeat each weight, which suits any number of channels; a small batch puts the result's channels there instead or, where
those are few, positions. The weight gradient sums over the batch, so its lanes always hold channels or positions.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, arithmetic
from xkern.core.view import View, dense_strides
from xkern.cpu import launch
from xkern.cpu.group_local_blocking import (
    CHAINS,
    ceil_div,
    choose_blocking,
    divide,
    lanes_for,
    lanes_within,
    sum_routine,
)
from xkern.cpu.group_local_blocks import Block, OuterStrides, SumStrides, outer_products
from xkern.cpu.group_local_loops import Course, Image, OuterJob, SumJob, Tiles, outer_tiles, weighted_tiles
from xkern.cpu.group_local_moves import Box, full_lanes, move
from xkern.cpu.group_local_scatter import ScatterJob, ScatterStrides, scattered_products, scattered_tiles
from xkern.ops.group_local_plan import Links, Plan, links

SCRATCH_BYTES = 448 << 10  # what stays in a level 2 cache while the weights stream through it
_MOST_SCRATCH_BYTES = 2 << 20  # worth exceeding the cache for, if smaller tiles would mostly copy their margins
_STINT_BYTES, _LEG_TERMS = 12 << 10, 150  # a piece of work whose operands fit a level 1 cache
_TASKS_PER_THREAD = 6
_DATA_TASKS_PER_THREAD = 4  # each edge of a tile of the data gradient cuts through filters
_IMAGES_PER_BAND = 64
_NANOSECONDS_PER_CYCLE = 0.35


class _Schedule(NamedTuple):
    tasks: int
    nanoseconds: float
    scratch: int
    by_channel: bool
    arguments: tuple[Any, ...]


class _Strips(NamedTuple):
    apart: bool
    length: int
    slots: int


def _odd_lines(size: int) -> int:
    """An odd number of cache lines keeps the planes of scratch from evicting one another."""
    return (ceil_div(size, 64) | 1) * 64 if size > 256 else size


def _block_table(sizes: list[int], routine_for: Callable[[int], Any]) -> np.ndarray:
    addresses = {size: routine_for(size).address for size in set(sizes)}
    return np.array([[*map(addresses.get, sizes), 0], np.cumsum([0, *sizes])], np.int64).T.copy()


def _strips(axis: Links, tile: int, clipped: bool, adjacent: bool = False) -> _Strips:
    """`adjacent` asks that neighbouring targets have neighbouring slots."""
    origins = axis.origins[1:-1]
    if not origins.size:
        return (
            _Strips(False, tile * (not clipped), tile * (not clipped)) if axis.step == 1 else _Strips(True, tile, tile)
        )
    reach = (tile + axis.period - 2) // axis.period + 1
    length = (reach - 1) * axis.step + int(origins.max() - origins.min()) + 1
    length = min(length, axis.partners) if clipped else length
    if length > 2 * reach * origins.size or (adjacent and axis.step > 1):
        return _Strips(True, reach, reach * origins.size)
    return _Strips(False, length, length)


def _cut(
    sizes: Sequence[int],
    outer_tasks: int,
    threads: int,
    measure: Callable[[Sequence[int]], tuple[float, int]],
    tasks_per_thread: int = _TASKS_PER_THREAD,
) -> tuple[list[int], float]:
    """A tile of the given axes, and the cycles that all tiles take. `measure` gives one tile's cycles and scratch."""

    def assess(tile: list[int]) -> tuple[float, int, int, list[int]]:
        cycles, scratch = measure(tile)
        tasks = outer_tasks * math.prod(map(ceil_div, sizes, tile))
        return cycles * tasks, scratch, tasks, tile

    def smaller(tile: list[int]) -> Iterator[list[int]]:
        for axis, (size, length) in enumerate(zip(sizes, tile, strict=True)):
            if length > 1:
                pieces = ceil_div(size, min(length - 1, length * 3 // 4))
                yield [*tile[:axis], ceil_div(size, pieces), *tile[axis + 1 :]]

    cycles, scratch, tasks, tile = assess(list(sizes))
    least = cycles
    while max(tile) > 1:
        too_few = threads > 1 and tasks < tasks_per_thread * threads
        if too_few or scratch > _MOST_SCRATCH_BYTES or (scratch > SCRATCH_BYTES and cycles < 1.5 * least):
            options = list(map(assess, smaller(tile)))
            useful = [each for each in options if too_few or each[1] < scratch]
            if useful:
                cycles, scratch, tasks, tile = min(useful)
                continue
        break
    return tile, cycles


def _courses(
    plan: Plan,
    dtype: DType,
    axes: Sequence[Links],
    tile: Sequence[int],
    strips: Sequence[_Strips],
    pitches: tuple[int, int],
    clipped: bool,
) -> tuple[Course, ...]:
    """`pitches` are the bytes of one slot in the band and of one target in the tile of sums."""
    weight_shape = [*(axis.output for axis in plan.axes), plan.in_channels, *(axis.taps for axis in plan.axes)]
    in_weight = dense_strides([*weight_shape, plan.out_channels * dtype.itemsize])
    in_band, in_sums = dense_strides([*(each.slots for each in strips), pitches[0]]), dense_strides([*tile, pitches[1]])
    return tuple(
        Course._make(
            (
                *axis,
                axis.keys.size - 2,
                plan.axes[i].taps,
                tile[i],
                int(strips[i].apart),
                int(axis.origins[1:].min()) if axis.keys.size > 2 else 0,
                0 if clipped else -(2**62),
                strips[i].length,
                in_band[i],
                in_sums[i],
                in_weight[i],
                in_weight[4 + i],
            )
        )
        for i, axis in enumerate(axes)
    )


def _move_cycles(planes: int, vectors: int, extent: Sequence[int]) -> float:
    """Each row also costs about a cache line, and the rest of its last square."""
    return 3 * planes * vectors * extent[0] * extent[1] * (extent[2] + 12) + 100 * extent[0]


def _threads(plan: Plan) -> int:
    weights = plan.groups * plan.positions * plan.weights_per_position
    pixels = plan.groups * plan.in_channels * math.prod(axis.source for axis in plan.axes)
    return launch.threads_for(weights * (0.1 + plan.batch * 0.03) + pixels * plan.batch * 0.2)


@functools.lru_cache(maxsize=128)
def _sum_schedule(plan: Plan, dtype: DType, backward: bool, adds_bias: bool, threads: int) -> _Schedule:
    depth, channels = (plan.out_channels, plan.in_channels) if backward else (plan.in_channels, plan.out_channels)
    axes, size = [links(axis, backward) for axis in plan.axes], arithmetic(dtype).itemsize
    blocking = choose_blocking(plan, dtype, backward)
    block, block_count = blocking.block_for(blocking.sizes[0]), len(blocking.sizes)
    by_channel, image_tiles = block.across == "channels", ceil_div(plan.batch, blocking.images)
    by_position = block.across == "positions"
    band_lanes, sums_lanes = (1, 1) if by_position else (lanes_for(blocking.images, dtype), block.lanes)
    band_vectors = ceil_div(blocking.images, band_lanes)
    pitch = band_vectors * band_lanes * size
    products = plan.positions * plan.taps * depth / math.prod(axis.targets for axis in axes)

    def sums_shape(blocks: int) -> tuple[int, int]:
        """The planes of the tile of sums, and its vectors at each target."""
        most = blocks * max(blocking.sizes)
        return (blocking.images, ceil_div(most, block.lanes)) if by_channel else (most, block.vectors)

    def all_strips(tile: Sequence[int]) -> list[_Strips]:
        return [_strips(axes[i], tile[i], True, adjacent=i == 2 and by_position) for i in range(3)]

    def measure(tile: Sequence[int]) -> tuple[float, int]:
        slots = [each.slots for each in all_strips(tile[1:])]
        planes, vectors = sums_shape(tile[0])
        targets = tile[1] * tile[2] * (ceil_div(tile[3], block.lanes) * block.lanes if by_position else tile[3])
        late = tile[1] * tile[2] * backward  # nothing fetches a row's first weights ahead
        cycles = (targets + late) * products * blocking.cycles / image_tiles * tile[0] / block_count + 300 * tile[1]
        cycles += _move_cycles(depth, band_vectors, slots) + _move_cycles(planes, vectors, tile[1:])
        return cycles, depth * math.prod(slots) * pitch + planes * vectors * sums_lanes * size * targets

    sizes = [block_count, *(axis.targets for axis in axes)]
    tasks_per_thread = _DATA_TASKS_PER_THREAD if backward else _TASKS_PER_THREAD
    (blocks, *tile), cycles = _cut(sizes, plan.groups * image_tiles, threads, measure, tasks_per_thread)
    strips, (planes, vectors) = all_strips(tile), sums_shape(blocks)
    # The data gradient's inner loop is over the band's channels, so they lie together where a `move` allows it.
    interleaved = backward and band_lanes > 1
    slot = _odd_lines(depth * pitch) if interleaved else pitch
    pitches = (size, size) if by_position else (slot, vectors * sums_lanes * size)
    d, h, w = courses = _courses(plan, dtype, axes, tile, strips, pitches, True)
    band_plane, sums_plane = _odd_lines(strips[0].slots * d.band), _odd_lines(d.tile * d.sums)
    band_lane, sums_lane = band_lanes * size, sums_lanes * size
    if by_position:  # each image has a plane of its own
        band_lane, sums_lane = band_plane, sums_plane
        band_plane, sums_plane = blocking.images * band_lane, blocking.images * sums_lane
    band_bytes = band_plane if interleaved else depth * band_plane + by_position * block.lanes * size
    band_plane, sums_at = pitch if interleaved else band_plane, ceil_div(band_bytes, 64) * 64
    taps_at = sums_at + ceil_div(planes * sums_plane, 64) * 64
    per_channel, outer = plan.taps * plan.out_channels * dtype.itemsize, plan.taps if backward else depth
    tiles = Tiles(
        batch=plan.batch,
        tile_images=blocking.images,
        parts=ceil_div(block_count, blocks),
        weight_group=plan.positions * w.weight_position,
        fill=move(dtype, band_lanes, False, False).address,
        band=Box(band_plane, band_lane, h.band, w.band),
    )
    stint = ceil_div(_STINT_BYTES, w.weight_position * block.positions) * block.positions
    job = SumJob(
        backward=int(backward),
        channels=channels,
        block_count=block_count,
        by_channel=int(by_channel),
        stint=w.tile if backward or by_position else stint,  # where blocks share no weights
        leg=outer if blocks == 1 else ceil_div(outer, ceil_div(depth * plan.taps, _LEG_TERMS)),
        drain=move(dtype, sums_lanes, True, adds_bias).address,
        sums_at=sums_at,
        taps_at=taps_at,
        sums_channel=size if by_channel else sums_plane,
        sums=Box(sums_plane, sums_lane, h.sums, w.sums),
    )
    strides = SumStrides(
        depth=depth,
        band_depth=band_plane,
        weight_depth=per_channel,
        weight_channel=per_channel if backward else dtype.itemsize,
        band_position=w.band * (1 if w.apart else w.step),
        weight_position=w.weight_position,
        sums_position=w.sums * w.period,
        sums_row=sums_plane,
        ahead=ceil_div(channels * dtype.itemsize, block_count),
        band_image=band_lane,
        sums_image=sums_lane,
    )
    table = _block_table(blocking.sizes, lambda count: sum_routine(dtype, backward, blocking.block_for(count)))
    tasks = plan.groups * image_tiles * tiles.parts * math.prod(ceil_div(each.targets, each.tile) for each in courses)
    scratch = taps_at + 16 * math.prod(max(1, min(each.links, each.partners)) for each in courses)
    return _Schedule(tasks, cycles * _NANOSECONDS_PER_CYCLE, scratch, by_channel, (table, tiles, job, strides, courses))


@functools.lru_cache(maxsize=128)
def _scatter_schedule(plan: Plan, dtype: DType, threads: int) -> _Schedule | None:
    """None where the data gradient has the batch or positions across its lanes."""
    blocking = choose_blocking(plan, dtype, True)
    block, size = blocking.block_for(blocking.sizes[0]), arithmetic(dtype).itemsize
    if block.across != "channels":
        return None
    axes = [links(axis, False)._replace(targets=axis.source, partners=axis.output) for axis in plan.axes]
    vectors = ceil_div(plan.in_channels, block.lanes)
    pitch = block.rows * block.lanes * size
    products = plan.positions * plan.taps * plan.out_channels / math.prod(axis.targets for axis in axes)

    def measure(tile: Sequence[int]) -> tuple[float, int]:
        d, h, w = (
            min(axis.output, (length + (axis.taps - 1) * min(axis.dilation, length)) / min(axis.stride, axis.source))
            for axis, length in zip(plan.axes, tile[1:], strict=True)
        )
        cycles = math.prod(tile) * products * blocking.cycles / vectors
        cycles += d * h * (300 + w * (plan.out_channels * block.rows + 50 * tile[0]))
        return cycles + _move_cycles(block.rows, tile[0], tile[1:]), math.prod(tile) * pitch

    sizes = [vectors, *(axis.targets for axis in axes)]
    (part, *tile), cycles = _cut(sizes, plan.groups, threads, measure, _DATA_TASKS_PER_THREAD)
    d, h, w = courses = _courses(plan, dtype, axes, tile, [_Strips(False, 0, 0)] * 3, (0, part * pitch), True)
    sums_bytes = ceil_div(d.tile * d.sums, 64) * 64
    job = ScatterJob(
        batch=plan.batch,
        channels=plan.in_channels,
        part_channels=part * block.lanes,
        weight_group=plan.positions * w.weight_position,
        block=scattered_products(dtype, block).address,
        drain=move(dtype, block.lanes, True, False).address,
        sums_bytes=sums_bytes,
        taps_at=sums_bytes + ceil_div(plan.out_channels * block.rows * size, 64) * 64,
        sums=Box(block.lanes * size, pitch, h.sums, w.sums),
    )
    per_channel = plan.taps * plan.out_channels * dtype.itemsize
    strides = ScatterStrides(plan.out_channels, per_channel, w.weight_position, w.sums * w.step)
    tasks = plan.groups * ceil_div(vectors, part)
    tasks *= math.prod(ceil_div(each.targets, each.tile) for each in courses)
    scratch = job.taps_at + 16 * math.prod(min(each.links, each.tile) for each in courses)
    return _Schedule(tasks, cycles * _NANOSECONDS_PER_CYCLE, scratch, True, (job, strides, courses))


def _row_offsets(plan: Plan, courses: Sequence[Course], axes: Sequence[Links], channels: int, plane: int) -> np.ndarray:
    """Where each channel and tap of a tile's first position lies in the band. Taps never inside read slot 0."""
    offsets = np.arange(channels) * plane
    for course, axis in zip(courses, axes, strict=True):
        slots = np.zeros(course.filter, np.int64)
        apart = np.arange(course.links) * course.strip
        slots[axis.taps[1:-1]] = apart if course.apart else axis.origins[1:-1] - course.lowest
        offsets = np.add.outer(offsets, slots * course.band).ravel()
    return offsets


@functools.lru_cache(maxsize=128)
def _outer_schedule(plan: Plan, dtype: DType, threads: int) -> _Schedule:
    axes, size = [links(axis, False) for axis in plan.axes], arithmetic(dtype).itemsize
    outputs, full = plan.out_channels, full_lanes(dtype)
    by_channel = outputs >= 4
    lanes = lanes_within(outputs, dtype) if by_channel else full
    sizes = divide(outputs, 3 if outputs <= 3 * lanes else 2, lanes) if by_channel else [outputs]
    image_tiles = ceil_div(plan.batch, _IMAGES_PER_BAND)
    band_lanes = lanes_for(plan.batch, dtype) if by_channel else 1
    images = ceil_div(ceil_div(plan.batch, image_tiles), band_lanes) * band_lanes
    stint, grad_lanes = (1, lanes) if by_channel else (full, 1)
    grad_width = ceil_div(outputs, grad_lanes) * grad_lanes
    keeps_partial = plan.batch > images or not by_channel

    def all_strips(tile: Sequence[int]) -> list[_Strips]:
        return [_strips(axes[i], tile[i], False, adjacent=i == 2 and not by_channel) for i in range(3)]

    def measure(tile: Sequence[int]) -> tuple[float, int]:
        slots = [each.slots for each in all_strips(tile[1:])]
        weights = tile[0] * plan.taps * grad_width * tile[1] * tile[2] * ceil_div(tile[3], stint) * stint
        cycles = weights / lanes * (images * 0.6 + 3) + 300 * tile[1] * tile[2]
        cycles += _move_cycles(tile[0], ceil_div(images, full), slots)
        cycles += _move_cycles(images, grad_width, tile[1:]) / full
        held = tile[0] * math.prod(slots) * images + images * grad_width * tile[2] * tile[3] + weights * keeps_partial
        return cycles * image_tiles, held * size

    (channels, *tile), cycles = _cut(
        [plan.in_channels, *(each.targets for each in axes)], plan.groups, threads, measure
    )
    strips, rows = all_strips(tile), channels * plan.taps
    d, h, w = courses = _courses(plan, dtype, axes, tile, strips, (size * (images if by_channel else 1), 0), False)
    plane, width = _odd_lines(strips[0].slots * d.band), ceil_div(w.tile, stint) * stint
    if by_channel:
        band, band_bytes = Box(plane, band_lanes * size, h.band, w.band), channels * plane
        position = _odd_lines(images * grad_width * size)
        grad, grad_bytes = Box(grad_width * size, lanes * size, width * position, position), h.tile * width * position
        partial_channel, partial_position = size, rows * outputs * size
    else:
        band = Box(plane, _odd_lines(channels * plane), h.band, w.band)
        band_bytes = images * band.lane + full * size  # the last vector of a row reads on
        channel = _odd_lines(h.tile * width * size)
        grad = Box(_odd_lines(outputs * channel), channel, width * size, size)
        grad_bytes, partial_channel, partial_position = images * grad.plane, width * size, size
    partial_row = rows * outputs * width * size
    grad_at = ceil_div(band_bytes, 64) * 64
    partial_at = grad_at + ceil_div(grad_bytes, 64) * 64
    tiles = Tiles(
        batch=plan.batch,
        tile_images=images,
        parts=ceil_div(plan.in_channels, channels),
        weight_group=plan.positions * w.weight_position,
        fill=move(dtype, band_lanes, False, False).address,
        band=band,
    )
    job = OuterJob(
        in_channels=plan.in_channels,
        out_channels=outputs,
        taps=plan.taps,
        block_count=len(sizes),
        by_channel=int(by_channel),
        stint=stint,
        itemsize=dtype.itemsize,
        fill_grad=move(dtype, grad_lanes, False, False).address,
        drain=0 if by_channel else move(dtype, full, True, False).address,
        grad_at=grad_at,
        partial_at=partial_at,
        grad=grad,
        partial=(h.tile * partial_row, partial_row, partial_position),
    )
    strides = OuterStrides(
        band_image=band.lane,
        grad_image=grad.plane,
        grad_channel=size if by_channel else grad.lane,
        partial_row=outputs * partial_channel,
        partial_channel=partial_channel,
        out_row=outputs * dtype.itemsize,
    )

    def routine_for(count: int) -> Any:
        vectors = ceil_div(count, grad_lanes)
        options = {1: (8, 5), 2: (6, 5), 3: (4,)}[vectors]
        best = min(options, key=lambda option: ceil_div(rows, option) * max(option * vectors, CHAINS))
        return outer_products(dtype, Block("channels" if by_channel else "positions", lanes, best, vectors))

    tasks = plan.groups * tiles.parts * math.prod(ceil_div(each.targets, each.tile) for each in courses)
    scratch = partial_at + d.tile * h.tile * partial_row * keeps_partial
    tables = _block_table(sizes, routine_for), _row_offsets(plan, courses, axes, channels, plane)
    arguments = (*tables, tiles, job, strides, courses)
    return _Schedule(tasks, cycles * _NANOSECONDS_PER_CYCLE, scratch, by_channel, arguments)


def _image(view: View, channels_in_lanes: bool) -> Image:
    n, c, d, h, w = (stride * view.dtype.itemsize for stride in view.strides)
    return Image(n, c, d, Box(n, c, h, w) if channels_in_lanes else Box(c, n, h, w))


def _weighted(plan: Plan, backward: bool, array: View, weight: View, bias: View | None, out: View) -> None:
    schedule = _sum_schedule(plan, out.dtype, backward, bias is not None, _threads(plan))
    images = _image(out, schedule.by_channel), _image(array, False), _image(bias or out, schedule.by_channel)
    arguments = out, array, weight, bias, images, *schedule.arguments
    weighted_tiles().run(schedule.tasks, schedule.nanoseconds, *arguments, scratch=schedule.scratch)


def forward(plan: Plan, src: View, weight: View, bias: View | None, out: View) -> None:
    """Images have five axes and any strides. The weight is dense, and so is each image of the bias."""
    _weighted(plan, False, src, weight, bias, out)


def backward_data(plan: Plan, weight: View, grad_out: View, out: View) -> None:
    if schedule := _scatter_schedule(plan, out.dtype, _threads(plan)):
        arguments = out, grad_out, weight, (_image(out, True), _image(grad_out, True)), *schedule.arguments
        scattered_tiles().run(schedule.tasks, schedule.nanoseconds, *arguments, scratch=schedule.scratch)
    else:
        _weighted(plan, True, grad_out, weight, None, out)


def backward_weight(plan: Plan, src: View, grad_out: View, out: View) -> None:
    schedule = _outer_schedule(plan, out.dtype, _threads(plan))
    arguments = out, src, grad_out, (_image(src, False), _image(grad_out, True)), *schedule.arguments
    outer_tiles().run(schedule.tasks, schedule.nanoseconds, *arguments, scratch=schedule.scratch)
