"""What the schedules of the three passes share: the search for a tile, and where its halo lies in scratch."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div
from xkern.core.view import dense_strides
from xkern.cpu.group_local.loops import TiledAxis
from xkern.cpu.group_local.packing import MOST_COLUMNS
from xkern.plans.group_local_operations import Links, Plan

CACHE_LINE = 64
TAP_BYTES = 16  # in a list of taps: an offset in the band, and one in the weights
SCRATCH_BYTES = 448 << 10  # what stays in a level 2 cache while the weights stream through it
_MOST_SCRATCH_BYTES = 2 << 20  # worth exceeding the cache for, if smaller tiles would mostly copy their halos
_MOST_HALO_COST = 1.5  # the slowdown at which shrinking a tile to fit the cache stops
TASKS_PER_THREAD = 6
DATA_TASKS_PER_THREAD = 4  # each edge of a tile of the data gradient cuts through filters

# Rough cycles on an AVX2 core. They only rank tiles, and `make sweeps` shows a wrong choice as a cliff.
ROW_CYCLES = 300  # to find a row's taps and start on it
_PACKED_VECTOR_CYCLES, _SLICE_CYCLES = 3, 100
_SINGLE_COLUMN_COST = 4  # beside a column of a square
_ROW_VECTORS = 12  # packing a row also costs about a cache line, and the rest of its last square


class Schedule(NamedTuple):
    tasks: int
    cycles: float
    scratch: int
    by_channel: bool  # whether the lanes hold channels
    arguments: tuple[Any, ...]


class Strips(NamedTuple):
    """A tile's partners along one axis, halo included: one strip or, if they lie far `apart`, one for each link."""

    apart: bool
    length: int
    slots: int


def odd_lines(size: int) -> int:
    """An odd number of cache lines keeps the planes of scratch from evicting one another."""
    return (ceil_div(size, CACHE_LINE) | 1) * CACHE_LINE if size > 4 * CACHE_LINE else size


def microkernel_table(sizes: list[int], routine_for: Callable[[int], Any]) -> np.ndarray:
    addresses = {size: routine_for(size).address for size in set(sizes)}
    return np.array([[*map(addresses.get, sizes), 0], np.cumsum([0, *sizes])], np.int64).T.copy()


def strips_of(axis: Links, tile: int, clipped: bool, adjacent: bool = False) -> Strips:
    """`adjacent` asks that neighbouring targets have neighbouring slots."""
    origins = axis.origins[1:-1]
    if not origins.size:
        return Strips(False, tile * (not clipped), tile * (not clipped)) if axis.step == 1 else Strips(True, tile, tile)
    reach = (tile + axis.period - 2) // axis.period + 1
    length = (reach - 1) * axis.step + int(origins.max() - origins.min()) + 1
    length = min(length, axis.partners) if clipped else length
    if length > 2 * reach * origins.size or (adjacent and axis.step > 1):
        return Strips(True, reach, reach * origins.size)
    return Strips(False, length, length)


def choose_tile(
    sizes: Sequence[int],
    outer_tasks: int,
    threads: int,
    measure: Callable[[Sequence[int]], tuple[float, int]],
    tasks_per_thread: int = TASKS_PER_THREAD,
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
        if too_few or scratch > _MOST_SCRATCH_BYTES or (scratch > SCRATCH_BYTES and cycles < _MOST_HALO_COST * least):
            options = list(map(assess, smaller(tile)))
            useful = [each for each in options if too_few or each[1] < scratch]
            if useful:
                cycles, scratch, tasks, tile = min(useful)
                continue
        break
    return tile, cycles


def tiled_axes(
    plan: Plan,
    dtype: DType,
    axes: Sequence[Links],
    tile: Sequence[int],
    strips: Sequence[Strips],
    pitches: tuple[int, int],
    clipped: bool,
) -> tuple[TiledAxis, ...]:
    """`pitches` are the bytes of one slot in the band and of one target in the tile of sums."""
    weight_shape = [*(axis.output for axis in plan.axes), plan.in_channels, *(axis.taps for axis in plan.axes)]
    in_weight = dense_strides([*weight_shape, plan.out_channels * dtype.itemsize])
    in_band, in_sums = dense_strides([*(each.slots for each in strips), pitches[0]]), dense_strides([*tile, pitches[1]])
    return tuple(
        TiledAxis._make(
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


def packing_cycles(planes: int, vectors: int, extent: Sequence[int]) -> float:
    row = extent[2] * (1 if extent[2] >= MOST_COLUMNS else _SINGLE_COLUMN_COST) + _ROW_VECTORS
    return _PACKED_VECTOR_CYCLES * planes * vectors * extent[0] * extent[1] * row + _SLICE_CYCLES * extent[0]


def tile_count(tiled: Sequence[TiledAxis]) -> int:
    return math.prod(ceil_div(each.targets, each.tile) for each in tiled)
