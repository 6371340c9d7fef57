"""The driver of remap and warp: from the arrays' sizes and strides, it chooses the routines and the tiles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, float64, int32, int64, uint8
from xkern.core.view import View, as_view
from xkern.cpu import epilogue
from xkern.cpu.jit import Routine, Source, source, traced
from xkern.cpu.jit.helpers import address, ceil_div, round_up
from xkern.cpu.remap import finish, planning, regroup, sample
from xkern.cpu.remap.finish import Finisher, operand_at, staged_pitch
from xkern.cpu.remap.forward import Planes, SampleJob, Stage, sample_tiles
from xkern.cpu.remap.planning import (
    CANONICAL,
    TAPS,
    TASKS_PER_THREAD,
    Arrangement,
    FirstStage,
    Lookup,
    check,
    fill_of,
    first_stage,
    gap_of,
    given_of,
    image_of,
    pixels_of,
    result_lead,
    sampling_nanoseconds,
    walked_size,
)
from xkern.cpu.remap.positions import AFFINE, inverse_of
from xkern.cpu.remap.sample import BY_ALPHA, BY_PRESENCE, FEW_LANES, UNMASKED, WIDEST_MOVE, Block, Pixel
from xkern.cpu.remap.tiles import CACHE_LINE, GROUP, cut, is_one_row
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import Array, Arrays, must_stop, routine, run_kernel, threads_for
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.convert import stored
from xkern.formulas.value import Value, clamp, maximum, minimum, quotient, rarely, where
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import Finish, Plan, Positions

# Pixels in a tile. A map's table for one plane stays in the L1 cache. Many planes each stream better in longer runs,
# and a warp reads each line of the source fewer times if its tiles are tall.
_SHORT_TILE = 1024
_WARP_TILE = 2048
_LONG_TILE = 4096
_SHORT_TABLE_BYTES = 48 << 10
_LONG_TABLE_BYTES = 128 << 10
_WARP_COLUMNS = 128  # narrower tiles write too many rows at once, and wider ones, when turned, read too many
_STAGED_ELEMENTS = 2048  # of a tile's plane, so that its stage stays in the L1 cache too
_TRANSPOSED_TILE = 128  # pixels at least, since each plane of the result takes only one element of each
_STAGE_BYTES = 128 << 10  # of the planes that share the tables of a pixel's samples

# The first number of a routine's key, and the bits of a sampler's third.
_KERNEL, _SAMPLER, _FINISH, _STORE, _TRANSPOSE = range(regroup.KEYS.stop, regroup.KEYS.stop + 5)
_PACKED, _FLIPPED, _STAGED, _GAP = 1, 2, 4, 8


class SampleConstants(NamedTuple):
    """See `Finish`."""

    lookup: Lookup
    copies: int  # whether pixels are moved as bytes
    votes: int
    swapped: int
    masking: int
    must_stage: int
    nodata: int  # its address
    most_operands: int
    finisher: Finisher  # without what the driver decides


class _Route(NamedTuple):
    """How a block of channels gets from the source to the result."""

    lanes: Value
    packed: Value
    has_gap: Value
    flipped: Value
    staged: Value
    interleaves: Value  # whether the result's rows are packed pixels of as many lanes
    transposes: Value  # whether pixels of many lanes go to planes


@traced
def _takes_any_pixels(constants: Any) -> Value:
    """Tells whether a call's samplers can read pixels of many lanes."""
    return ((constants.votes | constants.swapped) == 0) & (constants.masking == UNMASKED)


