"""Resampling on CUDA: one launch builds the tables of taps, and one applies them in the geometry's order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import int32
from xkern.core.view import View
from xkern.cuda.resample import tables, tiling
from xkern.cuda.resample.arguments import AxisRule, Source, Table, Target
from xkern.cuda.resample.keeping import WithTables
from xkern.cuda.resample.tables import Bounds
from xkern.cuda.resample.tiling import Choice, Workload
from xkern.cuda.resample.variants import Variant
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.post import Post, PostOps, Strides
from xkern.formulas.taps import KEPT, may_be_outside, own_taps
from xkern.plans import resample_survey as survey
from xkern.plans.backend import Launch, Steps
from xkern.plans.resample_operations import NO_NUMBERS, Array, Axis, Geometry, Plan, Resize, fill_table

# A call with fewer elements than this takes no time, so it shares the plainest variant and compiles no other.
SMALL_CALL = 8192
FREE_TABLE_BYTES = 2 << 20  # tables may take this much, or half as much as the data
# With more taps for one output, and fewer blocks, the two stages are launched apart to have more threads.
_LONG_CHAIN, _FEWEST_BLOCKS = 1024, 132
_MOST_DIRECT_TAPS = 25
# A kernel's arguments hold 4 KB: the addresses of this many images, or of fewer beside more post-op operands.
_MOST_IMAGES, _MOST_OPERANDS, _FEWER_IMAGES = 256, 16, 32

Operands = Sequence[View | np.ndarray]


class _Batch(NamedTuple):
    """Images that are summed in one order. Without `slots` there is one source, with as many images as the result."""

    geometries: Sequence[Geometry]
    sources: Sequence[View]
    slots: Sequence[int] | None
    rows_first: bool


def resize(geometry: Geometry, plan: Plan, src: View, out: View, operands: Operands) -> Steps:
    source = src.restride(plan.source.shape, plan.source.strides)
    return _launches(_Batch([geometry], [source], None, survey.rows_first(geometry)), plan, out, operands)


def resize_many(
    geometries: Sequence[Geometry],
    plan: Plan,
    sources: Sequence[View],
    slots: Sequence[int],
    out: View,
    operands: Operands,
) -> Steps:
    orders, room = list(map(survey.rows_first, geometries)), _image_room(plan)
    for rows_first in sorted(set(orders)):
        alike = [each[1:] for each in zip(orders, geometries, sources, slots, strict=True) if each[0] == rows_first]
        for first in range(0, len(alike), room):
            own_geometries, own_sources, own_slots = zip(*alike[first : first + room], strict=True)
            yield from _launches(_Batch(own_geometries, own_sources, own_slots, rows_first), plan, out, operands)


def _image_room(plan: Plan) -> int:
    return _MOST_IMAGES if len(plan.operands) <= _MOST_OPERANDS else _FEWER_IMAGES


def _launches(batch: _Batch, plan: Plan, out: View, operands: Operands) -> Steps:
    geometry, job = batch.geometries[0], _job(batch, plan, out, operands)
    table_bytes = tables.table_bytes(job.bounds, int32, geometry.work, job.variant.chunk)
    has_tables = table_bytes <= max(FREE_TABLE_BYTES, job.data_bytes // 2)
    if not has_tables and batch.slots is not None and len(batch.slots) > 1:
        for part in slice(len(batch.slots) // 2), slice(len(batch.slots) // 2, None):
            halved = _Batch(batch.geometries[part], batch.sources[part], batch.slots[part], batch.rows_first)
            yield from _launches(halved, plan, out, operands)
        return
    tiled = _tiled(job, batch.rows_first) if has_tables else None
    if (tiled is None or tiled.blocks < _FEWEST_BLOCKS) and _suits_two_passes(batch, job, tiled is not None):
        yield from _in_two_passes(geometry, plan, batch.sources[0], out, operands)
        return

    def applying(choice: Choice, *axes: Table | AxisRule) -> Launch:
        arrays = _source(batch, plan, job.variant), _target(geometry, plan, out, operands)
        axes = axes if len(axes) == 3 else (axes[0], *axes)  # a D that the arrays lack is not looked at
        return choice.kernel.launch(
            choice.blocks, choice.threads, choice.record(*arrays, *axes, *choice.arguments), choice.shared
        )

    rules = tables.rules_of(job.bounds, geometry.work, job.variant.index_type)
    if has_tables:
        built, earlier, memory = tables.build(job.bounds, rules, job.variant.chunk, out.place)
        yield WithTables([*earlier, applying(tiled or tiling.direct(job, batch.rows_first), *built)], memory)
    else:
        records, earlier = tables.axis_rules(job.bounds, rules, out.place)
        yield from (*earlier, applying(tiling.ruled(job, batch.rows_first, rules), *records))


def _job(batch: _Batch, plan: Plan, out: View, operands: Operands) -> Workload:
    shape = plan.target.shape if batch.slots is None else plan.target.shape._replace(n=len(batch.slots))
    bounds = tables.bounds_of(batch.geometries, batch.sources, shape)
    read, written = sum(each.size for each in batch.sources), math.prod(shape)
    is_small = read + written < SMALL_CALL and not _is_wide_filter(bounds)
    data_bytes = read * plan.source.dtype.itemsize + written * out.dtype.itemsize
    misalignments = tuple([each.address % 16 if isinstance(each, View) else 0 for each in (out, *operands)])
    variant = _variant(batch, plan, bounds, is_small, out, operands)
    return Workload(plan, variant, bounds, batch.sources, shape, misalignments, data_bytes, is_small)


def _variant(
    batch: _Batch, plan: Plan, bounds: Sequence[Bounds], is_small: bool, out: View, operands: Operands
) -> Variant:
    geometry, widest = batch.geometries[0], max(each.widest for each in bounds[-2:])
    usual = max(each.width for each in bounds[-2:]) - geometry.transposed  # a gradient's bound is rarely reached
    chunk = 1 if is_small or usual <= 1 else 2 if usual == 2 else 4
    counts = [len(each.axes) * each.entries(chunk)[2] for each in bounds]
    extents = (each if isinstance(each, View) else each.size for each in operands)
    rules = [axis.rule for axis in geometry.axes]
    has_own_rules = all(rule is KEPT or (rule.formula is own_taps and rule.border != "constant") for rule in rules)
    return Variant(
        source=plan.source.dtype,
        target=plan.target.dtype,
        index_type=launch.index_type(*batch.sources, out, *extents, *counts),
        copies=plan.copies,
        weighs_by=None if plan.masking is None else "alpha" if plan.masking.alpha else "presence",
        image_room=1 if batch.slots is None else _image_room(plan),
        is_volume=len(bounds) == 3,
        fills=_fills(geometry),
        may_be_empty=is_small or geometry.transposed or not has_own_rules or _fills(geometry),
        chunk=chunk,
        long_chains=is_small or widest > chunk,
        post_ops=PostOps.of(plan.steps, plan.source.dtype if plan.copies else geometry.work),
        votes=any(rule.votes for rule in rules),
    )


def _fills(geometry: Geometry) -> bool:
    return not geometry.transposed and any(may_be_outside(axis.rule.compiled, geometry.work) for axis in geometry.axes)


def _is_wide_filter(bounds: Sequence[Bounds]) -> bool:
    """Tells whether it would cost much to take the product of the axes' taps, as `direct` does, and not their sum."""
    return bounds[-1].axes[0].rule.is_listed and math.prod(each.width for each in bounds) > _MOST_DIRECT_TAPS


