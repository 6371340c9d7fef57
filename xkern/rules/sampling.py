"""What remap and warp share. Both are affine in the source, and differ only in their positions: a map or a matrix."""

import abc
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from xkern.core import dtypes, layouts
from xkern.core.dtypes import float64
from xkern.core.layouts import Layout
from xkern.ops.primitive import Shape
from xkern.ops.sampling import Options
from xkern.rules.operators import Array, Framework, Operator

Fill: TypeAlias = float | tuple[float, ...]
PassT = TypeVar("PassT", bound=Operator[Options])


class Motion(NamedTuple):
    """A sample for each output pixel, as the positions move along a direction. Both are maps in pixels."""

    positions: Array
    velocity: Array
    # The derivative of the gradient for the map or matrix. It takes a function that gives the gradient for these
    # positions, and the derivative of that.
    pull_back: Callable[[Callable[[], Array], Array], Array]


class Family(abc.ABC, Generic[PassT]):
    """The passes of remap or of warp. Here and in their rules, `positions` is the map or the matrix."""

    forward: PassT
    backward_data: PassT
    backward_positions: PassT

    def __init__(self, framework: Framework, remap: "Family | None" = None) -> None:
        """The passes of `remap` give the higher derivatives. The framework adds this family's own."""
        self.framework, self.remap = framework, remap or self

    @abc.abstractmethod
    def rank(self, positions: Array) -> int:
        """Returns the number of spatial axes."""

    @abc.abstractmethod
    def axes_of_one(self, rank: int) -> int:
        """Returns how many axes `positions` has without a leading one."""

    @abc.abstractmethod
    def motions(
        self, positions: Array, direction: Array, src_size: Shape, size: Shape, options: Options
    ) -> list[Motion]:
        """Returns one for each of the samples that an output pixel averages."""

    def sample(
        self, options: Options, src: Array, positions: Array, index: Array | None, fill: Fill, size: Any
    ) -> Array:
        """`size` is the result's, or None for the default."""
        return self.forward(options, (src, positions, None, None, index), (fill, size, None))

    def for_source(
        self,
        options: Options,
        grad: Array,
        positions: Array,
        index: Array | None,
        fill: Fill,
        src_shape: Sequence[int],
    ) -> Array:
        return self.backward_data(options, (grad, positions, None, None, index), (fill, (*src_shape,)))

    def for_positions(
        self, options: Options, src: Array, positions: Array, index: Array | None, fill: Fill, grad: Array
    ) -> Array:
        return self.backward_positions(options, (src, positions, None, None, index, grad), (fill,))

    def source_layout(self, options: Options, src_shape: Sequence[int], positions: Array) -> Layout:
        return layouts.resolve(options.layout, "src", tuple(src_shape), self.rank(positions))

    def result_layout(self, options: Options, src_shape: Sequence[int], positions: Array) -> Layout:
        layout = self.source_layout(options, src_shape, positions)
        return layout.with_batch() if positions.ndim > self.axes_of_one(self.rank(positions)) else layout

    def _pixel_indices(self, size: Shape, beside: Array) -> list[Array]:
        """Returns each pixel's own x, y and perhaps z."""
        axes = [self.framework.arange(length, float64, beside) for length in size]
        return [*self.framework.xp.meshgrid(*axes, indexing="ij")][::-1]


class Maps(Family[PassT]):
    """Remap's."""

    def rank(self, positions: Array) -> int:
        return positions.shape[-1]

    def axes_of_one(self, rank: int) -> int:
        return rank + 1

    def motions(self, where: Array, direction: Array, src_size: Shape, size: Shape, options: Options) -> list[Motion]:
        xp, cast, coordinates = self.framework.xp, self.framework.cast, options.coordinates.lower()
        positions = cast(where, float64)
        scale = one = self.framework.zeros((), positions) + 1
        if coordinates == "offset":
            positions = positions + xp.stack(self._pixel_indices(size, positions), -1)
        elif coordinates != "pixel":
            # Rounded as the kernels round them, so that a position near a whole number falls on the same side of it.
            entries = cast(where, work := dtypes.arithmetic(self.framework.dtype(where)))
            lengths, is_aligned = xp.stack([one * n for n in src_size[::-1]]), coordinates.endswith("corners")
            scale = (lengths - int(is_aligned)) / 2
            positions = cast(cast((entries + 1) * scale - (0 if is_aligned else 0.5), work), float64)
            positions, scale = self._at_edges(options, entries, lengths, positions, scale)
        return [Motion(positions, direction * scale, lambda gradient, moved: moved * scale)]

    def _at_edges(
        self, options: Options, entries: Array, lengths: Array, positions: Array, scale: Array
    ) -> tuple[Array, Array]:
        """Returns the positions of normalized entries and their slopes, for which an adapter may have its own rule."""
        return positions, scale


class Matrices(Family[PassT]):
    """Warp's."""

    def rank(self, positions: Array) -> int:
        return positions.shape[-1] - 1

    def axes_of_one(self, rank: int) -> int:
        return 2

    def motions(self, where: Array, direction: Array, src_size: Shape, size: Shape, options: Options) -> list[Motion]:
        xp, matrix = self.framework.xp, self.framework.cast(where, float64)
        samples, centres, motions = int(options.samples), self._pixel_indices(size, direction), []
        for offsets in itertools.product([(i + 0.5) / samples - 0.5 for i in range(samples)], repeat=len(size)):
            points = [centre + offset for centre, offset in zip(centres, offsets, strict=True)]
            motions.append(self._motion(matrix, direction, xp.stack([*points, xp.ones_like(points[0])], -1)))
        return motions

    def _motion(self, matrix: Array, direction: Array, points: Array) -> Motion:
        """`points` holds (x, y, 1) or (x, y, z, 1) for each output pixel."""
        xp, rank, (*batch, rows, _) = self.framework.xp, points.ndim - 1, matrix.shape
        pixels = points.reshape(-1, rank + 1)
        positions, velocity = (
            (pixels @ each.mT).reshape(*batch, *points.shape[:-1], rows) for each in (matrix, direction)
        )

        def for_matrix(factors: Array) -> Array:
            return factors.reshape(*batch, pixels.shape[0], rows).mT @ pixels

        if rows == rank:
            return Motion(positions, velocity, lambda gradient, moved: for_matrix(moved))

        has_position = positions[..., rank:] != 0
        inverse = 1 / xp.where(has_position, positions[..., rank:], 1)
        positions, growth = (
            positions[..., :rank] * inverse,
            velocity[..., rank:] * inverse,
        )  # of the divisor's logarithm
        velocity = velocity[..., :rank] * inverse - positions * growth

        def pull_back(gradient: Callable[[], Array], moved: Array) -> Array:
            factors = gradient() * inverse
            upper = moved * inverse - factors * growth
            lowest = -(upper * positions + factors * velocity).sum(-1)[..., None]
            return for_matrix(self.framework.appended(upper, lowest))

        return Motion(xp.where(has_position, positions, math.nan), velocity, pull_back)