def _route(constants: Any, src: Any, out: Any) -> _Route:
    copies, by_alpha = constants.copies != 0, constants.masking == BY_ALPHA
    are_alike = out.is_packed & (src.run == out.run) & ~src.flipped & (constants.swapped == 0)
    transposes = (src.run > FEW_LANES) & (src.run == constants.finisher.channels) & src.has_runs & out.is_planar
    transposes &= _takes_any_pixels(constants)
    whole = transposes | where(
        copies | (src.run > FEW_LANES),
        are_alike & (constants.masking == UNMASKED) & (constants.votes == 0),
        ~by_alpha | (src.run == constants.finisher.channels),
    )
    count = where(whole, src.run, 1)
    interleaves = out.is_packed & (count == out.run)
    gap = gap_of(src, count)
    packed = (src.at.x == (count + gap) * src.itemsize) & ~(by_alpha & (count == 1)) & (interleaves | ~copies)
    staged = transposes | ~copies & ((constants.must_stage != 0) | ~interleaves)
    return _Route(count, packed, packed & (gap != 0), src.flipped & whole, staged, interleaves, transposes)


def _sampler(context: Pointer, constants: Any, route: _Route, count: Value, wide: Value) -> Value:
    """`count` is a pixel's lanes, or its bytes if it is copied."""
    bits = {_PACKED: route.packed, _FLIPPED: route.flipped, _STAGED: route.staged, _GAP: route.has_gap}
    flags = sum(where(condition, count.like(bit), 0) for bit, condition in bits.items())
    most = where(constants.copies != 0, count.like(2 * WIDEST_MOVE + 1), GROUP)  # any more are alike
    return routine(context, count.like(_SAMPLER), minimum(count, most), flags, wide)


def _finisher(context: Pointer, constants: Any, route: _Route, operands: Any) -> Any:
    def if_staged(*key: Any) -> Value:
        return rarely(route.staged, lambda: routine(context, *map(route.lanes.like, key)), route.lanes.like(0))

    interleaves = route.interleaves & (route.lanes <= FEW_LANES)
    return constants.finisher._replace(
        routine=if_staged(_FINISH),
        store=if_staged(
            where(route.transposes, route.lanes.like(_TRANSPOSE), _STORE), where(interleaves, route.lanes, 1)
        ),
        interleaves=interleaves.astype(int64),
        lanes=route.lanes,
        has_distant_alpha=((constants.masking == BY_ALPHA) & (route.lanes == 1)).astype(int64),
        operands=(operands.length, operands.records.address()),
    )


def _tile_pixels(route: _Route, planes: Value, is_warp: Value, group_bytes: Value, even: Value) -> Value:
    """`even` pixels would give each thread enough tasks."""
    is_long = ((planes > 1) | is_warp) & ~route.staged
    by_table = quotient(where(is_long, planes.like(_LONG_TABLE_BYTES), _SHORT_TABLE_BYTES), group_bytes) * GROUP
    most = minimum(where(is_long, where(is_warp, planes.like(_WARP_TILE), _LONG_TILE), _SHORT_TILE), by_table)
    most = where(route.staged, clamp(quotient(_STAGED_ELEMENTS, route.lanes), 1, most), most)
    most = where(route.transposes, maximum(most, _TRANSPOSED_TILE), most)
    return minimum(most, maximum(even, where(planes > 1, planes.like(_SHORT_TILE), GROUP)))


def _stage(constants: Any, route: _Route, walk: Any, table_bytes: Value) -> tuple[Any, Value, Value]:
    """Returns the stage, how many planes it holds, and the size of the scratch."""
    finisher, count = constants.finisher, route.lanes
    plane = walk.rows * staged_pitch(walk.columns, count, finisher.real_size)
    fields = where(count > FEW_LANES, 1, where(constants.masking == UNMASKED, count, 2 * count))
    step, flags = fields * plane, round_up(table_bytes, CACHE_LINE)
    start = flags + where(finisher.restore != 0, round_up(walk.groups * GROUP * int32.itemsize, CACHE_LINE), 0)
    together = where(finisher.samples > 1, maximum(quotient(_STAGE_BYTES, step), 1), 1)
    spare, overrun = start + together * step, maximum(GROUP * finisher.real_size, epilogue.VECTOR)
    size = where(route.staged, spare + constants.most_operands * plane + overrun, table_bytes)
    return Stage(start, step, spare, flags), together, size


