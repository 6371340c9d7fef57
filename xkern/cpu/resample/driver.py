"""The compiled code that plans a resampling from its sizes, and runs it. One variant serves every call."""

from typing import NamedTuple

from xkern.core.dtypes import float64, int64
from xkern.core.layouts import Axes
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import bytes_at, ceil_div, words_at
from xkern.cpu.resample import schedule, survey
from xkern.cpu.resample.kernel import Jobs
from xkern.cpu.resample.schedule import Route, Shuffles
from xkern.cpu.resample.survey import Surveyor
from xkern.cpu.resample.tables import ENDLESS, RECENT, Axis, place_table, place_workspace
from xkern.cpu.resample.tile import PIECE_CHANNELS, Block, Channels, Extras, Operand, PostStep, ResizeJob, Tile, lay_out
from xkern.cpu.runtime import bounds
from xkern.cpu.runtime.arena import Arena, take
from xkern.cpu.runtime.bound_driver import Driver
from xkern.cpu.runtime.driver import (
    THREADS,
    Array,
    Arrays,
    Image,
    decline,
    image,
    item,
    must_stop,
    reserve,
    routine,
    run_kernel,
)
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Struct
from xkern.formulas.taps import NUMBERS

# The first number of a routine's key.
TILES, RULE, TABLE, WEIGH, DOWN, SHUFFLE, PIXELS, FINISH, DIVIDE, REGROUP, STORE, OVERWRITE = range(12)
SPREAD, SPREAD_ALPHA, POST_OP, BOXES, BILINEAR, TRANSPOSED, SHORT_PIXELS = range(12, 19)
PROGRAM, WALK, TOO_MANY_TAPS, DIVIDE_SUMS, MARK, FILL, SLIDE, VOTE, PICK = range(19, 28)
# What `down` reads and writes.
FROM_SOURCE, WITHIN_SCRATCH, TO_RESULT, STREAMED = range(4)
UNMASKED, BY_PRESENCE, BY_ALPHA = range(3)
# An axis's details are its rule's numbers. There may follow a window's source, size, first output and first sample, or
# zeros for no window, and then the weights that it lists.
DETAILS = NUMBERS + 4

STREAMED_BYTES = 24 << 20  # a larger result would not stay in the caches anyway
_MOST_TAPS = 2.0**38  # of an axis. Only a broadcast one has more, and would take hours
_SAMPLED_OUTPUTS = 32  # of W, to learn how long its windows are
_SURVEY_BYTES = 256 << 10

_allow = traced(bounds.allow)


class ResizeConstants(NamedTuple):
    source_axes: Axes
    result_axes: Axes
    rank: int
    normalises: int  # a bit for each of D, H and W
    borders: int  # three bits for each
    transposed: int
    copies: int
    rounds: int  # the result has another type than scratch
    itemsize: int  # in scratch
    from_source: Shuffles
    from_scratch: Shuffles
    vector: int  # the most lanes of `blend_pixels`
    box_factors: int  # their sum, each being a power of two
    walks: int
    slides: int
    votes: int
    masking: int
    fills: int
    most_shrink: float  # beyond which the working type is too narrow
    post_count: int
    operand_counts: Pointer
    post_cost: float
    zeros: Pointer  # the details of an axis that has none


class _Planner(Struct):
    surveyor: Surveyor
    arena: Arena
    tile: Tile


@inline
def _set_block(block: Block, array: Image, itemsize: int) -> None:
    strides = array.strides
    block.at, block.image, block.plane = bytes_at(array.address), strides.n * itemsize, strides.block * itemsize
    block.slice, block.row, block.pixel = strides.d * itemsize, strides.h * itemsize, strides.w * itemsize


@inline
def _set_array(block: Block, channels: Channels, array: Image, itemsize: int) -> bool:
    """Returns whether its rows are packed."""
    sizes, strides = array.sizes, array.strides
    _set_block(block, array, itemsize)
    block.pixel, channels.planes, channels.lanes = sizes.lane * itemsize, sizes.block, sizes.lane
    return bool(((sizes.lane == 1) | (strides.lane == 1)) & ((sizes.w == 1) | (strides.w == sizes.lane)))


