"""What the drivers of all three passes work out alike: how images and positions lie, and the first stage."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, float64, int32, int64
from xkern.core.layouts import Axes
from xkern.core.view import View, dense_strides, view_of_numpy
from xkern.cpu.jit import Routine, inline, traced
from xkern.cpu.jit.helpers import address, bytes_at, reader, words_at
from xkern.cpu.remap.positions import AFFINE, INTERLEAVED, PROJECTIVE, SEPARATE, Entries, Index
from xkern.cpu.remap.sample import FEW_LANES, slack_for
from xkern.cpu.remap.table import Table
from xkern.cpu.remap.taps import Locator, SourceAxis, samples_within, table_filler
from xkern.cpu.remap.tiles import Strided, is_one_row, three
from xkern.cpu.remap.windows import Window, window_for
from xkern.cpu.runtime.driver import Array, decline, image, must_stop, reserve, routine
from xkern.cpu.simd.control import Variable, counting
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value, maximum, minimum, quotient, rarely, where
from xkern.plans import remap_operations
from xkern.plans.remap_operations import Map, Plan, Positions, fill_table

CANONICAL = Axes(*range(len(Axes._fields)))
TAPS = 0  # the first number of the key of the first stage's routine. Then come the positions' kind, and `Found.wide`
TASKS_PER_THREAD = 4
_MANY_BLOCKS = 4  # from which it matters little that the first is not prefetched
_LEAD_IN_RUN, _LEAD_IN_WARP = 2048, 256  # bytes. A warp's tiles are narrow, so this is in the next
# Rough times on one Zen 3 core, which only decide how many threads pay: for a pixel's taps, and for blending one.
_NANOSECONDS_PER_PIXEL, _NANOSECONDS_PER_TAP = 0.5, 0.12


class Form(NamedTuple):
    """How positions, or their gradient, lie in their arrays."""

    kind: int  # INTERLEAVED for any map in one array
    axes: Axes  # a map's last axis is its lanes
    is_inverted: int = False  # see `inverse_of`


class Arrangement(NamedTuple):
    """What a driver is told of a call's arrays. The result is the forward pass's, and so also `grad_out`."""

    source_axes: Axes
    result_axes: Axes
    positions: Form
    is_direct: int  # then the plan's sizes mean nothing, and the index has yet to be checked


class Lookup(NamedTuple):
    """The constants of the first stage. See `Plan`. Triples are x first."""

    arrays: Arrangement
    rank: int
    side: int
    taps: int
    channels: int
    border: int
    spreads_nan: int
    least_samples: int
    samples: int
    pixel_samples: int
    unit_size: tuple[int, int, int]  # 0 for the source's own
    shift: tuple[int, int, int]
    output_start: tuple[int, int, int]
    short_side: int  # 32-bit indices serve sides below this
    needs_rows: int  # whether positions depend on the output pixel's index
    group_bytes: tuple[int, int]  # with offsets of 32 bits, and of 64
    reads: int  # the address of the `Reads` for each number of lanes in a packed row, after one for any other


class Reads(NamedTuple):
    """What the second stage reads besides an interior group's taps."""

    slack: int
    window_width: int
    window_columns: int


_reads = reader(Reads)


def form_of(kind: int, rank: int, has_batch: bool) -> Form:
    first, spatial = int(has_batch), 2 if kind >= AFFINE else rank
    d, h, w = (*[-1] * (3 - spatial), *range(first, first + spatial))
    return Form(kind, Axes(first - 1, -1, d, h, w, w + 1 if kind == INTERLEAVED else -1))


def position_arrays(plan: Plan, given: Positions) -> tuple[Form, tuple[Any, Any, Any]]:
    """Returns an operation's positions or their gradient, as a driver takes them."""
    if not isinstance(given, Map):
        form = form_of(PROJECTIVE if given.is_projective else AFFINE, plan.rank, True)
        return form._replace(is_inverted=given.is_inverted), (given.entries, None, None)
    size = (*plan.output_size[::-1], *given.parts[0].shape[2:])
    parts = [part.restride((given.images, *size), (part.strides[0], *dense_strides(size))) for part in given.parts]
    return form_of(INTERLEAVED if given.interleaved else SEPARATE, plan.rank, True), three(tuple(parts), None)


def fill_array(plan: Plan, src: View, held: DType) -> View:
    """Returns the fill as a driver takes it: one element, or one for each lane of each block."""
    sizes = Axes(*src.shape)
    fill, stride = fill_table(plan.fill, held, sizes.block, sizes.lane)
    return view_of_numpy(fill if stride else fill[:1])


