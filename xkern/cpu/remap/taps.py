"""Remap's first stage: turns the positions of a tile, from a map or from a matrix, into a table of taps."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, float64, int32, int64, uint8, unsigned
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.remap import affine, windows
from xkern.cpu.remap.positions import (
    AFFINE,
    INTERLEAVED,
    PROJECTIVE,
    Entries,
    Index,
    look_up,
    map_rows,
    matrix_entry,
    output_indices,
    read_matrix,
    sample_points,
)
from xkern.cpu.remap.table import ALL_BLANK, ANY_FILL, AT_EDGE, BLANK, VOID, Table, put_repeat, tap_bit
from xkern.cpu.remap.tiles import CACHE_LINE, GROUP, Tile, groups_in
from xkern.cpu.remap.windows import Window
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import read_fields
from xkern.formulas import remap as formulas
from xkern.formulas import warp
from xkern.formulas.convert import convert
from xkern.formulas.filters import FILTERS
from xkern.formulas.positions import FARTHEST, Placing, split
from xkern.formulas.value import Value, rarely, where

_MAP_LEAD = 1024  # how many pixels ahead a map is prefetched
_ROWS_LEAD = 3  # and how many rows beyond its taps the source is
_RUN = 128  # pixels whose projective positions are found together


class SourceAxis(NamedTuple):
    length: int
    stride: int  # in the unit that offsets are wanted in
    interior: int  # first taps from 0 up to this need no border rule
    unit: int  # these three are the plan's
    shift: int
    output_start: int


class Locator(NamedTuple):
    """The first stage of one call."""

    routine: int
    entries: Entries
    picks: Index
    border: int
    spreads_nan: int
    least_samples: int
    samples: int
    pixel_samples: int
    all_offsets: int
    repeats_rows: int  # whether the second stage can read a table that does. See `Row`
    next_block: int  # the bytes to it, if blocks of channels take turns at a tile, or else 0
    window: Window
    axes: tuple[SourceAxis, SourceAxis, SourceAxis]


class _Shared(NamedTuple):
    """What the groups of a tile have in common. A map has its number for `matrix`, and no offsets."""

    is_absent: Any
    matrix: Any
    offsets: Any  # of the sample
    lead: Any
    uses_windows: Any
    window_limits: Any
    is_upright: Any


@Signature
def _fill_table(table: Pointer, locator: Locator, number: int, tile: Tile, sample: int) -> None:
    """For one sample of each pixel of a tile, by the map or matrix of this `number`."""


@traced
def locate(table: Pointer, locator: Any, number: Value, tile: Any, sample: Value) -> None:
    _fill_table(locator.routine, table, locator, number, tile, sample)


def samples_within(limits: Any, entries: Any, number: Value) -> Value:
    """How many samples each pixel has, for the map or matrix of this `number`. `limits` has the plan's counts."""

    def counted() -> Value:
        steps = [matrix_entry(entries, number, axis, axis, float64)[0] for axis in range(2)]
        return operator.mul(*warp.sample_counts(steps, limits.least_samples, limits.samples))

    return rarely(limits.least_samples < limits.samples, counted, limits.pixel_samples)


@traced
def samples_of(locator: Any, number: Value) -> Value:
    return samples_within(locator, locator.entries, number)


def _any(conditions: Any) -> Any:
    return functools.reduce(operator.or_, conditions)


def _strides(form: Table, locator: Any) -> list[Value]:
    return [axis.stride.astype(form.offset) for axis in locator.axes[: form.rank]]


def _needs_border(form: Table, firsts: Any, locator: Any, is_absent: Value) -> Any:
    bits, pairs = unsigned(form.offset.itemsize), zip(firsts, locator.axes, strict=False)
    return _any(first.view(bits) >= where(is_absent, 0, axis.interior).astype(bits) for first, axis in pairs)


def _beyond_edges(form: Table, firsts: Any, locator: Any) -> list[Value]:
    """For each side of the source, which pixels have all their taps beyond it."""
    pairs = zip(firsts, locator.axes, strict=False)
    return [each for first, axis in pairs for each in (first <= -form.side, first >= axis.length.astype(form.offset))]


