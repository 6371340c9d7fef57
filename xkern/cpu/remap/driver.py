"""The driver of remap and warp: from the arrays' sizes and strides, it chooses the routines and the tiles."""

import functools
import operator as operators
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, float64, int32, int64, uint8
from xkern.core.layouts import Axes
from xkern.core.view import View, dense_strides, view_of_numpy
from xkern.cpu.jit import Routine, Source, source, traced
from xkern.cpu.jit.helpers import address, bytes_at, ceil_div, round_up, words_at
from xkern.cpu.remap import finish, sample, taps
from xkern.cpu.remap.finish import Finisher, operand_at, staged_pitch
from xkern.cpu.remap.forward import Job, Planes, Stage, sample_tiles
from xkern.cpu.remap.sample import BY_ALPHA, BY_PRESENCE, FEW_LANES, UNWEIGHED, WIDEST_MOVE, Block, Pixel
from xkern.cpu.remap.table import Table
from xkern.cpu.remap.taps import AFFINE, INTERLEAVED, SEPARATE, Entries, Index, Locator, SourceAxis
from xkern.cpu.remap.tiles import GROUP, Strided, cut, is_one_row, three
from xkern.cpu.runtime.driver import Array, Arrays, decline, image, must_stop, reserve, routine, run_kernel, threads_for
from xkern.cpu.runtime.operator import Driver, Operator
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.filters import FILTERS
from xkern.formulas.value import Value, clamp, maximum, minimum, quotient, rarely, where
from xkern.plans import remap_operations
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import Finish, Forward, Map, Plan, Positions, fill_table

# Pixels in a tile. A table that serves one plane stays in the L1 cache; many planes each stream better in longer runs.
SHORT_TILE, LONG_TILE = 512, 2048
_SHORT_TABLE_BYTES, _LONG_TABLE_BYTES = 24 << 10, 96 << 10
_WARP_COLUMNS = 128  # a turned tile of this width reads few enough rows of the source for them to stay in the L1 cache
_STAGED_ELEMENTS = 2048  # of a tile's plane, so that its stage stays in the L1 cache too
_STAGE_BYTES = 128 << 10  # of the planes that share the tables of a pixel's samples
TASKS_PER_THREAD = 4
# Rough times on one Zen 3 core, which only decide how many threads pay: for a pixel's taps, and for blending one.
NANOSECONDS_PER_PIXEL, NANOSECONDS_PER_TAP = 0.5, 0.12
_CACHE_LINE = 64

# The first number of a routine's key, and the bits of a sampler's third.
_KERNEL, _TAPS, _SAMPLER, _FINISH, _STORE = range(5)
_PACKED, _FLIPPED, _STAGED = 1, 2, 4
CANONICAL = Axes(*range(len(Axes._fields)))


class Constants(NamedTuple):
    """See `Plan`, `Finish` and `Finisher`. Triples are x first."""

    source_axes: Axes
    result_axes: Axes
    position_axes: Axes  # a map's last axis is its lanes
    kind: int  # of positions. It is INTERLEAVED for any map in one array
    rank: int
    side: int
    border: int
    spreads_nan: int
    samples: int
    unit_size: tuple[int, int, int]  # 0 for the source's own
    shift: tuple[int, int, int]
    output_start: tuple[int, int, int]
    short_side: int  # 32-bit indices serve sides below this
    needs_rows: int  # whether positions depend on the output pixel's index
    checks_index: int
    copies: int
    swapped: int
    weighing: int
    must_stage: int
    group_bytes: tuple[int, int]  # with offsets of 32 bits, and of 64
    slacks: int  # the address of `slack_for` each number of lanes
    nodata: int
    most_operands: int
    finisher: Finisher  # without what the driver decides


class _Image(NamedTuple):
    at: Any
    images: Value
    size: tuple[Value, ...]  # x first
    run: Value  # how many channels lie side by side, either way round, or else 1
    flipped: Value


def _image(array: Any, axes: Any) -> _Image:
    found = image(array, axes)
    sizes, steps = found.sizes, Axes(*[stride * array.itemsize for stride in found.strides])
    has_lanes = sizes.lane > 1
    step = where(has_lanes, steps.lane, steps.block)
    run = where(abs(step) == array.itemsize, where(has_lanes, sizes.lane, sizes.block), 1)
    x = where(sizes.w > 1, steps.w, run * array.itemsize)
    at = Strided(
        found.address, where(sizes.n > 1, steps.n, 0), steps.block, steps.lane, sizes.lane, x, steps.h, steps.d
    )  # type: ignore[arg-type]
    return _Image(at, sizes.n, (sizes.w, sizes.h, sizes.d), run, (step < 0) & (run > 1))


