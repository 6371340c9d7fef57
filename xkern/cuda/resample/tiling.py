"""Chooses a kernel, and shares the result out among its threads. No choice changes a bit."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xkern.core.integers import ceil_div, round_up
from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.cuda.resample import variants
from xkern.cuda.resample.arguments import (
    DirectArguments,
    Grid,
    Rings,
    RowsFirstArguments,
    RowTiles,
    RuledArguments,
    WalkArguments,
)
from xkern.cuda.resample.tables import Bounds
from xkern.cuda.resample.variants import Variant
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.tuning import tuned
from xkern.plans.resample_operations import Array, Plan

_DIRECT_THREADS, _TILE_THREADS, _WARP, _SECTOR = 256, 128, 32, 32
_MOST_PACKED_OPERANDS = 4
_SHORTEST_WALK = 4  # rows; with fewer, a thread mostly reads taps
_MOST_HALO = 1 / 3  # of the samples that a tile blends, the share that its neighbour blends again


class Workload(NamedTuple):
    """What one launch does. The target's N counts only its images."""

    plan: Plan
    variant: Variant
    bounds: Sequence[Bounds]
    sources: Sequence[View]
    target: Axes
    misalignments: tuple[int, ...]  # of the result and the operands, modulo 16 bytes
    data_bytes: int  # of the sources and the result
    is_small: bool


class Choice(NamedTuple):
    kernel: launch.Kernel
    blocks: int
    threads: int
    shared: int
    record: Any  # the class of its arguments
    arguments: tuple[Any, ...]  # after the tables


def _has_packs(array: Array, misalignment: int, width: int) -> bool:
    """Tells whether every row is a whole number of aligned packs."""
    shape, strides = array.shape, array.strides
    is_packed = (shape.lane == 1 or strides.lane == 1) and (shape.w == 1 or strides.w == shape.lane)
    is_aligned = misalignment % min(16, width * array.dtype.itemsize) == 0
    return is_packed and is_aligned and not any(step % width for step in (*strides[:4], shape.w * shape.lane))


def _reads_packs(job: Workload, width: int) -> bool:
    is_alone = job.variant.weighs_by != "alpha"  # or else each element comes with its pixel's alpha
    return is_alone and all(_has_packs(Array.of_canonical(each), each.address % 16, width) for each in job.sources)


def _writing_packs(job: Workload, width: int) -> Variant | None:
    operands = job.plan.operands
    if len(operands) > _MOST_PACKED_OPERANDS or not _has_packs(job.plan.target, job.misalignments[0], width):
        return None
    packed = (_has_packs(*pair, width) << j for j, pair in enumerate(zip(operands, job.misalignments[1:], strict=True)))
    return job.variant._replace(width=width, packed_operands=sum(packed))


def packed_pixels(job: Workload) -> Variant | None:
    """Returns the variant for `direct`, if each pixel of both arrays is whole packs."""
    source, target = job.plan.source, job.plan.target
    width = 16 // max(source.dtype.itemsize, target.dtype.itemsize)
    if source.shape.lane % width or target.shape.lane % width or not _reads_packs(job, width):
        return None
    return _writing_packs(job, width)


