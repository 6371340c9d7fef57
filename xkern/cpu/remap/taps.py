"""Remap's first stage: turns the positions of a tile, from a map or from a matrix, into a table of taps."""

import functools
import operator
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, float64, int32, int64, uint8, unsigned
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.remap.table import ALL_BLANK, AT_EDGE, BLANK, VOID, Table, tap_bit
from xkern.cpu.remap.tiles import GROUP, Tile, offset_of, three
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.records import deinterleave
from xkern.formulas import remap as formulas
from xkern.formulas import warp
from xkern.formulas.convert import convert
from xkern.formulas.filters import FILTERS
from xkern.formulas.value import Value, isnan, rarely, where
from xkern.plans.remap_operations import Map, Plan, Positions, coordinate_type

_MAP_LEAD = 256  # how many pixels ahead the map is prefetched
# The forms in which positions come.
SEPARATE, INTERLEAVED, AFFINE, PROJECTIVE = range(4)


class Entries(NamedTuple):
    """Where a map or its gradient lies: each axis's first entry, with strides in bytes.

    A matrix has only the first address. Its columns lie along x, and its rows along y.
    """

    addresses: tuple[int, int, int]
    images: tuple[int, int, int]
    x: int
    y: int
    z: int


class SourceAxis(NamedTuple):
    length: int
    stride: int  # in the unit that offsets are wanted in
    interior: int  # first taps from 0 up to this need no border rule
    unit: int  # these three are the plan's
    shift: int
    output_start: int


class Index(NamedTuple):
    address: int  # 0 if there is none
    stride: int  # in elements
    images: int  # of the source


class Locator(NamedTuple):
    """The first stage of one call."""

    routine: int
    entries: Entries
    picks: Index
    border: int
    spreads_nan: int
    samples: int
    all_offsets: int
    axes: tuple[SourceAxis, SourceAxis, SourceAxis]


@Signature
def _fill_table(table: Pointer, locator: Locator, number: int, tile: Tile, sample: int) -> None:
    """For one sample of each pixel of a tile, by the map or matrix of this `number`."""


@traced
def locate(table: Pointer, locator: Any, number: Value, tile: Any, sample: Value) -> None:
    _fill_table(locator.routine, table, locator, number, tile, sample)


def _looked_up(picks: Any, number: Value) -> tuple[Value, Value]:
    """The image that a map samples, and whether the source lacks it."""
    found = rarely(picks.address != 0, lambda: pointer_at(picks.address, int64)[number * picks.stride], number)
    return found, (picks.address != 0) & ((found < 0) | (found >= picks.images))


@traced
def picked(picks: Any, number: Value) -> Value:
    """The first source image of a map or matrix. For an index out of range it is one whose pixels are not used."""
    found, is_absent = _looked_up(picks, number)
    return where(is_absent, 0, found)


def entries_at(entries: Any, number: Value, tile: Any, row: Value, dtype: DType) -> list[Pointer]:
    """Where a row of a tile starts in each of a map's arrays."""
    offset = offset_of(entries, tile) + row * entries.y
    return [pointer_at(at + number * step + offset, dtype) for at, step in zip(*entries[:2], strict=True)]


def read_matrix(entries: Any, number: Value, kind: int, rank: int, dtype: DType) -> list[list[Value]]:
    start = entries.addresses[0] + number * entries.images[0]
    return [
        [
            pointer_at(start + row * entries.y + column * entries.x, dtype)[0].astype(float64)
            for column in range(rank + 1)
        ]
        for row in range(rank + (kind == PROJECTIVE))
    ]


def _pixels(locator: Any, tile: Any, row: Value, column: Value, rank: int, dtype: DType) -> list[Value]:
    """The indices of a group's output pixels: a vector for x, and then scalars."""
    corner = zip((tile.x + column, tile.y + row, tile.z)[:rank], locator.axes, strict=False)
    x, *others = [(index + axis.output_start).astype(dtype) for index, axis in corner]
    return [x + lanes.vector(x, range(GROUP), dtype), *others]


def sample_points(locator: Any, tile: Any, row: Value, column: Value, offsets: Any) -> list[Value]:
    indices = _pixels(locator, tile, row, column, len(offsets), float64)
    return [index + offset for index, offset in zip(indices, offsets, strict=True)]


def _any(conditions: Any) -> Any:
    return functools.reduce(operator.or_, conditions)