def _all(conditions: Any) -> Any:
    return functools.reduce(operators.and_, conditions)


@traced
def _positions(constants: Any, x: Any, y: Any, z: Any) -> Any:
    """Their entries, their kind and their number, and whether kernels can read them as they lie."""
    first, is_matrix, is_tuple = image(x, constants.position_axes), constants.kind >= AFFINE, constants.kind == SEPARATE
    sizes, strides = first.sizes, first.strides
    is_interleaved = (
        (constants.kind == INTERLEAVED) & (strides.lane == 1) & ((sizes.w == 1) | (strides.w == sizes.lane))
    )
    step = where(is_matrix, strides.w, where(is_interleaved, sizes.lane, 1))
    fits, addresses, images = (sizes.w == 1) | (strides.w == step), [], []
    for number, own in enumerate((x, y, z)):
        is_given = is_tuple & (constants.rank > number)
        fields = [each.address() if isinstance(each, Pointer) else each for each in (*own, *x)]
        at, itemsize, rank, shape, steps = [
            where(is_given, *pair) for pair in zip(fields, fields[len(x) :], strict=False)
        ]
        part = image(
            Array(at, itemsize, rank, pointer_at(shape, int64), pointer_at(steps, int64)), constants.position_axes
        )  # type: ignore[arg-type]
        fits &= _all(a == b for a, b in zip((*part.sizes, *part.strides[1:]), (*sizes, *strides[1:]), strict=True))
        addresses.append(at + number * strides.lane * itemsize)
        images.append(part.strides.n * itemsize)
    entries = Entries(tuple(addresses), tuple(images), *[each * x.itemsize for each in (step, strides.h, strides.d)])  # type: ignore[arg-type]
    kind = where(is_matrix, constants.kind, where(is_interleaved, step.like(INTERLEAVED), SEPARATE))
    return entries, kind, sizes.n, fits


class _Route(NamedTuple):
    """How a block of channels gets from the source to the result."""

    lanes: Value
    packed: Value
    flipped: Value
    staged: Value
    interleaves: Value  # whether the result's rows are packed pixels of as many lanes


def _route(constants: Any, src: _Image, out: _Image, itemsize: Value, out_itemsize: Value) -> _Route:
    copies, by_alpha = constants.copies != 0, constants.weighing == BY_ALPHA
    out_is_packed = ~out.flipped & (out.at.x == out.run * out_itemsize)
    are_alike = out_is_packed & (src.run == out.run) & ~src.flipped & (constants.swapped == 0)
    whole = where(
        copies | (src.run > FEW_LANES),
        are_alike & (constants.weighing == UNWEIGHED),
        ~by_alpha | (src.run == constants.finisher.channels),
    )
    count = where(whole, src.run, 1)
    interleaves = out_is_packed & (count == out.run)
    packed = (src.at.x == count * itemsize) & ~(by_alpha & (count == 1))
    return _Route(
        count, packed, src.flipped & whole, ~copies & ((constants.must_stage != 0) | ~interleaves), interleaves
    )


def _locator(context: Pointer, constants: Any, src: _Image, out: _Image, route: _Route, found: Any, index: Any) -> Any:
    """Also gives 1 if offsets need 64 bits, or else 0."""
    entries, kind, _, _ = found
    strides, many = (src.at.x, src.at.y, src.at.z), (constants.copies == 0) & (route.lanes > FEW_LANES)
    reach = sum(length * abs(stride) for length, stride in zip(src.size, strides, strict=True))
    wide = ((reach >= 2**31) | (functools.reduce(maximum, (*src.size, *out.size)) >= constants.short_side)).astype(
        int64
    )
    slack = where(route.packed & ~many, pointer_at(constants.slacks, int64)[minimum(route.lanes, FEW_LANES)], 0)
    columns = zip(
        src.size, strides, (slack, 0, 0), constants.unit_size, constants.shift, constants.output_start, strict=True
    )
    axes = [
        SourceAxis(
            length, stride, maximum(length - (constants.side - 1) - spare, 0), where(unit > 0, unit, length), *rest
        )  # type: ignore[arg-type]
        for length, stride, spare, unit, *rest in columns
    ]
    picks = Index(index.address, rarely(index.rank > 0, lambda: index.strides[0], wide), src.images)  # type: ignore[arg-type]
    filler = routine(context, wide.like(_TAPS), kind, wide)
    options = constants.border, constants.spreads_nan, constants.samples, many.astype(int64)
    return Locator(filler, entries, picks, *options, tuple(axes)), wide  # type: ignore[arg-type]


