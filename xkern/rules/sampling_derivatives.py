"""The derivatives of remap's and warp's three passes along a direction of the map or the matrix."""

import math
from collections.abc import Iterator, Sequence
from typing import get_args

from xkern.core import checks, dtypes, hints
from xkern.formulas.positions import EXTENT
from xkern.ops.primitive import Shape
from xkern.ops.sampling import Options, filter_name
from xkern.rules import stencils
from xkern.rules.operators import Array, total
from xkern.rules.sampling import Family, Fill, Motion


class SamplingDerivatives:
    """The derivatives of the three passes as `positions` moves along `direction`. `size` is the forward result's."""

    def __init__(
        self,
        family: Family,
        options: Options,
        positions: Array,
        direction: Array,
        index: Array | None,
        fill: Fill,
        src_shape: Sequence[int],
        size: Shape,
    ) -> None:
        source, shape = family.source_layout(options, src_shape, positions), tuple(src_shape)
        self._framework, self._xp = family.framework, family.framework.xp
        self._remap, self._index, self._fill, self._src_shape = family.remap, index, fill, shape
        self._layout, self._axes = family.result_layout(options, shape, positions), range(len(size))
        interpolation = checks.choice("interpolation", options.interpolation, get_args(hints.RemapFilter))
        if interpolation == "label":
            raise ValueError("interpolation 'label' has no gradient")
        # A stencil may reach beyond the extent, so the positions are confined here and not where it samples.
        self._filter, is_confined = filter_name(interpolation), options.border.lower() == "fill"
        border = "replicate" if is_confined else options.border
        self._in_pixels = Options(interpolation, border, layout=options.layout, channels=options.channels)
        batch = source.batch_size(shape)
        if positions.ndim > family.axes_of_one(len(size)) and (index is not None or batch == 1):
            batch = positions.shape[0]
        channels = source.channel_count(shape, checks.optional_integer("channels", options.channels))
        self._shape = self._layout.shape(batch, channels, tuple(size))
        direction = self._framework.cast(direction, dtypes.float64)
        self._motions = family.motions(positions, direction, source.spatial_size(shape), size, options)
        if is_confined:
            self._motions = [self._within_extent(each, source.spatial_size(shape)) for each in self._motions]

    def of_samples(self, src: Array) -> Array:
        wide = self._widened(src)
        terms = (
            self._weighed(self._sample(wide, at), self._spread(weight, wide)) for at, weight in self._first_order()
        )
        return self._framework.cast(sum(terms, self._framework.zeros(self._shape, wide)), self._framework.dtype(src))

    def of_data_gradient(self, grad_out: Array) -> Array:
        wide = self._widened(grad_out)
        terms = (
            self._remap.for_source(
                self._in_pixels,
                self._weighed(wide, self._spread(weight, wide)),
                at,
                self._index,
                self._fill,
                self._src_shape,
            )
            for at, weight in self._first_order()
        )
        return self._framework.cast(
            sum(terms, self._framework.zeros(self._src_shape, wide)), self._framework.dtype(grad_out)
        )

    def of_positions_gradient(self, src: Array, grad_out: Array) -> Array:
        src, grad_out = self._widened(src), self._widened(grad_out)
        return total([self._pulled_back(each, src, grad_out) for each in self._motions]) / len(self._motions)

    def _pulled_back(self, motion: Motion, src: Array, grad_out: Array) -> Array:
        pixels = self._framework.zeros(motion.positions.shape[:-1], motion.positions)
        shared = tuple([axis for axis, length in enumerate(self._per_pixel(pixels.shape)) if length == 1])

        def derivative(*axes: int) -> Array:
            """Returns the derivative of the sum of the samples times `grad_out`."""
            terms = stencils.terms(self._framework, motion.positions, self._filter, axes)
            products = ((self._sample(src, at) * grad_out, weight) for at, weight in terms)
            sums = (
                self._weighed((x.sum(shared) if shared else x).reshape(pixels.shape), weight) for x, weight in products
            )
            return sum(sums, pixels)

        hessian = {(a, b): derivative(a, b) for a in self._axes for b in self._axes if a <= b}
        moved = [
            total([hessian[min(a, b), max(a, b)] * motion.velocity[..., b] for b in self._axes]) for a in self._axes
        ]
        return motion.pull_back(
            lambda: self._xp.stack([derivative(a) for a in self._axes], -1), self._xp.stack(moved, -1)
        )

    def _first_order(self) -> Iterator[tuple[Array, Array]]:
        for pixels, velocity, _ in self._motions:
            for axis in self._axes:
                speed = velocity[..., axis] / len(self._motions)
                terms = stencils.terms(self._framework, pixels, self._filter, [axis])
                yield from ((at, weight * speed) for at, weight in terms)

    def _sample(self, src: Array, at: Array) -> Array:
        return self._remap.sample(self._in_pixels, src, at, self._index, self._fill, None)

    def _per_pixel(self, shape: Sequence[int]) -> list[int]:
        """Returns the shape of a map's pixels, with the result's other axes."""
        sizes = dict(zip((0, *self._layout.spatial)[::-1], shape[::-1], strict=False))
        return [sizes.get(axis, 1) for axis in range(self._layout.rank)]

    def _spread(self, weight: Array, like: Array) -> Array:
        return self._framework.cast(weight, self._framework.dtype(like)).reshape(self._per_pixel(weight.shape))

    def _within_extent(self, motion: Motion, src_size: Shape) -> Motion:
        """Returns the motion with NaN for each coordinate that gives the fill."""
        pairs = [(motion.positions[..., axis], length) for axis, length in enumerate(src_size[::-1])]
        columns = [self._xp.where((x >= EXTENT.low) & (x < length + EXTENT.high), x, math.nan) for x, length in pairs]
        return motion._replace(positions=self._xp.stack(columns, -1))

    def _weighed(self, x: Array, weight: Array) -> Array:
        """A NaN does not spread where the weight is 0. A finite value is kept there, for the weight's derivative."""
        return self._xp.where((weight != 0) | self._xp.isfinite(x), x, 0) * weight

    def _widened(self, x: Array) -> Array:
        return self._framework.cast(x, dtypes.arithmetic(self._framework.dtype(x)))
