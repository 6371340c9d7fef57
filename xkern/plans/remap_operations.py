"""What remap's back ends receive: a plan, a map, and images in the canonical form of `core.layouts`."""

from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.formulas.filters import FILTERS

# The map gradient keeps this many partial sums, and channel c goes to number c % PARTIAL_SUMS.
PARTIAL_SUMS = 8
# The data gradient sums a pixel's terms in chains of this length, and then the chains.
CHAIN = 1024
# Below this side, an index plus the farthest coordinate fits 32 bits, and so does a border's period.
SHORT_SIDE = 2**29


class Plan(NamedTuple):
    interpolation: str
    coordinates: str
    border: int  # a position in BORDERS
    fill: bytes  # one element of the data's type, or one for each channel
    channels: int  # without padding lanes
    source_size: tuple[int, ...]  # like a map's entries: width, height and, for a volume, depth
    output_size: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.source_size)

    @property
    def taps(self) -> int:
        """Of one output pixel."""
        return int(FILTERS[self.interpolation].support ** self.rank)

    @property
    def has_short_sides(self) -> bool:
        return max(*self.source_size, *self.output_size) < SHORT_SIDE


class Map(NamedTuple):
    """A map or its gradient: one view of shape (images, pixels, rank), or one of (images, pixels) for each axis.

    Only the first stride is free. A map for a whole batch has one image.
    """

    parts: tuple[View, ...]

    @property
    def dtype(self) -> DType:
        return self.parts[0].dtype

    @property
    def images(self) -> int:
        return self.parts[0].shape[0]

    @property
    def pixels(self) -> int:
        return self.parts[0].shape[1]

    @property
    def interleaved(self) -> bool:
        return len(self.parts) == 1


class Forward(NamedTuple):
    plan: Plan
    src: View
    given: Map
    out: View


class DataGradient(NamedTuple):
    plan: Plan
    given: Map
    upstream: View
    out: View


class MapGradient(NamedTuple):
    plan: Plan
    src: View
    given: Map
    upstream: View
    out: Map


def coordinate_type(map_type: DType, real: DType) -> DType:
    """The float type in which coordinates are split, given the one in which pixels are blended."""
    return real if map_type == dtypes.float32 or map_type.itemsize < 4 else dtypes.float64


class Lines(NamedTuple):
    """An image's pixels, in order, as stretches without gaps: a single one if it is dense, else its rows."""

    number: int
    length: int
    pitch: int  # in elements


def lines_of(image: View) -> Lines | None:
    """None if the rows are not packed, or not evenly spaced."""
    sizes, strides = Axes(*image.shape), Axes(*image.strides)
    if (sizes.lane > 1 and strides.lane != 1) or (sizes.w > 1 and strides.w != sizes.lane):
        return None
    rows, pitch = sizes.d * sizes.h, strides.h if sizes.h > 1 else strides.d
    if sizes.d > 1 and strides.d != sizes.h * pitch:
        return None
    return Lines(1, rows * sizes.w, 0) if rows == 1 or pitch == sizes.w * sizes.lane else Lines(rows, sizes.w, pitch)


def fill_table(fill: bytes, dtype: DType, blocks: int, lanes: int) -> tuple[np.ndarray, int]:
    """The fill for each lane of each block, and the stride from block to block."""
    values = np.frombuffer(fill, dtype)
    if values.size == 1:
        return np.repeat(values, lanes), 0
    return np.concatenate([values, np.zeros(blocks * lanes - values.size, dtype)]), lanes