@inline
def _take_colours_as_they_lie(
    constants: ResizeConstants, job: ResizeJob, array: Image, result: Axes, size: int
) -> bool:
    """Takes three channels that are reversed, or lie in pixels of four, if it pays to put them right after resizing.

    The fourth is read too. It shares an aligned word with the others, so it is surely there.
    """
    sizes, strides = array.sizes, array.strides
    lowest = array.address + min(strides.lane, 0) * 2 * size
    offsets = lowest | (strides.n | strides.d | strides.h) * size
    suits = sizes.lane == 3 and sizes.block == 1 and abs(strides.lane) == 1 and result.lane * result.block == 3
    suits &= strides.w == 3 or (strides.w == 4 and not offsets & 4 * size - 1)
    suits &= not (constants.masking | constants.fills | constants.votes | constants.slides)
    if suits and result.d * result.h * result.w <= sizes.d * sizes.h * sizes.w:
        job.source.at, job.source.pixel, job.source_channels.lanes = bytes_at(lowest), strides.w * size, strides.w
        job.is_reversed, job.source_end = strides.lane < 0, job.source_end + (strides.w - 3) * size
        _allow(bytes_at(lowest), job.source_end - lowest)
        return True
    return False


@inline
def _end(array: Array) -> int:
    end = array.address + array.itemsize
    for axis in range(array.rank):
        end += max(array.strides[axis], 0) * (array.shape[axis] - 1) * array.itemsize
    return end


@inline
def _set_operand(operand: Operand, array: Array, out: Array, axes: Axes, lanes: int) -> bool:
    """Returns whether it broadcasts to the result, with its fastest axis consecutive or repeated."""
    missing, suits = out.rank - array.rank, out.rank >= array.rank
    for axis in range(array.rank if suits else 0):
        suits &= (array.shape[axis] == 1) | (array.shape[axis] == out.shape[axis + missing])
    own = Axes(
        axes.n - missing,
        axes.block - missing,
        axes.d - missing,
        axes.h - missing,
        axes.w - missing,
        axes.lane - missing,
    )
    if not suits:
        return False
    for axis in range(array.rank):
        array.strides[axis] *= array.shape[axis] > 1
    found = image(array, own)
    _set_block(operand.block, found, array.itemsize)
    varies = found.strides.lane if lanes > 1 else found.strides.w
    operand.step, operand.is_flat = varies * array.itemsize, found.strides.w == varies * lanes
    return bool(0 <= varies <= 1)


@inline
def _set_axes(
    context: Pointer, constants: ResizeConstants, job: ResizeJob, sizes: tuple[Axes, Axes], details: Array, at: int
) -> None:
    """`details` has axes for the images, the spatial axes and their details. This image's start `at`."""
    job.d.held, job.h.held, job.w.held = sizes[0].d, sizes[0].h, sizes[0].w
    job.d.length, job.h.length, job.w.length = sizes[1].d, sizes[1].h, sizes[1].w
    for i in range(3):
        axis, own, given = job.d.after(i), i + constants.rank - 3, constants.zeros
        stretch = axis.stretch
        stretch.routine = 0 if constants.slides else routine(context, RULE, i)
        stretch.is_transposed = constants.transposed != 0
        stretch.source, stretch.size = (axis.length, axis.held) if constants.transposed else (axis.held, axis.length)
        axis.first_output, axis.first_sample, axis.normalises = 0, 0, constants.normalises >> i & 1 != 0
        axis.border = constants.borders >> 3 * i & 7
        if details.address and own >= 0:
            given = words_at(at).view(float64) + own * details.shape[2]
            if details.shape[2] >= DETAILS and given[NUMBERS]:
                stretch.source, stretch.size = int(given[NUMBERS]), int(given[NUMBERS + 1])
                axis.first_output, axis.first_sample = int(given[NUMBERS + 2]), int(given[NUMBERS + 3])
        stretch.numbers, stretch.listed = given, given + DETAILS
        axis.cells = reserve(context, survey.cell_bytes(axis))