def _put_flags(form: Table, group: Pointer, flags: int) -> None:
    form.flags(group).store(lanes.splat(group.target.constant(flags, int32), GROUP))


def _put_offsets(form: Table, group: Pointer, along: list[list[Value]]) -> None:
    """From those of each tap of each axis."""
    if form.is_wide:
        slots = [offsets for axis in along for offsets in axis]
    else:
        slots = [functools.reduce(operator.add, map(operator.getitem, along, taps)) for taps in form.taps]
    for slot, offsets in enumerate(slots):
        form.offsets(group, slot).store(offsets)


def _put_first(group: Pointer, firsts: Any, locator: Any, shared: Any, *, form: Table) -> None:
    _put_flags(form, group, 0)
    form.lead(group).store(shared.lead)
    form.offsets(group).store(functools.reduce(operator.add, map(operator.mul, firsts, _strides(form, locator))))


def _put_all(group: Pointer, firsts: Any, locator: Any, *, form: Table) -> None:
    _put_flags(form, group, 0)
    pairs = zip(firsts, _strides(form, locator), strict=True)
    _put_offsets(form, group, [[first * stride + stride * tap for tap in range(form.side)] for first, stride in pairs])


def _put_window(group: Pointer, found: Any, locator: Any, shared: Any, *, form: Table) -> None:
    windows.put(form, group, found, _strides(form, locator))
    form.lead(group).store(shared.lead)


def _is_all_blank(firsts: Any, void: Value, locator: Any, *, form: Table) -> Value:
    is_beyond = (locator.border == formulas.CONSTANT) & _any(_beyond_edges(form, firsts, locator))
    return lanes.all_lanes((is_beyond & ~void) | (void & (locator.spreads_nan == 0)))


def _put_blank(group: Pointer, *, form: Table) -> None:
    _put_flags(form, group, ALL_BLANK | AT_EDGE | VOID - 1)


def _put_edge(group: Pointer, firsts: Any, void: Value, locator: Any, *, form: Table) -> None:
    zero, border, folded = group.target.constant(0, int32), locator.border.astype(form.offset), []
    flags, unsigned_offset = zero, unsigned(form.offset.itemsize)
    for number, (first, axis, stride) in enumerate(zip(firsts, locator.axes, _strides(form, locator), strict=False)):
        length, bits = axis.length.astype(form.offset), [tap_bit(number, tap) for tap in range(form.side)]
        folded.append([formulas.fold(first + tap, length, border) * stride for tap in range(form.side)])
        for tap, bit in enumerate(bits):
            flags |= where((first + tap).view(unsigned_offset) < length.view(unsigned_offset), zero, bit)
        flags |= where((flags & sum(bits)) == sum(bits), zero + BLANK, 0)
    # This is `formulas.reads_fill`, with the border tested once for all taps.
    flags = (flags & where(border == formulas.CONSTANT, zero - 1, 0)) | AT_EDGE
    spreads = locator.spreads_nan != 0
    form.flags(group).store(where(void, AT_EDGE | VOID | ANY_FILL | where(spreads, zero, BLANK), flags))
    if form.side > 1 and not form.sloped:
        form.factors(group, 0).store(where(void & spreads, float("nan"), form.factors(group, 0).load(GROUP)))
    _put_offsets(form, group, folded)


