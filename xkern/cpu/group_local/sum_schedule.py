"""The schedule of the forward pass, and of the data gradient where it gathers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xkern.core.dtypes import DType, arithmetic
from xkern.core.integers import ceil_div, round_up
from xkern.cpu.group_local import tiling
from xkern.cpu.group_local.blocking import Blocking, lanes_for, sum_routine
from xkern.cpu.group_local.loops import SumJob, TiledAxis, Tiles
from xkern.cpu.group_local.microkernels import SumStrides
from xkern.cpu.group_local.packing import Box, move
from xkern.cpu.group_local.tiling import CACHE_LINE, ROW_CYCLES, TAP_BYTES, Schedule, Strips, odd_lines, packing_cycles
from xkern.cpu.jit import Routine
from xkern.plans.group_local_operations import Plan, links

_STEP_BYTES, _STEP_TERMS = 12 << 10, 150  # of weights and terms in a piece of work that fits a level 1 cache


class _Tile(NamedTuple):
    blocks: int  # of channels, each with its own microkernel
    targets: Sequence[int]


class _Scratch(NamedTuple):
    """The packed band of the input comes first, then the tile of sums, then the list of taps."""

    tiled: tuple[TiledAxis, ...]
    band: Box
    sums: Box
    sums_at: int
    taps_at: int
    size: int


class SumScheduler:
    def __init__(self, plan: Plan, dtype: DType, backward: bool, blocking: Blocking) -> None:
        self.plan, self.dtype, self.backward, self.blocking = plan, dtype, backward, blocking
        self.depth, self.channels = (plan.in_channels, plan.out_channels)[:: -1 if backward else 1]
        self.axes, self.real_size = [links(axis, backward) for axis in plan.axes], arithmetic(dtype).itemsize
        self.block = block = blocking.block_for(blocking.sizes[0])
        self.by_channel, self.by_position = block.across == "channels", block.across == "positions"
        # With one channel on each side, the data gradient's sums have the forward pass's form, which has fewer loops.
        self.by_tap = backward and (self.by_position or self.depth * self.channels > 1)
        self.image_tiles = ceil_div(plan.batch, blocking.images)
        self.band_lanes, self.sums_lanes = (
            (1, 1) if self.by_position else (lanes_for(blocking.images, dtype), block.lanes)
        )
        self.band_vectors = ceil_div(blocking.images, self.band_lanes)
        self.slot_bytes = self.band_vectors * self.band_lanes * self.real_size

    def schedule(self, adds_bias: bool, threads: int) -> Schedule:
        sizes = [len(self.blocking.sizes), *(axis.targets for axis in self.axes)]
        tasks_per_thread = tiling.DATA_TASKS_PER_THREAD if self.backward else tiling.TASKS_PER_THREAD
        outer_tasks = self.plan.groups * self.image_tiles
        (blocks, *targets), cycles = tiling.choose_tile(sizes, outer_tasks, threads, self._cost, tasks_per_thread)
        scratch, parts = self._lay_out(_Tile(blocks, targets)), ceil_div(sizes[0], blocks)
        tiles = Tiles(
            batch=self.plan.batch,
            tile_images=self.blocking.images,
            parts=parts,
            weight_group=self.plan.positions * scratch.tiled[2].weight_position,
            pack=move(self.dtype, self.band_lanes, False, False).address,
            band=scratch.band,
        )
        table = tiling.microkernel_table(self.blocking.sizes, self._microkernel)
        arguments = table, tiles, self._job(scratch, blocks, adds_bias), self._strides(scratch), scratch.tiled
        tasks = outer_tasks * parts * tiling.tile_count(scratch.tiled)
        return Schedule(tasks, cycles, scratch.size, self.by_channel, arguments)

    def _microkernel(self, channels: int) -> Routine:
        return sum_routine(self.dtype, self.by_tap, self.blocking.block_for(channels))

    def _sums_shape(self, blocks: int) -> tuple[int, int]:
        """The planes of the tile of sums, and its vectors at each target."""
        most = blocks * max(self.blocking.sizes)
        return (
            (self.blocking.images, ceil_div(most, self.block.lanes)) if self.by_channel else (most, self.block.vectors)
        )

    def _strips(self, targets: Sequence[int]) -> list[Strips]:
        return [tiling.strips_of(self.axes[i], targets[i], True, i == 2 and self.by_position) for i in range(3)]

    def _cost(self, tile: Sequence[int]) -> tuple[float, int]:
        """A tile's cycles and scratch."""
        (blocks, slices, rows, columns), plan, blocking = tile, self.plan, self.blocking
        slots, (planes, vectors) = [each.slots for each in self._strips(tile[1:])], self._sums_shape(blocks)
        products = plan.positions * plan.taps * self.depth / math.prod(axis.targets for axis in self.axes)
        targets = slices * rows * (round_up(columns, self.block.lanes) if self.by_position else columns)
        late = slices * rows * self.backward  # nothing fetches a row's first weights ahead
        cycles = (targets + late) * products * blocking.cycles / self.image_tiles * blocks / len(blocking.sizes)
        cycles += ROW_CYCLES * slices
        cycles += packing_cycles(self.depth, self.band_vectors, slots) + packing_cycles(planes, vectors, tile[1:])
        sums_bytes = planes * vectors * self.sums_lanes * self.real_size * targets
        return cycles, self.depth * math.prod(slots) * self.slot_bytes + sums_bytes

    def _lay_out(self, tile: _Tile) -> _Scratch:
        strips, (planes, vectors), size = self._strips(tile.targets), self._sums_shape(tile.blocks), self.real_size
        # The data gradient's inner loop is over the band's channels, so they lie together where packing allows it.
        interleaved = self.backward and self.band_lanes > 1
        slot = odd_lines(self.depth * self.slot_bytes) if interleaved else self.slot_bytes
        pitches = (size, size) if self.by_position else (slot, vectors * self.sums_lanes * size)
        d, h, w = tiled = tiling.tiled_axes(self.plan, self.dtype, self.axes, tile.targets, strips, pitches, True)
        band = Box(odd_lines(strips[0].slots * d.band), self.band_lanes * size, h.band, w.band)
        sums = Box(odd_lines(d.tile * d.sums), self.sums_lanes * size, h.sums, w.sums)
        if self.by_position:  # each image has a plane of its own
            band, sums = (
                each._replace(plane=self.blocking.images * each.plane, lane=each.plane) for each in (band, sums)
            )
        band_bytes = band.plane if interleaved else self.depth * band.plane + self.by_position * self.block.lanes * size
        sums_at = round_up(band_bytes, CACHE_LINE)
        taps_at = sums_at + round_up(planes * sums.plane, CACHE_LINE)
        end = taps_at + TAP_BYTES * math.prod(max(1, min(each.links, each.partners)) for each in tiled)
        return _Scratch(
            tiled, band._replace(plane=self.slot_bytes) if interleaved else band, sums, sums_at, taps_at, end
        )

    def _job(self, scratch: _Scratch, blocks: int, adds_bias: bool) -> SumJob:
        w, taps = scratch.tiled[2], self.plan.taps
        outer = taps if self.by_tap else self.depth
        positions = ceil_div(_STEP_BYTES, w.weight_position * self.block.positions) * self.block.positions
        return SumJob(
            backward=int(self.backward),
            by_tap=int(self.by_tap),
            channels=self.channels,
            block_count=len(self.blocking.sizes),
            by_channel=int(self.by_channel),
            position_step=w.tile if self.backward or self.by_position else positions,  # where blocks share no weights
            outer_step=outer if blocks == 1 else ceil_div(outer, ceil_div(self.depth * taps, _STEP_TERMS)),
            unpack=move(self.dtype, self.sums_lanes, True, adds_bias).address,
            sums_at=scratch.sums_at,
            taps_at=scratch.taps_at,
            sums_channel=self.real_size if self.by_channel else scratch.sums.plane,
            sums=scratch.sums,
        )

    def _strides(self, scratch: _Scratch) -> SumStrides:
        w, itemsize = scratch.tiled[2], self.dtype.itemsize
        per_channel = self.plan.taps * self.plan.out_channels * itemsize
        return SumStrides(
            depth=self.depth,
            band_depth=scratch.band.plane,
            weight_depth=per_channel,
            weight_channel=per_channel if self.backward else itemsize,
            band_position=w.band * (1 if w.apart else w.step),
            weight_position=w.weight_position,
            sums_position=w.sums * w.period,
            sums_row=scratch.sums.plane,
            ahead=ceil_div(self.channels * itemsize, len(self.blocking.sizes)),
            band_image=scratch.band.lane,
            sums_image=scratch.sums.lane,
        )
