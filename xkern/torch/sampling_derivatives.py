"""The derivatives of remap's and warp's three passes along a direction of the map or the matrix."""

from collections.abc import Iterator, Sequence
from typing import get_args

import torch
from torch import Tensor

from xkern.core import checks, hints
from xkern.formulas.positions import EXTENT
from xkern.ops.primitive import Shape
from xkern.ops.sampling import Options, filter_name
from xkern.torch import stencils
from xkern.torch.operators import total
from xkern.torch.sampling import Family, Fill, Motion


class SamplingDerivatives:
    """The derivatives of the three passes as `positions` moves along `direction`. `size` is the forward result's."""

    def __init__(
        self,
        family: Family,
        options: Options,
        positions: Tensor,
        direction: Tensor,
        index: Tensor | None,
        fill: Fill,
        src_shape: Sequence[int],
        size: Shape,
    ) -> None:
        source, shape = family.source_layout(options, src_shape, positions), tuple(src_shape)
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
        self._motions = family.motions(positions, direction.double(), source.spatial_size(shape), size, options)
        if is_confined:
            self._motions = [_within_extent(each, source.spatial_size(shape)) for each in self._motions]

    def of_samples(self, src: Tensor) -> Tensor:
        wide = _widened(src)
        terms = (_weighed(self._sample(wide, at), self._spread(weight, wide)) for at, weight in self._first_order())
        return sum(terms, wide.new_zeros(self._shape)).to(src.dtype)

    def of_data_gradient(self, grad_out: Tensor) -> Tensor:
        wide = _widened(grad_out)
        terms = (
            self._remap.for_source(
                self._in_pixels,
                _weighed(wide, self._spread(weight, wide)),
                at,
                self._index,
                self._fill,
                self._src_shape,
            )
            for at, weight in self._first_order()
        )
        return sum(terms, wide.new_zeros(self._src_shape)).to(grad_out.dtype)

    def of_positions_gradient(self, src: Tensor, grad_out: Tensor) -> Tensor:
        src, grad_out = _widened(src), _widened(grad_out)
        return total([self._pulled_back(each, src, grad_out) for each in self._motions]) / len(self._motions)

    def _pulled_back(self, motion: Motion, src: Tensor, grad_out: Tensor) -> Tensor:
        pixels = motion.positions.new_zeros(motion.positions.shape[:-1])

        def derivative(*axes: int) -> Tensor:
            """Returns the derivative of the sum of the samples times `grad_out`."""
            shape, terms = self._per_pixel(pixels.shape), stencils.terms(motion.positions, self._filter, axes)
            sums = (
                _weighed((self._sample(src, at) * grad_out).sum_to_size(shape).reshape(pixels.shape), weight)
                for at, weight in terms
            )
            return sum(sums, pixels)

        hessian = {(a, b): derivative(a, b) for a in self._axes for b in self._axes if a <= b}
        moved = [
            total([hessian[min(a, b), max(a, b)] * motion.velocity[..., b] for b in self._axes]) for a in self._axes
        ]
        return motion.pull_back(lambda: torch.stack([derivative(a) for a in self._axes], -1), torch.stack(moved, -1))

    def _first_order(self) -> Iterator[tuple[Tensor, Tensor]]:
        for pixels, velocity, _ in self._motions:
            for axis in self._axes:
                speed = velocity[..., axis] / len(self._motions)
                yield from ((at, weight * speed) for at, weight in stencils.terms(pixels, self._filter, [axis]))

    def _sample(self, src: Tensor, at: Tensor) -> Tensor:
        return self._remap.sample(self._in_pixels, src, at, self._index, self._fill, None)

    def _per_pixel(self, shape: Sequence[int]) -> list[int]:
        """Returns the shape of a map's pixels, with the result's other axes."""
        sizes = dict(zip((0, *self._layout.spatial)[::-1], shape[::-1], strict=False))
        return [sizes.get(axis, 1) for axis in range(self._layout.rank)]

    def _spread(self, weight: Tensor, like: Tensor) -> Tensor:
        return weight.to(like.dtype).reshape(self._per_pixel(weight.shape))


def _within_extent(motion: Motion, src_size: Shape) -> Motion:
    """Returns the motion with NaN for each coordinate that gives the fill."""
    pairs = zip(motion.positions.unbind(-1), src_size[::-1], strict=True)
    columns = [torch.where((x >= EXTENT.low) & (x < length + EXTENT.high), x, torch.nan) for x, length in pairs]
    return motion._replace(positions=torch.stack(columns, -1))


def _weighed(x: Tensor, weight: Tensor) -> Tensor:
    """A NaN does not spread where the weight is 0. A finite value is kept there, for the weight's own derivative."""
    return torch.where((weight != 0) | x.isfinite(), x, 0) * weight


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
