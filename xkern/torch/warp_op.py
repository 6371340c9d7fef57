"""Differentiable warp."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from xkern.core.hints import ArrayLike, Reals
from xkern.ops.primitive import Shape
from xkern.ops.sampling import Options, fill_for
from xkern.ops.warp import Warp, WarpBackwardData, WarpBackwardMatrix
from xkern.plans.post import NO_POST_OPS
from xkern.torch.public import as_tuple, call, result_type, traceable
from xkern.torch.remap_op import REMAP, pixel_indices
from xkern.torch.sampling import Family, Motion, as_fill, as_tensor
from xkern.torch.sampling_rules import BackwardData, BackwardPositions, Forward


def _motion(matrix: Tensor, direction: Tensor, points: Tensor) -> Motion:
    """`points` holds (x, y, 1) or (x, y, z, 1) for each output pixel."""
    rank, pixels, (*batch, rows, _) = points.ndim - 1, points.flatten(0, -2), matrix.shape
    positions, velocity = (
        (pixels @ each.transpose(-1, -2)).reshape(*batch, *points.shape[:-1], rows) for each in (matrix, direction)
    )

    def for_matrix(factors: Tensor) -> Tensor:
        return factors.reshape(*batch, pixels.shape[0], rows).transpose(-1, -2) @ pixels

    if rows == rank:
        return Motion(positions, velocity, lambda gradient, moved: for_matrix(moved))

    has_position = positions[..., rank:] != 0
    inverse = 1 / torch.where(has_position, positions[..., rank:], 1)
    positions, growth = positions[..., :rank] * inverse, velocity[..., rank:] * inverse  # of the divisor's logarithm
    velocity = velocity[..., :rank] * inverse - positions * growth

    def pull_back(gradient: Callable[[], Tensor], moved: Tensor) -> Tensor:
        factors = gradient() * inverse
        upper = moved * inverse - factors * growth
        return for_matrix(torch.cat([upper, -(upper * positions + factors * velocity).sum(-1, keepdim=True)], -1))

    return Motion(torch.where(has_position, positions, math.nan), velocity, pull_back)


class _Warp(Family):
    last_parameters = "int samples, SymInt[]? size"

    def __init__(self) -> None:
        self.forward, self.remap = Forward(Warp, self), REMAP
        self.backward_data = BackwardData(WarpBackwardData, self)
        self.backward_positions = BackwardPositions(WarpBackwardMatrix, self)

    def rank(self, where: Tensor) -> int:
        return where.shape[-1] - 1

    def axes_of_one(self, rank: int) -> int:
        return 2

    def motions(self, where: Tensor, direction: Tensor, src_size: Shape, size: Shape, options: Options) -> list[Motion]:
        samples, centres, motions = int(options.samples), pixel_indices(size, direction).unbind(-1), []
        for offsets in itertools.product([(i + 0.5) / samples - 0.5 for i in range(samples)], repeat=len(size)):
            points = [centre + offset for centre, offset in zip(centres, offsets, strict=True)]
            motions.append(_motion(where.double(), direction, torch.stack([*points, torch.ones_like(points[0])], -1)))
        return motions


_WARP = _Warp()


@traceable
def warp(
    src: Tensor,
    matrix: ArrayLike,
    size: int | Sequence[int] | None = None,
    *,
    index: ArrayLike | None = None,
    samples: int = 1,
    interpolation: str = "linear",
    border: str = "constant",
    border_value: Reals | None = None,
    layout: str | None = None,
    channels: int | None = None,
    out_layout: str | None = None,
    out_dtype: object = None,
    post_ops: Sequence[object] = (),
    nodata: float | None = None,
    min_valid: float = 0.5,
    alpha: bool | None = None,
) -> Tensor:
    """`xkern.warp`, differentiable in `src` and `matrix`. `post_ops`, `nodata` and `alpha` have no derivative."""
    dtype = result_type("warp", out_dtype, post_ops)
    options = Options(
        interpolation, border, "pixel", samples, layout, channels, False,
        out_layout, dtype, NO_POST_OPS, nodata, min_valid, alpha, doubts_layout=True,
    )  # fmt: skip
    entries, picks = as_tensor("warp", "matrix", matrix), None if index is None else as_tensor("warp", "index", index)
    if isinstance(src, Tensor) and entries.is_cpu and not src.is_cpu:
        entries = entries.to(src.device)
    sizes = None if size is None else as_tuple(size, entries.shape[-1] - 1 if entries.ndim else 1)
    return call(
        _WARP.forward,
        options,
        (src, entries, None, None, picks),
        (as_fill("warp", fill_for(border_value, nodata)), sizes, None),
    )
