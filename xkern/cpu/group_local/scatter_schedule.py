"""The schedule of the data gradient of a small batch, which scatters."""

import math
from collections.abc import Sequence

from xkern.core.dtypes import DType, arithmetic
from xkern.core.integers import ceil_div, round_up
from xkern.cpu.group_local import tiling
from xkern.cpu.group_local.blocking import Blocking
from xkern.cpu.group_local.loops import TiledAxis
from xkern.cpu.group_local.packing import Box, move
from xkern.cpu.group_local.scatter import ScatterJob, ScatterStrides, scattered_products
from xkern.cpu.group_local.tiling import CACHE_LINE, ROW_CYCLES, TAP_BYTES, Schedule, Strips, packing_cycles
from xkern.plans.group_local_operations import Plan, links

_VECTOR_CYCLES = 50  # to start on one vector of channels at one position


class ScatterScheduler:
    def __init__(self, plan: Plan, dtype: DType, blocking: Blocking) -> None:
        self.plan, self.dtype, self.blocking = plan, dtype, blocking
        self.block, self.real_size = blocking.block_for(blocking.sizes[0]), arithmetic(dtype).itemsize
        self.axes = [links(axis, False)._replace(targets=axis.source, partners=axis.output) for axis in plan.axes]
        self.vectors = ceil_div(plan.in_channels, self.block.lanes)
        self.pitch = self.block.rows * self.block.lanes * self.real_size

    def schedule(self, threads: int) -> Schedule:
        plan, sizes = self.plan, [self.vectors, *(axis.targets for axis in self.axes)]
        (part, *tile), cycles = tiling.choose_tile(
            sizes, plan.groups, threads, self._cost, tiling.DATA_TASKS_PER_THREAD
        )
        no_band = [Strips(False, 0, 0)] * 3
        tiled = tiling.tiled_axes(plan, self.dtype, self.axes, tile, no_band, (0, part * self.pitch), True)
        job, w = self._job(part, tiled), tiled[2]
        per_channel = plan.taps * plan.out_channels * self.dtype.itemsize
        strides = ScatterStrides(plan.out_channels, per_channel, w.weight_position, w.sums * w.step)
        tasks = plan.groups * ceil_div(self.vectors, part) * tiling.tile_count(tiled)
        scratch = job.taps_at + TAP_BYTES * math.prod(min(each.links, each.tile) for each in tiled)
        return Schedule(tasks, cycles, scratch, True, (job, strides, tiled))

    def _cost(self, tile: Sequence[int]) -> tuple[float, int]:
        """A tile's cycles and scratch."""
        plan, images = self.plan, self.block.rows
        d, h, w = (
            min(axis.output, (length + (axis.taps - 1) * min(axis.dilation, length)) / min(axis.stride, axis.source))
            for axis, length in zip(plan.axes, tile[1:], strict=True)
        )
        products = plan.positions * plan.taps * plan.out_channels / math.prod(axis.targets for axis in self.axes)
        cycles = math.prod(tile) * products * self.blocking.cycles / self.vectors
        cycles += d * h * (ROW_CYCLES + w * (plan.out_channels * images + _VECTOR_CYCLES * tile[0]))
        return cycles + packing_cycles(images, tile[0], tile[1:]), math.prod(tile) * self.pitch

    def _job(self, part: int, tiled: Sequence[TiledAxis]) -> ScatterJob:
        (d, h, w), plan, block = tiled, self.plan, self.block
        sums_bytes = round_up(d.tile * d.sums, CACHE_LINE)
        return ScatterJob(
            batch=plan.batch,
            channels=plan.in_channels,
            part_channels=part * block.lanes,
            weight_group=plan.positions * w.weight_position,
            block=scattered_products(self.dtype, block).address,
            unpack=move(self.dtype, block.lanes, True, False).address,
            sums_bytes=sums_bytes,
            taps_at=sums_bytes + round_up(plan.out_channels * block.rows * self.real_size, CACHE_LINE),
            sums=Box(block.lanes * self.real_size, self.pitch, h.sums, w.sums),
        )