def _finisher(context: Pointer, constants: Any, route: _Route, operands: Any) -> Any:
    def if_staged(*key: Any) -> Value:
        return rarely(route.staged, lambda: routine(context, *map(route.lanes.like, key)), route.lanes.like(0))

    interleaves = route.interleaves & (route.lanes <= FEW_LANES)
    return constants.finisher._replace(
        routine=if_staged(_FINISH),
        store=if_staged(_STORE, where(interleaves, route.lanes, 1)),
        interleaves=interleaves.astype(int64),
        lanes=route.lanes,
        has_distant_alpha=((constants.weighing == BY_ALPHA) & (route.lanes == 1)).astype(int64),
        operands=(operands.length, operands.records.address()),
    )


def _tile_pixels(constants: Any, route: _Route, planes: Value, group_bytes: Value, even: Value) -> Value:
    """`even` pixels would give each thread enough tasks."""
    is_long = (planes > 1) & ~route.staged
    by_table = quotient(where(is_long, planes.like(_LONG_TABLE_BYTES), _SHORT_TABLE_BYTES), group_bytes) * GROUP
    most = minimum(where(is_long, planes.like(LONG_TILE), SHORT_TILE), by_table)
    most = where(route.staged, clamp(quotient(_STAGED_ELEMENTS, route.lanes), 1, most), most)
    return minimum(most, maximum(even, where(planes > 1, planes.like(SHORT_TILE), GROUP)))


def _stage(constants: Any, route: _Route, walk: Any, table_bytes: Value) -> tuple[Any, Value, Value]:
    """Also gives how many planes it holds, and the size of the scratch."""
    finisher, count = constants.finisher, route.lanes
    plane = walk.rows * staged_pitch(walk.columns, count, finisher.real_size)
    fields = where(count > FEW_LANES, 1, where(constants.weighing == UNWEIGHED, count, 2 * count))
    step, start = fields * plane, round_up(table_bytes, _CACHE_LINE)
    together = where(finisher.samples > 1, maximum(quotient(_STAGE_BYTES, step), 1), 1)
    spare, overrun = start + together * step, GROUP * finisher.real_size
    size = where(route.staged, spare + constants.most_operands * plane + overrun, table_bytes)
    return Stage(start, step, spare), together, size  # type: ignore[arg-type]


@traced
def _run(context: Pointer, constants: Any, arrays: Any, found: Any, fill: Any, operands: Any, is_flat: Value) -> None:
    result, given, index = arrays
    src, out, maps = _image(given, constants.source_axes), _image(result, constants.result_axes), found[2]
    route = _route(constants, src, out, given.itemsize, result.itemsize)
    locator, wide = _locator(context, constants, src, out, route, found, index)
    finisher, (width, height, depth) = _finisher(context, constants, route, operands), out.size

    per_image, pixels = ceil_div(finisher.channels, route.lanes), width * height * depth
    planes, taps = quotient(out.images, maps) * per_image, constants.side * constants.side
    taps = where(constants.rank > 2, taps * constants.side, taps)
    elements = (planes * route.lanes * taps).astype(float64)
    nanoseconds = (maps * pixels * finisher.samples).astype(float64) * (
        NANOSECONDS_PER_PIXEL + NANOSECONDS_PER_TAP * elements
    )
    threads = threads_for(context, nanoseconds)
    wanted = where(threads > 1, TASKS_PER_THREAD * threads, 1)
    group_bytes = where(wide != 0, *constants.group_bytes[::-1])
    most = _tile_pixels(
        constants, route, planes, group_bytes, where(threads > 1, quotient(maps * pixels, wanted), LONG_TILE)
    )
    is_flat &= (constants.needs_rows == 0) & is_one_row(out.at, out.size) & is_one_row(locator.entries, out.size)
    size = where(is_flat, pixels, width), where(is_flat, 1, height), where(is_flat, 1, depth)
    walk = cut(size, most, where(constants.kind >= AFFINE, _WARP_COLUMNS, most))
    shares = minimum(planes, ceil_div(wanted, maps * walk.tiles))
    stage, together, scratch = _stage(constants, route, walk, walk.groups * group_bytes)

    copies, strides = constants.copies != 0, (src.at.x, src.at.y, src.at.z)
    count = where(copies, route.lanes * given.itemsize, route.lanes)
    flags = where(route.packed, count.like(_PACKED), 0) | where(route.flipped, count.like(_FLIPPED), 0)
    flags |= where(route.staged, count.like(_STAGED), 0)
    known = minimum(count, where(copies, count.like(2 * WIDEST_MOVE + 1), FEW_LANES + 1))
    sampler = routine(context, count.like(_SAMPLER), known, flags, wide)
    # Two rows beyond a pixel's last
    lead = (constants.side - 1) * (strides[1] + where(constants.rank > 2, strides[2], 0)) + 2 * strides[1]
    block = Block(count, strides, lead, fill[2], constants.nodata)  # type: ignore[arg-type]
    split = Planes(planes, per_image, shares, where(route.staged, together, planes))  # type: ignore[arg-type]
    job = Job(src.at, out.at, fill[0], fill[1], sampler, block, walk, split, stage, locator, finisher)
    run_kernel(context, routine(context, count.like(_KERNEL)), maps * walk.tiles * shares, nanoseconds, scratch, job)


