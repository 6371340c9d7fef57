"""Remap's first stage: turns a run of a map's entries into a table of taps, which every channel then shares."""

import functools
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, bool_, int32, int64, uint8, unsigned
from xkern.core.view import View
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import deinterleave
from xkern.formulas import remap as formulas
from xkern.formulas.convert import convert
from xkern.formulas.filters import FILTERS
from xkern.formulas.value import Value, isnan, quotient, rarely, where
from xkern.plans.remap_operations import Map, Plan, coordinate_type

GROUP = 8  # pixels in a vector
_MAP_LEAD = 256  # how many pixels ahead the map is prefetched

# A pixel's flags. Below these, bit 4·axis + tap says that this tap along this axis reads the fill.
BLANK = 1 << 12  # all its taps read the fill
VOID = 1 << 13  # a coordinate is NaN
AT_EDGE = 1 << 14  # set throughout a group if any of its taps needs the border rule


def tap_bit(axis: int, tap: Any) -> Any:
    return (tap.like(1 << 4 * axis) if isinstance(tap, Value) else 1 << 4 * axis) << tap


class Table(NamedTuple):
    """The form of a table of taps. Each group of pixels has vectors of flags, of fractions, and of taps' offsets.

    Taps are numbered with x fastest. Away from the edge, a group has only tap 0's offsets, unless all are asked for.
    """

    interpolation: str
    rank: int
    real: DType
    offset: DType

    @property
    def side(self) -> int:
        return FILTERS[self.interpolation].support

    @property
    def taps(self) -> list[tuple[int, ...]]:
        """Each tap's number along x, y and z."""
        numbers = range(self.side**self.rank)
        return [tuple(number // self.side**axis % self.side for axis in range(self.rank)) for number in numbers]

    @property
    def _head_bytes(self) -> int:
        return GROUP * (4 + (self.side > 1) * self.rank * self.real.itemsize)

    @property
    def group_bytes(self) -> int:
        return self._head_bytes + GROUP * len(self.taps) * self.offset.itemsize

    def flags(self, group: Pointer) -> Pointer:
        return group.view(int32)

    def fractions(self, group: Pointer, axis: int) -> Pointer:
        return (group + 4 * GROUP).view(self.real) + axis * GROUP

    def offsets(self, group: Pointer, tap: Any) -> Pointer:
        return (group + self._head_bytes).view(self.offset) + tap * GROUP


@traced
def is_at_edge(group: Pointer) -> Value:
    return group.view(int32)[0] != 0


class SourceAxis(NamedTuple):
    length: int
    stride: int  # in the unit that offsets are wanted in
    interior: int  # first taps from 0 up to this need no border rule
    output_length: int
    map_stride: int  # bytes from one image's map to the next


class Locator(NamedTuple):
    """The first stage of one call."""

    routine: int
    entry_bytes: int
    border: int
    all_offsets: int
    axes: tuple[SourceAxis, SourceAxis, SourceAxis]


@Signature
def _fill_table(
    table: Pointer,
    entries: tuple[Pointer, Pointer, Pointer],
    first: int,
    count: int,
    border: int,
    all_offsets: int,
    axes: tuple[SourceAxis, SourceAxis, SourceAxis],
) -> None:
    """`entries` are the map's, from output pixel `first` on."""


@traced
def moved_to(parts: tuple[Pointer, ...], strides: tuple[Value, ...], image: Value, offset: Value) -> Any:
    return tuple(part + (image * stride + offset) for part, stride in zip(parts, strides, strict=True))


@inline
def locate(locator: Locator, table: Pointer, parts: Any, image: int, first: int, count: int) -> None:
    """Fills `table` for `count` output pixels from number `first` on."""
    x, y, z = locator.axes
    entries = moved_to(parts, (x.map_stride, y.map_stride, z.map_stride), image, first * locator.entry_bytes)
    _fill_table(locator.routine, table, entries, first, count, locator.border, locator.all_offsets, locator.axes)


@_fill_table.routine
def _taps(form: Table, coordinates: str, map_type: DType, interleaved: bool) -> Source:
    rank, group_bytes, relative = form.rank, form.group_bytes, coordinates == "offset"

    def read(entries: tuple[Pointer, ...], start: Value, count: Value) -> list[Value]:
        wide = coordinate_type(map_type, form.real)
        for part in entries[: 1 if interleaved else rank]:
            (part + (start + _MAP_LEAD) * (rank if interleaved else 1)).prefetch()
        if interleaved:
            return deinterleave(convert((entries[0] + start * rank).load(GROUP * rank, count * rank), wide), rank)
        return [convert((part + start).load(GROUP, count), wide) for part in entries[:rank]]

    def positions(corner: tuple[Value, ...], axes: Any) -> list[Value]:
        """Of a group's pixels, which may span rows."""
        carry, found = lanes.vector(corner[0], range(GROUP), form.offset), []
        for start, axis in zip(corner[:rank], axes, strict=False):
            along, length = carry + start.astype(form.offset), axis.output_length.astype(form.offset)
            carry = rarely(along >= length, functools.partial(quotient, along, length), along.like(0))
            found.append(along - carry * length)
        return found

    @traced
    def split(group: Pointer, entries: Any, start: Value, count: Value, corner: Any, axes: Any) -> Any:
        given, firsts = read(entries, start, count), []
        places = positions(corner, axes) if relative else given
        void, inside = isnan(given[0]), start.target.constant(True, bool_)
        for number, (entry, place, axis) in enumerate(zip(given, places, axes, strict=False)):
            first, fraction = formulas.split(
                form.interpolation, coordinates, entry, place, axis.length.astype(form.offset)
            )
            if form.side > 1:
                form.fractions(group, number).store(fraction.astype(form.real))
            bits = unsigned(form.offset.itemsize)
            void, inside = void | isnan(entry), inside & (first.view(bits) < axis.interior.astype(bits))
            firsts.append(first)
        if form.offset == int64:  # only such sides are long enough for a position to make up for NaN's -FARTHEST
            inside &= ~void
        return firsts, void, lanes.all_lanes(inside)

    @traced
    def put_interior(group: Pointer, firsts: Any, axes: Any) -> Value:
        offsets: Any = sum(first * axis.stride.astype(form.offset) for first, axis in zip(firsts, axes, strict=False))
        form.flags(group).store(lanes.vector(offsets, [0] * GROUP, int32))
        form.offsets(group, 0).store(offsets)
        return offsets

    @traced
    def put_neighbours(group: Pointer, offsets: Value, axes: Any) -> None:
        for number, tap in list(enumerate(form.taps))[1:]:
            distance: Any = sum(axis.stride * steps for steps, axis in zip(tap, axes, strict=False))
            form.offsets(group, number).store(offsets + distance.astype(form.offset))

    @traced
    def put_edge(group: Pointer, firsts: Any, void: Value, border: Value, axes: Any) -> None:
        flags = where(void, group.target.constant(2 * AT_EDGE - 1, int32), AT_EDGE)
        border, folded = border.astype(form.offset), []
        for number, (first, axis) in enumerate(zip(firsts, axes, strict=False)):
            length, stride = axis.length.astype(form.offset), axis.stride.astype(form.offset)
            folded.append([formulas.fold(first + tap, length, border) * stride for tap in range(form.side)])
            for tap in range(form.side):
                flags |= where(formulas.reads_fill(first + tap, length, border), flags.like(tap_bit(number, tap)), 0)
            every = sum(tap_bit(number, tap) for tap in range(form.side))
            flags |= where((flags & every) == every, flags.like(BLANK), 0)
        form.flags(group).store(flags)
        for number, steps in enumerate(form.taps):
            offsets: Any = sum(along[step] for along, step in zip(folded, steps, strict=True))
            form.offsets(group, number).store(offsets)

    def fill_table(
        group: Pointer,
        entries: tuple[Pointer, Pointer, Pointer],
        first: int,
        count: int,
        border: int,
        all_offsets: int,
        axes: tuple[SourceAxis, SourceAxis, SourceAxis],
    ) -> None:
        x, y, z = first, 0, 0
        for start in range(0, count, GROUP):
            if relative and x >= axes[0].output_length:
                x, y = x % axes[0].output_length, y + x // axes[0].output_length
                if y >= axes[1].output_length:
                    y, z = y % axes[1].output_length, z + y // axes[1].output_length
            firsts, void, inside = split(group, entries, start, count - start, (x, y, z), axes)
            if inside:
                offsets = put_interior(group, firsts, axes)
                if all_offsets:
                    put_neighbours(group, offsets, axes)
            else:
                put_edge(group, firsts, void, border, axes)
            group, x = group + group_bytes, x + GROUP

    return source(fill_table, group=uint8, entries=map_type)


def three(items: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    """Kernels take three axes, and ignore those that a call lacks."""
    x, y, z = (*items, items[0], items[0])[:3]
    return x, y, z


def map_strides(given: Map) -> tuple[int, int, int]:
    return three(tuple([part.strides[0] * part.dtype.itemsize for part in given.parts]))


def byte_strides(image: View) -> tuple[int, ...]:
    """Along x, y and z."""
    size = image.dtype.itemsize
    return image.shape[5] * size, image.strides[3] * size, image.strides[2] * size


def prepare(plan: Plan, given: Map, real: DType, strides: tuple[int, ...], slack: int | None) -> tuple[Table, Locator]:
    """`slack` is how many pixels the second stage reads beyond an interior row's taps; None asks for all offsets."""
    reach = sum(length * abs(stride) for length, stride in zip(plan.source_size, strides, strict=False))
    form = Table(plan.interpolation, plan.rank, real, int32 if reach < 2**31 and plan.has_short_sides else int64)
    margins = (form.side - 1 + (slack or 0), form.side - 1, form.side - 1)
    columns = zip(plan.source_size, strides, margins, plan.output_size, map_strides(given), strict=False)
    axes = tuple(
        [SourceAxis(length, stride, max(0, length - margin), *rest) for length, stride, margin, *rest in columns]
    )
    compiled = _taps(form, plan.coordinates, given.dtype, given.interleaved)
    entry_bytes = given.dtype.itemsize * (plan.rank if given.interleaved else 1)
    return form, Locator(compiled.address, entry_bytes, plan.border, int(slack is None), three(axes))