class FirstStage:
    """What a bound driver has of the first stage: its `lookup`, its tables' `forms` by width, and its routines."""

    def __init__(
        self, plan: Plan, arrays: Arrangement, entry: DType, real: DType, reads: DType | None, sloped: bool = False
    ) -> None:
        """`reads` is the type of pixels that the second stage may read from packed rows, if it may."""
        self._plan, self._entry, side = plan, entry, plan.placing.support
        self.forms = [Table(side, plan.rank, real, offset, sloped) for offset in (int32, int64)]
        table = np.zeros((FEW_LANES + 1, len(Reads._fields)), int64)
        for count in range(1, FEW_LANES + 1) if reads is not None else ():
            assert reads is not None
            table[count] = Reads(slack_for(side, reads, count), *window_for(self.forms[0], count * reads.itemsize))
        self.lookup = Lookup(
            arrays,
            rank=plan.rank,
            side=side,
            taps=plan.taps,
            channels=plan.channels,
            border=plan.border,
            spreads_nan=plan.spreads_nan and not sloped,
            least_samples=plan.least_samples,
            samples=plan.samples,
            pixel_samples=plan.pixel_samples,
            unit_size=three(() if arrays.is_direct else plan.unit_size, 0),
            shift=three(plan.shift, 0),
            output_start=three(plan.output_start, 0),
            short_side=remap_operations.SHORT_SIDE if plan.has_short_sides else 0,
            needs_rows=arrays.positions.kind >= AFFINE or plan.placing.coordinates == "offset",
            group_bytes=(self.forms[0].group_bytes, self.forms[1].group_bytes),
            reads=table,  # type: ignore[arg-type]
        )

    def routine(self, kind: int, wide: int) -> Routine:
        return table_filler(self.forms[wide], self._plan.placing, kind, self._entry)


class Image(NamedTuple):
    at: Any  # a `Strided`
    itemsize: Any
    images: Any
    size: Any  # x first
    lanes: Any  # of all blocks
    run: Any  # how many channels lie side by side, either way round, or else 1
    flipped: Any
    is_packed: Any  # whether its rows are runs, the right way round and without gaps
    has_runs: Any  # the same, but runs of many lanes may have gaps between them
    is_planar: Any  # whether each channel is a plane with packed rows


@traced
def image_of(array: Any, axes: Any, regroups: Value) -> Image:
    """If it `regroups`, planes that are interleaved in memory count as a run."""
    found = image(array, axes)
    sizes, steps = found.sizes, Axes(*[stride * array.itemsize for stride in found.strides])
    has_lanes = sizes.lane > 1
    step = where(has_lanes, steps.lane, steps.block)
    run = where(abs(step) == array.itemsize, where(has_lanes, sizes.lane, where(regroups != 0, sizes.block, 1)), 1)
    x, flipped = where(sizes.w > 1, steps.w, run * array.itemsize), (step < 0) & (run > 1)
    are_planes = (run == 1) & (sizes.block == 1)  # as the lanes of an "NHWC" array may be
    block, lanes = where(are_planes, step, steps.block), where(are_planes, 1, sizes.lane)
    at = Strided._make([found.address, where(sizes.n > 1, steps.n, 0), block, steps.lane, lanes, x, steps.h, steps.d])
    is_packed = (x == run * array.itemsize) & ~flipped
    has_runs, is_planar = is_packed | ((run > FEW_LANES) & ~flipped), is_packed & (run == 1) & (lanes == 1)
    size, all_lanes = (sizes.w, sizes.h, sizes.d), sizes.block * sizes.lane
    return Image(at, array.itemsize, sizes.n, size, all_lanes, run, flipped, is_packed, has_runs, is_planar)


class Given(NamedTuple):
    """Positions, or their gradient."""

    entries: Any
    kind: Any
    number: Any
    fits: Any  # whether kernels can walk them as they lie, and a map has the result's size


@traced
def given_of(form: Any, result: Any, x: Any, y: Any, z: Any) -> Given:
    _, sizes, strides = image(x, form.axes)
    is_matrix = form.kind >= AFFINE
    is_interleaved = (form.kind == INTERLEAVED) & (strides.lane == 1) & ((sizes.w == 1) | (strides.w == sizes.lane))
    step = where(is_matrix, strides.w, where(is_interleaved, sizes.lane, 1))
    fits = ((sizes.w == 1) | (strides.w == step)) & (is_matrix | _are_equal((sizes.w, sizes.h, sizes.d), result.size))
    addresses, images = [x.address], [strides.n * x.itemsize]
    for number, own in enumerate((y, z), 1):
        is_given = own.address != 0
        shape, steps = (
            pointer_at(where(is_given, a.address(), b.address()), int64) for a, b in zip(own[3:], x[3:], strict=True)
        )
        part = image(x._replace(shape=shape, strides=steps), form.axes)
        fits &= _are_equal((*part.sizes, *part.strides[1:]), (*sizes, *strides[1:]))
        addresses.append(where(is_given, own.address, x.address + number * strides.lane * x.itemsize))
        images.append(part.strides.n * x.itemsize)
    entries = Entries._make(
        [tuple(addresses), tuple(images), *[each * x.itemsize for each in (step, strides.h, strides.d)]]
    )
    return Given(entries, where(is_matrix | is_interleaved, form.kind, SEPARATE), sizes.n, fits)


def _are_equal(these: Any, those: Any) -> Any:
    return functools.reduce(operator.and_, map(operator.eq, these, those))


