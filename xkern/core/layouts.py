"""Layouts, and the one six-axis form to which they all reduce."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from xkern.core.checks import is_symbolic, shown
from xkern.core.view import Operand, View

_SPATIAL = ("", "W", "HW", "DHW")
# A last axis this short may be colours, if the axes that would then be the sides are this long.
_MOST_COLOURS = 4
_LEAST_SIDE = 16


class Axes(NamedTuple):
    """One number for each canonical axis. Channel c lies in block c // lanes, at lane c % lanes.

    Planar arrays have one lane, and interleaved ones have one block. Axes that an array lacks have size 1.
    """

    n: int
    block: int
    d: int
    h: int
    w: int
    lane: int


class Layout:
    """Which axis of an array plays which part. An axis that it lacks is None. Equal layouts are the same object."""

    def __init__(
        self,
        name: str,
        batch: int | None,
        blocks: int | None,
        spatial: tuple[int, ...],
        lanes: int | None,
        block_size: int | None = None,
    ) -> None:
        self.name, self.batch, self.blocks, self.spatial, self.lanes = name, batch, blocks, spatial, lanes
        self.block_size = block_size  # set for the blocked layouts, whose last block may end in padding
        self.channel = lanes if blocks is None else blocks  # the axis of the channels, or of their blocks
        present = [axis for axis in (batch, blocks, *spatial, lanes) if axis is not None]
        self.rank = len(present)
        # The axes in memory, slowest first, of a dense array.
        self.order = tuple(range(self.rank) if block_size else present)
        self.result_order = None if self.order == tuple(range(self.rank)) else self.order
        # Which axis of the array each canonical axis is, or -1.
        canonical = batch, blocks, *[None] * (3 - len(spatial)), *spatial, lanes
        self.axes = Axes(*[-1 if axis is None else axis for axis in canonical])
        self._pick = operator.itemgetter(*self.axes)
        steps = spatial[1] - spatial[0] if len(spatial) > 1 else 1
        self._spatial = slice(spatial[0], spatial[-1] + 1, steps) if spatial else slice(0)
        parts = batch, blocks, lanes, *spatial
        places = [parts.index(axis) for axis in range(self.rank)]
        self._arrange = operator.itemgetter(*places) if self.rank > 1 else operator.itemgetter(slice(3, None))

    def __reduce__(self) -> tuple[object, ...]:
        return _layout, (self.name, self.batch, self.blocks, self.spatial, self.lanes, self.block_size)

    @property
    def has_channels(self) -> bool:
        return self.channel is not None

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        if len(shape) != self.rank:
            raise ValueError(f"{name} must have {self.rank} axes for layout {self.name!r}, got shape {shown(shape)}")
        if self.block_size and shape[-1] != self.block_size:
            raise ValueError(
                f"the last axis of {name} must be {self.block_size} long for layout {self.name!r}, "
                f"got shape {shown(shape)}"
            )

    def check_holds(self, batch: int, channels: int) -> None:
        """Checks that a result for which this is the `out_layout` has an axis for everything."""
        if self.batch is None and batch != 1:
            raise ValueError(f"out_layout must have an N for a batch of {batch}, got {self.name!r}")
        if self.channel is None and channels != 1:
            raise ValueError(f"out_layout must have a C for {channels} channels, got {self.name!r}")

    def sizes(self, shape: tuple[int, ...]) -> Axes:
        return Axes._make(self._pick((*shape, 1)))

    def steps(self, strides: Sequence[int]) -> Axes:
        return Axes._make(self._pick((*strides, 0)))

    def canonical(self, view: View) -> View:
        """Returns the same elements, with an `Axes` as the shape and another as the strides."""
        return View(view.address, self.sizes(view.shape), self.steps(view.strides), view.dtype, view.place, view.owner)

    def spatial_size(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[self._spatial]

    def batch_size(self, shape: tuple[int, ...]) -> int:
        return 1 if self.batch is None else shape[0]

    def channel_count(self, shape: tuple[int, ...], channels: int | None = None, name: str = "src") -> int:
        """Returns the number of real channels, having checked the user's `channels`."""
        most = 1 if self.channel is None else shape[self.channel]
        if self.block_size:
            self.check(name, shape)
            most *= self.block_size
        if channels is None or channels == most:
            return most
        least = max(0, most - (self.block_size or 1) + 1)
        if not least <= channels <= most:
            wanted = f"from {least} to {most}" if least < most else most
            raise ValueError(
                f"channels must be {wanted} for shape {shown(shape)} in layout {self.name!r}, got {shown(channels)}"
            )
        return channels

    def shape(self, batch: int, channels: int, spatial: tuple[int, ...]) -> tuple[int, ...]:
        if self.block_size:
            blocks = (channels + self.block_size - 1) // self.block_size
            return self._arrange((batch, blocks, self.block_size, *spatial))
        return self._arrange((batch, channels, channels, *spatial))

    def with_batch(self, has_batch: bool = True) -> Layout:
        """Returns the same layout with an N, or without."""
        if (self.batch is not None) == has_batch:
            return self
        shift = 1 if has_batch else -1
        blocks, lanes = (None if axis is None else axis + shift for axis in (self.blocks, self.lanes))
        name, spatial = "N" + self.name if has_batch else self.name[1:], tuple([axis + shift for axis in self.spatial])
        return _layout(name, 0 if has_batch else None, blocks, spatial, lanes, None)

    def as_stored(self, array: Operand) -> Layout:
        """Returns this layout, but planar or interleaved as the array lies in memory, so that it needs no copy.

        For instance a channels-last tensor has the axes of NCHW, and its channel axis serves as the lanes.
        """
        if isinstance(array, View):
            if array.is_contiguous:
                return self
            unit = 1
        elif array.flags.c_contiguous:
            return self
        else:
            unit = array.itemsize
        channel, shape, strides = self.channel, array.shape, array.strides
        if self.block_size or channel is None or not self.spatial or shape[channel] == 1:
            return self
        width = self.spatial[-1]
        if self.lanes is None:
            is_interleaved = strides[channel] == unit and strides[width] == shape[channel] * unit
            if is_interleaved and max(shape[self._spatial]) > 1:  # a single pixel is planar as well
                return _layout(self.name, self.batch, None, self.spatial, channel, None)
        elif strides[width] == unit and abs(strides[channel]) >= shape[width] * unit > unit:
            return _layout(self.name, self.batch, channel, self.spatial, None, None)
        return self

    def has_packed_rows(self, view: View) -> bool:
        """Tells whether each row's pixels and their lanes follow one another without gaps."""
        lanes, width = 1 if self.lanes is None else view.shape[self.lanes], self.spatial[-1]
        has_packed_pixels = self.lanes is None or lanes == 1 or view.strides[self.lanes] == 1
        return has_packed_pixels and (view.shape[width] == 1 or view.strides[width] == lanes)


