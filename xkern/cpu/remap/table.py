"""The table of taps that the first stage writes for a tile, and that every channel then shares."""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int32, int64
from xkern.cpu.jit import traced
from xkern.cpu.remap.tiles import GROUP
from xkern.cpu.simd.memory import Pointer, moved
from xkern.formulas.filters import FILTERS
from xkern.formulas.value import Value, where

_MOST_TAPS = 8  # along an axis
assert all(each.support <= _MOST_TAPS for each in FILTERS.values())
# A pixel's flags. Each of the lowest, a `tap_bit`, says that a tap along an axis reads the fill.
ANY_FILL = (1 << 3 * _MOST_TAPS) - 1
BLANK = ANY_FILL + 1  # all its taps read the fill
VOID = BLANK << 1  # it has no position
AT_EDGE = VOID << 1  # set throughout a group if any of its taps needs the border rule
ALL_BLANK = AT_EDGE << 1  # set throughout a group that has no valid offsets, since none is needed
WINDOWED = ALL_BLANK << 1  # set throughout a group that has the form of `windows`
REPEATS = WINDOWED << 1  # set in the first group of a row that has the taps of another, moved along y. See `Row`


def tap_bit(axis: int, tap: Any) -> Any:
    first = 1 << _MOST_TAPS * axis
    return tap.target.constant(first, int32) << tap.astype(int32) if isinstance(tap, Value) else first << tap


def tap_bits(taps: tuple[Any, ...]) -> Any:
    """Of the tap with these numbers along x, y and z."""
    return sum(tap_bit(axis, tap) for axis, tap in enumerate(taps))


class Row(NamedTuple):
    """Where the second stage finds a row's taps.

    The rows of an upright warp differ only along y. So away from the top and bottom edges, one row of a tile is filled
    in, and the others repeat it. Those have only a first group, with their weights along y. Its lead holds two
    distances in bytes: to the row that is repeated, and from that row's taps to its own.
    """

    groups: Any
    y_groups: Any  # which have the weights along y
    y_step: Any  # the bytes from one of those to the next
    image: Any  # the pointer from which the groups' offsets count


class Table(NamedTuple):
    """The form of a table. Each group of pixels has vectors of flags, of its lead, of weights and of offsets.

    Linear filters keep only the fraction, and an offset for each tap, x fastest. Wider ones keep their weights, and
    their slopes if the table is `sloped`, and an offset for each tap of each axis. Away from the edge a group has only
    the whole offset of its first tap, unless all are asked for.
    """

    side: int  # taps along an axis
    rank: int
    real: DType
    offset: DType
    sloped: bool = False

    @property
    def is_wide(self) -> bool:
        return self.side > 2

    @property
    def taps(self) -> list[tuple[int, ...]]:
        """Each tap's number along x, y and z."""
        numbers = range(self.side**self.rank)
        return [tuple(number // self.side**axis % self.side for axis in range(self.rank)) for number in numbers]

    @property
    def factors_per_axis(self) -> int:
        return self.side * (1 + self.sloped) if self.is_wide else self.side - 1

    @property
    def _head_bytes(self) -> int:
        return GROUP * (2 * int32.itemsize + self.rank * self.factors_per_axis * self.real.itemsize)

    @property
    def group_bytes(self) -> int:
        offsets = self.side * self.rank if self.is_wide else self.side**self.rank
        return self._head_bytes + GROUP * offsets * self.offset.itemsize

    def flags(self, group: Pointer) -> Pointer:
        return group.view(int32)

    def lead(self, group: Pointer) -> Pointer:
        """Away from the edge, the bytes from the group's taps to source pixels that will soon be read.

        A window keeps its corner in the next entry, and a row that repeats another has its own use for all of them.
        """
        return group.view(int32) + GROUP

    def factors(self, group: Pointer, axis: int, number: Any = 0) -> Pointer:
        return (self.lead(group) + GROUP).view(self.real) + (axis * self.factors_per_axis + number) * GROUP

    def offsets(self, group: Pointer, slot: Any = 0) -> Pointer:
        return (group + self._head_bytes).view(self.offset) + slot * GROUP

    def summands(self, group: Pointer, taps: tuple[Any, ...]) -> list[Pointer]:
        """The vectors that add up to a tap's offsets, in a group that has them all."""
        if self.is_wide:
            return [self.offsets(group, axis * self.side + tap) for axis, tap in enumerate(taps)]
        return [self.offsets(group, sum(tap * self.side**axis for axis, tap in enumerate(taps)))]

    def weights(self, group: Pointer, y_group: Pointer, member: Value | None = None) -> tuple[list[list[Value]], Any]:
        """Each axis's weights and, if the table is `sloped`, their slopes: of one `member`, or as vectors."""

        def read(axis: int, number: int) -> Any:
            at = self.factors(y_group if axis == 1 else group, axis, number)
            return at.load(GROUP) if member is None else at[member]

        kept = [[read(axis, i) for i in range(self.factors_per_axis)] for axis in range(self.rank)]
        if self.is_wide:
            weights, slopes = [each[: self.side] for each in kept], [each[self.side :] for each in kept]
        elif self.side == 2:
            linear = FILTERS["linear"]
            weights, slopes = ([function(*each) for each in kept] for function in (linear.weights, linear.slopes))
        else:
            weights = slopes = [[group.target.constant(1, self.real)]] * self.rank
        return weights, slopes if self.sloped else None


@traced
def group_flags(group: Pointer) -> Value:
    """0 away from the edge. Only the flags that are set throughout a group mean anything."""
    return group.view(int32)[0]


def _distances(first: Pointer) -> Pointer:
    """Returns the lead of a repeating row's first group, which lies alike in every form of table."""
    return (first.view(int32) + GROUP).view(int64)


@traced
def put_repeat(first: Pointer, to_model: Value, to_taps: Value) -> None:
    """Makes the row of this first group repeat the one that lies `to_model` bytes on, with taps `to_taps` bytes on."""
    first.view(int32)[0] = REPEATS
    _distances(first)[0], _distances(first)[1] = to_model, to_taps


@traced
def row_at(first: Pointer, image: Pointer, group_bytes: Value) -> Row:
    """Returns the row whose own first group this is."""
    repeats = (group_flags(first) & REPEATS) != 0
    to_model, to_taps = (where(repeats, _distances(first)[i], 0) for i in range(2))
    return Row(first + to_model, first, where(repeats, 0, group_bytes), moved(image, to_taps))