def _begin(
    locator: Any, number: Value, tile: Any, sample: Value, *, form: Table, placing: Placing, kind: int, entry: DType
) -> Any:
    """Prefetches lead to the next block, or a few rows on, or to a warp's next tile. A slope may rule windows out."""
    is_absent, axes = look_up(locator.picks, number)[1], locator.axes[: form.rank]
    uses_windows, *window_limits = windows.limits(form, locator.window, axes)
    uses_windows &= ~is_absent
    matrix: Any = number
    offsets: Any = None
    is_upright: Any = None
    distances: list[Any] = [0, form.side + _ROWS_LEAD, form.side - 1]
    if kind >= AFFINE:
        matrix = read_matrix(locator.entries, number, kind, form.rank, entry)
        steps = [matrix[axis][axis] for axis in range(form.rank)]
        offsets = warp.sample_offsets(sample, warp.sample_counts(steps, locator.least_samples, locator.samples))
        x, *others = output_indices(axes, tile, number.like(0), number.like(0), float64)
        ends = lanes.concat([lanes.lane(x, 0), lanes.lane(x, 0) + tile.columns.astype(float64)])
        found = warp.positions(placing, matrix, [ends, *others], form.real)
        distances = [convert(lanes.lane(each, 1) - lanes.lane(each, 0), int32).astype(int64) for each in found]
        for distance, most in zip(distances, (locator.window.columns, windows.FIRST_ROWS - 1), strict=False):
            uses_windows &= abs(distance) * (GROUP - 1) <= tile.columns * most
        crossing = [matrix[1][0]] + [matrix[axis][1] for axis in range(form.rank) if axis != 1]
        is_upright = ~(_any(each != 0 for each in crossing) | is_absent) & (locator.repeats_rows != 0)
        is_upright &= tile.columns > GROUP
    lead: Any = sum(axis.stride * distance for axis, distance in zip(axes, distances, strict=False))
    lead = where(locator.next_block != 0, locator.next_block + axes[1].stride, lead)
    return _Shared(is_absent, matrix, offsets, lead.astype(int32), uses_windows, window_limits, is_upright)


