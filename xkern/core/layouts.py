"""Layouts, and the one six-axis form to which they all reduce."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from xkern.core.options import integer, shown
from xkern.core.view import View

_SPATIAL = ("", "W", "HW", "DHW")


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


@dataclass(frozen=True)
class Layout:
    """Which axis of an array plays which part. An axis that it lacks is None."""

    name: str
    batch: int | None
    blocks: int | None
    spatial: tuple[int, ...]
    lanes: int | None
    block_size: int | None = None  # set for the blocked layouts, whose last block may end in padding

    @property
    def rank(self) -> int:
        return len(self.spatial) + sum(axis is not None for axis in (self.batch, self.blocks, self.lanes))

    @property
    def has_channels(self) -> bool:
        return self.blocks is not None or self.lanes is not None

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        if len(shape) != self.rank:
            raise ValueError(f"{name} must have {self.rank} axes for layout {self.name!r}, got shape {shown(shape)}")
        if self.block_size and shape[-1] != self.block_size:
            raise ValueError(
                f"the last axis of {name} must be {self.block_size} long for layout {self.name!r}, "
                f"got shape {shown(shape)}"
            )

    def check_holds(self, name: str, batch: int, channels: int, spatial_rank: int) -> None:
        """Checks that a result in this layout, given as the argument `name`, has an axis for everything."""
        if len(self.spatial) != spatial_rank:
            raise ValueError(f"{name} must have the input's {spatial_rank} spatial axes, got {self.name!r}")
        if self.batch is None and batch != 1:
            raise ValueError(f"{name} must have an N for a batch of {batch}, got {self.name!r}")
        if not self.has_channels and channels != 1:
            raise ValueError(f"{name} must have a C for {channels} channels, got {self.name!r}")

    def _pick(self, numbers: tuple[int, ...], absent: int) -> Axes:
        axes = (self.batch, self.blocks, *[None] * (3 - len(self.spatial)), *self.spatial, self.lanes)
        return Axes(*[absent if axis is None else numbers[axis] for axis in axes])

    @property
    def axes(self) -> Axes:
        """Which axis of the array each canonical axis is, or -1."""
        return self._pick(tuple(range(self.rank)), -1)

    def sizes(self, shape: tuple[int, ...]) -> Axes:
        return self._pick(shape, 1)

    def canonical(self, view: View) -> View:
        """The same elements, with an `Axes` as the shape and another as the strides."""
        sizes, strides = self.sizes(view.shape), self._pick(view.strides, 0)
        return View(view.address, sizes, strides, view.dtype, view.place, view.owner)

    def spatial_size(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([shape[axis] for axis in self.spatial])

    def channel_count(self, shape: tuple[int, ...], channels: Any = None) -> int:
        """The number of real channels, checking the user's `channels`."""
        sizes = self.sizes(shape)
        most = sizes.block * sizes.lane
        if channels is None:
            return most
        count, least = integer("channels", channels), max(0, most - (self.block_size or 1) + 1)
        if not least <= count <= most:
            wanted = f"from {least} to {most}" if least < most else most
            raise ValueError(
                f"channels must be {wanted} for shape {shown(shape)} in layout {self.name!r}, got {shown(count)}"
            )
        return count

    def shape(self, batch: int, channels: int, spatial: tuple[int, ...]) -> tuple[int, ...]:
        sizes: dict[int | None, int] = dict(zip(self.spatial, spatial, strict=True))
        sizes[self.batch] = batch
        sizes[self.blocks] = (channels + self.block_size - 1) // self.block_size if self.block_size else channels
        sizes[self.lanes] = self.block_size or channels
        return tuple([sizes[axis] for axis in range(self.rank)])

    def as_stored(self, view: View) -> Layout:
        """This layout, but planar or interleaved as `view` lies in memory, so that a transposed view needs no copy.

        For instance a channels-last tensor has the axes of NCHW, and its channel axis serves as the lanes.
        """
        channel = self.lanes if self.blocks is None else self.blocks
        if self.block_size or channel is None or not self.spatial or view.shape[channel] == 1:
            return self
        width, channels = self.spatial[-1], view.shape[channel]
        if self.lanes is None and view.strides[channel] == 1 and view.strides[width] == channels:
            return Layout(self.name, self.batch, None, self.spatial, channel)
        if self.blocks is None and view.strides[width] == 1 and abs(view.strides[channel]) >= view.shape[width] > 1:
            return Layout(self.name, self.batch, channel, self.spatial, None)
        return self

    @property
    def order(self) -> tuple[int, ...]:
        """The axes in memory, slowest first, of a dense array."""
        if self.block_size:
            return tuple(range(self.rank))
        return tuple([axis for axis in (self.batch, self.blocks, *self.spatial, self.lanes) if axis is not None])

    def has_packed_rows(self, view: View) -> bool:
        """Whether each row's pixels and their lanes follow one another without gaps. Other strides may be anything."""
        sizes, strides = self.sizes(view.shape), self._pick(view.strides, 0)
        return (sizes.lane == 1 or strides.lane == 1) and (sizes.w == 1 or strides.w == sizes.lane)


_BLOCKED = {
    "NHWCD4": Layout("NHWCD4", 0, 2, (1, 3), 4, 4),
    "NCHW8C": Layout("nChw8c", 0, 1, (2, 3), 4, 8),
    "NCHW16C": Layout("nChw16c", 0, 1, (2, 3), 4, 16),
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
    return Layout(letters, 0 if "N" in letters else None, blocks, spatial, lanes)


def parse(name: str, given: Any) -> Layout:
    """The layout that a string names. "NC", which has no spatial axis, is among them."""
    layout = _spelled(given.upper()) if isinstance(given, str) else None
    if layout is None:
        raise (ValueError if isinstance(given, str) else TypeError)(
            f"{name} must spell an optional N, then W, HW or DHW with an optional C before or after them (such as "
            f"'NCHW', 'HWC' or 'DHW'), or be 'NHWCD4', 'nChw8c' or 'nChw16c', got {shown(given)}"
        )
    return layout


def resolve(given: Any, name: str, shape: tuple[int, ...], spatial_rank: int) -> Layout:
    """The layout of the array `name`, which has 1 to 3 spatial axes, from the user's `layout` or else from its rank."""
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
