"""The derivatives of remap's and warp's three passes along a direction of the map or the matrix."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.core import options
from xkern.formulas.filters import FILTERS
from xkern.torch import stencils
from xkern.torch.registry import total
from xkern.torch.sampling import PLAIN, Family, Motion, Settings


class Slopes:
    """The derivatives of the three passes as `where` moves along `direction`."""

    def __init__(
        self,
        family: Family,
        where: Tensor,
        direction: Tensor,
        index: Any,
        src_shape: Any,
        size: Any,
        settings: Settings,
    ) -> None:
        source = family.source_layout(settings, src_shape, where)
        self._remap, self._index, self._src_shape = family.remap, index, src_shape
        self._layout, self._axes = family.result_layout(settings, src_shape, where), range(len(size))
        self._filter = options.choice("interpolation", settings.interpolation, FILTERS)
        self._settings = settings._replace(own=("pixel", False)).arguments
        batch = source.sizes(src_shape).n
        if self._layout.batch is not None and where.ndim > family.one_axes(len(size)):
            batch = where.shape[0] if index is not None or batch == 1 else batch
        self._shape = self._layout.shape(batch, source.channel_count(src_shape, settings.channels), tuple(size))
        self._motions = family.motions(where, direction.double(), source.spatial_size(src_shape), size, settings)

    def of_samples(self, src: Tensor) -> Tensor:
        wide = _widened(src)
        terms = (self._sample(wide, at) * self._spread(weight, wide) for at, weight in self._first_order())
        return sum(terms, wide.new_zeros(self._shape)).to(src.dtype)

    def of_data_gradient(self, grad_out: Tensor) -> Tensor:
        wide = _widened(grad_out)
        terms = (
            self._remap.backward_data(
                wide * self._spread(weight, wide), at, self._index, self._src_shape, *self._settings
            )
            for at, weight in self._first_order()
        )
        return sum(terms, wide.new_zeros(self._src_shape)).to(grad_out.dtype)

    def of_where_gradient(self, src: Tensor, grad_out: Tensor) -> Tensor:
        src, grad_out = _widened(src), _widened(grad_out)
        return total([self._pulled_back(each, src, grad_out) for each in self._motions]) / len(self._motions)

    def _pulled_back(self, motion: Motion, src: Tensor, grad_out: Tensor) -> Tensor:
        pixels = motion.positions.new_zeros(motion.positions.shape[:-1])

        def derivative(*axes: int) -> Tensor:
            """Of the sum of the samples times `grad_out`."""
            shape, terms = self._per_pixel(pixels.shape), stencils.terms(motion.positions, self._filter, axes)
            sums = (
                weight * (self._sample(src, at) * grad_out).sum_to_size(shape).reshape(pixels.shape)
                for at, weight in terms
            )
            return sum(sums, pixels)

        hessian = {(a, b): derivative(a, b) for a in self._axes for b in self._axes if a <= b}
        moved = [
            total([hessian[min(a, b), max(a, b)] * motion.velocity[..., b] for b in self._axes]) for a in self._axes
        ]
        return motion.pull_back(lambda: torch.stack([derivative(a) for a in self._axes], -1), torch.stack(moved, -1))

    def _first_order(self) -> Iterator[tuple[Tensor, Tensor]]:
        for positions, velocity, _ in self._motions:
            for axis in self._axes:
                speed = velocity[..., axis] / len(self._motions)
                yield from ((at, weight * speed) for at, weight in stencils.terms(positions, self._filter, [axis]))

    def _sample(self, src: Tensor, at: Tensor) -> Tensor:
        return self._remap.forward(src, at, self._index, *PLAIN, *self._settings)

    def _per_pixel(self, shape: Sequence[int]) -> list[int]:
        """The shape of a map's pixels, with the result's other axes."""
        sizes = dict(zip((0, *self._layout.spatial)[::-1], shape[::-1], strict=False))
        return [sizes.get(axis, 1) for axis in range(self._layout.rank)]

    def _spread(self, weight: Tensor, like: Tensor) -> Tensor:
        return weight.to(like.dtype).reshape(self._per_pixel(weight.shape))


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