def _splitter(form: Table, placing: Placing, kind: int, entry: DType) -> tuple[Any, ...]:
    """Traced functions for a group's positions, its first taps from those or steps, a row's, and a tile's reach."""
    rank, filter = form.rank, FILTERS[placing.interpolation]

    def from_map(locator: Any, number: Value, tile: Any, row: Value, column: Value) -> list[Value]:
        step, count = rank if kind == INTERLEAVED else 1, tile.columns - column
        parts = [
            part + column * step for part in map_rows(locator.entries, number, tile, row, dtype=entry)[: rank // step]
        ]
        for part in parts:
            for ahead in range(0, GROUP * step, CACHE_LINE // entry.itemsize):
                (part + (_MAP_LEAD * step + ahead)).prefetch()
        found = [field for part in parts for field in read_fields(part, GROUP, step, count)]
        return [convert(each, placing.coordinate_type(entry, form.real)) for each in found]

    def from_matrix(shared: Any, indices: Any) -> list[Value]:
        return warp.positions(placing, shared.matrix, sample_points(indices, shared.offsets), form.real)

    @traced
    def find(shared: Any, locator: Any, tile: Any, row: Value, column: Value) -> list[Value]:
        if kind < AFFINE:
            return from_map(locator, shared.matrix, tile, row, column)
        return from_matrix(shared, output_indices(locator.axes[:rank], tile, row, column, float64))

    def pairs_of(positions: Any, locator: Any, indices: Any) -> tuple[list[tuple[Value, Value]], list[Value]]:
        """Each axis's first tap and fraction, and which pixels have no position along it."""
        axes = locator.axes[:rank]
        units = [axis.unit.astype(form.offset) for axis in axes]
        if kind < AFFINE:
            splits = [split(placing, *each) for each in zip(positions, indices, units, strict=False)]
        else:
            splits = [warp.split_position(placing, *each, form.real) for each in zip(positions, units, strict=True)]
        pairs = [
            (each.first + axis.shift.astype(form.offset), each.fraction)
            for each, axis in zip(splits, axes, strict=True)
        ]
        return pairs, [each.is_void for each in splits]

    def put_factors(group: Pointer, axis: int, fraction: Value) -> None:
        factors = [fraction.astype(form.real)]
        if form.is_wide:
            factors = filter.weights(*factors) + (formulas.slopes_of(filter, *factors) if form.sloped else [])
        for i in range(form.factors_per_axis):
            form.factors(group, axis, i).store(lanes.splat(factors[i], GROUP))

    def put_weights(group: Pointer, pairs: Any) -> list[Value]:
        """Gives the first taps."""
        for axis, (_, fraction) in enumerate(pairs):
            put_factors(group, axis, fraction)
        return [first for first, _ in pairs]

    @traced
    def split_positions(group: Pointer, positions: Any, locator: Any, tile: Any, row: Value, column: Value) -> Any:
        """Writes the weights. Also gives which pixels have no position."""
        pairs, voids = pairs_of(positions, locator, output_indices(locator.axes, tile, row, column, form.offset))
        return put_weights(group, pairs), _any(voids)

    @traced
    def split_steps(group: Pointer, steps: Pointer, start: Any) -> Any:
        firsts = put_weights(group, affine.split(form, steps, start))
        return firsts, firsts[0] != firsts[0]

    @traced
    def split_row(group: Pointer, shared: Any, locator: Any, tile: Any, row: Value) -> Value:
        """Writes the weights along y of an upright row. Gives its first tap, or -1 if it is near an edge.

        A window may reach beyond a row's taps, and so sets how near that is. The steps that the first row may still
        hold end before these weights.
        """
        x, *others = output_indices(locator.axes[:rank], tile, row, row.like(0), float64)
        pairs, voids = pairs_of(from_matrix(shared, [lanes.lane(x, 0), *others]), locator, None)
        first, fraction = pairs[1]
        put_factors(group, 1, fraction)
        end = locator.axes[1].interior - (windows.FIRST_ROWS - 1)
        return where(~voids[1] & (first >= 0) & (first.astype(int64) < end), first.astype(int64), -1)

    @traced
    def survey(shared: Any, locator: Any, tile: Any) -> tuple[Value, Value, Value]:
        """Whether steps serve a tile, whether all its groups are then interior, and whether all are blank.

        Rounding keeps the order of numbers, so an affine position is at its least and its most in a tile's corners.
        """
        x, y, *z = output_indices(locator.axes[:rank], tile, tile.x.like(0), tile.x.like(0), float64)
        width, height = (tile.columns - 1).astype(float64), (tile.rows - 1).astype(float64)
        x = lanes.lane(x, 0) + width * lanes.vector(x, (0, 1, 0, 1), float64)
        positions = from_matrix(shared, [x, y + height * lanes.vector(x, (0, 0, 1, 1), float64), *z])
        pairs, voids = pairs_of(positions, locator, None)
        firsts = [first for first, _ in pairs]
        is_near = ~lanes.any_lane(_any(~(abs(each) < FARTHEST) for each in positions) | _any(voids))
        has_steps = is_near & affine.has_short_steps(shared.matrix, width)
        is_inside = ~lanes.any_lane(_needs_border(form, firsts, locator, shared.is_absent))
        is_outside = _any(map(lanes.all_lanes, _beyond_edges(form, firsts, locator)))
        is_outside &= is_near & (locator.border == formulas.CONSTANT)
        if domain := placing.domain:
            for x, void in zip(positions, voids, strict=True):
                is_outside |= lanes.all_lanes(x < domain.low) | lanes.all_lanes(void & (x >= domain.low))
        return has_steps, has_steps & is_inside, is_outside

    return find, split_positions, split_steps, split_row, survey


def _is_interior(firsts: Any, void: Value, locator: Any, shared: Any, *, form: Table) -> Value:
    at_edge = _needs_border(form, firsts, locator, shared.is_absent)
    # Only sides that need 64 bits are long enough for a position to make up for NaN's -FARTHEST.
    return ~lanes.any_lane(at_edge | void if form.offset == int64 else at_edge)


def _interior_writer(form: Table, kind: int) -> Callable[..., Any]:
    put_first, put_all, put_window = (traced(each, form=form) for each in (_put_first, _put_all, _put_window))
    has_windows, find_window = windows.has_windows(form), traced(windows.find)
    # A window of one row needs level rows, which only an affine warp has.
    has_windows &= kind == AFFINE or windows.FIRST_ROWS > 1

    @inline
    def put_interior(group: Pointer, firsts: Any, locator: Locator, shared: Any) -> None:
        if has_windows and shared.uses_windows:
            found, is_in_window = find_window(firsts, shared.window_limits)
            if is_in_window:
                put_window(group, found, locator, shared)
                return
        if locator.all_offsets:
            put_all(group, firsts, locator)
        else:
            put_first(group, firsts, locator, shared)

    return put_interior


@traced
def _room_for_run(beside: Pointer) -> Pointer:
    """Returns memory on the stack for `_RUN` positions along each of three axes."""
    return beside.view(float64)._stack(3 * _RUN)


@traced
def _keep(run: Pointer, place: Value, positions: Any) -> None:
    """Writes a group's positions at this pixel of the run, from where `_kept` reads them."""
    for axis, each in enumerate(positions):
        (run + (axis * _RUN + place))._write(each)


def _kept(run: Pointer, place: Value, *, rank: int) -> list[Value]:
    return [(run + (axis * _RUN + place))._read(GROUP) for axis in range(rank)]


@_fill_table.routine
def table_filler(form: Table, placing: Placing, kind: int, entry: DType) -> Source:
    find, split, split_steps, split_row, survey = _splitter(form, placing, kind, entry)
    begin = traced(_begin, form=form, placing=placing, kind=kind, entry=entry)
    put_interior = _interior_writer(form, kind)
    is_interior, is_all_blank, put_blank, put_edge = (
        traced(each, form=form) for each in (_is_interior, _is_all_blank, _put_blank, _put_edge)
    )
    put_steps, row_start = traced(affine.put_steps), traced(affine.row_start, placing=placing, form=form)
    group_bytes, has_blanks, either = form.group_bytes, not form.sloped, traced(operator.or_)
    can_repeat = kind == AFFINE and not form.sloped
    is_straight = kind == AFFINE and not placing.folds_positions
    surveys = is_straight and not form.is_wide and warp.is_in_fixed_point(placing, form.real)
    divides = kind == PROJECTIVE  # which takes so long that a run of positions gets a loop of its own
    kept = traced(_kept, rank=form.rank)

    def fill_table(table: Pointer, locator: Locator, number: int, tile: Tile, sample: int) -> None:
        shared, row_bytes = begin(locator, number, tile, sample), groups_in(tile.columns) * group_bytes
        has_steps, is_inside, is_outside = survey(shared, locator, tile) if surveys else (False, False, False)
        if has_blanks and is_outside:
            for at in range(0, tile.rows * row_bytes, group_bytes):
                put_blank(table + at)
            return
        if has_steps:  # the first row holds them until its own turn, which then comes last
            for column in range(0, tile.columns, GROUP):
                put_steps(table + column // GROUP * group_bytes, shared, locator, tile, column)
        run = _room_for_run(table) if divides else None
        model, model_y = 0, -1  # the row that others repeat, and its first tap
        for turn in range(tile.rows):
            row = tile.rows - 1 - turn if has_steps else turn
            first, at = table + row * row_bytes, 0
            y = split_row(first, shared, locator, tile, row) if can_repeat and shared.is_upright else -1
            if y >= 0 and model_y >= 0:
                put_repeat(first, (model - row) * row_bytes, (y - model_y) * locator.axes[1].stride)
                continue
            if y >= 0:
                model, model_y = row, y
            start = row_start(shared, locator, tile, row) if surveys else None
            if is_inside:
                for at in range(0, row_bytes, group_bytes):
                    put_interior(first + at, split_steps(first + at, table + at, start)[0], locator, shared)
                continue
            for column in range(0, tile.columns, GROUP):
                group = first + at
                if has_steps:
                    firsts, void = split_steps(group, table + at, start)
                elif divides:
                    if not column % _RUN:
                        for ahead in range(column, min(column + _RUN, tile.columns), GROUP):
                            _keep(run, ahead - column, find(shared, locator, tile, row, ahead))
                    firsts, void = split(group, kept(run, column % _RUN), locator, tile, row, column)
                else:
                    firsts, void = split(group, find(shared, locator, tile, row, column), locator, tile, row, column)
                if is_interior(firsts, void, locator, shared):
                    put_interior(group, firsts, locator, shared)
                elif has_blanks and is_all_blank(firsts, either(void, shared.is_absent), locator):
                    put_blank(group)
                else:
                    put_edge(group, firsts, either(void, shared.is_absent), locator)
                at += group_bytes

    return source(fill_table, table=uint8)
