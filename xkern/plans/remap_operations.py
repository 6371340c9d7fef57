"""What the back ends of remap and warp receive: a plan, positions, and images in the canonical form of `core.layouts`.

A result, or `grad_out`, has one image for each map or matrix, unless one of those serves the whole batch. Its image k
comes from the source's image k or, with an index, from image index[k]. If that is out of range, every position of the
result is void, as a NaN position is: it gives the fill, and no gradient.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xkern.core.dtypes import DType
from xkern.core.view import View
from xkern.formulas.convert import stored
from xkern.formulas.positions import Placing
from xkern.plans.masking import Masking
from xkern.plans.resample_operations import Step

# The map gradient keeps this many partial sums, and channel c goes to number c % PARTIAL_SUMS.
PARTIAL_SUMS = 8
# The data gradient sums a pixel's terms in chains of this length, and then the chains.
CHAIN = 1024
# Below this side, an index plus the farthest coordinate fits 32 bits, and so does a border's period.
SHORT_SIDE = 2**29


class Plan(NamedTuple):
    placing: Placing
    border: int  # a position in BORDERS
    fill: bytes  # one element, or one for each channel, of the type in which taps are held: see `Finish.held`
    channels: int  # without padding lanes
    source_size: tuple[int, ...]  # like a map's entries: width, height and, for a volume, depth
    output_size: tuple[int, ...]
    unit_size: tuple[int, ...]  # the size that normalized coordinates span
    shift: tuple[int, ...]  # added to a tap's index before the border rule applies
    output_start: tuple[int, ...]  # added to an output pixel's index, for a matrix and for "offset"
    samples: int  # along each axis of an output pixel; 1 for a map
    # If this is fewer, `samples` is only the most, and each result has its `warp.sample_counts`. Its matrix is then
    # float64 and for an image, and has no gradient.
    least_samples: int
    # If set, a void position is not blank: its taps read the fill and its fractions are NaN, so that it gives NaN.
    spreads_nan: bool
    skips_idle: bool  # whether a tap of weight 0 is left unread. In the data gradient it is then no term
    votes: bool  # whether the taps are labels, of which one wins

    @property
    def rank(self) -> int:
        return len(self.source_size)

    @property
    def taps(self) -> int:
        """Counts the taps of one sample."""
        return int(self.placing.support**self.rank)

    @property
    def has_short_sides(self) -> bool:
        sides = zip(self.source_size, self.output_size, self.shift, self.output_start, strict=True)
        return max(max(source, output + start) + abs(shift) for source, output, shift, start in sides) < SHORT_SIDE

    @property
    def pixel_samples(self) -> int:
        """Counts the samples of one output pixel, or the most that it may have."""
        return int(self.samples**self.rank)

    @property
    def output_pixels(self) -> int:
        return math.prod(self.output_size)


class Map(NamedTuple):
    """A map or its gradient: one view of shape (images, pixels, rank), or one of (images, pixels) for each axis.

    Only the first stride is free. A map for a whole batch has one image.
    """

    parts: tuple[View, ...]
    index: View | None = None  # type: ignore[assignment]  # dense int64s, one for each map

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


class Matrices(NamedTuple):
    """Dense, of shape (images, rows, rank + 1), and float64 unless they are a gradient. See `formulas.warp`.

    On a GPU, `entries` and `index` may lie on the host. Their `owner` is then the array, a constant.
    """

    entries: View
    index: View | None = None  # type: ignore[assignment]
    is_inverted: bool = False  # on the CPU, whose launches serve any values: the one matrix's inverse is meant

    @property
    def images(self) -> int:
        return self.entries.shape[0]

    @property
    def is_projective(self) -> bool:
        return self.entries.shape[1] == self.entries.shape[2]


Positions: TypeAlias = Map | Matrices


class Finish(NamedTuple):
    """What a forward pass does besides blending, in this order.

    It weighs the taps. It blends them; if all read the fill, that gives the fill's own fields exactly. It adds up the
    samples from the first to the last, and divides each field by their number. It divides as `formulas.masking` says,
    applies the steps, and rounds with `convert_ties_away`.
    """

    work: DType  # of all that arithmetic
    copies: bool  # nearest or a vote with nothing else to do, on elements of any type: their bits are moved
    swapped: bool  # the source's bytes are in the other order; the fill's are not
    masking: Masking | None
    steps: tuple[Step, ...]
    operands: Sequence[View | np.ndarray]  # the memory of the steps', where a NumPy array is a constant

    def held(self, source: DType) -> DType:
        """Returns the type in which taps and the fill are held. In a gradient that is the type of its arithmetic."""
        return stored(source) if self.copies else self.work


class Forward(NamedTuple):
    """`src` has any strides and may differ from `out` in type and lanes. `out` has `lines_of`.

    Without an index both have the same N.
    """

    plan: Plan
    src: View
    given: Positions
    out: View
    finish: Finish


class DataGradient(NamedTuple):
    """Without an index, `out` has the N of `upstream`, or one image to which all add. Both have `lines_of`.

    A source pixel's terms are ordered by result, sample, output pixel and tap. A tap's weight is ((s·wz)·wy)·wx, where
    s is 1 / the number of its pixel's samples, rounded.
    """

    plan: Plan
    given: Positions
    upstream: View
    out: View


class MapGradient(NamedTuple):
    """`out` has the form of `given`. `src` has packed rows and, without an index, the N of `upstream`.

    For matrices, each sample's gradient is summed as a map's is. A pixel's sums start at 0 and take its samples in
    order, by `add_matrix_terms`. The pixels, flat, are then added pairwise: neighbours first, with 0 for those that are
    lacking to a power of two. 0 is added to the total, which is divided by `pixel_samples` and rounded.
    """

    plan: Plan
    src: View
    given: Positions
    upstream: View
    out: Positions


class Lines(NamedTuple):
    """An image's pixels, in order, as stretches without gaps: a single one if it is dense, else its rows."""

    number: int
    length: int
    pitch: int  # in elements


def lines_of(image: View) -> Lines | None:
    """Returns an image's lines, or None if its rows are not packed or not evenly spaced."""
    (_, _, depth, height, width, lanes), (_, _, slice_step, row_step, pixel_step, lane_step) = (
        image.shape,
        image.strides,
    )
    if (lanes > 1 and lane_step != 1) or (width > 1 and pixel_step != lanes):
        return None
    rows, pitch = depth * height, row_step if height > 1 else slice_step
    if depth > 1 and slice_step != height * pitch:
        return None
    return Lines(1, rows * width, 0) if rows == 1 or pitch == width * lanes else Lines(rows, width, pitch)


def fill_table(fill: bytes, dtype: DType, blocks: int, lanes: int) -> tuple[np.ndarray, int]:
    """Returns the fill for each lane of each block, and the stride from block to block."""
    values = np.frombuffer(fill, dtype)
    if values.size == 1:
        return np.repeat(values, lanes), 0
    return np.concatenate([values, np.zeros(blocks * lanes - values.size, dtype)]), lanes