@traced
def _batches(constants: Any, result: Any, given: Any) -> Any:
    """The images of the source and of the result; the result's size and lanes; how many channels a pixel may have."""
    src, out = _image(given, constants.source_axes), _image(result, constants.result_axes)
    return src.images, out.images, out.size, out.at.lanes, src.run


@Driver
def _sample() -> Source:
    def drive(
        context: Pointer,
        constants: Constants,
        out: Array,
        src: Array,
        x: Array,
        y: Array,
        z: Array,
        index: Array,
        fill: Array,
        operands: Arrays,
    ) -> None:
        found = _positions(constants, x, y, z)
        sources, results, size, lanes, run = _batches(constants, out, src)
        fits, is_flat, pixel_bytes = found[3], True, run * src.itemsize
        if index.address:
            fits = fits and index.shape[0] == results
            for i in range(results if fits and constants.checks_index else 0):
                fits = fits and 0 <= words_at(index.address)[i * index.strides[0]] < sources
        else:
            fits = fits and (sources == results or sources == 1)
        if not fits:
            decline(context)
        pixels = reserve(context, 2 * pixel_bytes)  # one of the fill, and one of zeros
        if must_stop(context):
            return
        for i in range(pixel_bytes):
            pixels[i], pixels[pixel_bytes + i] = bytes_at(fill.address)[i & src.itemsize - 1], 0
        for i in range(operands.length):
            is_flat = is_flat and is_one_row(operand_at((operands.length, address(operands.records)), i, lanes), size)
        start, step = (fill.address, src.itemsize) if fill.shape[0] > 1 else (address(pixels), 0)
        _run(
            context,
            constants,
            (out, src, index),
            found,
            (start, step, address(pixels) + pixel_bytes),
            operands,
            is_flat,
        )

    return source(drive)


def operator(operation: Forward, axes: tuple[Axes, Axes, Axes], kind: int, entry: DType, is_direct: bool) -> Operator:
    """For calls like this one, on arrays of any sizes that have these `axes`: the source's, the result's and a map's.

    Its parameters are the result, the source, three arrays of positions, the index, the fill (one element, or one for
    each lane of each block) and a list of canonical operands.
    """
    plan, src, _, out, ending = operation
    side, dtype, work, weighing = FILTERS[plan.interpolation].support, src.dtype, ending.work, ending.weighing
    weighed = UNWEIGHED if weighing is None else BY_ALPHA if weighing.alpha else BY_PRESENCE
    result_type, copies, swapped = out.dtype, ending.copies, ending.swapped
    forms = [Table(side, plan.rank, work, offset) for offset in (int32, int64)]

    def routines(code: int, number: int, flags: int, wide: int) -> Routine:
        if code == _TAPS:
            return taps.table_filler(forms[flags], plan.interpolation, plan.coordinates, number, entry)
        if code == _STORE:
            return finish.storer(work, result_type, number)
        if code != _SAMPLER:
            return sample_tiles() if code == _KERNEL else finish.finisher_routine()
        form, packed, staged = forms[wide], bool(flags & _PACKED), bool(flags & _STAGED)
        if copies:
            piece = min(WIDEST_MOVE, 1 << number.bit_length() - 1)
            pieces = 1 if number == piece else 2 if number <= 2 * piece and packed else None
            return sample.copy_nearest(Table(1, 2, uint8, form.offset), piece, pieces, swapped)
        if number > FEW_LANES:
            return sample.sample_many(form, dtype, staged)
        return sample.sample_few(form, Pixel(dtype, number, packed, bool(flags & _FLIPPED), swapped, weighed), staged)

    slacks = [
        int(count > 1) if copies else sample.slack_for(side, dtype, max(count, 1)) for count in range(FEW_LANES + 1)
    ]
    constants = Constants(
        *axes,
        kind=kind,
        rank=plan.rank,
        side=side,
        border=plan.border,
        spreads_nan=plan.spreads_nan,
        samples=plan.samples,
        unit_size=three(() if is_direct else plan.unit_size, 0),
        shift=three(plan.shift, 0),
        output_start=three(plan.output_start, 0),
        short_side=remap_operations.SHORT_SIDE if plan.has_short_sides else 0,
        needs_rows=kind >= AFFINE or plan.coordinates == "offset",
        checks_index=is_direct,
        copies=copies,
        swapped=swapped,
        weighing=weighed,
        must_stage=bool(ending.steps or weighing or plan.samples > 1 or dtype != result_type),
        group_bytes=(forms[0].group_bytes, forms[1].group_bytes),
        slacks=np.array(slacks, int64),  # type: ignore[arg-type]
        nodata=_element(weighing.source_nodata if weighing else b""),
        most_operands=max((len(step.operands) for step in ending.steps), default=0),
        finisher=_planned_finisher(plan, ending, result_type, weighed),
    )
    return Operator(_sample, (), constants, routines)