@_fill_table.routine
def table_filler(form: Table, interpolation: str, coordinates: str, kind: int, entry: DType) -> Source:
    rank, group_bytes, filter, skips_blanks = form.rank, form.group_bytes, FILTERS[interpolation], not form.sloped

    @traced
    def begin(locator: Any, number: Value, sample: Value) -> Any:
        """What all groups share."""
        is_absent = _looked_up(locator.picks, number)[1]
        if kind < AFFINE:
            return is_absent, number, number
        matrix = read_matrix(locator.entries, number, kind, rank, entry)
        return is_absent, matrix, warp.sample_offsets(sample, locator.samples, rank)

    def from_map(locator: Any, number: Value, tile: Any, row: Value, column: Value) -> tuple[list[Value], Any]:
        parts, count = entries_at(locator.entries, number, tile, row, entry), tile.columns - column
        wide, step = coordinate_type(entry, form.real), rank if kind == INTERLEAVED else 1
        for part in parts[: rank // step]:
            (part + (column + _MAP_LEAD) * step).prefetch()
        found = [
            convert((part + column * step).load(GROUP * step, count * step), wide) for part in parts[: rank // step]
        ]
        found = deinterleave(found[0], rank) if kind == INTERLEAVED else found
        columns = zip(found, _pixels(locator, tile, row, column, rank, form.offset), locator.axes, strict=False)
        return found, [
            formulas.split(interpolation, coordinates, *at, axis.unit.astype(form.offset)) for *at, axis in columns
        ]

    @traced
    def split(group: Pointer, shared: Any, locator: Any, tile: Any, row: Value, column: Value) -> Any:
        """Writes the weights. Gives each axis's first taps, which pixels are void, and whether all are interior."""
        is_absent, given, offsets = shared
        if kind < AFFINE:
            positions, pairs = from_map(locator, given, tile, row, column)
        else:
            positions = warp.positions(given, sample_points(locator, tile, row, column, offsets), form.real)
            pairs = [warp.split_position(interpolation, each, form.real, form.offset) for each in positions]
        firsts, outside, bits = [], [], unsigned(form.offset.itemsize)
        for number, ((first, fraction), axis) in enumerate(zip(pairs, locator.axes, strict=False)):
            factors = [fraction.astype(form.real)]
            if form.is_wide:
                factors = filter.weights(*factors) + (filter.slopes(*factors) if form.sloped else [])
            for i in range(form.factors_per_axis):
                form.factors(group, number, i).store(factors[i])
            firsts.append(first + axis.shift.astype(form.offset))
            outside.append(firsts[-1].view(bits) >= where(is_absent, 0, axis.interior).astype(bits))
        void = _any(map(isnan, positions))
        if form.offset == int64:  # only such sides are long enough for a position to make up for NaN's -FARTHEST
            outside.append(void)
        return firsts, void | is_absent, ~lanes.any_lane(_any(outside))

    def put_flags(group: Pointer, flags: int) -> None:
        form.flags(group).store(lanes.splat(group.target.constant(flags, int32), GROUP))

    def put_offsets(group: Pointer, along: list[list[Value]]) -> None:
        """From those of each tap of each axis."""
        if form.is_wide:
            slots = [offsets for axis in along for offsets in axis]
        else:
            slots = [functools.reduce(operator.add, map(operator.getitem, along, taps)) for taps in form.taps]
        for slot, offsets in enumerate(slots):
            form.offsets(group, slot).store(offsets)

    def strides(locator: Any) -> list[Value]:
        return [axis.stride.astype(form.offset) for axis in locator.axes[:rank]]

    @traced
    def put_first(group: Pointer, firsts: Any, locator: Any) -> None:
        put_flags(group, 0)
        form.offsets(group).store(functools.reduce(operator.add, map(operator.mul, firsts, strides(locator))))

    @traced
    def put_all(group: Pointer, firsts: Any, locator: Any) -> None:
        put_flags(group, 0)
        pairs = zip(firsts, strides(locator), strict=True)
        put_offsets(group, [[first * stride + stride * tap for tap in range(form.side)] for first, stride in pairs])

    @traced
    def is_all_blank(firsts: Any, void: Value, locator: Any) -> Value:
        pairs = zip(firsts, locator.axes, strict=False)
        beyond = _any((first <= -form.side) | (first >= axis.length.astype(form.offset)) for first, axis in pairs)
        return (locator.border == formulas.CONSTANT) & ~lanes.any_lane(~beyond | void)

    @traced
    def put_blank(group: Pointer) -> None:
        put_flags(group, ALL_BLANK | AT_EDGE | VOID - 1)

    @traced
    def put_edge(group: Pointer, firsts: Any, void: Value, locator: Any) -> None:
        zero, border, folded = group.target.constant(0, int32), locator.border.astype(form.offset), []
        flags, idle, weights = zero + AT_EDGE, lanes.splat(zero, GROUP), form.weights(group)[0]
        for number, (first, axis, stride) in enumerate(zip(firsts, locator.axes, strides(locator), strict=False)):
            length, bits = axis.length.astype(form.offset), [tap_bit(number, tap) for tap in range(form.side)]
            folded.append([formulas.fold(first + tap, length, border) * stride for tap in range(form.side)])
            for tap, bit in enumerate(bits):
                flags |= where(formulas.reads_fill(first + tap, length, border), zero + bit, 0)
                idle |= where(weights[number][tap] == 0, zero + bit, 0)
            flags |= where((flags & sum(bits)) == sum(bits), zero + BLANK, 0)
        spreads = locator.spreads_nan != 0
        form.flags(group).store(where(void, AT_EDGE | VOID | BLANK - 1 | where(spreads, zero, BLANK), flags))
        form.idle(group).store(idle)
        if form.side > 1 and not form.sloped:
            form.factors(group, 0).store(where(void & spreads, float("nan"), form.factors(group, 0).load(GROUP)))
        put_offsets(group, folded)

    def fill_table(group: Pointer, locator: Locator, number: int, tile: Tile, sample: int) -> None:
        shared = begin(locator, number, sample)
        for row in range(tile.rows):
            for column in range(0, tile.columns, GROUP):
                firsts, void, is_interior = split(group, shared, locator, tile, row, column)
                if is_interior:
                    if locator.all_offsets:
                        put_all(group, firsts, locator)
                    else:
                        put_first(group, firsts, locator)
                elif skips_blanks and is_all_blank(firsts, void, locator):
                    put_blank(group)
                else:
                    put_edge(group, firsts, void, locator)
                group += group_bytes

    return source(fill_table, group=uint8)


def kind_of(given: Positions) -> int:
    if isinstance(given, Map):
        return INTERLEAVED if given.interleaved else SEPARATE
    return PROJECTIVE if given.is_projective else AFFINE


def entries_of(given: Positions, size: tuple[int, ...]) -> Entries:
    """`size` is the result's, x first."""
    parts = given.parts if isinstance(given, Map) else (given.entries,)
    itemsize = parts[0].dtype.itemsize
    images = three(tuple([part.strides[0] * itemsize for part in parts]), 0)
    if isinstance(given, Map):
        x = itemsize * (len(size) if given.interleaved else 1)
        return Entries(three(parts, 0), images, x, x * size[0], x * size[0] * size[1])
    return Entries(three(parts, 0), images, itemsize, itemsize * given.entries.shape[2], 0)


def gradient_locator(
    plan: Plan, given: Positions, images: int, real: DType, strides: tuple[int, ...], slack: int | None, sloped: bool
) -> tuple[Table, Locator]:
    """`slack` is how many pixels the second stage reads beyond an interior row's taps; None asks for all offsets."""
    side = FILTERS[plan.interpolation].support
    reach = sum(length * abs(stride) for length, stride in zip(plan.source_size, strides, strict=False))
    form = Table(side, plan.rank, real, int32 if reach < 2**31 and plan.has_short_sides else int64, sloped)
    margins = (side - 1 + (slack or 0), side - 1, side - 1)
    columns = zip(plan.source_size, strides, margins, plan.unit_size, plan.shift, plan.output_start, strict=False)
    axes = [SourceAxis(length, stride, max(0, length - margin), *rest) for length, stride, margin, *rest in columns]
    entry = given.dtype if isinstance(given, Map) else float64
    return form, Locator(
        table_filler(form, plan.interpolation, plan.coordinates, kind_of(given), entry).address,
        entries_of(given, plan.output_size),
        Index(given.index or 0, 1, images),  # type: ignore[arg-type]
        plan.border,
        spreads_nan=False,
        samples=plan.samples,
        all_offsets=slack is None,
        axes=three(tuple(axes), axes[0]),
    )