@inline
def _merge_batch(job: ResizeJob, operands: int) -> None:
    """Makes one axis of N and the planes, if every array allows it, so that more planes are handled together."""
    planes = job.source_channels.planes
    for changes in range(2):
        for i in range(-2, operands):
            block = Block(job.source.after(i + 2) if i < 0 else Operand(job.operands).after(i).block)
            if planes > 1 and block.image != planes * block.plane:
                return
            if changes and planes == 1:
                block.plane = block.image
    job.source_channels.planes = job.result_channels.planes = job.images * planes
    job.channels, job.images = job.images * planes * job.source_channels.lanes, 1


@inline
def _stack_planes(job: ResizeJob, operands: int) -> None:
    """Makes the planes of a 1-D filter the rows of one image, since several rows are filtered together."""
    for i in range(-2, operands):
        block = Block(job.source.after(i + 2) if i < 0 else Operand(job.operands).after(i).block)
        block.row = block.plane
    h = job.h
    h.held = h.length = h.stretch.source = h.stretch.size = job.source_channels.planes
    job.source_channels.planes = job.result_channels.planes = 1
    job.channels = job.source_channels.lanes


@inline
def _survey(context: Pointer, constants: ResizeConstants, job: ResizeJob, surveyor: Surveyor) -> None:
    if job.box_factor or job.slides:
        job.d.window = job.d.most = 1
        job.h.window = job.h.most = job.w.window = job.w.most = max(job.box_factor, 1)
        job.rows_first = True
        return
    rows = 1.0
    for i in range(3):
        axis = job.d.after(i)
        axis.window = axis.most = 1
        shrink = max(axis.stretch.source / axis.stretch.size, 1.0)
        rows = rows * shrink if i < 2 else max(rows, shrink)
        if rows > constants.most_shrink:
            decline(context)
            return
        if i + constants.rank >= 3 or constants.transposed:
            survey.measure_windows(axis, surveyor.workspace, ENDLESS if i < 2 else _SAMPLED_OUTPUTS)
        if i + constants.rank < 3:
            axis.most = 1
        if float(axis.window) * (axis.held if constants.transposed else axis.length) > _MOST_TAPS:
            routine(context, TOO_MANY_TAPS)
            return
    job.w.most, order = ENDLESS, Extras(job.extras).order
    job.rows_first = order > 0 if order or constants.copies else survey.blends_rows_first(surveyor, job.d)


@inline
def _streams(job: ResizeJob, alignment: int) -> bool:
    """Tells whether to write past the caches. All stores must, since a cache line that gets both kinds is slow."""
    to, w = job.result, job.w
    offsets = to.image | to.plane | to.slice | to.row | w.tile * to.pixel | w.length * to.pixel | to.at.address()
    size = job.images * job.result_channels.planes * job.d.length * job.h.length * w.length * to.pixel
    return size >= STREAMED_BYTES and not offsets & alignment - 1


@inline
def _choose_finish(context: Pointer, constants: ResizeConstants, job: ResizeJob, finishes: bool) -> None:
    """Chooses the stages around the sums. Unless it `finishes`, these go straight to the result if they can."""
    stages, of, to, is_masked = job.stages, job.source_channels, job.result_channels, constants.masking != UNMASKED
    stages.regroup = routine(context, REGROUP, of.lanes == 1, to.lanes == 1, job.is_reversed) if job.regroups else 0
    is_last = not (constants.post_count or constants.rounds)
    job.regroups_into_result = is_last and (to.lanes == 1 or not to.lanes % PIECE_CHANNELS)
    stages.round = routine(context, STORE) if finishes | (job.rows_first & (not job.slides)) else 0
    stages.finish = routine(context, FINISH) if finishes else 0
    stages.weigh = routine(context, WEIGH) if is_masked else 0
    stages.divide = routine(context, DIVIDE) if is_masked else 0
    stages.divide_sums = routine(context, DIVIDE_SUMS) if is_masked else 0
    stages.mark = routine(context, MARK) if constants.masking == BY_PRESENCE else 0
    stages.spread_alpha = routine(context, SPREAD_ALPHA) if constants.masking == BY_ALPHA else 0
    stages.overwrite = routine(context, OVERWRITE) if constants.masking == BY_PRESENCE else 0
    stages.fill = routine(context, FILL) if constants.fills else 0