@traced
def _run(context: Pointer, constants: Any, arrays: Any, fill: Any, operands: Any, operands_are_flat: Value) -> None:
    (src, out, given, index), lookup, copies = arrays, constants.lookup, constants.copies != 0
    route, strides = _route(constants, src, out), (src.at.x, src.at.y, src.at.z)
    lanes, many = where(route.packed, route.lanes, 0), ~copies & (route.lanes > FEW_LANES)
    locator, wide, group_bytes = first_stage(context, lookup, src, out, given, index, strides, lanes, many)
    finisher, per_image = _finisher(context, constants, route, operands), ceil_div(lookup.channels, route.lanes)
    # To restore the fill, the flags of every row are needed.
    locator = locator._replace(repeats_rows=(finisher.restore == 0).astype(int64))

    planes, nanoseconds = quotient(out.images, given.number) * per_image, sampling_nanoseconds(lookup, out, given)
    threads, is_warp = threads_for(context, nanoseconds), given.kind >= AFFINE
    wanted = where(threads > 1, TASKS_PER_THREAD * threads, 1)
    even = where(threads > 1, quotient(given.number * pixels_of(out.size), wanted), _LONG_TILE)
    most = _tile_pixels(route, planes, is_warp, group_bytes, even)
    walk = cut(walked_size(lookup, out, given, operands_are_flat), most, where(is_warp, _WARP_COLUMNS, most))
    tiles = given.number * walk.tiles
    stage, together, scratch = _stage(constants, route, walk, walk.groups * group_bytes)
    split = Planes._make(
        [planes, per_image, minimum(planes, ceil_div(wanted, tiles)), where(route.staged, together, planes)]
    )

    count = where(copies, route.lanes * src.itemsize, route.lanes)
    sampler, block = (
        _sampler(context, constants, route, count, wide),
        Block._make([count, strides, constants.nodata, result_lead(locator, out, given)]),
    )
    job = SampleJob._make([src.at, out.at, *fill, sampler, block, group_bytes, walk, split, stage, locator, finisher])
    run_kernel(context, routine(context, count.like(_KERNEL)), tiles * split.shares, nanoseconds, scratch, job)


@Driver
def _sample() -> Source:
    def drive(
        context: Pointer,
        constants: SampleConstants,
        result: Array,
        image: Array,
        x: Array,
        y: Array,
        z: Array,
        index: Array,
        fill: Array,
        operands: Arrays,
    ) -> None:
        arrays, are_flat = constants.lookup.arrays, True
        src, out = image_of(image, arrays.source_axes, 1), image_of(result, arrays.result_axes, 1)
        if arrays.positions.is_inverted:
            x = inverse_of(context, x)
            if must_stop(context):
                return
        given = given_of(arrays.positions, out, x, y, z)
        check(context, constants.lookup, src, out, given, index, True)
        if _takes_any_pixels(constants) and not constants.copies and not must_stop(context):
            src = regroup.where_it_pays(context, constants.lookup, src, out, given, index)
        fills = fill_of(context, fill, src)
        for i in range(operands.length):
            are_flat &= is_one_row(operand_at((operands.length, address(operands.records)), i, out.at.lanes), out.size)
        if not must_stop(context):
            _run(context, constants, (src, out, given, index), fills, operands, are_flat)

    return source(drive)