def _tiled(job: Workload, rows_first: bool) -> Choice | None:
    """Chooses a tiled kernel, or returns None for `direct` or for two passes."""
    if job.is_small or job.variant.votes or any(each.strays for each in job.bounds):
        return None
    if tiling.packed_pixels(job) and not _is_wide_filter(job.bounds):
        return None
    if rows_first:
        return tiling.rows_first(job)
    # Where the rows stay as they are, both orders give the same bits, and long chains along W read shared memory.
    *rows, across = job.bounds
    keeps_rows = all(_is_unchanged(axis) for each in rows for axis in each.axes) and job.target.h > 1
    is_shrunk = across.width > job.variant.chunk and across.samples > 2 * across.outputs
    return (tiling.rows_first(job) if keeps_rows and is_shrunk else None) or tiling.walk(job)


def _is_unchanged(axis: Axis) -> bool:
    is_whole = axis.rule.formula is own_taps and axis.numbers == NO_NUMBERS and "bspline" not in axis.rule.options
    return axis.rule is KEPT or (is_whole and axis.source == axis.size)


def _suits_two_passes(batch: _Batch, job: Workload, has_tiles: bool) -> bool:
    geometry, source, target, bounds = batch.geometries[0], job.plan.source, job.plan.target, job.bounds
    if job.is_small or batch.slots is not None or job.plan.masking or not batch.rows_first or bounds[-1].width == 1:
        return False
    blended_bytes = target.shape.d * target.shape.h * geometry.work.itemsize
    is_slim = 10 * blended_bytes <= source.shape.d * source.shape.h * source.dtype.itemsize
    if not has_tiles and _is_wide_filter(bounds) and bounds[-2].width > 1:
        return True
    return is_slim and not _fills(geometry) and math.prod(each.width for each in bounds) > _LONG_CHAIN


def _in_two_passes(geometry: Geometry, plan: Plan, src: View, out: View, operands: Operands) -> Steps:
    """The blended rows go through memory, padding lanes and all."""
    shape, (*rows, across) = plan.source.shape._replace(d=plan.target.shape.d, h=plan.target.shape.h), geometry.axes
    blended = temporary(shape, geometry.work, out.place)
    middle, kept = Array.of_canonical(blended), [Axis(KEPT, n, n) for n in (shape.d, shape.h, shape.w)]
    down = geometry._replace(axes=(*rows, kept[-1]), rows_first=True)
    yield Resize(down, plan._replace(target=middle, channels=shape.block * shape.lane, steps=()), src, blended, ())
    along = geometry._replace(axes=(*kept[2 - len(rows) : 2], across), rows_first=False)
    yield Resize(along, plan._replace(source=middle), blended, out, operands)


def _source(batch: _Batch, plan: Plan, variant: Variant) -> Source:
    placements, lanes = None, plan.source.shape.lane
    if batch.slots is not None:
        rows = [
            (slot, *Array.of_canonical(each).strides[1:4])
            for slot, each in zip(batch.slots, batch.sources, strict=True)
        ]
        placements = np.array(rows, variant.index_type)
    nodata = int.from_bytes(plan.masking.source_nodata if plan.masking else b"", "little")
    return Source(batch.sources, placements, nodata, Strides(*plan.source.strides)._replace(w=lanes), lanes)


def _target(geometry: Geometry, plan: Plan, out: View, operands: Operands) -> Target:
    masking, fills = plan.masking, None
    if _fills(geometry):
        fills = fill_table(geometry.fill, plan.source.dtype, None if plan.copies else geometry.work, masking)
        fills = np.resize(fills, (plan.target.shape.block * plan.target.shape.lane, 2))
    return Target(
        data=out,
        post=Post.of(plan.steps, operands),
        nodata=int.from_bytes(masking.result_nodata if masking else b"", "little"),
        fills=fills,
        least=masking.least(geometry.work) if masking else 0,
        strides=Strides(*plan.target.strides),
        lanes=plan.target.shape.lane,
        channels=plan.channels,
    )
