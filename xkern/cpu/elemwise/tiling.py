"""Cuts an elementwise loop nest into tiles, and decides how each array's tile is reached.

A tile is some rows of one run. A run is part of the last axis or, when that is short, of several inner axes together.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from xkern.core.axes import LoopNest, transposed_axis
from xkern.core.integers import ceil_div
from xkern.core.view import address_of
from xkern.cpu.elemwise import staging

_LONG_RUN_BYTES = 192  # shorter last axes waste too much of their final vector
_STAGED_RUN_BYTES = 4096
_STAGED_TILE_BYTES = 8192
_DIRECT_TILE_BYTES = 32768
_TRANSPOSED_TILE_BYTES = (256, 1024)  # down and across: whole cache lines of both arrays


class Access(NamedTuple):
    """How one array's tile is reached. Everything but `detail` and `advances` counts bytes."""

    row_stride: int
    run_stride: int  # from one tile to the next along the run
    stage: int = 0  # the address of a staging routine, or 0 if the array is used where it lies
    detail: int = 0
    stage_short: int = 0  # the same, for a run that the array's end cuts short
    detail_short: int = 0
    buffer: int = 0  # where in the scratch it is staged
    buffer_pitch: int = 0
    advances: int = 1  # 0 if a row is one repeated element


class Grid(NamedTuple):
    outer_rank: int
    rows: int
    tile_rows: int
    run: int
    tile_run: int
    joins_rows: int  # each row of a tile follows the last without a gap, in the arrays or their buffers


class Tiling(NamedTuple):
    tasks: int
    scratch: int
    outer: np.ndarray  # for each further axis, fastest first: its length and each array's stride in bytes
    grid: Grid
    accesses: tuple[Access, ...]
    tables: tuple[np.ndarray, ...]


def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(shape, strides, strict=True):
        offsets = (offsets[:, None] + np.arange(size) * stride).ravel()
    return offsets


def _is_consecutive(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return all(stride == math.prod(shape[axis + 1 :]) for axis, stride in enumerate(strides))


@functools.lru_cache(maxsize=256)
def tile(nest: LoopNest, itemsizes: tuple[int, ...]) -> Tiling:
    """The first array is written, and the others are read."""
    shape, widest = nest.shape, max(itemsizes)
    crossing = transposed_axis(nest, staging.TRANSPOSE_SIDE, staging.NARROWEST_TRANSPOSE)
    split = len(shape) - 1  # the run spans part of this axis, and all of those after it
    if crossing is None and shape[-1] * widest < _LONG_RUN_BYTES:
        while split and math.prod(shape[split:]) * widest <= _STAGED_RUN_BYTES // 2:
            split -= 1
    group = math.prod(shape[split + 1 :])
    row_axis = crossing if crossing is not None else split - 1 if split else None
    rows = 1 if row_axis is None else shape[row_axis]
    direct = [_is_consecutive(shape[split:], strides[split:]) for strides in nest.strides]
    repeated = [not any(strides[split:]) for strides in nest.strides]

    if crossing is not None:
        tile_rows, steps = (max(size // widest, 64) for size in _TRANSPOSED_TILE_BYTES)
        tile_rows = max(tile_rows, _STAGED_TILE_BYTES // widest // shape[split] // 64 * 64)
    else:
        unstaged = all(is_direct or is_repeated for is_direct, is_repeated in zip(direct, repeated, strict=True))
        steps = (_DIRECT_TILE_BYTES if unstaged else _STAGED_RUN_BYTES) // widest // group
        steps -= steps % 32 if steps > 32 else 0
        tile_rows = (
            (_DIRECT_TILE_BYTES if unstaged else _STAGED_TILE_BYTES) // widest // (min(steps, shape[split]) * group)
        )
    steps, tile_rows = min(steps, shape[split]), max(1, min(tile_rows, rows, 1024))
    outer_axes = [axis for axis in reversed(range(split)) if axis != row_axis]
    tasks = math.prod(shape[axis] for axis in outer_axes) * ceil_div(rows, tile_rows) * ceil_div(shape[split], steps)

    joins_rows = (
        crossing is not None
        and steps == shape[split]
        and steps * widest < _LONG_RUN_BYTES
        and all(
            strides[crossing] == steps if is_direct else bool(strides[crossing]) != is_repeated
            for strides, is_direct, is_repeated in zip(nest.strides, direct, repeated, strict=True)
        )
    )

    accesses, tables, scratch = [], [], 0
    for index, (strides, itemsize) in enumerate(zip(nest.strides, itemsizes, strict=True)):
        access = Access(0 if row_axis is None else strides[row_axis] * itemsize, steps * strides[split] * itemsize)
        if not direct[index]:
            # An odd number of cache lines keeps the rows of a buffer from evicting one another.
            pitch = staging.SPLAT_BYTES if repeated[index] else (ceil_div(steps * group * itemsize, 64) | 1) * 64
            pitch = steps * itemsize if joins_rows and not repeated[index] else pitch
            if repeated[index]:
                whole = short = staging.splat(itemsize).address, 0
            elif crossing is not None and strides[crossing] == 1:
                whole = short = staging.transposed(itemsize).address, strides[-1]
            else:
                tables.append(_offsets((steps, *shape[split + 1 :]), strides[split:]))
                whole = short = staging.by_table(itemsize, index == 0).address, address_of(tables[-1])
                if index and tasks * tile_rows >= 8 and (found := staging.shuffle_program(tables[-1], itemsize)):
                    tables.append(found[1])
                    whole = staging.by_shuffles(found[0]).address, address_of(found[1])
            same_rows = access.row_stride == 0
            access = Access(*access[:2], *whole, *short, scratch, 0 if same_rows else pitch, int(not repeated[index]))
            scratch += (pitch * (1 if same_rows else tile_rows) + 127) // 64 * 64  # staging writes whole vectors
        accesses.append(access)

    outer = [
        [shape[axis], *(strides[axis] * itemsize for strides, itemsize in zip(nest.strides, itemsizes, strict=True))]
        for axis in outer_axes
    ]
    grid = Grid(len(outer_axes), rows, tile_rows, shape[split] * group, steps * group, int(joins_rows))
    return Tiling(tasks, scratch, np.array(outer, np.int64), grid, tuple(accesses), tuple(tables))