def bind(
    plan: Plan, arrays: Arrangement, types: tuple[DType, DType, DType], ending: Finish, operand_types: Sequence[DType]
) -> BoundDriver:
    """Binds the driver to the `types` of the source, the positions and the result.

    It takes the result, the source, three arrays of positions, the index, the fill and a list of canonical operands.
    """
    (dtype, entry, result_type), (work, _, swapped, masking, steps, _) = types, ending
    copies, held = ending.copies and not plan.votes, ending.held(dtype)
    dtype, result_type = stored(dtype), stored(result_type)
    weighed = UNMASKED if masking is None else BY_ALPHA if masking.alpha else BY_PRESENCE
    first = FirstStage(plan, arrays, entry, work, None if copies and swapped else dtype)

    def routines(code: int, number: int, flags: int, wide: int) -> Routine:
        if code == TAPS:
            return first.routine(number, flags)
        if code in regroup.KEYS:
            return regroup.routine_for(code, first.forms[number], dtype)
        if code == _TRANSPOSE:
            return finish.transposer(held, result_type)
        if code == _STORE:
            return finish.storer(held, result_type, number)
        if code != _SAMPLER:
            return sample_tiles() if code == _KERNEL else finish.finisher_routine()
        form, packed, staged = first.forms[wide], bool(flags & _PACKED), bool(flags & _STAGED)
        gap = int(bool(flags & _GAP))
        if copies:
            piece = min(WIDEST_MOVE, 1 << number.bit_length() - 1)
            pieces = 1 if number == piece else 2 if number <= 2 * piece and packed else None
            return sample.copy_nearest(
                form._replace(rank=2, real=uint8), piece, pieces, swapped, gap, packed and pieces == 1
            )
        if number > FEW_LANES:
            width = GROUP if number == GROUP else sample.CHANNELS
            return sample.sample_many(form, dtype, width, plan.skips_idle, staged)
        lying = packed, bool(flags & _FLIPPED), swapped
        pixel = Pixel(dtype, held, number, plan.skips_idle, *lying, weighed, plan.votes, not plan.placing.as_scipy, gap)
        return sample.sample_few(form, pixel, staged)

    constants = SampleConstants(
        first.lookup,
        copies=copies,
        votes=plan.votes,
        swapped=swapped,
        masking=weighed,
        must_stage=bool(steps or masking or plan.samples > 1 or dtype != result_type),
        nodata=_element(masking.source_nodata if masking else b""),
        most_operands=max((step.operand_count for step in steps), default=0),
        finisher=_planned_finisher(plan, ending, result_type, weighed, operand_types),
    )
    return BoundDriver(_sample, (), constants, routines, held=[epilogue.post_op(step.formula) for step in steps])


def _element(number: bytes) -> Any:
    return np.frombuffer(number.ljust(8, b"\0"), uint8)


def _planned_finisher(
    plan: Plan, ending: Finish, dtype: DType, weighed: int, operand_types: Sequence[DType]
) -> Finisher:
    work, masking, steps = ending.work, ending.masking, ending.steps
    table = [word for step in steps for word in (epilogue.post_op(step.formula).address, step.operand_count)]
    table += [epilogue.spreader(each, work).address for each in operand_types]
    numbers = [
        masking.least(work) if masking else 0,
        *(scalar for step in steps for scalar in (step.alpha, step.beta)),
    ]
    return Finisher(
        routine=0,
        average=finish.averager(work).address if plan.samples > 1 else 0,
        restore=finish.restorer(work).address if plan.samples > 1 and weighed != BY_ALPHA else 0,
        divide=epilogue.divider(work, weighed == BY_ALPHA).address if weighed else 0,
        mark=epilogue.marker(work, dtype.itemsize).address if weighed == BY_PRESENCE else 0,
        store=0,
        interleaves=0,
        channels=plan.channels,
        lanes=0,
        real_size=ending.held(dtype).itemsize,
        samples=plan.pixel_samples,
        has_distant_alpha=0,
        numbers=np.array(numbers, float64),  # type: ignore[arg-type]
        result_nodata=_element(masking.result_nodata if masking else b""),
        steps=np.array(table, int64),  # type: ignore[arg-type]
        step_count=len(steps),
        operands=(0, 0),
    )


def forward(plan: Plan, src: View, given: Positions, out: View, ending: Finish) -> Steps:
    form, parts = planning.position_arrays(plan, given)
    arrays = [operand for step in ending.steps for operand in step.operands]
    pairs = zip(map(as_view, ending.operands), arrays, strict=True)
    operands = [view.restride(array.shape, array.strides).unbroadcast() for view, array in pairs]
    types, arrangement = (src.dtype, parts[0].dtype, out.dtype), Arrangement(CANONICAL, CANONICAL, form, False)
    found = bind(plan, arrangement, types, ending, [each.dtype for each in operands])
    fill = planning.fill_array(plan, src, ending.held(src.dtype))
    yield found.launch(out, src, *parts, given.index, fill, operands)