@inline
def _choose_stages(context: Pointer, constants: ResizeConstants, job: ResizeJob, route: Route, form: Shuffles) -> None:
    stages, is_masked = job.stages, constants.masking != UNMASKED
    in_scratch = job.rows_first | is_masked
    finishes = job.regroups | is_masked | (constants.post_count > 0) | (constants.fills != 0)
    if job.rows_first:
        down = WITHIN_SCRATCH if is_masked else FROM_SOURCE
    else:
        down = WITHIN_SCRATCH if finishes else STREAMED if _streams(job, 16) else TO_RESULT
    finishes |= job.votes and constants.rounds != 0
    _choose_finish(context, constants, job, finishes)
    stages.shortcut = 0
    if job.box_factor:
        stages.shortcut, stages.round = routine(context, BOXES, job.units, job.box_factor), 0
        return
    if job.slides:
        stages.shortcut = routine(context, SLIDE, WITHIN_SCRATCH if finishes else TO_RESULT)
        return
    if constants.copies and route.lanes:
        pieces = ceil_div(job.units, route.lanes) if job.units < schedule.WIDE_PICKED_BYTES else 0
        streams = down == STREAMED and not (pieces or job.units % route.lanes)
        stages.shortcut = routine(context, PICK, route.lanes, pieces, streams)
        return
    if job.votes:
        stages.shortcut = routine(context, VOTE)
    elif not (finishes | constants.copies) and constants.rank == 2:
        lanes = schedule.bilinear_lanes(job, route, form, constants.vector)
        if lanes:
            few = job.units if job.units <= schedule.FEW_CHANNELS else 0
            # Vectors that overlap must not be streamed.
            streams = not few and _streams(job, 16) and not job.units % lanes
            stages.shortcut = routine(context, BILINEAR, lanes, few, streams)
    stages.write_program = 0 if route.lanes else routine(context, PROGRAM, in_scratch)
    taps = schedule.walked_taps(job, route, form) if constants.walks and not stages.shortcut else 0
    if taps:  # it can stream only whole cache lines, since it comes back to a row much later
        way = TO_RESULT if down == STREAMED and not (taps == 2 and _streams(job, 64)) else down
        stages.shortcut = routine(context, WALK, way, taps)
    pairs = constants.rank == 2 and down == FROM_SOURCE and schedule.has_long_chains(job)
    stages.down = 0 if job.votes else routine(context, DOWN, down, pairs)
    if route.transposes:
        stages.across = routine(context, TRANSPOSED, job.units)
    elif route.lanes > job.units and not in_scratch:
        stages.across = routine(context, SHORT_PIXELS, in_scratch, route.together, route.lanes)
    else:
        stages.across = routine(context, PIXELS if route.lanes else SHUFFLE, in_scratch, route.together, route.lanes)


@inline
def _set_post_ops(
    context: Pointer, constants: ResizeConstants, steps: PostStep, operands: Operand, given: Arrays, out: Array
) -> int:
    """Returns the most operands of one."""
    most, lanes = 0, image(out, constants.result_axes).sizes.lane
    for i in range(constants.post_count):
        steps.after(i).routine, steps.after(i).operands = routine(context, POST_OP, i), constants.operand_counts[i]
        most = max(most, constants.operand_counts[i])
    for i in range(given.length):
        operands.after(i).routine = routine(context, SPREAD, i)
        if not _set_operand(operands.after(i), item(given, i), out, constants.result_axes, lanes):
            decline(context)
    return most