_layout = functools.cache(Layout)
_BLOCKED = {
    "NHWCD4": _layout("NHWCD4", 0, 2, (1, 3), 4, 4),
    "NCHW8C": _layout("nChw8c", 0, 1, (2, 3), 4, 8),
    "NCHW16C": _layout("nChw16c", 0, 1, (2, 3), 4, 16),
}


@functools.lru_cache(maxsize=128)
def _spelled(letters: str) -> Layout | None:
    if letters in _BLOCKED:
        return _BLOCKED[letters]
    if not re.fullmatch(r"NC|N?(C?(W|HW|DHW)|(W|HW|DHW)C)", letters):
        return None
    spatial = tuple(axis for axis, letter in enumerate(letters) if letter in "DHW")
    channel = letters.index("C") if "C" in letters else None
    blocks, lanes = (None, channel) if letters.endswith("C") else (channel, None)
    return _layout(letters, 0 if "N" in letters else None, blocks, spatial, lanes, None)


def parse(name: str, given: object) -> Layout:
    """Returns the layout that a string names. "NC", which has no spatial axis, is among them."""
    layout = _spelled(given.upper()) if isinstance(given, str) else None
    if layout is None:
        raise (ValueError if isinstance(given, str) else TypeError)(
            f"{name} must spell an optional N, then W, HW or DHW with an optional C before or after them (such as "
            f"'NCHW', 'HWC' or 'DHW'), or be 'NHWCD4', 'nChw8c' or 'nChw16c', got {shown(given)}"
        )
    return layout


def for_result(given: object, source: Layout) -> Layout:
    """Returns the layout that `out_layout` names, which must have the spatial axes of the source's."""
    layout = parse("out_layout", given)
    if len(layout.spatial) != len(source.spatial):
        raise ValueError(f"out_layout must have the input's {len(source.spatial)} spatial axes, got {layout.name!r}")
    return layout


def resolve(given: object, name: str, shape: tuple[int, ...], spatial_rank: int) -> Layout:
    """Returns the layout of the array `name`, from the user's `layout` or else from its rank."""
    letters = _SPATIAL[spatial_rank]
    if given is None:
        if len(shape) == spatial_rank + 1:
            raise ValueError(
                f"{name} of shape {shown(shape)} with {spatial_rank} spatial axes is ambiguous; "
                f"pass layout='{letters}C', 'C{letters}' or 'N{letters}'"
            )
        if len(shape) not in (spatial_rank, spatial_rank + 2):
            raise ValueError(
                f"{name} must have {spatial_rank} to {spatial_rank + 2} axes when {spatial_rank} are spatial, "
                f"or a blocked layout, got shape {shown(shape)}"
            )
        given = letters if len(shape) == spatial_rank else "NC" + letters
    layout = parse("layout", given)
    if len(layout.spatial) != spatial_rank:
        raise ValueError(f"layout must have the call's {spatial_rank} spatial axes ({letters}), got {layout.name!r}")
    layout.check(name, shape)
    return layout


def check_channels_first(name: str, shape: tuple[int, ...]) -> None:
    """Refuses a shape that would be taken as having N and C first, if it may well have its channels last."""
    if not 3 <= len(shape) <= 5 or type(shape[-1]) is not int or shape[-1] > _MOST_COLOURS:
        return
    if not any(map(is_symbolic, (shape[1], shape[-2]))) and min(shape[1], shape[-2]) >= _LEAST_SIDE:
        axes = _SPATIAL[len(shape) - 2]
        raise ValueError(
            f"{name} of shape {shown(shape)} is ambiguous; pass layout='N{axes}C' if its last axis holds the channels, "
            f"and otherwise layout='NC{axes}'"
        )