def _element(number: bytes) -> Any:
    return np.frombuffer(number.ljust(8, b"\0"), uint8)


def _planned_finisher(plan: Plan, ending: Finish, dtype: DType, weighed: int) -> Finisher:
    work, weighing, steps = ending.work, ending.weighing, ending.steps
    table = [word for step in steps for word in (finish.post_op(step.formula).address, len(step.operands))]
    table += [finish.spreader(operand.dtype, work).address for step in steps for operand in step.operands]
    numbers = [
        weighing.least(work) if weighing else 0,
        *(scalar for step in steps for scalar in (step.alpha, step.beta)),
    ]
    return Finisher(
        routine=0,
        divide=finish.divider(work, weighed).address if weighed or plan.samples > 1 else 0,
        restore=finish.restorer(work, dtype.itemsize).address if weighed == BY_PRESENCE else 0,
        store=0,
        interleaves=0,
        channels=plan.channels,
        lanes=0,
        real_size=work.itemsize,
        samples=plan.pixel_samples,
        has_distant_alpha=0,
        numbers=np.array(numbers, float64),  # type: ignore[arg-type]
        result_nodata=_element(weighing.result_nodata if weighing else b""),
        steps=np.array(table, int64),  # type: ignore[arg-type]
        step_count=len(steps),
        operands=(0, 0),
    )


def canonical_operands(ending: Finish) -> list[View]:
    """The operands of the post-ops, as the driver takes them."""
    arrays = [operand for step in ending.steps for operand in step.operands]
    memory: Sequence[View] = [each if isinstance(each, View) else view_of_numpy(each) for each in ending.operands]
    return [each.restride(array.shape, array.strides).unbroadcast() for each, array in zip(memory, arrays, strict=True)]


def position_axes(kind: int, rank: int, has_batch: bool) -> Axes:
    """Of an array of positions of this kind."""
    first, spatial = int(has_batch), 2 if kind >= AFFINE else rank
    d, h, w = (*[-1] * (3 - spatial), *range(first, first + spatial))
    return Axes(first - 1, -1, d, h, w, w + 1 if kind == INTERLEAVED else -1)


def forward(plan: Plan, src: View, given: Positions, out: View, ending: Finish) -> Steps:
    kind, sizes = taps.kind_of(given), Axes(*src.shape)
    if isinstance(given, Map):
        size = (*plan.output_size[::-1], *given.parts[0].shape[2:])
        parts = [part.restride((given.images, *size), (part.strides[0], *dense_strides(size))) for part in given.parts]
    else:
        parts = [given.entries]
    fill, stride = fill_table(plan.fill, src.dtype, sizes.block, sizes.lane)
    axes = CANONICAL, CANONICAL, position_axes(kind, plan.rank, has_batch=True)
    found = operator(Forward(plan, src, given, out, ending), axes, kind, parts[0].dtype, is_direct=False)
    constant = view_of_numpy(fill if stride else fill[:1])
    yield found.launch(out, src, *three(tuple(parts), None), given.index, constant, canonical_operands(ending))