@inline
def _prepare_survey(context: Pointer, planner: _Planner, axis: Axis, room: Pointer, slides: bool) -> None:
    surveyor, arena = planner.surveyor, planner.arena
    arena.free, surveyor.builder = room, 0 if slides else routine(context, TABLE)
    survey.limit_for_counting(axis)
    place_workspace(surveyor.workspace, arena)
    place_table(surveyor.table, axis, arena)
    surveyor.seen = take(arena, 8 * RECENT)


@Driver
def resize() -> Source:
    """The sources are `src` and the `others`. If there are `slots`, each source is one image of `out`."""

    def drive(
        context: Pointer,
        constants: ResizeConstants,
        out: Array,
        src: Array,
        others: Arrays,
        slots: Array,
        details: Array,
        operands: Arrays,
        extras: Array,
    ) -> None:
        count, result = 1 + others.length, image(out, constants.result_axes)
        planner, room = _Planner(reserve(context, _Planner.SIZE)), reserve(context, _SURVEY_BYTES)
        jobs = ResizeJob(reserve(context, count * ResizeJob.SIZE))
        steps = reserve(context, constants.post_count * PostStep.SIZE)
        bound = reserve(context, operands.length * Operand.SIZE)
        if must_stop(context):
            return
        most_operands = _set_post_ops(context, constants, PostStep(steps), Operand(bound), operands, out)
        tasks, scratch, duration = 0, 0, 0.0
        for number in range(count):
            job, array = jobs.after(number), item(others, number - 1) if number else src
            given, of = image(array, constants.source_axes), job.source_channels
            suits = _set_array(job.source, of, given, array.itemsize)
            job.channels = Extras(bytes_at(extras.address)).channels or of.planes * of.lanes
            job.images, job.source_end, job.is_reversed = given.sizes.n, _end(array), False
            suits = suits or _take_colours_as_they_lie(constants, job, given, result.sizes, array.itemsize)
            suits &= _set_array(job.result, job.result_channels, result, out.itemsize)
            job.regroups = job.is_reversed or of.lanes != result.sizes.lane
            job.extras, job.post_steps, job.operands = bytes_at(extras.address), steps, bound
            job.post_count, job.most_operands = constants.post_count, most_operands
            job.slot = words_at(slots.address)[number] if slots.address else 0
            job.itemsize, job.sums = constants.itemsize, 1 + (constants.masking != UNMASKED)
            job.units = of.lanes * constants.itemsize if constants.copies else of.lanes
            at = details.address + (number * details.strides[0] * 8 if details.address else 0)
            _set_axes(context, constants, job, (given.sizes, result.sizes), details, at)
            job.slides, job.votes = constants.slides != 0, constants.votes != 0
            _prepare_survey(context, planner, job.d, room, job.slides)
            if not suits or schedule.needs_regrouped_source(given.sizes, result.sizes):
                decline(context)
            if must_stop(context):
                return
            job.box_factor = schedule.box_factor(job, constants.box_factors)
            _survey(context, constants, job, planner.surveyor)
            if must_stop(context):
                return
            if not job.regroups and constants.masking != BY_ALPHA:  # planes are then independent
                if job.images > 1:
                    _merge_batch(job, operands.length)
                if job.slides and constants.rank == 1:
                    _stack_planes(job, operands.length)
            own, job.source.lead = schedule.nanoseconds(job, constants.post_cost), schedule.source_lead(job)
            form = constants.from_scratch if job.rows_first or job.sums > 1 else constants.from_source
            route = schedule.choose_route(job, form, constants.copies, constants.vector)
            job.first_task, job.stages.build_table = tasks, planner.surveyor.builder
            tasks += schedule.cut_into_tiles(job, route, form, ceil_div(context[THREADS], count), own)
            _choose_stages(context, constants, job, route, form)
            job.end_task, duration, scratch = tasks, duration + own, max(scratch, lay_out(job, planner.tile))
        run_kernel(context, routine(context, TILES), tasks, duration, scratch, Jobs(jobs))

    return source(drive, operand_counts=int64, zeros=float64)
