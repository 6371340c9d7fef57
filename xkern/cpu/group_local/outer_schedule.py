"""The schedule of the weight gradient, which is a sum of outer products over the batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import DType, arithmetic
from xkern.core.integers import ceil_div, round_up
from xkern.cpu import machine
from xkern.cpu.group_local import tiling
from xkern.cpu.group_local.blocking import CHAINS, FEW_CHANNELS, divide, lanes_for, lanes_within
from xkern.cpu.group_local.loops import OuterJob, TiledAxis, Tiles
from xkern.cpu.group_local.microkernels import Block, OuterStrides, outer_products
from xkern.cpu.group_local.packing import Box, move, transposed_lanes
from xkern.cpu.group_local.tiling import CACHE_LINE, ROW_CYCLES, Schedule, Strips, odd_lines, packing_cycles
from xkern.cpu.jit import Routine
from xkern.plans.group_local_operations import Links, Plan, links

_IMAGES_PER_BAND = 64
# The rows that a microkernel may have, by its vectors. Few, since each is compiled; 5 and 9 suit 5×5 and 3×3 taps.
_ROW_COUNTS = {1: (8, 5, 9)} | ({2: (8, 5), 3: (8, 5)} if machine.VECTOR_REGISTERS == 32 else {2: (6, 5), 3: (4,)})
_PRODUCT_CYCLES, _SUM_CYCLES = 0.6, 3  # for a vector of one image's terms, and to start and store a vector of sums


class _Scratch(NamedTuple):
    """The packed band of `src` comes first, then the packed `grad_out`, then the partial sums."""

    tiled: tuple[TiledAxis, ...]
    band: Box
    grad: Box
    partial: Box  # its `lane` leads from one output channel to the next
    grad_at: int
    partial_at: int
    size: int


class OuterScheduler:
    def __init__(self, plan: Plan, dtype: DType) -> None:
        self.plan, self.dtype, self.full = plan, dtype, transposed_lanes(dtype)
        self.axes, self.real_size = [links(axis, False) for axis in plan.axes], arithmetic(dtype).itemsize
        outputs = plan.out_channels
        self.by_channel = by_channel = outputs >= FEW_CHANNELS
        self.lanes = lanes = lanes_within(outputs, dtype) if by_channel else self.full
        self.sizes = divide(outputs, 3 if outputs <= 3 * lanes else 2, lanes) if by_channel else [outputs]
        self.image_tiles = ceil_div(plan.batch, _IMAGES_PER_BAND)
        self.band_lanes = lanes_for(plan.batch, dtype) if by_channel else 1
        self.images = round_up(ceil_div(plan.batch, self.image_tiles), self.band_lanes)
        self.position_step, self.grad_lanes = (1, lanes) if by_channel else (self.full, 1)
        self.grad_width = round_up(outputs, self.grad_lanes)
        self.keeps_partial = plan.batch > self.images or not by_channel

    def schedule(self, threads: int) -> Schedule:
        plan, sizes = self.plan, [self.plan.in_channels, *(each.targets for each in self.axes)]
        (channels, *targets), cycles = tiling.choose_tile(sizes, plan.groups, threads, self._cost)
        scratch = self._lay_out(channels, targets)
        tiles = Tiles(
            batch=plan.batch,
            tile_images=self.images,
            parts=ceil_div(plan.in_channels, channels),
            weight_group=plan.positions * scratch.tiled[2].weight_position,
            pack=move(self.dtype, self.band_lanes, False, False).address,
            band=scratch.band,
        )
        table = tiling.microkernel_table(self.sizes, lambda count: self._microkernel(channels * plan.taps, count))
        offsets = _row_offsets(plan, scratch.tiled, self.axes, channels, scratch.band.plane)
        arguments = table, offsets, tiles, self._job(scratch), self._strides(scratch), scratch.tiled
        tasks = plan.groups * tiles.parts * tiling.tile_count(scratch.tiled)
        return Schedule(tasks, cycles, scratch.size, self.by_channel, arguments)

    def _microkernel(self, rows: int, outputs: int) -> Routine:
        vectors = ceil_div(outputs, self.grad_lanes)
        options = _ROW_COUNTS[vectors]
        best = min(options, key=lambda option: ceil_div(rows, option) * max(option * vectors, CHAINS))
        return outer_products(
            self.dtype, Block("channels" if self.by_channel else "positions", self.lanes, best, vectors)
        )

    def _strips(self, targets: Sequence[int]) -> list[Strips]:
        return [tiling.strips_of(self.axes[i], targets[i], False, i == 2 and not self.by_channel) for i in range(3)]

    def _cost(self, tile: Sequence[int]) -> tuple[float, int]:
        """A tile's cycles and scratch."""
        (channels, slices, rows, columns), images = tile, self.images
        slots = [each.slots for each in self._strips(tile[1:])]
        weights = channels * self.plan.taps * self.grad_width * slices * rows * round_up(columns, self.position_step)
        cycles = weights / self.lanes * (images * _PRODUCT_CYCLES + _SUM_CYCLES) + ROW_CYCLES * slices * rows
        cycles += packing_cycles(channels, ceil_div(images, self.full), slots)
        cycles += packing_cycles(images, self.grad_width, tile[1:]) / self.full
        packed = images * (channels * math.prod(slots) + self.grad_width * rows * columns)
        return cycles * self.image_tiles, (packed + weights * self.keeps_partial) * self.real_size

    def _lay_out(self, channels: int, targets: Sequence[int]) -> _Scratch:
        strips, size, images, outputs = self._strips(targets), self.real_size, self.images, self.plan.out_channels
        pitches = size * (images if self.by_channel else 1), 0
        d, h, w = tiled = tiling.tiled_axes(self.plan, self.dtype, self.axes, targets, strips, pitches, False)
        plane, width = odd_lines(strips[0].slots * d.band), round_up(w.tile, self.position_step)
        filter_bytes = channels * self.plan.taps * outputs * size
        partial = Box(h.tile * width * filter_bytes, size, width * filter_bytes, filter_bytes)
        if self.by_channel:
            band, band_bytes = Box(plane, self.band_lanes * size, h.band, w.band), channels * plane
            position = odd_lines(images * self.grad_width * size)
            grad = Box(self.grad_width * size, self.lanes * size, width * position, position)
            grad_bytes = h.tile * grad.row
        else:
            band = Box(plane, odd_lines(channels * plane), h.band, w.band)
            band_bytes = images * band.lane + self.full * size  # the last vector of a row reads on
            channel = odd_lines(h.tile * width * size)
            grad = Box(odd_lines(outputs * channel), channel, width * size, size)
            grad_bytes, partial = images * grad.plane, partial._replace(lane=width * size, column=size)
        grad_at = round_up(band_bytes, CACHE_LINE)
        partial_at = grad_at + round_up(grad_bytes, CACHE_LINE)
        end = partial_at + d.tile * partial.plane * self.keeps_partial
        return _Scratch(tiled, band, grad, partial, grad_at, partial_at, end)

    def _job(self, scratch: _Scratch) -> OuterJob:
        return OuterJob(
            in_channels=self.plan.in_channels,
            out_channels=self.plan.out_channels,
            taps=self.plan.taps,
            block_count=len(self.sizes),
            by_channel=int(self.by_channel),
            position_step=self.position_step,
            itemsize=self.dtype.itemsize,
            pack_grad=move(self.dtype, self.grad_lanes, False, False).address,
            unpack=0 if self.by_channel else move(self.dtype, self.full, True, False).address,
            grad_at=scratch.grad_at,
            partial_at=scratch.partial_at,
            grad=scratch.grad,
            partial=(scratch.partial.plane, scratch.partial.row, scratch.partial.column),
        )

    def _strides(self, scratch: _Scratch) -> OuterStrides:
        return OuterStrides(
            band_image=scratch.band.lane,
            grad_image=scratch.grad.plane,
            grad_channel=self.real_size if self.by_channel else scratch.grad.lane,
            partial_row=self.plan.out_channels * scratch.partial.lane,
            partial_channel=scratch.partial.lane,
            out_row=self.plan.out_channels * self.dtype.itemsize,
        )


def _row_offsets(
    plan: Plan, tiled: Sequence[TiledAxis], axes: Sequence[Links], channels: int, plane: int
) -> np.ndarray:
    """Where each channel and tap of a tile's first position lies in the band. Taps never inside read slot 0."""
    offsets = np.arange(channels) * plane
    for axis, linked in zip(tiled, axes, strict=True):
        slots = np.zeros(axis.filter, np.int64)
        apart = np.arange(axis.links) * axis.strip
        slots[linked.taps[1:-1]] = apart if axis.apart else linked.origins[1:-1] - axis.lowest
        offsets = np.add.outer(offsets, slots * axis.band).ravel()
    return offsets