def _grid(shape: Axes, shares: int, shortest_band: int = 1, longest_band: int = 1) -> Grid:
    """Returns the grid whose bands are as long as leaves enough threads."""
    rows = shape.n * shape.block * shape.d * shape.h
    bands = ceil_div(shape.h, max(shortest_band, min(longest_band, rows * shares // tuned("resample.enough_threads"))))
    band = ceil_div(shape.h, bands)
    counts = shares, ceil_div(shape.h, band), shape.d, shape.block
    return Grid(*counts, band, shape.h, shape.w * shape.lane, shape.n * math.prod(counts))


def direct(job: Workload, rows_first: bool) -> Choice:
    variant = job.variant if job.is_small else packed_pixels(job) or job.variant
    grid = _grid(job.target, job.target.w * job.target.lane // variant.width, 1, tuned("resample.direct_band"))
    blocks = ceil_div(grid.threads, _DIRECT_THREADS)
    return Choice(variants.direct(variant, rows_first), blocks, _DIRECT_THREADS, 0, DirectArguments, (grid,))


def ruled(job: Workload, rows_first: bool, rules: variants.Rules) -> Choice:
    kernel = variants.ruled(job.variant._replace(chunk=1, long_chains=False), rows_first, rules)
    grid = _grid(job.target, job.target.w * job.target.lane)
    return Choice(kernel, ceil_div(grid.threads, _DIRECT_THREADS), _DIRECT_THREADS, 0, RuledArguments, (grid,))


def walk(job: Workload) -> Choice | None:
    """Chooses the walking kernel, unless a warp's rings do not fit in shared memory."""
    (*deep, down, across), work = job.bounds, job.variant.work
    columns, variant = variants.side_by_side(work), job.variant
    # Side by side, a thread's columns are written as a pack, but a warp's reads are that many times as far apart.
    if across.samples * job.plan.source.dtype.itemsize <= tuned("resample.packed_step_bytes") * across.outputs:
        variant = _writing_packs(job, columns) or variant
    rows = 1 << ((down.spanned(1) if down.transposed else down.width) - 1).bit_length()
    own_bytes = max([each.widest for each in deep], default=1) * rows * variant.parts * columns * work.itemsize
    threads = min(_TILE_THREADS, launch.MAX_SHARED_BYTES // own_bytes // _WARP * _WARP)
    if not threads:
        return None
    grid = _grid(
        job.target, ceil_div(job.target.w * job.target.lane, columns), _SHORTEST_WALK, tuned("resample.walk_band")
    )
    arguments = grid, Rings(rows - 1, threads * columns)
    blocks = ceil_div(grid.threads, threads)
    return Choice(variants.walk(variant), blocks, threads, threads * own_bytes, WalkArguments, arguments)


def rows_first(job: Workload) -> Choice | None:
    """Chooses the rows-first kernel, unless the samples of a single pixel do not fit in shared memory."""
    source, target, across, work = job.plan.source, job.target, job.bounds[-1], job.variant.work
    lanes, lines, width = source.shape.lane, variants.side_by_side(work), 16 // source.dtype.itemsize
    width = width if _reads_packs(job, width) else 1
    groups = ceil_div(target.h, lines)
    all_groups = target.n * source.shape.block * target.d * groups

    most_elements, enough_blocks = tuned("resample.blended_elements"), tuned("resample.enough_blocks")

    def elements(samples: int) -> int:
        """That are blended for a column. Its first is moved back to the start of a pack."""
        return round_up(samples * lanes + width - 1, width)

    def group_bytes(samples: int) -> int:
        return round_up(elements(samples), 8) * 9 // 8 * lines * work.itemsize * job.variant.parts  # with the gaps

    pixels, samples, sector = target.w, across.spanned(target.w), _SECTOR // job.plan.target.dtype.itemsize
    while pixels > 1:
        fewer = round_up(ceil_div(pixels, 2), sector) if pixels > sector else ceil_div(pixels, 2)
        spanned = across.spanned(fewer)
        is_enough = elements(samples) <= most_elements and all_groups * ceil_div(target.w, pixels) >= enough_blocks
        halo = spanned - (samples - spanned) * fewer / (pixels - fewer)
        is_wasteful = halo > _MOST_HALO * spanned or spanned * lanes < _WARP * width / 2
        if (is_enough or is_wasteful) and group_bytes(samples) <= launch.MAX_SHARED_BYTES:
            break
        pixels, samples = fewer, spanned
    if (shared := group_bytes(samples)) > launch.MAX_SHARED_BYTES:
        return None
    columns, together = ceil_div(target.w, pixels), 1  # groups in a block
    most_together = min(
        _TILE_THREADS // (2 * lines), most_elements // elements(samples), launch.MAX_SHARED_BYTES // shared
    )
    while 2 * together <= min(most_together, all_groups * columns // enough_blocks):
        together *= 2
    pitch = shared // (work.itemsize * job.variant.parts)
    counts = columns, pixels, _TILE_THREADS // together, groups, target.d, source.shape.block
    kernel, blocks = variants.rows_first(job.variant._replace(width=width)), columns * ceil_div(all_groups, together)
    tiles = RowTiles(*counts, together, all_groups, pitch)
    return Choice(kernel, blocks, _TILE_THREADS, together * shared, RowsFirstArguments, (tiles,))