@inline
def check(context: Pointer, lookup: Lookup, src: Any, result: Any, given: Any, index: Array, fits: bool) -> None:
    """Declines unless the arrays belong together, and the caller says that all else `fits`."""
    fits &= given.fits & (not lookup.arrays.is_direct or src.lanes == result.lanes)
    if index.address:
        fits &= index.shape[0] == result.images and given.number == result.images
        for i in range(result.images if fits and lookup.arrays.is_direct else 0):
            fits &= 0 <= words_at(index.address)[i * index.strides[0]] < src.images
    elif given.number == 1:
        fits &= src.images == result.images
    else:
        fits &= given.number == result.images and (src.images == result.images or src.images == 1)
    if not fits:
        decline(context)


@inline
def fill_of(context: Pointer, fill: Array, src: Any) -> tuple[int, int]:
    """Returns the address of a fill that has at least a whole pixel, and its bytes from channel to channel."""
    size = src.run * fill.itemsize
    pixel = reserve(context, size)
    for i in range(0 if must_stop(context) else size):
        pixel[i] = bytes_at(fill.address)[i & fill.itemsize - 1]
    return (fill.address, fill.itemsize) if fill.shape[0] > 1 else (address(pixel), 0)


def gap_of(src: Any, lanes: Value) -> Value:
    """Returns 1 if pixels of three lanes lie four elements apart, and else 0. Such a row counts as packed."""
    return ((lanes == 3) & (src.at.x == 4 * src.itemsize)).astype(int64)


class Found(NamedTuple):
    locator: Any
    wide: Any  # 1 if offsets need 64 bits, or else 0
    group_bytes: Any


@traced
def first_stage(
    context: Pointer,
    lookup: Any,
    src: Any,
    result: Any,
    given: Any,
    index: Any,
    strides: Any,
    lanes: Value,
    all_offsets: Value,
) -> Found:
    """`lanes` is that of the packed rows that the second stage reads, or else 0."""
    reach = sum(length * abs(stride) for length, stride in zip(src.size, strides, strict=True))
    wide = ((reach >= 2**31) | (functools.reduce(maximum, (*src.size, *result.size)) >= lookup.short_side)).astype(
        int64
    )
    lanes = where(all_offsets, 0, minimum(lanes, FEW_LANES))
    gap = gap_of(src, lanes)
    slack, width, first_columns = _reads(pointer_at(lookup.reads, int64), lanes + gap)
    # The gap after a row's last pixel may lie beyond the array.
    slack, window = slack + gap, Window._make([where(width > 0, width + gap, 0), first_columns])
    columns = zip(src.size, strides, (slack, 0, 0), lookup.unit_size, lookup.shift, lookup.output_start, strict=True)
    axes = [
        SourceAxis._make(
            [length, stride, maximum(length + 1 - lookup.side - spare, 0), where(unit > 0, unit, length), *rest]
        )
        for length, stride, spare, unit, *rest in columns
    ]
    picks = Index._make([index.address, rarely(index.rank > 0, lambda: index.strides[0], wide), src.images])
    next_block = where(src.lanes >= _MANY_BLOCKS * src.run, src.at.block, 0)
    samples = lookup.least_samples, lookup.samples, lookup.pixel_samples
    repeats_rows = wide.like(0)  # only the forward pass allows it
    options = lookup.border, lookup.spreads_nan, *samples, all_offsets.astype(int64), repeats_rows, next_block
    filler = routine(context, wide.like(TAPS), given.kind, wide)
    locator = Locator._make([filler, given.entries, picks, *options, window, tuple(axes)])
    return Found(locator, wide, where(wide != 0, *lookup.group_bytes[::-1]))


def result_lead(locator: Any, result: Any, given: Any) -> Value:
    """Returns how many bytes ahead the result is prefetched, for `Block`."""
    along = where(given.kind >= AFFINE, given.kind.like(_LEAD_IN_WARP), _LEAD_IN_RUN)
    return where(locator.next_block != 0, result.at.block, along)


@traced
def pixels_of(size: Any) -> Any:
    return size[0] * size[1] * size[2]


@traced
def walked_size(lookup: Any, result: Any, given: Any, others_allow: Value) -> Any:
    """Returns the result's size, or that of one long row if all arrays allow it."""
    is_flat = (
        others_allow
        & (lookup.needs_rows == 0)
        & is_one_row(result.at, result.size)
        & is_one_row(given.entries, result.size)
    )
    return tuple([where(is_flat, *pair) for pair in zip((pixels_of(result.size), 1, 1), result.size, strict=True)])


@traced
def mean_samples(lookup: Any, given: Any) -> Value:
    """Returns how many samples a pixel has on average, rounded down."""
    counted, total = where(lookup.least_samples < lookup.samples, given.number, 1), Variable(given.number.like(0))
    for number in counting(0, counted):
        total.value += samples_within(lookup, given.entries, number)
    return quotient(total.value, counted)


@traced
def sampling_nanoseconds(lookup: Any, result: Any, given: Any) -> Value:
    per_pixel = given.number.astype(float64) * _NANOSECONDS_PER_PIXEL
    per_pixel += (result.images * result.lanes * lookup.taps).astype(float64) * _NANOSECONDS_PER_TAP
    return (pixels_of(result.size) * mean_samples(lookup, given)).astype(float64) * per_pixel
